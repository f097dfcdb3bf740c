//! The memory in which a frame is put together from pieces, whole or thinned.

use crate::frame::{Buffer, Mask, Packing};
use crate::values::Stats;
use bytes::Bytes;
use h5shim_feed::pool::Lease;
use h5shim_feed::region::{ravel, unravel};
use h5shim_feed::{DType, Dims, Region, Run, Selection};
use std::collections::BTreeMap;

/// Statistics follow the copy at this distance, so that they read from the cache.
const STRETCH: usize = 128 << 10;
/// The most separate runs that are remembered of a thinned frame. Later ones are taken not to overlap.
const MOST_INTERVALS: usize = 1 << 20;

/// Room for a frame's values.
pub enum Memory {
    Heap(Buffer),
    Pool(Lease),
}

impl Memory {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Memory::Heap(buffer) => buffer.as_ref(),
            Memory::Pool(lease) => lease,
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Memory::Heap(buffer) => buffer.as_mut(),
            Memory::Pool(lease) => lease,
        }
    }

    pub fn freeze(self) -> Bytes {
        match self {
            Memory::Heap(buffer) => buffer.freeze(),
            Memory::Pool(lease) => Bytes::from_owner(lease),
        }
    }
}

/// Values of the file's type, and the cells of a frame that they go to.
pub struct Piece<'a> {
    pub selection: &'a Selection,
    pub values: &'a [u8],
}

impl Piece<'_> {
    /// Calls `visit(value, run)` for each run, where `value` is the position of its first value.
    #[inline]
    pub fn each_run(&self, shape: &[u64], visit: impl FnMut(u64, Run)) {
        self.selection.each_run_in(shape, &Region::whole(shape), visit);
    }
}

/// The written cells of a frame that is too large for a bit per cell.
#[derive(Default)]
struct Intervals {
    /// The end of each, by its start.
    ends: BTreeMap<u64, u64>,
    cells: u64,
}

impl Intervals {
    fn add(&mut self, run: Run) {
        let (mut start, mut end) = (run.start, run.start + run.len);
        while let Some((&from, &to)) = self.ends.range(..=end).next_back().filter(|(_, to)| **to >= start) {
            self.ends.remove(&from);
            self.cells -= to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        if self.ends.len() < MOST_INTERVALS {
            self.ends.insert(start, end);
        }
        self.cells += end - start;
    }
}

pub struct Canvas {
    pub shape: Dims,
    pub dtype: DType,
    /// 1, or how far apart the kept cells are on each axis.
    pub stride: u64,
    kept_shape: Dims,
    memory: Memory,
    /// Of the kept cells.
    pub mask: Mask,
    intervals: Intervals,
    /// Of every value pasted, in stored values.
    pub stats: Stats,
    /// How many values have been pasted: more than are written if some were written over.
    pasted: u64,
}

impl Canvas {
    /// `memory` holds every cell of `shape`.
    pub fn whole(shape: &Dims, dtype: DType, memory: Memory) -> Canvas {
        let mask = Mask::new(shape.iter().product());
        Canvas {
            shape: shape.clone(),
            dtype,
            stride: 1,
            kept_shape: shape.clone(),
            memory,
            mask,
            intervals: Intervals::default(),
            stats: Stats::default(),
            pasted: 0,
        }
    }

    /// Keeps as many cells as fit in `most` bytes.
    pub fn thinned(shape: &Dims, dtype: DType, most: usize) -> Canvas {
        let kept = |stride: u64| -> Dims { shape.iter().map(|length| length.div_ceil(stride)).collect() };
        let cells = |stride| kept(stride).iter().product::<u64>();
        let mut stride = 1;
        while cells(stride) > (most / dtype.size()) as u64 {
            stride += 1 + stride / 8;
        }
        let memory = Memory::Heap(Buffer::zeroed(cells(stride) as usize * dtype.size()));
        Canvas { shape: shape.clone(), stride, ..Canvas::whole(&kept(stride), dtype, memory) }
    }

    /// The bytes that it takes outside the pool.
    pub fn heap_size(&self) -> usize {
        let values = self.memory.bytes().len();
        1024 + values / 8 + if matches!(self.memory, Memory::Heap(_)) { values } else { 0 }
    }

    pub fn values(&self) -> &[u8] {
        self.memory.bytes()
    }

    /// How many of the frame's cells are written.
    pub fn written(&self) -> u64 {
        if self.stride == 1 { self.mask.count() } else { self.intervals.cells }
    }

    pub fn is_full(&self) -> bool {
        self.written() >= self.shape.iter().product()
    }

    pub fn has_overlaps(&self) -> bool {
        self.pasted > self.written()
    }

