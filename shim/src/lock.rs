//! A lock that can be held across `fork`, and that needs nothing of the thread that takes it.
//!
//! Each recorded call takes two, and threads seldom meet at them, since HDF5 runs one call at a time. So unlocking is a
//! plain store, and a thread that finds a lock held looks again after a nap.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

const SPIN: Duration = Duration::from_micros(5);
const NAP: Duration = Duration::from_micros(50);

/// Nothing calls HDF5 while it holds one of these, since HDF5's own lock may be held by a thread that waits here.
pub struct Lock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Locked<T: 'static>(&'static Lock<T>);

/// Returns whether it got the lock in time.
#[cold]
fn wait(is_held: &AtomicBool, most: Duration) -> bool {
    let began = Instant::now();
    while is_held.load(Relaxed) || is_held.swap(true, Acquire) {
        match began.elapsed() {
            waited if waited > most => return false,
            waited if waited > SPIN => std::thread::sleep(NAP),
            _ => std::hint::spin_loop(),
        }
    }
    true
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Lock<T> {
        Lock { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&'static self) -> Locked<T> {
        self.hold();
        Locked(self)
    }

    /// Gives up after `seconds`.
    pub fn lock_within(&'static self, seconds: u64) -> Option<Locked<T>> {
        self.take(Duration::from_secs(seconds)).then(|| Locked(self))
    }

    #[inline(always)]
    fn take(&self, most: Duration) -> bool {
        !self.is_held.swap(true, Acquire) || wait(&self.is_held, most)
    }

    /// Locks until [`Lock::release`].
    #[inline(always)]
    pub fn hold(&'static self) {
        self.take(Duration::MAX);
    }

    /// # Safety
    /// This thread holds the lock.
    #[inline(always)]
    pub unsafe fn release(&self) {
        self.is_held.store(false, Release);
    }

    /// Unlocks, whoever held the lock, and gives the value in whatever state they left it.
    ///
    /// # Safety
    /// No other thread exists.
    pub unsafe fn break_open(&self) -> *mut T {
        self.is_held.store(false, Relaxed);
        self.value.get()
    }
}

impl<T> Deref for Locked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this thread holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Locked<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this thread holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Locked<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this thread holds the lock.
        unsafe { self.0.release() }
    }
}
