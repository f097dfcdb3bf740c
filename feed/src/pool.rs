//! The pool: shared memory for large payloads, from which the hub and all writers allocate without a lock.
//!
//! A table at its start holds the owner of each page. The lowest free pages are taken first, so the same
//! memory is used again and again: fresh pages cost ten times a copy.

use crate::shm::{self, Mapping};
use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

/// The unit of allocation.
pub const PAGE: usize = 64 << 10;
/// The owner number of the hub. A writer's is its number on the feed.
pub const HUB: u32 = u32::MAX;
const FREE: u32 = 0;

/// One process's view of a pool.
#[derive(Debug)]
pub struct Pool {
    mapping: Mapping,
    /// The pages that the table takes.
    table: usize,
    /// Whether this process has mapped each page in yet.
    warm: Box<[AtomicBool]>,
}

fn table_pages(pages: usize) -> usize {
    (pages * size_of::<AtomicU32>()).div_ceil(PAGE)
}

impl Pool {
    /// A new pool that holds at least `bytes`, and the file to share it by.
    pub fn create(bytes: usize) -> io::Result<(Arc<Pool>, File)> {
        let pages = bytes.div_ceil(PAGE).max(1);
        let file = shm::create(c"h5shim-pool", (pages + table_pages(pages + table_pages(pages) + 1)) * PAGE)?;
        Ok((Pool::open(&file)?, file))
    }

    pub fn open(file: &File) -> io::Result<Arc<Pool>> {
        let mapping = Mapping::new(file, 2 * PAGE)?;
        mapping.advise(0..mapping.size(), libc::MADV_HUGEPAGE);
        let all = mapping.size() / PAGE;
        let table = table_pages(all);
        Ok(Arc::new(Pool { mapping, table, warm: (table..all).map(|_| AtomicBool::new(false)).collect() }))
    }

    /// The bytes that it holds.
    pub fn capacity(&self) -> usize {
        self.warm.len() * PAGE
    }

    fn owners(&self) -> &[AtomicU32] {
        // SAFETY: the table is in the mapping, aligned, and any bits are a valid atomic.
        unsafe { std::slice::from_raw_parts(self.mapping.at(0..self.table * PAGE).cast(), self.warm.len()) }
    }

    fn bytes(&self, pages: Range<usize>) -> Range<usize> {
        (self.table + pages.start) * PAGE..(self.table + pages.end) * PAGE
    }

    /// Changes the owner of all of `pages`, or of none.
    fn transfer(&self, pages: Range<usize>, from: u32, to: u32) -> bool {
        let Some(owners) = self.owners().get(pages) else { return false };
        let taken = owners.iter().take_while(|owner| owner.compare_exchange(from, to, AcqRel, Relaxed).is_ok()).count();
        if taken < owners.len() {
            owners[..taken].iter().for_each(|owner| owner.store(from, Release));
        }
        taken == owners.len()
    }

    /// Maps in the pages that hold `bytes` with one system call, where the kernel can, instead of a fault for each 4 KiB.
    pub fn warm_up(&self, bytes: &[u8]) {
        let Some(first) = self.page_of(bytes) else { return };
        let pages = first..first + bytes.len().div_ceil(PAGE);
        if let Some(cold) = pages.clone().find(|&page| !self.warm[page].load(Relaxed)) {
            self.mapping.advise(self.bytes(cold..pages.end), libc::MADV_POPULATE_WRITE);
            self.warm[pages].iter().for_each(|warm| warm.store(true, Relaxed));
        }
    }

    fn lease(self: &Arc<Pool>, page: usize, len: usize) -> Lease {
        Lease { pool: self.clone(), page, len, owned: true }
    }

    /// The lowest free run of `len` bytes, if there is one. It is not yet [warm](Lease::warm).
    pub fn allocate(self: &Arc<Pool>, len: usize, owner: u32) -> Option<Lease> {
        let (owners, pages) = (self.owners(), len.div_ceil(PAGE));
        let mut first = 0;
        loop {
            match owners.get(first..first + pages)?.iter().rposition(|owner| owner.load(Acquire) != FREE) {
                Some(used) => first += used + 1,
                None if self.transfer(first..first + pages, FREE, owner) => return Some(self.lease(first, len)),
                None => first += 1,
            }
        }
    }

