//! One group of the store: a field's values, step by step, and their coordinates.
//!
//! A frame's chunks are written at once, and readers see them when the group's metadata is next replaced. That holds
//! the metadata of all its arrays, so their lengths agree at every moment.

use super::array::{Array, Plan};
use super::layout::is_list;
use crate::frame::{Axis, Frame};
use crate::sinks::SinkOptions;
use crate::sinks::folder::{Names, cannot_write, make_folder, replace};
use crate::sinks::gather::Route;
use crate::values::{Scalar, Wide};
use crate::with_type;
use anyhow::{Context, Result};
use h5shim_feed::DType;
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use zarrs::metadata::v3::GroupMetadataV3;

/// A frame is cut along its first axis into chunks of about this many bytes.
const CHUNK_BYTES: u64 = 32 << 20;
/// A list has chunks of at least this many cells, and starts a new group when it needs more than so many chunks.
const LIST_CHUNK: u64 = 512;
const LIST_CHUNKS: u64 = 64;
/// Steps in one chunk of a coordinate.
const ROWS: usize = 512;

pub struct Series {
    path: PathBuf,
    values: Array,
    /// The bytes of a cell that holds nothing.
    blank: Vec<u8>,
    stride: u64,
    /// Cells of the first axis in a chunk.
    thickness: u64,
    /// The coordinates of the axes.
    axes: Vec<Array>,
    /// The coordinates along `step`.
    columns: Vec<Column>,
    rows: Vec<Row>,
    row_of_step: BTreeMap<u64, usize>,
    /// The chunks of the columns that are out of date.
    stale: BTreeSet<usize>,
    labels: BTreeSet<&'static str>,
    field: String,
}

/// What is known of one step.
struct Row {
    step: u64,
    time: Option<f64>,
    complete: bool,
    length: u64,
    origin: Vec<f64>,
}

#[derive(Clone, Copy)]
enum Fact {
    Step,
    Time,
    Complete,
    Length,
    /// How far an axis has moved since the first step.
    Shift(usize),
}

/// A coordinate along `step`. Its array is made once some step has something to say in it.
struct Column {
    fact: Fact,
    name: String,
    attributes: Map<String, Value>,
    is_needed: bool,
    array: Option<Array>,
}

impl Fact {
    fn dtype(self) -> DType {
        match self {
            Fact::Step | Fact::Length => DType::I64,
            Fact::Complete => DType::Bool,
            Fact::Time | Fact::Shift(_) => DType::F64,
        }
    }

    /// Its value at a step, and whether that is worth an array.
    fn of(self, row: &Row, first: &Row) -> (Wide, bool) {
        match self {
            Fact::Step => (Wide::Integer(row.step.into()), true),
            Fact::Time => (Wide::Real(row.time.unwrap_or(f64::NAN)), row.time.is_some()),
            Fact::Complete => (Wide::Integer(row.complete.into()), !row.complete),
            Fact::Length => (Wide::Integer(row.length.into()), row.length != first.length),
            Fact::Shift(axis) => {
                let shift = row.origin[axis] - first.origin[axis];
                (Wide::Real(shift), shift.abs() > 0.0)
            }
        }
    }
}

fn bytes_of(value: Wide, dtype: DType) -> Vec<u8> {
    with_type!(dtype, T => bytemuck::bytes_of(&T::narrow(value)).to_vec())
}

/// xarray turns "days since" into dates, which would be false without the calendar, or keep the store from opening.
fn units(units: &Option<String>) -> Map<String, Value> {
    let entry = |units: &String| (if units.contains("since") { "time_units" } else { "units" }.into(), json!(units));
    units.iter().map(entry).collect()
}

/// The attributes by which xarray masks and unpacks the values, and names them.
fn attributes(frame: &Frame) -> Map<String, Value> {
    let (meta, mut attributes) = (&frame.meta, units(&frame.meta.units));
    let fill = meta.packing.fill_as(frame.dtype).filter(|_| frame.dtype != DType::Bool).map(|fill| match fill {
        Wide::Integer(fill) => json!(fill),
        fill => json!(fill.real()),
    });
    let text = |name: &'static str| (name, meta.attrs.get(name).and_then(|value| value.text(0)).map(Value::from));
    let known = [
        ("missing_value", fill),
        ("scale_factor", (meta.packing.scale != 1.0).then(|| json!(meta.packing.scale))),
        ("add_offset", (meta.packing.offset != 0.0).then(|| json!(meta.packing.offset))),
        text("long_name"),
        text("standard_name"),
    ];
    attributes
        .extend(known.into_iter().filter_map(|(name, value)| Some((name.into(), value.filter(|it| !it.is_null())?))));
    attributes
}

