//! Times the sinks that write files: milliseconds a frame, and for those that store values, the share of the speed of
//! writing each frame's bytes to a plain file.
//!
//! `cargo bench --bench sinks [-- SIDE... CASE...]` writes to the folder for temporary files.

use clap::Parser;
use h5shim::event::Event;
use h5shim::feed::DType;
use h5shim::feed::record::Value;
use h5shim::frame::Frame;
use h5shim::output::Outputs;
use h5shim::sinks::{SinkOptions, SinkSpec};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    sinks: SinkOptions,
}

/// Waves with some noise, in float32, with a fill value in the first tenth of each row if `is_masked`.
fn volume(side: u64, is_masked: bool, axes: &str) -> Frame {
    let mut rng = fastrand::Rng::with_seed(1);
    let wave: Vec<f32> = (0..3 * side).map(|at| (at as f32 * 20.0 / side as f32).sin()).collect();
    let mut values = Vec::with_capacity(side.pow(3) as usize);
    for row in 0..side * side {
        let cells = wave[(row / side + row % side) as usize..].iter().zip(0..side);
        values
            .extend(cells.map(|(wave, at)| if is_masked && at < side / 10 { -999.0 } else { wave + 0.1 * rng.f32() }));
    }
    let mut frame = Frame::of("u", 0, &[side; 3], DType::F32, bytemuck::cast_slice(&values));
    let meta = Arc::make_mut(&mut frame.meta);
    meta.packing.fill = is_masked.then(|| Value::Floats(vec![-999.0]));
    meta.axes.iter_mut().zip(axes.chars()).for_each(|(axis, name)| axis.name = Some(name.into()));
    frame.stats = meta.packing.stats(&frame.data, frame.dtype);
    frame
}

/// Seconds a frame, of work in a new folder.
fn time(steps: u64, work: impl Fn(&Path) -> anyhow::Result<()>) -> f64 {
    let (folder, start) = (tempfile::tempdir().unwrap(), Instant::now());
    work(folder.path()).unwrap();
    start.elapsed().as_secs_f64() / steps as f64
}

fn run(kind: &str, options: &SinkOptions, frame: &Frame, steps: u64, folder: &Path) -> anyhow::Result<()> {
    let spec: SinkSpec = format!("{kind}:{}", folder.display()).parse()?;
    let mut sink = spec.open(options, &Outputs::default())?;
    for step in 0..steps {
        sink.take(&Event::Frame { frame: Arc::new(Frame { step, ..frame.clone() }), skipped: 0 })?;
        sink.idle()?;
    }
    sink.finish(&|| ())
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let sides: Vec<u64> = words.iter().filter_map(|word| word.parse().ok()).collect();
    let cases = ["png", "png --log", "movie", "vtk", "vtk masked", "vtk xyz", "zarr", "zarr --compress"];
    let is_chosen = |case: &&str| words.len() == sides.len() || words.iter().any(|word| word == case);
    println!("sink             side  ms a frame  of a plain write");
    for &side in if sides.is_empty() { &[64, 512][..] } else { &sides } {
        for case in cases.into_iter().filter(is_chosen) {
            let (kind, how) = case.split_once(' ').unwrap_or((case, ""));
            let frame = volume(side, how == "masked", if how == "xyz" { how } else { "" });
            let options =
                Options::parse_from([kind, how].into_iter().take(1 + usize::from(how.starts_with("--")))).sinks;
            let stores = matches!(kind, "vtk" | "zarr");
            let steps = if stores { ((1 << 28) / frame.data.len() as u64).clamp(1, 5000) } else { 20 };
            let write = |folder: &Path| {
                Ok((0..steps).try_for_each(|step| std::fs::write(folder.join(step.to_string()), &frame.data))?)
            };
            let (mut plain, mut ours) = (f64::MAX, f64::MAX);
            for _ in 0..3 {
                plain = if stores { plain.min(time(steps, write)) } else { plain };
                ours = ours.min(time(steps, |folder| run(kind, &options, &frame, steps, folder)));
            }
            let share = if stores { format!("{:.0}%", 100.0 * plain / ours) } else { String::new() };
            println!("{case:16} {side:4} {:11.2} {share:>17}", ours * 1e3);
        }
    }
}
