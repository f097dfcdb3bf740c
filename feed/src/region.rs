//! Shapes, boxes and selections, and their cells in row-major order.

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

/// One number per axis.
pub type Dims = SmallVec<[u64; 4]>;

/// The most axes that HDF5 allows.
pub const MAX_RANK: usize = 32;

/// One number for each of `rank` axes. It is several times as fast as `collect` and `clone`, which a small write feels.
#[inline(always)]
pub fn dims(rank: usize, number: impl Fn(usize) -> u64) -> Dims {
    if rank > 4 {
        return (0..rank).map(number).collect();
    }
    let at = |axis| if axis < rank { number(axis) } else { 0 };
    Dims::from_buf_and_len([at(0), at(1), at(2), at(3)], rank)
}

/// See [`dims`].
#[inline(always)]
pub fn copied(numbers: &[u64]) -> Dims {
    dims(numbers.len(), |axis| numbers[axis])
}

/// The number of cells in a shape, unless that overflows.
#[inline]
pub fn cells(shape: &[u64]) -> Option<u64> {
    shape.iter().try_fold(1u64, |cells, &length| cells.checked_mul(length))
}

/// The index on each axis of the cell at a row-major offset.
pub fn unravel(mut offset: u64, shape: &[u64]) -> Dims {
    let mut index: Dims = smallvec![0; shape.len()];
    for (at, &length) in index.iter_mut().zip(shape).rev() {
        (*at, offset) = (offset % length.max(1), offset / length.max(1));
    }
    index
}

/// The row-major offset of a cell.
#[inline]
pub fn ravel(index: &[u64], shape: &[u64]) -> u64 {
    index.iter().zip(shape).fold(0, |offset, (at, length)| offset * length + at)
}

/// Cells that follow each other in row-major order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub start: u64,
    pub len: u64,
}

/// A box of cells.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub start: Dims,
    pub count: Dims,
}

impl Clone for Region {
    #[inline]
    fn clone(&self) -> Region {
        Region { start: copied(&self.start), count: copied(&self.count) }
    }
}

impl Region {
    /// All of a shape.
    #[inline]
    pub fn whole(shape: &[u64]) -> Region {
        Region { start: dims(shape.len(), |_| 0), count: copied(shape) }
    }

    #[inline]
    pub fn cells(&self) -> u64 {
        self.count.iter().product()
    }

    /// One past the last index on an axis.
    #[inline]
    pub fn end(&self, axis: usize) -> u64 {
        self.start[axis] + self.count[axis]
    }

    /// Whether the box has the rank of `shape` and lies inside it.
    #[inline]
    pub fn fits(&self, shape: &[u64]) -> bool {
        self.start.len() == shape.len()
            && self.count.len() == shape.len()
            && (0..shape.len()).all(|a| self.start[a].checked_add(self.count[a]).is_some_and(|end| end <= shape[a]))
    }

    /// The cells that are in both boxes, if any.
    pub fn intersect(&self, other: &Region) -> Option<Region> {
        let (rank, start) = (self.start.len(), |axis: usize| self.start[axis].max(other.start[axis]));
        let count = dims(rank, |axis| self.end(axis).min(other.end(axis)).saturating_sub(start(axis)));
        (!count.contains(&0)).then(|| Region { start: dims(rank, start), count })
    }

    /// Whether a box of the same rank, which has cells, lies inside this one.
    #[inline]
    pub fn holds(&self, inner: &Region) -> bool {
        (0..self.start.len()).all(|axis| self.start[axis] <= inner.start[axis] && inner.end(axis) <= self.end(axis))
    }

    /// The same box, measured from the corner of `outer`, which holds it.
    pub fn within(&self, outer: &Region) -> Region {
        Region {
            start: dims(self.start.len(), |axis| self.start[axis] - outer.start[axis]),
            count: copied(&self.count),
        }
    }

    /// The box's cells within an array of `shape`.
    #[inline]
    pub fn runs(&self, shape: &[u64]) -> Runs {
        let axes = self.start.iter().zip(&self.count);
        Runs::new(shape, axes.map(|(&start, &block)| Stripes { start, stride: 1, count: 1, block }))
    }

