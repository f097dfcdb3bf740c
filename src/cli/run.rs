//! `h5shim run`: starts a job under the shim, and stands in for it towards whoever started this process.

mod crew;

use super::signals::{self, Signals, Witness};
use super::watching::{self, LiveOptions, Subject, WatchOptions, Watching};
use crate::engine::Summary;
use crate::hub::{Client, Feed};
use crate::{doctor, launch, say};
use anyhow::{Result, bail};
use crew::{Crew, Role};
use h5shim_feed::config::Config;
use h5shim_feed::identity::Rank;
use h5shim_feed::socket::check_name;
use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

const EXAMPLES: &str = "\
Examples:
  h5shim run --view -- meep ring.ctl
  h5shim run --sink stats:- --only ez -- python sim.py
  h5shim run --sink png:pics --alert nan --stop-on-alert -- mpirun -n 4 ./sim
  srun h5shim run --sink zarr:out --every 10 -- ./sim";

/// How long a rank that has failed keeps that from `mpirun`, which would end the launcher that has the outputs.
const AFTER_FAILURE: Duration = Duration::from_secs(2);
/// How long a launcher whose program has ended waits for those of this machine that have yet to start.
const LATECOMERS: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    /// The job: a program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// The feed's name, for `h5shim attach` [default: a unique one]
    #[arg(long, env = "H5SHIM_FEED", value_parser = check_name)]
    feed: Option<String>,
    /// Call a plugin for each write to a matching dataset
    #[arg(long = "plugin", value_name = "GLOB=LIBRARY")]
    plugins: Vec<OsString>,
    #[command(flatten)]
    watch: WatchOptions,
    #[command(flatten)]
    live: LiveOptions,
}

impl Run {
    /// The value of `H5SHIM_PLUGINS`, once every entry has been found good.
    fn check_plugins(&self) -> Result<OsString> {
        let mut plugins = env::var_os("H5SHIM_PLUGINS").unwrap_or_default();
        self.plugins.iter().for_each(|plugin| plugins.extend(["\n".as_ref(), plugin.as_os_str()]));
        let Config { entries, mut errors, .. } = Config::load(&env::current_dir().unwrap_or_default(), &plugins);
        let mut resolved = OsString::new();
        for entry in entries {
            errors
                .extend(doctor::check_plugin(&entry.library).err().map(|error| format!("{}: {error:#}", entry.origin)));
            // The job may start its program in another folder.
            if entry.origin.starts_with("--plugin") {
                resolved.extend([format!("{}=", entry.pattern).as_ref(), entry.library.as_os_str(), "\n".as_ref()]);
            }
        }
        errors.iter().for_each(|error| say!("{error}"));
        if !errors.is_empty() {
            bail!("the job has not been started");
        }
        Ok(resolved)
    }

    pub fn run(self) -> Result<i32> {
        let (shim, plugins) = (launch::shim_path()?, self.check_plugins()?);
        let signals = Signals::all();
        let rank = Rank::here().filter(|rank| rank.size != Some(1));
        let job = rank.map_or_else(|| format!("run-{}", std::process::id()), |rank| rank.job());
        let name = self.feed.clone().unwrap_or_else(|| job.clone());
        let mut command = Command::new(&self.command[0]);
        let patience = self.watch.engine.patience();
        command.args(&self.command[1..]);
        command.envs(launch::environment(&shim, &name, &job, patience, env::var_os("LD_PRELOAD")));
        command.envs((!plugins.is_empty()).then_some(("H5SHIM_PLUGINS", &plugins)));

        let gives_up = || signals.is_interrupted_within(Duration::ZERO);
        let status = match rank.map(|_| crew::meet(&job, gives_up)).transpose()? {
            None => self.lead(command, &name, None, &signals)?,
            Some(Some(Role::Leader(crew))) => self.lead(command, &name, rank.zip(Some(crew)), &signals)?,
            Some(Some(Role::Follower(follower))) => {
                let (status, _) =
                    start(command).map_or_else(|status| Ok((status, false)), |job| supervise(job, &signals, None))?;
                follower.leave(if status.success() { Duration::ZERO } else { AFTER_FAILURE * 2 });
                status
            }
            Some(None) => ExitStatus::from_raw(libc::SIGTERM),
        };
        Ok(status.code().unwrap_or_else(|| signals::die_by(status.signal().unwrap_or(libc::SIGTERM))))
    }

    /// Runs the job with the sinks: alone, or for all of this machine's ranks.
    fn lead(&self, command: Command, name: &str, ranks: Option<(Rank, Crew)>, signals: &Signals) -> Result<ExitStatus> {
        let rank = ranks.as_ref().map(|(rank, _)| *rank);
        let mut feed = Feed::open(name, &self.watch.hub_options(&self.live))?;
        let watching = self.start_sinks(&feed, name, rank)?;
        let presence = Client::announce_launcher(name)?;
        ranks.iter().try_for_each(|(_, crew)| crew.admit())?;
        let (status, was_signalled) = match start(command) {
            Ok(job) => supervise(job, signals, Some(&watching))?,
            Err(status) => {
                watching.outputs.discard();
                return Ok(status);
            }
        };
        wait_for_launchers(&feed, ranks, status, signals, &watching);

        match watching.finish(&mut feed, signals) {
            Ok((summary, _, viewer)) => {
                drop(presence);
                summary.inspect(|summary| self.explain(summary, rank));
                watching::linger(viewer.filter(|_| !was_signalled && rank.is_none()), signals);
            }
            Err(error) => say!("{error:#}"),
        }
        Ok(status)
    }

