//! Runs each sink on a thread of its own. One that fails is reported, and the others go on.

use crate::dispatch::{Missed, Next, Queue, Subscription};
use crate::engine::counted;
use crate::say;
use crate::sinks::Sink;
use anyhow::{Result, anyhow};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const IDLE: Duration = Duration::from_millis(200);

struct Running {
    name: String,
    subscription: Weak<dyn Subscription>,
    /// Gives what the sink missed, and its error.
    thread: JoinHandle<(Missed, Option<String>)>,
}

/// The sinks of one command.
#[derive(Default)]
pub struct Session {
    sinks: Vec<Running>,
}

fn feed_to(sink: &mut dyn Sink, subscription: &dyn Subscription) -> Result<()> {
    let mut timeout = IDLE;
    loop {
        timeout = match subscription.next(timeout) {
            Next::Event(event) => sink.take(&event).map(|()| Duration::ZERO)?,
            Next::Timeout => sink.idle().map(|()| IDLE)?,
            Next::End => return Ok(()),
        };
    }
}

impl Session {
    pub fn start(&mut self, name: String, mut sink: Box<dyn Sink>, subscription: Box<dyn Subscription>) -> Result<()> {
        let subscription: Arc<dyn Subscription> = subscription.into();
        let (weak, own_name) = (Arc::downgrade(&subscription), name.clone());
        let thread = thread::Builder::new().name("sink".into()).spawn(move || {
            let attempt = |work: &mut dyn FnMut() -> Result<()>| {
                let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("it panicked")));
                result.err().map(|error| format!("{error:#}"))
            };
            let error = attempt(&mut || feed_to(&mut *sink, &*subscription));
            let missed = subscription.missed();
            sink.note_missed(missed);
            if let Some(error) = &error {
                say!("{own_name} failed, and the job goes on without it: {error}");
            }
            // The job must not wait for a sink that has failed.
            let subscription = error.is_none().then_some(subscription);
            let at_end = attempt(&mut || {
                sink.finish(&|| subscription.iter().for_each(|subscription| subscription.note_progress()))
            });
            (missed, error.or(at_end))
        })?;
        self.sinks.push(Running { name, subscription: weak, thread });
        Ok(())
    }

    /// Makes each sink finish after all that writers have sent so far.
    pub fn end(&self) {
        self.sinks.iter().filter_map(|sink| sink.subscription.upgrade()).for_each(|subscription| subscription.end());
    }

    pub fn is_empty(&self) -> bool {
        self.sinks.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.sinks.iter().all(|sink| sink.thread.is_finished())
    }

    /// Waits for the sinks but the `stalled`, and says what each missed. Returns whether all did their work.
    pub fn finish(self, stalled: &[Arc<Queue>]) -> bool {
        let mut is_well = true;
        for Running { name, thread, .. } in self.sinks {
            let (missed, error) = match stalled.iter().find(|queue| queue.name == name) {
                Some(queue) => (queue.missed(), Some("it made no progress, so its output may be unfinished".into())),
                None => thread.join().unwrap_or_default(),
            };
            if missed.frames > 0 {
                say!("{name} skipped {}", counted(missed.frames, "frame"));
            }
            if missed.others > 0 {
                say!("{name} missed {} of calls or values", counted(missed.others, "message"));
            }
            if let Some(error) = error {
                say!("{name} failed: {error}");
                is_well = false;
            }
        }
        is_well
    }
}
