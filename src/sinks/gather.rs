//! Writes a frame's cells in another order, thinned or converted, a slab at a time.

use crate::frame::Frame;
use bytemuck::Pod;
use multiversion::multiversion;
use std::io::{self, Write};

/// A slab of about this many bytes is still in the cache when it is written.
const SLAB: usize = 1 << 20;
/// The bytes of a cache line, all of which should be used once it has been fetched.
const LINE: usize = 64;
/// When axes are swapped, cells are turned in tiles of this size, so that whole lines are read and written. A tile is
/// read in one go, which lets the processor wait for many lines at once.
const TILE_WIDTH: usize = 32;
const TILE_LENGTH: usize = 128;

/// One axis of the output: `count` cells that lie `step` apart in the frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Walk {
    pub count: usize,
    pub step: isize,
}

/// The cells to write: from `start`, along each walk, the last one fastest.
#[derive(Clone, Debug)]
pub struct Route {
    pub start: usize,
    pub walks: Vec<Walk>,
}

impl Route {
    /// Every `stride`th cell of each axis, in the frame's own order.
    pub fn through(frame: &Frame, stride: u64) -> Route {
        let shape = frame.data_shape();
        let walk = |axis: usize| Walk {
            count: shape[axis].div_ceil(stride) as usize,
            step: shape[axis + 1..].iter().fold(stride.min(shape[axis]), |step, &n| step.saturating_mul(n)) as isize,
        };
        Route { start: 0, walks: (0..shape.len()).map(walk).collect() }
    }

    pub fn cells(&self) -> usize {
        self.walks.iter().fold(1, |cells, walk| cells.saturating_mul(walk.count))
    }

    /// Goes along one axis backwards.
    pub fn reverse(&mut self, axis: usize) {
        let walk = &mut self.walks[axis];
        self.start = self.start.wrapping_add_signed(walk.count.saturating_sub(1) as isize * walk.step);
        walk.step = -walk.step;
    }

    /// The same route in as few walks as possible, but at least one.
    fn merged(&self) -> Vec<Walk> {
        let mut walks: Vec<Walk> = Vec::new();
        for &walk in self.walks.iter().filter(|walk| walk.count > 1) {
            match walks.last_mut() {
                Some(outer) if outer.step == walk.step * walk.count as isize => {
                    *outer = Walk { count: outer.count * walk.count, step: walk.step };
                }
                _ => walks.push(walk),
            }
        }
        if walks.is_empty() { vec![Walk { count: 1, step: 1 }] } else { walks }
    }

    /// The cells, if they lie side by side in the frame.
    pub fn in_one_piece<'a>(&self, frame: &'a Frame) -> Option<&'a [u8]> {
        let size = frame.dtype.size();
        match self.merged()[..] {
            _ if self.cells() == 0 => Some(&[]),
            [Walk { count, step: 1 }] => Some(&frame.data[self.start * size..][..count * size]),
            _ => None,
        }
    }

    /// Writes the cells as they are.
    pub fn copy(&self, frame: &Frame, out: &mut dyn Write) -> io::Result<()> {
        match (self.in_one_piece(frame), frame.dtype.size()) {
            (Some(cells), _) => out.write_all(cells),
            (_, 1) => self.convert(&frame.data, |_, cell: u8| cell, out),
            (_, 2) => self.convert(&frame.data, |_, cell: u16| cell, out),
            (_, 4) => self.convert(&frame.data, |_, cell: u32| cell, out),
            (_, 8) => self.convert(&frame.data, |_, cell: [u32; 2]| cell, out),
            _ => self.convert(&frame.data, |_, cell: [u64; 2]| cell, out),
        }
    }

    /// Writes what `convert` makes of each cell's offset and value.
    pub fn convert<T: Pod, U: Pod>(
        &self,
        data: &[u8],
        convert: impl Fn(usize, T) -> U + Copy,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let values: &[T] = bytemuck::cast_slice(data);
        if self.cells() == 0 {
            return Ok(());
        }
        let mut walks = self.merged();
        let (outer, plane) = (walks[0], self.cells() / walks[0].count);
        let shares_lines = TILE_WIDTH.max(LINE / size_of::<T>()) / outer.step.unsigned_abs();
        let thickness = (SLAB / (plane * size_of::<U>())).max(shares_lines).clamp(1, outer.count);
        let mut slab = vec![U::zeroed(); thickness * plane];
        for first in (0..outer.count).step_by(thickness) {
            walks[0].count = thickness.min(outer.count - first);
            let slab = &mut slab[..walks[0].count * plane];
            fill(slab, values, self.start.wrapping_add_signed(first as isize * outer.step), &walks, convert);
            out.write_all(bytemuck::cast_slice(slab))?;
        }
        Ok(())
    }
}

