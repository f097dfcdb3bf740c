//! Hands the engine's events to the sinks that want them, and tells writers what that is.

mod queue;

pub use queue::{Missed, Next, Queue};

use crate::engine::{EngineOptions, names_field};
use crate::event::{Event, InputKind, Pace, Timing, Wants};
use crate::frame::Frame;
use anyhow::Result;
use h5shim_feed::board::Board;
use h5shim_feed::filter::{Demand, Filter, Pattern};
use h5shim_feed::record::Record;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

/// A sink's end of a feed, in the hub's process or another. Dropping it unsubscribes.
pub trait Subscription: Send + Sync {
    /// Waits for an event. The one before counts as done.
    fn next(&self, timeout: Duration) -> Next;

    /// Says that the sink is still at work on something long.
    fn note_progress(&self);

    /// Makes [`Next::End`] come after all that writers have sent so far.
    fn end(&self);

    fn missed(&self) -> Missed;
}

/// The subscriptions of one hub or replay.
pub struct Dispatch {
    board: Arc<Board>,
    memory: u64,
    patience: Duration,
    divert: Vec<Pattern>,
    queues: Mutex<Vec<Arc<Queue>>>,
    edition: AtomicU64,
    is_closed: AtomicBool,
}

impl Wants {
    fn takes_values(&self) -> bool {
        self.frames != Timing::Never || self.blocks || self.records || !self.alerts.is_empty()
    }

    /// The datasets that writers must send for it. A field's name holds a piece of its dataset's.
    fn datasets(&self) -> Option<Filter> {
        let loosened = |field: &Pattern| {
            let name = field.as_str().rsplit(['/', ':']).next().unwrap_or_default();
            let name = name.split(['.', '#', '[', '_', '-']).next().unwrap_or_default();
            [format!("*{name}*"), format!("*{name}*:*")].into_iter().filter_map(|glob| glob.parse().ok())
        };
        let only = if self.filter.only.is_empty() {
            self.fields.iter().flat_map(loosened).collect()
        } else {
            self.filter.only.clone()
        };
        self.takes_values().then(|| Filter { only, exclude: self.filter.exclude.clone() })
    }

    /// Whether it gets every value of the datasets that it chooses, so that they need not go to the file.
    pub fn keeps_all(&self) -> bool {
        self.pace == Pace::Every
            && self.fields.is_empty()
            && ((self.frames != Timing::Never && self.every <= 1) || self.records)
    }

    fn accepts(&self, frame: &Frame) -> bool {
        !frame.caveats.skimmed
            && frame.step.is_multiple_of(self.every.max(1))
            && self.filter.accepts(&frame.place)
            && (self.fields.is_empty()
                || self.fields.iter().any(|field| {
                    field.as_str() == frame.field.name || names_field(field, &frame.field.name, &frame.place)
                }))
    }

    /// Those that name processes and objects go with the calls.
    fn takes(&self, record: &Record) -> bool {
        match record {
            Record::Hello(_) | Record::Library { .. } | Record::Forget { .. } => self.calls || self.records,
            Record::Object { .. } => self.calls,
            _ => self.records,
        }
    }
}

impl Dispatch {
    /// Writes that match `divert` skip the file while a sink keeps them.
    pub fn new(options: &EngineOptions, board: Arc<Board>, divert: Vec<Pattern>) -> Result<Arc<Dispatch>> {
        board.post(&Demand::default())?;
        let (memory, patience) = (options.memory(), options.patience());
        Ok(Arc::new(Dispatch {
            board,
            memory,
            patience,
            divert,
            queues: Mutex::default(),
            edition: 1.into(),
            is_closed: false.into(),
        }))
    }

    /// One with no writers, as for a replay. It never leaves a sink behind.
    pub fn offline(options: &EngineOptions) -> Result<Arc<Dispatch>> {
        Dispatch::new(
            &EngineOptions { patience: Some(Duration::MAX / 8), ..options.clone() },
            Arc::new(Board::create()?.0),
            Vec::new(),
        )
    }

