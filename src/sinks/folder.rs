//! A sink's output folder: safe names for fields, and files that appear whole or not at all.

use super::Setup;
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

/// The most bytes of a name, which leaves room for a number and an extension on every file system.
const LONGEST: usize = 100;

/// Gives out names that are safe in a path, a shell and a URL, and distinct even where case is ignored. They have no
/// dot, so no name is another plus an extension.
#[derive(Default)]
pub struct Names {
    /// Each name in lower case, and the last number tried after it.
    taken: HashMap<String, u64>,
}

impl Names {
    pub fn claim(&mut self, wanted: &str) -> String {
        let plain: String = wanted.chars().map(|c| if c.is_alphanumeric() || c == '-' { c } else { '_' }).collect();
        // The end of a long path says more than its start.
        let plain =
            plain[plain.ceil_char_boundary(plain.len().saturating_sub(LONGEST))..].trim_start_matches(['_', '-']);
        let plain = if plain.is_empty() { "field" } else { plain };
        let mut name = plain.to_owned();
        while self.taken.contains_key(&name.to_lowercase()) {
            let number = self.taken.entry(plain.to_lowercase()).or_default();
            *number += 1;
            name = format!("{plain}-{number}");
        }
        self.taken.insert(name.to_lowercase(), 1);
        name
    }
}

/// The folder of one sink, and what the sink keeps for each field, numbered in order of arrival.
pub struct Folder<T> {
    pub path: PathBuf,
    pub names: Names,
    pub fields: Vec<T>,
    numbers: HashMap<String, usize>,
}

impl<T> Folder<T> {
    pub fn open(setup: &Setup) -> Result<Folder<T>> {
        let path = setup.outputs.folder(setup.target)?;
        Ok(Folder { path, names: Names::default(), fields: Vec::new(), numbers: HashMap::new() })
    }

    /// The number of a field. For a new one, `start` gets a path of its own.
    pub fn number(&mut self, field: &str, start: impl FnOnce(PathBuf) -> Result<T>) -> Result<usize> {
        if let Some(&number) = self.numbers.get(field) {
            return Ok(number);
        }
        self.fields.push(start(self.path.join(self.names.claim(field)))?);
        self.numbers.insert(field.into(), self.fields.len() - 1);
        Ok(self.fields.len() - 1)
    }
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write to {}", path.display())
}

/// Makes a folder. From one that `--force` reuses it removes the files that would pass for this run's.
pub fn make_folder(path: &Path, is_stale: impl Fn(&str) -> bool) -> Result<()> {
    let make = || {
        if !path.is_dir() {
            return fs::create_dir(path);
        }
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(&is_stale) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    };
    make().with_context(|| cannot_write(path))
}

pub fn step_file(step: u64, extension: &str) -> String {
    format!("{step:06}.{extension}")
}

/// Whether [`step_file`] could have made the name.
pub fn is_step_file(name: &str, extensions: &[&str]) -> bool {
    name.split_once('.').is_some_and(|(step, extension)| {
        extensions.contains(&extension) && step.parse().is_ok_and(|step| step_file(step, extension) == name)
    })
}

/// A file that is written under a hidden name, and removed unless it is published.
pub struct Draft {
    hidden: Option<PathBuf>,
    path: PathBuf,
}

impl Draft {
    pub fn create(path: &Path) -> Result<(Draft, File)> {
        let hidden = path.with_file_name(format!(".{}.part", path.file_name().unwrap_or_default().display()));
        let file = File::create(&hidden).with_context(|| cannot_write(path))?;
        Ok((Draft { hidden: Some(hidden), path: path.into() }, file))
    }

    pub fn publish(mut self) -> Result<()> {
        self.hidden.iter().try_for_each(|hidden| fs::rename(hidden, &self.path)).context(cannot_write(&self.path))?;
        self.hidden = None;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.hidden.take().map(fs::remove_file);
    }
}

/// Makes or replaces a file in one step.
pub fn replace_with(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let (draft, mut file) = Draft::create(path)?;
    write(&mut file).with_context(|| cannot_write(path))?;
    drop(file);
    draft.publish()
}

/// See [`replace_with`].
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_with(path, |file| Ok(file.write_all(bytes)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn names_neither_escape_nor_collide() {
        let mut rng = fastrand::Rng::with_seed(4);
        let long = "é".repeat(200);
        let pieces = ["a", "A", "/", "..", ".", "-2", "-", "_", "\0", "\n", " ", "İ", "field", ".pvd", &long];
        let (mut names, mut seen) = (Names::default(), HashSet::new());
        for _ in 0..20_000 {
            let wanted: String = (0..rng.usize(0..5)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let name = names.claim(&wanted);
            assert!(name.starts_with(char::is_alphanumeric) && name.len() < LONGEST + 10, "{name:?}");
            assert!(!name.contains(['/', '.', '\0', '\n', ' ']), "{name:?}");
            assert!(seen.insert(name.to_lowercase()), "{name:?}");
        }
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        replace(&path, b"old").unwrap();
        let half = |file: &mut File| file.write_all(b"n").map_err(Into::into).and(Err(anyhow::anyhow!("full")));
        assert!(replace_with(&path, half).is_err());
        assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (b"old".to_vec(), 1));
    }
}
