//! One subscription, which follows its job from hub to hub and ends when the job does.

use crate::feed::Connection;
use crate::values::Values;
use crate::{failure, objects, patterns};
use anyhow::{Context, Result};
use h5shim::dispatch::{Next, Subscription};
use h5shim::event::{Event, Pace, Timing, Wants};
use h5shim::feed::filter::Filter;
use h5shim::launch::preloaded_processes;
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::intern;
use pyo3::prelude::*;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// While no writer is connected, the machine's processes are looked through this often, or less if that is slow.
const SEARCH: Duration = Duration::from_millis(100);

/// `h5shim._stream.Request`.
#[derive(FromPyObject)]
pub struct Request {
    fields: Vec<String>,
    only: Vec<String>,
    exclude: Vec<String>,
    frames: bool,
    blocks: bool,
    outlines: bool,
    settle: bool,
    lossless: bool,
    latest: bool,
    follow: bool,
    is_job: bool,
}

impl Request {
    pub fn wants(&self) -> PyResult<Wants> {
        Ok(Wants {
            pace: match (self.lossless, self.latest) {
                (true, _) => Pace::Every,
                (false, true) => Pace::Latest,
                (false, false) => Pace::Skip,
            },
            frames: match (self.frames, self.settle) {
                (false, _) => Timing::Never,
                (true, true) => Timing::Settled,
                (true, false) => Timing::Live,
            },
            prompt: true,
            filter: Filter { only: patterns(&self.only)?, exclude: patterns(&self.exclude)? },
            fields: patterns(&self.fields)?,
            downsampled: self.outlines,
            blocks: self.blocks,
            ..Wants::default()
        })
    }
}

/// A subscription at one hub.
struct Tap {
    // Dropped first: a hub that stops waits for its subscriptions.
    subscription: Box<dyn Subscription>,
    connection: Arc<Connection>,
    writers: usize,
    /// How many launchers had come and gone before.
    earlier_launchers: usize,
    /// The job is over, and what is left of it is on its way.
    is_ending: bool,
}

impl Tap {
    fn new(connection: Arc<Connection>, wants: &Wants) -> Result<Tap> {
        let [ever, now] = connection.launchers().unwrap_or_default();
        let subscription = connection.with(|feed| feed.subscribe("Python", wants.clone()));
        let subscription = subscription.context("the job has ended")??;
        Ok(Tap { subscription, connection, writers: 0, earlier_launchers: ever.saturating_sub(now), is_ending: false })
    }
}

struct State {
    tap: Option<Tap>,
    has_seen_job: bool,
    next_search: Instant,
    /// What was missed at earlier hubs.
    missed: u64,
}

#[pyclass(frozen, module = "h5shim._native")]
pub struct Source {
    request: Request,
    wants: Wants,
    state: Mutex<State>,
    pid: u32,
}

/// A writer connects only at its next HDF5 call, which may be long in coming.
fn has_processes(feed: &str) -> bool {
    preloaded_processes().any(|process| process.feed == feed && process.pid != std::process::id())
}

impl State {
    fn close(&mut self) -> Option<Tap> {
        self.tap.take().inspect(|tap| {
            let missed = tap.subscription.missed();
            self.missed += missed.frames + missed.others;
        })
    }

    /// Ends the subscription if a job was there, and no writer, launcher or preloaded process is left of it.
    fn look_for_job(&mut self) {
        let began = Instant::now();
        let Some(tap) = self.tap.as_mut().filter(|tap| tap.writers == 0 && !tap.is_ending) else { return };
        let Some([ever, now]) = (began >= self.next_search).then(|| tap.connection.launchers()).flatten() else {
            return;
        };
        let is_running = now > 0 || has_processes(&tap.connection.name);
        self.has_seen_job |= is_running || ever > tap.earlier_launchers;
        self.next_search = began + SEARCH.max(20 * began.elapsed());
        if self.has_seen_job && !is_running {
            tap.is_ending = true;
            tap.subscription.end();
        }
    }
}

impl Source {
    pub fn new(connection: Arc<Connection>, request: Request, wants: Wants) -> Result<Source> {
        let tap = Some(Tap::new(connection, &wants)?);
        let mut state = State { tap, has_seen_job: false, next_search: Instant::now(), missed: 0 };
        if !request.is_job && !request.follow {
            state.look_for_job();
        }
        Ok(Source { request, wants, state: Mutex::new(state), pid: std::process::id() })
    }

    /// Gives only the events that Python has a use for, each with its values.
    fn wait(&self, timeout: Duration) -> Result<Option<(Event, Option<Values>)>> {
        let (mut state, began) = (self.state.lock(), Instant::now());
        while let Some(tap) = &mut state.tap {
            match tap.subscription.next(timeout.saturating_sub(began.elapsed())) {
                Next::Event(Event::Writers(writers)) => {
                    tap.writers = writers;
                    state.has_seen_job = true;
                }
                Next::Event(event @ (Event::Frame { .. } | Event::Settled(_))) if self.request.outlines => {
                    return Ok(Some((event, None)));
                }
                Next::Event(event) => {
                    if let Some(values) = Values::of(&event, &tap.connection) {
                        return Ok(Some((event, Some(values))));
                    }
                }
                Next::Timeout => {
                    if !self.request.is_job && !self.request.follow {
                        state.look_for_job();
                    }
                    break;
                }
                Next::End => {
                    let (name, options) = (tap.connection.name.clone(), tap.connection.options.clone());
                    let may_go_on = !tap.is_ending && !self.request.is_job;
                    state.close();
                    if may_go_on && (self.request.follow || !state.has_seen_job || has_processes(&name)) {
                        state.tap = Some(Tap::new(Connection::open(&name, &options)?, &self.wants)?);
                    }
                }
            }
        }
        Ok(None)
    }
}

#[pymethods]
impl Source {
    /// Appends to `inbox` what comes within `seconds`, at most one item. An item that was returned instead would be
    /// lost to a `KeyboardInterrupt`. Returns false at the end.
    fn receive(&self, py: Python, inbox: &Bound<PyAny>, seconds: f64) -> PyResult<bool> {
        if self.pid != std::process::id() {
            return Err(PyRuntimeError::new_err("a watch does not pass through fork; start another in this process"));
        }
        let timeout = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        match py.detach(|| self.wait(timeout).map(|found| found.ok_or_else(|| self.state.lock().tap.is_some()))) {
            Ok(Ok((event, values))) => {
                inbox.call_method1(intern!(py, "append"), (objects::of(py, &event, values)?,)).map(|_| true)
            }
            Ok(Err(is_open)) => Ok(is_open),
            Err(error) => Err(failure(error)),
        }
    }

    #[getter]
    fn has_seen_job(&self, py: Python) -> bool {
        py.detach(|| self.state.lock().has_seen_job)
    }

    #[getter]
    fn missed(&self, py: Python) -> u64 {
        py.detach(|| {
            let state = self.state.lock();
            let missed = state.tap.as_ref().map(|tap| tap.subscription.missed()).unwrap_or_default();
            state.missed + missed.frames + missed.others
        })
    }

    fn close(&self, py: Python) {
        if self.pid == std::process::id() {
            py.detach(|| drop(self.state.lock().close()));
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if self.pid != std::process::id() {
            std::mem::forget(self.state.get_mut().tap.take());
        }
    }
}
