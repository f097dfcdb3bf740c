//! The values that the view keeps of a frame, and the cuts and single cells that it takes from them.

use crate::frame::{Buffer, Frame, Mark, Mask, Part, Samples, Span};
use crate::values::{Scalar, Wide};
use crate::with_type;
use bytes::Bytes;
use h5shim_feed::region::{Runs, Stripes, ravel};
use h5shim_feed::{DType, Dims, Run};
use parking_lot::Mutex;
use std::sync::Arc;

/// An axis this short is thinned last: it may hold a vector's components.
const SHORT: u64 = 4;
/// Below this size the allocator reuses memory by itself.
const WORTH_REUSING: usize = 64 << 10;
/// How a masked and an unwritten cell are sent: as NaNs that no arithmetic gives.
const MASKED: u32 = 0x7fc0_0001;
const MISSING: u32 = 0x7fc0_0002;

/// Every `strides`th cell of a frame of `shape`.
#[derive(Clone, Debug)]
pub struct Cells {
    /// Its own shape is that of the cells kept, and its own stride is 1.
    pub frame: Frame,
    pub shape: Dims,
    pub strides: Dims,
}

/// What the view keeps of a frame.
#[derive(Debug)]
pub struct Kept {
    /// The frame with no values.
    pub head: Frame,
    /// On the heap, and thinned if the frame is large.
    pub copy: Cells,
    /// A large frame where it lies, for as long as the pool can spare it.
    pub held: Option<Cells>,
}

/// How to keep a frame.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The most bytes to copy.
    pub copy: u64,
    pub hold: bool,
}

/// The cells `start..end` of an axis, thinned to at most `most`.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub start: u64,
    pub end: u64,
    pub most: u64,
}

impl Window {
    pub fn at(index: u64) -> Window {
        Window { start: index, end: index.saturating_add(1), most: 1 }
    }
}

impl Cells {
    fn of(frame: &Frame) -> Cells {
        let strides = frame.shape.iter().map(|_| frame.stride).collect();
        Cells {
            frame: Frame { shape: frame.data_shape(), stride: 1, ..frame.clone() },
            shape: frame.shape.clone(),
            strides,
        }
    }

    pub fn bytes(&self) -> u64 {
        let mask = self.frame.written.as_ref().map_or(0, |_| self.frame.data.len() / self.frame.dtype.size() / 8);
        (self.frame.data.len() + mask) as u64
    }

    /// The kept cells that best fill the windows, as indices of the whole frame; `None` if a window does not fit.
    pub fn spans(&self, windows: &[Window]) -> Option<Vec<Span>> {
        let span = |((window, &length), &stride): ((&Window, &u64), &u64)| {
            (window.start < window.end && window.end <= length && window.most > 0).then(|| {
                let (first, last) = (window.start / stride, (window.end - 1) / stride);
                let step = (last - first + 1).div_ceil(window.most);
                // Starting on a multiple keeps the same cells in the picture as it is dragged.
                let first = if window.most > 1 { first / step * step } else { first };
                let count = ((last - first) / step + 1).min(window.most);
                Span { start: first * stride, count, step: step * stride }
            })
        };
        let spans = windows.iter().zip(&self.shape).zip(&self.strides).map(span);
        (windows.len() == self.shape.len()).then(|| spans.collect())?
    }

    /// The values of spans from [`Cells::spans`], or `None` if they name cells that are not kept.
    pub fn sample(&self, spans: &[Span], part: Part) -> Option<Samples> {
        let own = |(span, &stride): (&Span, &u64)| {
            let is_kept = span.start % stride == 0 && (span.count == 1 || span.step % stride == 0);
            is_kept.then(|| Span { start: span.start / stride, count: span.count, step: span.step.div_ceil(stride) })
        };
        self.frame.sample(&spans.iter().zip(&self.strides).map(own).collect::<Option<Vec<_>>>()?, part)
    }

