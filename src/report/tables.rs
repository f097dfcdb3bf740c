//! The words and tables that the text and the page both show.

use super::findings::Finding;
use super::units::{self, count, counted, percent};
use super::usage::{SIZES, Transfers, Usage, fraction, named, size_limit};
use super::{Rank, Report};
use std::cmp::Reverse;
use std::collections::BTreeSet;

pub enum Cell {
    /// A user's text.
    Name(String),
    Words(String),
    Number(String),
    Share(f64),
    /// Reads and writes in each class of size.
    Sizes([u64; SIZES]),
    Blank,
}

pub struct Table {
    pub title: &'static str,
    pub note: String,
    pub heads: Vec<&'static str>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    /// `all` is how many rows there could be. Columns with nothing in them are left out.
    fn new(title: &'static str, all: usize, note: String, cells: Vec<Vec<(&'static str, Cell)>>) -> Option<Table> {
        let is_used: Vec<bool> =
            (0..cells.first()?.len()).map(|n| cells.iter().any(|row| !matches!(row[n].1, Cell::Blank))).collect();
        let heads = cells[0].iter().zip(&is_used).filter(|(_, is_used)| **is_used).map(|(cell, _)| cell.0).collect();
        let cut = format!("the {} of {} that took longest", count(cells.len() as u64), count(all as u64));
        let notes = [if all > cells.len() { cut } else { String::new() }, note];
        let note = notes.into_iter().filter(|note| !note.is_empty()).collect::<Vec<_>>().join(", ");
        let used = |row: Vec<(&str, Cell)>| {
            row.into_iter().zip(&is_used).filter(|(_, is_used)| **is_used).map(|(cell, _)| cell.1).collect()
        };
        Some(Table { title, note, heads, rows: cells.into_iter().map(used).collect() })
    }

    /// Whether a column is set flush right.
    pub fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().any(|row| matches!(row[column], Cell::Number(_) | Cell::Share(_)))
    }
}

/// `≤ 4 KiB`.
pub fn size_label(class: usize) -> String {
    let (sign, limit) = if class + 1 < SIZES { ('≤', class) } else { ('>', class - 1) };
    format!("{sign} {}", units::bytes(size_limit(limit)))
}

/// `box`, or `box 75%, all 25%`.
fn selections(usage: &Usage) -> String {
    let counts: Vec<u64> = usage.read.selections.iter().zip(usage.write.selections).map(|(a, b)| a + b).collect();
    let mut kinds: Vec<(&str, u64)> = named(&counts).collect();
    kinds.sort_by_key(|&(_, count)| Reverse(count));
    match kinds[..] {
        [(name, _)] => name.into(),
        _ => {
            let part =
                |&(name, count): &(&str, u64)| format!("{name} {}", percent(fraction(count, counts.iter().sum())));
            kinds.iter().map(part).collect::<Vec<_>>().join(", ")
        }
    }
}

fn only_if(holds: bool, cell: Cell) -> Cell {
    if holds { cell } else { Cell::Blank }
}

fn row(names: Vec<(&'static str, Cell)>, share: (&'static str, f64), usage: &Usage) -> Vec<(&'static str, Cell)> {
    let transfers = |head, Transfers { tally, .. }: &Transfers| {
        let rate = tally.bandwidth().map_or(Cell::Blank, |rate| Cell::Number(units::rate(rate)));
        [(head, only_if(tally.calls > 0, Cell::Number(units::bytes(tally.bytes)))), ("at", rate)]
    };
    let sizes: [u64; SIZES] = std::array::from_fn(|class| usage.read.sizes[class] + usage.write.sizes[class]);
    let moves = sizes != [0; SIZES];
    let mut row = names;
    row.extend([
        ("Calls", Cell::Number(count(usage.calls))),
        ("Failed", only_if(usage.failed > 0, Cell::Number(count(usage.failed)))),
        ("Time", Cell::Number(units::time(usage.time))),
        (share.0, Cell::Share(share.1)),
    ]);
    row.extend([transfers("Written", &usage.write), transfers("Read", &usage.read)].into_iter().flatten());
    row.extend([
        ("Sizes", only_if(moves, Cell::Sizes(sizes))),
        ("Selections", only_if(moves, Cell::Words(selections(usage)))),
    ]);
    row
}