/// An array of one axis, which xarray takes as a coordinate.
fn coordinate(
    group: &Path,
    name: &str,
    along: &str,
    chunk: u64,
    dtype: DType,
    about: Map<String, Value>,
) -> Result<Array> {
    let (dimensions, chunk, fill) = (&[along.into()], &[chunk.max(1)], &bytes_of(Wide::Real(f64::NAN), dtype));
    Array::create(group, Plan { name, dimensions, chunk, dtype, fill, attributes: about, compress: false })
}

impl Series {
    pub fn start(path: PathBuf, frame: &Frame, options: &SinkOptions) -> Result<Series> {
        // `--force` has kept a group of this name, whose chunks would pass for this run's.
        if path.join("zarr.json").is_file() {
            std::fs::remove_dir_all(&path).with_context(|| cannot_write(&path))?;
        }
        make_folder(&path, |_| false)?;
        let stride = options.stride();
        let mut names = Names::default();
        let mut dimensions = vec![names.claim("step")];
        let name = names.claim(&path.file_name().unwrap_or_default().to_string_lossy());
        let column = |fact, name, attributes| Column { fact, name, attributes, is_needed: false, array: None };
        let mut columns = vec![column(Fact::Step, dimensions[0].clone(), Map::new())];
        let (mut axes, mut chunk) = (Vec::new(), vec![1]);
        for (index, length) in frame.shape.iter().map(|length| length.div_ceil(stride)).enumerate() {
            let axis: Axis = frame.meta.axes.get(index).cloned().unwrap_or_default();
            let name = names.claim(&axis.name.clone().unwrap_or_else(|| format!("axis_{index}")));
            let is_placed = axis.spacing.is_some() || axis.positions.is_some();
            if is_placed || (stride > 1 && !(index == 0 && is_list(frame))) {
                let mut array = coordinate(&path, &name, &name, length, DType::F64, units(&axis.units))?;
                let positions: Vec<f64> = (0..length).map(|cell| axis.position(cell * stride)).collect();
                array.resize(&[length])?;
                array.store(&[0], |out| out.write_all(bytemuck::cast_slice(&positions)))?;
                axes.push(array);
                columns.push(column(Fact::Shift(index), names.claim(&format!("{name}_shift")), units(&axis.units)));
            }
            dimensions.push(name);
            chunk.push(length.max(1));
        }
        columns.push(column(Fact::Time, names.claim("time"), units(&frame.meta.time_units)));
        columns.push(column(Fact::Complete, names.claim("complete"), Map::new()));
        columns.push(column(Fact::Length, names.claim("length"), Map::new()));

        if let [_, first, rest @ ..] = &mut chunk[..] {
            let plane: u64 = rest.iter().product();
            let pieces = (*first * plane * frame.dtype.size() as u64).div_ceil(CHUNK_BYTES);
            *first = first.div_ceil(pieces).max(if is_list(frame) { LIST_CHUNK / plane } else { 1 });
        }
        let fill = frame.meta.packing.fill_as(frame.dtype).filter(|_| !frame.dtype.is_float());
        let blank = bytes_of(fill.unwrap_or(Wide::Complex(f64::NAN, f64::NAN)), frame.dtype);
        let (dtype, attributes, compress) = (frame.dtype, attributes(frame), options.compress);
        let plan =
            Plan { name: &name, dimensions: &dimensions, chunk: &chunk, dtype, fill: &blank, attributes, compress };
        Ok(Series {
            values: Array::create(&path, plan)?,
            path,
            blank,
            stride,
            thickness: chunk.get(1).copied().unwrap_or(1),
            axes,
            columns,
            rows: Vec::new(),
            row_of_step: BTreeMap::new(),
            stale: BTreeSet::new(),
            labels: BTreeSet::new(),
            field: frame.field.name.clone(),
        })
    }

    /// Whether a frame of this series' layout suits the size of its chunks.
    pub fn has_room_for(&self, frame: &Frame) -> bool {
        let (length, bytes) = (self.length(frame), frame.data.len() as u64);
        let is_mostly_padding = length > 0 && self.thickness > LIST_CHUNKS * length.max(LIST_CHUNK);
        !is_mostly_padding && length.div_ceil(self.thickness) <= LIST_CHUNKS.max(4 * bytes / CHUNK_BYTES)
    }

    fn length(&self, frame: &Frame) -> u64 {
        frame.shape.first().map_or(1, |length| length.div_ceil(self.stride))
    }

