//! The writer's end of the feed. Once connected it holds no descriptor, so the program may close all of its own.

use crate::board::Board;
use crate::filter::Demand;
use crate::pool::{Lease, Pool};
use crate::record::Record;
use crate::ring::{self, Payload, Plain, Producer};
use crate::socket;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::time::{Duration, Instant};

/// A payload up to this size goes in the ring.
pub const SMALL: usize = 64 << 10;
/// The size of the pieces in which a write goes through the ring when the pool has no room for it.
pub const PIECE: usize = 256 << 10;
/// The hub looks at the rings every few milliseconds by itself. A wake-up costs about 10 µs, so it takes a quarter of
/// the ring to earn one, or a payload of the first size; or of the second, if a sink is waiting to show it.
const URGENT: [usize; 2] = [512 << 10, 16 << 10];
/// That quarter.
const UNWATCHED: u64 = ring::CAPACITY as u64 / 4;

/// Why something was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsent {
    /// The hub has died or left.
    Gone,
    /// The hub has made no progress for longer than its patience.
    Stalled,
    /// The record does not fit in the ring.
    TooLarge,
}

/// A connection to a hub.
#[derive(Debug)]
pub struct Writer {
    id: u32,
    board: Board,
    ring: Producer,
    pool: Option<Arc<Pool>>,
    scratch: Vec<u8>,
    /// The ring's position at the last wake-up.
    woken_at: u64,
    /// Up to this position a [`Plain`] entry needs no wait, wrap or wake-up.
    clear_until: u64,
    /// The hub's progress when it was left behind. Nobody waits for it until that changes.
    stalled_at: Option<u64>,
    is_watched: bool,
}

