//! The events that wait for one sink, bounded in bytes.

use crate::event::{Event, Pace, Wants};
use h5shim_feed::board::Board;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// What an event costs beside its values.
const OVERHEAD: usize = 1024;
/// An event with this many bytes, or this many smaller ones together, wake the sink at once.
const URGENT: usize = 16 << 10;
const BATCH: usize = 256 << 10;
/// A stall is measured in waits of at most this long, so that time spent suspended does not count.
pub const GLANCE: Duration = Duration::from_millis(20);

/// What asking for an event gives.
#[derive(Debug)]
pub enum Next {
    Event(Event),
    Timeout,
    End,
}

pub struct Queue {
    pub name: String,
    pub wants: Wants,
    /// The bytes past which the job waits, or frames are skipped.
    limit: usize,
    /// A frame larger than this is never queued for a sink that may skip.
    largest: usize,
    board: Arc<Board>,
    state: Mutex<State>,
    ready: Condvar,
    progressed: Condvar,
}

#[derive(Default)]
struct State {
    events: VecDeque<Event>,
    bytes: usize,
    /// The bytes queued since the sink was last woken.
    unannounced: usize,
    /// The sink has an event and has not come back for the next.
    is_busy: bool,
    /// No more events will come.
    is_closed: bool,
    /// The sink has gone.
    is_dropped: bool,
    /// The sink has been left behind, and gets nothing until it moves.
    is_stalled: bool,
    /// How long it has been watched without moving.
    idle: Duration,
    /// What it adds to the board's backlog.
    backlog: u64,
    skipped: FxHashMap<u32, u64>,
    missed: Missed,
}

/// What a sink did not get.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Missed {
    pub frames: u64,
    /// Blocks and batches of calls.
    pub others: u64,
}

fn weight(event: &Event) -> usize {
    OVERHEAD + event.data().map_or(0, |data| data.len())
}

impl State {
    fn skip(&mut self, event: &Event) {
        match event {
            Event::Frame { frame, .. } => {
                *self.skipped.entry(frame.field.id).or_default() += 1;
                self.missed.frames += 1;
            }
            Event::Block(_) | Event::Input(_) => self.missed.others += 1,
            _ => {}
        }
    }

    /// Skips the oldest events until at most `bytes` are left, sparing the last `spared`. Alerts and the comings and
    /// goings of writers stay, unless they alone are too many.
    fn trim(&mut self, bytes: usize, spared: usize) {
        let mut kept = Vec::new();
        while self.bytes > bytes + kept.len() * OVERHEAD
            && self.events.len() > spared
            && let Some(event) = self.events.pop_front()
        {
            if matches!(event, Event::Alert(_) | Event::Writers(_)) && kept.len() < 256 {
                kept.push(event);
            } else {
                self.bytes -= weight(&event);
                self.skip(&event);
            }
        }
        kept.into_iter().rev().for_each(|event| self.events.push_front(event));
    }

    fn has_work(&self) -> bool {
        !self.is_dropped && !self.is_stalled && (self.is_busy || !self.events.is_empty())
    }
}

impl Queue {
    pub fn new(name: &str, wants: Wants, memory: usize, board: Arc<Board>) -> Queue {
        let limit = match wants.pace {
            Pace::Every => (memory / 2).min(256 << 20),
            Pace::Skip => (memory / 4).min(128 << 20),
            Pace::Latest => (memory / 8).min(32 << 20),
        };
        Queue {
            name: name.into(),
            wants,
            limit,
            largest: memory,
            board,
            state: Mutex::default(),
            ready: Condvar::new(),
            progressed: Condvar::new(),
        }
    }

    /// Runs after each change: a writer that finds the pool full waits only while there is a backlog.
    fn account(&self, state: &mut State) {
        let backlog = u64::from(self.wants.pace == Pace::Every && state.has_work());
        if backlog != state.backlog {
            self.board
                .backlog
                .0
                .fetch_add(backlog.wrapping_sub(std::mem::replace(&mut state.backlog, backlog)), Relaxed);
        }
    }

    /// Waits a moment for the sink to move. Once it has not for `patience`, it is left behind.
    fn glance(&self, state: &mut MutexGuard<State>, patience: Option<Duration>) {
        self.ready.notify_one();
        if self.progressed.wait_for(state, GLANCE).timed_out() {
            self.note_idle(state, GLANCE, patience);
        }
    }

    fn note_idle(&self, state: &mut State, time: Duration, patience: Option<Duration>) {
        state.idle += time;
        if state.has_work() && patience.is_some_and(|patience| state.idle > patience) {
            crate::say!("{} makes no progress; the job goes on without it, and what it misses is counted", self.name);
            state.is_stalled = true;
            state.trim(0, 0);
            self.account(state);
        }
    }