    /// Returns the statistics of the piece, in stored values.
    pub fn paste(&mut self, piece: &Piece, packing: &Packing) -> Stats {
        let (size, fill, shape) = (self.dtype.size(), packing.fill_as(self.dtype), self.shape.clone());
        let (mut stats, mut counted) = (Stats::default(), 0);
        // A skimmed block only covers its cells.
        if piece.values.is_empty() {
            piece
                .each_run(&shape, |_, run| if self.stride == 1 { self.mask.set(run) } else { self.intervals.add(run) });
            return stats;
        }
        piece.each_run(&shape, |value, run| {
            let from = value as usize * size;
            for (n, values) in piece.values[from..][..run.len as usize * size].chunks(STRETCH).enumerate() {
                self.put(run.start + (n * STRETCH / size) as u64, values);
                let copied = from + n * STRETCH + values.len();
                if copied - counted >= STRETCH {
                    stats.merge(&Stats::of(&piece.values[counted..copied], self.dtype, fill));
                    counted = copied;
                }
            }
        });
        stats.merge(&Stats::of(&piece.values[counted..], self.dtype, fill));
        self.stats.merge(&stats);
        stats
    }

    /// Stores values from the cell `start` on.
    #[inline]
    pub fn put(&mut self, start: u64, values: &[u8]) {
        let size = self.dtype.size();
        let run = Run { start, len: (values.len() / size) as u64 };
        self.pasted += run.len;
        if self.stride == 1 {
            self.memory.bytes_mut()[start as usize * size..][..values.len()].copy_from_slice(values);
            return self.mask.set(run);
        }
        self.intervals.add(run);
        let (last, mut done) = (self.shape.len() - 1, 0);
        while done < run.len {
            let mut index = unravel(start + done, &self.shape);
            let (column, len) = (index[last], (run.len - done).min(self.shape[last] - index[last]));
            if index[..last].iter().all(|at| at % self.stride == 0) {
                index.iter_mut().for_each(|at| *at = at.div_ceil(self.stride));
                let first = ravel(&index, &self.kept_shape);
                for (cell, at) in (first..).zip((index[last] * self.stride..column + len).step_by(self.stride as usize))
                {
                    self.memory.bytes_mut()[cell as usize * size..][..size]
                        .copy_from_slice(&values[(done + at - column) as usize * size..][..size]);
                    self.mask.set(Run { start: cell, len: 1 });
                }
            }
            done += len;
        }
    }

    /// The written runs of kept cells, with their values.
    pub fn runs(&self) -> impl Iterator<Item = (Run, &[u8])> {
        let size = self.dtype.size();
        self.mask
            .runs(true)
            .map(move |run| (run, &self.values()[run.start as usize * size..][..run.len as usize * size]))
    }

    /// A copy of at most `most` bytes, unless it is thinned already.
    pub fn snapshot(&self, most: usize) -> Canvas {
        let mut copy = Canvas::thinned(&self.kept_shape, self.dtype, if self.stride == 1 { most } else { usize::MAX });
        self.runs().for_each(|(run, values)| copy.put(run.start, values));
        Canvas { shape: self.shape.clone(), stride: self.stride * copy.stride, ..copy }
    }

    /// The values, with `fill` in the cells that were not written, and which were if not all.
    pub fn finish(mut self, fill: &[u8]) -> (Bytes, Option<Mask>) {
        let size = self.dtype.size();
        for run in self.mask.runs(false) {
            let cells = &mut self.memory.bytes_mut()[run.start as usize * size..][..run.len as usize * size];
            match fill[..size].iter().all(|&byte| byte == 0) {
                true => cells.fill(0),
                false => cells.chunks_exact_mut(size).for_each(|cell| cell.copy_from_slice(&fill[..size])),
            }
        }
        (self.memory.freeze(), (!self.mask.is_full()).then_some(self.mask))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thinned_canvas_keeps_every_nth_cell_and_counts_all() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..300 {
            let shape: Dims = (0..rng.usize(1..4)).map(|_| rng.u64(1..12)).collect();
            let cells: u64 = shape.iter().product();
            let values: Vec<u64> = (0..cells).collect();
            let (mut canvas, mut written) =
                (Canvas::thinned(&shape, DType::U64, rng.usize(8..200)), vec![false; cells as usize]);
            for _ in 0..5 {
                let start = rng.usize(0..values.len());
                let end = rng.usize(start + 1..=values.len());
                canvas.put(start as u64, bytemuck::cast_slice(&values[start..end]));
                written[start..end].fill(true);
            }
            assert_eq!(canvas.written(), written.iter().filter(|&&written| written).count() as u64);
            let is_kept =
                |&cell: &u64| written[cell as usize] && unravel(cell, &shape).iter().all(|at| at % canvas.stride == 0);
            let kept: Vec<u64> =
                canvas.runs().flat_map(|(_, values)| bytemuck::cast_slice::<u8, u64>(values).to_vec()).collect();
            assert_eq!(kept, (0..cells).filter(is_kept).collect::<Vec<_>>());
        }
    }
}
