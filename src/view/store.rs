//! What the view knows of a feed: its fields, their statistics, their alerts and their history.

use super::cells::{Cells, Kept, Plan};
use super::history::{History, Limits};
use super::series::Series;
use crate::event::{Alert, Event, Settled};
use crate::frame::Frame;
use h5shim_feed::Dims;
use rustc_hash::FxHashMap;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The most points in one field's series, and about the most in all of them.
pub const MOST_POINTS: usize = 512;
const ALL_POINTS: usize = 1 << 19;
/// The most alerts that are kept of one field, and of all beyond each field's first.
const MOST_ALERTS: usize = 64;
const ALL_ALERTS: usize = 10_000;
/// A field is stale once it is this late, and has missed this many of its usual intervals.
const STALE_AFTER: Duration = Duration::from_secs(10);
const STALE_INTERVALS: u32 = 4;

/// The last letters that tell the components of a vector apart, and the parts of a complex number as Meep names them.
const ENDINGS: [&[&str]; 3] = [&["x", "y", "z"], &["X", "Y", "Z"], &[".r", ".i"]];

/// One field.
pub struct Entry {
    /// Its last frame, with no values.
    pub head: Frame,
    pub lower_name: String,
    pub series: Series,
    pub skipped: u64,
    pub arrived: Instant,
    /// The recent time between steps, once there are two. It rises at once and falls slowly, for bursts of steps.
    interval: Option<Duration>,
}

impl Entry {
    /// Whether the next step is overdue.
    pub fn is_late(&self) -> bool {
        self.interval.is_some_and(|interval| self.arrived.elapsed() > STALE_AFTER.max(STALE_INTERVALS * interval))
    }

    /// The list has volumes first, then images, lines and numbers, and of each kind first the fields that change.
    pub fn kind(&self) -> (usize, bool) {
        let long: Dims = self.head.shape.iter().copied().filter(|&length| length > 1).collect();
        // The page shows such a short end axis as the components of a vector.
        let is_short = |length: &u64| *length <= 3;
        let has_components = long.iter().filter(|&&length| length > 4).count() + 1 == long.len()
            && long.len() > 1
            && (is_short(&long[0]) || is_short(&long[long.len() - 1]));
        ((long.len() - usize::from(has_components)).min(3), self.head.step > 0)
    }

    /// The field that ranks highest opens by itself: the largest 3D one, and of equals one that changes.
    fn rank(&self) -> (usize, u64, bool) {
        let (axes, changes) = self.kind();
        (axes, self.head.shape.iter().product(), changes)
    }
}

pub struct Store {
    /// In order of arrival.
    pub fields: Vec<Entry>,
    by_id: FxHashMap<u32, usize>,
    by_name: HashMap<String, usize>,
    pub suggested: Option<usize>,
    pub history: History,
    /// By the field's name, since an alert may come before its frame.
    alerts: HashMap<String, Vec<Arc<Alert>>>,
    pub alert_count: usize,
    /// The last alert that was no repeat of the step before.
    pub last_alert: Option<Arc<Alert>>,
    pub writers: usize,
    pub finished: bool,
    pub last_frame: Option<Instant>,
}

