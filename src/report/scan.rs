//! The one pass over all calls. It leaves sums whose size follows the number of objects and tasks, not of calls.

use super::names::{Function, Names};
use super::timeline::{Grid, Sample, Series};
use super::usage::{Key, Kind, Row, Tally, size_class};
use crate::record::columns::Columns;
use crate::record::format::Action;
use h5shim_feed::call::flags;
use rustc_hash::FxHashMap;

/// Only this many rows can be found again, so that finding one stays in the cache. Doubles are merged later.
const RECENT: usize = 1 << 15;
/// The most collective calls that are kept, to see who waits for whom.
const MOST_MEETINGS: usize = 1 << 22;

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
    /// Sorted, with no key twice, after [`Scan::finish`].
    pub rows: Vec<Row>,
    pub functions: Vec<Tally>,
    pub tasks: Vec<Activity>,
    /// By file and task.
    pub arrivals: FxHashMap<(u32, u32), Vec<Arrival>>,
    meetings: usize,
    /// Each function's kind, and whether it is collective in a shared file.
    kinds: Vec<(Kind, bool)>,
    recent: FxHashMap<(u64, u32), u32>,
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
        let (rows, functions, tasks, arrivals, meetings, kinds, recent, merged) = Default::default();
        Scan { grid, rows, functions, tasks, arrivals, meetings, kinds, recent, merged }
    }

    fn follow(&mut self, names: &Names) {
        self.kinds.extend(names.functions[self.kinds.len()..].iter().map(classify));
        self.functions.resize(names.functions.len(), Tally::default());
        self.tasks.resize(names.tasks.len(), Activity::default());
    }

    pub fn add(&mut self, names: &Names, calls: &Columns) {
        self.follow(names);
        for n in 0..calls.len() {
            let (function, object) = (calls.function[n] as usize, calls.object[n] as u32);
            let task = names.processes[calls.process[n] as usize].task;
            let (start, duration, bytes) = (calls.start[n], calls.duration[n], calls.bytes[n]);
            let (kind, is_collective) =
                if (calls.result[n] as i64) < 0 { (Kind::Failed, false) } else { self.kinds[function] };
            let moved = if matches!(kind, Kind::Read | Kind::Write) { bytes } else { 0 };
            let (size, selection, flags) = (size_class(moved), calls.selection[n] as u8, calls.flags[n] as u8);
            let file = || names.objects[object as usize].file;

            self.functions[function] += Tally { calls: 1, bytes, time: duration };
            let packed =
                (u64::from(object) << 32 | u64::from(task), u32::from_le_bytes([kind as u8, size, selection, flags]));
            let row = *self.recent.entry(packed).or_insert_with(|| {
                let key = Key { file: file(), object, task, kind, size, selection, flags };
                self.rows.push(Row { key, tally: Tally::default() });
                self.rows.len() as u32 - 1
            });
            self.rows[row as usize].tally += Tally { calls: 1, bytes: moved, time: duration };

            let (activity, end) = (&mut self.tasks[task as usize], start.saturating_add(duration));
            let (read, written) = if kind == Kind::Read { (moved as f64, 0.0) } else { (0.0, moved as f64) };
            activity.note(start, end);
            activity.series.add(&self.grid, start, end, Sample { calls: 1, time: duration as f64, read, written });
            if (is_collective || flags & flags::COLLECTIVE != 0)
                && names.objects[object as usize].shared
                && self.meetings < MOST_MEETINGS
            {
                self.meetings += 1;
                let arrival = Arrival { function: function as u32, start, duration };
                self.arrivals.entry((file(), task)).or_default().push(arrival);
            }
        }
        if self.recent.len() >= RECENT {
            self.recent.clear();
            if self.rows.len() > 4 * self.merged.max(8 * RECENT) {
                self.merge();
            }
        }
    }

    fn merge(&mut self) {
        self.rows.sort_by_key(|row| row.key);
        self.rows.dedup_by(|row, kept| (row.key == kept.key).then(|| kept.tally += row.tally).is_some());
        self.merged = self.rows.len();
    }

    pub fn finish(&mut self, names: &Names) {
        self.follow(names);
        for Row { key, .. } in &mut self.rows {
            if let Some(&object) = names.linked.get(&key.object) {
                (key.file, key.object) = (names.objects[object as usize].file, object);
            }
        }
        self.merge();
    }
}
