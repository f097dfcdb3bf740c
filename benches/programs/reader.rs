//! `reader PIPE [--divert] COMMAND…`: the reader of `stream.c` for h5shim. It hosts a hub for the command, and
//! reports the time and the sum of each frame when a sink has it. The hub's statistics have touched every byte by then.

use anyhow::{Result, ensure};
use h5shim::dispatch::Next;
use h5shim::event::{Event, Timing, Wants};
use h5shim::hub::{Feed, HubOptions};
use h5shim::launch;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

fn now() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: fills `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1).peekable();
    let pipe = words.next().unwrap_or_default();
    let divert = words.next_if_eq("--divert").into_iter().flat_map(|_| "*".parse()).collect();
    let (name, options) = (format!("reader-{}", std::process::id()), HubOptions { divert, ..HubOptions::default() });
    let feed = Feed::open(&name, &options)?;
    let frames = feed.subscribe("the reader", Wants { frames: Timing::Live, ..Wants::default() })?;
    let mut job = Command::new(words.next().unwrap_or_default());
    job.args(words).env("REPORTS", &pipe);
    let mut job =
        job.envs(launch::environment(&launch::shim_path()?, &name, &name, options.engine.patience(), None)).spawn()?;
    let mut reports = std::fs::File::options().write(true).open(pipe)?;
    loop {
        match frames.next(Duration::from_secs(1)) {
            Next::Event(Event::Frame { frame, .. }) => reports.write_all(bytemuck::bytes_of(&[
                now(),
                frame.stats.mean().unwrap_or(0.0) * frame.stats.count as f64,
            ]))?,
            Next::Event(Event::Writers(0)) | Next::End => break,
            _ => {}
        }
    }
    ensure!(job.wait()?.success(), "the writer failed");
    Ok(())
}
