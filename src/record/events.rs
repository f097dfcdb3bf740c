//! The stored form of blocks and metadata, and the way between it and the feed's records, which are free to change.

use super::format::Process;
use crate::event::{InputKind, Losses};
use anyhow::{Context, Result};
use bytes::Bytes;
use h5shim_feed::record::{self as feed, Caveats, Place, Record};
use h5shim_feed::{DType, Dims, Region, Run, Selection};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// When the hub took it, the id of its process, and what happened.
#[derive(Serialize, Deserialize)]
pub struct Entry<'a>(pub u64, pub u32, #[serde(borrow)] pub Event<'a>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(clippy::large_enum_variant, reason = "most are blocks, and only one exists at a time")]
pub enum Event<'a> {
    Joined(Box<Process>),
    Left { lost_calls: u64, lost_writes: u64, waited: u64 },
    Created { file: Arc<str>, shared: bool },
    Dataset(#[serde(borrow)] Box<Dataset<'a>>),
    Forget { dataset: u64 },
    Block(Block<'a>),
    Attribute { file: Arc<str>, path: Arc<str>, name: String, value: Value },
    Renamed { file: Arc<str>, path: Arc<str>, from: String, to: String },
    Scale { file: Arc<str>, path: Arc<str>, values: Vec<f64> },
    Skipped { file: Arc<str>, path: Arc<str>, reason: String },
    Unwanted { file: Arc<str>, path: Arc<str> },
}

#[derive(Serialize, Deserialize)]
pub struct Dataset<'a> {
    id: u64,
    file: Arc<str>,
    path: Arc<str>,
    #[serde(borrow)]
    members: Vec<Member<'a>>,
    /// `None` on an unlimited axis.
    max: Vec<Option<u64>>,
    shared: bool,
    from_start: bool,
    times_only: bool,
}

#[derive(Serialize, Deserialize)]
struct Member<'a> {
    name: &'a str,
    dtype: &'a str,
    #[serde(with = "serde_bytes")]
    fill: &'a [u8],
}

/// Keys whose values are the usual ones are left out.
#[derive(Serialize, Deserialize)]
pub struct Block<'a> {
    dataset: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    member: u32,
    dtype: &'a str,
    extent: Dims,
    start: Dims,
    count: Dims,
    /// The start and count of this piece, if it is a box but not the whole write's.
    #[serde(default, skip_serializing_if = "is_default")]
    piece: Option<(Dims, Dims)>,
    /// The cells of this piece, if it is no box.
    #[serde(default, skip_serializing_if = "is_default")]
    runs: Option<Vec<(u64, u64)>>,
    #[serde(default, skip_serializing_if = "is_default")]
    flags: u32,
    /// Where its values start in the stream, unless they are in `values`.
    #[serde(default, skip_serializing_if = "is_default")]
    offset: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default", with = "serde_bytes")]
    values: Option<&'a [u8]>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Value {
    Text(Vec<String>),
    Integers(Vec<Integer>),
    Floats(Vec<f64>),
    Paths(Vec<Option<String>>),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Integer {
    Signed(i64),
    Unsigned(u64),
}

impl From<&feed::Value> for Value {
    fn from(value: &feed::Value) -> Value {
        let narrow = |&n: &i128| i64::try_from(n).map_or(Integer::Unsigned(n as u64), Integer::Signed);
        match value {
            feed::Value::Text(texts) => Value::Text(texts.clone()),
            feed::Value::Integers(numbers) => Value::Integers(numbers.iter().map(narrow).collect()),
            feed::Value::Floats(numbers) => Value::Floats(numbers.clone()),
            feed::Value::Paths(paths) => Value::Paths(paths.clone()),
        }
    }
}

impl From<Value> for feed::Value {
    fn from(value: Value) -> feed::Value {
        let widen = |n| match n {
            Integer::Signed(n) => i128::from(n),
            Integer::Unsigned(n) => i128::from(n),
        };
        match value {
            Value::Text(texts) => feed::Value::Text(texts),
            Value::Integers(numbers) => feed::Value::Integers(numbers.into_iter().map(widen).collect()),
            Value::Floats(numbers) => feed::Value::Floats(numbers),
            Value::Paths(paths) => feed::Value::Paths(paths),
        }
    }
}

/// Where a block's values are.
#[derive(Clone, Copy)]
pub enum Location<'a> {
    Stream(u64),
    Here(&'a [u8]),
}

fn dtype(name: &str) -> Result<DType> {
    DType::ALL.into_iter().find(|dtype| dtype.name() == name).with_context(|| format!("there is no type '{name}'"))
}

