//! The board: one small piece of shared memory on which the hub and all its writers see each other's state.

use crate::filter::Demand;
use crate::shm::{self, Mapping};
use std::cell::UnsafeCell;
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, fence};
use std::time::{Duration, Instant};

/// The most that a [`Demand`] may take, encoded.
const DEMAND: usize = 1 << 20;

/// The states of the hub's bell.
const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;
const RUNG: u32 = 2;

/// Keeps a value that changes often on a cache line of its own.
#[repr(C, align(64))]
pub struct Line<T>(pub T);

/// The board's contents. Any writer can scribble here, so the hub's safety rests on none of it.
#[repr(C)]
pub struct Fields {
    /// Numbers records across writers, so that the hub can take them in the order in which they happened.
    pub sequence: Line<AtomicU64>,
    /// Grows whenever the hub, or a sink that it waits for, gets something done.
    pub progress: Line<AtomicU64>,
    /// How many events the sinks that take every frame have yet to finish.
    pub backlog: Line<AtomicU64>,
    bell: Line<AtomicU32>,
    /// A robust mutex that a thread of the hub holds: the kernel marks it when that thread ends.
    life: UnsafeCell<libc::pthread_mutex_t>,
    /// The hub has stopped taking records, on purpose.
    pub closed: AtomicU32,
    /// Set by a writer that waits for the pool, so that the hub lets go of what it can.
    pub crowded: AtomicU32,
    pub patience_ms: AtomicU64,
    /// Odd while the demand changes.
    edition: AtomicU32,
    demand_len: AtomicU32,
    demand: [AtomicU8; DEMAND],
}

/// One process's view of the board.
#[derive(Debug)]
pub struct Board(Mapping);

impl Deref for Board {
    type Target = Fields;

    #[inline]
    fn deref(&self) -> &Fields {
        // SAFETY: the mapping is large enough and aligned, and any bits are valid for its fields.
        unsafe { &*self.0.at(0..0).cast() }
    }
}

impl Board {
    pub fn create() -> io::Result<(Board, File)> {
        let file = shm::create(c"h5shim-board", size_of::<Fields>())?;
        Ok((Board::open(&file)?, file))
    }

    pub fn open(file: &File) -> io::Result<Board> {
        Mapping::new(file, size_of::<Fields>()).map(Board)
    }

    /// Shows the hub as alive until the calling thread ends. The board must stay mapped until then.
    pub fn come_alive(&self) {
        // SAFETY: no writer has the board yet. The mutex is never unlocked, so glibc never follows the list
        // pointers in it, which a writer could have changed.
        unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes);
            libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.life.get(), &attributes);
            libc::pthread_mutex_lock(self.life.get());
        }
    }

    /// Whether the hub lives and takes records. It costs no system call.
    #[inline]
    pub fn is_open(&self) -> bool {
        const OWNER: u32 = 0x3fff_ffff;
        // SAFETY: glibc's mutex starts with its futex word, from which the kernel clears a dead owner.
        let word = unsafe { AtomicU32::from_ptr(self.life.get().cast()) };
        word.load(Relaxed) & OWNER != 0 && self.closed.load(Relaxed) == 0
    }

    /// Changes whenever the demand does.
    #[inline]
    pub fn edition(&self) -> u32 {
        self.edition.load(Acquire)
    }

    pub fn post(&self, demand: &Demand) -> io::Result<()> {
        let bytes = postcard::to_stdvec(demand).map_err(io::Error::other)?;
        if bytes.len() > DEMAND {
            return Err(io::Error::other("the globs take more than 1 MiB; use fewer"));
        }
        self.edition.fetch_add(1, SeqCst);
        self.demand_len.store(bytes.len() as u32, Relaxed);
        self.demand.iter().zip(bytes).for_each(|(to, byte)| to.store(byte, Relaxed));
        self.edition.fetch_add(1, Release);
        Ok(())
    }

    /// The demand and its edition, unless the hub is changing it.
    pub fn demand(&self) -> Option<(Demand, u32)> {
        let edition = self.edition();
        let bytes = self.demand.get(..self.demand_len.load(Relaxed) as usize)?;
        let bytes: Vec<u8> = bytes.iter().map(|byte| byte.load(Relaxed)).collect();
        fence(Acquire);
        let steady = edition.is_multiple_of(2) && edition == self.edition();
        Some((postcard::from_bytes(&bytes).ok().filter(|_| steady)?, edition))
    }

    /// Sleeps for `most` or until [`Board::wake`], which may have come since the last sleep. Returns whether it has.
    /// For the first `spin` it stays awake, so that waking it costs nothing.
    pub fn sleep(&self, spin: Duration, most: Duration) -> bool {
        let began = Instant::now();
        while self.bell.0.load(Relaxed) == AWAKE && began.elapsed() < spin {
            std::thread::yield_now();
        }
        if self.bell.0.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_ok() {
            let timeout = libc::timespec { tv_sec: most.as_secs() as _, tv_nsec: most.subsec_nanos().into() };
            // SAFETY: the word and the timeout outlive the call.
            unsafe { libc::syscall(libc::SYS_futex, self.bell.0.as_ptr(), libc::FUTEX_WAIT, ASLEEP, &timeout) };
        }
        self.bell.0.swap(AWAKE, SeqCst) == RUNG
    }

    /// Wakes the hub. A hub that is awake costs no system call.
    #[inline]
    pub fn wake(&self) {
        if self.bell.0.swap(RUNG, SeqCst) == ASLEEP {
            // SAFETY: the word outlives the call.
            unsafe { libc::syscall(libc::SYS_futex, self.bell.0.as_ptr(), libc::FUTEX_WAKE, 1) };
        }
    }
}
