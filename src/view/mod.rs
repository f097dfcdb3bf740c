//! The live view.

use crate::sinks::Sink;
use anyhow::{Result, ensure};

/// The options of the live view.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ViewOptions {
    /// Serve a live view for the browser, and print its address
    #[arg(long)]
    pub view: bool,
}

/// The server. It serves until it is dropped.
pub struct Viewer {}

/// Starts the server, if asked to, and prints its address. `title` says what is being watched, and `memory` is the
/// value of `--memory`.
pub fn start(options: &ViewOptions, _title: &str, _memory: u64) -> Result<Option<(Viewer, Box<dyn Sink>)>> {
    ensure!(!options.view, "the live view is not built yet");
    Ok(None)
}
