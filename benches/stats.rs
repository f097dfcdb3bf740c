//! Times the statistics kernel against a plain read of the same memory, for every type.
//!
//! `cargo bench --bench stats [-- MIB...]` prints GB/s and the share of the read's speed. `benches/stats.py` adds NumPy.

use h5shim::feed::DType;
use h5shim::values::{Scalar, Stats, Wide};
use h5shim::with_type;
use multiversion::multiversion;
use std::hint::black_box;
use std::time::Instant;

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn read(words: &[u64]) -> u64 {
    words.iter().fold(0, |all, word| all ^ word)
}

fn seconds<T>(repeats: usize, work: impl Fn() -> T) -> f64 {
    let start = Instant::now();
    (0..repeats).for_each(|_| drop(black_box(work())));
    start.elapsed().as_secs_f64() / repeats as f64
}

/// Random values from 0 to 100, one in a hundred of them `odd`.
fn scatter<T: Scalar>(values: &mut [T], odd: Option<Wide>) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = || odd.filter(|_| rng.u8(..100) == 0).unwrap_or(Wide::Complex(rng.f64() * 100.0, rng.f64()));
    let pattern: Vec<T> = (0..100_003).map(|_| T::narrow(random())).collect();
    values.chunks_mut(pattern.len()).for_each(|values| values.copy_from_slice(&pattern[..values.len()]));
}

fn main() {
    let sizes: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    println!("type        values   MiB    GB/s  of a read");
    for mib in if sizes.is_empty() { vec![1, 512] } else { sizes } {
        let mut words = vec![0u64; mib << 17];
        for dtype in DType::ALL {
            let fill = Some(Wide::Integer(120));
            let cases = [
                ("plain", None, None, true),
                ("nan", Some(Wide::Real(f64::NAN)), None, dtype.is_float()),
                ("fill", fill, fill, !dtype.is_complex() && dtype != DType::Bool),
            ];
            for (case, odd, fill, _) in cases.into_iter().filter(|case| case.3) {
                with_type!(dtype, T => scatter::<T>(bytemuck::cast_slice_mut(&mut words), odd));
                let (repeats, mut plain, mut ours) = (16usize.div_ceil(mib), f64::MAX, f64::MAX);
                for _ in 0..3 {
                    plain = plain.min(seconds(repeats, || read(black_box(&words))));
                    ours = ours.min(seconds(repeats, || Stats::of(bytemuck::cast_slice(&words), dtype, fill)));
                }
                let speed = (mib << 20) as f64 / ours / 1e9;
                println!("{:11} {case:6} {mib:5} {speed:7.1} {:9.0}%", dtype.name(), 100.0 * plain / ours);
            }
        }
    }
}
