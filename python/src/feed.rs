//! A feed that this process hosts or has joined. All watches of one name share it.

use crate::source::{Request, Source};
use crate::{failure, patterns};
use anyhow::Result;
use clap::Parser;
use h5shim::engine::EngineOptions;
use h5shim::feed::socket::check_name;
use h5shim::hub::{self, Client, HubOptions};
use h5shim::launch;
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long a hub that is let go waits for the sinks of other processes.
const FAREWELL: Duration = Duration::from_secs(2);

static OPEN: Mutex<Vec<Weak<Connection>>> = Mutex::new(Vec::new());

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Words {
    #[command(flatten)]
    engine: EngineOptions,
}

pub struct Connection {
    pub name: String,
    pub options: HubOptions,
    pub memory: u64,
    /// The bytes of our own hub's pools that Python holds. Another process's hub counts what it lends.
    pub held: Option<Arc<AtomicUsize>>,
    /// `None` while its hub is stopping.
    feed: Mutex<Option<hub::Feed>>,
    pid: u32,
}

impl Connection {
    pub fn open(name: &str, options: &HubOptions) -> Result<Arc<Connection>> {
        let mut open = OPEN.lock();
        open.retain(|connection| connection.strong_count() > 0);
        let is_usable = |known: &Arc<Connection>| known.name == name && known.is_ours() && known.launchers().is_some();
        if let Some(known) = open.iter().filter_map(Weak::upgrade).find(is_usable) {
            return Ok(known);
        }
        let feed = hub::Feed::open(name, options)?;
        let connection = Arc::new(Connection {
            name: name.into(),
            options: options.clone(),
            memory: feed.memory(),
            held: matches!(feed, hub::Feed::Host(_)).then(Arc::default),
            feed: Mutex::new(Some(feed)),
            pid: process::id(),
        });
        open.push(Arc::downgrade(&connection));
        Ok(connection)
    }

    /// A forked child has neither the hub's threads nor its memory.
    pub fn is_ours(&self) -> bool {
        self.pid == process::id()
    }

    /// `None` if the hub has gone.
    pub fn with<T>(&self, work: impl FnOnce(&hub::Feed) -> T) -> Option<T> {
        self.feed.lock().as_ref().map(work)
    }

    /// How many launchers have ever joined the hub, and how many are there now. `None` if it has gone.
    pub fn launchers(&self) -> Option<[usize; 2]> {
        self.with(|feed| match feed {
            hub::Feed::Host(hub) => Some(hub.launchers()),
            hub::Feed::Client(client) => client.launchers().ok(),
        })?
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let feed = self.feed.get_mut().take();
        if !self.is_ours() {
            std::mem::forget(feed);
        } else if let Some(hub::Feed::Host(mut hub)) = feed {
            let (_, began) = (hub.stop(), Instant::now());
            hub.wait_for_sinks(&|| began.elapsed() > FAREWELL);
        }
    }
}

#[pyclass(frozen, module = "h5shim._native")]
pub struct Feed {
    connection: Arc<Connection>,
    /// Tells watchers that a job is running.
    presence: Mutex<Option<Client>>,
}

#[pymethods]
impl Feed {
    #[new]
    fn new(py: Python, name: Option<&str>, options: Vec<String>, divert: Vec<String>) -> PyResult<Feed> {
        let name = name.map_or_else(h5shim::feed::identity::feed, String::from);
        check_name(&name).map_err(PyValueError::new_err)?;
        let first_line =
            |error: clap::Error| error.to_string().lines().next().unwrap_or_default().replace("error: ", "");
        let engine = Words::try_parse_from(options).map_err(first_line).map_err(PyValueError::new_err)?.engine;
        let options = HubOptions { engine, divert: patterns(&divert)?, globs: Vec::new() };
        let connection = py.detach(|| Connection::open(&name, &options)).map_err(failure)?;
        Ok(Feed { connection, presence: Mutex::default() })
    }

    #[getter]
    fn name(&self) -> &str {
        &self.connection.name
    }

    #[getter]
    fn memory(&self) -> u64 {
        self.connection.memory
    }

    /// Whether the hub is in this process, and nothing else here uses it.
    #[getter]
    fn is_new(&self) -> bool {
        self.connection.held.is_some() && Arc::strong_count(&self.connection) == 1
    }

    fn subscribe(&self, py: Python, request: Request) -> PyResult<Source> {
        let wants = request.wants()?;
        py.detach(|| Source::new(self.connection.clone(), request, wants)).map_err(failure)
    }

    /// Says that a job starts, and gives the variables to set for it.
    fn begin_job(&self, shim: PathBuf, preloaded: Option<OsString>) -> PyResult<Vec<(&'static str, OsString)>> {
        let Connection { name, options, .. } = &*self.connection;
        *self.presence.lock() = Some(Client::announce_launcher(name).map_err(failure)?);
        Ok(launch::environment(&shim, name, name, options.engine.patience(), preloaded))
    }

    /// Stops the hub, which ends every source after its last frame. Gives the summary, those of its lines that
    /// tell of gaps, and how many writers came.
    fn end_job(&self, py: Python) -> PyResult<(Vec<String>, Vec<String>, u64)> {
        py.detach(|| {
            OPEN.lock().retain(|known| known.as_ptr() != Arc::as_ptr(&self.connection));
            let feed = self.connection.feed.lock().take();
            let Some(hub::Feed::Host(mut hub)) = feed else { return Ok(Default::default()) };
            let summary = hub.stop().map_err(failure)?;
            *self.presence.lock() = None;
            // The last user of the connection waits for the sinks of other processes.
            *self.connection.feed.lock() = Some(hub::Feed::Host(hub));
            Ok((summary.lines(), summary.gaps(), summary.writers))
        })
    }
}