    fn start_sinks(&self, feed: &Feed, name: &str, rank: Option<Rank>) -> Result<Watching> {
        if matches!(feed, Feed::Client(_)) {
            watching::check_client(name, &self.watch, &self.live)?;
        }
        let words: Vec<String> = self.command.iter().map(|word| word.to_string_lossy().into()).collect();
        let host = rank.filter(Rank::is_spread).map(|_| host_name());
        let subject =
            Subject { title: &words.join(" "), command: &words, host, memory: feed.memory(), is_replay: false };
        let watching = self.watch.start(&self.live, subject, &|name, wants| feed.subscribe(name, wants))?;
        Ok(Watching { is_rank: rank.is_some(), ..watching })
    }

    /// Says what part of the job the summary covers, and why nothing was seen.
    fn explain(&self, summary: &Summary, rank: Option<Rank>) {
        if let Some(Rank { size, local_size, .. }) = rank.filter(Rank::is_spread) {
            let share = local_size.zip(size).map_or("the".into(), |(here, all)| format!("{here} of the job's {all}"));
            say!("this summary covers {share} ranks, those on {}; each machine has its own outputs", host_name());
        }
        let is_starter = |word: &OsString| {
            let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
            ["mpirun", "mpiexec", "srun"].iter().any(|starter| name.starts_with(starter))
        };
        if summary.writers == 0 {
            say!("nothing was captured: {}", doctor::why_nothing(&self.command));
            if let Some(starter) = self.command.iter().find(|word| is_starter(word)) {
                say!("ranks on other machines are not captured unless `h5shim run` comes after {}", starter.display());
            }
        } else if summary.blocks > 0 {
            // Another process may have asked for them.
        } else if !self.watch.has_sinks() {
            if !self.live.record.is_on() && self.plugins.is_empty() {
                say!("no frames were asked for; --view, --sink and --alert do that");
            }
        } else if summary.unwanted.is_empty() && summary.skipped.is_empty() {
            say!("nothing was captured: the job used HDF5, but wrote no dataset");
        }
    }
}

/// As a part of a file's name.
fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "host".into()).trim().replace('/', "_")
}

/// Fails with the status that a shell would give.
fn start(mut command: Command) -> Result<(Child, Witness), ExitStatus> {
    let witness = Witness::new();
    signals::as_inherited(&mut command).spawn().map(|child| (child, witness)).map_err(|error| {
        say!("cannot start {}: {error}", command.get_program().display());
        ExitStatus::from_raw(if error.kind() == ErrorKind::NotFound { 127 } else { 126 } << 8)
    })
}

/// Passes signals on until the job ends. Returns its status, and whether it was asked to end.
fn supervise(
    (mut child, mut witness): (Child, Witness),
    signals: &Signals,
    watching: Option<&Watching>,
) -> Result<(ExitStatus, bool)> {
    let (mut writers, mut was_signalled) = (Vec::new(), false);
    loop {
        if let Some(status) = child.try_wait()? {
            // A shell that has been ended leaves its simulation running.
            writers.into_iter().filter(|&pid| pid != child.id()).for_each(|pid| signals::send(pid, libc::SIGTERM));
            return Ok((status, was_signalled));
        }
        if let Some(pids) = watching.and_then(|watching| watching.alarm.take_stop()) {
            say!("ending the job with SIGTERM, as --stop-on-alert asks");
            signals::send(child.id(), libc::SIGTERM);
            writers = pids;
        }
        let Some(first) = signals.next(Duration::from_millis(20)).filter(|&signal| signal != libc::SIGCHLD) else {
            continue;
        };
        for (signal, is_ours_alone) in
            witness.sift(first, signals).into_iter().filter(|(signal, _)| *signal != libc::SIGCHLD)
        {
            // SAFETY: queries with no preconditions.
            if is_ours_alone || unsafe { libc::getpgid(child.id() as i32) != libc::getpgrp() } {
                signals::send(child.id(), signal);
            }
            was_signalled |= [libc::SIGTERM, libc::SIGHUP].contains(&signal);
            if signal == libc::SIGTSTP {
                // SAFETY: a plain system call.
                unsafe { libc::raise(libc::SIGSTOP) };
            }
        }
    }
}

/// Keeps the sinks up for this machine's other ranks, started or not, and our hub for other launchers' jobs.
fn wait_for_launchers(
    feed: &Feed,
    ranks: Option<(Rank, Crew)>,
    status: ExitStatus,
    signals: &Signals,
    watching: &Watching,
) {
    let began = Instant::now();
    let is_awaited = |(rank, crew): &(Rank, Crew)| {
        let [ever, now] = crew.followers();
        now > 0 || (ever + 1 < rank.local_size.unwrap_or(1) as usize && began.elapsed() < LATECOMERS)
    };
    while ranks.as_ref().is_some_and(is_awaited) || matches!(feed, Feed::Host(hub) if hub.launchers()[1] > 1) {
        // The other ranks may be waiting for one that has failed, and mpirun ends them only when it hears of that.
        if ranks.is_some() && !status.success() && began.elapsed() > AFTER_FAILURE {
            return say!("this rank has failed, so what the others on this machine write from now on is not captured");
        }
        if signals.is_interrupted_within(Duration::from_millis(10)) {
            return;
        }
        watching.alarm.take_stop().into_iter().flatten().for_each(|pid| signals::send(pid, libc::SIGTERM));
    }
}
