//! Sends the engine random records, some of them garbled on the way, and checks every frame that comes out.

use fastrand::Rng;
use h5shim::dispatch::{Dispatch, Next, Subscription};
use h5shim::engine::{Engine, EngineOptions, Values};
use h5shim::event::{Event, Losses, Wants};
use h5shim::feed::record::{Block, Caveats, Dataset, Member, Place, Process, Record, Value};
use h5shim::feed::{DType, Dims, Region, Run, Selection, fuzz_rounds};
use h5shim::frame::{Buffer, Frame};
use std::time::Duration;

const PATHS: [&str; 8] = ["/", "/u", "/t", "/x", "/step1/u", "/step2/u", "/step2", "/step2/time"];
const ATTRIBUTES: [&str; 9] =
    ["time", "_FillValue", "scale_factor", "gridSpacing", "axisLabels", "DIMENSION_LIST", "CLASS", "units", "origin"];

fn pick<T: Copy>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())]
}

fn place(rng: &mut Rng) -> Place {
    Place { file: pick(rng, &["/a.h5", "/out_01.h5", "/out_02.h5"]).into(), path: pick(rng, &PATHS).into() }
}

fn value(rng: &mut Rng) -> Value {
    let each = 0..rng.usize(..4);
    match rng.u8(..4) {
        0 => Value::Text(each.map(|_| pick(rng, &["", "x", "F"]).into()).collect()),
        1 => Value::Integers(each.map(|_| rng.i128(..) >> rng.u32(..128)).collect()),
        2 => Value::Floats(each.map(|_| pick(rng, &[0.0, -1.5, 1e300, f64::NAN])).collect()),
        _ => Value::Paths(each.map(|_| rng.bool().then(|| pick(rng, &PATHS).into())).collect()),
    }
}

/// The dataset `id` has `id` axes.
fn block(rng: &mut Rng, id: u64) -> Block {
    let extent: Dims = (0..id).map(|_| pick(rng, &[1, 2, 4, 4, 4, 4, 4, 1 << 14])).collect();
    let count: Dims = extent.iter().map(|&length| pick(rng, &[1, length.min(2), length.min(4)])).collect();
    let start = extent.iter().zip(&count).map(|(length, count)| rng.u64(..=length - count)).collect();
    let bounds = Region { start, count };
    let runs: Vec<Run> = bounds.runs(&extent).filter(|_| rng.u8(..4) > 0).collect();
    let selection = if rng.u8(..4) > 0 { Selection::Box(bounds.clone()) } else { Selection::Runs(runs) };
    let (dtype, first, last) = (pick(rng, &DType::ALL), rng.u8(..8) > 0, rng.u8(..8) > 0);
    Block { dataset: id, member: 0, dtype, extent, bounds, selection, first, last, caveats: Caveats::default() }
}

fn dataset(rng: &mut Rng, id: u64) -> Record {
    let dataset = Dataset {
        place: place(rng),
        members: vec![Member { name: String::new(), dtype: pick(rng, &DType::ALL), fill: [pick(rng, &[0, 0xff]); 16] }],
        max: (0..id).map(|_| pick(rng, &[4, 4, u64::MAX])).collect(),
        shared: rng.bool(),
        from_start: rng.bool(),
        times_only: rng.u8(..8) == 0,
    };
    Record::Dataset { id, dataset: Box::new(dataset) }
}

fn record(rng: &mut Rng) -> Record {
    let id = rng.u64(..5);
    match rng.u8(..20) {
        0..3 => dataset(rng, id),
        3..6 => Record::Attribute { place: place(rng), name: pick(rng, &ATTRIBUTES).into(), value: value(rng) },
        6 => Record::Created { file: place(rng).file, shared: rng.bool() },
        7 => Record::Scale { place: place(rng), values: (0..rng.u8(..6)).map(f64::from).collect() },
        _ => Record::Block(block(rng, id)),
    }
}

/// What the hub would decode after some bytes have changed.
fn garbled(rng: &mut Rng, record: &Record) -> Option<Record> {
    let mut bytes = postcard::to_stdvec(record).unwrap();
    let at = rng.usize(..bytes.len());
    match rng.bool() {
        true => bytes[at] = rng.u8(..),
        false => drop(bytes.splice(at..=at, postcard::to_stdvec(&(u64::MAX >> rng.u32(..64))).unwrap())),
    }
    postcard::from_bytes(&bytes).ok()
}

fn check(frame: &Frame) {
    let (stats, cells) = (&frame.stats, frame.data_shape().iter().product::<u64>());
    assert_eq!(frame.data.len() as u64, cells * frame.dtype.size() as u64);
    if frame.stride == 1 {
        assert_eq!(frame.complete, frame.written.is_none());
        let written = frame.written.as_ref().map_or(cells, |written| written.count());
        assert_eq!(stats.count + stats.nan + stats.inf + stats.masked, written);
    }
}

/// Returns how many records were refused, and how many frames came.
fn session(rng: &mut Rng) -> (u64, u64) {
    let options = EngineOptions { memory: Some(1 << 20), ..EngineOptions::default() };
    let dispatch = Dispatch::offline(&options).unwrap();
    let alerts = ["nan", "growth>2", "max>1"].map(String::from).into();
    let wants = Wants { downsampled: true, previews: true, alerts, ..Wants::default() };
    let subscription = dispatch.subscribe("the test", wants).unwrap();
    let checking = std::thread::spawn(move || {
        loop {
            match subscription.next(Duration::from_secs(1)) {
                Next::Event(Event::Frame { frame, .. }) => check(&frame),
                Next::End => return,
                _ => {}
            }
        }
    });
    let (mut engine, mut refused) = (Engine::new(&options, dispatch, None, Vec::new()), 0);
    for writer in 1..3 {
        let hello = Record::Hello(Box::new(Process { rank: Some(writer), ..Process::default() }));
        let mut opening = [hello].into_iter().chain((0..5).map(|id| dataset(rng, id)));
        opening.try_for_each(|record| engine.record(writer, record, Values::Borrowed(&[]))).unwrap();
    }
    for n in 0..60 {
        let record = record(rng);
        let cells =
            if let Record::Block(block) = &record { block.selection.cells() as usize * block.dtype.size() } else { 0 };
        let mut values = Buffer::zeroed(cells);
        rng.fill(values.as_mut());
        let sent = if rng.u8(..5) == 0 { garbled(rng, &record) } else { Some(record) };
        let taken = sent.map(|record| engine.record(rng.u32(1..3), record, Values::Owned(values.freeze())));
        refused += u64::from(taken != Some(Ok(())));
        engine.tick(Duration::from_millis(200 * n));
    }
    engine.left(1, Losses::default());
    let frames = engine.finish().frames();
    checking.join().unwrap();
    (refused, frames)
}

#[test]
fn fuzz_records_are_refused_or_give_sound_frames() {
    let (mut refused, mut frames, sessions) = (0, 0, fuzz_rounds() / 10);
    for seed in 0..sessions {
        let counts = std::panic::catch_unwind(|| session(&mut Rng::with_seed(seed)));
        let counts = counts.unwrap_or_else(|_| panic!("seed {seed}"));
        (refused, frames) = (refused + counts.0, frames + counts.1);
    }
    assert!(refused > sessions && frames > 10 * sessions, "{refused} refused, {frames} frames");
}
