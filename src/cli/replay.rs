//! `h5shim replay`: sends a recording's blocks and metadata through an engine, to the same sinks as a live run's.

use super::alarm::Alarm;
use super::signals::Signals;
use super::watching::{self, LiveOptions, Subject, WatchOptions};
use crate::dispatch::Dispatch;
use crate::engine::{Engine, counted, parse_duration};
use crate::event::{Pace, Wants};
use crate::record::{Ending, Playback, Recording};
use crate::say;
use anyhow::{Context, Result, ensure};
use h5shim_feed::pool::Pool;
use indicatif::{ProgressBar, ProgressStyle};
use std::ops::{ControlFlow, RangeInclusive};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const EXAMPLES: &str = "\
Examples:
  h5shim run --record run.mcap --record-data -- ./sim        and later, anywhere:
  h5shim replay run.mcap --view --speed 1
  h5shim replay run.mcap --sink movie:movies --only ez
  h5shim replay run.mcap --from 50m --to 1h --sink vtk:vtk";

/// How often signals, alerts and the progress bar are attended to.
const GLANCE: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Replay {
    /// A recording made with --record-data
    file: PathBuf,
    /// Start this long after the recording did, such as 90, 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = parse_offset)]
    from: Option<Duration>,
    /// Stop this long after the recording started
    #[arg(long, value_name = "TIME", value_parser = parse_offset)]
    to: Option<Duration>,
    /// 1 for the recorded pace, 10 for ten times that [default: as fast as the sinks go]
    #[arg(long, value_name = "FACTOR", value_parser = parse_speed)]
    speed: Option<f64>,
    #[command(flatten)]
    watch: WatchOptions,
}

fn parse_offset(text: &str) -> Result<Duration> {
    if text.trim_end_matches('s').parse() == Ok(0.0) { Ok(Duration::ZERO) } else { parse_duration(text) }
}

fn parse_speed(text: &str) -> Result<f64> {
    text.parse().ok().filter(|speed| (1e-6..=1e9).contains(speed)).context("expected a factor such as 1, 0.5 or 10")
}

/// Keeps the pace, shows the progress, and knows when to stop.
struct Conductor<'a> {
    signals: &'a Signals,
    alarm: &'a Alarm,
    bar: ProgressBar,
    speed: Option<f64>,
    /// The recorded time at which the replay starts, and when it got there.
    from: u64,
    began: Option<Instant>,
    glanced: Instant,
    is_interrupted: bool,
    is_stopped: bool,
}

impl Conductor<'_> {
    /// Waits until an input of this time is due.
    fn before(&mut self, engine: &mut Engine, time: u64) -> ControlFlow<()> {
        while !self.is_stopped {
            let now = Instant::now();
            let (mut reached, mut wait) = (time, Duration::ZERO);
            if let Some(speed) = self.speed.filter(|_| time >= self.from) {
                let played = (now - *self.began.get_or_insert(now)).as_nanos() as f64 * speed;
                reached = time.min(self.from.saturating_add(played as u64));
                wait = Duration::from_nanos(((time - reached) as f64 / speed) as u64);
                engine.tick(Duration::from_nanos(reached));
            }
            if !wait.is_zero() || now - self.glanced >= GLANCE {
                self.glance(engine, reached, wait.min(GLANCE));
            }
            if wait.is_zero() && !self.is_stopped {
                return ControlFlow::Continue(());
            }
        }
        ControlFlow::Break(())
    }

    fn glance(&mut self, engine: &mut Engine, reached: u64, pause: Duration) {
        engine.flush();
        self.bar.set_position(reached.saturating_sub(self.from));
        self.is_interrupted = self.signals.is_interrupted_within(pause);
        // The processes that an alert names are long gone, and their numbers may be others' now.
        let is_alarmed = self.alarm.take_stop().is_some();
        if is_alarmed {
            self.bar.suspend(|| say!("ending the replay, as --stop-on-alert asks"));
        }
        (self.is_stopped, self.glanced) = (self.is_interrupted || is_alarmed, Instant::now());
    }
}

impl Replay {
    /// In nanoseconds since 1970.
    fn span(&self, recording: &Recording) -> Result<RangeInclusive<u64>> {
        let at = |offset: Duration| recording.header.started.saturating_add(offset.as_nanos() as u64);
        let (from, to) = (at(self.from.unwrap_or_default()), self.to.map_or(u64::MAX, at));
        ensure!(from <= to, "--from is later than --to");
        let seconds = (recording.ended() - recording.header.started) as f64 / 1e9;
        ensure!(from <= recording.ended(), "--from is past the end: {} lasts {seconds:.3} s", self.file.display());
        Ok(from..=to)
    }

    pub fn run(self) -> Result<i32> {
        let recording = Recording::open(&self.file)?;
        let name = self.file.display();
        ensure!(
            recording.header.has_data,
            "{name} has calls but no values; `h5shim report` reads it, and recording with --record-data keeps both"
        );
        ensure!(self.watch.has_sinks(), "say what to do with the frames: --view, --sink or --alert");
        let span = self.span(&recording)?;
        let (from, to) = (*span.start(), recording.ended().min(*span.end()));

        let (signals, live) = (Signals::interrupts(), LiveOptions::default());
        let options = self.watch.hub_options(&live);
        let (dispatch, memory) = (Dispatch::offline(&options.engine)?, options.engine.memory());
        let title = format!("{name}: {}", recording.header.command);
        let subject = Subject { title: title.trim_end_matches(": "), is_replay: true, memory, ..Subject::default() };
        // There is no job to hold up, so no sink needs to skip.
        let watching = self.watch.start(&live, subject, &|name, wants| {
            Ok(Box::new(dispatch.subscribe(name, Wants { pace: Pace::Every, ..wants })?))
        })?;
        let pool = || Pool::create(memory as usize).ok().map(|(pool, _)| pool);
        let mut engine = Engine::new(&options.engine, dispatch.clone(), pool(), options.globs);

        let style = ProgressStyle::with_template("h5shim: replaying {wide_bar} {percent:>3}%, {eta} left")?;
        let mut conductor = Conductor {
            signals: &signals,
            alarm: &watching.alarm,
            bar: ProgressBar::new(to.saturating_sub(from)).with_style(style),
            speed: self.speed,
            from,
            began: None,
            glanced: Instant::now(),
            is_interrupted: false,
            is_stopped: false,
        };
        let mut playback = Playback::new(&recording, span, self.watch.filter(), pool());
        let reading = playback.play(&mut engine, |engine, time| conductor.before(engine, time));
        if reading.is_ok() && conductor.before(&mut engine, to).is_continue() {
            engine.tick(Duration::from_nanos(to));
        }
        conductor.bar.finish_and_clear();
        let is_interrupted = conductor.is_interrupted;

        let ending = recording.ending_after(reading);
        recording.warnings(&ending).iter().for_each(|warning| say!("{warning}"));
        if playback.refused > 0 {
            say!("left out {} of {name} that no shim would send", counted(playback.refused, "record"));
        }
        if is_interrupted {
            say!("interrupted; the outputs end here");
        }
        let summary = engine.finish();
        let (is_well, viewer) = watching.finish_offline(&summary, &dispatch, &signals);
        watching::linger(viewer.filter(|_| !is_interrupted), &signals);
        Ok(i32::from(!is_well || is_interrupted || playback.refused > 0 || matches!(ending, Ending::Damaged(_))))
    }
}