    /// Takes over, for the hub, what a writer has filled. Refuses pages that are not that writer's.
    pub fn claim(self: &Arc<Pool>, page: usize, len: usize, writer: u32) -> Option<Lease> {
        self.transfer(page..page.checked_add(len.div_ceil(PAGE))?, writer, HUB).then(|| self.lease(page, len).warm())
    }

    /// Reads what the hub keeps for this process. Dropping the result frees nothing.
    pub fn borrow(self: &Arc<Pool>, page: usize, len: usize) -> Option<Lease> {
        (page.checked_add(len.div_ceil(PAGE))? <= self.warm.len()).then(|| self.lease(page, len).warm().disown())
    }

    /// The page at which `bytes` start, if they are in this pool and start on one.
    pub fn page_of(&self, bytes: &[u8]) -> Option<usize> {
        let offset = bytes.as_ptr().addr().checked_sub(self.mapping.at(self.bytes(0..0)).addr())?;
        (offset < self.capacity() && offset.is_multiple_of(PAGE)).then_some(offset / PAGE)
    }

    /// Frees what a writer that has gone left behind.
    pub fn reclaim(&self, writer: u32) {
        for owner in self.owners().iter().filter(|owner| owner.load(Relaxed) == writer) {
            owner.store(FREE, Release);
        }
    }
}

/// Bytes in a pool, which go back to it on drop.
#[derive(Debug)]
pub struct Lease {
    pool: Arc<Pool>,
    page: usize,
    len: usize,
    owned: bool,
}

impl Lease {
    fn pages(&self) -> Range<usize> {
        self.page..self.page + self.len.div_ceil(PAGE)
    }

    pub fn page(&self) -> usize {
        self.page
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// See [`Pool::warm_up`].
    pub fn warm(self) -> Lease {
        self.pool.warm_up(&self);
        self
    }

    /// Leaves it to another process to free the pages.
    pub fn disown(mut self) -> Lease {
        self.owned = false;
        self
    }
}

impl Deref for Lease {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the pages are mapped while the pool lives, and the table gives them to this lease alone.
        unsafe { std::slice::from_raw_parts(self.pool.mapping.at(self.pool.bytes(self.pages())), self.len) }
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.pool.mapping.at(self.pool.bytes(self.pages())), self.len) }
    }
}

impl AsRef<[u8]> for Lease {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.owned {
            self.pool.owners()[self.pages()].iter().for_each(|owner| owner.store(FREE, Release));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_of_several_threads_never_overlap() {
        let (pool, _file) = Pool::create(24 * PAGE).unwrap();
        std::thread::scope(|scope| {
            for owner in 1..=4u8 {
                let pool = &pool;
                scope.spawn(move || {
                    let mut rng = fastrand::Rng::with_seed(owner.into());
                    for _ in 0..500 {
                        let Some(mut lease) = pool.allocate(rng.usize(1..8 * PAGE), owner.into()) else { continue };
                        lease.fill(owner);
                        std::thread::yield_now();
                        assert!(lease.iter().step_by(4096).all(|&byte| byte == owner));
                    }
                });
            }
        });
        assert!(pool.allocate(24 * PAGE, HUB).is_some());
    }

    #[test]
    fn the_hub_claims_only_what_a_writer_owns() {
        let (pool, _file) = Pool::create(4 * PAGE).unwrap();
        let page = pool.allocate(PAGE + 1, 7).unwrap().disown().page();
        assert!(pool.claim(page, PAGE + 1, 8).is_none());
        assert!(pool.claim(page, 3 * PAGE, 7).is_none());
        assert!(pool.claim(usize::MAX, PAGE, 7).is_none());
        assert!(pool.allocate(4 * PAGE, HUB).is_none());
        pool.reclaim(7);
        assert!(pool.allocate(4 * PAGE, HUB).is_some());
    }
}