/// Fills a slab, a row or a piece of one at a time, in the order that reads the frame best.
#[multiversion(targets("x86_64+avx2"))]
fn fill<T: Pod, U: Pod, F: Fn(usize, T) -> U + Copy>(
    slab: &mut [U],
    values: &[T],
    start: usize,
    walks: &[Walk],
    convert: F,
) {
    let Some((last, outer)) = walks.split_last() else { return };
    // Each loop has its walk, and its step in the slab.
    let apart = |axis: usize| walks[axis + 1..].iter().map(|walk| walk.count).product::<usize>();
    let mut loops: Vec<(Walk, usize)> = outer.iter().enumerate().map(|(axis, &walk)| (walk, apart(axis))).collect();
    loops.sort_by_key(|(walk, _)| std::cmp::Reverse(walk.step.abs()));
    let (inner, inner_apart) = loops.pop().unwrap_or((Walk { count: 1, step: isize::MAX }, 0));
    let length = if inner.step.abs() < last.step.abs() { TILE_LENGTH } else { last.count };
    let tiled = if inner.step == 1 && last.step.abs() > 1 { inner.count / TILE_WIDTH * TILE_WIDTH } else { 0 };
    let mut tile = vec![[U::zeroed(); TILE_WIDTH]; if tiled > 0 { length.min(last.count) } else { 0 }];
    for turn in 0..loops.iter().map(|(walk, _)| walk.count).product() {
        let (mut from, mut to, mut rest) = (start as isize, 0, turn);
        for (walk, apart) in loops.iter().rev() {
            let index = rest % walk.count;
            (from, to, rest) = (from + index as isize * walk.step, to + index * apart, rest / walk.count);
        }
        for first in (0..last.count).step_by(length) {
            let (from, len) = (from + first as isize * last.step, length.min(last.count - first));
            for index in (0..tiled).step_by(TILE_WIDTH) {
                for (line, cells) in tile[..len].iter_mut().enumerate() {
                    row(cells, values, (from + line as isize * last.step) as usize + index, 1, convert);
                }
                for column in 0..TILE_WIDTH {
                    let piece = &mut slab[to + first + (index + column) * inner_apart..][..len];
                    piece.iter_mut().zip(&tile).for_each(|(to, cells)| *to = cells[column]);
                }
            }
            for index in tiled..inner.count {
                let piece = &mut slab[to + first + index * inner_apart..][..len];
                row(piece, values, (from + index as isize * inner.step) as usize, last.step, convert);
            }
        }
    }
}

#[inline(always)]
fn row<T: Pod, U>(row: &mut [U], values: &[T], start: usize, step: isize, convert: impl Fn(usize, T) -> U + Copy) {
    if step == 1 {
        let values = &values[start..][..row.len()];
        for at in 0..row.len() {
            row[at] = convert(start + at, values[at]);
        }
    } else {
        let mut at = start;
        for to in row {
            (*to, at) = (convert(at, values[at]), at.wrapping_add_signed(step));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use h5shim_feed::DType;
    use h5shim_feed::region::unravel;

    #[test]
    fn any_route_agrees_with_a_plain_loop() {
        let mut rng = fastrand::Rng::with_seed(6);
        for round in 0..600 {
            let longest = [1, 200_000, 600, 70, 18][round % 5] >> if round < 40 { 0 } else { 2 };
            let shape: Vec<u64> = (0..round % 5).map(|_| rng.u64(0..=longest)).collect();
            let values: Vec<u32> = (0..shape.iter().product::<u64>() as u32).collect();
            let frame = Frame::of("a", 0, &shape, DType::U32, bytemuck::cast_slice(&values));
            let mut route = Route::through(&frame, [1, 1, 2, 7][rng.usize(..4)]);
            rng.shuffle(&mut route.walks);
            (0..shape.len()).filter(|_| rng.u8(..4) == 0).for_each(|axis| route.reverse(axis));
            let counts: Vec<u64> = route.walks.iter().map(|walk| walk.count as u64).collect();
            let offset = |cell: usize| {
                let steps = unravel(cell as u64, &counts).into_iter().zip(&route.walks);
                steps.fold(route.start as isize, |at, (index, walk)| at + index as isize * walk.step) as u32
            };
            let mut written = Vec::new();
            route.copy(&frame, &mut written).unwrap();
            let expected: Vec<u8> = (0..route.cells()).flat_map(|cell| offset(cell).to_ne_bytes()).collect();
            assert!(written == expected, "{shape:?} {route:?}");
        }
    }
}