    /// `name` is what messages call the sink.
    pub fn subscribe(self: &Arc<Dispatch>, name: &str, wants: Wants) -> Result<Local> {
        let queue = Arc::new(Queue::new(name, wants, self.memory as usize, self.board.clone()));
        let local = Local { dispatch: self.clone(), queue: queue.clone(), before_end: None };
        self.change(|queues| queues.push(queue))?;
        if self.is_closed.load(Acquire) {
            local.queue.close();
        }
        Ok(local)
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Queue>>)) -> Result<()> {
        let mut queues = self.queues.lock();
        change(&mut queues);
        self.edition.fetch_add(1, Release);
        let wants = || queues.iter().map(|queue| &queue.wants);
        Ok(self.board.post(&Demand {
            filters: wants().filter_map(Wants::datasets).collect(),
            calls: wants().any(|wants| wants.calls),
            is_watched: wants().any(|wants| wants.prompt || wants.frames == Timing::Live || wants.blocks),
            divert: self.divert.clone(),
            keepers: wants().filter(|wants| wants.keeps_all()).map(|wants| wants.filter.clone()).collect(),
            largest_frame: if wants().all(|wants| !wants.keeps_all() || wants.downsampled || wants.records) {
                u64::MAX
            } else {
                self.memory
            },
        })?)
    }

    /// After the end, waits for each sink to finish for as long as it makes progress. Returns those that did not.
    pub fn wait_for_sinks(&self, gives_up: &dyn Fn() -> bool) -> Vec<Arc<Queue>> {
        let queues = self.queues.lock().clone();
        queues.into_iter().filter(|queue| !queue.wait_until_dropped(self.patience, gives_up)).collect()
    }
}

/// A subscription in the hub's process.
pub struct Local {
    dispatch: Arc<Dispatch>,
    queue: Arc<Queue>,
    /// Makes the engine send what it has.
    pub(crate) before_end: Option<Box<dyn Fn() + Send + Sync>>,
}

impl Local {
    /// Unsubscribes, and wakes a thread that waits in `next`.
    pub fn abandon(&self) {
        // The demand only shrinks, so it still fits.
        let _ = self.dispatch.change(|queues| queues.retain(|queue| !Arc::ptr_eq(queue, &self.queue)));
        self.queue.abandon();
    }
}

impl Subscription for Local {
    fn next(&self, timeout: Duration) -> Next {
        self.queue.pop(timeout)
    }

    fn note_progress(&self) {
        self.queue.note_progress();
    }

    fn end(&self) {
        self.before_end.iter().for_each(|flush| flush());
        self.queue.close();
    }