impl Report {
    /// The job's command.
    pub(super) fn title(&self) -> String {
        let given = self.recordings.iter().map(|source| source.command.clone()).find(|command| !command.is_empty());
        given.or(self.ranks.first().map(|rank| rank.command.join(" "))).unwrap_or_else(|| "An attached job".into())
    }

    fn hosts(&self) -> BTreeSet<&str> {
        self.recordings.iter().map(|source| source.host.as_str()).collect()
    }

    fn has_ranks(&self) -> bool {
        self.ranks.iter().any(|rank| rank.rank.is_some())
    }

    /// Where, when and with what it ran.
    pub(super) fn circumstances(&self) -> String {
        let hosts = self.hosts();
        let place = match hosts.first() {
            Some(host) if hosts.len() == 1 => host.to_string(),
            _ => counted(hosts.len() as u64, "machine"),
        };
        let tasks = counted(self.ranks.len() as u64, if self.has_ranks() { "rank" } else { "process" });
        let versions: BTreeSet<&str> =
            self.recordings.iter().flat_map(|source| &source.hdf5_versions).map(String::as_str).collect();
        let versions = (!versions.is_empty()).then(|| format!(" · HDF5 {}", Vec::from_iter(versions).join(", ")));
        format!(
            "{} · {} · {tasks} on {place}{}",
            units::date(self.started),
            units::time(self.run),
            versions.unwrap_or_default()
        )
    }

    /// What there is to say when there are no findings.
    pub(super) fn all_clear(&self) -> &'static str {
        match self.total.calls {
            0 => "No HDF5 call was recorded. `h5shim doctor PROGRAM` says whether a program can be captured.",
            _ => "Nothing to fix: the calls show none of the habits that are known to make HDF5 slow.",
        }
    }

    /// `312 ms, 26% of the run`.
    pub(super) fn cost(&self, finding: &Finding) -> String {
        format!("{}, {} of the run", units::time(finding.time), percent(fraction(finding.time, self.capacity).min(1.0)))
    }

    pub(super) fn tables(&self, top: usize) -> Vec<Table> {
        let short = |file: &str| file.strip_prefix(&self.folder).unwrap_or(file).to_string();
        let of_hdf5 = |time: u64| ("Of HDF5", fraction(time, self.total.time));
        let files = self
            .files
            .iter()
            .map(|file| row(vec![("File", Cell::Name(short(&file.file)))], of_hdf5(file.usage.time), &file.usage));
        let datasets = self.datasets.iter().map(|dataset| {
            let file = if self.file_count > 1 { short(&dataset.file) + ":" } else { String::new() };
            row(vec![("Dataset", Cell::Name(file + &dataset.path))], of_hdf5(dataset.usage.time), &dataset.usage)
        });
        let mut ranks: Vec<&Rank> = self.ranks.iter().collect();
        if ranks.len() > top {
            ranks.sort_by_key(|rank| Reverse(rank.usage.time));
        }
        let (is_spread, (title, head)) =
            (self.hosts().len() > 1, if self.has_ranks() { ("Ranks", "Rank") } else { ("Processes", "Process") });
        let ranks = ranks.into_iter().take(top).map(|rank| {
            let host = only_if(is_spread, Cell::Name(rank.host.clone()));
            row(
                vec![(head, Cell::Name(rank.name.clone())), ("Machine", host)],
                ("Of run", rank.hdf5_share),
                &rank.usage,
            )
        });
        let functions = self.functions.iter().take(top).map(|super::FunctionUsage { name, tally }| {
            vec![
                ("Function", Cell::Name(name.clone())),
                ("Calls", Cell::Number(count(tally.calls))),
                ("Time", Cell::Number(units::time(tally.time))),
                ("Of HDF5", Cell::Share(fraction(tally.time, self.total.time))),
                ("Each", Cell::Number(units::time(tally.time / tally.calls))),
                ("Bytes", only_if(tally.bytes > 0, Cell::Number(units::bytes(tally.bytes)))),
            ]
        });
        let folder = if self.folder.is_empty() { String::new() } else { format!("in {}", self.folder) };
        let tables = [
            Table::new("Files", self.file_count, folder, files.collect()),
            Table::new("Datasets", self.dataset_count, String::new(), datasets.collect()),
            Table::new(title, self.ranks.len(), String::new(), ranks.collect()),
            Table::new("Functions", self.functions.len(), String::new(), functions.collect()),
        ];
        tables.into_iter().flatten().collect()
    }
}
