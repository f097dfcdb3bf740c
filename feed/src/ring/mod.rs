//! The ring: shared memory in which one writer queues calls, records and small payloads for the hub.
//!
//! An entry counts only once it is whole, so a writer that is killed leaves nothing torn.

mod plain;

pub use plain::Plain;

use crate::arch::{self, PAGE};
use crate::board::Line;
use crate::call::Call;
use crate::record::Record;
use crate::shm::{self, Mapping};
use bytemuck::{Pod, Zeroable};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The bytes that a ring holds.
pub const CAPACITY: usize = 2 << 20;
/// The most that one entry may take, record and payload together.
pub const LARGEST: usize = CAPACITY / 2 - 2 * ALIGN;
const ALIGN: usize = 16;
const START: usize = 4096;
/// The kernel maps this much at once when a page is read that another process has made, but only one page for a write.
const MAPPED_AT_ONCE: u64 = 64 << 10;

/// The counters at the start of a ring.
#[repr(C)]
pub struct Counters {
    written: Line<AtomicU64>,
    read: Line<AtomicU64>,
    /// Runs ahead of `read` by the entry that the hub is working on.
    taken: Line<AtomicU64>,
    /// Writes that the writer gave up sending.
    pub lost_writes: AtomicU64,
    /// Calls that the writer gave up sending.
    pub lost_calls: AtomicU64,
    /// How long the writer has waited for room.
    pub waited_ns: AtomicU64,
}

/// Starts each entry. The record follows, then the payload, each padded to [`ALIGN`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    /// A record's place in the order of all writers' records. Of a name or its end, the object's id.
    number: u64,
    /// The record's length, or one of the kinds below.
    record: u32,
    /// The payload's length, or [`POOLED`] plus its first page in the pool.
    payload: u32,
}

/// The rest of the ring is unused; go on at its start.
const WRAP: u32 = u32::MAX;
/// The kinds of [`Plain`] entry, which have no place in the order.
const CALL: u32 = WRAP - 1;
const NAME: u32 = WRAP - 2;
const FORGET: u32 = WRAP - 3;
const POOLED: u32 = 1 << 31;

/// Where a record's values are.
#[derive(Clone, Copy, Debug)]
pub enum Payload<T> {
    Inline(T),
    /// At this page of the pool.
    Pooled(usize),
}

#[derive(Debug)]
struct Ring(Mapping);

impl Ring {
    fn open(file: &File) -> io::Result<Ring> {
        Mapping::new(file, START + CAPACITY).map(Ring)
    }

    #[inline]
    fn counters(&self) -> &Counters {
        // SAFETY: the mapping is large enough and aligned, and any bits are valid atomics.
        unsafe { &*self.0.at(0..0).cast() }
    }

    #[inline]
    fn at(&self, position: u64, len: usize) -> *mut u8 {
        let start = START + position as usize % CAPACITY;
        self.0.at(start..start + len)
    }
}

/// The bytes that an entry takes.
#[inline]
pub fn entry_size(record: usize, payload: usize) -> usize {
    ALIGN + record.next_multiple_of(ALIGN) + payload.next_multiple_of(ALIGN)
}

/// The writer's end.
#[derive(Debug)]
pub struct Producer {
    ring: Ring,
    written: u64,
    /// How far the hub had read when last asked.
    read: u64,
}

impl Producer {
    /// The mapping keeps the lock that the hub put on `file`: that is how the hub sees the writer live.
    pub fn open(file: &File) -> io::Result<Producer> {
        Ok(Producer { ring: Ring::open(file)?, written: 0, read: 0 })
    }

    #[inline]
    pub fn counters(&self) -> &Counters {
        self.ring.counters()
    }

    /// The bytes that the hub has yet to read.
    pub fn unread(&mut self) -> u64 {
        self.read = self.counters().read.0.load(Acquire);
        self.written.wrapping_sub(self.read)
    }

    /// Whether the hub has taken every entry.
    pub fn is_taken(&self) -> bool {
        self.counters().taken.0.load(Acquire) == self.written
    }

    /// The bytes written so far.
    #[inline]
    pub fn position(&self) -> u64 {
        self.written
    }

    #[inline]
    fn to_end(&self) -> usize {
        CAPACITY - self.written as usize % CAPACITY
    }

