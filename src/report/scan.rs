//! The one pass over all calls. It leaves sums whose size follows the number of objects and tasks, not of calls.

use super::names::{Function, Names, Object};
use super::timeline::{Grid, Sample, Series};
use super::usage::{Key, Kind, Row, Tally, size_class};
use crate::record::columns::Columns;
use crate::record::format::Action;
use h5shim_feed::call::flags;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Only this many rows can be found again, so that finding one stays in the cache. Doubles are merged later.
const RECENT: usize = 1 << 13;
/// No fewer rows are worth merging before the end.
const FEW_ROWS: usize = 1 << 18;
/// The most collective calls that are kept, to see who waits for whom.
const MOST_MEETINGS: usize = 1 << 22;
/// An odd number whose multiples spread evenly: 2⁶⁴ over the golden ratio.
const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;

/// One task's part in a call that all ranks make together.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub function: u32,
    pub start: u64,
    pub duration: u64,
}

#[derive(Clone, Default)]
pub struct Activity {
    pub series: Series,
    /// The time in which any of its threads was in HDF5.
    pub busy: u64,
    /// The start of its first call, and the end of its last.
    pub span: Option<(u64, u64)>,
    /// The start of the last stretch in which it was in HDF5 without a break.
    stretch: u64,
}

impl Activity {
    /// Calls come in the order of their ends, so an outer call follows those within it.
    #[inline]
    fn note(&mut self, start: u64, end: u64) {
        let (first, last) = self.span.unwrap_or((start, start));
        let earlier = if start >= last { 0 } else { self.stretch.saturating_sub(start) };
        self.busy = self.busy.saturating_add(end.saturating_sub(start.max(last)) + earlier);
        self.stretch = if start >= last { start } else { self.stretch.min(start) };
        self.span = Some((first.min(start), last.max(end)));
    }
}

pub struct Scan {
    pub grid: Grid,
    /// Sorted, with their files and with no key twice, after [`Scan::finish`].
    pub rows: Vec<Row>,
    pub functions: Vec<Tally>,
    pub tasks: Vec<Activity>,
    /// By file and task.
    pub arrivals: FxHashMap<(u32, u32), Vec<Arrival>>,
    meetings: usize,
    /// Each function's kind, and whether it is collective in a shared file.
    kinds: Vec<(Kind, bool)>,
    /// The last row that each hash of a key led to.
    recent: Box<[u32; RECENT]>,
    /// Each merge changes the hash, so that two busy keys do not go on putting each other out.
    factor: u64,
    /// How many rows were left by the last merge.
    merged: usize,
}

fn classify(Function { name, action }: &Function) -> (Kind, bool) {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let kind = match (name.starts_with("H5D"), action) {
        (true, Action::Read) => Kind::Read,
        (true, Action::Write) => Kind::Write,
        (true, _) => Kind::Dataset,
        _ if starts(&["H5Fopen"]) => Kind::OpenFile,
        _ if starts(&["H5Fclose", "H5Idec_ref"]) => Kind::Release,
        _ => Kind::Other,
    };
    let is_collective = (*action == Action::Create && starts(&["H5F", "H5G", "H5D", "H5A"]))
        || starts(&["H5Fopen", "H5Fclose", "H5Fflush", "H5Dextend", "H5Dset_extent"]);
    (kind, is_collective)
}

impl Scan {
    pub fn new(grid: Grid) -> Scan {
        let (rows, functions, tasks, arrivals, meetings, kinds, merged) = Default::default();
        let (recent, factor) = (Box::new([0; RECENT]), SCRAMBLE);
        Scan { grid, rows, functions, tasks, arrivals, meetings, kinds, recent, factor, merged }
    }

    fn follow(&mut self, names: &Names) {
        self.kinds.extend(names.functions[self.kinds.len()..].iter().map(classify));
        self.functions.resize(names.functions.len(), Tally::default());
        self.tasks.resize(names.tasks.len(), Activity::default());
    }

    #[inline]
    fn count(&mut self, key: Key, tally: Tally) {
        let traits = u32::from_le_bytes([key.kind as u8, key.size, key.selection, key.flags]);
        let word = (u64::from(traits) << 32 | u64::from(key.object)) ^ u64::from(key.task).wrapping_mul(SCRAMBLE);
        let slot = &mut self.recent[(word.wrapping_mul(self.factor) >> (u64::BITS - RECENT.ilog2())) as usize];
        match self.rows.get_mut(*slot as usize) {
            Some(row) if row.key == key => row.tally += tally,
            _ => {
                *slot = self.rows.len() as u32;
                self.rows.push(Row { key, tally });
            }
        }
    }

    pub fn add(&mut self, names: &Names, calls: &Columns) {
        self.follow(names);
        let mut first = 0;
        for same in calls.process.chunk_by(|a, b| a == b) {
            self.add_of(names.processes[same[0] as usize].task, names, calls, first..first + same.len());
            first += same.len();
        }
        if self.rows.len() > 4 * self.merged.max(FEW_ROWS) {
            self.merge();
        }
    }

    fn add_of(&mut self, task: u32, names: &Names, calls: &Columns, range: Range<usize>) {
        // Out of the list, it can stay in registers.
        let mut activity = std::mem::take(&mut self.tasks[task as usize]);
        for n in range {
            let (function, object) = (calls.function[n] as usize, calls.object[n] as u32);
            let (start, duration, bytes) = (calls.start[n], calls.duration[n], calls.bytes[n]);
            let (kind, is_collective) =
                if (calls.result[n] as i64) < 0 { (Kind::Failed, false) } else { self.kinds[function] };
            let (selection, flags, end) =
                (calls.selection[n] as u8, calls.flags[n] as u8, start.saturating_add(duration));
            let mut key = Key { file: 0, object, task, kind, size: 0, selection, flags };
            let mut tally = Tally { calls: 1, bytes, time: duration };
            let mut sample = Sample { calls: 1, time: duration as f64, ..Sample::default() };
            self.functions[function] += tally;
            match kind {
                Kind::Read => (key.size, sample.read) = (size_class(bytes), bytes as f64),
                Kind::Write => (key.size, sample.written) = (size_class(bytes), bytes as f64),
                _ => tally.bytes = 0,
            }
            self.count(key, tally);
            activity.note(start, end);
            activity.series.add(&self.grid, start, end, sample);
            if (is_collective || flags & flags::COLLECTIVE != 0)
                && let Object { file, shared: true, .. } = names.objects[object as usize]
                && self.meetings < MOST_MEETINGS
            {
                self.meetings += 1;
                let arrival = Arrival { function: function as u32, start, duration };
                self.arrivals.entry((file, task)).or_default().push(arrival);
            }
        }
        self.tasks[task as usize] = activity;
    }

    fn merge(&mut self) {
        // Objects are numbered as they come, so the first sort finds long runs, and the second has little to do.
        self.rows.sort_by_key(|row| u64::from(row.key.file) << 32 | u64::from(row.key.object));
        let objects = self.rows.chunk_by_mut(|a, b| a.key.object == b.key.object);
        objects.for_each(|rows| rows.sort_unstable_by_key(|row| row.key));
        self.rows.dedup_by(|row, kept| (row.key == kept.key).then(|| kept.tally += row.tally).is_some());
        (self.merged, self.factor) = (self.rows.len(), self.factor.wrapping_mul(SCRAMBLE));
    }

    pub fn finish(&mut self, names: &Names) {
        self.follow(names);
        for Row { key, .. } in &mut self.rows {
            key.object = names.linked.get(&key.object).copied().unwrap_or(key.object);
            key.file = names.objects[key.object as usize].file;
        }
        self.merge();
    }
}
