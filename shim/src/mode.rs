//! What the shim has to do at present, as bits of one word. With none set, most hooks are a load and a jump.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The `hdf5` channel traces.
pub const TRACE: u32 = 1;
/// The hub wants every call.
pub const CALLS: u32 = 1 << 1;
/// The hub wants blocks.
pub const STREAM: u32 = 1 << 2;
pub const PLUGINS: u32 = 1 << 3;
/// A file has been opened with MPI-IO, so attributes are kept as they pass.
pub const SHARED: u32 = 1 << 4;
/// A hub has asked to divert writes.
pub const DIVERT: u32 = 1 << 5;
/// A transfer property list has been given a selection.
pub const PLISTS: u32 = 1 << 6;
/// A transfer property list has been given a data transform.
pub const TRANSFORMS: u32 = 1 << 7;
/// Another interposer stands between the exports and the thunks.
pub const CHAINED: u32 = 1 << 8;
/// The shim has failed, and passes every call through.
pub const BROKEN: u32 = 1 << 9;
/// Always set, for the hooks that always work.
pub const ALWAYS: u32 = 1 << 10;
/// Never set. It marks the hooks that look for a hub now and then.
pub const POLL: u32 = 1 << 11;

pub const NEVER: u32 = 0;
pub const CAPTURE: u32 = STREAM | PLUGINS;
pub const OBSERVE: u32 = TRACE | CALLS;
/// The dataspace table is kept up.
pub const SPACES: u32 = CAPTURE | OBSERVE;
/// Handles of attributes are tracked.
pub const ATTRIBUTES: u32 = STREAM | SHARED | OBSERVE;

static MODE: AtomicU32 = AtomicU32::new(ALWAYS);

#[inline(always)]
pub fn any(bits: u32) -> bool {
    MODE.load(Relaxed) & bits != 0
}

pub fn set(bits: u32, on: bool) {
    if on {
        MODE.fetch_or(bits, Relaxed)
    } else {
        MODE.fetch_and(!bits, Relaxed)
    };
}