    /// Whether an entry of `size` bytes fits now.
    #[inline]
    pub fn has_room(&mut self, size: usize) -> bool {
        let needed = if size > self.to_end() { size + self.to_end() } else { size };
        let most = (CAPACITY - needed) as u64;
        self.written.wrapping_sub(self.read) <= most || self.unread() <= most
    }

    /// The position up to which entries fit without a wrap, or another look at the hub. It is past an entry of `size`
    /// bytes, which needs [`Producer::has_room`].
    pub fn clear_for(&mut self, size: usize) -> u64 {
        self.wrap_for(size);
        let free_until = self.read.wrapping_add(CAPACITY as u64).min(self.written + self.to_end() as u64);
        if self.written >= CAPACITY as u64 {
            return free_until;
        }
        let last = self.ring.at(self.written + size as u64 - 1, 1);
        // SAFETY: inside the mapping, in a part that only this end writes.
        unsafe { last.read_volatile() };
        free_until.min(self.written + size as u64 + MAPPED_AT_ONCE - 1 - last as u64 % MAPPED_AT_ONCE)
    }

    /// Goes on at the ring's start, if an entry of `size` bytes does not fit before its end. Needs
    /// [`Producer::has_room`].
    #[inline]
    fn wrap_for(&mut self, size: usize) {
        if size > self.to_end() {
            let wrap = Header { number: 0, record: WRAP, payload: 0 };
            // SAFETY: positions are multiples of the header's size, and the hub has read this part.
            unsafe { self.ring.at(self.written, ALIGN).cast::<Header>().write(wrap) };
            self.written += self.to_end() as u64;
        }
    }

    #[inline(always)]
    fn push(&mut self, size: usize, fill: impl FnOnce(&mut [u8]) -> Header) {
        // SAFETY: the hub has read this part, and does not look at it again until `written` passes it.
        let entry = unsafe { std::slice::from_raw_parts_mut(self.ring.at(self.written, size), size) };
        let (header, body) = entry.split_at_mut(ALIGN);
        header.copy_from_slice(bytemuck::bytes_of(&fill(body)));
        self.written += size as u64;
        self.counters().written.0.store(self.written, Release);
        // The hub's core has these lines from the last lap, and the next entry would wait for them.
        (0..size.min(4096))
            .step_by(64)
            .for_each(|at| arch::prefetch_for_write(body.as_ptr_range().end.wrapping_add(at + 128)));
    }

    /// The entry must end by the position that [`Producer::clear_for`] gave.
    #[inline(always)]
    pub fn push_plain(&mut self, entry: Plain) {
        self.push(
            entry.size(),
            #[inline(always)]
            |body| entry.write(body),
        );
    }

    /// Queues an encoded record. `fill` writes an inline payload of the length given. Needs [`Producer::has_room`].
    pub fn push_record(&mut self, record: &[u8], sequence: u64, payload: Payload<usize>, fill: impl FnOnce(&mut [u8])) {
        let (inline, payload) = match payload {
            Payload::Inline(len) => (len, len as u32),
            Payload::Pooled(page) => (0, POOLED | page as u32),
        };
        let size = entry_size(record.len(), inline);
        self.wrap_for(size);
        self.push(size, |body| {
            body[..record.len()].copy_from_slice(record);
            fill(&mut body[record.len().next_multiple_of(ALIGN)..][..inline]);
            Header { number: sequence, record: record.len() as u32, payload }
        });
    }
}

/// One entry of a ring.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "lives only on the stack, where a box would cost an allocation a write")]
pub enum Entry<'a> {
    Call(Call),
    Record(Record, Payload<&'a [u8]>),
}

/// The writer put something in the ring that no shim would.
#[derive(Debug, PartialEq, Eq)]
pub struct Garbage;

/// The hub's end.
#[derive(Debug)]
pub struct Consumer {
    ring: Ring,
    file: File,
    read: u64,
    written: u64,
    /// The pages up to this position have been made.
    made: u64,
    scratch: Vec<u8>,
}

