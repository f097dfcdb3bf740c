//! Minimum, maximum, sum and counts in one vectorised pass. The instruction set is chosen at run time.
//!
//! A chunk is first summed as if it held nothing unusual. Only a chunk whose result shows a NaN, an infinity or
//! the fill value is gone through again, from the cache, with masks.

use super::{Scalar, Wide};
use bytemuck::cast_slice;
use h5shim_feed::DType;
use half::f16;
use half::slice::HalfFloatSliceExt;
use multiversion::multiversion;
use num_complex::Complex;
use serde::{Deserialize, Serialize};

/// Values per chunk: few enough to stay in the first-level cache and to keep narrow integer sums from overflowing.
const CHUNK: usize = 4096;
/// Values too large to add up are summed at this scale.
const SHRINK: f64 = 1.0 / (1u128 << 80) as f64;

/// Statistics of some values. Those of complex values are of their magnitudes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    /// How many values are finite and unmasked.
    pub count: u64,
    pub nan: u64,
    pub inf: u64,
    /// How many equal the fill value. A NaN counts in `nan` only.
    pub masked: u64,
    min: f64,
    max: f64,
    sum: f64,
    shrunk_sum: f64,
}

impl Default for Stats {
    fn default() -> Stats {
        Stats {
            count: 0,
            nan: 0,
            inf: 0,
            masked: 0,
            min: f64::INFINITY,
            max: f64::NEG_INFINITY,
            sum: 0.0,
            shrunk_sum: 0.0,
        }
    }
}

impl Stats {
    /// The statistics of a packed, aligned array, leaving out the values that equal `fill`.
    pub fn of(bytes: &[u8], dtype: DType, fill: Option<Wide>) -> Stats {
        let mut stats = Stats::default();
        for chunk in bytes.chunks(CHUNK * dtype.size()) {
            stats.merge(&of_chunk(chunk, dtype, fill));
        }
        stats
    }

    pub fn min(&self) -> Option<f64> {
        (self.count > 0).then_some(self.min)
    }

    pub fn max(&self) -> Option<f64> {
        (self.count > 0).then_some(self.max)
    }

    pub fn mean(&self) -> Option<f64> {
        let count = self.count as f64;
        (self.count > 0).then(|| (self.sum / count + self.shrunk_sum / count / SHRINK).min(self.max).max(self.min))
    }

    /// The largest finite absolute value.
    pub fn magnitude(&self) -> Option<f64> {
        (self.count > 0).then_some(self.max.abs().max(self.min.abs()))
    }

    /// Adds the statistics of other values.
    #[inline]
    pub fn merge(&mut self, other: &Stats) {
        self.count += other.count;
        self.nan += other.nan;
        self.inf += other.inf;
        self.masked += other.masked;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.shrunk_sum += other.shrunk_sum;
        if (self.sum + other.sum).is_finite() {
            self.sum += other.sum;
        } else {
            self.shrunk_sum += other.sum * SHRINK;
        }
    }

