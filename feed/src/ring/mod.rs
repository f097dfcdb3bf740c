//! The ring: shared memory in which one writer queues calls, records and small payloads for the hub.
//!
//! An entry counts only once it is whole, so a writer that is killed leaves nothing torn.

mod consumer;
mod plain;
mod producer;
#[cfg(test)]
mod tests;

pub use consumer::{Consumer, Entry, Garbage};
pub use plain::Plain;
pub use producer::Producer;

use crate::board::Line;
use crate::shm::Mapping;
use bytemuck::{Pod, Zeroable};
use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;

/// The bytes that a ring holds.
pub const CAPACITY: usize = 2 << 20;
/// The most that one entry may take, record and payload together.
pub const LARGEST: usize = CAPACITY / 2 - 2 * ALIGN;
const ALIGN: usize = 16;
const START: usize = 4096;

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
