//! The report as an HDF5 profile, laid out like Slurm's: a group for each machine, and in it one for each task.

use super::usage::{Usage, seconds};
use super::{Rank, Report, units};
use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use h5shim_feed::printable;
use rust_hdf5::{CompoundType, DatatypeMessage, H5File, H5Group, H5Type};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const MIB: f64 = (1 << 20) as f64;

/// One interval of a task's time series.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Interval {
    elapsed: f64,
    epoch: f64,
    calls: u64,
    time: f64,
    read: f64,
    written: f64,
}

// SAFETY: the type describes the six fields, of eight bytes each, in their order; any bytes are a valid value.
unsafe impl H5Type for Interval {
    fn hdf5_type() -> DatatypeMessage {
        let names = ["ElapsedTime", "EpochTime", "Calls", "HDF5Time", "ReadMB", "WriteMB"];
        let member = |(offset, name): (u32, &str)| {
            (name.into(), if name == "Calls" { u64::hdf5_type() } else { f64::hdf5_type() }, offset)
        };
        let members = (0..).step_by(8).zip(names).map(member).collect();
        CompoundType { members, total_size: size_of::<Interval>() as u32 }.to_datatype()
    }

    fn element_size() -> usize {
        size_of::<Interval>()
    }
}

fn annotate(group: &H5Group, texts: &[(&str, &str)], numbers: &[(&str, u64)]) -> Result<()> {
    texts.iter().try_for_each(|(name, text)| group.set_attr_string(name, &printable(text)))?;
    Ok(numbers.iter().try_for_each(|(name, number)| group.set_attr_numeric(name, number))?)
}

fn totals(group: &H5Group, usage: &Usage, share: f64) -> Result<()> {
    let (read, write) = (usage.read.tally, usage.write.tally);
    let numbers = [
        ("Calls", usage.calls),
        ("Reads", read.calls),
        ("Writes", write.calls),
        ("Bytes Read", read.bytes),
        ("Bytes Written", write.bytes),
    ];
    annotate(group, &[], &numbers)?;
    group.set_attr_numeric("HDF5 Time", &seconds(usage.time))?;
    Ok(group.set_attr_numeric("HDF5 Share", &share)?)
}

/// A group whose name is one harmless component, and is none of `taken`.
fn child(parent: &H5Group, name: &str, taken: &mut BTreeSet<String>) -> Result<H5Group> {
    let name = Some(printable(name).replace('/', "_")).filter(|name| !name.trim_matches('.').is_empty());
    let name = name.unwrap_or_else(|| "unknown".into());
    let mut names = std::iter::once(name.clone()).chain((2..).map(|n| format!("{name}-{n}")));
    Ok(parent.create_group(&names.find(|name| taken.insert(name.clone())).unwrap_or_default())?)
}

fn task(group: &H5Group, report: &Report, rank: &Rank) -> Result<()> {
    annotate(group, &[("Command", &rank.command.join(" "))], &[("Process Id", rank.pid.into())])?;
    rank.rank.map_or(Ok(()), |id| annotate(group, &[], &[("Task Id", id.into())]))?;
    totals(group, &rank.usage, rank.hdf5_share)?;
    let interval = |index: usize| {
        let (sample, elapsed) = (rank.series.get(index), seconds(report.grid.interval) * index as f64);
        let (time, read, written) = (sample.time / 1e9, sample.read / MIB, sample.written / MIB);
        Interval { elapsed, epoch: seconds(report.started) + elapsed, calls: sample.calls, time, read, written }
    };
    let series: Vec<Interval> = (0..report.grid.len).map(interval).collect();
    Ok(group.new_dataset::<Interval>().shape([series.len() as u64]).create("Time Series")?.write_raw(&series)?)
}

pub fn write(report: &Report, path: &Path) -> Result<()> {
    let mut hosts: BTreeMap<&str, Vec<&Rank>> =
        report.recordings.iter().map(|source| (&*source.host, vec![])).collect();
    report.ranks.iter().for_each(|rank| hosts.entry(&rank.host).or_default().push(rank));
    // Cluster file systems often have no locks.
    let file = H5File::options().no_locking().create(path)?;
    let (root, findings) = (file.root_group(), report.findings.iter().map(|finding| finding.kind).collect::<Vec<_>>());
    let texts = [
        ("Command", &*report.title()),
        ("Start Time", &units::date(report.started)),
        ("Findings", &findings.join(",")),
        ("Warnings", &report.warnings.join("; ")),
    ];
    annotate(
        &root,
        &texts,
        &[("Number of Nodes", hosts.len() as u64), ("Number of Tasks", report.ranks.len() as u64)],
    )?;
    root.set_attr_numeric("Interval", &seconds(report.grid.interval))?;
    totals(&root, &report.total, report.hdf5_share)?;
    let (nodes, mut node_names) = (root.create_group("Nodes")?, BTreeSet::new());
    for (index, (host, ranks)) in (0..).zip(hosts) {
        let node = child(&nodes, host, &mut node_names)?;
        annotate(&node, &[("Node Name", host)], &[("Node Index", index), ("Number of Tasks", ranks.len() as u64)])?;
        let (tasks, mut task_names) = (node.create_group("Tasks")?, BTreeSet::new());
        for rank in ranks {
            let name = rank.rank.map_or_else(|| format!("pid-{}", rank.pid), |rank| rank.to_string());
            task(&child(&tasks, &name, &mut task_names)?, report, rank)?;
        }
    }
    Ok(file.close()?)
}