    /// The stored value of a kept cell, in the fewest digits that read back as the same value.
    pub fn stored(&self, spans: &[Span]) -> String {
        let Frame { data, dtype, shape, .. } = &self.frame;
        let index: Dims = spans.iter().zip(&self.strides).map(|(span, stride)| span.start / stride).collect();
        let text = |x: f64| match dtype {
            DType::F64 | DType::C128 => format!("{x:?}"),
            _ => format!("{:?}", x as f32),
        };
        match Wide::read(data, *dtype, ravel(&index, shape) as usize) {
            Wide::Integer(n) if *dtype == DType::Bool => (n != 0).to_string(),
            Wide::Integer(n) => n.to_string(),
            Wide::Real(x) => text(x),
            Wide::Complex(x, y) => format!("{} {} {}i", text(x), if y < 0.0 { '-' } else { '+' }, text(y.abs())),
        }
    }
}

/// Makes `sum` the length of the vector whose further component is `other`.
pub fn add_component(sum: &mut Samples, other: &Samples) {
    for (sum, &other) in sum.values.iter_mut().zip(&other.values) {
        let square = *sum * *sum + other * other;
        *sum = if square.is_normal() || square.is_nan() { square.sqrt() } else { sum.hypot(other) };
    }
    for (mark, &other) in sum.marks.iter_mut().zip(&other.marks).filter(|(_, other)| **other != Mark::Value) {
        *mark = other;
    }
}

/// Samples as 32-bit floats of `(value - offset) / scale`, which keeps the picture of huge, tiny and nearly equal
/// values; with the offset and the scale.
pub fn encode(samples: &Samples) -> (Vec<u32>, f64, f64) {
    let finite = samples.values.iter().filter(|value| value.is_finite());
    let (min, max) = finite.fold((f64::MAX, f64::MIN), |(min, max), &value| (min.min(value), max.max(value)));
    let offset = if min <= max && max - min < min.abs() / 64.0 { min } else { 0.0 };
    let reach = (max - offset).abs().max((min - offset).abs());
    let scale = if (1e-15..=1e30).contains(&reach) { 1.0 } else { reach.max(f64::MIN_POSITIVE) };
    let word = |(value, mark): (&f64, &Mark)| match mark {
        Mark::Value if value.is_nan() => f32::NAN.to_bits(),
        Mark::Value => (((value - offset) / scale) as f32).to_bits(),
        Mark::Masked => MASKED,
        Mark::Missing => MISSING,
    };
    (samples.values.iter().zip(&samples.marks).map(word).map(u32::to_le).collect(), offset, scale)
}

/// Copies frames to the heap, into the memory of the last one forgotten: fresh pages cost ten times a copy.
#[derive(Default)]
pub struct Copier {
    spare: Arc<Mutex<Buffer>>,
}

struct Reused(Buffer, Arc<Mutex<Buffer>>);

impl AsRef<[u8]> for Reused {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl Drop for Reused {
    fn drop(&mut self) {
        std::mem::swap(&mut self.0, &mut self.1.lock());
    }
}

impl Copier {
    pub fn keep(&self, frame: &Frame, plan: Plan) -> Kept {
        let whole = Cells::of(frame);
        let head = Frame { data: Bytes::new(), written: None, ..frame.clone() };
        Kept { head, copy: self.thinned(&whole, plan.copy), held: plan.hold.then_some(whole) }
    }

    fn filled(&self, len: usize, fill: impl FnOnce(&mut [u8])) -> Bytes {
        let fitting = Some(self.spare.lock()).filter(|spare| len > 0 && spare.as_ref().len() == len);
        let mut buffer = fitting.map(|mut spare| std::mem::take(&mut *spare)).unwrap_or_else(|| Buffer::zeroed(len));
        fill(buffer.as_mut());
        if len < WORTH_REUSING { buffer.freeze() } else { Bytes::from_owner(Reused(buffer, self.spare.clone())) }
    }

