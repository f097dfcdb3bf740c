//! What is said at the end: fields, frames, anything skipped, and what the job paid.

use super::Engine;
use super::field::Tally;
use crate::event::Losses;
use crate::frame::Reading;
use h5shim_feed::filter::Pattern;
use h5shim_feed::record::Place;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The most fields, or datasets of one kind, that are listed by name.
const LISTED: usize = 24;

/// The account of a hub's or a replay's work.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub fields: Vec<(String, Reading, Tally)>,
    /// How many processes have connected.
    pub writers: u64,
    pub blocks: u64,
    /// How many writes were skipped, and the first dataset, by reason.
    pub skipped: BTreeMap<String, (u64, Place)>,
    /// Some of the datasets that nobody asked for.
    pub unwanted: BTreeSet<String>,
    /// The globs that no dataset has matched yet, each with its option.
    pub unmatched: Vec<(&'static str, Pattern)>,
    /// The ranks seen and the number that there are, by job.
    pub ranks: BTreeMap<String, (BTreeSet<u32>, u32)>,
    /// Summed over the writers, but the longest wait.
    pub losses: Losses,
    /// Writers that were dropped for what they sent.
    pub garbled: u64,
}

/// What `h5shim ls` shows of a hub.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub writers: usize,
    pub fields: usize,
    pub frames: u64,
    pub command: Vec<String>,
}

/// `1 frame`, `2 frames`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn listed<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = names.len().saturating_sub(LISTED);
    let names: Vec<&str> = names.take(LISTED).map(String::as_str).collect();
    names.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

impl Summary {
    pub(super) fn note_skipped(&mut self, place: &Place, reason: &str) {
        if self.skipped.len() < LISTED || self.skipped.contains_key(reason) {
            self.skipped.entry(reason.into()).or_insert((0, place.clone())).0 += 1;
        }
    }

    pub(super) fn note_dataset(&mut self, place: &Place, is_wanted: bool) {
        self.unmatched.retain(|(_, pattern)| !pattern.matches(&place.file, &place.path));
        if !is_wanted && self.unwanted.len() < LISTED {
            self.unwanted.insert(place.path.to_string());
        }
    }

    pub fn frames(&self) -> u64 {
        self.fields.iter().map(|(.., tally)| tally.frames).sum()
    }

    /// The lines to print.
    pub fn lines(&self) -> Vec<String> {
        let frames = format!("{} of {}; ", counted(self.frames(), "frame"), counted(self.fields.len() as u64, "field"));
        let frames = if self.fields.is_empty() { "" } else { &frames };
        let mut lines = vec![format!("{frames}the job waited {:.3} s for sinks", self.losses.waited.as_secs_f64())];
        let width = self.fields.iter().take(LISTED).map(|(name, ..)| name.chars().count()).max().unwrap_or(0).min(40);
        for (name, reading, tally) in self.fields.iter().take(LISTED) {
            let shape = tally.last.as_ref().map_or(String::new(), |(shape, dtype)| {
                let lengths: Vec<String> = shape.iter().map(u64::to_string).collect();
                format!(" of {} {}", if lengths.is_empty() { "one".into() } else { lengths.join("x") }, dtype.name())
            });
            let counts = [
                (tally.partial, "partial"),
                (tally.revised, "revised"),
                (tally.downsampled, "larger than --memory"),
                (tally.diverted, "diverted"),
            ];
            let mut notes: Vec<String> = counts
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("; {count} {what}"))
                .collect();
            notes.extend(
                tally
                    .caveats
                    .untransformed
                    .then(|| "; untransformed: the file's values went through a data transform".into()),
            );
            notes.extend(tally.caveats.rounded.then(|| "; rounded to a type that NumPy has".into()));
            lines.push(format!(
                "  {name:width$}  {}{shape}, {reading}{}",
                counted(tally.frames, "frame"),
                notes.concat()
            ));
        }
        if let Some(rest) = self.fields.get(LISTED..).filter(|rest| !rest.is_empty()) {
            let partial: u64 = rest.iter().map(|(.., tally)| tally.partial).sum();
            lines.push(format!("  and {} more fields, with {}", rest.len(), counted(partial, "partial frame")));
        }
        let diverted: Vec<&String> =
            self.fields.iter().filter(|(.., tally)| tally.diverted > 0).map(|(name, ..)| name).collect();
        if !diverted.is_empty() {
            lines.push(format!(
                "diverted, and so not in the files: {} (see FILE.diverted beside each file)",
                listed(diverted.into_iter())
            ));
        }
        lines.extend(self.gaps());
        lines
    }

    /// The lines that tell of what the job wrote and no sink has had.
    pub fn gaps(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (reason, (count, first)) in &self.skipped {
            lines.push(format!("skipped {}, the first to {}: {reason}", counted(*count, "write"), first.path));
        }
        if self.losses.writes + self.losses.calls > 0 {
            let (writes, calls) = (counted(self.losses.writes, "write"), counted(self.losses.calls, "call"));
            lines.push(format!("lost {writes} and {calls} while the hub made no progress for longer than --patience"));
        }
        if self.garbled > 0 {
            lines.push(format!("dropped {} that sent garbage", counted(self.garbled, "writer")));
        }
        lines.extend(
            self.unmatched.iter().map(|(option, pattern)| format!("warning: {option} '{pattern}' matched no dataset")),
        );
        if self.fields.is_empty() && !self.unwanted.is_empty() {
            lines.push(format!(
                "no dataset matched the patterns; among those written are {}",
                listed(self.unwanted.iter())
            ));
        }
        for (seen, size) in self.ranks.values().filter(|(seen, size)| seen.len() < *size as usize) {
            let advice =
                "ranks on other machines are not captured unless each has a hub: put `h5shim run` after mpirun or srun";
            lines.push(format!("this hub saw {} of {size} ranks; {advice}", seen.len()));
        }
        lines
    }
}

impl Engine {
    pub fn status(&self) -> Status {
        Status {
            writers: self.peers.len(),
            fields: self.fields.len(),
            frames: self.fields.iter().map(|state| state.tally.frames).sum(),
            command: self.peers.values().next().map(|peer| peer.process.command.clone()).unwrap_or_default(),
        }
    }
}