impl Store {
    pub fn new(limits: Limits) -> Store {
        Store {
            fields: Vec::new(),
            by_id: FxHashMap::default(),
            by_name: HashMap::new(),
            suggested: None,
            history: History::new(limits),
            alerts: HashMap::new(),
            alert_count: 0,
            last_alert: None,
            writers: 0,
            finished: false,
            last_frame: None,
        }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn alerts_of(&self, field: usize) -> &[Arc<Alert>] {
        self.alerts.get(&self.fields[field].head.field.name).map_or(&[], Vec::as_slice)
    }

    /// The fields that make up one vector with this one, itself included; empty if there are no others.
    pub fn family(&self, field: usize) -> Vec<usize> {
        let Frame { field: own, shape, .. } = &self.fields[field].head;
        let members = ENDINGS.iter().find_map(|endings| {
            let stem = endings.iter().find_map(|ending| own.name.strip_suffix(ending))?;
            let found = endings.iter().filter_map(|ending| self.find(&format!("{stem}{ending}")));
            Some(found.filter(|&other| self.fields[other].head.shape == *shape).collect::<Vec<_>>())
        });
        members.filter(|members| members.len() > 1).unwrap_or_default()
    }

    /// The steps that are kept of all the fields, and that the program gave the same label and shape.
    pub fn common_steps<'a>(&'a self, fields: &'a [usize]) -> impl DoubleEndedIterator<Item = u64> + 'a {
        self.history.steps(fields[0]).filter(move |&step| {
            let mark = |field| self.history.get((field, step)).map(|(_, kept)| (&kept.head.label, &kept.head.shape));
            fields[1..].iter().all(|&other| mark(other) == mark(fields[0]))
        })
    }

    /// The best values that are kept of one step of each field. They are thinned for all if they are for one.
    pub fn cells(&self, fields: &[usize], step: u64) -> Option<Vec<&Cells>> {
        let kept: Vec<&Kept> = fields.iter().map(|&f| Some(&self.history.get((f, step))?.1)).collect::<Option<_>>()?;
        let best: Vec<&Cells> = kept.iter().map(|kept| kept.held.as_ref().unwrap_or(&kept.copy)).collect();
        let is_even = best.iter().all(|cells| cells.strides == best[0].strides);
        Some(if is_even { best } else { kept.iter().map(|kept| &kept.copy).collect() })
    }

    pub fn plan(&mut self, frame: &Frame) -> Plan {
        let field = self.by_id.get(&frame.field.id).copied().unwrap_or(self.fields.len());
        self.history.plan((field, frame.step), frame.data.len() as u64)
    }

    fn most_points(&self) -> usize {
        (ALL_POINTS / self.fields.len().max(1)).clamp(4, MOST_POINTS)
    }

    /// Adds a frame with the number skipped before it, or a preview with none.
    pub fn add(&mut self, kept: Kept, skipped: Option<u64>) {
        let (head, now, most) = (&kept.head, Instant::now(), self.most_points());
        let field = *self.by_id.entry(head.field.id).or_insert_with(|| {
            self.by_name.insert(head.field.name.clone(), self.fields.len());
            let (head, lower_name) = (head.clone(), head.field.name.to_lowercase());
            self.fields.push(Entry {
                head,
                lower_name,
                series: Series::default(),
                skipped: 0,
                arrived: now,
                interval: None,
            });
            self.fields.len() - 1
        });
        let entry = &mut self.fields[field];
        if head.step > entry.head.step {
            entry.interval = Some((now - entry.arrived).max(entry.interval.unwrap_or_default().mul_f64(0.95)));
        }
        if head.step >= entry.head.step {
            (entry.head, entry.arrived) = (head.clone(), now);
        }
        if let Some(skipped) = skipped {
            entry.skipped = skipped;
            entry.series.add(head.step, &head.stats, head.settled, most);
        }
        if self.suggested.is_none_or(|best| self.fields[field].rank() > self.fields[best].rank()) {
            self.suggested = Some(field);
        }
        self.last_frame = Some(now);
        self.history.add((field, head.step), kept);
    }

    /// Takes an event that is no frame.
    pub fn note(&mut self, event: &Event) {
        match event {
            Event::Writers(writers) => self.writers = *writers,
            Event::Settled(settled) => self.settle(settled),
            Event::Alert(alert) => self.alert(alert),
            _ => {}
        }
    }

    fn settle(&mut self, settled: &Settled) {
        let (Some(&field), most) = (self.by_id.get(&settled.field), self.most_points()) else { return };
        let entry = &mut self.fields[field];
        let mut frames = vec![&mut entry.head];
        if let Some(Kept { head, copy, held }) = self.history.get_mut((field, settled.step)) {
            if head.revision > settled.revision {
                return;
            }
            frames.extend([head, &mut copy.frame].into_iter().chain(held.as_mut().map(|held| &mut held.frame)));
        }
        for frame in frames.into_iter().filter(|frame| (frame.step, frame.revision) == (settled.step, settled.revision))
        {
            (frame.meta, frame.stats, frame.settled) = (settled.meta.clone(), settled.stats, true);
        }
        entry.series.add(settled.step, &settled.stats, true, most);
    }

    fn alert(&mut self, alert: &Arc<Alert>) {
        self.alert_count += 1;
        if alert.is_new || self.last_alert.is_none() {
            self.last_alert = Some(alert.clone());
        }
        let Some(name) = &alert.field else { return };
        let alerts = self.alerts.entry(name.clone()).or_default();
        // The first ones tell how the trouble began, and the last that it goes on.
        if alerts.len() >= if self.alert_count > ALL_ALERTS { 2 } else { MOST_ALERTS } {
            alerts.remove(alerts.len() / 2);
        }
        alerts.push(alert.clone());
    }
}