/// Encodes into a vector. A record is mostly numbers of a byte or two, for which postcard's own ways call `memcpy`.
struct Bytewise<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Bytewise<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Whether a mapping of this size is small beside the limit on the address space, which is the program's to use.
fn affordable(bytes: u64) -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel fills `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    bytes <= limit.rlim_cur / 16
}

impl Writer {
    /// Reads the hub's answer to a greeting: this writer's number, the board, a ring and the pool.
    pub fn accept(socket: &UnixStream) -> io::Result<Writer> {
        let (id, files) = socket::receive(socket)?;
        let [board, ring, rest @ ..] = &files[..] else {
            return Err(io::Error::other("its hub is of another release, or has no room for one more writer"));
        };
        // Without the pool, everything goes through the ring.
        let pool = rest.first().filter(|file| file.metadata().is_ok_and(|file| affordable(file.len())));
        Ok(Writer {
            id: u32::from_ne_bytes(id),
            board: Board::open(board)?,
            ring: Producer::open(ring)?,
            pool: pool.and_then(|file| Pool::open(file).ok()),
            scratch: Vec::new(),
            woken_at: 0,
            clear_until: 0,
            stalled_at: None,
            is_watched: false,
        })
    }

    pub fn board(&self) -> &Board {
        &self.board
    }

    pub fn counters(&self) -> &ring::Counters {
        self.ring.counters()
    }

    /// The demand and its edition.
    pub fn demand(&mut self) -> Result<(Demand, u32), Unsent> {
        self.wait_for(|writer| writer.board.demand()).inspect(|(demand, _)| self.is_watched = demand.is_watched)
    }

    /// The most that one block may take in the pool.
    pub fn largest_lease(&self) -> usize {
        self.pool.as_ref().map_or(0, |pool| pool.capacity() / 2)
    }

    /// Whether the hub has been left behind, and has done nothing since.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.stalled_at.is_some_and(|progress| progress == self.board.progress.0.load(Relaxed))
    }

    /// Tries `attempt` until it gives something, for as long as the hub makes progress.
    #[inline]
    fn wait_for<T>(&mut self, mut attempt: impl FnMut(&mut Writer) -> Option<T>) -> Result<T, Unsent> {
        if !self.board.is_open() {
            return Err(Unsent::Gone);
        }
        if self.is_stalled() {
            return Err(Unsent::Stalled);
        }
        self.stalled_at = None;
        match attempt(self) {
            Some(result) => Ok(result),
            None => self.wait(&mut attempt),
        }
    }

    #[cold]
    fn wait<T>(&mut self, attempt: &mut dyn FnMut(&mut Writer) -> Option<T>) -> Result<T, Unsent> {
        let began = Instant::now();
        // Patience is spent in naps, not by the clock: a job that was suspended with its hub has lost none.
        let (mut progress, mut idle) = (self.board.progress.0.load(Relaxed), Duration::ZERO);
        let result = loop {
            self.board.wake();
            let nap = (idle / 4).clamp(Duration::from_micros(20), Duration::from_millis(5));
            std::thread::sleep(nap);
            if !self.board.is_open() {
                break Err(Unsent::Gone);
            }
            if let Some(result) = attempt(self) {
                break Ok(result);
            }
            let now = self.board.progress.0.load(Relaxed);
            idle = if now == progress { idle + nap } else { Duration::ZERO };
            progress = now;
            if idle > Duration::from_millis(self.board.patience_ms.load(Relaxed)) {
                (self.stalled_at, self.clear_until) = (Some(progress), 0);
                break Err(Unsent::Stalled);
            }
        };
        self.counters().waited_ns.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
        result
    }

    /// Room in the pool for a payload. `None` means that it must go through the ring.
    pub fn lease(&mut self, len: usize) -> Result<Option<Lease>, Unsent> {
        let Some(pool) = self.pool.clone().filter(|_| len > SMALL && len <= self.largest_lease()) else {
            return Ok(None);
        };
        self.wait_for(|writer| {
            // Waiting helps only while the hub or a sink has work that may free something.
            let busy = writer.ring.unread() > 0 || writer.board.backlog.0.load(Relaxed) > 0;
            let lease = pool.allocate(len, writer.id);
            if lease.is_none() {
                writer.board.crowded.store(1, Relaxed);
            }
            (lease.is_some() || !busy).then_some(lease)
        })
    }

    /// Whether a block of `len` bytes may earn a wake-up, and will be there by the time that the hub has woken.
    #[inline]
    pub fn may_forewarn(len: usize, is_diverted: bool) -> bool {
        len <= SMALL && (is_diverted || len >= URGENT[1])
    }

    /// Starts to wake the hub for such a block.
    pub fn forewarn(&self, is_diverted: bool) {
        if is_diverted || self.is_watched {
            self.board.wake();
        }
    }

    /// Waits until the hub has taken the record just sent.
    pub fn sync(&mut self) -> Result<(), Unsent> {
        self.board.wake();
        // A hub that is well answers sooner than the shortest sleep would end.
        let began = Instant::now();
        while !self.ring.is_taken() && began.elapsed() < Duration::from_micros(200) {
            std::thread::yield_now();
        }
        self.wait_for(|writer| writer.ring.is_taken().then_some(()))
    }

    #[inline]
    fn sent(&mut self, len: usize) {
        if len >= URGENT[usize::from(self.is_watched)] || self.ring.position() - self.woken_at > UNWATCHED {
            self.woken_at = self.ring.position();
            self.board.wake();
        }
    }

    /// Sends an entry if that needs no wait. Otherwise gives the size to pass to [`Writer::make_room`].
    #[inline(always)]
    pub fn try_send(&mut self, entry: Plain) -> Result<(), usize> {
        if self.ring.position() + entry.size() as u64 > self.clear_until {
            return Err(entry.size());
        }
        self.ring.push_plain(entry);
        Ok(())
    }

    /// A call that cannot be sent is counted.
    #[inline(always)]
    pub fn send_plain(&mut self, entry: Plain) -> Result<(), Unsent> {
        while let Err(size) = self.try_send(entry) {
            let lost = u64::from(matches!(entry, Plain::Call(_)));
            self.make_room(size).inspect_err(|_| _ = self.counters().lost_calls.fetch_add(lost, Relaxed))?;
        }
        Ok(())
    }

    /// After this, [`Writer::try_send`] takes an entry of `size` bytes.
    #[cold]
    #[inline(never)]
    pub fn make_room(&mut self, size: usize) -> Result<(), Unsent> {
        self.wait_for_room(size)?;
        self.sent(0);
        let free_until = self.ring.clear_for(size);
        self.clear_until = free_until.min((self.woken_at + UNWATCHED).max(self.ring.position() + size as u64));
        Ok(())
    }

    #[inline]
    fn wait_for_room(&mut self, size: usize) -> Result<(), Unsent> {
        if size > ring::LARGEST {
            return Err(Unsent::TooLarge);
        }
        self.wait_for(|writer| writer.ring.has_room(size).then_some(()))
    }

    fn push(&mut self, record: &Record, payload: Payload<usize>, fill: impl FnOnce(&mut [u8])) -> Result<(), Unsent> {
        self.scratch.clear();
        postcard::serialize_with_flavor(record, Bytewise(&mut self.scratch)).map_err(|_| Unsent::TooLarge)?;
        let inline = if let Payload::Inline(len) = payload { len } else { 0 };
        self.wait_for_room(ring::entry_size(self.scratch.len(), inline))?;
        self.ring.push_record(&self.scratch, self.board.sequence.0.fetch_add(1, AcqRel), payload, fill);
        Ok(())
    }

    /// Sends a record that has no values.
    pub fn send(&mut self, record: &Record) -> Result<(), Unsent> {
        self.send_inline(record, 0, |_| ())
    }

    /// Sends a block whose `len` bytes, at most [`PIECE`], `fill` writes.
    pub fn send_inline(&mut self, record: &Record, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<(), Unsent> {
        self.push(record, Payload::Inline(len), fill).map(|()| self.sent(len))
    }

    /// Sends a block whose values are in the pool.
    pub fn send_leased(&mut self, record: &Record, lease: Lease) -> Result<(), Unsent> {
        if !self.pool.as_ref().is_some_and(|pool| Arc::ptr_eq(lease.pool(), pool)) {
            return Err(Unsent::Gone);
        }
        self.push(record, Payload::Pooled(lease.page()), |_| ())?;
        self.sent(lease.disown().len());
        Ok(())
    }
}
