//! Keeps the shim's own work from reaching the program: no panic, no changed `errno`, no recursion.

use crate::mode;
use crate::thread::Thread;
use std::panic::{self, AssertUnwindSafe};

/// Does some of the shim's work. After a panic the shim does no more.
#[inline(always)]
pub fn shielded<T>(work: impl FnOnce() -> T) -> Option<T> {
    let thread = Thread::this();
    let errno = thread.errno();
    let (saved, was_inside) = (errno.get(), thread.is_inside.replace(true));
    let result = panic::catch_unwind(AssertUnwindSafe(work)).ok();
    if result.is_none() {
        give_up();
    }
    thread.is_inside.set(was_inside);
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