    /// The statistics of `value * scale + offset`.
    pub fn scaled(mut self, scale: f64, offset: f64) -> Stats {
        if self.count > 0 && (scale, offset) != (1.0, 0.0) {
            let (a, b) = (self.min * scale + offset, self.max * scale + offset);
            (self.min, self.max) = (a.min(b), a.max(b));
            self.sum = self.sum * scale + offset * self.count as f64;
            self.shrunk_sum *= scale;
        }
        self
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn of_chunk(bytes: &[u8], dtype: DType, fill: Option<Wide>) -> Stats {
    let float_fill = fill.map_or(f64::NAN, Wide::real);
    match dtype {
        DType::I8 => integers::<i8>(cast_slice(bytes), fill),
        DType::I16 => integers::<i16>(cast_slice(bytes), fill),
        DType::I32 => integers::<i32>(cast_slice(bytes), fill),
        DType::I64 => integers::<i64>(cast_slice(bytes), fill),
        DType::U8 | DType::Bool => integers::<u8>(bytes, fill),
        DType::U16 => integers::<u16>(cast_slice(bytes), fill),
        DType::U32 => integers::<u32>(cast_slice(bytes), fill),
        DType::U64 => integers::<u64>(cast_slice(bytes), fill),
        DType::F32 => floats::<f32, 16>(cast_slice(bytes), float_fill as f32),
        DType::F64 => floats::<f64, 16>(cast_slice(bytes), float_fill),
        DType::F16 => {
            let halves: &[f16] = cast_slice(bytes);
            let singles = &mut [0.0; CHUNK][..halves.len()];
            halves.convert_to_f32_slice(singles);
            floats::<f32, 16>(singles, f16::narrow(Wide::Real(float_fill)).into())
        }
        DType::C64 => magnitudes::<f32>(cast_slice(bytes)),
        DType::C128 => magnitudes::<f64>(cast_slice(bytes)),
    }
}

trait Integer: Scalar + Ord {
    const RANGE: (Self, Self);
    /// The smallest, the largest and the exact sum of at most [`CHUNK`] values.
    fn reduce(values: &[Self]) -> (Self, Self, i128);
}

/// Sums in the type's own width, which vectorises without widening: the high halves exactly, and the whole values
/// with wrapping, from which the sum of the low halves follows. `$rows` values per lane cannot overflow either.
macro_rules! integer {
    ($($T:ty, $U:ty, $Sum:ty, $rows:expr;)*) => {$(
        impl Integer for $T {
            const RANGE: ($T, $T) = (<$T>::MIN, <$T>::MAX);

            #[inline(always)]
            fn reduce(values: &[$T]) -> ($T, $T, i128) {
                const LANES: usize = 64 / size_of::<$T>();
                const HALF: u32 = <$T>::BITS / 2;
                let (rows, rest) = values.as_chunks::<LANES>();
                let (mut min, mut max, mut sums) = ([<$T>::MAX; LANES], [<$T>::MIN; LANES], [0 as $Sum; LANES]);
                for rows in rows.chunks($rows) {
                    let (mut highs, mut wrapped) = ([0 as $T; LANES], [0 as $T; LANES]);
                    for row in rows {
                        for lane in 0..LANES {
                            min[lane] = min[lane].min(row[lane]);
                            max[lane] = max[lane].max(row[lane]);
                            highs[lane] += row[lane] >> HALF;
                            wrapped[lane] = wrapped[lane].wrapping_add(row[lane]);
                        }
                    }
                    for lane in 0..LANES {
                        let lows = wrapped[lane].wrapping_sub(highs[lane] << HALF) as $U;
                        sums[lane] += ((highs[lane] as $Sum) << HALF) + lows as $Sum;
                    }
                }
                let sum = sums.iter().map(|&sum| sum as i128).sum::<i128>();
                (
                    rest.iter().copied().fold(min.into_iter().fold(<$T>::MAX, Ord::min), Ord::min),
                    rest.iter().copied().fold(max.into_iter().fold(<$T>::MIN, Ord::max), Ord::max),
                    sum + rest.iter().map(|&value| value as i128).sum::<i128>(),
                )
            }
        }
    )*};
}
integer! {
    i8, u8, i16, 16;
    u8, u8, i16, 16;
    i16, u16, i32, 256;
    u16, u16, i32, 256;
    i32, u32, i64, CHUNK;
    u32, u32, i64, CHUNK;
    i64, u64, i128, CHUNK;
    u64, u64, i128, CHUNK;
}

#[inline(always)]
fn integers<T: Integer>(values: &[T], fill: Option<Wide>) -> Stats {
    let (mut min, mut max, mut sum) = T::reduce(values);
    let mut masked = 0;
    let fill = fill.filter(|&fill| T::narrow(fill).widen().real() == fill.real()).map(T::narrow);
    if let Some(fill) = fill.filter(|fill| (min..=max).contains(fill))
        && let Wide::Integer(wide_fill) = fill.widen()
    {
        masked = values.iter().map(|&value| u16::from(value == fill)).sum::<u16>().into();
        sum -= wide_fill * masked as i128;
        let unless_fill = |other: T| values.iter().map(move |&value| if value == fill { other } else { value });
        min = unless_fill(T::RANGE.1).fold(T::RANGE.1, Ord::min);
        max = unless_fill(T::RANGE.0).fold(T::RANGE.0, Ord::max);
    }
    let stats = Stats { count: values.len() as u64 - masked, masked, sum: sum as f64, ..Stats::default() };
    if stats.count == 0 { stats } else { Stats { min: min.widen().real(), max: max.widen().real(), ..stats } }
}

trait Float: Copy + PartialOrd + Into<f64> + From<f32> {}
impl Float for f32 {}
impl Float for f64 {}

/// The running minimum, maximum and sum of each vector lane.
struct Lanes<T, const N: usize> {
    min: [T; N],
    max: [T; N],
    sum: [f64; N],
}

impl<T: Float, const N: usize> Lanes<T, N> {
    /// Goes through the values for which `counts` holds, each multiplied by `scale` in the sum.
    #[inline(always)]
    fn of(values: &[T], scale: f64, counts: impl Fn(T) -> bool) -> Stats {
        let (high, low) = (T::from(f32::INFINITY), T::from(f32::NEG_INFINITY));
        let mut lanes = Lanes { min: [high; N], max: [low; N], sum: [0.0; N] };
        let mut add = |lane: usize, value: T| {
            let or = |other: T| if counts(value) { value } else { other };
            lanes.min[lane] = if lanes.min[lane] < or(high) { lanes.min[lane] } else { or(high) };
            lanes.max[lane] = if lanes.max[lane] > or(low) { lanes.max[lane] } else { or(low) };
            lanes.sum[lane] += or(T::from(0.0)).into() * scale;
        };
        let (rows, rest) = values.as_chunks::<N>();
        for row in rows {
            (0..N).for_each(|lane| add(lane, row[lane]));
        }
        let mut stats = Stats::default();
        let lanes = std::hint::black_box(lanes);
        let rest = rest.iter().filter(|&&value| counts(value)).map(|&value| (value, value, value.into() * scale));
        for (min, max, sum) in (0..N).map(|lane| (lanes.min[lane], lanes.max[lane], lanes.sum[lane])).chain(rest) {
            stats.min = stats.min.min(min.into());
            stats.max = stats.max.max(max.into());
            stats.sum += sum;
        }
        stats
    }
}

#[inline(always)]
fn floats<T: Float, const N: usize>(values: &[T], fill: T) -> Stats {
    let plain = Lanes::<T, N>::of(values, 1.0, |_| true);
    if plain.sum.is_finite() && !(plain.min..=plain.max).contains(&fill.into()) {
        return Stats { count: values.len() as u64, ..plain };
    }
    let (high, low) = (T::from(f32::INFINITY), T::from(f32::NEG_INFINITY));
    let counts = |value: T| (low < value) & (value < high) & (value != fill);
    let mut stats = Lanes::<T, N>::of(values, 1.0, counts);
    if !stats.sum.is_finite() {
        (stats.sum, stats.shrunk_sum) = (0.0, Lanes::<T, N>::of(values, SHRINK, counts).sum);
    }
    let (mut count, mut nan, mut masked) = (0u32, 0u32, 0u32);
    for &value in values {
        count += u32::from(counts(value));
        nan += u32::from(value.partial_cmp(&value).is_none());
        masked += u32::from(value == fill);
    }
    let inf = values.len() as u32 - count - nan - masked;
    Stats { count: count.into(), nan: nan.into(), masked: masked.into(), inf: inf.into(), ..stats }
}

#[inline(always)]
fn magnitudes<T: Float>(values: &[Complex<T>]) -> Stats {
    let magnitudes = &mut [0.0; CHUNK][..values.len()];
    for (magnitude, value) in magnitudes.iter_mut().zip(values) {
        let (x, y): (f64, f64) = (value.re.into(), value.im.into());
        *magnitude = (x * x + y * y).sqrt();
    }
    let stats = floats::<f64, 16>(magnitudes, f64::NAN);
    if stats.inf == 0 && stats.max > 1e-130 {
        return stats;
    }
    // The squares may have overflowed or vanished.
    for (magnitude, value) in magnitudes.iter_mut().zip(values).filter(|(magnitude, _)| !magnitude.is_nan()) {
        let (x, y): (f64, f64) = (value.re.into(), value.im.into());
        *magnitude = if x == 0.0 { y.abs() } else { x.hypot(y) };
    }
    floats::<f64, 16>(magnitudes, f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::with_type;

    #[test]
    fn every_type_agrees_with_a_plain_loop() {
        let mut rng = fastrand::Rng::with_seed(3);
        for round in 0..40 {
            for dtype in DType::ALL {
                let len = rng.usize(0..3 * CHUNK) >> (round % 3 * 5);
                let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 7.0, 7.0];
                let mut random = || match (round % 4, rng.usize(0..2000)) {
                    (1.., n @ 0..5) => Wide::Real(special[n]),
                    (2, _) => Wide::Integer(rng.i64(..).into()),
                    (3, _) => Wide::Integer(rng.u64(..).into()),
                    _ => Wide::Complex(rng.f64() * 250.0 - 120.0, rng.f64()),
                };
                let fill = (round % 2 == 1 && !dtype.is_complex()).then_some(Wide::Integer(7));
                let (stats, values): (Stats, Vec<Wide>) = with_type!(dtype, T => {
                    let values: Vec<T> = (0..len).map(|_| T::narrow(random())).collect();
                    (Stats::of(cast_slice(&values), dtype, fill), values.iter().map(|value| value.widen()).collect())
                });
                let real = |value: &Wide| if let Wide::Complex(x, y) = value { x.hypot(*y) } else { value.real() };
                let values: Vec<f64> = values.iter().map(real).collect();
                let good: Vec<f64> =
                    values.iter().copied().filter(|&x| x.is_finite() && Some(x) != fill.map(Wide::real)).collect();
                let count = |test: fn(&f64) -> bool| values.iter().filter(|x| test(x)).count() as u64;
                assert_eq!(
                    (stats.count, stats.nan, stats.inf),
                    (good.len() as u64, count(|x| x.is_nan()), count(|x| x.is_infinite()))
                );
                assert_eq!(stats.count + stats.nan + stats.inf + stats.masked, len as u64);
                let near = |a: Option<f64>, b: Option<f64>, size: f64| {
                    a == b || (a.unwrap() - b.unwrap()).abs() <= size * 1e-12
                };
                let (min, max) = (good.iter().copied().reduce(f64::min), good.iter().copied().reduce(f64::max));
                let mean = min.map(|_| good.iter().sum::<f64>() / good.len() as f64);
                let size = stats.magnitude().unwrap_or(0.0);
                let rounding = if dtype.is_complex() { size } else { 0.0 };
                assert!(near(stats.min(), min, rounding) && near(stats.max(), max, rounding), "{dtype:?} {stats:?}");
                assert!(near(stats.mean(), mean, size), "{dtype:?} {stats:?} {mean:?}");
            }
        }
    }

    #[test]
    fn the_mean_of_huge_values_does_not_overflow() {
        let stats = Stats::of(cast_slice(&[1e308, 1.5e308].repeat(CHUNK)), DType::F64, None);
        assert!((stats.mean().unwrap() / 1.25e308 - 1.0).abs() < 1e-12);
    }

    #[test]
    fn magnitudes_neither_overflow_nor_vanish() {
        for scale in [1e200, 1e-200] {
            let stats = Stats::of(cast_slice(&[3.0 * scale, 4.0 * scale]), DType::C128, None);
            assert!((stats.max().unwrap() / (5.0 * scale) - 1.0).abs() < 1e-15);
        }
    }
}
