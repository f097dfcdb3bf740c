//! The process's connection to the hub, which may start late, leave and come back.

use crate::api::{COPIES, Library};
use crate::hooks::HOOKS;
use crate::lock::Lock;
use crate::mode;
use crate::tables::{File, TABLES};
use h5shim_feed::arch;
use h5shim_feed::call::{Call, Function};
use h5shim_feed::filter::Demand;
use h5shim_feed::identity::{self, Rank};
use h5shim_feed::record::{Place, Process, Record};
use h5shim_feed::ring::Plain;
use h5shim_feed::socket::{self, Role};
use h5shim_feed::writer::{Unsent, Writer};
use rustc_hash::FxHashSet;
use std::io::ErrorKind;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, fs};

/// How often to look for a hub, in ticks: about 10 ms. A look that finds none costs about 5 µs.
const RETRY: u64 = 1 << 25;
/// The most files and objects that are remembered as known to the hub.
const MOST_KNOWN: usize = 4096;

/// A greeting that the hub has yet to answer. The program may close the descriptor and reuse its number, so it is
/// used only while it is still the same socket.
struct Greeting {
    socket: ManuallyDrop<UnixStream>,
    inode: u64,
}

fn inode(socket: &UnixStream) -> Option<u64> {
    // SAFETY: zeros are a valid `stat`, which the kernel fills.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(socket.as_raw_fd(), &mut status) == 0 && status.st_mode & libc::S_IFMT == libc::S_IFSOCK)
            .then_some(status.st_ino)
    }
}

impl Greeting {
    fn is_ours(&self) -> bool {
        inode(&self.socket) == Some(self.inode)
    }
}

impl Drop for Greeting {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: dropped once, here.
            unsafe { ManuallyDrop::drop(&mut self.socket) };
        }
    }
}

pub struct Connection {
    pub writer: Writer,
    pub demand: Demand,
    edition: u32,
    /// The objects whose attributes the hub has, and, with an empty path, the files of which it has all.
    known: FxHashSet<Place>,
    named: [bool; COPIES],
    is_behind: bool,
}

struct State {
    greeting: Option<Greeting>,
    connection: Option<Box<Connection>>,
}

static STATE: Lock<State> = Lock::new(State { greeting: None, connection: None });
/// The tick of the last [`poll`].
static POLLED: AtomicU64 = AtomicU64::new(0);
static EPOCH: AtomicU64 = AtomicU64::new(1);

/// Changes whenever the hub may not know what it was told before, or wants something else.
#[inline]
pub fn epoch() -> u64 {
    EPOCH.load(Relaxed)
}

/// Whether it is time to [`poll`]. While calls are recorded, sending each one does that work.
#[inline(always)]
pub fn is_due() -> bool {
    !mode::any(mode::CALLS) && arch::ticks().abs_diff(POLLED.load(Relaxed)) >= RETRY
}

/// Looks for a hub, or for a change in the one that there is.
pub fn poll() {
    let mut state = STATE.lock();
    state.refresh();
    if state.connection.is_none() {
        match state.connect() {
            Ok(()) => state.refresh(),
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::WouldBlock) => {}
            Err(error) => log_once!(warn, feed, "cannot use the feed '{}': {error}", identity::feed()),
        }
    }
    POLLED.store(arch::ticks(), Relaxed);
}

fn process() -> Process {
    let rank = Rank::here();
    let job = env::var("H5SHIM_JOB").ok().or(rank.map(|rank| rank.job()));
    let command = fs::read("/proc/self/cmdline").unwrap_or_default();
    let words = command[..command.len().min(4096)].split(|&b| b == 0).filter(|word| !word.is_empty());
    Process {
        pid: std::process::id(),
        job: job.unwrap_or_else(|| format!("process-{}", crate::origin().pid)),
        rank: rank.map(|rank| rank.rank),
        ranks: rank.and_then(|rank| rank.size),
        command: words.map(h5shim_feed::text).collect(),
        folder: h5shim_feed::text(crate::origin().folder.as_os_str().as_encoded_bytes()),
        functions: HOOKS.iter().map(|hook| Function { name: hook.name.into(), action: hook.action }).collect(),
    }
}

impl State {
    fn connect(&mut self) -> std::io::Result<()> {
        let (greeting, patience) = match self.greeting.take().filter(Greeting::is_ours) {
            Some(greeting) => (greeting, Duration::ZERO),
            None => {
                let socket = socket::connect(&identity::feed(), Role::Writer)?;
                let patience = env::var("H5SHIM_PATIENCE")
                    .ok()
                    .and_then(|seconds| Duration::try_from_secs_f64(seconds.parse().ok()?).ok());
                (
                    Greeting { inode: inode(&socket).unwrap_or(0), socket: ManuallyDrop::new(socket) },
                    patience.unwrap_or(Duration::from_secs(2)),
                )
            }
        };
        if !socket::wait_readable(&*greeting.socket, patience) {
            log_once!(
                warn,
                feed,
                "the hub does not answer; the program goes on, and its writes are not sent until it does"
            );
            self.greeting = Some(greeting);
            return Ok(());
        }
        let mut writer = match Writer::accept(&greeting.socket) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                return Ok(());
            }
            writer => writer?,
        };
        if writer.send(&Record::Hello(Box::new(process()))).is_ok() {
            log!(trace, feed, "connected to the feed '{}'", identity::feed());
            let (demand, known) = Default::default();
            self.connection = Some(Box::new(Connection {
                writer,
                demand,
                edition: 1,
                known,
                named: [false; COPIES],
                is_behind: false,
            }));
        }
        Ok(())
    }

    /// Follows the hub's going, and changes in its demand.
    #[inline(always)]
    fn refresh(&mut self) {
        let Some(connection) = &mut self.connection else { return };
        if !connection.writer.board().is_open() {
            self.disconnect();
        } else if connection.writer.board().edition() != connection.edition {
            connection.read_demand();
        }
    }

    #[cold]
    fn disconnect(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        match connection.writer.board().closed.load(Relaxed) {
            0 if !mode::any(mode::BROKEN) => log!(warn, feed, "the hub has died; the program goes on without it"),
            _ => log!(trace, feed, "the hub has left"),
        }
        connection.adopt(Demand::default());
    }
}

