//! Checks the rules of `--alert` on each piece as it arrives, and again on the finished frame.

use super::Engine;
use super::canvas::Piece;
use super::field::{Heading, Open};
use super::options::names_field;
use super::rule::{Measure, Rule, Test};
use crate::event::{Alert, Event};
use crate::frame::{Frame, Mask, Packing};
use crate::values::{Stats, Wide};
use h5shim_feed::filter::Filter;
use h5shim_feed::record::Place;
use h5shim_feed::region::unravel;
use h5shim_feed::{DType, Dims, Run};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::time::Duration;

/// In the search for a bad cell, this many at a time are passed over on the strength of their statistics.
const STRETCH: usize = 4096;

/// A rule, and what it remembers.
pub struct Watch {
    pub rule: Rule,
    filter: Filter,
    /// `None` for a field that it does not apply to.
    fields: FxHashMap<usize, Option<History>>,
    /// The time of the last write, and its field, step and place.
    heard: (Duration, Option<(usize, u64, Place)>),
    is_silent: bool,
}

#[derive(Default)]
struct History {
    /// The last step at which the rule held, and the unfinished frames in which it has.
    fired: Option<u64>,
    reported: FxHashSet<(u64, u32)>,
    /// Where NaN is the fill value: how many the first frame had, and where.
    first_nans: Option<(u64, Option<Mask>)>,
    /// The step, shape, written cells and largest magnitude of the last two frames.
    before: Vec<(u64, Dims, u64, f64)>,
}

/// Some of a frame's values.
struct Sample<'a> {
    /// Of these values, and of all the frame's so far; in physical values.
    stats: Stats,
    total: Stats,
    is_finished: bool,
    /// The first cell, and its value, for which a test holds.
    find: &'a dyn Fn(IsBad) -> Option<(u64, f64)>,
}

/// A test of a cell's offset and value.
type IsBad<'a> = &'a dyn Fn(u64, f64) -> bool;

/// What broke a rule, in words, with the cell and its value if there is one.
type Breach = (String, Option<(u64, f64)>);

fn cells(stats: &Stats) -> u64 {
    stats.count + stats.nan + stats.inf + stats.masked
}

/// The first of a run's unmasked cells for which `is_bad` holds. It must hold beyond some limit, or for NaN.
fn find_in(run: Run, values: &[u8], dtype: DType, packing: &Packing, is_bad: IsBad) -> Option<(u64, f64)> {
    let may_hold = |values: &[u8]| {
        let stats = packing.stats(values, dtype);
        let odd = [(stats.nan, f64::NAN), (stats.inf, f64::INFINITY), (stats.inf, f64::NEG_INFINITY)];
        let odd = odd.into_iter().filter(|&(count, _)| count > 0).map(|(_, value)| value);
        odd.chain(stats.min()).chain(stats.max()).any(|value| is_bad(u64::MAX, value))
    };
    let fill = packing.fill_as(dtype);
    let search = |(n, values): (usize, &[u8])| {
        let stored = (0..values.len() / dtype.size()).map(|at| Wide::read(values, dtype, at));
        let cells = (run.start + (n * STRETCH) as u64..).zip(stored).filter(|&(_, value)| Some(value) != fill);
        let physical = |value: Wide| value.measure() * packing.scale + packing.offset;
        cells.map(|(cell, value)| (cell, physical(value))).find(|&(cell, value)| is_bad(cell, value))
    };
    let stretches = values[..run.len as usize * dtype.size()].chunks(STRETCH * dtype.size()).enumerate();
    stretches.filter(|(_, values)| may_hold(values)).find_map(search)
}

fn nan_is_fill(heading: &Heading) -> bool {
    heading.packing.fills_with_nan() || Wide::read(&heading.fill, heading.dtype, 0).real().is_nan()
}

