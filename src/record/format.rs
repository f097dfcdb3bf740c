//! The stored form of a recording's header, tables and summary. `docs/recordings.md` describes it.
//!
//! Every later release must read what is defined here and in `columns` and `events`. A key may be added if readers
//! can do without it; any other change needs a new [`VERSION`].

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;

/// The profile in the MCAP header.
pub const PROFILE: &str = "h5shim";
pub const VERSION: u64 = 1;
/// The names of the two metadata records.
pub const HEADER: &str = "h5shim.header";
pub const SUMMARY: &str = "h5shim.summary";
/// The key of a metadata record's [`checksum`].
pub const CHECKSUM: &str = "crc32";

/// The content of a metadata record.
pub type Pairs = BTreeMap<String, String>;

/// MCAP has checksums for chunks and the index, but none for one metadata record.
pub fn checksum(pairs: &Pairs) -> String {
    let mut hasher = crc32fast::Hasher::new();
    for (name, value) in pairs.iter().filter(|(name, _)| *name != CHECKSUM) {
        hasher.update(format!("{name}={value}\n").as_bytes());
    }
    format!("{:08x}", hasher.finalize())
}

/// The MCAP channels. Each message is one MessagePack value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Tables,
    Calls,
    Events,
    Values,
}

impl Topic {
    pub const ALL: [Topic; 4] = [Topic::Tables, Topic::Calls, Topic::Events, Topic::Values];

    pub fn name(self) -> &'static str {
        ["tables", "calls", "events", "values"][self as usize]
    }

    /// The outline that the file carries as the channel's schema.
    pub fn schema(self) -> &'static str {
        match self {
            Topic::Tables => {
                "{processes: [{id, pid, job, rank, ranks, command, folder, hdf5, joined, left, lost_calls, \
                 lost_writes, waited}], threads: [{process, thread}], functions: [{id, name, action}], \
                 objects: [{id, file, path, shared, chunk}]}. A later row replaces one with the same id."
            }
            Topic::Calls => {
                "{count, origin, process, thread, function, object, start, duration, bytes, result, selection, flags}. \
                 Each column is [base, planes]; row i is base + sum(planes[k * count + i] << 8 * k), as an int64. \
                 A call began at origin plus the sum of start up to its row. Times are nanoseconds."
            }
            Topic::Events => {
                "[[time, process, {kind: {...}}]], where kind is joined, left, created, dataset, forget, block, \
                 attribute, renamed, scale, skipped or unwanted."
            }
            Topic::Values => "{offset, bytes}: a piece of the stream of packed, little-endian values of blocks.",
        }
    }
}

/// What is known when a recording starts, and the versions of HDF5 as they come.
#[derive(Clone, Debug, Default)]
pub struct Header {
    pub command: String,
    pub host: String,
    /// In nanoseconds since 1970, as are all times.
    pub started: u64,
    pub hdf5: Vec<String>,
    /// Whether it has blocks and metadata.
    pub has_data: bool,
}

fn pairs<const N: usize>(pairs: [(&str, String); N]) -> Pairs {
    pairs.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

impl Header {
    pub fn pairs(&self) -> Pairs {
        pairs([
            ("format_version", VERSION.to_string()),
            ("command", self.command.clone()),
            ("host", self.host.clone()),
            ("started", self.started.to_string()),
            ("hdf5_versions", self.hdf5.join(",")),
            ("data", self.has_data.to_string()),
        ])
    }

    pub fn parse(pairs: &Pairs) -> Option<Header> {
        Some(Header {
            command: pairs.get("command")?.clone(),
            host: pairs.get("host")?.clone(),
            started: pairs.get("started")?.parse().ok()?,
            hdf5: pairs.get("hdf5_versions")?.split_terminator(',').map(String::from).collect(),
            has_data: pairs.get("data")?.parse().ok()?,
        })
    }
}

/// The totals at a clean end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub ended: u64,
    pub processes: u64,
    pub calls: u64,
    pub blocks: u64,
    pub value_bytes: u64,
    /// What writers gave up sending.
    pub lost_calls: u64,
    pub lost_writes: u64,
    /// What the hub could not give a stalled recorder. One message holds any number of calls.
    pub lost_messages: u64,
}

