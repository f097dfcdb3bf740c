//! Paces the work that keeps an output up to date while the job runs: indexes, history plots and drafts of movies.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

/// Chores get one part in this many of the time, so their cost does not grow with the number of fields or steps.
const SHARE: u32 = 20;
const PAUSE: Duration = Duration::from_millis(200);
/// The most time that can be saved up for one round, in seconds.
const SAVINGS: f64 = 0.1;

/// The outputs that are out of date, by their numbers, oldest first.
#[derive(Default)]
pub struct Chores {
    queue: VecDeque<usize>,
    queued: HashSet<usize>,
    /// When the last round began, and the seconds that it had.
    round: Option<(Instant, f64)>,
    /// When the last round ended, and the seconds that it left.
    rest: Option<(Instant, f64)>,
}

impl Chores {
    pub fn add(&mut self, output: usize) {
        if self.queued.insert(output) {
            self.queue.push_back(output);
        }
    }

    /// The next output, whatever the time.
    pub fn pop(&mut self) -> Option<usize> {
        self.queue.pop_front().inspect(|output| _ = self.queued.remove(output))
    }

    /// Whether there is time for another piece of work. Ask until the answer is no.
    pub fn has_time(&mut self, has_work: bool) -> bool {
        if self.round.is_none() {
            let seconds = match self.rest {
                _ if !has_work => return false,
                Some((since, _)) if since.elapsed() < PAUSE => return false,
                Some((since, left)) => (left + (since.elapsed() / SHARE).as_secs_f64()).min(SAVINGS),
                None => SAVINGS,
            };
            self.round = Some((Instant::now(), seconds));
        }
        let left = self.round.map_or(0.0, |(since, seconds)| seconds - since.elapsed().as_secs_f64());
        if left <= 0.0 || !has_work {
            (self.round, self.rest) = (None, Some((Instant::now(), left)));
        }
        self.round.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The next output, if there is time for it.
    pub fn due(&mut self) -> Option<usize> {
        if self.has_time(!self.is_empty()) { self.pop() } else { None }
    }

    /// Does all that is left. One output's failure does not keep the others from being finished.
    pub fn finish(
        &mut self,
        progress: &dyn Fn(),
        mut work: impl FnMut(usize) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        std::iter::from_fn(|| self.pop()).map(&mut work).inspect(|_| progress()).fold(Ok(()), Result::and)
    }
}
