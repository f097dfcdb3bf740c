//! Choosing datasets by glob, and what the hub asks of writers.

use crate::record::Place;
use serde::{Deserialize, Serialize};
use std::ffi::CString;
use std::fmt;
use std::str::FromStr;

/// Whether a shell glob matches all of `path`, or as many of its last components as the glob has.
pub fn glob_matches(glob: &str, path: &str) -> bool {
    let matches = |name: &str| match (CString::new(glob), CString::new(name)) {
        // SAFETY: both strings end in NUL.
        (Ok(glob), Ok(name)) => unsafe { libc::fnmatch(glob.as_ptr(), name.as_ptr(), 0) == 0 },
        _ => false,
    };
    let tail = path.rmatch_indices('/').nth(glob.matches('/').count()).map(|(at, _)| &path[at + 1..]);
    [Some(path), tail].into_iter().flatten().any(|name| name == glob || matches(name))
}

/// `PATHGLOB` or `FILEGLOB:PATHGLOB`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern(String);

impl Pattern {
    /// A colon may also be part of a dataset's name, so both readings are tried.
    pub fn matches(&self, file: &str, path: &str) -> bool {
        glob_matches(&self.0, path)
            || self.0.split_once(':').is_some_and(|(f, p)| glob_matches(f, file) && glob_matches(p, path))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Pattern, String> {
        if text.is_empty() || text.ends_with(':') {
            return Err("the glob is empty; use * for every dataset".into());
        }
        Ok(Pattern(text.into()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The datasets that match one of `only` (all, if it is empty) and none of `exclude`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub only: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
}

impl Filter {
    pub fn accepts(&self, place: &Place) -> bool {
        self.accepts_by(|pattern| pattern.matches(&place.file, &place.path))
    }

    /// Like [`Filter::accepts`], where `matches` decides for each pattern.
    pub fn accepts_by(&self, matches: impl Fn(&Pattern) -> bool) -> bool {
        (self.only.is_empty() || self.only.iter().any(&matches)) && !self.exclude.iter().any(&matches)
    }
}

/// What the hub asks of every writer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    /// A dataset is sent if any of these accepts it.
    pub filters: Vec<Filter>,
    /// Send every call.
    pub calls: bool,
    /// A sink wants frames or blocks the moment that they are written.
    pub is_watched: bool,
    /// Writes that go to the hub instead of the file...
    pub divert: Vec<Pattern>,
    /// ...if one of these accepts them: the filters of the sinks that take every frame.
    pub keepers: Vec<Filter>,
    /// A larger dataset's frames may reach no sink whole, so it is never diverted.
    pub largest_frame: u64,
}

impl Demand {
    pub fn wants(&self, place: &Place) -> bool {
        self.filters.iter().any(|filter| filter.accepts(place))
    }

    pub fn diverts(&self, place: &Place) -> bool {
        self.divert.iter().any(|pattern| pattern.matches(&place.file, &place.path))
            && self.keepers.iter().any(|filter| filter.accepts(place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_matches_the_whole_path_or_its_end() {
        let matches = |glob: &str, path| glob.parse::<Pattern>().unwrap().matches("/run/out_1.h5", path);
        for glob in ["x", "E/x", "/data/*/x", "*", "[xy]", "out_*.h5:x", "/run/*:/data/2/E/x"] {
            assert!(matches(glob, "/data/2/E/x"), "{glob}");
        }
        for glob in ["E", "E*", "/x", "B/x", "other.h5:x", "out_1.h5:y"] {
            assert!(!matches(glob, "/data/2/E/x"), "{glob}");
        }
        assert!(matches("a:b", "/a:b") && matches("u[0]", "/u[0]"));
    }
}
