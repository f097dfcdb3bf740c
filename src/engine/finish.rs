//! Decides when an open frame goes out, and makes the frame.

use super::Engine;
use super::canvas::Canvas;
use super::describe::Time;
use super::field::{Finished, Heading, Open};
use crate::event::Event;
use crate::frame::{Frame, Mask, Packing};
use crate::values::Stats;
use bytes::Bytes;
use h5shim_feed::arch::UNCACHED;
use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;
use twox_hash::XxHash3_64;

/// An open frame is shown to live views after this long, and then at most this often.
const PREVIEW_AFTER: Duration = Duration::from_millis(500);
/// A rank that writes nothing to a field holds its partial frames back for this long.
const SILENT_RANK: Duration = Duration::from_secs(5);
/// A larger frame is not kept for the sake of a revision.
const LARGEST_RETAINED: usize = 1 << 20;
/// So many bytes are still in the cache when they are gone through again.
const STRETCH: usize = 2 << 20;

/// The statistics of a frame's written cells, in physical values.
pub fn recount(data: &[u8], written: Option<&Mask>, dtype: h5shim_feed::DType, packing: &Packing) -> Stats {
    let Some(written) = written else { return packing.stats(data, dtype) };
    let mut stats = Stats::default();
    for run in written.runs(true) {
        stats.merge(
            &packing.stats(&data[run.start as usize * dtype.size()..][..run.len as usize * dtype.size()], dtype),
        );
    }
    stats
}

/// Tells a frame from another of the same step. `of_values` is the hash of its values, if that is known.
fn hash(frame: &Frame, of_values: Option<u64>) -> u64 {
    let counts = frame.stats.count + frame.stats.nan + frame.stats.inf + frame.stats.masked;
    let unseen = if frame.stride > 1 { frame.stats.mean().map_or(0, f64::to_bits) } else { 0 };
    of_values.unwrap_or_else(|| XxHash3_64::oneshot(&frame.data)) ^ counts ^ unseen
}

/// The statistics and the hash of values that are too many for the cache, with one reading of the memory.
fn count_and_hash(data: &[u8], heading: &Heading) -> (Stats, Option<u64>) {
    let (mut stats, mut hasher, packing) = (Stats::default(), XxHash3_64::new(), &heading.packing);
    for stretch in data.chunks(STRETCH) {
        stats.merge(&Stats::of(stretch, heading.dtype, packing.fill_as(heading.dtype)));
        hasher.write(stretch);
    }
    (stats.scaled(packing.scale, packing.offset), Some(hasher.finish()))
}

impl Engine {
    pub(super) fn take_open(&mut self, field: usize, step: u64) -> Option<Open> {
        let state = &mut self.fields[field];
        let open = state.open.remove(&step)?;
        state.open_steps.remove(&open.heading.key);
        self.open_heap -= open.canvas.heap_size();
        Some(open)
    }

    pub(super) fn put_open(&mut self, open: Open) {
        let (field, step) = (open.heading.position.binding.field, open.heading.position.step);
        self.open_heap += open.canvas.heap_size();
        self.unfinished.insert(field);
        self.fields[field].open_steps.insert(open.heading.key, step);
        self.fields[field].open.insert(step, open);
        if self.open_heap as u64 > self.options.memory() {
            self.close_stalest(self.open_heap / 2);
        }
    }

    /// Sends out a field's open frames for which `is_due` holds.
    pub(super) fn close(&mut self, field: usize, is_due: impl Fn(&Open) -> bool) {
        let due: Vec<u64> =
            self.fields[field].open.iter().filter(|(_, open)| is_due(open)).map(|(&step, _)| step).collect();
        due.into_iter().for_each(|step| self.close_step(field, step));
    }

    pub(super) fn close_step(&mut self, field: usize, step: u64) {
        if let Some(open) = self.take_open(field, step) {
            self.finish_open(open);
        }
    }

    /// Sends out the frames that every writer of the job has gone past, or left.
    pub(super) fn close_passed(&mut self, field: usize) {
        let state = &self.fields[field];
        if state.open.is_empty() {
            return;
        }
        let peers = || self.peers.values().filter(|peer| *peer.process.job == *state.job);
        let passed = peers().filter_map(|peer| state.reached.get(&peer.id)).copied().min().unwrap_or(u64::MAX);
        // A rank that has not written to the field may yet, but some never do.
        let may_join = |rank: Option<u32>| state.shared || rank.is_some();
        let awaits_others = peers().any(|peer| may_join(peer.process.rank) && !state.reached.contains_key(&peer.id));
        let is_due =
            |open: &Open| !awaits_others || (passed < u64::MAX && self.now.saturating_sub(open.touched) > SILENT_RANK);
        // A job of plain processes may hand a file on to the next one.
        let is_over = passed < u64::MAX || peers().next().is_none();
        let due: Vec<u64> =
            state.open.range(..passed).take_while(|(_, open)| is_over && is_due(open)).map(|(&step, _)| step).collect();
        due.into_iter().for_each(|step| self.close_step(field, step));
    }

    /// Shows live views a copy of each frame that has been open for a while.
    pub(super) fn preview(&mut self, field: usize) {
        let (now, most) = (self.now, self.thumbnail_size());
        let Some(open) = self.fields[field].open.values_mut().next_back() else { return };
        let pause = PREVIEW_AFTER + Duration::from_nanos(5 * open.canvas.values().len() as u64);
        if open.touched < open.shown || now.saturating_sub(open.shown) < pause {
            return;
        }
        open.shown = now;
        let (heading, snapshot) = (open.heading.clone(), open.canvas.snapshot(most));
        let stats = open.canvas.stats.scaled(heading.packing.scale, heading.packing.offset);
        let frame = self.frame_of(&heading, snapshot, Some(stats)).0;
        self.outlet.send(&Event::Preview(Arc::new(Frame { complete: false, ..frame })));
    }