impl History {
    fn check(&self, test: Test, heading: &Heading, sample: &Sample) -> Option<Breach> {
        let (stats, find) = (&sample.stats, sample.find);
        // An infinity is past every limit, but is not in the statistics.
        let beyond = |worst: Option<f64>, is_bad: &dyn Fn(f64) -> bool| match (worst.is_some_and(is_bad), stats.inf > 0)
        {
            (false, false) => None,
            (is_sure, _) => Some(find(&|_, value| is_bad(value))).filter(|found| is_sure || found.is_some()),
        };
        match test {
            Test::Nan if !nan_is_fill(heading) => {
                (stats.nan + stats.inf > 0).then(|| (String::new(), find(&|_, value| !value.is_finite())))
            }
            Test::Nan if stats.inf > 0 => Some((String::new(), find(&|_, value| value.is_infinite()))),
            Test::Nan => {
                let (count, mask) = self.first_nans.as_ref().filter(|(count, _)| sample.total.nan > *count)?;
                let is_new = |cell| mask.as_ref().is_none_or(|mask| cell >= mask.cells() || !mask.get(cell));
                let found = find(&|cell, value| value.is_nan() && is_new(cell));
                (found.is_some() || sample.is_finished)
                    .then(|| (format!("{} NaN, against {count} in the first frame", sample.total.nan), found))
            }
            Test::Limit { measure: Measure::Max, is_above: true, limit } => {
                Some((String::new(), beyond(stats.max(), &|x| x > limit)?))
            }
            Test::Limit { measure: Measure::Min, is_above: false, limit } => {
                Some((String::new(), beyond(stats.min(), &|x| x < limit)?))
            }
            Test::Limit { measure: Measure::Abs, is_above: true, limit } => {
                Some((String::new(), beyond(stats.magnitude(), &|x| x.abs() > limit)?))
            }
            Test::Limit { measure, is_above, limit } => {
                let measures =
                    [("min", stats.min()), ("max", stats.max()), ("abs", stats.magnitude()), ("mean", stats.mean())];
                let (name, value) = measures[measure as usize];
                let value = value
                    .filter(|&value| sample.is_finished && if is_above { value > limit } else { value < limit })?;
                Some((format!("{name} is {value:e}"), None))
            }
            Test::Growth(factor) => {
                let (step, shape) = (heading.position.step.checked_sub(1)?, heading.shape());
                let &(.., written, before) =
                    self.before.iter().find(|before| before.0 == step && before.1 == shape && before.3 > 0.0)?;
                // The cells that a partial frame lacks may have been its largest.
                (written == shape.iter().product::<u64>() || (sample.is_finished && written >= cells(stats)))
                    .then_some(())?;
                let found = beyond(stats.magnitude(), &|x| x.abs() / before > factor)?;
                Some((
                    format!(
                        "the largest magnitude grew from {before:.3e} to {}{:.3e}",
                        if sample.is_finished { "" } else { "at least " },
                        stats.magnitude().unwrap_or(f64::INFINITY)
                    ),
                    found,
                ))
            }
            Test::Silent(_) => None,
        }
    }

    fn remember(&mut self, test: Test, heading: &Heading, frame: &Frame) {
        if test == Test::Nan && self.first_nans.is_none() {
            let mut mask = (frame.stride == 1 && frame.stats.nan > 0 && nan_is_fill(heading))
                .then(|| Mask::new(frame.shape.iter().product()));
            if let Some(mask) = &mut mask {
                let is_nan = |&cell: &u64| Wide::read(&frame.data, frame.dtype, cell as usize).real().is_nan();
                (0..mask.cells()).filter(is_nan).for_each(|start| mask.set(Run { start, len: 1 }));
            }
            self.first_nans = Some((frame.stats.nan, mask));
        }
        self.before.retain(|before| before.0 + 1 == frame.step);
        self.before.push((
            frame.step,
            frame.shape.clone(),
            cells(&frame.stats),
            frame.stats.magnitude().unwrap_or(0.0),
        ));
    }
}

impl Watch {
    pub fn has_matched(&self) -> bool {
        self.fields.values().any(Option::is_some)
    }
}

impl Engine {
    /// Follows the rules that the sinks ask for.
    pub(super) fn update_watches(&mut self) {
        let mut old = std::mem::take(&mut self.watches);
        for (text, filter) in self.outlet.rules() {
            let is_same = |watch: &Watch| watch.rule.text == text && watch.filter == filter;
            if let Some(at) = old.iter().position(is_same) {
                self.watches.push(old.swap_remove(at));
            } else if let (Ok(rule), false) = (text.parse(), self.watches.iter().any(is_same)) {
                self.watches.push(Watch {
                    rule,
                    filter,
                    fields: FxHashMap::default(),
                    heard: (self.now, None),
                    is_silent: false,
                });
            }
        }
    }

    /// For the part of a recording that is skimmed. The sinks must have subscribed.
    pub fn suspend_alerts(&mut self) {
        self.follow_sinks();
        self.watches.clear();
    }

    /// Silence counts from `now`.
    pub fn resume_alerts(&mut self, now: Duration) {
        self.tick(now);
        self.update_watches();
    }

