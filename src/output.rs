//! Makes output files and folders. An existing one is neither overwritten nor a reason to refuse, since jobs get
//! requeued: the new one takes the next free number.

use crate::say;
use anyhow::{Context, Result};
use parking_lot::Mutex;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// The outputs of one command.
#[derive(Debug, Default)]
pub struct Outputs {
    /// Overwrite instead of numbering.
    force: bool,
    /// Goes into every name, when hubs on several machines may write to the same folder.
    host: Option<String>,
    /// Each output so far, and whether it was made new.
    made: Mutex<Vec<(PathBuf, bool)>>,
}

/// `run.jsonl` with the tag `1` is `run.1.jsonl`.
fn tagged(path: &Path, tag: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    for part in [Some(tag.as_ref()), path.extension()].into_iter().flatten() {
        name.extend([".".as_ref(), part]);
    }
    path.with_file_name(name)
}

impl Outputs {
    pub fn new(force: bool, host: Option<String>) -> Outputs {
        Outputs { force, host, made: Mutex::default() }
    }

    /// A new, empty file at or beside `wanted`. A pipe or device is opened as it is.
    pub fn file(&self, wanted: &Path) -> Result<(File, PathBuf)> {
        if wanted.metadata().is_ok_and(|found| !found.is_file()) {
            let file = File::options().write(true).open(wanted);
            return Ok((file.with_context(|| format!("cannot write to {}", wanted.display()))?, wanted.into()));
        }
        self.make(wanted, |path, reuse| {
            File::options().read(true).write(true).create(true).truncate(true).create_new(!reuse).open(path)
        })
    }

    /// A folder at or beside `wanted` that can be written to. It is empty, unless `--force` reuses one: then a sink
    /// replaces what it would write there, and leaves the rest alone.
    pub fn folder(&self, wanted: &Path) -> Result<PathBuf> {
        let wanted = if wanted.file_name().is_none() { &wanted.canonicalize()? } else { wanted };
        let make = |path: &Path, reuse: bool| {
            let is_empty = || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
            match fs::create_dir(path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && (reuse || is_empty()) => {}
                result => result?,
            }
            tempfile::tempfile_in(path)?;
            // Two jobs may find the same folder empty. The lock lasts as long as the process.
            let folder = File::open(path)?;
            match folder.try_lock() {
                Err(fs::TryLockError::WouldBlock) => return Err(ErrorKind::AlreadyExists.into()),
                _ => std::mem::forget(folder),
            }
            Ok(())
        };
        Ok(self.make(wanted, make)?.1)
    }

    fn make<T>(&self, wanted: &Path, make: impl Fn(&Path, bool) -> io::Result<T>) -> Result<(T, PathBuf)> {
        let failed = || format!("cannot write to {}", wanted.display());
        let first = self.host.as_ref().map_or(wanted.into(), |host| tagged(wanted, host));
        let first = std::path::absolute(first).with_context(failed)?;
        first.parent().map_or(Ok(()), fs::create_dir_all).with_context(failed)?;
        let mut made = self.made.lock();
        let mut number = 0;
        loop {
            let path = if number == 0 { first.clone() } else { tagged(&first, &number.to_string()) };
            let is_new = !path.exists();
            let is_ours = made.iter().any(|(ours, _)| *ours == path);
            match if is_ours { Err(ErrorKind::AlreadyExists.into()) } else { make(&path, self.force) } {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                result => {
                    let output = result.with_context(failed)?;
                    if number > 0 {
                        say!("{} exists, so this run writes {} (--force overwrites)", wanted.display(), path.display());
                    }
                    made.push((path.clone(), is_new));
                    return Ok((output, path));
                }
            }
        }
    }

    /// Removes the outputs that were made new, when the job is not going to start after all.
    pub fn discard(&self) {
        for (path, _) in self.made.lock().drain(..).filter(|(_, is_new)| *is_new) {
            let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        }
    }
}
