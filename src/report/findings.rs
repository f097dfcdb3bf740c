//! The habits that make HDF5 slow, each with its evidence and its fix. `docs/report.md` lists the thresholds.

use super::names::Names;
use super::units::{self, count, counted};
use super::usage::{Key, Kind, Row, Tally, as_seconds, by_dataset, by_file, by_task, size_class};
use h5shim_feed::call::{flags, selection};
use serde::Serialize;

/// How many places a finding names.
const EXAMPLES: usize = 3;
const TINY: u64 = 4 << 10;
const MANY_TINY: u64 = 1000;
const MANY_OPENS: u64 = 10;
/// Independent writes of boxes this large gain nothing from being gathered.
const HUGE: u64 = 64 << 20;

#[derive(Debug, Serialize)]
pub struct Finding {
    /// A name for scripts.
    pub kind: &'static str,
    pub title: &'static str,
    /// The time in the calls concerned, summed over the ranks. A fix saves at most this.
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    pub time: u64,
    pub evidence: String,
    /// The worst cases.
    pub examples: Vec<Example>,
    pub fix: &'static str,
}

#[derive(Debug, Serialize)]
pub struct Example {
    /// A file, a dataset as `FILE:PATH`, or a rank.
    pub name: String,
    pub detail: String,
}

/// The rows of all calls, and what their numbers mean.
pub struct Facts<'a> {
    pub rows: &'a [Row],
    pub names: &'a Names,
    /// What all files' names start with.
    pub folder: &'a str,
}

/// The places that have a fault.
#[derive(Default)]
struct Cases<'a> {
    count: u64,
    total: Tally,
    worst: Vec<(Tally, &'a [Row])>,
}

impl<'a> Cases<'a> {
    /// `measure` gives a place's faulty calls.
    fn among(places: impl Iterator<Item = &'a [Row]>, measure: impl Fn(&[Row]) -> Option<Tally>) -> Cases<'a> {
        let mut cases = Cases::default();
        for (tally, rows) in places.filter_map(|rows| Some((measure(rows).filter(|tally| tally.calls > 0)?, rows))) {
            cases.count += 1;
            cases.total += tally;
            cases.worst.insert(cases.worst.partition_point(|(worse, _)| worse.time >= tally.time), (tally, rows));
            cases.worst.truncate(EXAMPLES);
        }
        cases
    }

    /// Whether there is enough of it to be worth a user's time.
    fn matters(self) -> Option<Cases<'a>> {
        (self.total.bytes >= 1 << 20 || self.total.calls >= 100).then_some(self)
    }

    /// `12 writes of 3 MiB in all, on 2 datasets`.
    fn amount(&self, noun: &str) -> String {
        let (calls, bytes) = (counted(self.total.calls, noun), units::bytes(self.total.bytes));
        format!("{calls} of {bytes} in all, on {},", counted(self.count, "dataset"))
    }
}

fn typical(tally: Tally, noun: &str) -> String {
    let (each, time) = (units::bytes(tally.bytes / tally.calls), units::time(tally.time));
    format!("{} of {each}{} in {time}", counted(tally.calls, noun), if tally.calls > 1 { " on average" } else { "" })
}

