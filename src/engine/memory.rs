//! Finds memory for frames. They have a pool of their own, so an open frame never holds a writer up.

use super::Engine;
use super::canvas::Memory;
use crate::frame::Buffer;
use bytes::Bytes;
use h5shim_feed::pool::HUB;
use h5shim_feed::writer::SMALL;
use std::time::Duration;

/// An open frame that has not been written to for this long gives way to a new one.
const ABANDONED: Duration = Duration::from_secs(2);

impl Engine {
    /// The most that a thinned frame or a preview takes.
    pub(super) fn thumbnail_size(&self) -> usize {
        (self.options.memory() / 16).min(16 << 20) as usize
    }

    /// `None` if frames that are being written, or that sinks keep, leave no room.
    pub(super) fn allocate(&mut self, len: usize) -> Option<Memory> {
        let Some(pool) = self.pool.clone().filter(|_| len > SMALL) else {
            return Some(Memory::Heap(Buffer::zeroed(len)));
        };
        let mut has_closed = false;
        while len <= pool.capacity() {
            if let Some(lease) = pool.allocate(len, HUB) {
                return Some(Memory::Pool(lease.warm()));
            }
            if self.let_go() || self.outlet.wait_for_progress() {
                continue;
            }
            if std::mem::replace(&mut has_closed, true) {
                break;
            }
            let now = self.now;
            for field in self.unfinished.clone() {
                let newest = self.fields[field].next_step - 1;
                self.close(field, |open| {
                    open.heading.position.step < newest || now.saturating_sub(open.touched) > ABANDONED
                });
            }
        }
        None
    }

    /// For values that exist already, and so are bounded by the writers' pool.
    pub(super) fn allocate_anyway(&mut self, len: usize) -> Memory {
        self.allocate(len).unwrap_or_else(|| Memory::Heap(Buffer::zeroed(len)))
    }

    pub(super) fn copy_of(&mut self, values: &[u8]) -> Bytes {
        if values.len() <= SMALL {
            return Buffer::copy_of(values).freeze();
        }
        let mut memory = self.allocate_anyway(values.len());
        memory.bytes_mut().copy_from_slice(values);
        memory.freeze()
    }

    /// Gives up what is held only for comfort. Returns whether there was anything.
    pub fn let_go(&mut self) -> bool {
        let has_retained = std::mem::take(&mut self.retained_bytes) > 0;
        if has_retained {
            self.fields.iter_mut().for_each(|state| state.retained = None);
        }
        self.settle_all() | self.outlet.skip_queued() | has_retained
    }

    /// Sends out the open frames that have waited longest, until they take at most `heap` bytes.
    pub(super) fn close_stalest(&mut self, heap: usize) {
        let open = self
            .unfinished
            .iter()
            .flat_map(|&field| self.fields[field].open.iter().map(move |(&step, open)| (open.touched, field, step)));
        let mut open: Vec<_> = open.collect();
        open.sort_unstable();
        for (_, field, step) in open {
            if self.open_heap > heap {
                self.close_step(field, step);
            }
        }
    }
}
