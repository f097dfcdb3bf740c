//! The hub: it owns a feed on this machine, takes what writers send, and serves sinks here and in other processes.

mod client;
mod pump;
mod serve;
mod wire;

pub use client::{Client, list_feeds};

use crate::dispatch::{Dispatch, Local, Queue, Subscription};
use crate::engine::{Engine, EngineOptions, Status, Summary};
use crate::event::Wants;
use anyhow::{Context, Result, anyhow};
use crossbeam_channel::Sender;
use h5shim_feed::board::Board;
use h5shim_feed::filter::Pattern;
use h5shim_feed::pool::Pool;
use h5shim_feed::ring::Consumer;
use h5shim_feed::socket;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// What other threads ask of the hub's.
enum Control {
    Join(u32, Consumer),
    Status(Sender<Status>),
    /// The sender is dropped when all that was sent so far has gone out.
    Flush(Sender<()>),
    Stop,
}

/// What a hub is started with.
#[derive(Clone, Debug, Default)]
pub struct HubOptions {
    pub engine: EngineOptions,
    pub divert: Vec<Pattern>,
    /// The user's globs, each with its option, for a warning if one matches nothing.
    pub globs: Vec<(&'static str, Pattern)>,
}

/// What the hub's threads share.
struct Shared {
    board: Arc<Board>,
    board_file: File,
    /// The writers' pool, and that of the frames.
    pools: Vec<(Arc<Pool>, File)>,
    dispatch: Arc<Dispatch>,
    control: Sender<Control>,
    listener: UnixListener,
    memory: u64,
    last_writer: AtomicU32,
    /// How many other launchers have ever joined, and how many are here now.
    launchers: [AtomicUsize; 2],
}

impl Shared {
    fn ask(&self, control: Control) {
        // After the end there is nobody to ask, and the reply's sender is dropped.
        let _ = self.control.send(control);
        self.board.wake();
    }

    fn subscribe(self: &Arc<Shared>, name: &str, wants: Wants) -> Result<Local> {
        let (mut local, shared) = (self.dispatch.subscribe(name, wants)?, Arc::downgrade(self));
        local.before_end = Some(Box::new(move || {
            let (done, wait) = crossbeam_channel::bounded(0);
            shared.upgrade().inspect(|shared| shared.ask(Control::Flush(done)));
            let _ = wait.recv();
        }));
        Ok(local)
    }
}

/// A running hub. Dropping it detaches from the writers.
pub struct Hub {
    shared: Arc<Shared>,
    threads: Option<(JoinHandle<Summary>, JoinHandle<()>)>,
}

impl Hub {
    /// `None` if the feed has a hub already.
    pub fn host(feed: &str, options: &HubOptions) -> Result<Option<Hub>> {
        let listener = match socket::listen(feed) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Ok(None),
            listener => listener.with_context(|| format!("cannot make the feed '{feed}'"))?,
        };
        let (board, board_file) = Board::create().context("cannot make shared memory")?;
        let (board, memory) = (Arc::new(board), options.engine.memory());
        board.patience_ms.store(options.engine.patience().as_millis() as u64, Relaxed);
        let pools =
            (0..2).map(|_| Pool::create(memory as usize)).collect::<Result<Vec<_>, _>>().unwrap_or_else(|error| {
                crate::say!(
                    "no memory for a pool of {} ({error}); going on without, more slowly",
                    bytesize::ByteSize(memory)
                );
                Vec::new()
            });
        let dispatch = Dispatch::new(&options.engine, board.clone(), options.divert.clone())?;
        let pool = |n: usize| pools.get(n).map(|(pool, _)| pool.clone());
        let engine = Engine::new(&options.engine, dispatch.clone(), pool(1), options.globs.clone());
        let (control, requests) = crossbeam_channel::unbounded();
        let pump = pump::Pump::new(engine, board.clone(), pool(0), requests);
        let (last_writer, launchers) = Default::default();
        let shared =
            Arc::new(Shared { board, board_file, pools, dispatch, control, listener, memory, last_writer, launchers });

        let (alive, is_alive) = crossbeam_channel::bounded::<()>(0);
        let board = shared.board.clone();
        let pump = thread::Builder::new().name("hub".into()).spawn(move || {
            board.come_alive();
            drop(alive);
            pump.run()
        })?;
        let _ = is_alive.recv();
        let theirs = shared.clone();
        let acceptor = thread::Builder::new().name("accept".into()).spawn(move || serve::accept(&theirs))?;
        Ok(Some(Hub { shared, threads: Some((pump, acceptor)) }))
    }

    /// How many other launchers have ever joined, and how many are here now.
    pub fn launchers(&self) -> [usize; 2] {
        [0, 1].map(|n| self.shared.launchers[n].load(Relaxed))
    }

    /// Takes what writers have sent, sends out what is unfinished, and ends every subscription.
    pub fn stop(&mut self) -> Result<Summary> {
        let (pump, acceptor) = self.threads.take().context("the hub has stopped already")?;
        // SAFETY: a call on our own socket. It ends `accept`, even if a forked child has the socket too.
        unsafe { libc::shutdown(self.shared.listener.as_raw_fd(), libc::SHUT_RDWR) };
        let _ = acceptor.join();
        self.shared.ask(Control::Stop);
        pump.join().map_err(|_| anyhow!("the hub failed"))
    }

    /// See [`Dispatch::wait_for_sinks`].
    pub fn wait_for_sinks(&self, gives_up: &dyn Fn() -> bool) -> Vec<Arc<Queue>> {
        self.shared.dispatch.wait_for_sinks(gives_up)
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// A feed that this process has the hub of, or has joined.
pub enum Feed {
    Host(Hub),
    Client(Client),
}

impl Feed {
    /// Joins a feed's hub, or hosts one if there is none. A hub that exists keeps its own options.
    pub fn open(feed: &str, options: &HubOptions) -> Result<Feed> {
        // A hub may be just starting or just ending.
        for _ in 0..200 {
            if let Some(hub) = Hub::host(feed, options)? {
                return Ok(Feed::Host(hub));
            }
            if let Some(client) = Client::join(feed)? {
                return Ok(Feed::Client(client));
            }
            thread::sleep(Duration::from_millis(25));
        }
        Err(anyhow!("the feed '{feed}' is taken, but no hub answers there; choose another with --feed"))
    }

    /// `name` is what messages call the sink.
    pub fn subscribe(&self, name: &str, wants: Wants) -> Result<Box<dyn Subscription>> {
        Ok(match self {
            Feed::Host(hub) => Box::new(hub.shared.subscribe(name, wants)?),
            Feed::Client(client) => client.subscribe(name, wants)?,
        })
    }

    /// The hub's `--memory`.
    pub fn memory(&self) -> u64 {
        match self {
            Feed::Host(hub) => hub.shared.memory,
            Feed::Client(client) => client.memory(),
        }
    }
}
