//! The frames that the view can go back to, bounded in bytes, and the choice of which to forget.

use super::cells::{Kept, Plan};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

/// What a frame costs besides its values.
const OVERHEAD: u64 = 1536;
/// The most steps that are kept of one field.
const MOST_STEPS: usize = 10_000;
/// No frame is copied at more than this fraction of the history, so that it always holds several.
const LARGEST_SHARE: u64 = 16;
/// A hidden tab may ask only once a minute.
const LEASE: Duration = Duration::from_secs(150);
const MOST_PINS: usize = 8;

/// A field's number in the store, and a step.
pub type Key = (usize, u64);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes of copies.
    pub heap: u64,
    /// The size of the pool that the simulation copies into.
    pub pool: u64,
}

/// What a page is looking at. It is not forgotten.
#[derive(Clone, Debug)]
pub struct Pin {
    pub page: u32,
    pub fields: Vec<usize>,
    /// `None` follows the latest.
    pub step: Option<u64>,
    pub at: Instant,
}

pub struct History {
    limits: Limits,
    /// Each field's frames by step, with their serial numbers.
    fields: Vec<BTreeMap<u64, (u64, Kept)>>,
    serial: u64,
    /// Each field's last frame, and all the others, oldest first.
    latest: BTreeSet<(u64, Key)>,
    past: BTreeSet<(u64, Key)>,
    bytes: u64,
    latest_bytes: u64,
    /// The frames that are held in the pool, oldest first.
    held: VecDeque<Key>,
    pins: Vec<Pin>,
}

fn weight(kept: &Kept) -> u64 {
    kept.copy.bytes() + OVERHEAD
}

impl History {
    pub fn new(limits: Limits) -> History {
        let (fields, latest, past, held, pins) = Default::default();
        History { limits, fields, serial: 0, latest, past, bytes: 0, latest_bytes: 0, held, pins }
    }

    /// The bytes in use, and their limit.
    pub fn usage(&self) -> (u64, u64) {
        (self.bytes, self.limits.heap)
    }

    /// A frame with its serial number, which changes when the step is written again.
    pub fn get(&self, (field, step): Key) -> Option<&(u64, Kept)> {
        self.fields.get(field)?.get(&step)
    }

    /// A frame whose metadata is to be changed.
    pub fn get_mut(&mut self, (field, step): Key) -> Option<&mut Kept> {
        Some(&mut self.fields.get_mut(field)?.get_mut(&step)?.1)
    }