impl Consumer {
    /// A new ring, and the file for its writer.
    pub fn create() -> io::Result<(Consumer, File)> {
        let file = shm::create(c"h5shim-ring", START + CAPACITY)?;
        let theirs = File::options().read(true).write(true).open(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        theirs.lock()?;
        Ok((Consumer { ring: Ring::open(&file)?, file, read: 0, written: 0, made: 0, scratch: Vec::new() }, theirs))
    }

    pub fn counters(&self) -> &Counters {
        self.ring.counters()
    }

    /// Whether the writer has exited, called `exec` or left the feed.
    pub fn is_abandoned(&self) -> bool {
        self.file.try_lock().is_ok()
    }

    /// The bytes read so far.
    pub fn position(&self) -> u64 {
        self.read
    }

    /// The bytes that the writer says it has written.
    pub fn written(&self) -> u64 {
        self.counters().written.0.load(Acquire)
    }

    pub fn is_empty(&self) -> bool {
        self.read == self.written()
    }

    /// Makes the pages that a busy writer is coming to. A new page costs as much as recording sixty calls.
    pub fn make_pages(&mut self) {
        if self.read > self.made / 4 && self.made < CAPACITY as u64 {
            let (from, to) = (self.made, (8 * self.read).next_multiple_of(PAGE as u64).min(CAPACITY as u64));
            self.ring.0.advise(START + from as usize..START + to as usize, libc::MADV_POPULATE_WRITE);
            self.made = to;
        }
    }

    /// Gives the writer back all its room, unread. The ring cannot be read after that.
    pub fn discard(&mut self) {
        self.counters().read.0.store(self.written(), Release);
    }

    /// The next entry's header and size, checked against the ring's bounds.
    #[inline]
    fn header(&mut self) -> Result<Option<(Header, usize)>, Garbage> {
        loop {
            if self.read == self.written {
                self.written = self.counters().written.0.load(Acquire);
                if self.read == self.written {
                    return Ok(None);
                }
            }
            // SAFETY: positions are multiples of the header's size, and any bits are a valid header.
            let header = unsafe { self.ring.at(self.read, ALIGN).cast::<Header>().read_volatile() };
            let to_end = CAPACITY - self.read as usize % CAPACITY;
            let size = match header.record {
                WRAP => to_end,
                CALL => entry_size(size_of::<Call>(), 0),
                NAME | FORGET => entry_size(0, header.payload as usize),
                len => entry_size(len as usize, if header.payload < POOLED { header.payload as usize } else { 0 }),
            };
            let unread = self.written.wrapping_sub(self.read);
            if size > to_end || !(size as u64..=CAPACITY as u64).contains(&unread) {
                return Err(Garbage);
            }
            if header.record != WRAP {
                return Ok(Some((header, size)));
            }
            self.read += size as u64;
        }
    }

    /// The sequence number of the next entry. That of a [`Plain`] one is 0.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u64>, Garbage> {
        Ok(self.header()?.map(|(header, _)| if header.record < FORGET { header.number } else { 0 }))
    }

