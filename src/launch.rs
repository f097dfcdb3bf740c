//! Finds the shim, gives a job the environment that preloads it, and finds the processes that have it.

use anyhow::{Context, Result};
use h5shim_feed::text;
use memchr::memmem;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

/// `cargo install` copies no shared library, so the command carries its own.
static EMBEDDED: &[u8] = include_bytes!(env!("H5SHIM_EMBEDDED"));
const NAME: &str = "libh5shim.so";

/// `LD_PRELOAD` has no way to quote these.
fn can_be_preloaded(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}

/// Unpacks the shim in a folder that nobody else can write to.
fn unpack(folder: &Path) -> Result<PathBuf> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = folder.symlink_metadata()?;
    anyhow::ensure!(
        found.uid() == h5shim_feed::socket::user() && found.mode() & 0o022 == 0,
        "others may write to {}",
        folder.display()
    );
    let folder = folder.join(env!("H5SHIM_EMBEDDED_HASH"));
    let path = folder.join(NAME);
    if !path.exists() {
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(EMBEDDED)?;
        file.persist(&path)?;
    }
    Ok(path)
}

/// The shim beside the command or in the `lib` beside its folder; otherwise its own copy, in the user's cache.
pub fn shim_path() -> Result<PathBuf> {
    let command = env::current_exe().unwrap_or_default();
    let installed = [command.with_file_name(NAME), command.with_file_name("../lib").join(NAME)];
    let found = installed.iter().filter_map(|path| path.canonicalize().ok()).find(|path| can_be_preloaded(path));
    found.map_or_else(unpacked_shim, Ok)
}

/// This library's own copy of the shim, in the user's cache.
pub fn unpacked_shim() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let folders = [
        cache.map(|cache| cache.join("h5shim")),
        Some(env::temp_dir().join(format!("h5shim-{}", h5shim_feed::socket::user()))),
    ];
    let usable = folders.into_iter().flatten().filter(|folder| folder.is_absolute() && can_be_preloaded(folder));
    let mut outcome =
        Err(anyhow::anyhow!("there is no folder to unpack {NAME} in; set XDG_CACHE_HOME to a path without spaces"));
    for folder in usable {
        outcome = outcome
            .or_else(|_| unpack(&folder).with_context(|| format!("cannot unpack {NAME} in {}", folder.display())));
    }
    outcome
}

/// The variables to set for a job that writes to `feed`. `preloaded` is the `LD_PRELOAD` that it would have had.
pub fn environment(
    shim: &Path,
    feed: &str,
    job: &str,
    patience: Duration,
    preloaded: Option<OsString>,
) -> Vec<(&'static str, OsString)> {
    // An existing entry stays first, as a sanitizer's runtime must. A second shim would see each write again.
    let preloaded = preloaded.unwrap_or_default();
    let is_other = |entry: &&[u8]| !entry.is_empty() && !entry.ends_with(NAME.as_bytes());
    let entries: Vec<&[u8]> = preloaded
        .as_bytes()
        .split(|byte| b" :".contains(byte))
        .filter(is_other)
        .chain([shim.as_os_str().as_bytes()])
        .collect();
    vec![
        ("LD_PRELOAD", std::ffi::OsStr::from_bytes(&entries.join(&b':')).into()),
        ("H5SHIM_FEED", feed.into()),
        ("H5SHIM_JOB", job.into()),
        ("H5SHIM_PATIENCE", patience.as_secs_f64().to_string().into()),
    ]
}

/// A process that has the shim and an HDF5 loaded.
pub struct Preloaded {
    pub pid: u32,
    pub feed: String,
    pub command: Vec<String>,
}

/// Those of this user in this network namespace, whether or not they are connected to a hub.
pub fn preloaded_processes() -> impl Iterator<Item = Preloaded> {
    let network = fs::read_link("/proc/self/ns/net").ok();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let (pid, process) = (entry.file_name().to_str()?.parse().ok()?, entry.path());
        let read = |name| fs::read(process.join(name)).ok();
        (entry.metadata().ok()?.uid() == h5shim_feed::socket::user()).then_some(())?;
        let environment = read("environ").filter(|environment| memmem::find(environment, b"libh5shim").is_some())?;
        (fs::read_link(process.join("ns/net")).ok() == network).then_some(())?;
        let maps = read("maps")?;
        memmem::find(&maps, b"libh5shim").and(memmem::find(&maps, b"libhdf5"))?;
        let feed = environment.split(|&b| b == 0).find_map(|entry| entry.strip_prefix(b"H5SHIM_FEED="));
        let feed = text(feed.filter(|feed| !feed.is_empty()).unwrap_or(b"default"));
        Some(Preloaded { pid, feed, command: read("cmdline")?.split(|&b| b == 0).map(text).collect() })
    })
}
