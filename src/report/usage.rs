//! Sums of calls: the small ones that a scan makes, and the full ones that a report shows.

use crate::record::format::SELECTIONS;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use std::ops::AddAssign;

/// The classes of size. Each goes up to four times the bytes of the one before, and the last has no limit.
pub const SIZES: usize = 12;

/// The most bytes in a class of size.
pub const fn size_limit(class: usize) -> u64 {
    256 << (2 * class)
}

#[inline]
pub fn size_class(bytes: u64) -> u8 {
    let bits = u64::BITS - (bytes.saturating_sub(1) >> 8).leading_zeros();
    bits.div_ceil(2).min(SIZES as u32 - 1) as u8
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

pub fn as_seconds<S: Serializer>(nanoseconds: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(seconds(*nanoseconds))
}

/// 0 of nothing.
pub fn fraction(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub calls: u64,
    pub bytes: u64,
    /// In nanoseconds.
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    pub time: u64,
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Tally) {
        self.calls += other.calls;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.time = self.time.saturating_add(other.time);
    }
}

impl Tally {
    /// Of the rows for which `counts` holds.
    pub fn of(rows: &[Row], counts: impl Fn(&Key) -> bool) -> Tally {
        let mut sum = Tally::default();
        rows.iter().filter(|row| counts(&row.key)).for_each(|row| sum += row.tally);
        sum
    }

    /// Bytes per second of the time in these calls.
    pub fn bandwidth(&self) -> Option<f64> {
        (self.time > 0).then(|| self.bytes as f64 / seconds(self.time))
    }
}

/// What the report tells apart among calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// Of a dataset's values.
    Read,
    Write,
    /// Any other call that shows its object to be a dataset.
    Dataset,
    OpenFile,
    /// It closes a file, if its object is one.
    Release,
    Other,
    Failed,
}

/// What the calls of a [`Row`] have in common. The order of the fields is that of the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub file: u32,
    pub object: u32,
    pub task: u32,
    pub kind: Kind,
    pub size: u8,
    pub selection: u8,
    pub flags: u8,
}

impl Key {
    pub fn is_transfer(&self) -> bool {
        matches!(self.kind, Kind::Read | Kind::Write)
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub key: Key,
    pub tally: Tally,
}

/// Sorted rows, file by file.
pub fn by_file(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    rows.chunk_by(|a, b| a.key.file == b.key.file).filter(|rows| rows[0].key.object != 0)
}

/// Sorted rows, dataset by dataset.
pub fn by_dataset(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    let is_dataset = |rows: &&[Row]| rows[0].key.object != 0 && rows.iter().any(|row| row.key.kind <= Kind::Dataset);
    rows.chunk_by(|a, b| a.key.object == b.key.object).filter(is_dataset)
}

/// One object's rows, task by task.
pub fn by_task(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    rows.chunk_by(|a, b| a.key.task == b.key.task)
}

/// Reads, or writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transfers {
    pub tally: Tally,
    pub sizes: [u64; SIZES],
    pub selections: [u64; SELECTIONS.len()],
}

/// The name of each kind of selection that occurs, with its count.
pub fn named(selections: &[u64]) -> impl Iterator<Item = (&'static str, u64)> {
    let names = SELECTIONS.into_iter().map(|name| if name.is_empty() { "unknown" } else { name });
    names.zip(selections.iter().copied()).filter(|&(_, count)| count > 0)
}

impl Serialize for Transfers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("calls", &self.tally.calls)?;
        map.serialize_entry("bytes", &self.tally.bytes)?;
        map.serialize_entry("seconds", &seconds(self.tally.time))?;
        map.serialize_entry("bandwidth", &self.tally.bandwidth())?;
        map.serialize_entry("sizes", &self.sizes)?;
        map.serialize_entry("selections", &named(&self.selections).collect::<std::collections::BTreeMap<_, _>>())?;
        map.end()
    }
}

/// All the calls on a file, on a dataset, or by a task.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    pub calls: u64,
    pub failed: u64,
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    pub time: u64,
    pub write: Transfers,
    pub read: Transfers,
}

impl Usage {
    pub fn of(rows: &[Row]) -> Usage {
        let mut usage = Usage::default();
        rows.iter().for_each(|row| usage.add(row));
        usage
    }

    pub fn add(&mut self, &Row { key, tally }: &Row) {
        self.calls += tally.calls;
        self.time = self.time.saturating_add(tally.time);
        let transfers = match key.kind {
            Kind::Read => &mut self.read,
            Kind::Write => &mut self.write,
            Kind::Failed => return self.failed += tally.calls,
            _ => return,
        };
        transfers.tally += tally;
        transfers.sizes[key.size as usize] += tally.calls;
        transfers.selections[Some(key.selection as usize).filter(|&n| n < SELECTIONS.len()).unwrap_or(0)] +=
            tally.calls;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_of_size_ends_at_its_limit() {
        assert_eq!([0, 1, u64::MAX].map(size_class), [0, 0, SIZES as u8 - 1]);
        for class in 0..SIZES - 1 {
            assert_eq!([size_limit(class), size_limit(class) + 1].map(size_class), [class as u8, class as u8 + 1]);
        }
    }
}