    /// A copy of at most `most` bytes, or of one cell.
    fn thinned(&self, whole: &Cells, most: u64) -> Cells {
        let Frame { data, dtype, shape, written, .. } = &whole.frame;
        let mut copy = whole.clone();
        if data.len() as u64 <= most {
            copy.frame.data = self.filled(data.len(), |bytes| bytes.copy_from_slice(data));
            return copy;
        }
        let mut spans: Vec<Span> = shape.iter().map(|&length| Span::every(1, length)).collect();
        let count = |spans: &[Span]| spans.iter().map(|span| span.count).product::<u64>();
        while count(&spans) > (most / dtype.size() as u64).max(1) {
            let shortest = if spans.iter().any(|span| span.count > SHORT) { SHORT } else { 1 };
            for (span, &length) in spans.iter_mut().zip(shape).filter(|(span, _)| span.count > shortest) {
                *span = Span::every(span.step + span.step.div_ceil(8), length);
            }
        }
        let taken = || {
            let axes = spans.iter().map(|span| Stripes { start: 0, stride: span.step, count: span.count, block: 1 });
            Runs::new(shape, axes).flat_map(|run| run.start..run.start + run.len)
        };
        copy.frame.data = self.filled(count(&spans) as usize * dtype.size(), |bytes| {
            with_type!(*dtype, T => gather::<T>(data, taken(), bytes));
        });
        copy.frame.written = written.as_ref().map(|written| {
            let mut mask = Mask::new(count(&spans));
            (0..)
                .zip(taken())
                .filter(|(_, from)| written.get(*from))
                .for_each(|(start, _)| mask.set(Run { start, len: 1 }));
            Arc::new(mask)
        });
        copy.frame.shape = spans.iter().map(|span| span.count).collect();
        copy.strides.iter_mut().zip(&spans).for_each(|(stride, span)| *stride *= span.step);
        copy
    }
}

fn gather<T: Scalar>(from: &[u8], cells: impl Iterator<Item = u64>, to: &mut [u8]) {
    let (from, to): (&[T], &mut [T]) = (bytemuck::cast_slice(from), bytemuck::cast_slice_mut(to));
    cells.enumerate().for_each(|(at, cell)| to[at] = from[cell as usize]);
}

#[cfg(test)]
mod tests {
    use super::*;
    use h5shim_feed::region::unravel;

    #[test]
    fn a_cut_of_a_thinned_partial_frame_holds_the_cells_that_it_names() {
        let (mut rng, copier) = (fastrand::Rng::with_seed(5), Copier::default());
        for _ in 0..1000 {
            let shape: Dims = (0..rng.usize(0..5)).map(|_| rng.u64(1..14)).collect();
            let total: u64 = shape.iter().product();
            let values: Vec<u64> = (0..total).collect();
            let mut frame = Frame::of("f", 0, &shape, DType::U64, bytemuck::cast_slice(&values));
            let (mut mask, written) = (Mask::new(total), rng.u64(0..=total));
            mask.set(Run { start: 0, len: written });
            frame.written = Some(Arc::new(mask));
            let most = rng.u64(8..=16 * total);
            let cells = copier.keep(&frame, Plan { copy: most, hold: false }).copy;
            assert!(cells.frame.data.len() as u64 <= most);

            let mut window = |&length: &u64| {
                let start = rng.u64(0..length);
                Window { start, end: rng.u64(start + 1..=length), most: rng.u64(1..9) }
            };
            let windows: Vec<Window> = shape.iter().map(&mut window).collect();
            let spans = cells.spans(&windows).unwrap();
            assert!(spans.iter().zip(&windows).all(|(s, w)| s.count <= w.most && s.start + s.step > w.start));
            let counts: Dims = spans.iter().map(|span| span.count).collect();
            let samples = cells.sample(&spans, Part::Real).unwrap();
            assert_eq!(samples.values.len() as u64, counts.iter().product::<u64>());
            for (at, (&value, &mark)) in (0..).zip(samples.values.iter().zip(&samples.marks)) {
                let index: Dims = unravel(at, &counts).iter().zip(&spans).map(|(n, s)| s.start + n * s.step).collect();
                let cell = ravel(&index, &shape);
                assert!(if cell < written { value == cell as f64 } else { mark == Mark::Missing });
            }
        }
    }

    #[test]
    fn huge_tiny_and_nearly_equal_values_keep_their_differences() {
        for values in [[-1e308, 0.0, 1e308], [1e-300, 2e-300, 3e-300], [1.0, 1.0 + 1e-12, 1.0 + 2e-12], [7.0; 3]] {
            let (words, offset, scale) = encode(&Samples { values: values.into(), marks: vec![Mark::Value; 3] });
            for (word, value) in words.into_iter().zip(values) {
                let error = f64::from(f32::from_bits(word)) * scale + offset - value;
                assert!(error.abs() <= (values[2] - values[1]) * 1e-3, "{values:?}");
            }
        }
    }
}
