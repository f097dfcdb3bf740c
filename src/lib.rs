//! h5shim is `tee` for HDF5. This library is everything outside the simulation: the hub, frames and sinks.

pub mod cli;
pub mod dispatch;
pub mod doctor;
pub mod engine;
pub mod event;
pub mod frame;
pub mod hub;
pub mod launch;
pub mod output;
pub mod record;
pub mod report;
pub mod session;
pub mod sinks;
pub mod values;
pub mod view;

pub use h5shim_feed as feed;

/// Writes a line to stderr, after `h5shim: `, in one piece and with control characters escaped.
#[macro_export]
macro_rules! say {
    ($($format:tt)*) => {
        $crate::say(&format!($($format)*))
    };
}

/// See [`say!`].
pub fn say(text: &str) {
    use std::io::Write;
    // A closed stderr is no reason to stop.
    let _ = std::io::stderr().write_all(format!("h5shim: {}\n", feed::printable(text)).as_bytes());
}
