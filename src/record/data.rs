//! Gathers blocks and metadata. The values of blocks go into chunks of their own, so that a seek can learn all that
//! came before it without reading them.

use super::container::Container;
use super::events::{Block, Entry, Event, Location};
use super::format::{Topic, Values, encode};
use crate::values::Wide;
use anyhow::Result;
use h5shim_feed::record::{self as feed, Record, is_time, leaf};
use rustc_hash::FxHashMap;
use std::io::Write;

/// The values in one message.
const PIECE: usize = 1 << 20;
/// The most cells of a block that may hold times or coordinates.
const LONGEST_SCALE: u64 = 1 << 16;
/// MessagePack's mark for an array, and room for its length.
const ARRAY: [u8; 5] = [0xdd, 0, 0, 0, 0];

#[derive(Default)]
pub struct DataLog {
    /// Whether each writer's datasets are named like times.
    datasets: FxHashMap<u32, FxHashMap<u64, bool>>,
    events: Vec<u8>,
    count: u32,
    /// The end of the stream of values, and how much came before it.
    values: Vec<u8>,
    written: u64,
    /// How much of the stream the written events refer to.
    described: u64,
    message: Vec<u8>,
}

/// Whether later frames may take their times or coordinates from a block.
fn may_be_scale(block: &feed::Block, values: &[u8], are_times: bool) -> bool {
    let cells = block.selection.cells();
    let value = |n: u64| Wide::read(values, block.dtype, n as usize).real();
    let is_monotonic = || (2..cells).all(|n| (value(n) - value(n - 1)) * (value(1) - value(0)) > 0.0);
    cells <= LONGEST_SCALE
        && match block.extent[..] {
            [] | [_, 1] => are_times,
            [length] => are_times || (length <= LONGEST_SCALE && is_monotonic()),
            _ => false,
        }
}

impl DataLog {
    pub fn event(&mut self, time: u64, writer: u32, event: Event) {
        if let Event::Left { .. } = event {
            self.datasets.remove(&writer);
        }
        if self.count == 0 {
            self.events.extend(ARRAY);
        }
        self.count += 1;
        encode(&Entry(time, writer, event), &mut self.events);
    }

    /// Takes any record but a block.
    pub fn record(&mut self, time: u64, writer: u32, record: &Record) {
        let datasets = self.datasets.entry(writer).or_default();
        match record {
            Record::Dataset { id, dataset } => drop(datasets.insert(*id, is_time(leaf(&dataset.place.path)))),
            Record::Forget { id } if datasets.remove(id).is_none() => return,
            _ => {}
        }
        if let Some(event) = Event::of(record) {
            self.event(time, writer, event);
        }
    }

    pub fn block(
        &mut self,
        (time, writer): (u64, u32),
        block: &feed::Block,
        mut values: &[u8],
        container: &mut Container<impl Write>,
    ) -> Result<()> {
        let are_times = self.datasets.get(&writer).and_then(|datasets| datasets.get(&block.dataset)) == Some(&true);
        let location = match may_be_scale(block, values, are_times) {
            true => Location::Here(std::mem::take(&mut values)),
            false => Location::Stream(self.written + self.values.len() as u64),
        };
        if self.values.len() + values.len() > PIECE {
            self.write_values(time, container)?;
            while let Some(piece) = values.split_off(..PIECE) {
                self.write_piece(time, Some(piece), container)?;
            }
        }
        self.values.extend_from_slice(values);
        self.event(time, writer, Event::Block(Block::of(block, location)));
        Ok(())
    }

    /// Without `piece`, writes the values that wait.
    fn write_piece(&mut self, time: u64, piece: Option<&[u8]>, container: &mut Container<impl Write>) -> Result<()> {
        let bytes = piece.unwrap_or(&self.values);
        self.message.clear();
        encode(&Values { offset: self.written, bytes }, &mut self.message);
        self.written += bytes.len() as u64;
        container.message(Topic::Values, time, &self.message)
    }

    fn write_values(&mut self, time: u64, container: &mut Container<impl Write>) -> Result<()> {
        if !self.values.is_empty() {
            self.write_piece(time, None, container)?;
            self.values.clear();
        }
        Ok(())
    }

    /// The bytes of events that wait to be written, and a share of their values, which are no use without them.
    pub fn backlog(&self) -> usize {
        self.events.len() + (self.written - self.described) as usize / 4
    }

    /// Values go first, so that a file that is cut has those of all its blocks.
    pub fn flush(&mut self, time: u64, container: &mut Container<impl Write>) -> Result<()> {
        if self.count == 0 {
            return Ok(());
        }
        self.write_values(time, container)?;
        container.flush()?;
        self.events[1..ARRAY.len()].copy_from_slice(&std::mem::take(&mut self.count).to_be_bytes());
        container.message(Topic::Events, time, &self.events)?;
        self.events.clear();
        self.described = self.written;
        container.flush()
    }
}
