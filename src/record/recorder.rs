//! The sink that writes a recording.

use super::calls::CallLog;
use super::container::Container;
use super::data::DataLog;
use super::events::Event as Stored;
use super::format::{HEADER, Header, SUMMARY, Totals};
use crate::dispatch::Missed;
use crate::engine::counted;
use crate::event::{Event, Input, InputKind, Timing, Wants};
use crate::say;
use crate::sinks::Sink;
use anyhow::{Context, Result};
use h5shim_feed::record::Record;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

/// What has waited this long is written. With the pause between two calls of `idle`, that is under a second.
const FLUSH_AFTER: Duration = Duration::from_millis(500);
/// So is a backlog of this many bytes.
const CHUNK: usize = 1 << 20;

/// Nanoseconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

pub struct Recorder<W: Write> {
    path: PathBuf,
    container: Container<W>,
    header: Header,
    totals: Totals,
    calls: CallLog,
    data: Option<DataLog>,
    /// That of the last input.
    time: u64,
    /// When the oldest input that is not yet written came.
    waiting: Option<Instant>,
    /// Set while it writes, and so for good after an error or a panic.
    has_failed: bool,
}

impl<W: Write> Recorder<W> {
    /// `path` is what messages call `file`.
    pub fn new(file: W, path: PathBuf, header: Header) -> Result<Recorder<W>> {
        let mut container = Container::new(file, header.pairs())?;
        container.flush()?;
        let (data, time) = (header.has_data.then(DataLog::default), header.started);
        let (totals, calls, waiting, has_failed) = Default::default();
        Ok(Recorder { path, container, header, totals, calls, data, time, waiting, has_failed })
    }

    pub(super) fn input(&mut self, input: &Input) -> Result<()> {
        self.time = self.time.max(input.at.as_nanos() as u64);
        let (time, writer) = (self.time, input.writer);
        match &input.kind {
            InputKind::Calls(_) => {
                self.totals.calls += input.kind.calls().len() as u64;
                self.calls.add(writer, input.kind.calls(), time);
            }
            InputKind::Left(losses) => {
                let (lost_calls, lost_writes, waited) = (losses.calls, losses.writes, losses.waited.as_nanos() as u64);
                self.totals.lost_calls = self.totals.lost_calls.saturating_add(lost_calls);
                self.totals.lost_writes = self.totals.lost_writes.saturating_add(lost_writes);
                self.calls.amend(writer, |row| {
                    (row.left, row.lost_calls, row.lost_writes, row.waited) =
                        (Some(time), lost_calls, lost_writes, waited);
                });
                self.data
                    .iter_mut()
                    .for_each(|data| data.event(time, writer, Stored::Left { lost_calls, lost_writes, waited }));
            }
            InputKind::Record(record, values) => self.record(writer, record, values)?,
        }
        Ok(())
    }

    fn record(&mut self, writer: u32, record: &Record, values: &[u8]) -> Result<()> {
        let time = self.time;
        match (record, &mut self.data) {
            (Record::Hello(process), data) => {
                self.totals.processes += 1;
                let row = Box::new(self.calls.join(writer, process, time));
                if let Some(data) = data {
                    data.event(time, writer, Stored::Joined(row));
                }
            }
            (Record::Library { version: [major, minor, release], parallel }, _) => {
                let version = format!("{major}.{minor}.{release}{}", if *parallel { "-parallel" } else { "" });
                self.calls.amend(writer, |row| row.hdf5.push(version.clone()));
                if !self.header.hdf5.contains(&version) {
                    self.header.hdf5.push(version);
                    self.container.metadata(HEADER, self.header.pairs())?;
                }
            }
            (Record::Object { id, place, chunk, shared }, _) => self.calls.name(writer, *id, place, chunk, *shared),
            (Record::Block(block), Some(data)) => {
                self.totals.blocks += 1;
                self.totals.value_bytes += values.len() as u64;
                data.block((time, writer), block, values, &mut self.container)?;
            }
            (_, data) => {
                if let Record::Forget { id } = record {
                    self.calls.forget(writer, *id);
                }
                data.iter_mut().for_each(|data| data.record(time, writer, record));
            }
        }
        Ok(())
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.waiting = None;
        self.data.as_mut().map_or(Ok(()), |data| data.flush(self.time, &mut self.container))?;
        self.calls.drain(self.time, |topic, time, message| self.container.message(topic, time, message))?;
        self.container.flush()
    }

    fn flush_if_due(&mut self) -> Result<()> {
        let is_full = self.calls.backlog().max(self.data.as_ref().map_or(0, DataLog::backlog)) >= CHUNK;
        if is_full || self.waiting.is_some_and(|since| since.elapsed() >= FLUSH_AFTER) { self.flush() } else { Ok(()) }
    }

    pub(super) fn end(&mut self, time: u64) -> Result<()> {
        self.flush()?;
        self.totals.ended = self.time.max(time);
        self.container.metadata(SUMMARY, self.totals.pairs())?;
        self.container.finish()
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.has_failed = true;
        work(self).with_context(|| format!("{} ends at its last whole chunk", self.path.display()))?;
        self.has_failed = false;
        Ok(())
    }
}

impl<W: Write + Send> Sink for Recorder<W> {
    fn wants(&self) -> Wants {
        Wants { frames: Timing::Never, calls: true, records: self.header.has_data, ..Wants::default() }
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        let Event::Input(input) = event else { return Ok(()) };
        self.waiting.get_or_insert_with(Instant::now);
        self.attempt(|recorder| recorder.input(input).and_then(|()| recorder.flush_if_due()))
    }

    fn idle(&mut self) -> Result<()> {
        self.attempt(Recorder::flush_if_due)
    }

    fn note_missed(&mut self, missed: Missed) {
        self.totals.lost_messages = missed.others;
    }

    fn finish(&mut self, _progress: &dyn Fn()) -> Result<()> {
        if self.has_failed {
            return Ok(());
        }
        self.attempt(|recorder| recorder.end(now()))?;
        let (calls, blocks) = (counted(self.totals.calls, "call"), counted(self.totals.blocks, "block"));
        match self.header.has_data {
            true => say!(
                "recorded {calls} and {blocks} in {}, for `h5shim report` and `h5shim replay`",
                self.path.display()
            ),
            false => say!("recorded {calls} in {}, for `h5shim report`", self.path.display()),
        }
        Ok(())
    }
}
