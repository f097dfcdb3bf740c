//! Gives a recording's blocks and metadata to an engine, as the hub did.

use super::events::{Entry, Location};
use super::format::{Topic, Values, decode, decode_each};
use super::messages::Messages;
use super::parse::LARGEST;
use super::reader::Recording;
use crate::engine::Engine;
use crate::event::{Input, InputKind};
use crate::frame::Buffer;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use h5shim_feed::filter::Filter;
use h5shim_feed::pool::{HUB, Pool};
use h5shim_feed::record::{Block, Record, is_time, leaf};
use h5shim_feed::writer::SMALL;
use rustc_hash::FxHashMap;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

/// What becomes of the blocks of a dataset that the user has not asked for.
#[derive(Clone, Copy, PartialEq)]
enum Unasked {
    /// They may give other datasets their times or coordinates.
    KeptAsScale,
    Dropped,
}

pub struct Playback<'a> {
    recording: &'a Recording,
    /// In nanoseconds since 1970. Earlier blocks are skimmed: they name fields and count steps, but make no frames.
    span: RangeInclusive<u64>,
    filter: Filter,
    /// For large blocks, since fresh pages cost more than decompressing does.
    pool: Option<Arc<Pool>>,
    values: Messages<'a>,
    /// No block is larger than all that the recording holds.
    largest: u64,
    unasked: FxHashMap<(u32, u64), Unasked>,
    /// How many inputs the engine has refused.
    pub refused: u64,
}

impl<'a> Playback<'a> {
    pub fn new(recording: &'a Recording, span: RangeInclusive<u64>, filter: Filter, pool: Option<Arc<Pool>>) -> Self {
        let values = recording.messages(&[Topic::Values]);
        let largest = recording.chunks.iter().map(|chunk| chunk.size.min(LARGEST)).sum();
        Playback { recording, span, filter, pool, values, largest, unasked: FxHashMap::default(), refused: 0 }
    }

    /// Plays to the end of the span, or until `before` breaks: it is called with the time of each input.
    pub fn play(
        &mut self,
        engine: &mut Engine,
        mut before: impl FnMut(&mut Engine, u64) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut events = self.recording.messages(&[Topic::Events]);
        let mut is_skimming = true;
        engine.suspend_alerts();
        while events.advance()?.is_some() {
            for entry in decode_each(events.current())? {
                let Entry(time, writer, event) = entry?;
                if is_skimming && time >= *self.span.start() {
                    is_skimming = false;
                    engine.resume_alerts(Duration::from_nanos(*self.span.start()));
                }
                if time > *self.span.end() || before(engine, time).is_break() {
                    return Ok(());
                }
                let (mut kind, location) = event.restore()?;
                if let InputKind::Record(record, values) = &mut kind
                    && !self.prepare((time, writer), record, location, values)?
                {
                    continue;
                }
                let input = Input { writer, at: Duration::from_nanos(time), kind };
                self.refused += u64::from(engine.replay(input).is_err());
            }
        }
        if is_skimming {
            engine.resume_alerts(Duration::from_nanos(*self.span.start()));
        }
        Ok(())
    }

    /// Does what the shim would have done with the user's patterns, and fetches a block's values if they are needed.
    /// Returns whether the engine is to have the record.
    fn prepare(
        &mut self,
        (time, writer): (u64, u32),
        record: &mut Record,
        location: Option<Location>,
        values: &mut Bytes,
    ) -> Result<bool> {
        if let Record::Block(block) = record {
            block.caveats.skimmed = time < *self.span.start();
        }
        match (&mut *record, location) {
            (Record::Dataset { id, dataset }, _) if !self.filter.accepts(&dataset.place) => {
                let axes = dataset.max.len();
                dataset.times_only = axes == 1 || (axes <= 2 && is_time(leaf(&dataset.place.path)));
                let fate = if dataset.times_only { Unasked::KeptAsScale } else { Unasked::Dropped };
                self.unasked.insert((writer, *id), fate);
                if fate == Unasked::Dropped {
                    *record = Record::Unwanted { place: dataset.place.clone() };
                }
            }
            (Record::Dataset { id, .. } | Record::Forget { id }, _) => drop(self.unasked.remove(&(writer, *id))),
            (Record::Block(block), Some(location)) => match (self.unasked.get(&(writer, block.dataset)), location) {
                (Some(Unasked::Dropped), _) | (Some(_), Location::Stream(_)) => return Ok(false),
                (_, Location::Here(here)) => *values = Buffer::copy_of(here).freeze(),
                (None, Location::Stream(_)) if block.caveats.skimmed => drop(self.len_of(block)?),
                (None, Location::Stream(offset)) => *values = self.fetch(self.len_of(block)?, offset, time)?,
            },
            _ => {}
        }
        Ok(true)
    }

    fn len_of(&self, block: &Block) -> Result<usize> {
        let cells = block.selection.fits(&block.extent).then(|| block.selection.cells());
        let len = cells.and_then(|cells| cells.checked_mul(block.dtype.size() as u64));
        Ok(len.filter(|&len| len <= self.largest).context("a block has an impossible shape")? as usize)
    }

    fn fetch(&mut self, len: usize, offset: u64, time: u64) -> Result<Bytes> {
        if let Some(mut lease) = self.pool.as_ref().filter(|_| len > SMALL).and_then(|pool| pool.allocate(len, HUB)) {
            self.read(offset, time, &mut lease)?;
            return Ok(Bytes::from_owner(lease));
        }
        if len > SMALL {
            Vec::<u8>::new().try_reserve(len).with_context(|| format!("no memory for a block of {len} bytes"))?;
        }
        let mut buffer = Buffer::zeroed(len);
        self.read(offset, time, buffer.as_mut())?;
        Ok(buffer.freeze())
    }

    /// No message is older than the values in it, so `time` says which chunks cannot have them.
    fn read(&mut self, mut offset: u64, time: u64, mut to: &mut [u8]) -> Result<()> {
        let missing = "the values of a block are missing";
        while !to.is_empty() {
            let message = self.values.current();
            let piece = if message.is_empty() { Values { offset: 0, bytes: &[] } } else { decode(message)? };
            match piece.bytes.get(offset.checked_sub(piece.offset).context(missing)? as usize..) {
                None | Some([]) => {
                    self.values.skip_to(time);
                    ensure!(self.values.advance()?.is_some(), missing);
                }
                Some(bytes) => {
                    let (part, rest) = to.split_at_mut(bytes.len().min(to.len()));
                    part.copy_from_slice(&bytes[..part.len()]);
                    (offset, to) = (offset.saturating_add(part.len() as u64), rest);
                }
            }
        }
        Ok(())
    }
}
