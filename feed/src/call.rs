//! One timed HDF5 call, in the fixed form that the shim writes without encoding.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// A hooked function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub action: Action,
}

/// What a function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    Create,
    Open,
    Close,
    Read,
    Write,
    Other,
}

/// One call. A call on several datasets is one of these per dataset, each with an equal share of the time.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Call {
    /// In the ring, [`crate::arch::ticks`]; past the hub, nanoseconds since 1970.
    pub start: u64,
    /// In the same unit as `start`.
    pub duration: u64,
    /// The id of a [`crate::record::Record::Object`], or 0. An attribute's is that of its owner.
    pub object: u64,
    /// Bytes read or written, in the memory type.
    pub bytes: u64,
    /// What the function returned; negative for a failure.
    pub result: i64,
    pub thread: u32,
    /// An index into [`crate::record::Process::functions`].
    pub function: u16,
    /// One of [`selection`], for the file's side of a read or write.
    pub selection: u8,
    /// Any of [`flags`].
    pub flags: u8,
}

/// A [`crate::record::Record::Object`] as the shim has it, which the writer sends without encoding or allocating.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a> {
    pub id: u64,
    pub file: &'a str,
    pub path: &'a [u8],
    /// Empty, unless it is a chunked dataset.
    pub chunk: &'a [u64],
    pub shared: bool,
}

/// The kinds of selection.
pub mod selection {
    /// The name of each kind, by its number.
    pub const NAMES: [&str; 7] = ["", "all", "box", "strided", "irregular", "points", "empty"];
    pub const ALL: u8 = 1;
    pub const BOX: u8 = 2;
    pub const STRIDED: u8 = 3;
    pub const IRREGULAR: u8 = 4;
    pub const POINTS: u8 = 5;
    pub const EMPTY: u8 = 6;
}

/// Facts about a read or write.
pub mod flags {
    /// The types in memory and in the file differ.
    pub const CONVERTS: u8 = 1;
    /// The selection lies in several chunks and covers some only in part.
    pub const CUTS_CHUNKS: u8 = 2;
    /// Collective MPI-IO was asked for.
    pub const COLLECTIVE: u8 = 4;
    /// Independent MPI-IO was asked for.
    pub const INDEPENDENT: u8 = 8;
    /// The values went to the sinks instead of the file.
    pub const DIVERTED: u8 = 16;
}
