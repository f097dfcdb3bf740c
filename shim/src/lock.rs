//! A mutex that can be held across `fork`, and that needs nothing of the thread that takes it.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

/// Nothing calls HDF5 while it holds one of these, since HDF5's own lock may be held by a thread that waits here.
pub struct Lock<T> {
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    value: UnsafeCell<T>,
}

// SAFETY: the mutex gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Locked<T: 'static>(&'static Lock<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Lock<T> {
        Lock { mutex: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&'static self) -> Locked<T> {
        self.hold();
        Locked(self)
    }

    /// Gives up after `seconds`.
    pub fn lock_within(&'static self, seconds: i64) -> Option<Locked<T>> {
        // SAFETY: the mutex is initialised and never moves.
        let status = unsafe {
            let deadline = libc::timespec { tv_sec: libc::time(std::ptr::null_mut()) + seconds, tv_nsec: 0 };
            libc::pthread_mutex_timedlock(self.mutex.get(), &deadline)
        };
        (status == 0).then(|| Locked(self))
    }

    /// Locks until [`Lock::release`].
    #[inline]
    pub fn hold(&'static self) {
        // SAFETY: the mutex is initialised and never moves.
        unsafe { libc::pthread_mutex_lock(self.mutex.get()) };
    }

    /// # Safety
    /// This thread holds the lock.
    #[inline]
    pub unsafe fn release(&self) {
        // SAFETY: the caller's promise.
        unsafe { libc::pthread_mutex_unlock(self.mutex.get()) };
    }

    /// Unlocks, whoever held the lock, and gives the value in whatever state they left it.
    ///
    /// # Safety
    /// No other thread exists.
    pub unsafe fn break_open(&self) -> *mut T {
        // SAFETY: the caller's promise.
        unsafe { self.mutex.get().write(libc::PTHREAD_MUTEX_INITIALIZER) };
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
