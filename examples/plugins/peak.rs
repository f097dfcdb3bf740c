//! A plugin in Rust: it prints the largest magnitude of each write of floats.
//!
//! ```sh
//! rustc -O --edition 2024 --crate-type cdylib peak.rs
//! h5shim run --plugin 'pressure=./libpeak.so' -- ./wave
//! ```

use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::slice;

const FLOAT32: c_int = 8;
const FLOAT64: c_int = 9;

/// `struct h5shim_block` of `h5shim.h`.
#[repr(C)]
pub struct Block {
    pub size: usize,
    pub file: *const c_char,
    pub path: *const c_char,
    pub member: *const c_char,
    pub dtype: c_int,
    pub ndims: c_int,
    pub shape: *const u64,
    pub start: *const u64,
    pub count: *const u64,
    pub data: *const u8,
    pub bytes: usize,
    pub mpi_rank: c_int,
}

fn peak<const N: usize>(data: &[u8], read: fn([u8; N]) -> f64) -> f64 {
    data.as_chunks().0.iter().map(|&value| read(value).abs()).fold(0.0, f64::max)
}

#[unsafe(no_mangle)]
pub extern "C" fn h5shim_block(block: &Block) {
    // SAFETY: the header promises these pointers for the length of the call.
    let (path, start, data) = unsafe {
        let start = slice::from_raw_parts(block.start, block.ndims as usize);
        (CStr::from_ptr(block.path), start, slice::from_raw_parts(block.data, block.bytes))
    };
    let peak = match block.dtype {
        FLOAT32 => peak(data, |bytes| f32::from_ne_bytes(bytes).into()),
        FLOAT64 => peak(data, f64::from_ne_bytes),
        _ => return,
    };
    // A panic here would end the simulation, and `eprintln!` panics on a closed pipe.
    let _ = writeln!(std::io::stderr(), "peak: {path:?} from {start:?} reaches {peak}");
}
