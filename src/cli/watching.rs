//! The options that `run`, `attach` and `replay` share, and the sinks that they make.

use super::alarm::{Alarm, AlertOptions};
use super::signals::Signals;
use crate::dispatch::{Dispatch, Queue, Subscription};
use crate::engine::{EngineOptions, Summary};
use crate::event::Wants;
use crate::hub::{Feed, HubOptions};
use crate::output::Outputs;
use crate::record::{self, RecordOptions};
use crate::say;
use crate::session::Session;
use crate::sinks::{Sink, SinkOptions, SinkSpec};
use crate::view::{self, ViewOptions, Viewer};
use anyhow::{Context, Result, ensure};
use h5shim_feed::filter::{Filter, Pattern};
use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

#[derive(clap::Args)]
pub struct WatchOptions {
    /// Where frames go: stats:FILE (- for stdout), png:DIR, movie:DIR, vtk:DIR or zarr:DIR
    #[arg(long = "sink", value_name = "KIND:TARGET")]
    sinks: Vec<SinkSpec>,
    /// Only the datasets that match: a path, its last component, or FILEGLOB:PATHGLOB
    #[arg(long, value_name = "GLOB")]
    only: Vec<Pattern>,
    /// Not the datasets that match
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<Pattern>,
    /// Overwrite an existing output, instead of taking the next free number
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    view: ViewOptions,
    #[command(flatten)]
    pub alerts: AlertOptions,
    #[command(flatten)]
    pub engine: EngineOptions,
    #[command(flatten)]
    sink_options: SinkOptions,
}

/// The options that need a live job.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "The job")]
pub struct LiveOptions {
    /// Send matching writes to the sinks INSTEAD of the file
    #[arg(long, value_name = "GLOB")]
    pub divert: Vec<Pattern>,
    #[command(flatten)]
    pub record: RecordOptions,
}

/// What the sinks are told of the job.
#[derive(Default)]
pub struct Subject<'a> {
    /// For the viewer's heading.
    pub title: &'a str,
    pub is_replay: bool,
    pub command: &'a [String],
    /// This machine's name, if hubs on others may write to the same folder.
    pub host: Option<String>,
    /// The hub's `--memory`.
    pub memory: u64,
}

/// Subscribes a sink, by its name in messages.
type Subscribe<'a> = dyn Fn(&str, Wants) -> Result<Box<dyn Subscription>> + 'a;

/// The sinks of a command, running.
pub struct Watching {
    pub session: Session,
    pub outputs: Outputs,
    pub viewer: Option<Viewer>,
    pub alarm: Alarm,
    /// Each of the job's ranks has a launcher, so none is out of every hub's sight.
    pub is_rank: bool,
}

impl WatchOptions {
    pub fn hub_options(&self, live: &LiveOptions) -> HubOptions {
        let globs = [("--only", &self.only), ("--exclude", &self.exclude), ("--divert", &live.divert)];
        let globs = globs
            .into_iter()
            .flat_map(|(option, globs)| globs.iter().map(move |glob| (option, glob.clone())))
            .collect();
        HubOptions { engine: self.engine.clone(), divert: live.divert.clone(), globs }
    }

    pub fn filter(&self) -> Filter {
        Filter { only: self.only.clone(), exclude: self.exclude.clone() }
    }

    /// Opens every output and starts every sink, or leaves nothing behind.
    pub fn start(&self, live: &LiveOptions, subject: Subject, subscribe: &Subscribe) -> Result<Watching> {
        let outputs = Outputs::new(self.force, subject.host.clone());
        let mut watching =
            Watching { session: Session::default(), outputs, viewer: None, alarm: Alarm::default(), is_rank: false };
        let started = self.open(live, &subject, &mut watching).and_then(|sinks| {
            sinks.into_iter().try_for_each(|(name, sink)| {
                let wants = Wants { filter: self.filter(), ..sink.wants() };
                let subscription = subscribe(&name, wants)?;
                watching.session.start(name, sink, subscription)
            })
        });
        started.inspect_err(|_| watching.outputs.discard()).map(|()| watching)
    }

