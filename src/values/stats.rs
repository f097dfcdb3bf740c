//! Minimum, maximum, sum and counts in one pass: in vectors where the processor has them, and otherwise in a plain loop.

#[cfg(target_arch = "x86_64")]
mod x86;

use super::{Scalar, Wide};
use crate::with_type;
use bytemuck::cast_slice;
use h5shim_feed::DType;
use serde::{Deserialize, Serialize};

/// Bytes that are summed at a time: few enough to stay in the cache, and to keep narrow integer sums from overflowing.
const CHUNK: usize = 64 << 10;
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
        Stats::by_kernel(0, bytes, dtype, fill)
    }

    /// The kernels that the processor has are ranked from 0, the widest.
    fn by_kernel(rank: usize, bytes: &[u8], dtype: DType, fill: Option<Wide>) -> Stats {
        let fill = fill.filter(|_| !dtype.is_complex()).and_then(|fill| {
            let stored = with_type!(dtype, T => T::narrow(fill).widen());
            (stored.real() == fill.real() || dtype.is_float()).then_some(stored)
        });
        let mut stats = Stats::default();
        #[cfg(target_arch = "x86_64")]
        let bytes = x86::kernels().nth(rank).map_or(bytes, |kernel| x86::add(kernel, &mut stats, bytes, dtype, fill));
        bytes.chunks(CHUNK).for_each(|chunk| stats.merge(&plain(chunk, dtype, fill)));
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

/// The statistics of a chunk, one value at a time.
fn plain(bytes: &[u8], dtype: DType, fill: Option<Wide>) -> Stats {
    with_type!(dtype, T => one_by_one::<T>(cast_slice(bytes), fill.map(T::narrow)))
}

fn one_by_one<T: Scalar>(values: &[T], fill: Option<T>) -> Stats {
    let (mut stats, mut whole) = (Stats::default(), 0);
    for &stored in values {
        let value = stored.widen().measure();
        if Some(stored) == fill {
            stats.masked += 1;
        } else if value.is_finite() {
            stats.count += 1;
            stats.min = if stats.min < value { stats.min } else { value };
            stats.max = if stats.max > value { stats.max } else { value };
            match stored.widen() {
                Wide::Integer(n) => whole += n,
                _ if value.abs() < f64::MAX * SHRINK => stats.sum += value,
                _ => stats.shrunk_sum += value * SHRINK,
            }
        } else {
            *(if value.is_nan() { &mut stats.nan } else { &mut stats.inf }) += 1;
        }
    }
    Stats { sum: stats.sum + whole as f64, ..stats }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_agrees_with_a_plain_loop() {
        let mut rng = fastrand::Rng::with_seed(3);
        for (rank, round) in (0..240).map(|round| (round / 120, round)) {
            for dtype in DType::ALL {
                let len = rng.usize(0..5 * CHUNK / dtype.size()) >> (round % 3 * 5);
                let rarity = [5, 2000, 20_000, 100_000, 2000][round % 5];
                let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 7.0, 7.0];
                let mut random = || match (round % 4, rng.usize(0..rarity)) {
                    (1.., n @ 0..5) => Wide::Real(special[n]),
                    (2, _) => Wide::Integer(rng.i64(..).into()),
                    (3, _) => Wide::Integer(rng.u64(..).into()),
                    _ => Wide::Complex(rng.f64() * 250.0 - 120.0, rng.f64()),
                };
                let fill = (round % 2 == 1 && !dtype.is_complex()).then_some(Wide::Integer(7));
                let (stats, values): (Stats, Vec<Wide>) = with_type!(dtype, T => {
                    let values: Vec<T> = (0..len).map(|_| T::narrow(random())).collect();
                    let stats = Stats::by_kernel(rank, cast_slice(&values), dtype, fill);
                    (stats, values.iter().map(|value| value.widen()).collect())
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
                // These two are summed partly in float32.
                let size = if matches!(dtype, DType::F16 | DType::C64) { size * 1e5 } else { size };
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
    fn the_extremes_of_each_type_can_be_values_or_the_fill_value() {
        for dtype in DType::ALL.into_iter().filter(|dtype| !dtype.is_complex()) {
            let ends = [f64::NEG_INFINITY, f64::INFINITY]
                .map(|end| with_type!(dtype, T => T::narrow(Wide::Real(end)).widen()));
            for (a, b) in [(0, 0), (0, 1), (1, 1)] {
                for fill in [None, Some(ends[0]), Some(ends[1])] {
                    let (fast, slow) = with_type!(dtype, T => {
                        let values = [ends[a], ends[b]].map(T::narrow).repeat(CHUNK / 2 / dtype.size());
                        let bytes = cast_slice(&values);
                        ([0, 1].map(|rank| Stats::by_kernel(rank, bytes, dtype, fill)), plain(bytes, dtype, fill))
                    });
                    assert_eq!(fast, [slow; 2], "{dtype:?} {fill:?}");
                }
            }
        }
    }

    #[test]
    fn magnitudes_neither_overflow_nor_vanish() {
        for scale in [2f32.powi(100), 2f32.powi(-100)] {
            let stats = Stats::of(cast_slice(&[3.0 * scale, 4.0 * scale, 0.0, 0.0].repeat(99)), DType::C64, None);
            assert_eq!(stats.mean(), Some(2.5 * f64::from(scale)));
        }
        for scale in [1e200, 1e-200] {
            let stats = Stats::of(cast_slice(&[3.0 * scale, 4.0 * scale].repeat(99)), DType::C128, None);
            assert!((stats.max().unwrap() / (5.0 * scale) - 1.0).abs() < 1e-15);
        }
    }
}