    /// Boxes of at most `most` cells that cover this one, in row-major order.
    pub fn pieces(&self, most: u64) -> impl Iterator<Item = Region> + '_ {
        // The axes before `cut` go one index at a time, `cut` in slices, and the later ones whole.
        let inner = |axis: usize| self.count.iter().skip(axis + 1).product::<u64>();
        let cut = (0..self.count.len()).find(|&axis| inner(axis) <= most).unwrap_or(0);
        let thick = (most / inner(cut).max(1)).max(1);
        let mut grid: Dims = self.count.iter().take(cut).copied().collect();
        grid.extend(self.count.get(cut).map(|length| length.div_ceil(thick)));
        (0..grid.iter().product()).map(move |n| {
            let mut piece = self.clone();
            for (axis, at) in unravel(n, &grid).into_iter().enumerate() {
                let step = if axis == cut { thick } else { 1 };
                piece.start[axis] += at * step;
                piece.count[axis] = step.min(self.count[axis] - at * step);
            }
            piece
        })
    }
}

/// One axis of a regular hyperslab: `count` blocks of `block` cells, `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stripes {
    pub start: u64,
    pub stride: u64,
    pub count: u64,
    pub block: u64,
}

/// The cells of a regular hyperslab, as runs in row-major order.
#[derive(Clone, Debug)]
pub struct Runs {
    /// The loops around one run, innermost first.
    wheels: SmallVec<[Wheel; 4]>,
    next: Option<Run>,
}

#[derive(Clone, Debug)]
struct Wheel {
    at: u64,
    turns: u64,
    step: u64,
}

impl Runs {
    /// The hyperslab must lie inside `shape`.
    pub fn new(shape: &[u64], axes: impl DoubleEndedIterator<Item = Stripes> + ExactSizeIterator) -> Runs {
        let mut wheels = SmallVec::<[Wheel; 4]>::new();
        let mut first = Run { start: 0, len: 1 };
        let (mut pitch, mut empty) = (1u64, false);
        for (axis, &length) in axes.zip(shape).rev() {
            first.start += axis.start * pitch;
            for (turns, step) in [(axis.block, pitch), (axis.count, axis.stride.wrapping_mul(pitch))] {
                empty |= turns == 0;
                if wheels.is_empty() && step == first.len {
                    first.len *= turns;
                } else if turns > 1 {
                    wheels.push(Wheel { at: 0, turns, step });
                }
            }
            pitch = pitch.wrapping_mul(length);
        }
        Runs { wheels, next: (!empty).then_some(first) }
    }
}

impl Iterator for Runs {
    type Item = Run;

    #[inline]
    fn next(&mut self) -> Option<Run> {
        let run = self.next.take()?;
        let mut start = run.start;
        for wheel in &mut self.wheels {
            if wheel.at + 1 < wheel.turns {
                wheel.at += 1;
                self.next = Some(Run { start: start + wheel.step, len: run.len });
                break;
            }
            start -= wheel.at * wheel.step;
            wheel.at = 0;
        }
        Some(run)
    }
}

/// The cells that a block's values go to, in the order of the values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    Box(Region),
    /// Offsets into the dataset's extent: strided, irregular and point selections.
    Runs(Vec<Run>),
}

impl Selection {
    pub fn cells(&self) -> u64 {
        match self {
            Selection::Box(region) => region.cells(),
            Selection::Runs(runs) => runs.iter().fold(0, |cells, run| cells.saturating_add(run.len)),
        }
    }

    /// Whether every cell lies inside `shape`.
    pub fn fits(&self, shape: &[u64]) -> bool {
        let Some(total) = cells(shape) else { return false };
        match self {
            Selection::Box(region) => region.fits(shape) && cells(&region.count).is_some(),
            Selection::Runs(runs) => runs.iter().all(|run| run.start.checked_add(run.len).is_some_and(|e| e <= total)),
        }
    }