impl Totals {
    pub fn pairs(&self) -> Pairs {
        pairs([
            ("ended", self.ended.to_string()),
            ("processes", self.processes.to_string()),
            ("calls", self.calls.to_string()),
            ("blocks", self.blocks.to_string()),
            ("value_bytes", self.value_bytes.to_string()),
            ("lost_calls", self.lost_calls.to_string()),
            ("lost_writes", self.lost_writes.to_string()),
            ("lost_messages", self.lost_messages.to_string()),
        ])
    }

    pub fn parse(pairs: &Pairs) -> Option<Totals> {
        let number = |name: &str| pairs.get(name)?.parse().ok();
        Some(Totals {
            ended: number("ended")?,
            processes: number("processes")?,
            calls: number("calls")?,
            blocks: number("blocks")?,
            value_bytes: number("value_bytes")?,
            lost_calls: number("lost_calls")?,
            lost_writes: number("lost_writes")?,
            lost_messages: number("lost_messages")?,
        })
    }
}

/// The new and changed rows of the tables that calls refer to. A row comes before the first call that needs it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tables<'a> {
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub functions: Vec<Function>,
    #[serde(borrow)]
    pub objects: Vec<Object<'a>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub id: u32,
    pub pid: u32,
    pub job: String,
    pub rank: Option<u32>,
    pub ranks: Option<u32>,
    pub command: Vec<String>,
    pub folder: String,
    pub hdf5: Vec<String>,
    pub joined: u64,
    pub left: Option<u64>,
    pub lost_calls: u64,
    pub lost_writes: u64,
    /// How long it waited for the hub.
    pub waited: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Thread {
    pub process: u32,
    pub thread: u32,
}

/// Ids count from 1, in the order of the rows. 0 is a function whose name was lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Function {
    pub id: u32,
    pub name: String,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Open,
    Close,
    Read,
    Write,
    #[serde(other)]
    Other,
}

/// A file (with the path `/`), group or dataset. New ids count from 1, in the order of the rows; 0 is no object.
/// One place may have several ids.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object<'a> {
    pub id: u32,
    #[serde(borrow)]
    pub file: Cow<'a, str>,
    #[serde(borrow)]
    pub path: Cow<'a, str>,
    pub shared: bool,
    pub chunk: Option<Vec<u64>>,
}

/// The names of the numbers in the column `selection`.
pub const SELECTIONS: [&str; 7] = ["", "all", "box", "strided", "irregular", "points", "empty"];

/// Calls are stored with the feed's numbers for selections and flags, so those can no longer change.
const _: () = {
    use h5shim_feed::call::{flags::*, selection::*};
    assert!(matches!([ALL, BOX, STRIDED, IRREGULAR, POINTS, EMPTY], [1, 2, 3, 4, 5, 6]));
    assert!(matches!([CONVERTS, CUTS_CHUNKS, COLLECTIVE, INDEPENDENT, DIVERTED], [1, 2, 4, 8, 16]));
    assert!(cfg!(target_endian = "little"), "values are stored as they are in memory");
};

/// A piece of the stream of values.
#[derive(Serialize, Deserialize)]
pub struct Values<'a> {
    pub offset: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: &'a [u8],
}

/// Appends the MessagePack form of a value, with its fields by name.
pub fn encode(value: &impl Serialize, to: &mut Vec<u8>) {
    rmp_serde::encode::write_named(to, value).expect("the stored types have a MessagePack form");
}

/// The values that lie end to end in `bytes`. There is an error after the last.
fn decode_all<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> impl FnMut() -> Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(16);
    move || T::deserialize(&mut decoder).map_err(|error| anyhow!("a message cannot be decoded: {error}"))
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    decode_all(bytes)()
}

/// The items of an array, one at a time.
pub fn decode_each<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> Result<impl Iterator<Item = Result<T>>> {
    let len = rmp::decode::read_array_len(&mut bytes).context("a message is not a list")?;
    Ok(std::iter::repeat_with(decode_all(bytes)).take(len as usize))
}
