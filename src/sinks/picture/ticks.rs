//! Round numbers along an axis, and numbers as short text.

/// A number with at most `digits` significant digits.
pub fn number(value: f64, digits: usize) -> String {
    let scientific = format!("{value:.*e}", digits - 1);
    // Rounding the largest numbers up would make them infinite.
    let Some(rounded) = scientific.parse::<f64>().ok().filter(|rounded| rounded.is_finite()) else { return scientific };
    match rounded.abs() {
        0.0 => "0".into(),
        size if (1e-3..10f64.powi(digits.max(5) as i32)).contains(&size) => format!("{rounded}"),
        _ => format!("{rounded:e}"),
    }
}

/// The significant digits that tell apart numbers a hundredth of the way from `low` to `high`.
pub fn digits(low: f64, high: f64) -> usize {
    ((low.abs().max(high.abs()) / (high - low)).log10().ceil().max(0.0) as usize).saturating_add(3).min(17)
}

/// At most `most + 1` multiples of 1, 2 or 5 times a power of ten, at least `finest` apart.
pub fn round_numbers(low: f64, high: f64, most: i32, finest: f64) -> Vec<f64> {
    let most = most.max(2);
    let rough = (high / f64::from(most) - low / f64::from(most)).max(finest);
    let power = 10f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0].map(|factor| factor * power).into_iter().find(|&step| step >= rough);
    let step = step.unwrap_or(10.0 * power);
    let first = (low / step).ceil();
    (0..=most).map(|n| (first + f64::from(n)) * step).filter(|tick| (low..=high).contains(tick)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short() {
        let cases = [(0.30000000000000004, "0.3"), (-0.0, "0"), (1234.56, "1235"), (2e-7, "2e-7"), (-1.5e9, "-1.5e9")];
        cases.iter().for_each(|&(value, text)| assert_eq!(number(value, 4), text));
        assert_eq!(number(1e9 + 0.25, digits(1e9, 1e9 + 1.0)), "1000000000.25");
        assert_eq!(round_numbers(-0.5, 9.5, 5, 1.0), [0.0, 2.0, 4.0, 6.0, 8.0]);
    }
}
