//! Maps values to fractions of a colour bar or of a plot's height, and back.

use super::ticks::{digits, number, round_numbers};
use serde::{Deserialize, Serialize};
use std::str::FromStr;

/// A logarithmic scale reaches this far below its top, unless `--range` says more.
const LOG_DEPTH: f64 = 1e-12;
/// A signed logarithmic scale is linear within this share of its largest magnitude.
const LINEAR_SHARE: f64 = 1e-6;
/// Values of one sign that are within this share of the other's have the colour of zero: they are rounding errors.
const UNSEEN_SHARE: f64 = 1e-3;
const TINY: f64 = f64::MIN_POSITIVE;

/// A value of `--range`.
#[derive(Clone, Copy, Debug)]
pub struct Limits(f64, f64);

impl FromStr for Limits {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Limits, Self::Err> {
        let end = |text: &str| text.trim().parse::<f64>().ok().filter(|end| end.is_finite());
        match text.split_once([':', ',']).map(|(low, high)| (end(low), end(high))) {
            Some((Some(low), Some(high))) if low < high => Ok(Limits(low, high)),
            _ => Err("give two finite numbers, the smaller first, as in -1:1"),
        }
    }
}

/// How far some finite values reach.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub min: f64,
    pub max: f64,
    least_positive: f64,
}

impl Extent {
    pub const EMPTY: Extent = Extent { min: f64::INFINITY, max: f64::NEG_INFINITY, least_positive: f64::INFINITY };

    pub fn of(values: &[f64]) -> Extent {
        // Four running results, so that each comparison need not wait for the one before.
        let mut lanes = [Extent::EMPTY; 4];
        for values in values.chunks(lanes.len()) {
            for (lane, &value) in lanes.iter_mut().zip(values).filter(|(_, value)| value.is_finite()) {
                let least_positive = f64::from_bits(value.to_bits().wrapping_sub(1).min(f64::MAX.to_bits()) + 1);
                *lane = lane.with(Extent { min: value, max: value, least_positive });
            }
        }
        lanes.into_iter().fold(Extent::EMPTY, Extent::with)
    }