    fn frame(&self, heading: &Heading, data: Bytes, stats: Stats) -> (Frame, Time) {
        let (position, state) = (&heading.position, &self.fields[heading.position.binding.field]);
        let time = self.catalog.time(position);
        let frame = Frame {
            field: state.field.clone(),
            reading: state.reading.clone(),
            place: position.binding.place.clone(),
            step: position.step,
            label: heading.label.clone(),
            revision: heading.revision,
            shape: heading.shape(),
            dtype: heading.dtype,
            complete: true,
            stride: 1,
            data,
            written: None,
            stats,
            meta: Arc::new(self.catalog.meta(position, &time, &state.field.name, &self.options)),
            settled: false,
            caveats: heading.caveats,
        };
        (frame, time)
    }

    /// Without `stats`, the values are counted.
    fn frame_of(&self, heading: &Heading, canvas: Canvas, stats: Option<Stats>) -> (Frame, Time) {
        let (complete, stride) = (canvas.is_full(), canvas.stride);
        let (data, written) = canvas.finish(&heading.fill);
        let stats = stats.unwrap_or_else(|| {
            recount(&data, written.as_ref(), heading.dtype, &self.catalog.packing(&heading.position.binding.place))
        });
        let (frame, time) = self.frame(heading, data, stats);
        (Frame { complete, stride, written: written.map(Arc::new), ..frame }, time)
    }

    pub(super) fn finish_whole(&mut self, heading: Heading, data: Bytes) {
        let has_axis = self.fields[heading.position.binding.field].steps.axis().is_some();
        // A small frame goes out first, and is hashed afterwards.
        let (stats, of_values) = match has_axis && data.len() >= UNCACHED {
            true => count_and_hash(&data, &heading),
            false => (heading.packing.stats(&data, heading.dtype), None),
        };
        let (frame, time) = self.frame(&heading, data, stats);
        self.emit(heading, frame, time, of_values);
    }

    pub(super) fn finish_open(&mut self, open: Open) {
        let Open { mut heading, mut canvas, mut needs_recount, .. } = open;
        if heading.caveats.skimmed {
            let (frame, time) = self.frame(&heading, Bytes::new(), Stats::default());
            return self.emit(heading, Frame { complete: canvas.is_full(), ..frame }, time, None);
        }
        let retained = self.fields[heading.position.binding.field].retained.as_ref();
        let is_same_step = |old: &&Arc<Frame>| {
            old.step == heading.position.step && old.shape == heading.shape() && old.dtype == heading.dtype
        };
        if let Some(old) = retained.filter(is_same_step).filter(|_| canvas.stride == 1) {
            let size = heading.dtype.size();
            let missing: Vec<_> = canvas.mask.runs(false).collect();
            let cells = missing.iter().flat_map(|run| run.start..run.start + run.len);
            for cell in cells.filter(|&cell| old.written.as_ref().is_none_or(|written| written.get(cell))) {
                canvas.put(cell, &old.data[cell as usize * size..][..size]);
            }
            needs_recount = true;
        }
        needs_recount |= canvas.has_overlaps()
            || !self.catalog.packing(&heading.position.binding.place).is_like(&heading.packing, heading.dtype);
        heading.caveats.overlapped = canvas.stride > 1 && canvas.has_overlaps();
        let stats = (!needs_recount || canvas.stride > 1)
            .then(|| canvas.stats.scaled(heading.packing.scale, heading.packing.offset));
        let (frame, time) = self.frame_of(&heading, canvas, stats);
        self.emit(heading, frame, time, None);
    }

    fn emit(&mut self, mut heading: Heading, mut frame: Frame, time: Time, of_values: Option<u64>) {
        let (field, key) = (heading.position.binding.field, heading.key);
        let state = &mut self.fields[field];
        let has_axis = state.steps.axis().is_some();
        // More may come of a step on an axis, and of a numbered step that went out partial.
        let may_be_revised = has_axis || (!frame.complete && state.reading.counter.is_some());
        let known = state.finished(key).map(|finished| (finished, hash(&frame, of_values)));
        match known {
            Some((old, hash)) if old.hash == hash => {
                return state.remember(key, Finished { remade: state.remade, ..old });
            }
            // A file that is made again may repeat its history, but other values in it are a new step.
            Some((old, _)) if old.remade != state.remade => {
                (frame.step, frame.revision, frame.label) = (state.next_step, 0, state.next_step.to_string());
                (heading.position.step, heading.revision) = (frame.step, 0);
                (state.reading.rewritten, frame.reading.rewritten) = (true, true);
                state.next_step += 1;
            }
            _ => {}
        }
        if !frame.caveats.skimmed {
            state.count(&frame);
        }
        self.check_frame(&heading, &frame);
        let frame = self.publish(heading, frame, time);
        let state = &mut self.fields[field];
        if !may_be_revised {
            return state.forget(key);
        }
        let hash = known.map_or_else(|| hash(&frame, of_values), |(_, new)| new);
        state.remember(key, Finished { step: frame.step, revision: frame.revision, hash, remade: state.remade });
        let size = |frame: &Option<Arc<Frame>>| frame.as_ref().map_or(0, |frame| frame.data.len());
        self.retained_bytes -= size(&state.retained);
        let fits = frame.data.len() <= LARGEST_RETAINED
            && (self.retained_bytes + frame.data.len()) as u64 <= self.options.memory() / 8;
        state.retained = (fits && frame.stride == 1 && !frame.caveats.skimmed).then_some(frame);
        self.retained_bytes += size(&state.retained);
    }
}
