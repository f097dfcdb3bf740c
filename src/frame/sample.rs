//! Takes slices and thinned volumes out of a frame, as physical values.

use super::Frame;
use crate::values::{Scalar, Wide};
use crate::with_type;
use h5shim_feed::region::{Runs, Stripes};

/// The cells to take on one axis of [`Frame::data_shape`]: `count` of them, `step` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u64,
    pub count: u64,
    pub step: u64,
}

impl Span {
    /// One cell.
    pub fn at(index: u64) -> Span {
        Span { start: index, count: 1, step: 1 }
    }

    /// Every `step`th cell of an axis of `length` cells.
    pub fn every(step: u64, length: u64) -> Span {
        Span { start: 0, count: length.div_ceil(step), step }
    }

    /// The whole axis, thinned to at most `most` cells.
    pub fn at_most(most: u64, length: u64) -> Span {
        Span::every(length.div_ceil(most).max(1), length)
    }

    fn fits(&self, length: u64) -> bool {
        let reach = self.count.saturating_sub(1).saturating_mul(self.step);
        self.step > 0 && self.start.saturating_add(reach) < length
    }
}

/// The number to take from a complex value. A real value is taken as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Part {
    #[default]
    Magnitude,
    Real,
    Imaginary,
    Phase,
}

/// What a sampled cell is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Mark {
    /// A value, which may be NaN or infinite.
    Value,
    /// It holds `_FillValue`.
    Masked,
    /// It has not been written.
    Missing,
}

/// Sampled cells in row-major order. A cell that is not [`Mark::Value`] has the value NaN.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    pub values: Vec<f64>,
    pub marks: Vec<Mark>,
}

impl Frame {
    /// The cells of one span per axis, or `None` if the spans do not fit the frame. The cost is that of the cells
    /// taken, whatever the frame's size.
    pub fn sample(&self, spans: &[Span], part: Part) -> Option<Samples> {
        let shape = self.data_shape();
        if spans.len() != shape.len() || !spans.iter().zip(&shape).all(|(span, &length)| span.fits(length)) {
            return None;
        }
        let cells = spans.iter().map(|span| span.count as usize).product();
        let mut samples = Samples { values: Vec::with_capacity(cells), marks: Vec::with_capacity(cells) };
        let axes =
            spans.iter().map(|span| Stripes { start: span.start, stride: span.step, count: span.count, block: 1 });
        with_type!(self.dtype, T => self.take::<T>(Runs::new(&shape, axes), part, &mut samples));
        Some(samples)
    }

    fn take<T: Scalar>(&self, runs: Runs, part: Part, samples: &mut Samples) {
        let values: &[T] = bytemuck::cast_slice(&self.data);
        let packing = &self.meta.packing;
        let (fill, nan_is_fill) = (packing.fill_as(self.dtype).map(T::narrow), packing.fills_with_nan());
        for cell in runs.flat_map(|run| run.start..run.start + run.len) {
            let stored = values[cell as usize];
            let value = match (stored.widen(), part) {
                (Wide::Complex(x, y), Part::Magnitude) => x.hypot(y),
                (Wide::Complex(x, y), Part::Phase) => y.atan2(x),
                (Wide::Complex(_, y), Part::Imaginary) => y,
                (value, _) => value.real(),
            };
            let mark = if self.written.as_ref().is_some_and(|written| !written.get(cell)) {
                Mark::Missing
            } else if Some(stored) == fill || (nan_is_fill && value.is_nan()) {
                Mark::Masked
            } else {
                Mark::Value
            };
            samples.marks.push(mark);
            samples.values.push(if mark == Mark::Value { value * packing.scale + packing.offset } else { f64::NAN });
        }
    }
}
