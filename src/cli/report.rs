//! `h5shim report`: reads recordings, and writes the report in one of its formats.

use crate::output::Outputs;
use crate::record::{Ending, Recording};
use crate::report::{self, Detail, html, perfetto, profile, text};
use crate::say;
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  h5shim run --record run.mcap -- ./sim && h5shim report run.mcap
  h5shim report run.*.mcap                    the recordings of all machines, merged
  h5shim report run.mcap --format html -o report.html
  h5shim report run.mcap --format perfetto -o run.pftrace";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// For a terminal
    Text,
    /// All the figures, for scripts
    Json,
    /// One page with plots
    Html,
    /// A trace of every call, for Perfetto
    Perfetto,
    /// A profile with a time series for each machine and task
    Hdf5,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Report {
    /// The recordings of a run, one for each machine
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// [default: by the ending of --output, or text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The most rows in a table: those that took longest [default: 10 in text, 100 in html, all in json]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Overwrite an existing output, instead of taking the next free number
    #[arg(long)]
    force: bool,
}

impl Report {
    fn format(&self) -> Format {
        self.format.unwrap_or(match self.output.as_ref().and_then(|path| path.extension()?.to_str()) {
            Some("json") => Format::Json,
            Some("html" | "htm") => Format::Html,
            Some("pftrace" | "perfetto-trace") => Format::Perfetto,
            Some("h5" | "hdf5") => Format::Hdf5,
            _ => Format::Text,
        })
    }

    fn open(&self) -> Result<Vec<Recording>> {
        let mut recordings = Vec::<Recording>::new();
        for path in &self.files {
            let new = Recording::open(path)?;
            let is_same =
                |old: &&Recording| (&old.header.host, old.header.started) == (&new.header.host, new.header.started);
            if let Some(old) = recordings.iter().find(is_same) {
                bail!("{} and {} are the same recording; give it once", old.path.display(), path.display());
            }
            let output = self.output.as_ref().and_then(|output| output.canonicalize().ok());
            ensure!(output.is_none() || output != path.canonicalize().ok(), "--output names the recording itself");
            recordings.push(new);
        }
        Ok(recordings)
    }

    /// Returns the warnings, and whether a recording is damaged.
    fn write(&self, recordings: &[Recording], out: &mut impl Write) -> Result<(Vec<String>, bool)> {
        let (top, samples) = match self.format() {
            Format::Perfetto => {
                let endings = perfetto::write(recordings, out)?;
                let warnings = recordings.iter().zip(&endings).flat_map(|(recording, end)| recording.warnings(end));
                return Ok((warnings.collect(), endings.iter().any(|ending| matches!(ending, Ending::Damaged(_)))));
            }
            Format::Text => (10, 1),
            Format::Json => (usize::MAX, 1),
            Format::Html => (100, 300),
            Format::Hdf5 => (1, 1000),
        };
        let top = self.top.map_or(top, NonZeroUsize::get);
        let report = report::Report::of(recordings, Detail { top, samples });
        match self.format() {
            Format::Json => serde_json::to_writer(&mut *out, &report).map_err(io::Error::from).and(writeln!(out))?,
            Format::Html => out.write_all(html::page(&report, top).as_bytes())?,
            Format::Hdf5 => {
                // The writer needs a file of its own to seek in.
                let scratch = tempfile::NamedTempFile::new()?;
                profile::write(&report, scratch.path())?;
                io::copy(&mut File::open(scratch.path())?, out)?;
            }
            _ => text::write(&report, top, self.output.is_none() && console::colors_enabled(), out)?,
        }
        let is_damaged = report.is_damaged();
        Ok((report.warnings, is_damaged))
    }

    pub fn run(self) -> Result<i32> {
        let is_on_screen = self.output.is_none() && io::stdout().is_terminal();
        let is_readable = matches!(self.format(), Format::Text | Format::Json);
        ensure!(is_readable || !is_on_screen, "that format is not for a terminal; name a file with --output");
        let (recordings, outputs) = (self.open()?, Outputs::new(self.force, None));
        let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match &self.output {
            Some(path) => Box::new(outputs.file(path)?.0),
            None => Box::new(io::stdout().lock()),
        });
        let outcome = self.write(&recordings, &mut out).and_then(|outcome| Ok(out.flush().map(|()| outcome)?));
        let (warnings, is_damaged) = match outcome {
            // A reader that has gone, as `head` does, is no error.
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) => return Ok(0),
            outcome => outcome.inspect_err(|_| outputs.discard()).context("cannot write the report")?,
        };
        // The text has them at its top.
        if !(is_on_screen && self.format() == Format::Text) {
            warnings.iter().for_each(|warning| say!("{warning}"));
        }
        Ok(i32::from(is_damaged))
    }
}
