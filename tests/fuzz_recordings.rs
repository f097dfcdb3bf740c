//! Feeds the reader, the report and the replay with broken recordings, under a limit on memory.

use fastrand::Rng;
use h5shim::dispatch::Dispatch;
use h5shim::engine::{Engine, EngineOptions};
use h5shim::feed::fuzz_rounds;
use h5shim::record::{Ending, Playback, Recording};
use h5shim::report::{Detail, Report, html, perfetto, text};
use std::io::Cursor;
use std::ops::ControlFlow;
use std::path::PathBuf;

const WHOLE: &[u8] = include_bytes!("data/v1.mcap");
const MEMORY: u64 = 256 << 20;

/// What reading a file came to.
#[derive(Debug, PartialEq)]
struct Outcome {
    ending: Ending,
    calls: u64,
    frames: u64,
    text: Vec<u8>,
}

struct Bench {
    _folder: tempfile::TempDir,
    path: PathBuf,
}

impl Bench {
    fn new() -> Bench {
        // An allocation past the limit ends the process, and so fails the test.
        let limit = libc::rlimit { rlim_cur: MEMORY, rlim_max: MEMORY };
        // SAFETY: a plain system call.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_DATA, &limit) }, 0);
        let folder = tempfile::tempdir().unwrap();
        Bench { path: folder.path().join("a.mcap"), _folder: folder }
    }

    /// `None` if the file is refused. The replay starts after `skipped` of the recording.
    fn read(&self, bytes: &[u8], skipped: f64) -> Option<Outcome> {
        std::fs::write(&self.path, bytes).unwrap();
        let recordings = [Recording::open(&self.path).ok()?];
        let (recording, mut text) = (&recordings[0], Vec::new());
        let report = Report::of(&recordings, Detail { top: 5, samples: 20 });
        text::write(&report, 5, false, &mut text).unwrap();
        html::page(&report, 5);
        let calls = serde_json::to_value(&report).unwrap()["total"]["calls"].as_u64().unwrap();
        let of_calls = perfetto::write(&recordings, std::io::sink()).unwrap().remove(0);

        let options = EngineOptions { memory: Some(1 << 20), ..EngineOptions::default() };
        let mut engine = Engine::new(&options, Dispatch::offline(&options).unwrap(), None, Vec::new());
        let from = recording.header.started + ((recording.ended() - recording.header.started) as f64 * skipped) as u64;
        let mut playback = Playback::new(recording, from..=u64::MAX, Default::default(), None);
        let of_data = recording.ending_after(playback.play(&mut engine, |_, _| ControlFlow::Continue(())));
        let ending = if matches!(of_calls, Ending::Damaged(_)) { of_calls } else { of_data };
        Some(Outcome { ending, calls, frames: engine.finish().frames(), text })
    }
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..bytes.len());
    let end = bytes.len().min(at + rng.usize(1..9));
    match rng.u8(..6) {
        0 => bytes[at..end].fill(0xff),
        1 => bytes[at..end].fill_with(|| rng.u8(..)),
        2 => drop(bytes.splice(at..end, [rng.u8(..)])),
        // In MessagePack, a small number becomes a huge one.
        3 => drop(bytes.splice(at..=at, [0xcf].into_iter().chain((u64::MAX >> rng.u32(..64)).to_be_bytes()))),
        _ => bytes[at] ^= 1 << rng.u8(..8),
    }
}

#[test]
fn fuzz_a_cut_is_never_taken_for_an_end_or_for_damage() {
    let (bench, mut rng) = (Bench::new(), Rng::with_seed(1));
    let whole = bench.read(WHOLE, 0.0).unwrap();
    let random = (0..fuzz_rounds().min(WHOLE.len() as u64) / 4).map(|_| rng.usize(..WHOLE.len()));
    let mut lengths: Vec<usize> = random.chain(0..400).chain(WHOLE.len() - 60..WHOLE.len()).collect();
    lengths.sort_unstable();
    let mut before = None;
    for len in lengths {
        let outcome = bench.read(&WHOLE[..len], 0.0);
        assert!(outcome.as_ref().is_none_or(|outcome| outcome.ending == Ending::Cut), "{len}: {outcome:?}");
        let found = outcome.map(|outcome| (outcome.calls, outcome.frames));
        assert!(found >= before, "{len} bytes hold less than fewer did");
        before = found;
    }
    assert_eq!((whole.ending, before), (Ending::Clean, Some((whole.calls, whole.frames))));
}

#[test]
fn fuzz_changed_bytes_are_called_damage_or_change_nothing() {
    let bench = Bench::new();
    let whole = bench.read(WHOLE, 0.0).unwrap();
    for seed in 0..fuzz_rounds() {
        let (mut rng, mut bytes) = (Rng::with_seed(seed), WHOLE.to_vec());
        if seed % 2 == 0 {
            bytes[rng.usize(..WHOLE.len())] ^= rng.u8(1..);
            let outcome = bench.read(&bytes, 0.0).filter(|outcome| !matches!(outcome.ending, Ending::Damaged(_)));
            assert!(outcome.as_ref().is_none_or(|outcome| *outcome == whole), "seed {seed}: {outcome:?}");
        } else {
            bytes.truncate(rng.usize(100..2 * WHOLE.len()));
            (0..rng.u8(1..4)).for_each(|_| mutate(&mut bytes, &mut rng));
            bench.read(&bytes, 0.0);
        }
    }
}

#[test]
fn a_changed_name_of_a_metadata_record_is_damage() {
    let bench = Bench::new();
    for index in mcap::Summary::read(WHOLE).unwrap().unwrap().metadata_indexes {
        let mut bytes = WHOLE.to_vec();
        // The opcode, the record's length and the name's come first.
        bytes[index.offset as usize + 13] ^= 1;
        assert!(matches!(bench.read(&bytes, 0.0).unwrap().ending, Ending::Damaged(_)), "{index:?}");
    }
}

/// Checksums would stop every change at the door, so these files are written anew around it.
#[test]
fn fuzz_messages_that_make_no_sense_do_no_harm() {
    let (bench, mut read_through) = (Bench::new(), 0);
    let messages: Vec<mcap::Message> = mcap::MessageStream::new(WHOLE).unwrap().map(Result::unwrap).collect();
    let summary = mcap::Summary::read(WHOLE).unwrap().unwrap();
    for seed in 0..fuzz_rounds() {
        let (mut rng, mut messages) = (Rng::with_seed(seed), messages.clone());
        let chosen = rng.usize(..messages.len());
        (0..rng.u8(1..4)).for_each(|_| mutate(messages[chosen].data.to_mut(), &mut rng));
        let options = mcap::WriteOptions::new().profile("h5shim").compression(None);
        let mut writer = options.create(Cursor::new(Vec::new())).unwrap();
        for index in &summary.metadata_indexes {
            writer.write_metadata(&mcap::read::metadata(WHOLE, index).unwrap()).unwrap();
        }
        messages.iter().for_each(|message| writer.write(message).unwrap());
        writer.finish().unwrap();
        let outcome = bench.read(writer.into_inner().get_ref(), if rng.bool() { 0.0 } else { rng.f64() }).unwrap();
        read_through += u64::from(outcome.ending == Ending::Clean);
    }
    assert!((fuzz_rounds() / 20..fuzz_rounds()).contains(&read_through), "{read_through} were read through");
}
