//! Sinks: what `--sink` can name, and the interface that they share.

mod chores;
mod folder;
mod gather;
mod movie;
mod options;
mod picture;
mod png;
mod stats;
#[cfg(test)]
mod tests;
mod vtk;
mod zarr;

pub use options::SinkOptions;

use crate::dispatch::Missed;
use crate::event::{Event, Wants};
use crate::output::Outputs;
use anyhow::{Result, bail};
use std::path::Path;

/// Takes events on a thread of its own. After an error or a panic it gets no more, but is still finished.
pub trait Sink: Send {
    /// The caller adds the user's `--only` and `--exclude`.
    fn wants(&self) -> Wants;

    fn take(&mut self, event: &Event) -> Result<()>;

    /// Called when no event waits, and then a few times a second: the moment to flush.
    fn idle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called before `finish`, with what the sink did not get.
    fn note_missed(&mut self, _missed: Missed) {}

    /// Called once, after the last event. Long work here should call `progress` every few seconds, or the sink
    /// counts as stalled.
    fn finish(&mut self, progress: &dyn Fn()) -> Result<()>;
}

/// What a sink is made from.
pub struct Setup<'a> {
    /// What follows the colon in `--sink`.
    pub target: &'a Path,
    pub options: &'a SinkOptions,
    pub outputs: &'a Outputs,
}

type Open = fn(&Setup) -> Result<Box<dyn Sink>>;

const KINDS: &[(&str, Open)] =
    &[("stats", stats::open), ("png", png::open), ("movie", movie::open), ("vtk", vtk::open), ("zarr", zarr::open)];

/// A value of `--sink`: `KIND:TARGET`.
#[derive(Clone, Debug)]
pub struct SinkSpec {
    text: String,
    open: Open,
}

impl std::str::FromStr for SinkSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<SinkSpec> {
        let (kind, target) = text.split_once(':').unwrap_or((text, ""));
        let Some(&(_, open)) = KINDS.iter().find(|(name, _)| *name == kind) else {
            let kinds: Vec<&str> = KINDS.iter().map(|(name, _)| *name).collect();
            bail!("there is no sink '{kind}'; the sinks are {}", kinds.join(", "));
        };
        if target.is_empty() {
            bail!("say where it should write, as in {kind}:out");
        }
        Ok(SinkSpec { text: text.into(), open })
    }
}

impl SinkSpec {
    /// As the user typed it.
    pub fn name(&self) -> &str {
        &self.text
    }

    /// Makes the sink and its output.
    pub fn open(&self, options: &SinkOptions, outputs: &Outputs) -> Result<Box<dyn Sink>> {
        let target = Path::new(self.text.split_once(':').map_or("", |(_, target)| target));
        (self.open)(&Setup { target, options, outputs })
    }
}
