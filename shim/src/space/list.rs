//! Selections that have no pattern: points, and irregular sets of blocks.

use h5shim_feed::call::selection;
use h5shim_feed::region::dims;
use h5shim_feed::{Region, Run};

#[derive(Debug, Default)]
pub struct List {
    /// In the order of the values.
    pub runs: Vec<Run>,
    pub count: u64,
    /// The box around the cells.
    pub bounds: Region,
    /// Its kind of [`selection`].
    pub kind: u8,
}

impl List {
    /// Makes it the points of these coordinates, which go in the order given. `None` if there is no memory for them.
    /// The runs are right only if the bounds fit `extent`.
    pub fn set_points(&mut self, coordinates: &[u64], extent: &[u64]) -> Option<()> {
        let (rank, count) = (extent.len(), coordinates.len() / extent.len());
        self.runs.clear();
        self.runs.try_reserve(count).ok()?;
        self.runs.resize(count, Run { start: 0, len: 1 });
        (self.count, self.bounds, self.kind) = (count as u64, Region::whole(extent), selection::POINTS);
        for (axis, &length) in extent.iter().enumerate() {
            let (mut first, mut last) = (u64::MAX, 0);
            for (run, point) in self.runs.iter_mut().zip(coordinates.chunks_exact(rank)) {
                run.start = run.start.wrapping_mul(length).wrapping_add(point[axis]);
                (first, last) = (first.min(point[axis]), last.max(point[axis]));
            }
            (self.bounds.start[axis], self.bounds.count[axis]) = (first, last.wrapping_sub(first).saturating_add(1));
        }
        self.join_neighbours();
        Some(())
    }

    /// Adds blocks, each as its first and last corner. They go in row-major order.
    pub fn add_blocks(&mut self, corners: &[u64], extent: &[u64]) -> Option<()> {
        let rank = extent.len();
        for block in corners.chunks_exact(2 * rank) {
            let count = dims(rank, |axis| block[rank + axis] - block[axis] + 1);
            for run in (Region { start: block[..rank].into(), count }).runs(extent) {
                self.runs.try_reserve(1).ok()?;
                self.runs.push(run);
            }
        }
        self.runs.sort_unstable_by_key(|run| run.start);
        self.join_neighbours();
        Some(())
    }

    fn join_neighbours(&mut self) {
        self.runs.dedup_by(|next, run| {
            let follows = run.start.wrapping_add(run.len) == next.start;
            run.len += if follows { next.len } else { 0 };
            follows
        });
    }
}
