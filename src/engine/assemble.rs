//! Puts each block into the frames that it belongs to.

use super::canvas::{Canvas, Piece};
use super::describe::Position;
use super::directory::Binding;
use super::field::{Heading, Key, Open};
use super::steps::{self, Steps};
use super::{Engine, Values};
use crate::frame::Buffer;
use crate::values::{Stats, convert};
use h5shim_feed::record::{Block, Dataset};
use h5shim_feed::region::{ravel, unravel};
use h5shim_feed::{Region, Selection};
use std::sync::Arc;
use twox_hash::XxHash3_64;

/// Ranks that all write the same whole dataset are told from rewrites up to this size.
const LARGEST_ECHO: usize = 16 << 20;

/// A block with all that is known of it.
pub struct Arrival<'a> {
    pub writer: u32,
    pub dataset: &'a Dataset,
    pub binding: &'a Arc<Binding>,
    pub block: &'a Block,
    /// In the file's type.
    pub values: Values<'a>,
}

impl Engine {
    /// The block's values in the file's type.
    pub(super) fn converted<'a>(&mut self, block: &Block, dataset: &Dataset, values: Values<'a>) -> Values<'a> {
        let dtype = dataset.members[block.member as usize].dtype;
        if dtype == block.dtype || values.bytes().is_empty() {
            return values;
        }
        let mut memory = self.allocate_anyway(block.selection.cells() as usize * dtype.size());
        convert(values.bytes(), block.dtype, memory.bytes_mut(), dtype);
        Values::Owned(memory.freeze())
    }

    pub(super) fn assemble(&mut self, arrival: &Arrival) {
        let (field, block, id) = (arrival.binding.field, arrival.block, arrival.binding.id);
        let state = &mut self.fields[field];
        state.shared |= arrival.dataset.shared;
        if state.reading.counter.is_none() {
            state.reading.counter.clone_from(&arrival.binding.pattern);
        }
        let mut first_step = None;
        let mut add = |engine: &mut Engine, key, window, step_axis| {
            let step = engine.add(arrival, key, window, step_axis);
            first_step.get_or_insert(step);
        };
        let (start, rows) =
            (block.bounds.start.first().copied().unwrap_or(0), block.bounds.count.first().copied().unwrap_or(1));
        match state.steps {
            Steps::Rows
                if rows > 1
                    && matches!(block.selection, Selection::Box(_))
                    && state.finished((id, start)).is_none() =>
            {
                add(self, (id, start), steps::slab(&block.extent, 0, start, rows), None);
            }
            steps @ (Steps::Rows | Steps::Along(_)) => {
                let axis = steps.axis().unwrap_or(0);
                steps::indices(block, axis)
                    .into_iter()
                    .for_each(|at| add(self, (id, at), steps::slab(&block.extent, axis, at, 1), Some(axis)));
            }
            Steps::Whole | Steps::OnlyWhole => {
                if self.is_echo(arrival) {
                    return;
                }
                let window = self.window(arrival);
                add(self, (id, window.start.iter().sum()), window, None);
            }
        }
        if let Some(step) = first_step.filter(|_| block.first)
            && self.fields[field].reached.insert(arrival.writer, step) != Some(step)
        {
            self.close_passed(field);
        }
    }

    /// Whether another rank has just written the same whole dataset, as all ranks often do with a small one.
    fn is_echo(&mut self, arrival: &Arrival) -> bool {
        let (state, block, values) = (&mut self.fields[arrival.binding.field], arrival.block, arrival.values.bytes());
        if !arrival.dataset.shared
            || block.selection != Selection::Box(Region::whole(&block.extent))
            || values.len() > LARGEST_ECHO
        {
            return false;
        }
        let key = (arrival.binding.id, XxHash3_64::oneshot(values));
        match &mut state.echo {
            Some((last, writers)) if *last == key && !writers.contains(&arrival.writer) => writers.push(arrival.writer),
            _ => {
                state.echo = Some((key, vec![arrival.writer]));
                return false;
            }
        }
        true
    }

    /// The part of the dataset that a write's frame is, where there is no step axis.
    fn window(&mut self, arrival: &Arrival) -> Region {
        let (state, block, id) = (&mut self.fields[arrival.binding.field], arrival.block, arrival.binding.id);
        let holds = |window: &Region| window.fits(&block.extent) && window.holds(&block.bounds);
        let open =
            state.open.values().rev().filter(|open| open.heading.key.0 == id).map(|open| &open.heading.position.window);
        if let Some(window) =
            open.take(4).find(|window| holds(window) && (state.reading.appends || window.count == block.extent))
        {
            return window.clone();
        }
        let previous = state.previous.as_ref().filter(|previous| previous.0 == id).map(|previous| &previous.1);
        let appended = steps::appended(arrival.dataset, block, previous).filter(|_| state.steps == Steps::Whole);
        state.reading.appends |= appended.is_some();
        appended.unwrap_or_else(|| Region::whole(&block.extent))
    }

    /// Numbers and labels a frame that has no open one.
    fn begin(&mut self, arrival: &Arrival, key: Key, window: Region, step_axis: Option<usize>) -> Heading {
        let (state, binding) = (&mut self.fields[arrival.binding.field], arrival.binding);
        let is_again = state.previous.as_ref().is_some_and(|previous| previous.0 == binding.id);
        let (step, revision) =
            state.finished(key).map_or((state.next_step, 0), |finished| (finished.step, finished.revision + 1));
        let has_index = state.steps.axis().is_some() || key.1 > 0;
        if revision == 0 {
            state.next_step += 1;
            state.reading.rewritten |= is_again && !has_index;
            state.previous = Some((binding.id, window.clone()));
        }
        let index = if has_index { Some(key.1) } else { (is_again && revision == 0).then_some(step) };
        let label = match (binding.label(), index) {
            (Some(counter), Some(index)) => format!("{counter}:{index}"),
            (Some(counter), None) => counter.into(),
            (None, index) => index.unwrap_or(step).to_string(),
        };
        let member = &arrival.dataset.members[arrival.block.member as usize];
        self.settle_earlier(binding.field);
        Heading {
            position: Position { binding: binding.clone(), window, step_axis, step, is_numbered: index.is_none() },
            key,
            label,
            revision,
            dtype: member.dtype,
            fill: member.fill,
            caveats: arrival.block.caveats,
            packing: self.catalog.packing(&binding.place),
            write: self.writes,
        }
    }

    /// Adds what a block has in one frame, and returns that frame's step.
    fn add(&mut self, arrival: &Arrival, key: Key, window: Region, step_axis: Option<usize>) -> u64 {
        let (field, block) = (arrival.binding.field, arrival.block);
        let dtype = arrival.dataset.members[block.member as usize].dtype;
        let (selection, extracted) = localise(block, arrival.values.bytes(), dtype.size(), &window);
        let piece =
            Piece { selection: &selection, values: extracted.as_ref().map_or(arrival.values.bytes(), Buffer::as_ref) };

        let mut open = self.fields[field].open_steps.get(&key).copied().and_then(|step| self.take_open(field, step));
        if open.as_ref().is_some_and(|open| open.heading.position.window != window || open.heading.dtype != dtype) {
            open = open.and_then(|open| self.regrow(open, &window, step_axis, dtype));
        }
        let mut open = match open {
            Some(open) => open,
            None => {
                let heading = self.begin(arrival, key, window, step_axis);
                let step = heading.position.step;
                if selection.cells() == heading.position.window.cells() && matches!(&selection, Selection::Box(_)) {
                    // The write is the frame, so its memory becomes the frame's.
                    let data = match (extracted, &arrival.values) {
                        (None, Values::Owned(bytes)) => bytes.clone(),
                        (Some(buffer), _) => buffer.freeze(),
                        (None, Values::Borrowed(bytes)) => self.copy_of(bytes),
                    };
                    self.finish_whole(heading, data);
                    return step;
                }
                let canvas = self.canvas(&heading);
                Open { heading, canvas, needs_recount: false, touched: self.now, shown: self.now }
            }
        };
        let packing = self.catalog.packing(&arrival.binding.place);
        open.needs_recount |= !packing.is_like(&open.heading.packing, dtype);
        (open.heading.packing, open.heading.caveats, open.touched) =
            (packing, open.heading.caveats.and(block.caveats), self.now);
        let stats: Stats = open.canvas.paste(&piece, &open.heading.packing);
        self.check_piece(&open, &piece, &stats);

        let step = open.heading.position.step;
        // Without a step axis, the rest of this write must not start the next step.
        if open.canvas.is_full() && (block.last || step_axis.is_some()) {
            self.finish_open(open);
        } else {
            self.put_open(open);
        }
        step
    }

    /// The dataset's extent has changed under an open frame. What was written moves to a larger one, if it fits;
    /// otherwise the frame goes out as it is.
    fn regrow(
        &mut self,
        mut open: Open,
        window: &Region,
        step_axis: Option<usize>,
        dtype: h5shim_feed::DType,
    ) -> Option<Open> {
        let old = open.heading.position.window.clone();
        if dtype != open.heading.dtype
            || open.canvas.stride > 1
            || old.start != window.start
            || window.intersect(&old).as_ref() != Some(&old)
        {
            self.finish_open(open);
            return None;
        }
        (open.heading.position.window, open.heading.position.step_axis) = (window.clone(), step_axis);
        let (mut canvas, width) = (self.canvas(&open.heading), old.count.last().copied().unwrap_or(1));
        for (run, mut values) in open.canvas.runs() {
            let mut at = run.start;
            while !values.is_empty() {
                let row;
                (row, values) = values.split_at(values.len().min((width - at % width) as usize * dtype.size()));
                canvas.put(ravel(&unravel(at, &old.count), &window.count), row);
                at += (row.len() / dtype.size()) as u64;
            }
        }
        canvas.stats = open.canvas.stats;
        self.fields[open.heading.position.binding.field].previous = Some((open.heading.key.0, window.clone()));
        Some(Open { canvas, needs_recount: true, ..open })
    }

    fn canvas(&mut self, heading: &Heading) -> Canvas {
        let (shape, dtype) = (&heading.position.window.count, heading.dtype);
        let len = heading.position.window.cells().saturating_mul(dtype.size() as u64);
        let memory = match usize::try_from(len).ok().filter(|_| len <= self.options.memory()) {
            // Diverted values are nowhere else.
            Some(len) if heading.caveats.diverted => Some(self.allocate_anyway(len)),
            Some(len) => self.allocate(len),
            None => None,
        };
        memory.map_or_else(
            || Canvas::thinned(shape, dtype, self.thumbnail_size()),
            |memory| Canvas::whole(shape, dtype, memory),
        )
    }
}

/// The cells of a block that lie in a window, measured in that window; and their values, if they are not all.
fn localise(block: &Block, values: &[u8], size: usize, window: &Region) -> (Selection, Option<Buffer>) {
    let inside = match &block.selection {
        Selection::Box(region) if window.holds(region) => return (Selection::Box(region.within(window)), None),
        Selection::Box(region) => region.intersect(window).map(|both| both.within(window)),
        Selection::Runs(_) if window.count == block.extent => return (block.selection.clone(), None),
        Selection::Runs(_) => None,
    };
    let mut runs = Vec::new();
    if inside.is_none() {
        block.selection.each_run_in(&block.extent, window, |_, run| runs.push(run));
    }
    let selection = inside.map_or(Selection::Runs(runs), Selection::Box);
    if values.is_empty() {
        return (selection, None);
    }
    let (mut extracted, mut at) = (Buffer::zeroed(selection.cells() as usize * size), 0);
    block.selection.each_run_in(&block.extent, window, |value, run| {
        let len = run.len as usize * size;
        extracted.as_mut()[at..at + len].copy_from_slice(&values[value as usize * size..][..len]);
        at += len;
    });
    (selection, Some(extracted))
}
