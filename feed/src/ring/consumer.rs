//! The hub's end of a ring, which trusts nothing that it reads there.

use super::{
    ALIGN, CALL, CAPACITY, Counters, FORGET, Header, NAME, POOLED, Payload, Ring, START, WRAP, entry_size, plain,
};
use crate::arch::PAGE;
use crate::call::Call;
use crate::record::Record;
use crate::shm;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Acquire, Release};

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
