//! A field's minimum, maximum and mean over the whole run, in bounded memory.

use crate::values::Stats;
use serde::Serialize;
use std::collections::BTreeMap;

/// The statistics of one step, or of a run of steps. With no finite value they are not finite, and so null in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    first: u64,
    last: u64,
    min: f64,
    max: f64,
    mean: f64,
    /// How many frames the mean is over.
    #[serde(skip)]
    frames: u32,
    /// Some value was NaN or infinite.
    bad: bool,
}

impl Point {
    fn of(step: u64, stats: &Stats) -> Point {
        let [min, max, mean] = [stats.min(), stats.max(), stats.mean()].map(|value| value.unwrap_or(f64::NAN));
        Point {
            first: step,
            last: step,
            min,
            max,
            mean,
            frames: (stats.count > 0).into(),
            bad: stats.nan + stats.inf > 0,
        }
    }

    fn merge(&mut self, other: &Point) {
        let frames = self.frames.saturating_add(other.frames);
        let share = f64::from(other.frames) / f64::from(frames);
        self.mean = match (self.frames, other.frames) {
            (_, 0) => self.mean,
            (0, _) => other.mean,
            _ => self.mean * (1.0 - share) + other.mean * share,
        };
        (self.first, self.last) = (self.first.min(other.first), self.last.max(other.last));
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        (self.frames, self.bad) = (frames, self.bad || other.bad);
    }
}

/// Points that each stand for up to `1 << shift` steps.
#[derive(Clone, Debug, Default)]
struct Buckets {
    points: Vec<Point>,
    shift: u32,
}

impl Buckets {
    fn add(&mut self, point: Point) {
        match self.points.binary_search_by_key(&(point.first >> self.shift), |other| other.first >> self.shift) {
            Ok(at) if (self.points[at].first, self.points[at].last) == (point.first, point.last) => {
                self.points[at] = point;
            }
            Ok(at) => self.points[at].merge(&point),
            Err(at) => self.points.insert(at, point),
        }
    }

    fn shrink(&mut self, most: usize) {
        while self.points.len() > most.max(2) {
            self.shift += 1;
            self.points.dedup_by(|point, before| {
                let joins = point.first >> self.shift == before.first >> self.shift;
                if joins {
                    before.merge(point);
                }
                joins
            });
            self.points.shrink_to(most + 1);
        }
    }
}

#[derive(Debug, Default)]
pub struct Series {
    settled: Buckets,
    /// Kept apart, because a fill value that comes late changes them, and a merge cannot be undone.
    unsettled: BTreeMap<u64, Point>,
}

impl Series {
    /// Adds or replaces a step, and keeps about `most` points.
    pub fn add(&mut self, step: u64, stats: &Stats, is_settled: bool, most: usize) {
        let point = Point::of(step, stats);
        if is_settled {
            self.unsettled.remove(&step);
            self.settled.add(point);
        } else {
            self.unsettled.insert(step, point);
        }
        while self.unsettled.len() > 4 * most {
            self.unsettled.pop_first().into_iter().for_each(|(_, oldest)| self.settled.add(oldest));
        }
        if self.unsettled.is_empty() {
            // An emptied map keeps its root.
            self.unsettled = BTreeMap::new();
        }
        self.settled.shrink(most);
    }

    /// The whole run in at most `most` points.
    pub fn points(&self, most: usize) -> Vec<Point> {
        let mut all = self.settled.clone();
        self.unsettled.values().for_each(|&point| all.add(point));
        all.shrink(most);
        all.points
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use h5shim_feed::DType;

    fn stats(value: f64) -> Stats {
        Stats::of(bytemuck::bytes_of(&value), DType::F64, None)
    }

    #[test]
    fn a_million_steps_keep_their_extremes_in_few_points() {
        let mut series = Series::default();
        for step in 0..1_000_000 {
            let value = [(123_456, 9.0), (777_777, f64::NAN)].iter().find(|odd| odd.0 == step).map_or(1.0, |odd| odd.1);
            series.add(step, &stats(value), step % 3 > 0, 100);
        }
        assert!(series.settled.points.len() <= 100 && series.unsettled.len() <= 400);
        let points = series.points(50);
        assert_eq!((points[0].first, points[points.len() - 1].last), (0, 999_999));
        for point in points {
            let holds = |step| (point.first..=point.last).contains(&step);
            assert_eq!((point.min, point.max), (1.0, if holds(123_456) { 9.0 } else { 1.0 }));
            assert_eq!(point.bad, holds(777_777));
            assert!((point.mean - 1.0).abs() < 1e-3);
        }
    }

    #[test]
    fn settled_statistics_replace_the_first_ones() {
        let mut series = Series::default();
        for step in 0..100 {
            series.add(step, &stats(-1e30), false, 8);
            series.add(step, &stats(2.0), true, 8);
        }
        assert!(series.points(8).iter().all(|point| point.min == 2.0));
    }
}
