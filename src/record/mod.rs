//! Recordings: MCAP files with every call of a run and, if asked, its blocks and metadata.

mod calls;
pub mod columns;
mod container;
mod data;
mod events;
pub mod format;
mod messages;
mod parse;
mod playback;
mod reader;
mod recorder;

pub use playback::Playback;
pub use reader::{Ending, Recording};

use crate::output::Outputs;
use crate::sinks::Sink;
use anyhow::{Context, Result};
use format::Header;
use recorder::Recorder;
use std::path::PathBuf;

/// The options of recording.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct RecordOptions {
    /// Keep every HDF5 call in an MCAP file, for `h5shim report`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Keep the written values and their metadata there too, for `h5shim replay`
    #[arg(long, requires = "record")]
    record_data: bool,
}

impl RecordOptions {
    pub fn is_on(&self) -> bool {
        self.record.is_some()
    }

    pub fn keeps_data(&self) -> bool {
        self.record_data
    }
}

/// A command as one would type it in a shell.
fn quoted(command: &[String]) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+=.,:/@%".contains(c);
    let quote = |word: &String| match !word.is_empty() && word.chars().all(is_plain) {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    command.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// Makes the sink that records, if asked to. `command` is the job's; it is empty for `attach`.
pub fn open(options: &RecordOptions, command: &[String], outputs: &Outputs) -> Result<Option<Box<dyn Sink>>> {
    let Some(wanted) = &options.record else { return Ok(None) };
    let (file, path) = outputs.file(wanted).context("--record")?;
    let header = Header {
        command: quoted(command),
        host: std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into(),
        started: recorder::now(),
        hdf5: Vec::new(),
        has_data: options.record_data,
    };
    let recorder =
        Recorder::new(file, path, header).with_context(|| format!("cannot write to {}", wanted.display()))?;
    Ok(Some(Box::new(recorder)))
}