    /// Steps take their rows in order of arrival, and a revision takes that of its step.
    pub fn add(&mut self, frame: &Frame) -> Result<()> {
        let index = self.row_of_step.get(&frame.step).copied().unwrap_or(self.rows.len());
        let length = self.length(frame);
        self.store(frame, index, length.max(self.rows.get(index).map_or(0, |old| old.length)))?;

        let origin = |axis: usize| frame.meta.axes.get(axis).map_or(0.0, |axis| axis.position(0));
        let origin = (0..frame.shape.len()).map(origin).collect();
        let row = Row { step: frame.step, time: frame.meta.time, complete: frame.complete, length, origin };
        for column in &mut self.columns {
            column.is_needed |= column.fact.of(&row, self.rows.first().unwrap_or(&row)).1;
        }
        self.rows.splice(index..self.rows.len().min(index + 1), [row]);
        self.row_of_step.insert(frame.step, index);
        self.stale.insert(index / ROWS);
        self.labels.extend(frame.labels());
        let lengths = frame.shape.iter().zip(&self.values.shape()[1..]);
        let lengths = lengths.map(|(length, &so_far)| length.div_ceil(self.stride).max(so_far));
        self.values.resize(&[self.rows.len() as u64].into_iter().chain(lengths).collect::<Vec<_>>())
    }

    /// Writes the chunks of one row, as far as `length` on the first axis.
    fn store(&self, frame: &Frame, row: usize, length: u64) -> Result<()> {
        let whole = Route::through(frame, self.stride);
        let mut chunk = vec![0; frame.shape.len() + 1];
        chunk[0] = row as u64;
        for piece in 0..length.div_ceil(self.thickness) {
            let (mut route, first) = (whole.clone(), (piece * self.thickness) as usize);
            if let Some(walk) = route.walks.first_mut() {
                walk.count = walk.count.saturating_sub(first).min(self.thickness as usize);
                (route.start, chunk[1]) = (first * walk.step as usize, piece);
            }
            self.values.store(&chunk, |out| match &frame.written {
                None => route.copy(frame, out),
                Some(mask) => with_type!(frame.dtype, T => {
                    let blank: T = bytemuck::pod_read_unaligned(&self.blank);
                    route.convert(&frame.data, |at, value: T| if mask.get(at as u64) { value } else { blank }, out)
                }),
            })?;
        }
        Ok(())
    }

    /// Lets readers see the steps so far.
    pub fn publish(&mut self) -> Result<()> {
        for column in self.columns.iter_mut().filter(|column| column.is_needed) {
            let (fact, dtype) = (column.fact, column.fact.dtype());
            let (array, stale): (_, Vec<usize>) = match &mut column.array {
                Some(array) => (array, self.stale.iter().copied().collect()),
                none => {
                    let array =
                        coordinate(&self.path, &column.name, "step", ROWS as u64, dtype, column.attributes.clone())?;
                    (none.insert(array), (0..self.rows.len().div_ceil(ROWS)).collect())
                }
            };
            for chunk in stale {
                let rows = self.rows[chunk * ROWS..].iter().take(ROWS);
                let bytes: Vec<u8> = rows.flat_map(|row| bytes_of(fact.of(row, &self.rows[0]).0, dtype)).collect();
                array.store(&[chunk as u64], |out| out.write_all(&bytes))?;
            }
            array.resize(&[self.rows.len() as u64])?;
        }
        self.stale.clear();

        let along_steps = self.columns.iter().skip(1).filter(|column| column.is_needed);
        let coordinates: Vec<&str> = along_steps.map(|column| column.name.as_str()).collect();
        let mut group = GroupMetadataV3::default();
        group.attributes.insert("field".into(), json!(self.field));
        group
            .attributes
            .extend((!coordinates.is_empty()).then(|| ("coordinates".into(), json!(coordinates.join(" ")))));
        group.attributes.extend((!self.labels.is_empty()).then(|| ("labels".into(), json!(self.labels))));
        group.attributes.extend((self.stride > 1).then(|| ("stride".into(), json!(self.stride))));
        let mut arrays = Map::new();
        let columns = self.columns.iter_mut().filter_map(|column| column.array.as_mut());
        for array in columns.chain(&mut self.axes).chain([&mut self.values]) {
            arrays.insert(array.name.clone(), json!(array.publish()?));
        }
        let mut group = json!(group);
        group["consolidated_metadata"] = json!({"kind": "inline", "must_understand": false, "metadata": arrays});
        replace(&self.path.join("zarr.json"), &serde_json::to_vec(&group)?)
    }
}
