//! `--sink stats:FILE`: one line of JSON for each frame.

use super::{Setup, Sink};
use crate::event::{Event, Wants};
use crate::frame::Frame;
use anyhow::Result;
use serde::Serialize;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsFd;

/// A pipe takes this much in one piece, so lines are not cut by the job's own output.
const BATCH: usize = libc::PIPE_BUF;

#[derive(Serialize)]
struct Line<'a> {
    field: &'a str,
    file: &'a str,
    path: &'a str,
    step: u64,
    label: &'a str,
    revision: u32,
    time: Option<f64>,
    shape: &'a [u64],
    dtype: &'a str,
    complete: bool,
    min: Option<f64>,
    max: Option<f64>,
    mean: Option<f64>,
    nan: u64,
    inf: u64,
    masked: u64,
    count: u64,
    units: Option<&'a str>,
    axes: Vec<Option<&'a str>>,
    spacing: Vec<Option<f64>>,
    origin: Vec<Option<f64>>,
    labels: Vec<&'static str>,
}

impl Line<'_> {
    fn of(frame: &Frame) -> Line<'_> {
        let (stats, meta) = (&frame.stats, &frame.meta);
        Line {
            field: &frame.field.name,
            file: &frame.place.file,
            path: &frame.place.path,
            step: frame.step,
            label: &frame.label,
            revision: frame.revision,
            time: meta.time,
            shape: &frame.shape,
            dtype: frame.dtype.name(),
            complete: frame.complete,
            min: stats.min(),
            max: stats.max(),
            mean: stats.mean(),
            nan: stats.nan,
            inf: stats.inf,
            masked: stats.masked,
            count: stats.count,
            units: meta.units.as_deref(),
            axes: meta.axes.iter().map(|axis| axis.name.as_deref()).collect(),
            spacing: meta.axes.iter().map(|axis| axis.spacing).collect(),
            origin: meta.axes.iter().map(|axis| axis.origin).collect(),
            // Statistics cover every cell, even where the frame's values are downsampled.
            labels: frame.labels().into_iter().filter(|&label| label != "downsampled").collect(),
        }
    }
}

struct StatsSink {
    file: File,
    is_stdout: bool,
    lines: Vec<u8>,
}

pub fn open(setup: &Setup) -> Result<Box<dyn Sink>> {
    let is_stdout = setup.target.as_os_str() == "-";
    let file = match is_stdout {
        true => std::io::stdout().as_fd().try_clone_to_owned()?.into(),
        false => setup.outputs.file(setup.target)?.0,
    };
    Ok(Box::new(StatsSink { file, is_stdout, lines: Vec::new() }))
}

impl StatsSink {
    /// Writes the first `len` bytes of `lines`. On a full disk the file still ends with a whole line.
    fn flush(&mut self, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let before = if self.is_stdout { None } else { self.file.stream_position().ok() };
        if let Err(error) = self.file.write_all(&self.lines[..len]) {
            self.lines.clear();
            before.map(|before| self.file.set_len(before));
            return Err(error.into());
        }
        self.lines.drain(..len);
        Ok(())
    }
}

impl Sink for StatsSink {
    fn wants(&self) -> Wants {
        Wants { downsampled: true, ..Wants::default() }
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        let Event::Frame { frame, .. } = event else { return Ok(()) };
        let before = self.lines.len();
        serde_json::to_writer(&mut self.lines, &Line::of(frame))?;
        self.lines.push(b'\n');
        self.flush(if self.lines.len() > if self.is_stdout { BATCH } else { 16 * BATCH } { before } else { 0 })
    }

    fn idle(&mut self) -> Result<()> {
        self.flush(self.lines.len())
    }

    fn finish(&mut self, _: &dyn Fn()) -> Result<()> {
        self.idle()
    }
}
