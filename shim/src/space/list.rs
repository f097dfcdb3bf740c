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
        let (rank, points) = (extent.len(), coordinates.chunks_exact(extent.len()));
        let on = |axis: usize| points.clone().map(move |point| point[axis]);
        let start = dims(rank, |axis| on(axis).min().unwrap_or(0));
        let count = dims(rank, |axis| (on(axis).max().unwrap_or(0) - start[axis]).saturating_add(1));
        (self.count, self.bounds, self.kind) = (points.len() as u64, Region { start, count }, selection::POINTS);
        self.runs.clear();
        self.runs.try_reserve(points.len()).ok()?;
        let step = |offset: u64, (at, length): (&u64, &u64)| offset.wrapping_mul(*length).wrapping_add(*at);
        self.runs.extend(points.map(|point| Run { start: point.iter().zip(extent).fold(0, step), len: 1 }));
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
