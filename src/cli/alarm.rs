//! Acts on alerts: prints them, runs `--on-alert`, and asks for the job to be stopped.

use super::signals;
use crate::engine::{Rule, counted};
use crate::event::{Alert, Event, Timing, Wants};
use crate::say;
use crate::sinks::Sink;
use anyhow::Result;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ffi::OsString;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A rule that holds step after step is printed this many times for a field, and then counted.
const MOST_IN_A_ROW: u32 = 10;
/// The most commands that wait for their turn.
const MOST_WAITING: usize = 100;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Alerts")]
pub struct AlertOptions {
    /// Say when a rule holds: nan, 'ez:max>1e6', 'min<0', 'growth>1e6' or 'silent>10m'
    #[arg(long = "alert", value_name = "RULE")]
    pub rules: Vec<Rule>,
    /// Run a shell command when a rule starts to hold; the details are in its H5SHIM_ALERT_* variables
    #[arg(long, value_name = "COMMAND", requires = "rules")]
    on_alert: Option<OsString>,
    /// End the job with SIGTERM at the first alert
    #[arg(long, requires = "rules")]
    stop_on_alert: bool,
}

#[derive(Default)]
struct State {
    count: u64,
    /// The writers of the job that is to be stopped, until somebody takes the request.
    stop: Option<Vec<u32>>,
}

/// What the alerts have come to, for the command's own thread.
#[derive(Clone, Default)]
pub struct Alarm(Arc<Mutex<State>>);

impl Alarm {
    /// The job's writers, if it is to be stopped.
    pub fn take_stop(&self) -> Option<Vec<u32>> {
        self.0.lock().stop.take()
    }

    pub fn summarise(&self) {
        let count = self.0.lock().count;
        if count > 0 {
            say!("{} in all", counted(count, "alert"));
        }
    }
}

struct AlertSink {
    options: AlertOptions,
    alarm: Alarm,
    patience: Duration,
    in_a_row: FxHashMap<(String, Option<String>), u32>,
    /// Commands run one at a time, in order, and hold nothing else up.
    running: Option<Child>,
    waiting: VecDeque<Arc<Alert>>,
}

impl AlertOptions {
    pub fn open(&self, alarm: &Alarm, patience: Duration) -> Option<Box<dyn Sink>> {
        let (in_a_row, running, waiting) = Default::default();
        let sink = AlertSink { options: self.clone(), alarm: alarm.clone(), patience, in_a_row, running, waiting };
        (!self.rules.is_empty()).then(|| Box::new(sink) as Box<dyn Sink>)
    }
}

/// Names come from the job's files, so they reach the command only through its environment.
fn spawn(command: &OsString, alert: &Alert) -> std::io::Result<Child> {
    let index = alert.index.as_ref().map(|index| index.iter().map(u64::to_string).collect::<Vec<_>>().join(","));
    let details = [
        ("", Some(alert.message.clone())),
        ("_RULE", Some(alert.rule.clone())),
        ("_FIELD", alert.field.clone()),
        ("_STEP", alert.step.map(|step| step.to_string())),
        ("_FILE", alert.place.as_ref().map(|place| place.file.to_string())),
        ("_PATH", alert.place.as_ref().map(|place| place.path.to_string())),
        ("_INDEX", index),
        ("_VALUE", alert.value.map(|value| format!("{value:e}"))),
    ];
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).stdin(Stdio::null()).stdout(std::io::stderr());
    shell.envs(details.map(|(name, value)| (format!("H5SHIM_ALERT{name}"), value.unwrap_or_default())));
    signals::as_inherited(&mut shell).spawn()
}

impl Sink for AlertSink {
    fn wants(&self) -> Wants {
        Wants {
            frames: Timing::Never,
            alerts: self.options.rules.iter().map(|rule| rule.text.clone()).collect(),
            ..Wants::default()
        }
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        let Event::Alert(alert) = event else { return Ok(()) };
        if !self.options.rules.iter().any(|rule| rule.text == alert.rule) {
            return Ok(());
        }
        let in_a_row = self.in_a_row.entry((alert.rule.clone(), alert.field.clone())).or_default();
        *in_a_row = if alert.is_new { 1 } else { in_a_row.saturating_add(1) };
        if *in_a_row <= MOST_IN_A_ROW {
            say!(
                "{}{}",
                alert.message,
                if *in_a_row == MOST_IN_A_ROW { " (further steps in a row are only counted)" } else { "" }
            );
        }
        if alert.is_new && self.options.on_alert.is_some() && self.waiting.len() < MOST_WAITING {
            self.waiting.push_back(alert.clone());
        }
        let mut state = self.alarm.0.lock();
        state.count += 1;
        if self.options.stop_on_alert && state.count == 1 {
            state.stop = Some(alert.pids.clone());
        }
        drop(state);
        self.idle()
    }

    fn idle(&mut self) -> Result<()> {
        if let Some(status) = self.running.as_mut().map(Child::try_wait).transpose()?.flatten() {
            self.running = None;
            if !status.success() {
                say!("the --on-alert command failed ({status})");
            }
        }
        if let (None, Some(command)) = (&self.running, &self.options.on_alert)
            && let Some(alert) = self.waiting.pop_front()
        {
            self.running =
                spawn(command, &alert).inspect_err(|error| say!("cannot run the --on-alert command: {error}")).ok();
        }
        Ok(())
    }

    fn finish(&mut self, progress: &dyn Fn()) -> Result<()> {
        let began = Instant::now();
        while self.running.is_some() || !self.waiting.is_empty() {
            anyhow::ensure!(
                began.elapsed() < self.patience,
                "the --on-alert command is still running, and is left to itself"
            );
            self.idle()?;
            progress();
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}
