//! Times the statistics kernel against a plain read of the same memory, for every type, and then the engine with alerts.
//!
//! `cargo bench --bench stats [-- MIB...]` prints GB/s and the share of the read's speed. `benches/stats.py` adds NumPy.

use bytes::Bytes;
use h5shim::dispatch::Dispatch;
use h5shim::engine::{Engine, EngineOptions, Values};
use h5shim::event::{Pace, Wants};
use h5shim::feed::record::{Block, Caveats, Dataset, Member, Place, Record};
use h5shim::feed::{DType, Dims, Region, Selection};
use h5shim::values::{Scalar, Stats, Wide};
use h5shim::with_type;
use multiversion::multiversion;
use std::hint::black_box;
use std::time::Instant;

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn read(words: &[u64]) -> u64 {
    words.iter().fold(0, |all, word| all ^ word)
}

fn seconds<T>(repeats: usize, mut work: impl FnMut() -> T) -> f64 {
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

/// Aligned as frames are, and in huge pages as NumPy's arrays are, so that the two are compared on equal terms.
fn memory(mib: usize) -> &'static mut [u64] {
    let words = vec![0u64; (mib + 2) << 17].leak();
    let start = words.as_ptr().align_offset(2 << 20);
    let words = &mut words[start..][..mib << 17];
    // SAFETY: advice, which changes no contents.
    unsafe { libc::madvise(words.as_mut_ptr().cast(), mib << 20, libc::MADV_HUGEPAGE) };
    words
}

/// A function that takes a cube of float32 through the engine as one more frame, with three alerts on.
fn alerting(side: u64, values: &'static [f32]) -> impl FnMut() {
    let options = EngineOptions::default();
    let dispatch = Dispatch::offline(&options).unwrap();
    let alerts = ["nan", "max>1e6", "growth>1e6"].map(String::from).into();
    let subscription = dispatch.subscribe("alerts", Wants { alerts, pace: Pace::Skip, ..Wants::default() }).unwrap();
    let (mut engine, extent) = (Engine::new(&options, dispatch, None, Vec::new()), Dims::from_elem(side, 3));
    let dataset = Box::new(Dataset {
        place: Place { file: "/a.h5".into(), path: "/u".into() },
        members: vec![Member { name: String::new(), dtype: DType::F32, fill: [0; 16] }],
        max: extent.clone(),
        shared: false,
        from_start: true,
        times_only: false,
    });
    for record in [Record::Hello(Box::default()), Record::Dataset { id: 1, dataset }] {
        engine.record(1, record, Values::Borrowed(&[])).unwrap();
    }
    let (bounds, dtype, caveats) = (Region::whole(&extent), DType::F32, Caveats::default());
    let selection = Selection::Box(bounds.clone());
    let block = Block { dataset: 1, member: 0, dtype, extent, bounds, selection, first: true, last: true, caveats };
    move || {
        let (_subscribed, values) = (&subscription, Bytes::from_static(bytemuck::cast_slice(values)));
        engine.record(1, Record::Block(block.clone()), Values::Owned(values)).unwrap();
    }
}

/// Prints a row, from the best of several turns of each.
fn compare<T>(name: &str, case: &str, words: &[u64], mut work: impl FnMut() -> T) {
    let mib = words.len() >> 17;
    let (repeats, mut plain, mut ours) = (64usize.div_ceil(mib), f64::MAX, f64::MAX);
    for _ in 0..5 {
        plain = plain.min(seconds(repeats, || read(black_box(words))));
        ours = ours.min(seconds(repeats, &mut work));
    }
    println!("{name:11} {case:6} {mib:5} {:7.1} {:9.0}%", (mib << 20) as f64 / ours / 1e9, 100.0 * plain / ours);
}

fn main() {
    let sizes: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    println!("type        values   MiB    GB/s  of a read");
    for mib in if sizes.is_empty() { vec![1, 512] } else { sizes } {
        let words = memory(mib);
        for dtype in DType::ALL {
            let fill = Some(Wide::Integer(120));
            let cases = [
                ("plain", None, None, true),
                ("nan", Some(Wide::Real(f64::NAN)), None, dtype.is_float()),
                ("fill", fill, fill, !dtype.is_complex() && dtype != DType::Bool),
            ];
            for (case, odd, fill, _) in cases.into_iter().filter(|case| case.3) {
                with_type!(dtype, T => scatter::<T>(bytemuck::cast_slice_mut(words), odd));
                compare(dtype.name(), case, words, || Stats::of(bytemuck::cast_slice(words), dtype, fill));
            }
        }
    }
    for side in [64usize, 512] {
        // A firing alert has to find its cell, which is the last.
        for (case, last) in [("quiet", 1.0), ("firing", f32::NAN)] {
            let values: &mut [f32] = bytemuck::cast_slice_mut(memory(side.pow(3) >> 18));
            scatter(values, None);
            values[values.len() - 1] = last;
            compare("alerts", case, bytemuck::cast_slice(values), alerting(side as u64, values));
        }
    }
}
