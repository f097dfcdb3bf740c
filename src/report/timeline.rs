//! What each task did in each of a few hundred equal intervals of the run.

/// The intervals, in nanoseconds since 1970.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub start: u64,
    pub interval: u64,
    pub len: usize,
}

/// The smallest of 1, 2, 5, 10, 20 and so on that is at least `least`.
pub fn round_up(least: f64) -> f64 {
    let decade = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].map(|step| step * decade).into_iter().find(|&round| round >= least).unwrap_or(10.0 * decade)
}

impl Grid {
    /// At most `most` intervals of a round length.
    pub fn covering(start: u64, end: u64, most: usize) -> Grid {
        let interval = round_up(((end - start) as f64 / most as f64).max(1000.0)).round() as u64;
        Grid { start, interval, len: ((end - start).div_ceil(interval) as usize).max(1) }
    }

    /// A time outside counts as in the first or last interval.
    fn index(&self, time: u64) -> usize {
        ((time.saturating_sub(self.start) / self.interval) as usize).min(self.len - 1)
    }

    fn edge(&self, index: usize) -> u64 {
        self.start.saturating_add(self.interval.saturating_mul(index as u64))
    }
}

/// A call counts where it starts; its time and bytes are spread evenly over its duration.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub calls: u64,
    /// In nanoseconds.
    pub time: f64,
    pub read: f64,
    pub written: f64,
}

impl Sample {
    #[inline]
    pub fn add(&mut self, other: Sample) {
        self.calls += other.calls;
        self.time += other.time;
        self.read += other.read;
        self.written += other.written;
    }
}

/// One task's samples, from its first call to its last.
#[derive(Clone, Debug, Default)]
pub struct Series {
    first: usize,
    samples: Vec<Sample>,
    /// The place in `samples` of the last call's end, and the times that it covers.
    recent: (usize, u64, u64),
}

impl Series {
    pub fn get(&self, index: usize) -> Sample {
        index.checked_sub(self.first).and_then(|at| self.samples.get(at)).copied().unwrap_or_default()
    }

    #[inline]
    pub fn add(&mut self, grid: &Grid, start: u64, end: u64, call: Sample) {
        let (at, from, to) = self.recent;
        if from <= start && end < to { self.samples[at].add(call) } else { self.spread(grid, start, end, call) }
    }

    #[cold]
    fn spread(&mut self, grid: &Grid, start: u64, end: u64, call: Sample) {
        let (first, last) = (grid.index(start), grid.index(end));
        if self.samples.is_empty() {
            self.first = first;
        }
        self.samples.splice(..0, (first..self.first).map(|_| Sample::default()));
        self.first = self.first.min(first);
        self.samples.resize(self.samples.len().max(last + 1 - self.first), Sample::default());
        for index in first..=last {
            let from = if index == first { start } else { grid.edge(index) };
            let to = if index == last { end } else { grid.edge(index + 1) };
            let part = if first == last { 1.0 } else { (to - from) as f64 / (end - start) as f64 };
            let (time, read, written) = (call.time * part, call.read * part, call.written * part);
            self.samples[index - self.first].add(Sample { calls: u64::from(index == first), time, read, written });
        }
        self.recent = (last - self.first, grid.edge(last), grid.edge(last + 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_interval_gets_the_time_that_calls_spent_in_it() {
        let (mut rng, grid) = (fastrand::Rng::with_seed(2), Grid::covering(5000, 25_000, 20));
        assert_eq!((grid.interval, grid.len), (1000, 20));
        for _ in 0..200 {
            let (mut series, mut expected) = (Series::default(), [0.0; 20]);
            for _ in 0..8 {
                let start = rng.u64(4000..26_000);
                let end = start + (rng.u64(..4000) >> rng.u32(..8));
                series.add(&grid, start, end, Sample { calls: 1, time: (end - start) as f64, ..Sample::default() });
                (start..end).for_each(|time| expected[(time.clamp(5000, 24_999) as usize - 5000) / 1000] += 1.0);
            }
            assert!((0..20).all(|index| (series.get(index).time - expected[index]).abs() < 1e-6));
            assert_eq!((0..20).map(|index| series.get(index).calls).sum::<u64>(), 8);
        }
    }
}