impl<'a> Block<'a> {
    pub fn of(block: &feed::Block, location: Location<'a>) -> Block<'a> {
        let Caveats { untransformed, rounded, diverted, .. } = block.caveats;
        let flags = [!block.first, !block.last, untransformed, rounded, diverted];
        let (piece, runs) = match &block.selection {
            Selection::Box(region) if *region == block.bounds => (None, None),
            Selection::Box(region) => (Some((region.start.clone(), region.count.clone())), None),
            Selection::Runs(runs) => (None, Some(runs.iter().map(|run| (run.start, run.len)).collect())),
        };
        let (offset, values) = match location {
            Location::Stream(offset) => (Some(offset), None),
            Location::Here(values) => (None, Some(values)),
        };
        Block {
            dataset: block.dataset,
            member: block.member,
            dtype: block.dtype.name(),
            extent: block.extent.clone(),
            start: block.bounds.start.clone(),
            count: block.bounds.count.clone(),
            piece,
            runs,
            flags: flags.iter().rev().fold(0, |flags, &is_set| flags << 1 | u32::from(is_set)),
            offset,
            values,
        }
    }

    fn restore(self) -> Result<(feed::Block, Location<'a>)> {
        let [continued, unfinished, untransformed, rounded, diverted] =
            std::array::from_fn(|bit| self.flags >> bit & 1 == 1);
        let bounds = Region { start: self.start, count: self.count };
        let selection = match (self.runs, self.piece) {
            (Some(runs), _) => Selection::Runs(runs.into_iter().map(|(start, len)| Run { start, len }).collect()),
            (None, Some((start, count))) => Selection::Box(Region { start, count }),
            (None, None) => Selection::Box(bounds.clone()),
        };
        let block = feed::Block {
            dataset: self.dataset,
            member: self.member,
            dtype: dtype(self.dtype)?,
            extent: self.extent,
            bounds,
            selection,
            first: !continued,
            last: !unfinished,
            caveats: Caveats { untransformed, rounded, diverted, ..Caveats::default() },
        };
        let location = self.values.map(Location::Here).or(self.offset.map(Location::Stream));
        Ok((block, location.context("a block has no values")?))
    }
}

impl<'a> Dataset<'a> {
    fn of(id: u64, dataset: &'a feed::Dataset) -> Dataset<'a> {
        let member = |member: &'a feed::Member| Member {
            name: &member.name,
            dtype: member.dtype.name(),
            fill: &member.fill[..member.dtype.size()],
        };
        Dataset {
            id,
            file: dataset.place.file.clone(),
            path: dataset.place.path.clone(),
            members: dataset.members.iter().map(member).collect(),
            max: dataset.max.iter().map(|&max| (max != u64::MAX).then_some(max)).collect(),
            shared: dataset.shared,
            from_start: dataset.from_start,
            times_only: dataset.times_only,
        }
    }

    fn restore(self) -> Result<Record> {
        let member = |member: &Member| {
            let fill = std::array::from_fn(|at| member.fill.get(at).copied().unwrap_or(0));
            Ok(feed::Member { name: member.name.into(), dtype: dtype(member.dtype)?, fill })
        };
        let dataset = feed::Dataset {
            place: Place { file: self.file, path: self.path },
            members: self.members.iter().map(member).collect::<Result<_>>()?,
            max: self.max.iter().map(|max| max.unwrap_or(u64::MAX)).collect(),
            shared: self.shared,
            from_start: self.from_start,
            times_only: self.times_only,
        };
        Ok(Record::Dataset { id: self.id, dataset: Box::new(dataset) })
    }
}

impl<'a> Event<'a> {
    /// The event for a record of metadata.
    pub fn of(record: &'a Record) -> Option<Event<'a>> {
        Some(match record {
            Record::Created { file, shared } => Event::Created { file: file.clone(), shared: *shared },
            Record::Dataset { id, dataset } => Event::Dataset(Box::new(Dataset::of(*id, dataset))),
            Record::Forget { id } => Event::Forget { dataset: *id },
            Record::Attribute { place: Place { file, path }, name, value } => {
                Event::Attribute { file: file.clone(), path: path.clone(), name: name.clone(), value: value.into() }
            }
            Record::AttributeRenamed { place: Place { file, path }, from, to } => {
                Event::Renamed { file: file.clone(), path: path.clone(), from: from.clone(), to: to.clone() }
            }
            Record::Scale { place: Place { file, path }, values } => {
                Event::Scale { file: file.clone(), path: path.clone(), values: values.clone() }
            }
            Record::Skipped { place: Place { file, path }, reason } => {
                Event::Skipped { file: file.clone(), path: path.clone(), reason: reason.clone() }
            }
            Record::Unwanted { place: Place { file, path } } => {
                Event::Unwanted { file: file.clone(), path: path.clone() }
            }
            Record::Hello(_) | Record::Library { .. } | Record::Object { .. } | Record::Block(_) => return None,
        })
    }

    /// What the writer sent, but for a block's values; and where those are.
    pub fn restore(self) -> Result<(InputKind, Option<Location<'a>>)> {
        let mut location = None;
        let record = match self {
            Event::Left { lost_calls: calls, lost_writes: writes, waited } => {
                return Ok((InputKind::Left(Losses { writes, calls, waited: Duration::from_nanos(waited) }), None));
            }
            Event::Joined(process) => {
                let Process { pid, job, rank, ranks, command, folder, .. } = *process;
                Record::Hello(Box::new(feed::Process { pid, job, rank, ranks, command, folder, ..Default::default() }))
            }
            Event::Created { file, shared } => Record::Created { file, shared },
            Event::Dataset(dataset) => dataset.restore()?,
            Event::Forget { dataset } => Record::Forget { id: dataset },
            Event::Block(block) => {
                let (block, at) = block.restore()?;
                location = Some(at);
                Record::Block(block)
            }
            Event::Attribute { file, path, name, value } => {
                Record::Attribute { place: Place { file, path }, name, value: value.into() }
            }
            Event::Renamed { file, path, from, to } => {
                Record::AttributeRenamed { place: Place { file, path }, from, to }
            }
            Event::Scale { file, path, values } => Record::Scale { place: Place { file, path }, values },
            Event::Skipped { file, path, reason } => Record::Skipped { place: Place { file, path }, reason },
            Event::Unwanted { file, path } => Record::Unwanted { place: Place { file, path } },
        };
        Ok((InputKind::Record(record, Bytes::new()), location))
    }
}