    fn missed(&self) -> Missed {
        self.queue.missed()
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// The engine's side of a [`Dispatch`].
pub struct Outlet {
    dispatch: Arc<Dispatch>,
    queues: Vec<Arc<Queue>>,
    edition: u64,
    /// A sink is left behind a little before the writers would leave the hub. With `--divert`, never: its queue
    /// holds values that are nowhere else.
    patience: Option<Duration>,
    watched: Instant,
}

impl Outlet {
    pub fn new(dispatch: Arc<Dispatch>) -> Outlet {
        let patience = dispatch.divert.is_empty().then(|| dispatch.patience / 5 * 4);
        Outlet { dispatch, queues: Vec::new(), edition: 0, patience, watched: Instant::now() }
    }

    /// Follows subscriptions that have come and gone, and tells new ones of the writers. Returns whether any had.
    #[inline]
    pub fn refresh(&mut self, writers: usize) -> bool {
        let edition = self.dispatch.edition.load(Acquire);
        if std::mem::replace(&mut self.edition, edition) == edition {
            return false;
        }
        let old = std::mem::replace(&mut self.queues, self.dispatch.queues.lock().clone());
        let new = self.queues.iter().filter(|queue| writers > 0 && !old.iter().any(|old| Arc::ptr_eq(old, queue)));
        new.for_each(|queue| queue.push(Event::Writers(writers), self.patience));
        true
    }

    pub fn rules(&self) -> Vec<(String, Filter)> {
        let wants = self.queues.iter().map(|queue| &queue.wants);
        wants.flat_map(|wants| wants.alerts.iter().map(|rule| (rule.clone(), wants.filter.clone()))).collect()
    }

    pub fn wants_values(&self) -> bool {
        self.queues.iter().any(|queue| queue.wants.takes_values())
    }

    pub fn wants_previews(&self) -> bool {
        self.queues.iter().any(|queue| queue.wants.previews)
    }

    pub fn wants_blocks(&self) -> bool {
        self.queues.iter().any(|queue| queue.wants.blocks)
    }

    pub fn wants_record(&self, record: &Record) -> bool {
        self.queues.iter().any(|queue| queue.wants.takes(record))
    }

    /// For any event but a frame and its settling.
    pub fn send(&self, event: &Event) {
        let is_wanted = |wants: &Wants| match event {
            Event::Preview(frame) => wants.previews && wants.accepts(frame),
            Event::Block(block) => {
                let is_named = |field: &Pattern| field.matches(&block.place.file, &block.place.path);
                wants.blocks
                    && wants.filter.accepts(&block.place)
                    && (wants.fields.is_empty() || wants.fields.iter().any(is_named))
            }
            Event::Input(input) => match &input.kind {
                InputKind::Record(record, _) => wants.takes(record),
                InputKind::Calls(_) => wants.calls,
                InputKind::Left(_) => wants.calls || wants.records,
            },
            _ => true,
        };
        self.queues
            .iter()
            .filter(|queue| is_wanted(&queue.wants))
            .for_each(|queue| queue.push(event.clone(), self.patience));
    }

    /// Sends an event to the live sinks that were sent a frame.
    pub fn send_about(&self, frame: &Frame, event: &Event) {
        let queues =
            self.queues.iter().filter(|queue| queue.wants.frames == Timing::Live && queue.wants.accepts(frame));
        queues.for_each(|queue| queue.push(event.clone(), self.patience));
    }

    /// A frame goes to the live sinks when it `is_new`, and to the others when it is settled.
    pub fn send_frame(&self, frame: &Arc<Frame>, is_new: bool) {
        let is_due = |timing| (timing == Timing::Live && is_new) || (timing == Timing::Settled && frame.settled);
        for queue in self.queues.iter().filter(|queue| is_due(queue.wants.frames) && queue.wants.accepts(frame)) {
            let event = Event::Frame { frame: frame.clone(), skipped: 0 };
            if frame.stride == 1 || queue.wants.downsampled {
                queue.push(event, self.patience)
            } else {
                queue.skip(&event)
            }
        }
    }

    pub fn flush(&self) {
        self.queues.iter().for_each(|queue| queue.announce());
    }

    /// Returns whether that freed anything.
    pub fn skip_queued(&self) -> bool {
        self.queues.iter().filter(|queue| queue.skip_queued()).count() > 0
    }

    /// Waits a moment if a sink that takes every frame has work, and returns whether one had.
    pub fn wait_for_progress(&self) -> bool {
        self.queues.iter().any(|queue| queue.wait_for_progress(self.patience))
    }

    /// Call it over and over while a writer waits for the pool.
    pub fn watch_for_stalls(&mut self) {
        let time = std::mem::replace(&mut self.watched, Instant::now()).elapsed().min(queue::GLANCE);
        self.queues.iter().for_each(|queue| queue.watch(time, self.patience));
    }

    pub fn close(&self) {
        self.dispatch.is_closed.store(true, Release);
        self.dispatch.queues.lock().iter().for_each(|queue| queue.close());
    }
}