    pub(super) fn check_piece(&mut self, open: &Open, piece: &Piece, stats: &Stats) {
        let (heading, packing) = (&open.heading, &open.heading.packing);
        let find = |is_bad: IsBad| {
            let mut found = None;
            piece.each_run(&open.canvas.shape, |value, run| {
                found = found.or_else(|| {
                    find_in(run, &piece.values[value as usize * heading.dtype.size()..], heading.dtype, packing, is_bad)
                });
            });
            found
        };
        let [stats, total] = [stats, &open.canvas.stats].map(|stats| stats.scaled(packing.scale, packing.offset));
        self.check(heading, &Sample { stats, total, is_finished: false, find: &find }, None);
    }

    pub(super) fn check_frame(&mut self, heading: &Heading, frame: &Frame) {
        let find = |is_bad: IsBad| {
            let in_run = |run: Run| {
                find_in(
                    run,
                    &frame.data[run.start as usize * frame.dtype.size()..],
                    frame.dtype,
                    &frame.meta.packing,
                    is_bad,
                )
            };
            match &frame.written {
                _ if frame.stride > 1 => None,
                Some(written) => written.runs(true).find_map(in_run),
                None => in_run(Run { start: 0, len: frame.shape.iter().product() }),
            }
        };
        self.check(
            heading,
            &Sample { stats: frame.stats, total: frame.stats, is_finished: true, find: &find },
            Some(frame),
        );
    }

    fn check(&mut self, heading: &Heading, sample: &Sample, frame: Option<&Frame>) {
        let (position, place) = (&heading.position, &heading.position.binding.place);
        let (field, step) = (position.binding.field, position.step);
        if heading.caveats.skimmed {
            return;
        }
        for n in 0..self.watches.len() {
            let (watch, name) = (&mut self.watches[n], &self.fields[field].field.name);
            let applies = || {
                watch.filter.accepts(place)
                    && watch.rule.pattern.as_ref().is_none_or(|pattern| names_field(pattern, name, place))
            };
            let Some(history) = watch.fields.entry(field).or_insert_with(|| applies().then(History::default)) else {
                continue;
            };
            (watch.heard, watch.is_silent) = ((self.now, Some((field, step, place.clone()))), false);
            let id = (step, heading.revision);
            let is_reported =
                if frame.is_some() { history.reported.remove(&id) } else { history.reported.contains(&id) };
            let breach = if is_reported { None } else { history.check(watch.rule.test, heading, sample) };
            frame.inspect(|frame| history.remember(watch.rule.test, heading, frame));
            let Some((words, found)) = breach else { continue };
            history.reported.extend(frame.is_none().then_some(id));
            let is_new = history.fired.replace(step).is_none_or(|last| last.abs_diff(step) > 1);
            let index = found.map(|(cell, _)| unravel(cell, &heading.shape()).to_vec());
            let at = found.zip(index.as_ref()).map(|((_, value), index)| format!("{value:e} at index {index:?}"));
            let details: Vec<String> =
                [Some(words).filter(|words| !words.is_empty()), at].into_iter().flatten().collect();
            let message = format!("field {name}, step {step}: {}", details.join(", "));
            let alert = Alert { index, value: found.map(|(_, value)| value), is_new, ..self.alert(n, &message) };
            self.outlet.send(&Event::Alert(Arc::new(alert)));
        }
    }

    /// An alert about the last write that a rule has heard.
    fn alert(&self, watch: usize, message: &str) -> Alert {
        let Watch { rule, heard: (_, last), .. } = &self.watches[watch];
        let state = last.as_ref().map(|last| &self.fields[last.0]);
        let peers = self.peers.values().filter(|peer| state.is_none_or(|state| *state.job == *peer.process.job));
        Alert {
            rule: rule.text.clone(),
            field: state.map(|state| state.field.name.clone()),
            step: last.as_ref().map(|last| last.1),
            place: last.as_ref().map(|last| last.2.clone()),
            index: None,
            value: None,
            is_new: true,
            pids: peers.map(|peer| peer.process.pid).collect(),
            message: format!("alert {}: {message}", rule.text),
        }
    }

    pub(super) fn check_silence(&mut self) {
        for n in 0..self.watches.len() {
            let watch = &mut self.watches[n];
            if let Test::Silent(limit) = watch.rule.test
                && self.now.saturating_sub(watch.heard.0) > limit
                && !std::mem::replace(&mut watch.is_silent, true)
            {
                let since = match &watch.heard.1 {
                    Some((field, step, _)) => format!("field {}, step {step}", self.fields[*field].field.name),
                    None => "the start".into(),
                };
                let message = format!("nothing written for {} since {since}", humantime::format_duration(limit));
                self.outlet.send(&Event::Alert(Arc::new(self.alert(n, &message))));
            }
        }
    }
}
