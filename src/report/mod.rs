//! The I/O report: where the recorded calls of a run spent their time, and what to fix.

mod findings;
pub mod html;
mod names;
pub mod perfetto;
mod plots;
pub mod profile;
mod scan;
mod stragglers;
mod tables;
pub mod text;
mod timeline;
mod units;
mod usage;

use crate::record::{Ending, Recording};
use findings::{Facts, Finding};
use h5shim_feed::call::flags;
use names::Names;
use scan::Scan;
use serde::Serialize;
use std::cmp::Reverse;
use timeline::{Grid, Series};
use usage::{Row, SIZES, Tally, Usage, as_seconds, by_dataset, by_file, by_task, fraction, size_limit};

/// How much a report holds.
#[derive(Clone, Copy)]
pub struct Detail {
    /// The most files and datasets: those that took the most time.
    pub top: usize,
    /// The most intervals of a time series.
    pub samples: usize,
}

/// Its JSON form is `--format json`. Times are in nanoseconds here, and in seconds there.
#[derive(Serialize)]
pub struct Report {
    version: u32,
    recordings: Vec<Source>,
    /// What is missing from the recordings, or misleading in them.
    pub warnings: Vec<String>,
    #[serde(serialize_with = "as_seconds")]
    started: u64,
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    run: u64,
    /// The part of [`Report::capacity`] that was spent in HDF5.
    hdf5_share: f64,
    size_limits: [u64; SIZES - 1],
    total: Usage,
    findings: Vec<Finding>,
    file_count: usize,
    files: Vec<FileUsage>,
    dataset_count: usize,
    datasets: Vec<DatasetUsage>,
    ranks: Vec<Rank>,
    functions: Vec<FunctionUsage>,
    /// The run's length, times the number of tasks that ran side by side.
    #[serde(skip)]
    capacity: u64,
    /// What all files' names start with.
    #[serde(skip)]
    folder: String,
    #[serde(skip)]
    grid: Grid,
}

#[derive(Serialize)]
struct Source {
    path: String,
    host: String,
    command: String,
    hdf5_versions: Vec<String>,
    /// `clean`, `cut` or `damaged`.
    ending: &'static str,
    lost_calls: u64,
    lost_messages: u64,
}

#[derive(Serialize)]
struct FileUsage {
    file: String,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Serialize)]
struct DatasetUsage {
    file: String,
    path: String,
    chunk: Option<Vec<u64>>,
    #[serde(flatten)]
    usage: Usage,
    /// The part of each of [`Report::ranks`] that used it.
    ranks: Vec<Part>,
}

#[derive(Serialize)]
struct Part {
    index: usize,
    #[serde(flatten)]
    tally: Tally,
}

/// A rank, or a process that has none.
#[derive(Serialize)]
struct Rank {
    name: String,
    rank: Option<u32>,
    host: String,
    pid: u32,
    command: Vec<String>,
    /// An index into [`Report::recordings`].
    recording: usize,
    hdf5_share: f64,
    #[serde(flatten)]
    usage: Usage,
    /// The length of its recording.
    #[serde(skip)]
    run: u64,
    #[serde(skip)]
    series: Series,
}

#[derive(Serialize)]
struct FunctionUsage {
    name: String,
    #[serde(flatten)]
    tally: Tally,
}

/// How many groups there are, and the `top` that took the most time.
fn slowest<'a>(groups: impl Iterator<Item = &'a [Row]>, top: usize) -> (usize, impl Iterator<Item = &'a [Row]>) {
    let (mut count, mut kept) = (0, Vec::new());
    let trim = |kept: &mut Vec<(u64, &[Row])>| {
        kept.sort_by_key(|&(time, _)| Reverse(time));
        kept.truncate(top);
    };
    let mut least = 0;
    for rows in groups {
        count += 1;
        kept.extend(Some((Tally::of(rows, |_| true).time, rows)).filter(|&(time, _)| time >= least));
        if kept.len() / 2 > top {
            trim(&mut kept);
            least = kept.last().map_or(0, |&(time, _)| time);
        }
    }
    trim(&mut kept);
    (count, kept.into_iter().map(|(_, rows)| rows))
}

/// With its final slash.
fn common_folder(files: &[String]) -> &str {
    let mut folder = files.first().map_or("", |file| &file[..file.rfind('/').map_or(0, |at| at + 1)]);
    for file in files {
        while !file.starts_with(folder) {
            folder = &folder[..folder[..folder.len() - 1].rfind('/').map_or(0, |at| at + 1)];
        }
    }
    if folder == "/" { "" } else { folder }
}

/// How many tasks of a recording ran side by side: its ranks, or the most whose calls overlapped.
fn width(source: usize, names: &Names, scan: &Scan) -> u64 {
    let tasks = || names.tasks.iter().zip(&scan.tasks).filter(|(task, _)| task.source == source);
    let spans = tasks().filter_map(|(_, activity)| activity.span);
    let mut changes: Vec<(u64, i64)> = spans.flat_map(|(first, last)| [(first, 1), (last, -1)]).collect();
    changes.sort_unstable();
    let (_, most) = changes.iter().fold((0, 1), |(now, most), (_, change)| (now + change, most.max(now + change)));
    (most as u64).max(tasks().filter(|(task, _)| task.rank.is_some()).count() as u64)
}

fn length(recording: &Recording) -> u64 {
    recording.ended() - recording.header.started
}

