//! The writer's end of a ring.

use super::{ALIGN, CAPACITY, Counters, Header, POOLED, Payload, Plain, Ring, WRAP, entry_size};
use crate::arch;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The kernel maps this much at once when a page is read that another process has made, but only one page for a write.
const MAPPED_AT_ONCE: u64 = 64 << 10;

/// The writer's end.
#[derive(Debug)]
pub struct Producer {
    pub(super) ring: Ring,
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
