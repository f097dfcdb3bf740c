//! Drives the file sinks with frames that are hard to get from a real program.

use super::*;
use crate::frame::{Axis, Frame, Mask};
use clap::{Args, FromArgMatches};
use h5shim_feed::record::Value;
use h5shim_feed::{DType, Run};
use std::sync::Arc;

fn run(kind: &str, words: &[&str], frames: &[Frame]) -> tempfile::TempDir {
    let command = SinkOptions::augment_args(clap::Command::new("test").no_binary_name(true));
    let options = SinkOptions::from_arg_matches(&command.get_matches_from(words)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let spec: SinkSpec = format!("{kind}:{}", folder.path().display()).parse().unwrap();
    let mut sink = spec.open(&options, &Outputs::default()).unwrap();
    for frame in frames {
        sink.take(&Event::Frame { frame: Arc::new(frame.clone()), skipped: 0 }).unwrap();
    }
    sink.finish(&|| ()).unwrap();
    folder
}

fn odd_frame(rng: &mut fastrand::Rng, may_downsample: bool) -> Frame {
    let odd = [0.0, 1.0, -2.5, 1e-300, 1e308, -1e308, 1e17, f64::NAN, f64::INFINITY];
    let number = |rng: &mut fastrand::Rng| rng.bool().then(|| odd[rng.usize(..odd.len())]);
    let dtype = DType::ALL[rng.usize(..DType::ALL.len())];
    let shape: Vec<u64> = (0..rng.usize(0..6)).map(|_| [0, 1, 1, 2, 2, 3, 3, 5, 9][rng.usize(..9)]).collect();
    let stride = if may_downsample { rng.u64(1..4) } else { 1 };
    let cells: u64 = shape.iter().map(|length| length.div_ceil(stride)).product();
    let bytes: Vec<u8> = (0..cells as usize * dtype.size()).map(|_| rng.u8(..)).collect();
    let mut frame = Frame::of(["a", "b"][rng.usize(..2)], rng.u64(..20), &shape, dtype, &bytes);
    frame.stride = stride;
    if rng.bool() {
        let mut mask = Mask::new(cells);
        mask.set(Run { start: 0, len: cells / 2 });
        (frame.written, frame.complete) = (Some(Arc::new(mask)), false);
    }
    let meta = Arc::make_mut(&mut frame.meta);
    (meta.time, meta.packing.scale) = (number(rng), number(rng).unwrap_or(1.0));
    meta.packing.fill = number(rng).map(|fill| Value::Floats(vec![fill]));
    for (axis, &length) in meta.axes.iter_mut().zip(&shape) {
        let name = rng.bool().then(|| ["x", "y", "z", "step", "a", "", "../.."][rng.usize(..7)].into());
        let positions = (rng.u8(..4) == 0).then(|| Arc::new((0..length).map(|_| number(rng).unwrap_or(3.0)).collect()));
        *axis = Axis { name, units: None, origin: number(rng), spacing: number(rng), positions };
    }
    frame
}

#[test]
fn no_frame_makes_a_sink_fail() {
    let mut rng = fastrand::Rng::with_seed(7);
    let options: [&[&str]; 3] = [
        &[],
        &["--log", "--slice=0=-1,x=50%,1=0,2=1", "--stride=2", "--compress"],
        &["--range=-1e308:1e308", "--stride=18446744073709551615", "--part=phase"],
    ];
    for (kind, words) in ["png", "movie", "vtk", "zarr"].into_iter().flat_map(|kind| options.map(|words| (kind, words)))
    {
        let frames: Vec<Frame> = (0..120).map(|_| odd_frame(&mut rng, matches!(kind, "png" | "movie"))).collect();
        let folder = run(kind, words, &frames);
        assert!(folder.path().join(if kind == "movie" { "b.gif" } else { "b" }).exists());
    }
}

#[test]
fn steps_may_come_out_of_order() {
    let frames = [2, 0, 3, 1].map(|step| Frame::of("a", step, &[2], DType::U8, &[0, step as u8]));
    let read = |folder: &tempfile::TempDir, name: &str| std::fs::read(folder.path().join(name)).unwrap();
    let mut sorted = frames.clone();
    sorted.sort_by_key(|frame| frame.step);
    for (kind, name) in [("png", "a/latest.png"), ("png", "a/history.png"), ("movie", "a.gif"), ("vtk", "a.pvd")] {
        assert!(read(&run(kind, &[], &frames), name) == read(&run(kind, &[], &sorted), name), "{name}");
    }
    let store = run("zarr", &[], &frames);
    assert_eq!(read(&store, "a/step/c.0")[..32], *bytemuck::cast_slice::<i64, u8>(&[2, 0, 3, 1]));
    assert_eq!(read(&store, "a/a/c.2.0")[..2], [0, 3]);
}
