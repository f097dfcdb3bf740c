//! Recordings.

use crate::output::Outputs;
use crate::sinks::Sink;
use anyhow::Result;

/// The options of recording.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct RecordOptions {}

/// Makes the sink that records, if asked to. `command` is the job's; it is empty for `attach`.
pub fn open(_options: &RecordOptions, _command: &[String], _outputs: &Outputs) -> Result<Option<Box<dyn Sink>>> {
    Ok(None)
}
