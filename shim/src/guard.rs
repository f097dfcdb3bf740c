//! Keeps the shim's own work from reaching the program: no panic, no changed `errno`, no recursion.

use crate::mode;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

thread_local! {
    // No thread-local here may have a destructor: using one from an `atexit` handler aborts the program.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is doing the shim's work. What it calls of HDF5 meanwhile, as a plugin may, passes through.
#[inline]
pub fn is_inside() -> bool {
    INSIDE.get()
}

/// Does some of the shim's work. After a panic the shim does no more.
#[inline(always)]
pub fn shielded<T>(work: impl FnOnce() -> T) -> Option<T> {
    // SAFETY: the address of this thread's `errno`, valid for as long as the thread.
    let errno = unsafe { Cell::from_mut(&mut *libc::__errno_location()) };
    let (saved, was_inside) = (errno.get(), INSIDE.replace(true));
    let result = panic::catch_unwind(AssertUnwindSafe(work)).ok();
    if result.is_none() {
        give_up();
    }
    INSIDE.set(was_inside);
    errno.set(saved);
    result
}

#[cold]
fn give_up() {
    mode::set(mode::BROKEN, true);
    let _ = panic::catch_unwind(crate::stream::leave);
}

pub fn install_panic_hook() {
    panic::set_hook(Box::new(|panic| {
        if !mode::any(mode::BROKEN) {
            log!(err, loader, "a fault in the shim; the program goes on, but nothing more is captured: {panic}");
        }
    }));
}

/// Whether a test has asked for this fault. Never, in a normal build.
#[inline(always)]
pub fn fault(name: &str) -> bool {
    cfg!(feature = "faults") && std::env::var("H5SHIM_FAULT").is_ok_and(|faults| faults.split(',').any(|f| f == name))
}
