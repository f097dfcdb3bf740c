//! What the hub remembers of each file: attributes, dimension scales and times. Its memory is bounded.

use crate::values::Wide;
use h5shim_feed::record::{Block, Place, Value, is_time, leaf};
use h5shim_feed::{DType, Region};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// Past this many bytes, the half that has been unused for longest is forgotten.
const BUDGET: usize = 128 << 20;
/// The most values of one scale, or the last so many times.
const LONGEST: u64 = 1 << 16;
/// Roughly what an object with an attribute costs.
const OBJECT: usize = 900;

/// A group or dataset.
#[derive(Default)]
pub struct Object {
    pub attrs: Arc<BTreeMap<String, Value>>,
    /// The edition in which its time, as an attribute or as its values, was last written.
    pub timed: u64,
    /// The editions in which that time took its present value, and the one before.
    pub retimed: [u64; 2],
    pub series: Series,
    /// The path of the dataset of times in this group.
    pub times: Option<Arc<str>>,
    used: Cell<u64>,
    bytes: usize,
}

impl Object {
    /// Every rank may write the same time.
    fn note_time(&mut self, edition: u64, is_new: bool) {
        self.timed = edition;
        if is_new {
            self.retimed = [edition, self.retimed[0]];
        }
    }
}

/// The values of a one-dimensional dataset, NaN where they are not known.
#[derive(Default)]
pub struct Series {
    first: u64,
    values: VecDeque<f64>,
    /// The dataset's length.
    pub len: u64,
    /// The last write's value, if it had only one.
    pub latest: Option<f64>,
}

impl Series {
    pub fn get(&self, index: u64) -> Option<f64> {
        self.values.get(index.checked_sub(self.first)? as usize).copied().filter(|x| x.is_finite())
    }

    fn set(&mut self, index: u64, value: f64) {
        if index >= self.first.saturating_add(LONGEST) {
            let first = index + 1 - LONGEST;
            self.values.drain(..((first - self.first) as usize).min(self.values.len()));
            self.first = if self.values.is_empty() { index } else { first };
        }
        let Some(at) = index.checked_sub(self.first).map(|at| at as usize) else { return };
        if at >= self.values.len() {
            self.values.resize(at + 1, f64::NAN);
        }
        self.values[at] = value;
    }
}

#[derive(Default)]
pub struct Catalog {
    files: FxHashMap<Arc<str>, FxHashMap<Arc<str>, Object>>,
    /// Grows with every change.
    pub edition: u64,
    /// The bytes added since the last count, and that count.
    bytes: usize,
}

/// The path of the group that holds an object.
pub fn parent(path: &str) -> Option<&str> {
    (path.len() > 1).then(|| path.rfind('/').map(|at| &path[..at.max(1)])).flatten()
}

impl Catalog {
    pub fn get(&self, file: &str, path: &str) -> Option<&Object> {
        self.files.get(file)?.get(path).inspect(|object| object.used.set(self.edition))
    }

    fn change(&mut self, place: &Place, bytes: usize) -> &mut Object {
        if self.bytes > BUDGET {
            self.shrink();
        }
        self.edition += 1;
        let object = self.files.entry(place.file.clone()).or_default().entry(place.path.clone()).or_default();
        let bytes = bytes + if object.bytes == 0 { OBJECT } else { 0 };
        object.used.set(self.edition);
        object.bytes += bytes;
        self.bytes += bytes;
        object
    }

    fn shrink(&mut self) {
        let mut ages: Vec<(u64, usize)> = self
            .files
            .values()
            .flat_map(|file| file.values())
            .map(|object| (object.used.get(), object.bytes))
            .collect();
        ages.sort_unstable_by_key(|&(used, _)| std::cmp::Reverse(used));
        self.bytes = 0;
        let too_old = ages.into_iter().find_map(|(used, bytes)| {
            self.bytes += bytes;
            (self.bytes > BUDGET / 2).then_some(used)
        });
        self.files.retain(|_, file| {
            file.retain(|_, object| Some(object.used.get()) > too_old);
            !file.is_empty()
        });
    }

    pub fn forget_file(&mut self, file: &str) {
        self.files.remove(file);
    }

    pub fn set_attribute(&mut self, place: &Place, name: String, value: Value) {
        let size = |value: &Value| {
            64 + 24 * value.len() + if let Value::Text(texts) = value { texts.iter().map(String::len).sum() } else { 0 }
        };
        let old = self.get(&place.file, &place.path).and_then(|object| object.attrs.get(&name)).map_or(0, size);
        let edition = self.edition + 1;
        let object = self.change(place, size(&value).saturating_sub(old));
        if is_time(&name) {
            object.note_time(edition, object.attrs.get(&name) != Some(&value));
        }
        Arc::make_mut(&mut object.attrs).insert(name, value);
    }

    pub fn rename_attribute(&mut self, place: &Place, from: &str, to: String) {
        if let Some(value) = Arc::make_mut(&mut self.change(place, 0).attrs).remove(from) {
            self.set_attribute(place, to, value);
        }
    }

    pub fn set_scale(&mut self, place: &Place, values: Vec<f64>) {
        let len = values.len() as u64;
        self.change(place, 8 * len as usize).series = Series { first: 0, values: values.into(), len, latest: None };
    }

    /// Keeps a block's values if they may be times or coordinates. A scale is often made one only after it is written.
    pub fn note_block(&mut self, place: &Place, block: &Block, values: &[u8], dtype: DType) {
        if block.extent.len() > 2 || block.extent.get(1).is_some_and(|&columns| columns > 1) {
            return;
        }
        let (len, count) = (block.extent.first().copied().unwrap_or(1), values.len() / dtype.size());
        let (value, are_times) = (|n: u64| Wide::read(values, dtype, n as usize).real(), is_time(leaf(&place.path)));
        let is_monotonic = || (2..count as u64).all(|n| (value(n) - value(n - 1)) * (value(1) - value(0)) > 0.0);
        if count as u64 > LONGEST || !(are_times || (block.extent.len() == 1 && len <= LONGEST && is_monotonic())) {
            return;
        }
        if are_times && let Some(group) = parent(&place.path) {
            self.change(&Place { file: place.file.clone(), path: group.into() }, 0).times = Some(place.path.clone());
        }
        let edition = self.edition + 1;
        let object = self.change(place, 0);
        let (before, last) = (object.series.values.len(), object.series.latest);
        block.selection.each_run_in(&block.extent, &Region::whole(&block.extent), |from, run| {
            (0..run.len).for_each(|n| object.series.set(run.start + n, value(from + n)));
        });
        (object.series.len, object.series.latest) = (len, (count == 1).then(|| value(0)));
        if are_times {
            object.note_time(edition, object.series.latest != last);
        }
        let grown = 8 * object.series.values.len().saturating_sub(before);
        object.bytes += grown;
        self.bytes += grown;
    }
}
