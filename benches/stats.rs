//! Times statistics against a plain read of the same memory, for every type, and then the engine with alerts.
//!
//! `cargo bench --bench stats [-- SIDE...]` prints GB/s for cubes, and the share of the read's speed: for values that
//! are read `again` and again, and for small ones also `fresh` from another core, as the hub gets them.
//! `benches/stats.py` adds NumPy.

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

/// The bytes up to which values may stay in a cache.
const CACHED: usize = 32 << 20;
const HUGE_PAGE: usize = 2 << 20;

/// Writes the values anew, while this thread keeps its own core.
fn rewrite_elsewhere(words: &mut [u64]) {
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| words.iter_mut().for_each(|word| *word = black_box(*word)));
        while !writer.is_finished() {
            std::hint::spin_loop();
        }
    });
}

/// Random values from 0 to 100, one in a hundred of them `odd`.
fn scatter<T: Scalar>(values: &mut [T], odd: Option<Wide>) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = || odd.filter(|_| rng.u8(..100) == 0).unwrap_or(Wide::Complex(rng.f64() * 100.0, rng.f64()));
    let pattern: Vec<T> = (0..100_003).map(|_| T::narrow(random())).collect();
    values.chunks_mut(pattern.len()).for_each(|values| values.copy_from_slice(&pattern[..values.len()]));
}

/// Aligned as frames are, and in huge pages as NumPy's arrays are, so that the two are compared on equal terms.
fn aligned(room: &mut [u64]) -> &mut [u64] {
    let start = room.as_ptr().align_offset(HUGE_PAGE);
    let words = &mut room[start..];
    // SAFETY: advice, which changes no contents.
    unsafe { libc::madvise(words.as_mut_ptr().cast(), size_of_val(words), libc::MADV_HUGEPAGE) };
    words
}

/// A function that takes a cube of float32 through the engine as one more frame, with three alerts on.
fn alerting(side: u64) -> impl FnMut(&[u8]) {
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
    move |values| {
        let _subscribed = &subscription;
        // SAFETY: it stands for the pool. The engine is dropped before the memory, and reads no frame but the last.
        let values = Bytes::from_static(unsafe { std::slice::from_raw_parts(values.as_ptr(), values.len()) });
        engine.record(1, Record::Block(block.clone()), Values::Owned(values)).unwrap();
    }
}

/// Prints the medians of turns in which each goes through the values once.
fn compare<T>(name: &str, case: &str, side: usize, words: &mut [u64], mut work: impl FnMut(&[u8]) -> T) {
    let bytes = size_of_val(words);
    for state in if bytes <= CACHED { &["again", "fresh"][..] } else { &["again"] } {
        let mut times = [Vec::new(), Vec::new()];
        for turn in 0..if bytes <= CACHED { 200 } else { 10 } {
            if *state == "fresh" {
                rewrite_elsewhere(words);
            }
            let start = Instant::now();
            match turn % 2 {
                0 => _ = black_box(read(words)),
                _ => _ = black_box(work(bytemuck::cast_slice(words))),
            }
            times[turn % 2].push(start.elapsed());
        }
        let [plain, ours] = times.map(|mut times| {
            times.sort();
            times[times.len() / 2].as_secs_f64()
        });
        println!("{name:11} {case:6} {side:4} {state} {:7.1} {:9.0}%", bytes as f64 / ours / 1e9, 100.0 * plain / ours);
    }
}

fn main() {
    let sides: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    println!("type        values side state    GB/s  of a read");
    for side in if sides.is_empty() { vec![64, 512] } else { sides } {
        let mut room = vec![0; 2 * side.pow(3) + HUGE_PAGE / 8];
        let room = aligned(&mut room);
        for dtype in DType::ALL {
            let (words, fill) = (&mut room[..side.pow(3) * dtype.size() / 8], Some(Wide::Integer(120)));
            let cases = [
                ("plain", None, None, true),
                ("nan", Some(Wide::Real(f64::NAN)), None, dtype.is_float()),
                ("fill", fill, fill, !dtype.is_complex() && dtype != DType::Bool),
            ];
            for (case, odd, fill, _) in cases.into_iter().filter(|case| case.3) {
                with_type!(dtype, T => scatter::<T>(bytemuck::cast_slice_mut(words), odd));
                compare(dtype.name(), case, side, words, |bytes| Stats::of(bytes, dtype, fill));
            }
        }
        // A firing alert has to find its cell, which is the last.
        for (case, last) in [("quiet", 1.0), ("firing", f32::NAN)] {
            let words = &mut room[..side.pow(3) / 2];
            let values: &mut [f32] = bytemuck::cast_slice_mut(words);
            scatter(values, None);
            values[values.len() - 1] = last;
            compare("alerts", case, side, words, alerting(side as u64));
        }
    }
}