impl Connection {
    #[cold]
    fn read_demand(&mut self) {
        if let Ok((demand, edition)) = self.writer.demand() {
            self.edition = edition;
            self.adopt(demand);
        }
    }

    #[cold]
    fn adopt(&mut self, demand: Demand) {
        log!(trace, feed, "the hub wants {demand:?}");
        if !mode::any(mode::SPACES) {
            TABLES.lock().forget_shapes();
        }
        self.start_afresh();
        mode::set(mode::STREAM, !demand.filters.is_empty());
        mode::set(mode::CALLS, demand.calls);
        if !demand.divert.is_empty() {
            mode::set(mode::DIVERT, true);
        }
        self.demand = demand;
    }

    #[cold]
    fn start_afresh(&mut self) {
        EPOCH.fetch_add(1, Relaxed);
        self.known.clear();
    }

    /// Notes that the hub has the attributes of an object. Returns whether it had them already.
    pub fn mark_known(&mut self, place: &Place) -> bool {
        if self.known.len() >= MOST_KNOWN {
            self.known.clear();
        }
        self.known.contains(&Place { file: place.file.clone(), path: Arc::default() })
            || !self.known.insert(place.clone())
    }

    /// Notes how a send went.
    #[inline(always)]
    fn note<T>(&mut self, result: Result<T, Unsent>) -> Option<T> {
        if matches!(result, Err(Unsent::Stalled)) {
            self.fall_behind();
        }
        result.ok()
    }

    #[cold]
    fn fall_behind(&mut self) {
        log_once!(warn, feed, "the hub makes no progress; the program goes on, and what it cannot send is counted");
        self.is_behind = true;
    }
}

/// Runs `work` on the connection, if there is one, under its lock. `work` must not call HDF5.
#[inline(always)]
pub fn with<T>(work: impl FnOnce(&mut Connection) -> Result<T, Unsent>) -> Option<T> {
    let mut state = STATE.lock();
    state.refresh();
    let connection = state.connection.as_mut()?;
    if connection.is_behind && !connection.writer.is_stalled() {
        // Descriptions and attributes may be among what was lost.
        connection.is_behind = false;
        connection.start_afresh();
    }
    let result = work(connection);
    connection.note(result)
}

/// Returns whether it was sent.
pub fn send(record: &Record) -> bool {
    with(|connection| connection.writer.send(record)).is_some()
}

#[inline(always)]
pub fn send_call(call: &Call) {
    with(
        #[inline(always)]
        |connection| connection.writer.send_plain(Plain::Call(call)),
    );
}

/// Nothing will refer to an object's id again.
pub fn forget(id: u64) {
    with(|connection| connection.writer.send_plain(Plain::Forget(id)));
}

pub fn count_lost_write() {
    with(|connection| Ok(connection.writer.counters().lost_writes.fetch_add(1, Relaxed)));
}

/// Tells the hub which HDF5 is in use, once.
pub fn name_library(library: &Library) {
    if mode::any(mode::STREAM | mode::CALLS) {
        let record = Record::Library { version: library.version(), parallel: library.is_parallel() };
        with(|connection| match std::mem::replace(&mut connection.named[library.place], true) {
            true => Ok(()),
            false => connection.writer.send(&record),
        });
    }
}

pub fn file_created(file: &File) {
    if mode::any(mode::STREAM) {
        with(|connection| {
            connection.writer.send(&Record::Created { file: file.name.clone(), shared: file.shared })?;
            Ok(connection.mark_known(&Place { file: file.name.clone(), path: Arc::default() }))
        });
    }
}

/// Leaves the feed after a fault, and lets the hub count it.
pub fn leave() {
    let place = Place { file: Arc::default(), path: "every later write".into() };
    send(&Record::Skipped { place, reason: "the shim had a fault".into() });
    STATE.lock().disconnect();
}

/// In a forked child, which has none of the parent's shared memory and connects for itself.
///
/// # Safety
/// No other thread exists.
pub unsafe fn reset() {
    // SAFETY: the caller's promise. The old state is not dropped: it may be half changed, and its mappings are gone.
    unsafe { STATE.break_open().write(State { greeting: None, connection: None }) };
    mode::set(mode::STREAM | mode::CALLS, false);
    EPOCH.fetch_add(1, Relaxed);
    POLLED.store(0, Relaxed);
}