/// In the order of the scan's tasks.
fn ranks(recordings: &[Recording], names: &Names, scan: &mut Scan) -> Vec<Rank> {
    let rank = |(task, activity): (&names::Task, &mut scan::Activity)| {
        let (recording, process) = (&recordings[task.source], &names.processes[task.process].row);
        Rank {
            name: names::label(process),
            rank: task.rank,
            host: recording.header.host.clone(),
            pid: process.pid,
            command: process.command.clone(),
            recording: task.source,
            hdf5_share: fraction(activity.busy, length(recording)).min(1.0),
            usage: Usage::default(),
            run: length(recording),
            series: std::mem::take(&mut activity.series),
        }
    };
    let mut ranks: Vec<Rank> = names.tasks.iter().zip(&mut scan.tasks).map(rank).collect();
    scan.rows.iter().for_each(|row| ranks[row.key.task as usize].usage.add(row));
    ranks
}

impl Source {
    /// Adds what a user must know of it to `warnings`.
    fn of(index: usize, recording: &Recording, ending: &Ending, names: &Names, warnings: &mut Vec<String>) -> Source {
        let processes = names.processes.iter().filter(|process| names.tasks[process.task as usize].source == index);
        let lost_calls = processes.fold(0, |lost, process| process.row.lost_calls.saturating_add(lost));
        let path = recording.path.display().to_string();
        warnings.extend(recording.warnings(ending));
        if lost_calls > 0 {
            let calls = units::counted(lost_calls, "call");
            warnings
                .push(format!("{path} lacks {calls}, made while the hub made no progress for longer than --patience"));
        }
        Source {
            path,
            host: recording.header.host.clone(),
            command: recording.header.command.clone(),
            hdf5_versions: recording.header.hdf5.clone(),
            ending: match ending {
                Ending::Clean => "clean",
                Ending::Cut => "cut",
                Ending::Damaged(_) => "damaged",
            },
            lost_calls,
            lost_messages: recording.totals.map_or(0, |totals| totals.lost_messages),
        }
    }
}

impl Report {
    /// Reads the recordings of one run. Damage ends the reading of that recording, with a warning.
    pub fn of(recordings: &[Recording], detail: Detail) -> Report {
        let started = recordings.iter().map(|recording| recording.header.started).min().unwrap_or(0);
        let ended = recordings.iter().map(Recording::ended).max().unwrap_or(0);
        let (mut names, mut scan) = (Names::default(), Scan::new(Grid::covering(started, ended, detail.samples)));
        let (mut sources, mut warnings) = (Vec::new(), Vec::new());
        for (index, recording) in recordings.iter().enumerate() {
            let ending = recording.ending_after(names.read(index, recording, |names, calls| scan.add(names, calls)));
            sources.push(Source::of(index, recording, &ending, &names, &mut warnings));
        }
        scan.finish(&names);
        let diverted = Tally::of(&scan.rows, |key| key.has(flags::DIVERTED)).calls;
        if diverted > 0 {
            let writes = units::counted(diverted, "write");
            warnings.push(format!("{writes} went to sinks instead of a file (--divert), and count here as written"));
        }

        let capacities =
            recordings.iter().enumerate().map(|(n, one)| length(one).saturating_mul(width(n, &names, &scan)));
        let capacity = capacities.fold(0, u64::saturating_add);
        let busy = scan.tasks.iter().map(|activity| activity.busy).fold(0, u64::saturating_add);
        let (ranks, folder) = (ranks(recordings, &names, &mut scan), common_folder(&names.files[1..]));
        let mut findings = Facts { rows: &scan.rows, names: &names, folder }.findings();
        findings.extend(stragglers::findings(&scan, &ranks));
        findings.sort_by_key(|finding| Reverse(finding.time));

        let mut ranks: Vec<(usize, Rank)> = ranks.into_iter().enumerate().collect();
        ranks.sort_by_key(|(_, rank)| (rank.rank.is_none(), rank.rank, rank.recording));
        let mut places = vec![0; ranks.len()];
        ranks.iter().enumerate().for_each(|(place, (task, _))| places[*task] = place);
        let part = |rows: &[Row]| Part { index: places[rows[0].key.task as usize], tally: Tally::of(rows, |_| true) };
        let file = |rows: &[Row]| FileUsage { file: names.file(rows[0].key.object).into(), usage: Usage::of(rows) };
        let dataset = |rows: &[Row]| DatasetUsage {
            file: names.file(rows[0].key.object).into(),
            path: names.path(rows[0].key.object).into(),
            chunk: names.chunks.get(&rows[0].key.object).cloned(),
            usage: Usage::of(rows),
            ranks: by_task(rows).map(part).collect(),
        };
        let (file_count, files) = slowest(by_file(&scan.rows), detail.top);
        let (dataset_count, datasets) = slowest(by_dataset(&scan.rows), detail.top);
        let called = names.functions.iter().zip(&scan.functions).filter(|(_, tally)| tally.calls > 0);
        let mut functions: Vec<_> =
            called.map(|(one, &tally)| FunctionUsage { name: one.name.clone(), tally }).collect();
        functions.sort_by_key(|function| Reverse(function.tally.time));
        Report {
            version: 1,
            recordings: sources,
            warnings,
            started,
            run: ended - started,
            hdf5_share: fraction(busy, capacity).min(1.0),
            size_limits: std::array::from_fn(size_limit),
            total: Usage::of(&scan.rows),
            findings,
            file_count,
            files: files.map(file).collect(),
            dataset_count,
            datasets: datasets.map(dataset).collect(),
            ranks: ranks.into_iter().map(|(_, rank)| rank).collect(),
            functions,
            capacity,
            folder: folder.into(),
            grid: scan.grid,
        }
    }

    pub fn is_damaged(&self) -> bool {
        self.recordings.iter().any(|source| source.ending == "damaged")
    }
}
