//! `h5shim run`: starts a job under the shim, and stands in for it towards whoever started this process.

use super::signals::{self, Signals, Witness};
use super::watching::{self, LiveOptions, Subject, WatchOptions, Watching};
use crate::engine::Summary;
use crate::hub::{Feed, Hub};
use crate::{doctor, launch, say};
use anyhow::{Result, bail};
use h5shim_feed::config::Config;
use h5shim_feed::identity::Rank;
use h5shim_feed::socket::check_name;
use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

const EXAMPLES: &str = "\
Examples:
  h5shim run --view -- meep ring.ctl
  h5shim run --sink stats:- --only ez -- python sim.py
  h5shim run --sink png:pics --alert nan --stop-on-alert -- mpirun -n 4 ./sim
  srun h5shim run --sink zarr:out --every 10 -- ./sim";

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
        // Under mpirun or srun, the launchers on one machine meet on one feed.
        let rank = Rank::here().filter(|rank| rank.size != Some(1));
        let job = rank.map_or_else(|| format!("run-{}", std::process::id()), |rank| rank.job());
        let name = self.feed.clone().unwrap_or_else(|| job.clone());
        let mut feed = Feed::open(&name, &self.watch.hub_options(&self.live))?;
        let words: Vec<String> = self.command.iter().map(|word| word.to_string_lossy().into()).collect();
        let watching = match &feed {
            Feed::Client(client) if rank.is_some() && self.feed.is_none() => client.stay().map(|()| None)?,
            _ => Some(self.start_sinks(&feed, &name, &words, rank)?),
        };

        let mut witness = Witness::new();
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(launch::environment(
            &shim,
            &name,
            &job,
            self.watch.engine.patience(),
            env::var_os("LD_PRELOAD"),
        ));
        command.envs((!plugins.is_empty()).then_some(("H5SHIM_PLUGINS", &plugins)));
        let mut child = match signals::as_inherited(&mut command).spawn() {
            Ok(child) => child,
            Err(error) => {
                watching.inspect(|watching| watching.outputs.discard());
                say!("cannot start {}: {error}", words[0]);
                return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
            }
        };
        let (status, was_signalled) = supervise(&mut child, &signals, &mut witness, watching.as_ref())?;
        drop(witness);

        if let Feed::Host(hub) = &feed {
            wait_for_launchers(hub, rank.filter(|_| self.feed.is_none()), status, &signals, watching.as_ref());
        }
        if let Some(watching) = watching {
            let is_capturing = self.watch.has_sinks();
            match watching.finish(&mut feed, &signals) {
                Ok((summary, _, viewer)) => {
                    summary.inspect(|summary| explain(summary, is_capturing, &self.command));
                    watching::linger(viewer.filter(|_| !was_signalled && rank.is_none()), &signals);
                }
                Err(error) => say!("{error:#}"),
            }
        }
        Ok(status.code().unwrap_or_else(|| signals::die_by(status.signal().unwrap_or(libc::SIGTERM))))
    }

    fn start_sinks(&self, feed: &Feed, name: &str, words: &[String], rank: Option<Rank>) -> Result<Watching> {
        if let Feed::Client(client) = feed {
            watching::check_client(name, &self.watch, &self.live)?;
            client.stay()?;
        }
        let is_spread = rank.is_some_and(|rank| rank.is_spread());
        let host = is_spread.then(|| std::fs::read_to_string("/proc/sys/kernel/hostname")).transpose()?;
        let host = host.map(|host| host.trim().replace('/', "_"));
        let subject = Subject { title: &words.join(" "), command: words, host, memory: feed.memory() };
        self.watch.start(&self.live, subject, &|name, wants| feed.subscribe(name, wants))
    }
}

/// Passes signals on until the job ends. Returns its status, and whether it was asked to end.
fn supervise(
    child: &mut Child,
    signals: &Signals,
    witness: &mut Witness,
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

/// Keeps the hub up for the other launchers' jobs, and for those of this machine's ranks that have yet to come.
fn wait_for_launchers(
    hub: &Hub,
    rank: Option<Rank>,
    status: ExitStatus,
    signals: &Signals,
    watching: Option<&Watching>,
) {
    let (began, expected) = (Instant::now(), rank.and_then(|rank| rank.local_size).unwrap_or(1) as usize);
    loop {
        let [ever, now] = hub.launchers();
        let is_awaited = now > 0 || (ever + 1 < expected && began.elapsed() < Duration::from_secs(10));
        // The other ranks may be waiting for one that has failed, and mpirun ends them only when it hears of that.
        let is_failing = rank.is_some() && !status.success() && began.elapsed() > Duration::from_secs(2);
        if !is_awaited || is_failing || signals.is_interrupted_within(Duration::from_millis(10)) {
            return;
        }
        watching
            .and_then(|watching| watching.alarm.take_stop())
            .into_iter()
            .flatten()
            .for_each(|pid| signals::send(pid, libc::SIGTERM));
    }
}

/// Says why nothing was seen.
fn explain(summary: &Summary, is_capturing: bool, command: &[OsString]) {
    if summary.writers == 0 {
        say!("nothing was captured: {}", doctor::why_nothing(command));
    } else if !is_capturing {
        say!("no frames were asked for; --view, --sink and --alert do that");
    } else if summary.blocks == 0 && summary.unwanted.is_empty() && summary.skipped.is_empty() {
        say!("nothing was captured: the job used HDF5, but wrote no dataset");
    }
}
