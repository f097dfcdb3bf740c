//! A field's minimum, mean and maximum over the steps, in bounded memory.

use super::planes::Ruler;
use super::scale::{Extent, Scale};
use super::text::shortened;
use super::view::{Body, Coder, Heading, View};
use crate::frame::{Frame, Mark};
use crate::values::Stats;

/// Beyond this many points, neighbours are merged. Their extremes stay.
const MOST: usize = 1024;

#[derive(Default)]
pub struct History {
    /// In order of steps. A point covers `1 << shift` of them.
    points: Vec<Point>,
    shift: u32,
    name: String,
    units: String,
    skipped: u64,
}

struct Point {
    step: u64,
    stats: Stats,
    is_partial: bool,
}

impl Point {
    fn merge(&mut self, other: &Point) {
        self.stats.merge(&other.stats);
        self.is_partial |= other.is_partial;
    }
}

impl History {
    pub fn add(&mut self, frame: &Frame, skipped: u64) {
        self.name = shortened(&frame.field.name, 40) + if frame.dtype.is_complex() { " (magnitude)" } else { "" };
        (self.units, self.skipped) = (shortened(frame.meta.units.as_deref().unwrap_or(""), 24), skipped);
        let mut point = Point { step: frame.step, stats: frame.stats, is_partial: !frame.complete };
        if frame.meta.packing.fills_with_nan() {
            point.stats.nan = 0;
        }
        match self.points.binary_search_by_key(&(frame.step >> self.shift), |point| point.step >> self.shift) {
            Ok(at) if self.shift == 0 => self.points[at] = point,
            Ok(at) => self.points[at].merge(&point),
            Err(at) => self.points.insert(at, point),
        }
        while self.points.len() > MOST {
            self.shift += 1;
            let shift = self.shift;
            self.points
                .dedup_by(|next, kept| (next.step >> shift == kept.step >> shift).then(|| kept.merge(next)).is_some());
        }
    }

    pub fn view(&self, log: bool) -> View {
        let ends = self.points.iter().flat_map(|point| [point.stats.min(), point.stats.max()]);
        let mut coder = Coder::new(Scale::tight(Extent::of(&ends.flatten().collect::<Vec<_>>()), None, log));
        let [first, last] = [self.points.first(), self.points.last()].map(|end| end.map_or(0.0, |end| end.step as f64));
        let margin = ((last - first) * 0.02).max(0.5);
        let ruler = Ruler { label: "step".into(), low: first - margin, high: last + margin, counts: true };
        let at = |point: &Point| ruler.fraction(point.step as f64) as f32;

        let mut lines = Vec::new();
        for (name, value) in [("min", Stats::min as fn(&_) -> _), ("max", Stats::max), ("mean", Stats::mean)] {
            let point = |point: &Point| Some((at(point), coder.code(value(&point.stats)?, Mark::Value)));
            lines.push((name.to_owned(), self.points.iter().filter_map(point).collect()));
        }
        let mut flaw = |point: &Point| match point.stats {
            Stats { nan: 1.., .. } => Some(coder.code(f64::NAN, Mark::Value)),
            Stats { inf: 1.., .. } => Some(coder.code(f64::INFINITY, Mark::Value)),
            _ => point.is_partial.then(|| coder.code(f64::NAN, Mark::Missing)),
        };
        lines.push((String::new(), self.points.iter().filter_map(|point| Some((at(point), flaw(point)?))).collect()));

        let heading = Heading {
            title: format!("{}   history", self.name),
            facts: match self.shift {
                0 => "of all finite cells at each step".into(),
                shift => format!("of all finite cells in each {} steps", 1u64 << shift),
            },
            warnings: (self.skipped > 0).then(|| format!("{} frames skipped", self.skipped)).into_iter().collect(),
            units: self.units.clone(),
        };
        View { heading, scale: coder.scale, body: Body::Lines(ruler, lines), marks: coder.marks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use h5shim_feed::DType;

    #[test]
    fn a_long_history_stays_small_and_keeps_its_spike() {
        let mut history = History::default();
        for step in (0..50_000).map(|step| step ^ 1) {
            let value: f64 = if step == 31_337 { 9.0 } else { 1.0 };
            history.add(&Frame::of("a", step, &[], DType::F64, &value.to_ne_bytes()), 0);
        }
        assert!((MOST / 2..=MOST).contains(&history.points.len()));
        assert_eq!(history.view(false).scale.high, 9.0);
    }
}