    /// Calls `visit(value, run)` for each run of the selection inside `window`, a box in an array of `shape`.
    /// `value` is the position of the run's first value among the block's, and `run` is measured in the window.
    #[inline]
    pub fn each_run_in(&self, shape: &[u64], window: &Region, mut visit: impl FnMut(u64, Run)) {
        let (mut value, whole) = (0, window.count.iter().eq(shape));
        match self {
            Selection::Box(region) if whole => region.runs(shape).for_each(|run| {
                visit(value, run);
                value += run.len;
            }),
            Selection::Box(region) => {
                let Some(both) = region.intersect(window) else { return };
                let mut values = both.within(region).runs(&region.count);
                let mut value = Run { start: 0, len: 0 };
                for mut run in both.within(window).runs(&window.count) {
                    while run.len > 0 {
                        if value.len == 0 {
                            value = values.next().expect("both sides have the same cells");
                        }
                        let len = run.len.min(value.len);
                        visit(value.start, Run { start: run.start, len });
                        run = Run { start: run.start + len, len: run.len - len };
                        value = Run { start: value.start + len, len: value.len - len };
                    }
                }
            }
            Selection::Runs(runs) => {
                for &run in runs {
                    if whole {
                        visit(value, run);
                    } else {
                        clip(run, shape, window, |skipped, run| visit(value + skipped, run));
                    }
                    value += run.len;
                }
            }
        }
    }
}

/// Cuts a run of `shape` into rows, and passes on what lies in `window` with its distance from the run's start.
fn clip(run: Run, shape: &[u64], window: &Region, mut visit: impl FnMut(u64, Run)) {
    let last = shape.len() - 1;
    let mut done = 0;
    while done < run.len {
        let mut row = Region { start: unravel(run.start + done, shape), count: smallvec![1; shape.len()] };
        row.count[last] = (run.len - done).min(shape[last] - row.start[last]);
        if let Some(both) = row.intersect(window) {
            let start = ravel(&both.within(window).start, &window.count);
            visit(done + both.start[last] - row.start[last], Run { start, len: both.count[last] });
        }
        done += row.count[last];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_box(rng: &mut fastrand::Rng, shape: &[u64]) -> Region {
        let start: Dims = shape.iter().map(|&n| rng.u64(0..n)).collect();
        Region { count: start.iter().zip(shape).map(|(s, n)| rng.u64(1..=n - s)).collect(), start }
    }

    fn offsets(runs: impl Iterator<Item = Run>) -> Vec<u64> {
        runs.flat_map(|run| run.start..run.start + run.len).collect()
    }

    fn holds(region: &Region, index: &[u64]) -> bool {
        (0..index.len()).all(|a| (region.start[a]..region.end(a)).contains(&index[a]))
    }

    #[test]
    fn runs_pieces_and_windows_agree_with_a_cell_by_cell_walk() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let shape: Dims = (0..rng.usize(0..5)).map(|_| rng.u64(1..6)).collect();
            let (region, window) = (random_box(&mut rng, &shape), random_box(&mut rng, &shape));
            let inside: Vec<u64> =
                (0..cells(&shape).unwrap()).filter(|&n| holds(&region, &unravel(n, &shape))).collect();
            assert_eq!(offsets(region.runs(&shape)), inside);

            let most = rng.u64(1..40);
            assert!(region.pieces(most).all(|piece| piece.cells() <= most));
            assert_eq!(offsets(region.pieces(most).flat_map(|piece| piece.runs(&shape))), inside);

            let mut expected = Vec::new();
            for (value, index) in inside.iter().map(|&n| unravel(n, &shape)).enumerate() {
                if holds(&window, &index) {
                    let index: Dims = index.iter().zip(&window.start).map(|(a, b)| a - b).collect();
                    expected.push((value as u64, ravel(&index, &window.count)));
                }
            }
            for selection in [Selection::Runs(region.runs(&shape).collect()), Selection::Box(region.clone())] {
                let mut seen = Vec::new();
                selection
                    .each_run_in(&shape, &window, |v, run| seen.extend((0..run.len).map(|n| (v + n, run.start + n))));
                assert_eq!(seen, expected);
            }
        }
    }

    #[test]
    fn stripes_go_in_row_major_order() {
        let rows = Stripes { start: 0, stride: 3, count: 2, block: 2 };
        let columns = Stripes { start: 1, stride: 2, count: 2, block: 1 };
        assert_eq!(offsets(Runs::new(&[5, 4], [rows, columns].into_iter())), [1, 3, 5, 7, 13, 15, 17, 19]);
    }
}
