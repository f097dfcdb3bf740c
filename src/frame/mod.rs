//! A frame: one field at one step, as sinks see it.

mod mask;
mod meta;
mod sample;

pub use mask::Mask;
pub use meta::{Axis, Meta, Packing};
pub use sample::{Mark, Part, Samples, Span};

use crate::values::Stats;
use bytes::Bytes;
use h5shim_feed::record::{Caveats, Place};
use h5shim_feed::{DType, Dims};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// A job's dataset through time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// Counts the hub's fields from 0.
    pub id: u32,
    /// The shortest name that no earlier field of the hub has. It never changes, and may hold any character.
    pub name: String,
    /// The same for the same field on every machine of a job: file, path and member with the counter left out.
    pub key: String,
}

/// How the steps of a field were told apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// The file and path with `*` for the step counter, once that has been seen to change.
    pub counter: Option<String>,
    /// The dataset's axis that counts steps.
    pub step_axis: Option<u8>,
    /// Each frame holds what one append added.
    pub appends: bool,
    /// The same dataset has been written over.
    pub rewritten: bool,
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ways = [
            self.step_axis.filter(|_| !self.appends).map(|axis| format!("steps along axis {axis}")),
            self.appends.then(|| "a step per append".into()),
            self.counter.as_ref().map(|pattern| format!("numbered as {pattern}")),
            self.rewritten.then(|| "a step per rewrite".into()),
        ];
        let ways: Vec<String> = ways.into_iter().flatten().collect();
        f.write_str(&if ways.is_empty() { "written once".into() } else { ways.join(", ") })
    }
}

/// One field at one step. Cloning copies no values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub field: Arc<Field>,
    pub reading: Reading,
    /// The real file and path of this frame.
    pub place: Place,
    /// Counts the field's steps from 0, in order of arrival.
    pub step: u64,
    /// What the program called the step: the counter in the name, the index on the step axis, or both as
    /// `counter:index`; `step` itself for a dataset that is written over. The same on every machine of a job.
    pub label: String,
    /// 0, or how many times the step has been written again with other values.
    pub revision: u32,
    /// The shape, without the step axis.
    pub shape: Dims,
    /// The type in the file.
    pub dtype: DType,
    /// Whether every cell was written.
    pub complete: bool,
    /// 1, unless the frame is larger than `--memory`: then `data` holds only every `stride`th cell of each axis.
    pub stride: u64,
    /// The values of [`Frame::data_shape`] as the file holds them, packed in row-major order and aligned.
    /// Holding them keeps the pool's memory; see [`Frame::detached`].
    #[serde(skip)]
    pub data: Bytes,
    /// Which cells of `data` were written, if not all. The others hold the dataset's fill value.
    pub written: Option<Arc<Mask>>,
    /// Of all written cells, in physical values: without `_FillValue`, and after `scale_factor` and `add_offset`.
    pub stats: Stats,
    pub meta: Arc<Meta>,
    /// Whether `meta` is final. If not, [`Event::Settled`](crate::event::Event::Settled) follows.
    pub settled: bool,
    pub caveats: Caveats,
}

impl Frame {
    /// The shape of `data`.
    pub fn data_shape(&self) -> Dims {
        self.shape.iter().map(|length| length.div_ceil(self.stride)).collect()
    }

    /// The words for each way in which the frame is less than all that the file holds. Show them with it.
    pub fn labels(&self) -> Vec<&'static str> {
        let labels = [
            (!self.complete, "partial"),
            (self.revision > 0, "revised"),
            (self.stride > 1, "downsampled"),
            (self.caveats.untransformed, "untransformed"),
            (self.caveats.rounded, "rounded"),
            (self.caveats.overlapped, "overlapped"),
            (self.caveats.diverted, "diverted"),
        ];
        labels.into_iter().filter_map(|(applies, label)| applies.then_some(label)).collect()
    }

    /// A copy whose values are on the heap, so that keeping it takes nothing from the pool.
    pub fn detached(&self) -> Frame {
        Frame { data: Buffer::copy_of(&self.data).freeze(), ..self.clone() }
    }

    /// A complete frame of the given values, with no metadata: for tests and benchmarks of sinks.
    pub fn of(name: &str, step: u64, shape: &[u64], dtype: DType, values: &[u8]) -> Frame {
        let data = Buffer::copy_of(values).freeze();
        Frame {
            field: Arc::new(Field { id: 0, name: name.into(), key: name.into() }),
            reading: Reading::default(),
            place: Place { file: "/example.h5".into(), path: format!("/{name}").into() },
            step,
            label: step.to_string(),
            revision: 0,
            shape: shape.into(),
            dtype,
            complete: true,
            stride: 1,
            stats: Stats::of(&data, dtype, None),
            data,
            written: None,
            meta: Arc::new(Meta { axes: vec![Axis::default(); shape.len()], ..Meta::default() }),
            settled: true,
            caveats: Caveats::default(),
        }
    }
}

/// Bytes on the heap, aligned for every [`DType`].
#[derive(Clone, Debug, Default)]
pub struct Buffer {
    words: Vec<u64>,
    len: usize,
}

impl Buffer {
    pub fn zeroed(len: usize) -> Buffer {
        Buffer { words: vec![0; len.div_ceil(8)], len }
    }

    pub fn copy_of(bytes: &[u8]) -> Buffer {
        let (whole, rest) = bytes.as_chunks();
        let last = (!rest.is_empty()).then(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
        Buffer { words: whole.iter().copied().chain(last).map(u64::from_ne_bytes).collect(), len: bytes.len() }
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }
}
