//! Decides which field a dataset belongs to, and names new fields.

use super::Peer;
use super::counter::{self, Counter, Name};
use super::options::StepPattern;
use crate::frame::Field;
use h5shim_feed::record::{Dataset, Place};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::Arc;
use twox_hash::XxHash3_64;

/// The most fields that a hub follows.
pub const MOST_FIELDS: usize = 1_000_000;
/// How many of a field's last names are remembered, for ranks that lag.
const RECENT: usize = 64;

/// A dataset as one step, or several, of a field.
#[derive(Debug)]
pub struct Binding {
    pub field: usize,
    pub place: Place,
    /// Stands for the file and path.
    pub id: u64,
    name: Name,
    counter: Option<Counter>,
    /// The name's pattern, if the counter has been seen to change.
    pub pattern: Option<String>,
}

impl Binding {
    pub fn label(&self) -> Option<&str> {
        self.counter.as_ref().map(|counter| self.name.label(counter))
    }

    pub fn number(&self) -> Option<f64> {
        counter::value(self.label()?)
    }

    /// Whether the object at `path`, on the way to the dataset, is another one at each step.
    pub fn is_per_step(&self, path: &str) -> bool {
        self.counter.as_ref().is_some_and(|counter| self.name.varies_within(counter, path.len()))
    }
}

struct Entry {
    /// The key by which its steps go, once a second one has come.
    key: Option<u64>,
    recent: VecDeque<u64>,
    file: Arc<str>,
    writers: Vec<u32>,
    rank: Option<u32>,
}

#[derive(Default)]
pub struct Directory {
    entries: Vec<Entry>,
    /// The fields that a name with this key may belong to.
    by_key: FxHashMap<u64, Vec<u32>>,
    names: FxHashSet<String>,
    /// The last number given to each name that had to be numbered.
    numbered: FxHashMap<String, u32>,
}

impl Directory {
    /// The binding of a dataset's member, with the field if that is new. `None` past [`MOST_FIELDS`].
    pub fn bind(
        &mut self,
        peer: &Peer,
        dataset: &Dataset,
        member: &str,
        patterns: &[StepPattern],
    ) -> Option<(Binding, Option<Field>)> {
        let name = Name::new(&dataset.place, &peer.process, patterns);
        let counters = name.counters();
        let hash = |counter| {
            XxHash3_64::oneshot(
                format!("{}\n{member}\n{}\n{}", peer.process.job, dataset.max.len(), name.key(counter)).as_bytes(),
            )
        };
        let (id, keys): (u64, Vec<u64>) = (hash(None), counters.iter().map(|counter| hash(Some(counter))).collect());
        let likeliest = counters.first().filter(|counter| counter.is_candidate);

        let readings = keys.iter().zip(&counters).map(|(&key, counter)| (key, Some(counter))).chain([(id, None)]);
        let offers = readings.flat_map(|(key, counter)| {
            self.by_key.get(&key).into_iter().flatten().map(move |&field| (field as usize, key, counter))
        });
        let best = offers.filter_map(|(field, key, counter)| {
            let entry = &self.entries[field];
            let is_known = entry.recent.contains(&id);
            // A new name from another process is more likely that rank's own file than the next step.
            let follows = dataset.shared
                || entry.file == dataset.place.file
                || (counter.is_some_and(|c| c.is_named) && entry.rank == peer.process.rank);
            let strength = [is_known, entry.writers.contains(&peer.id), follows].iter().position(|&holds| holds)?;
            entry.key.is_none_or(|own| own == key).then_some((strength, field, key, counter))
        });
        let binding = |field, counter: Option<&Counter>, is_seen: bool| Binding {
            field,
            place: dataset.place.clone(),
            id,
            pattern: counter.filter(|_| is_seen).map(|counter| name.pattern(counter)),
            counter: counter.cloned(),
            name: name.clone(),
        };

        if let Some((strength, field, key, counter)) = best.min_by_key(|offer| offer.0) {
            let entry = &mut self.entries[field];
            if strength > 0 {
                (entry.key, entry.file) = (Some(key), dataset.place.file.clone());
                entry.recent.truncate(RECENT - 1);
                entry.recent.push_front(id);
            }
            if !entry.writers.contains(&peer.id) {
                entry.writers.push(peer.id);
            }
            return Some((
                binding(field, if entry.key.is_some() { counter } else { likeliest }, entry.key.is_some()),
                None,
            ));
        }

        let field = Some(self.entries.len()).filter(|&fields| fields < MOST_FIELDS)?;
        let candidates = keys.iter().zip(&counters).filter(|(_, counter)| counter.is_candidate).map(|(&key, _)| key);
        for key in candidates.chain(likeliest.is_none().then_some(id)) {
            self.by_key.entry(key).or_default().push(field as u32);
        }
        let (file, rank) = (dataset.place.file.clone(), peer.process.rank);
        self.entries.push(Entry { key: None, recent: [id].into(), file, writers: vec![peer.id], rank });
        let key = name.key(likeliest).replace('\0', "*") + member;
        let new = Field { id: field as u32, name: self.christen(&name, likeliest, member), key };
        Some((binding(field, likeliest, false), Some(new)))
    }

    fn christen(&mut self, name: &Name, counter: Option<&Counter>, member: &str) -> String {
        let mut proposals = name.proposals(counter, member);
        // Where the number turns out to tell fields apart, it says more than a folder does.
        if counter.is_some() {
            let last =
                proposals.iter().position(|proposal| proposal.contains(':')).map_or(proposals.len(), |at| at + 1);
            proposals
                .splice(last..last, name.proposals(None, member).into_iter().filter(|proposal| !proposal.is_empty()));
        }
        let mut chosen =
            proposals.iter().find(|proposal| !self.names.contains(*proposal)).unwrap_or(&proposals[0]).clone();
        while !self.names.insert(chosen.clone()) {
            let number = self.numbered.entry(proposals[0].clone()).and_modify(|number| *number += 1).or_insert(2);
            chosen = format!("{}#{number}", proposals[0]);
        }
        chosen
    }
}
