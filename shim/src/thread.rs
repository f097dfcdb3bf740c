//! What every hook needs of its thread.

use std::cell::Cell;

/// It starts as zeros, and has no destructor: using one from an `atexit` handler aborts the program.
pub struct Thread {
    /// It is doing the shim's work. What it calls of HDF5 meanwhile, as a plugin may, passes through.
    pub is_inside: Cell<bool>,
    id: Cell<u32>,
    errno: Cell<*mut i32>,
}

h5shim_feed::static_thread_local!(h5shim_thread: Thread);

impl Thread {
    /// The reference is good until the thread ends, and cannot leave it.
    #[inline(always)]
    pub fn this() -> &'static Thread {
        // SAFETY: the memory is this thread's own, and zeros are a valid `Thread`.
        unsafe { &*h5shim_thread() }
    }

    #[inline(always)]
    pub fn errno(&self) -> &Cell<i32> {
        if self.errno.get().is_null() {
            self.learn();
        }
        // SAFETY: the address of this thread's `errno`, valid for as long as the thread.
        unsafe { Cell::from_mut(&mut *self.errno.get()) }
    }

    /// The kernel's number for it. Known within [`crate::guard::shielded`].
    #[inline(always)]
    pub fn id(&self) -> u32 {
        self.id.get()
    }

    /// At its first call, and again in a forked child.
    #[cold]
    #[inline(never)]
    pub fn learn(&self) {
        // SAFETY: neither call can fail.
        unsafe {
            self.id.set(libc::syscall(libc::SYS_gettid) as u32);
            self.errno.set(libc::__errno_location());
        }
    }
}
