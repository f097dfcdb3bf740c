//! Calls as they are stored: by column, and each column by byte plane, with as many planes as its range needs.
//! That leaves the compressor a third of the bytes, in long runs.

use super::format::{decode, encode};
use anyhow::{Result, ensure};
use multiversion::multiversion;
use serde::{Deserialize, Serialize};

/// The most calls in a message that a reader takes.
const MOST: usize = 1 << 16;

/// Calls, with a column for each field. A signed number is kept as its two's complement.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Columns {
    pub process: Vec<u64>,
    pub thread: Vec<u64>,
    pub function: Vec<u64>,
    pub object: Vec<u64>,
    pub start: Vec<u64>,
    pub duration: Vec<u64>,
    pub bytes: Vec<u64>,
    pub result: Vec<u64>,
    pub selection: Vec<u64>,
    pub flags: Vec<u64>,
}

/// The smallest value, and the planes of each value's distance from it, the lowest first.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Packed<'a>(i64, #[serde(with = "serde_bytes")] &'a [u8]);

#[derive(Serialize, Deserialize)]
struct Message<'a> {
    count: usize,
    origin: u64,
    #[serde(borrow)]
    process: Packed<'a>,
    thread: Packed<'a>,
    function: Packed<'a>,
    object: Packed<'a>,
    /// From the start of the row before.
    start: Packed<'a>,
    duration: Packed<'a>,
    bytes: Packed<'a>,
    result: Packed<'a>,
    selection: Packed<'a>,
    flags: Packed<'a>,
}

/// Appends the planes, and returns the base.
#[multiversion(targets("x86_64+avx2"))]
fn pack(values: &[u64], planes: &mut Vec<u8>) -> i64 {
    let (base, top) =
        values.iter().fold((i64::MAX, i64::MIN), |(low, high), &value| (low.min(value as i64), high.max(value as i64)));
    let bits = u64::BITS - top.wrapping_sub(base).leading_zeros();
    for shift in (0..bits).step_by(8) {
        let at = planes.len();
        planes.resize(at + values.len(), 0);
        for (byte, value) in planes[at..].iter_mut().zip(values) {
            *byte = (value.wrapping_sub(base as u64) >> shift) as u8;
        }
    }
    base
}

#[multiversion(targets("x86_64+avx2"))]
fn unpack(base: i64, planes: &[u8], values: &mut [u64]) {
    values.fill(base as u64);
    for (plane, shift) in planes.chunks_exact(values.len()).zip((0..u64::BITS).step_by(8)) {
        for (value, &byte) in values.iter_mut().zip(plane) {
            *value = value.wrapping_add(u64::from(byte) << shift);
        }
    }
}

impl Columns {
    pub fn len(&self) -> usize {
        self.start.len()
    }

    pub fn is_empty(&self) -> bool {
        self.start.is_empty()
    }

    fn all(&mut self) -> [&mut Vec<u64>; 10] {
        let Columns { process, thread, function, object, start, duration, bytes, result, selection, flags } = self;
        [process, thread, function, object, start, duration, bytes, result, selection, flags]
    }

    /// Moves the calls, of which there is at least one, into a message. `planes` is room to work in.
    pub fn drain_into(&mut self, message: &mut Vec<u8>, planes: &mut Vec<u8>) {
        let (count, origin) = (self.len(), self.start[0]);
        let mut last = origin;
        self.start.iter_mut().for_each(|start| *start = start.wrapping_sub(std::mem::replace(&mut last, *start)));
        planes.clear();
        let spans = self.all().map(|column| {
            let (at, base) = (planes.len(), pack(column, planes));
            column.clear();
            (base, at..planes.len())
        });
        let [process, thread, function, object, start, duration, bytes, result, selection, flags] =
            spans.map(|(base, span)| Packed(base, &planes[span]));
        let packed = Message {
            count,
            origin,
            process,
            thread,
            function,
            object,
            start,
            duration,
            bytes,
            result,
            selection,
            flags,
        };
        encode(&packed, message);
    }

    /// Replaces the calls with those of a message.
    pub fn read(&mut self, message: &[u8]) -> Result<()> {
        let Message {
            count,
            origin,
            process,
            thread,
            function,
            object,
            start,
            duration,
            bytes,
            result,
            selection,
            flags,
        } = decode(message)?;
        ensure!((1..=MOST).contains(&count), "a message claims {count} calls");
        let packed = [process, thread, function, object, start, duration, bytes, result, selection, flags];
        for (column, Packed(base, planes)) in self.all().into_iter().zip(packed) {
            ensure!(planes.len() % count == 0 && planes.len() / count <= 8, "a column of calls has the wrong length");
            column.resize(count, 0);
            unpack(base, planes, column);
        }
        let mut last = origin;
        for start in &mut self.start {
            last = last.wrapping_add(*start);
            *start = last;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_of_any_range_come_back_as_they_were() {
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut read, mut planes) = (Columns::default(), Vec::new());
        for _ in 0..500 {
            let (mut columns, count) = (Columns::default(), rng.usize(1..100));
            for column in columns.all() {
                let (base, mask) = (rng.u64(..) >> rng.u32(0..64), u64::MAX.checked_shr(rng.u32(0..=64)).unwrap_or(0));
                column.extend((0..count).map(|_| base.wrapping_sub(rng.u64(..) & mask)));
            }
            let (expected, mut message) = (columns.clone(), Vec::new());
            columns.drain_into(&mut message, &mut planes);
            read.read(&message).unwrap();
            assert_eq!(read, expected);
            assert_eq!(columns, Columns::default());
        }
    }
}
