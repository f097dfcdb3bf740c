//! `--sink vtk:DIR`: a VTK XML file for each frame, and for each field a collection that ParaView opens as a series.

mod blocks;
mod grid;
mod piece;

use super::chores::Chores;
use super::folder::{Folder, cannot_write, is_step_file, make_folder, replace, replace_with, step_file};
use super::{Setup, Sink, SinkOptions};
use crate::event::{Event, Wants};
use anyhow::{Context, Result};
use grid::Grid;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

const HEAD: &str = "<?xml version=\"1.0\"?>\n<VTKFile type=\"Collection\" version=\"1.0\">\n<Collection>\n";
const FOOT: &str = "</Collection>\n</VTKFile>\n";

struct VtkSink {
    folder: Folder<Series>,
    options: SinkOptions,
    chores: Chores,
}

/// One field's files, and the collection (`.pvd`) that lists them.
struct Series {
    path: PathBuf,
    steps: BTreeMap<u64, Entry>,
    /// Whether every step has a time, later than that of the step before. If not, steps stand in for times:
    /// ParaView would show steps of equal time as one.
    is_timed: bool,
    /// The lines that the collection lacks, and where its foot starts; `None` if it must be written anew.
    pending: Option<(String, u64)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Entry {
    time: Option<f64>,
    extension: &'static str,
}

pub fn open(setup: &Setup) -> Result<Box<dyn Sink>> {
    Ok(Box::new(VtkSink { folder: Folder::open(setup)?, options: setup.options.clone(), chores: Chores::default() }))
}

impl Series {
    fn start(path: PathBuf) -> Result<Series> {
        make_folder(&path, |name| is_step_file(name, &["vti", "vtr"]))?;
        Ok(Series { path, steps: BTreeMap::new(), is_timed: true, pending: None })
    }

    fn line(&self, step: u64, entry: &Entry) -> String {
        let time = entry.time.filter(|_| self.is_timed).unwrap_or(step as f64);
        let (folder, file) = (self.path.file_name().unwrap_or_default().display(), step_file(step, entry.extension));
        format!("<DataSet timestep=\"{time:?}\" part=\"0\" file=\"{folder}/{file}\"/>\n")
    }

    fn add(&mut self, step: u64, entry: Entry) -> Result<()> {
        let (last, was_timed) = (self.steps.last_key_value().map(|(&last, _)| last), self.is_timed);
        let old = self.steps.insert(step, entry);
        let (before, after) = (self.steps.range(..step).next_back(), self.steps.range(step..).nth(1));
        self.is_timed &= entry.time.is_some()
            && before.is_none_or(|(_, before)| before.time < entry.time)
            && after.is_none_or(|(_, after)| entry.time < after.time);
        let line = self.line(step, &entry);
        match &mut self.pending {
            _ if old == Some(entry) => {}
            Some((lines, _)) if last < Some(step) && was_timed == self.is_timed => *lines += &line,
            pending => *pending = None,
        }
        if let Some(old) = old.filter(|old| old.extension != entry.extension) {
            self.publish()?;
            fs::remove_file(self.path.join(step_file(step, old.extension)))?;
        }
        Ok(())
    }

    /// Brings the collection up to date. New steps are added in place, so a long series costs no more than a short one.
    fn publish(&mut self) -> Result<()> {
        let path = self.path.with_extension("pvd");
        let foot = match self.pending.take() {
            Some((lines, foot)) => {
                let file = File::options().write(true).open(&path).with_context(|| cannot_write(&path))?;
                let end = foot + FOOT.len() as u64;
                // White space may follow the foot. Taking the room first keeps a full disk from cutting the list.
                file.write_all_at(&vec![b'\n'; lines.len()], end)
                    .and_then(|()| file.write_all_at(format!("{lines}{FOOT}").as_bytes(), foot))
                    .with_context(|| cannot_write(&path))?;
                foot + lines.len() as u64
            }
            None => {
                let lines: String = self.steps.iter().map(|(&step, entry)| self.line(step, entry)).collect();
                replace(&path, [HEAD, &lines, FOOT].concat().as_bytes())?;
                (HEAD.len() + lines.len()) as u64
            }
        };
        self.pending = Some((String::new(), foot));
        Ok(())
    }
}

impl Sink for VtkSink {
    fn wants(&self) -> Wants {
        self.options.to_store()
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        let Event::Frame { frame, .. } = event else { return Ok(()) };
        let number = self.folder.number(&frame.field.name, Series::start)?;
        let (series, grid) = (&mut self.folder.fields[number], Grid::of(frame, self.options.stride()));
        let extension = if grid.is_even() { "vti" } else { "vtr" };
        replace_with(&series.path.join(step_file(frame.step, extension)), |file| {
            Ok(piece::write(frame, &grid, file)?)
        })?;
        series.add(frame.step, Entry { time: frame.meta.time.filter(|time| time.is_finite()), extension })?;
        self.chores.add(number);
        self.idle()
    }

    fn idle(&mut self) -> Result<()> {
        while let Some(number) = self.chores.due() {
            self.folder.fields[number].publish()?;
        }
        Ok(())
    }

    fn finish(&mut self, progress: &dyn Fn()) -> Result<()> {
        self.chores.finish(progress, |number| self.folder.fields[number].publish())
    }
}