    /// Counts `time` against a sink that has work and has not moved.
    pub fn watch(&self, time: Duration, patience: Option<Duration>) {
        let mut state = self.state.lock();
        if self.wants.pace == Pace::Every && state.has_work() {
            self.note_idle(&mut state, time, patience);
        }
    }

    /// If the job may wait for this sink and it has work, waits a moment and returns true.
    pub fn wait_for_progress(&self, patience: Option<Duration>) -> bool {
        let mut state = self.state.lock();
        let waits = self.wants.pace == Pace::Every && state.has_work();
        if waits {
            self.glance(&mut state, patience);
        }
        waits
    }

    pub fn push(&self, event: Event, patience: Option<Duration>) {
        let (mut state, weight) = (self.state.lock(), weight(&event));
        while self.wants.pace == Pace::Every && state.bytes > self.limit && state.has_work() {
            self.glance(&mut state, patience);
        }
        if state.is_dropped || state.is_closed {
            return;
        }
        if state.is_stalled || (self.wants.pace != Pace::Every && weight > self.largest + OVERHEAD) {
            return state.skip(&event);
        }
        state.events.push_back(event);
        state.bytes += weight;
        state.unannounced += if weight >= URGENT { BATCH } else { weight };
        if self.wants.pace != Pace::Every && weight > OVERHEAD {
            state.trim(self.limit.max(weight + 64 * OVERHEAD), 1);
        } else if self.wants.pace != Pace::Every && state.events.len() > self.limit / OVERHEAD {
            state.trim(self.limit / 2, 1);
        }
        self.account(&mut state);
        if state.unannounced >= BATCH {
            self.announce_to(state);
        }
    }

    /// Counts a frame that the sink cannot have.
    pub fn skip(&self, event: &Event) {
        self.state.lock().skip(event);
    }

    fn announce_to(&self, mut state: MutexGuard<State>) {
        if std::mem::take(&mut state.unannounced) > 0 {
            drop(state);
            self.ready.notify_one();
        }
    }

    /// Wakes the sink if it has new events.
    pub fn announce(&self) {
        self.announce_to(self.state.lock());
    }

    /// Skips the queued frames of a sink that may skip. Returns whether that freed anything.
    pub fn skip_queued(&self) -> bool {
        let mut state = self.state.lock();
        let before = state.bytes;
        if self.wants.pace != Pace::Every {
            state.trim(64 * OVERHEAD, 0);
        }
        state.bytes < before
    }

    /// The sink has got something done.
    fn moved(&self, state: &mut State) {
        (state.idle, state.is_stalled) = (Duration::ZERO, false);
        if self.wants.pace == Pace::Every {
            self.board.progress.0.fetch_add(1, Relaxed);
        }
        self.account(state);
        if state.bytes <= self.limit / 2 || state.events.len() < 16 {
            self.progressed.notify_all();
        }
    }

    pub fn note_progress(&self) {
        self.moved(&mut self.state.lock());
    }

    /// The last event counts as done.
    pub fn pop(&self, timeout: Duration) -> Next {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.is_busy) || state.is_stalled {
            self.moved(&mut state);
        }
        if state.events.is_empty() && !timeout.is_zero() {
            let deadline = Instant::now() + timeout;
            self.ready.wait_while_until(&mut state, |state| state.events.is_empty() && !state.is_closed, deadline);
        }
        let Some(mut event) = state.events.pop_front() else {
            return if state.is_closed { Next::End } else { Next::Timeout };
        };
        (state.bytes, state.is_busy, state.idle) = (state.bytes - weight(&event), true, Duration::ZERO);
        if let Event::Frame { frame, skipped } = &mut event {
            *skipped = state.skipped.get(&frame.field.id).copied().unwrap_or(0);
        }
        Next::Event(event)
    }

    /// No more events will come.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.ready.notify_all();
    }

    /// The sink has gone.
    pub fn abandon(&self) {
        let mut state = self.state.lock();
        (state.is_dropped, state.is_closed, state.bytes) = (true, true, 0);
        let events = std::mem::take(&mut state.events);
        self.account(&mut state);
        drop(state);
        drop(events);
        self.progressed.notify_all();
        self.ready.notify_all();
    }

    /// Waits for the sink to go, for as long as it moves. Returns whether it has gone.
    pub fn wait_until_dropped(&self, patience: Duration, gives_up: &dyn Fn() -> bool) -> bool {
        let mut state = self.state.lock();
        while !state.is_dropped && !state.is_stalled && state.idle <= patience && !gives_up() {
            self.glance(&mut state, None);
        }
        if !state.is_dropped {
            state.trim(0, 0);
        }
        state.is_dropped
    }

    pub fn missed(&self) -> Missed {
        self.state.lock().missed
    }
}