    /// Shows the next entry to `take`, then gives its room back to the writer.
    #[inline]
    pub fn pop<T>(&mut self, take: impl FnOnce(Entry) -> T) -> Result<T, Garbage> {
        let (header, size) = self.header()?.ok_or(Garbage)?;
        // SAFETY: `header` has checked the bounds. A writer that changes the bytes now spoils only its own values:
        // the record is copied before it is decoded.
        let body = &unsafe { std::slice::from_raw_parts(self.ring.at(self.read, size), size) }[ALIGN..];
        let bare = |record| Entry::Record(record, Payload::Inline(&[]));
        let entry = match header.record {
            CALL => Entry::Call(bytemuck::pod_read_unaligned(body)),
            NAME => {
                body[..header.payload as usize].clone_into(&mut self.scratch);
                bare(plain::read_name(header.number, &self.scratch).ok_or(Garbage)?)
            }
            FORGET => bare(Record::Forget { id: header.number }),
            len => {
                let len = len as usize;
                body[..len].clone_into(&mut self.scratch);
                let payload = match header.payload {
                    POOLED.. => Payload::Pooled((header.payload - POOLED) as usize),
                    inline => Payload::Inline(&body[len.next_multiple_of(ALIGN)..][..inline as usize]),
                };
                let record = postcard::from_bytes(&self.scratch).map_err(|_| Garbage)?;
                self.counters().taken.0.store(self.read + size as u64, Release);
                Entry::Record(record, payload)
            }
        };
        let taken = take(entry);
        self.read += size as u64;
        self.counters().read.0.store(self.read, Release);
        Ok(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::Name;
    use crate::record::Place;

    fn pair() -> (Producer, Consumer) {
        let (consumer, file) = Consumer::create().unwrap();
        (Producer::open(&file).unwrap(), consumer)
    }

    fn push(producer: &mut Producer, id: u64, len: usize) -> bool {
        let record = postcard::to_stdvec(&Record::Forget { id }).unwrap();
        let room = producer.has_room(entry_size(record.len(), len));
        if room {
            producer.push_record(&record, id, Payload::Inline(len), |payload| payload.fill(id as u8));
        }
        room
    }

    #[test]
    fn entries_arrive_whole_and_in_order_around_the_ring() {
        let (mut producer, mut consumer) = pair();
        let len = |id| fastrand::Rng::with_seed(id).usize(0..LARGEST - ALIGN) >> (id % 8);
        let (mut sent, mut received) = (0, 0);
        while received < 500 {
            while push(&mut producer, sent, len(sent)) {
                sent += 1;
            }
            let check = |entry: Entry| {
                let Entry::Record(record, Payload::Inline(payload)) = entry else { panic!("{entry:?}") };
                assert_eq!(record, Record::Forget { id: received });
                assert!(payload.len() == len(received) && payload.iter().all(|&byte| byte == received as u8));
            };
            consumer.pop(check).unwrap();
            received += 1;
        }
    }

    #[test]
    fn calls_and_names_arrive_whole_among_records_for_many_laps() {
        let ((mut producer, mut consumer), mut rng) = (pair(), fastrand::Rng::with_seed(3));
        let (mut expected, mut clear_until) = (std::collections::VecDeque::new(), 0);
        while producer.position() < 5 * CAPACITY as u64 {
            let (id, shared) = (rng.u64(..), rng.bool());
            let (call, file) = (Call { object: id, ..Call::default() }, "/é".repeat(rng.usize(..9)));
            let path = vec![rng.u8(..); rng.usize(..200_000) >> rng.u32(..40)];
            let chunk: crate::Dims = (0..rng.usize(..=32)).map(|_| rng.u64(..)).collect();
            let (entry, read) = match rng.u8(..3) {
                0 => (Plain::Call(&call), Err(call)),
                1 => (Plain::Forget(id), Ok(Record::Forget { id })),
                _ => {
                    let place = Place { file: file.as_str().into(), path: crate::text(&path).into() };
                    let known = Some(chunk.clone()).filter(|chunk| !chunk.is_empty());
                    let name = Name { id, file: &file, path: &path, chunk: &chunk, shared };
                    (Plain::Name(name), Ok(Record::Object { id, place, chunk: known, shared }))
                }
            };
            if producer.position() + entry.size() as u64 > clear_until {
                while !producer.has_room(entry.size()) {
                    let read = |entry: Entry| match entry {
                        Entry::Call(call) => Err(call),
                        Entry::Record(record, _) => Ok(record),
                    };
                    assert!(consumer.pop(read).ok() == expected.pop_front());
                    consumer.make_pages();
                }
                clear_until = producer.clear_for(entry.size());
                assert!(producer.position() + entry.size() as u64 <= clear_until);
            }
            producer.push_plain(entry);
            expected.push_back(read);
            if rng.u8(..20) == 0 && push(&mut producer, id, rng.usize(..9000)) {
                expected.push_back(Ok(Record::Forget { id }));
            }
        }
        assert!(consumer.position() >= 4 * CAPACITY as u64);
    }

    #[test]
    fn the_hub_sees_the_writer_go() {
        let (producer, consumer) = pair();
        assert!(!consumer.is_abandoned());
        drop(producer);
        assert!(consumer.is_abandoned());
    }

    #[test]
    fn fuzz_scribbles_are_refused_without_a_panic() {
        let mut refused = 0;
        for seed in 0..crate::fuzz_rounds() / 10 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut producer, mut consumer) = pair();
            for id in 0..10 {
                assert!(push(&mut producer, id, 8));
                producer.push_plain(Plain::Name(Name { id, file: "/f", path: b"/d", chunk: &[4], shared: false }));
            }
            for _ in 0..10 {
                let at = if rng.u8(..20) == 0 { rng.usize(0..8) } else { START + rng.usize(0..900) };
                // SAFETY: inside the mapping.
                unsafe { producer.ring.0.at(at..at + 1).write(rng.u8(..)) };
            }
            refused += usize::from((0..20).any(|_| consumer.pop(|_| ()).is_err()));
        }
        assert!(refused as u64 > crate::fuzz_rounds() / 15, "{refused}");
    }
}