    fn open(
        &self,
        live: &LiveOptions,
        subject: &Subject,
        watching: &mut Watching,
    ) -> Result<Vec<(String, Box<dyn Sink>)>> {
        let mut sinks = Vec::new();
        // The viewer goes first: its port may be taken, and by then `--force` would have emptied the outputs.
        if let Some((viewer, sink)) = view::start(&self.view, subject.title, subject.is_replay, subject.memory)? {
            watching.viewer = Some(viewer);
            sinks.push(("the viewer".into(), sink));
        }
        for spec in &self.sinks {
            let sink =
                spec.open(&self.sink_options, &watching.outputs).with_context(|| format!("--sink {}", spec.name()))?;
            sinks.push((format!("the sink {}", spec.name()), sink));
        }
        sinks.extend(
            record::open(&live.record, subject.command, &watching.outputs)?.map(|sink| ("the recording".into(), sink)),
        );
        sinks.extend(self.alerts.open(&watching.alarm, self.engine.patience()).map(|sink| ("the alerts".into(), sink)));
        let is_kept = sinks.iter().any(|(_, sink)| sink.wants().keeps_all());
        ensure!(
            live.divert.is_empty() || is_kept,
            "--divert needs a sink that takes every frame: stats, vtk or zarr without --every, or --record-data"
        );
        Ok(sinks)
    }

    /// Whether anything has been asked for that needs the values.
    pub fn has_sinks(&self) -> bool {
        !self.sinks.is_empty() || self.view.view || !self.alerts.rules.is_empty()
    }
}

/// Says which options a command that has joined another's hub cannot have.
pub fn check_client(name: &str, watch: &WatchOptions, live: &LiveOptions) -> Result<()> {
    ensure!(
        live.divert.is_empty(),
        "--divert is up to the process that hosts the hub, and the feed '{name}' has one already"
    );
    if watch.engine.is_set() {
        say!("the feed '{name}' has a hub already, whose options for memory, patience and frames hold");
    }
    Ok(())
}

impl Watching {
    /// Stops the hub if it is ours, lets the sinks finish, and prints the summary. A further signal cuts that short.
    /// Returns the summary, whether all sinks did their work, and the viewer.
    pub fn finish(self, feed: &mut Feed, signals: &Signals) -> Result<(Option<Summary>, bool, Option<Viewer>)> {
        let (mut summary, stalled) = match feed {
            Feed::Host(hub) => (Some(hub.stop()?), hub.wait_for_sinks(&gives_up(signals))),
            Feed::Client(_) => {
                self.session.end();
                while !self.session.is_finished() {
                    ensure!(
                        !signals.is_interrupted_within(Duration::from_millis(20)),
                        "interrupted; the outputs may be unfinished"
                    );
                }
                (None, Vec::new())
            }
        };
        summary.iter_mut().filter(|_| self.is_rank).for_each(|summary| summary.ranks.clear());
        let (is_well, viewer) = self.conclude(summary.as_ref(), &stalled);
        Ok((summary, is_well, viewer))
    }

    /// The same for a replay, whose engine has finished.
    pub fn finish_offline(self, summary: &Summary, dispatch: &Dispatch, signals: &Signals) -> (bool, Option<Viewer>) {
        self.conclude(Some(summary), &dispatch.wait_for_sinks(&gives_up(signals)))
    }

    fn conclude(self, summary: Option<&Summary>, stalled: &[Arc<Queue>]) -> (bool, Option<Viewer>) {
        summary.into_iter().flat_map(Summary::lines).for_each(|line| say!("{line}"));
        let is_well = self.session.finish(stalled);
        self.alarm.summarise();
        (is_well, self.viewer)
    }
}

/// Holds from the next signal on.
fn gives_up(signals: &Signals) -> impl Fn() -> bool {
    let is_interrupted = Cell::new(false);
    move || {
        is_interrupted.set(is_interrupted.get() || signals.is_interrupted_within(Duration::ZERO));
        is_interrupted.get()
    }
}

/// Keeps the viewer up until Ctrl-C, if a person is there to press it.
pub fn linger(viewer: Option<Viewer>, signals: &Signals) {
    // SAFETY: queries with no preconditions.
    let is_in_terminal = unsafe { libc::isatty(2) == 1 && libc::tcgetpgrp(2) == libc::getpgrp() };
    if viewer.is_some() && is_in_terminal {
        say!("the view stays up until Ctrl-C");
        while !signals.is_interrupted_within(Duration::from_secs(60)) {}
    }
}
