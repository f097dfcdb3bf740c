//! The data model of h5shim and both ends of the transport between the shim and the hub.
//!
//! This crate runs inside the simulation: it starts no thread and keeps no thread-local value.

pub mod arch;
pub mod board;
pub mod call;
pub mod config;
pub mod dtype;
pub mod filter;
pub mod identity;
pub mod pool;
pub mod record;
pub mod region;
pub mod ring;
pub mod shm;
pub mod socket;
pub mod writer;

pub use dtype::DType;
pub use region::{Dims, Region, Run, Selection};

/// A name as text. Bytes that are not UTF-8 become `\xNN`, so that different names stay different.
pub fn text(name: &[u8]) -> String {
    let mut text = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Text that is safe on a terminal and stays on one line: control characters are escaped.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}

/// How many seeds each fuzz test tries: `H5SHIM_FUZZ_ROUNDS`, or a quick few thousand.
#[doc(hidden)]
pub fn fuzz_rounds() -> u64 {
    std::env::var("H5SHIM_FUZZ_ROUNDS").ok().and_then(|rounds| rounds.parse().ok()).unwrap_or(3000)
}