    #[inline]
    pub fn with(self, other: Extent) -> Extent {
        let less = |a: f64, b: f64| if a < b { a } else { b };
        Extent {
            min: less(self.min, other.min),
            max: if self.max > other.max { self.max } else { other.max },
            least_positive: less(self.least_positive, other.least_positive),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Curve {
    /// Values are multiplied by this, so that their differences cannot overflow.
    Linear(f64),
    Log,
    /// Linear up to about this magnitude, and logarithmic beyond.
    SignedLog(f64),
}

impl Curve {
    #[inline]
    fn apply(self, value: f64) -> f64 {
        match self {
            Curve::Linear(factor) => value * factor,
            Curve::Log => value.max(TINY).ln(),
            Curve::SignedLog(knee) => (1.0 + value.abs() / knee).ln().copysign(value),
        }
    }

    fn undo(self, bent: f64) -> f64 {
        match self {
            Curve::Linear(factor) => bent / factor,
            Curve::Log => bent.exp(),
            Curve::SignedLog(knee) => (bent.abs().exp_m1() * knee).copysign(bent),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Scale {
    pub low: f64,
    pub high: f64,
    /// The values that it was made for, which may reach beyond it.
    pub extent: Extent,
    curve: Curve,
    /// Where the curve starts, and one over how far it goes.
    start: f64,
    gain: f64,
}

impl Scale {
    /// A scale for these values: symmetric if they have both signs.
    pub fn new(extent: Extent, limits: Option<Limits>, log: bool) -> Scale {
        let size = extent.max.max(-extent.min);
        let is_signed = extent.max.min(-extent.min) > size * if log { LINEAR_SHARE } else { UNSEEN_SHARE };
        Scale::tight(extent, limits.or((is_signed && size >= TINY).then_some(Limits(-size, size))), log)
    }

    /// A scale that reaches no further than the values or the limits.
    pub fn tight(extent: Extent, limits: Option<Limits>, log: bool) -> Scale {
        let Extent { min, max, least_positive } = extent;
        let size = min.abs().max(max.abs());
        let (low, high) = match limits {
            Some(Limits(low, high)) => (low, high),
            None if min > max || size < TINY => (-1.0, 1.0),
            None if min == max => (min.min(0.0), max.max(0.0)),
            None => (min, max),
        };
        let size = low.abs().max(high.abs()).max(TINY);
        let (low, curve) = match limits {
            _ if !log => (low, Curve::Linear(1.0 / size)),
            _ if low < 0.0 => (low, Curve::SignedLog((size * LINEAR_SHARE).max(TINY))),
            Some(_) if low > 0.0 => (low, Curve::Log),
            Some(_) => (high * LOG_DEPTH, Curve::Log),
            // Zeros take the lowest colour, which must then differ from that of the only other value.
            None if least_positive >= high => (high / 10.0, Curve::Log),
            None => (least_positive.max(high * LOG_DEPTH), Curve::Log),
        };
        let start = curve.apply(low);
        Scale { low, high, extent, curve, start, gain: 1.0 / (curve.apply(high) - start).max(TINY) }
    }

    pub fn is_signed(&self) -> bool {
        self.low == -self.high
    }

    /// From 0 at the low end to 1 at the high end; values beyond an end are at it.
    #[inline]
    pub fn fraction(&self, value: f64) -> f64 {
        ((self.curve.apply(value) - self.start) * self.gain).clamp(0.0, 1.0)
    }

    pub fn value(&self, fraction: f64) -> f64 {
        self.curve.undo(self.start + fraction / self.gain)
    }

    /// Both ends and some round values between them, as fractions and text, for a bar of this many pixels.
    pub fn ticks(&self, pixels: i32) -> Vec<(f64, String)> {
        let powers = |from: f64, to: f64, most: i32| {
            round_numbers(from.log10(), to.log10(), most, 1.0).into_iter().map(|power| 10f64.powf(power))
        };
        let values: Vec<f64> = match self.curve {
            Curve::Log if self.high > 30.0 * self.low => powers(self.low, self.high, pixels / 30).collect(),
            Curve::SignedLog(knee) => {
                let sizes = powers(3.0 * knee, knee / LINEAR_SHARE, pixels / 60);
                sizes.flat_map(|size| [-size, size]).chain([0.0]).collect()
            }
            _ => round_numbers(self.low, self.high, pixels / 40, 0.0),
        };
        let text = |value: f64| number(value, digits(self.low, self.high));
        let end = |value: f64, is_cut: bool, sign: &str| format!("{}{}", if is_cut { sign } else { "" }, text(value));
        let mut ticks = vec![
            (0.0, end(self.low, self.extent.min < self.low, "≤ ")),
            (1.0, end(self.high, self.extent.max > self.high, "≥ ")),
        ];
        for value in values {
            let fraction = self.fraction(value);
            if ticks.iter().all(|(other, _)| (fraction - other).abs() * f64::from(pixels) > 14.0) {
                ticks.push((fraction, text(value)));
            }
        }
        ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_values_keep_their_order_and_find_their_way_back() {
        let mut rng = fastrand::Rng::with_seed(5);
        let odd = [0.0, -0.0, 1.0, 1.0 + f64::EPSILON, f64::MAX, f64::MIN, 5e-324, -TINY, f64::NAN, f64::INFINITY];
        for round in 0..20_000 {
            let mut random = || if rng.bool() { odd[rng.usize(..odd.len())] } else { f64::from_bits(rng.u64(..)) };
            let mut values: Vec<f64> = (0..round % 5).map(|_| random()).collect();
            let scale = [Scale::new, Scale::tight][round % 3 / 2](Extent::of(&values), None, round % 2 == 0);
            values.retain(|value| value.is_finite());
            values.sort_by(f64::total_cmp);
            let fractions: Vec<f64> = values.iter().map(|&value| scale.fraction(value)).collect();
            assert!(fractions.is_sorted(), "{values:?} {scale:?}");
            assert!(scale.ticks(300).iter().map(|tick| &tick.0).chain(&fractions).all(|at| (0.0..=1.0).contains(at)));
            if scale.gain < 1e6 {
                assert!((scale.fraction(scale.value(0.3)) - 0.3).abs() < 1e-6, "{values:?} {scale:?}");
            }
        }
    }

    #[test]
    fn signed_values_get_a_symmetric_scale_and_a_log_scale_starts_at_the_least_positive_one() {
        let ends = |values: &[f64], log| Some(Scale::new(Extent::of(values), None, log)).map(|it| (it.low, it.high));
        assert_eq!(ends(&[-1.0, f64::NAN, 4.0, f64::INFINITY], false), Some((-4.0, 4.0)));
        assert_eq!(ends(&[-1e-16, 4.0], false), Some((-1e-16, 4.0)));
        assert_eq!(ends(&[2.0, 4.0], false), Some((2.0, 4.0)));
        assert_eq!(ends(&[0.0, 0.01, 4.0], true), Some((0.01, 4.0)));
    }
}
