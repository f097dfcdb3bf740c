//! Numbers as a reader wants them: three digits and a unit.

use std::time::{Duration, SystemTime};

/// `1,234,567`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<&[u8]> = digits.as_bytes().rchunks(3).rev().collect();
    String::from_utf8_lossy(&groups.join(&b',')).into()
}

/// `1 write`, `2,000 writes`, `3 processes`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match (number, noun.ends_with('s')) {
        (1, _) => "",
        (_, true) => "es",
        (_, false) => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

fn three_digits(value: f64) -> String {
    let decimals = [9.995, 99.95].iter().filter(|&&limit| value < limit && value.fract() != 0.0).count();
    format!("{value:.decimals$}")
}

/// Each unit comes with how many of it make the next.
fn scaled(mut value: f64, units: &[(&str, f64)]) -> String {
    let mut units = units.iter().peekable();
    while let Some(&(unit, next)) = units.next() {
        if value < next - 0.5 || units.peek().is_none() {
            return format!("{} {unit}", three_digits(value));
        }
        value /= next;
    }
    String::new()
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map(|unit| (unit, 1024.0)))
}

pub fn rate(bytes_per_second: f64) -> String {
    bytes(bytes_per_second as u64) + "/s"
}

pub fn time(nanoseconds: u64) -> String {
    match nanoseconds {
        0 => "0 s".into(),
        600_000_000_000.. => scaled(nanoseconds as f64 / 60e9, &[("min", 60.0), ("h", 0.0)]),
        _ => scaled(nanoseconds as f64, &["ns", "µs", "ms", "s"].map(|unit| (unit, 1000.0))),
    }
}

pub fn percent(fraction: f64) -> String {
    match 100.0 * fraction {
        0.0 => "0%".into(),
        ..0.1 => "<0.1%".into(),
        percent @ ..9.95 => format!("{percent:.1}%"),
        percent => format!("{percent:.0}%"),
    }
}

/// `2027-01-03 02:10:00 UTC`.
pub fn date(nanoseconds: u64) -> String {
    let time = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds));
    time.to_string().replace('T', " ").replace('Z', " UTC")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_three_digits_and_a_unit() {
        assert_eq!([0, 999, 1000, 1_234_567].map(count), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!(
            [0, 1023, 1024, 1536, 10_239, 1 << 40].map(bytes),
            ["0 B", "1023 B", "1 KiB", "1.50 KiB", "10.0 KiB", "1 TiB"]
        );
        assert_eq!([12, 999_999, 1_250_000_000].map(time), ["12 ns", "1.00 ms", "1.25 s"]);
        assert_eq!([599, 900, 5400].map(|seconds| time(seconds * 1_000_000_000)), ["599 s", "15 min", "1.50 h"]);
        assert_eq!([0.0, 1e-5, 0.0123, 0.996].map(percent), ["0%", "<0.1%", "1.2%", "100%"]);
    }
}