    pub fn steps(&self, field: usize) -> impl DoubleEndedIterator<Item = u64> + '_ {
        self.fields.get(field).into_iter().flat_map(|steps| steps.keys().copied())
    }

    pub fn pin(&mut self, pin: Pin) {
        self.pins.retain(|other| other.page != pin.page);
        self.pins.truncate(MOST_PINS - 1);
        self.pins.insert(0, pin);
    }

    fn pins_on(&self, field: usize) -> impl Iterator<Item = Option<u64>> + '_ {
        self.pins.iter().filter(move |pin| pin.fields.contains(&field) && pin.at.elapsed() < LEASE).map(|pin| pin.step)
    }

    fn is_pinned(&self, (field, step): Key) -> bool {
        self.pins_on(field).any(|pinned| pinned.or_else(|| self.steps(field).next_back()) == Some(step))
    }

    /// Decides how to keep a new frame of `bytes`, and gives back the pool's memory that it is to take instead.
    pub fn plan(&mut self, key: Key, bytes: u64) -> Plan {
        let share = self.limits.heap / LARGEST_SHARE;
        if bytes <= share {
            return Plan { copy: share, hold: false };
        }
        let is_paused_on = |(field, step): Key| self.pins_on(field).any(|pinned| pinned == Some(step));
        let stays = |&old: &Key| if old.0 == key.0 { old != key && is_paused_on(old) } else { self.is_pinned(old) };
        let size = |&key: &Key| self.get(key).and_then(|(_, kept)| kept.held.as_ref()).map_or(0, |held| held.bytes());
        let fits = |others: u64| bytes + others <= self.limits.pool / if others == 0 { 2 } else { 3 };
        let hold = fits(self.held.iter().filter(|old| stays(old)).map(size).sum());

        let mut others: u64 = self.held.iter().map(size).sum();
        let mut released = Vec::new();
        let (own, foreign): (Vec<Key>, _) = self.held.iter().filter(|old| !stays(old)).partition(|old| old.0 == key.0);
        for old in own.into_iter().chain(foreign) {
            if old.0 == key.0 || (hold && !fits(others)) {
                others -= size(&old);
                released.push(old);
            }
        }
        for old in released {
            self.held.retain(|&key| key != old);
            self.get_mut(old).expect("a held frame is kept").held = None;
        }
        // A frame that the pool cannot spare is still shown whole to a page that follows it, if that leaves room.
        let is_followed = self.pins_on(key.0).any(|pinned| pinned.is_none());
        let is_whole = !hold && is_followed && bytes <= self.limits.heap / 3;
        Plan { copy: if is_whole { bytes } else { share }, hold }
    }

    pub fn add(&mut self, key: Key, kept: Kept) {
        self.fields.resize_with(self.fields.len().max(key.0 + 1), BTreeMap::new);
        self.forget(key);
        self.serial += 1;
        self.bytes += weight(&kept);
        self.held.extend(kept.held.is_some().then_some(key));
        self.past.insert((self.serial, key));
        self.rank_last(key.0, false);
        self.fields[key.0].insert(key.1, (self.serial, kept));
        self.rank_last(key.0, true);

        let may_go = |history: &History, other: &Key| *other != key && !history.is_pinned(*other);
        if self.fields[key.0].len() > MOST_STEPS {
            let oldest = self.steps(key.0).map(|step| (key.0, step)).find(|other| may_go(self, other));
            oldest.into_iter().for_each(|oldest| self.forget(oldest));
        }
        while self.bytes > self.limits.heap {
            // Fields that are never written again must not crowd out the past of those that are.
            let is_crowded = self.latest_bytes > self.limits.heap / 8 * 7;
            let (first, second) = if is_crowded { (&self.latest, &self.past) } else { (&self.past, &self.latest) };
            let Some(oldest) = first.iter().chain(second).map(|entry| entry.1).find(|other| may_go(self, other)) else {
                break;
            };
            self.forget(oldest);
        }
    }

    /// Moves a field's last frame to `latest`, or back to `past`.
    fn rank_last(&mut self, field: usize, is_latest: bool) {
        let Some((&step, (serial, kept))) = self.fields[field].last_key_value() else { return };
        let entry = (*serial, (field, step));
        if is_latest && self.past.remove(&entry) {
            self.latest.insert(entry);
            self.latest_bytes += weight(kept);
        } else if !is_latest && self.latest.remove(&entry) {
            self.past.insert(entry);
            self.latest_bytes -= weight(kept);
        }
    }

    fn forget(&mut self, key: Key) {
        let Some((serial, kept)) = self.fields[key.0].remove(&key.1) else { return };
        self.bytes -= weight(&kept);
        if self.latest.remove(&(serial, key)) {
            self.latest_bytes -= weight(&kept);
        }
        self.past.remove(&(serial, key));
        self.held.retain(|&held| held != key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Frame;
    use crate::view::cells::Copier;
    use h5shim_feed::DType;

    fn add(history: &mut History, key: Key, bytes: u64) {
        let frame = Frame::of("f", key.1, &[bytes], DType::U8, &vec![0; bytes as usize]);
        let plan = history.plan(key, bytes);
        history.add(key, Copier::default().keep(&frame, plan));
    }

    #[test]
    fn copies_and_held_frames_stay_within_their_limits() {
        let mut rng = fastrand::Rng::with_seed(7);
        let limits = Limits { heap: 200_000, pool: 150_000 };
        let mut history = History::new(limits);
        for round in 0..3000 {
            let key = (rng.usize(0..6), round / 4 + rng.u64(0..3));
            add(&mut history, key, rng.u64(1..100_000) >> rng.u32(0..6) | 1);
            assert!(history.get(key).is_some());
            if rng.u8(0..20) == 0 {
                history.pin(Pin {
                    page: 0,
                    fields: vec![key.0],
                    step: rng.bool().then_some(key.1),
                    at: Instant::now(),
                });
            }
            let all = || history.fields.iter().flat_map(|steps| steps.values().map(|(_, kept)| kept));
            assert_eq!(all().map(weight).sum::<u64>(), history.bytes);
            assert_eq!(all().count(), history.past.len() + history.latest.len());
            assert!(history.bytes <= limits.heap);
            let held: Vec<u64> = all().filter_map(|kept| kept.held.as_ref()).map(|held| held.bytes()).collect();
            assert!(held.iter().sum::<u64>() <= limits.pool / if held.len() == 1 { 2 } else { 3 });
        }
    }

    #[test]
    fn a_paused_step_and_a_field_written_once_outlast_the_stream() {
        let mut history = History::new(Limits { heap: 100_000, pool: 0 });
        add(&mut history, (0, 0), 5000);
        history.pin(Pin { page: 0, fields: vec![1], step: Some(3), at: Instant::now() });
        (0..1000).for_each(|step| add(&mut history, (1, step), 5000));
        assert!(history.get((0, 0)).is_some());
        assert_eq!(history.steps(1).collect::<Vec<_>>(), [3].into_iter().chain(987..1000).collect::<Vec<_>>());
    }
}
