//! Finds a rank that holds the others up: by coming late to collective calls, or by having the most to do.

use super::Rank;
use super::findings::{Example, Finding};
use super::scan::{Arrival, Scan};
use super::units::{self, counted};
use super::usage::Tally;
use h5shim_feed::call::flags;
use std::collections::{BTreeMap, BTreeSet};

/// A delay counts from this many nanoseconds, and from a tenth of the run.
const NOTICEABLE: u64 = 200_000_000;
/// A shorter wait at one call is jitter.
const JITTER: u64 = 1_000_000;

/// How long each task kept the middle rank waiting, and at how many calls.
fn lateness(scan: &Scan, tasks: &BTreeSet<usize>) -> BTreeMap<usize, Tally> {
    let mut files = BTreeMap::<u32, Vec<(usize, &[Arrival])>>::new();
    for (&(file, task), arrivals) in scan.arrivals.iter().filter(|((_, task), _)| tasks.contains(&(*task as usize))) {
        files.entry(file).or_default().push((task as usize, arrivals));
    }
    let mut late: BTreeMap<usize, Tally> = tasks.iter().map(|&task| (task, Tally::default())).collect();
    for mut ranks in files.into_values() {
        // Ranks make their collective calls on a file in the same order.
        for n in 0..ranks.iter().map(|(_, arrivals)| arrivals.len()).min().unwrap_or(0) {
            let middle = (ranks.len() - 1) / 2;
            let usual = ranks.select_nth_unstable_by_key(middle, |(_, arrivals)| arrivals[n].start).1.1[n];
            if ranks.iter().any(|(_, arrivals)| arrivals[n].function != usual.function) {
                break;
            }
            for (task, arrivals) in &ranks {
                // Machines' clocks may differ, so the other's call must have been longer by as much.
                let Arrival { start, duration, .. } = arrivals[n];
                let time = start.saturating_sub(usual.start).min(usual.duration.saturating_sub(duration));
                if time >= JITTER {
                    *late.entry(*task).or_default() += Tally { calls: 1, bytes: 0, time };
                }
            }
        }
    }
    late
}

/// What each task read and wrote without the others.
fn own_work(scan: &Scan, tasks: &BTreeSet<usize>) -> BTreeMap<usize, Tally> {
    let mut work = vec![Tally::default(); scan.tasks.len()];
    let rows = scan.rows.iter().filter(|row| row.key.is_transfer() && !row.key.has(flags::COLLECTIVE));
    rows.for_each(|row| work[row.key.task as usize] += row.tally);
    tasks.iter().map(|&task| (task, work[task])).collect()
}

/// The task with the most time, its tally and the median of the others', if it stands out.
fn outlier(tallies: BTreeMap<usize, Tally>, run: u64) -> Option<(usize, Tally, Tally)> {
    let mut sorted: Vec<(usize, Tally)> = tallies.into_iter().collect();
    sorted.sort_by_key(|(_, tally)| tally.time);
    let (task, worst) = sorted.pop()?;
    let usual = sorted.get(sorted.len() / 2)?.1;
    (worst.time / 2 >= usual.time && worst.time - usual.time >= NOTICEABLE.max(run / 10))
        .then_some((task, worst, usual))
}

fn among(scan: &Scan, ranks: &[Rank], tasks: &BTreeSet<usize>) -> Option<Finding> {
    let run = tasks.iter().map(|&task| ranks[task].run).max()?;
    let finding = |task: usize, delay: u64, evidence, detail, fix| Finding {
        kind: "straggler",
        title: "A straggling rank",
        time: delay,
        evidence,
        examples: vec![Example { name: format!("{} on {}", ranks[task].name, ranks[task].host), detail }],
        fix,
    };
    if let Some((task, late, _)) = outlier(lateness(scan, tasks), run).filter(|(_, late, _)| late.calls > 1) {
        return Some(finding(
            task,
            late.time.saturating_mul(tasks.len() as u64 - 1),
            "One rank keeps coming late to collective calls. The others wait for it inside HDF5, so their time there \
             is not the disk's."
                .into(),
            format!("late at {}, by {} in all", counted(late.calls, "call"), units::time(late.time)),
            "Look at what that rank does between outputs: even out the domain decomposition, and check that it has a \
             core of its own on a healthy machine.",
        ));
    }
    let (task, worst, usual) = outlier(own_work(scan, tasks), run)?;
    let amount = |tally: Tally| format!("{} in {}", units::bytes(tally.bytes), units::time(tally.time));
    let has_more = worst.bytes / 3 >= usual.bytes / 2;
    Some(finding(
        task,
        worst.time - usual.time,
        format!(
            "One rank spent {} longer reading and writing than the middle one of the others, {}.",
            units::time(worst.time - usual.time),
            if has_more { "because it has more to move" } else { "though it has no more to move" }
        ),
        format!("{}, against {}", amount(worst), amount(usual)),
        match has_more {
            true => "Spread the output evenly over the ranks, instead of gathering it on one.",
            false => "Check that rank's machine and its path to the file system, and whether it shares a core.",
        },
    ))
}

/// `ranks` is in the order of the scan's tasks.
pub fn findings(scan: &Scan, ranks: &[Rank]) -> Vec<Finding> {
    let ranked = || ranks.iter().enumerate().filter(|(_, rank)| rank.rank.is_some());
    // Recordings that have a rank in common are of different runs.
    let is_one_run = ranked().map(|(_, rank)| rank.rank).collect::<BTreeSet<_>>().len() == ranked().count();
    let mut runs = BTreeMap::<usize, BTreeSet<usize>>::new();
    for (task, rank) in ranked() {
        runs.entry(if is_one_run { 0 } else { rank.recording }).or_default().insert(task);
    }
    runs.values().filter_map(|tasks| among(scan, ranks, tasks)).collect()
}