impl Facts<'_> {
    fn file(&self, rows: &[Row]) -> &str {
        let file = self.names.file(rows[0].key.object);
        file.strip_prefix(self.folder).unwrap_or(file)
    }

    fn datasets(&self, cases: &Cases, detail: impl Fn(Tally, &[Row]) -> String) -> Vec<Example> {
        let name = |rows: &[Row]| format!("{}:{}", self.file(rows), self.names.path(rows[0].key.object));
        cases.worst.iter().map(|&(tally, rows)| Example { name: name(rows), detail: detail(tally, rows) }).collect()
    }

    pub fn findings(&self) -> Vec<Finding> {
        let checks = [Facts::tiny, Facts::cut_chunks, Facts::conversion, Facts::reopening, Facts::independence];
        checks.into_iter().filter_map(|check| check(self)).collect()
    }

    fn tiny(&self) -> Option<Finding> {
        let is_write = |key: &Key| key.kind == Kind::Write && key.selection != selection::EMPTY;
        let is_tiny = |key: &Key| is_write(key) && key.size <= size_class(TINY);
        let mut per_task = vec![0; self.names.tasks.len()];
        self.rows
            .iter()
            .filter(|row| is_tiny(&row.key))
            .for_each(|row| per_task[row.key.task as usize] += row.tally.calls);
        per_task.iter().find(|&&calls| calls >= MANY_TINY)?;
        let cases = Cases::among(by_dataset(self.rows), |rows| Some(Tally::of(rows, is_tiny)));
        let (all, tiny) = (Tally::of(self.rows, is_write), cases.total);
        // A scalar beside each large frame does no harm.
        (tiny.calls >= all.calls - all.calls / 10 || tiny.time >= all.time / 10).then(|| Finding {
            kind: "tiny-writes",
            title: "Many tiny writes",
            time: tiny.time,
            evidence: format!(
                "{} of {} moved at most {}, on {}. At that size the cost is in the call, not in the bytes.",
                count(tiny.calls),
                counted(all.calls, "write"),
                units::bytes(TINY),
                counted(cases.count, "dataset"),
            ),
            examples: self.datasets(&cases, |tally, _| typical(tally, "write")),
            fix: "Gather the values in memory and write a megabyte or more at a time. Many small datasets are better \
                  kept as the rows of one.",
        })
    }

    fn cut_chunks(&self) -> Option<Finding> {
        let cases = Cases::among(by_dataset(self.rows), |rows| {
            let cutting = Tally::of(rows, |key| key.kind == Kind::Write && key.has(flags::CUTS_CHUNKS));
            (cutting.calls > 0 && 2 * cutting.calls >= Tally::of(rows, |key| key.kind == Kind::Write).calls)
                .then_some(cutting)
        });
        let chunk = |rows: &[Row]| match self.names.chunks.get(&rows[0].key.object) {
            Some(chunk) => format!("; chunks of {}", chunk.iter().map(u64::to_string).collect::<Vec<_>>().join("×")),
            None => String::new(),
        };
        cases.matters().map(|cases| Finding {
            kind: "cut-chunks",
            title: "Writes that cut across chunks",
            time: cases.total.time,
            evidence: format!(
                "{} each spanned several chunks and filled some only in part. HDF5 must come back to such a chunk, \
                 and read and compress it again if it has left the chunk cache.",
                cases.amount("write")
            ),
            examples: self.datasets(&cases, |tally, rows| typical(tally, "write") + &chunk(rows)),
            fix: "Choose a chunk shape that divides the shape of one write (H5Pset_chunk; chunks= in h5py), and start \
                  each write on a chunk's edge. Failing that, let the chunk cache hold all the chunks that one write \
                  touches (H5Pset_chunk_cache).",
        })
    }

    fn conversion(&self) -> Option<Finding> {
        let converts = |rows: &[Row]| Some(Tally::of(rows, |key| key.is_transfer() && key.has(flags::CONVERTS)));
        let noun = |rows: &[Row]| {
            let has = |kind| rows.iter().any(|row| row.key.kind == kind && row.key.has(flags::CONVERTS));
            match (has(Kind::Write), has(Kind::Read)) {
                (true, true) => "transfer",
                (true, false) => "write",
                (false, _) => "read",
            }
        };
        Cases::among(by_dataset(self.rows), converts).matters().map(|cases| Finding {
            kind: "type-conversion",
            title: "Type conversion",
            time: cases.total.time,
            evidence: format!(
                "{} had another type in memory than in the file. HDF5 converts them value by value, through a small \
                 buffer.",
                cases.amount(noun(self.rows))
            ),
            examples: self.datasets(&cases, |tally, rows| typical(tally, noun(rows))),
            fix: "Give the dataset the type and byte order that the program holds. If the file is meant to be \
                  narrower, convert the array in the program first.",
        })
    }

    fn reopening(&self) -> Option<Finding> {
        let is_open = |key: &Key| key.kind == Kind::OpenFile;
        // Opens are calls on the file's root.
        let most_opens = |rows: &[Row]| by_task(rows).map(|rows| Tally::of(rows, is_open).calls).max().unwrap_or(0);
        let cases = Cases::among(by_file(self.rows), |rows| {
            let is_close = |key: &Key| key.kind == Kind::Release && self.names.path(key.object) == "/";
            (most_opens(rows) >= MANY_OPENS).then(|| Tally::of(rows, |key| is_open(key) || is_close(key)))
        });
        let example = |&(tally, rows): &(Tally, &[Row])| Example {
            name: self.file(rows).into(),
            detail: format!(
                "opened {} times by one process; {} in opening and closing",
                count(most_opens(rows)),
                units::time(tally.time)
            ),
        };
        (cases.count > 0).then(|| Finding {
            kind: "reopened-file",
            title: "A file reopened at each step",
            time: cases.total.time,
            evidence: format!(
                "{} opened again and again. Each close writes out HDF5's caches, and each open locks the file and \
                 reads its metadata anew.",
                counted(cases.count, "file") + if cases.count == 1 { " was" } else { " were" }
            ),
            examples: cases.worst.iter().map(example).collect(),
            fix: "Open the file once and keep it open. Where it must be sound after a crash, call H5Fflush after a \
                  step instead of closing it.",
        })
    }

    fn independence(&self) -> Option<Finding> {
        let is_part =
            |key: &Key| key.has(flags::INDEPENDENT) && !matches!(key.selection, selection::ALL | selection::EMPTY);
        let is_gatherable =
            |key: &Key| is_part(key) && (key.selection != selection::BOX || key.size <= size_class(HUGE));
        let writes = |rows: &[Row]| Tally::of(rows, |key| key.kind == Kind::Write && is_gatherable(key));
        let ranks = |rows: &[Row]| by_task(rows).filter(|rows| writes(rows).calls > 0).count() as u64;
        let cases = Cases::among(by_dataset(self.rows), |rows| (ranks(rows) > 1).then(|| writes(rows)));
        cases.matters().map(|cases| Finding {
            kind: "independent-io",
            title: "Independent writes where collective ones would serve",
            time: cases.total.time,
            evidence: format!(
                "{} were parts of datasets that several ranks share, yet each rank wrote on its own. MPI-IO cannot \
                 merge them into a few large writes.",
                cases.amount("write")
            ),
            examples: self
                .datasets(&cases, |tally, rows| format!("{} ranks; {}", ranks(rows), typical(tally, "write"))),
            fix: "Pass H5Dwrite a transfer list with H5Pset_dxpl_mpio(dxpl, H5FD_MPIO_COLLECTIVE); in h5py, write \
                  in a with block on dataset.collective. Every rank must then make the call, with an empty selection if \
                  it has nothing to write.",
        })
    }
}
