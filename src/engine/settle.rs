//! Holds a frame back from file sinks until its metadata, which often comes after the data, is final: for a
//! second, or until the field's next frame. A field whose metadata has come first twice is not held back.

use super::Engine;
use super::describe::{Position, Time, Written};
use super::field::Heading;
use super::finish::recount;
use crate::event::{Event, Settled};
use crate::frame::{Frame, Meta};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// The most frames that wait at once.
const MOST_WAITING: usize = 1 << 14;

struct Waiting {
    frame: Arc<Frame>,
    position: Position,
    time: Time,
    /// The time was written for this frame before its data, in a place that the next step will write over.
    is_pinned: bool,
    write: u64,
    edition: u64,
    since: Duration,
}

/// One field's frames that wait.
#[derive(Default)]
pub struct Settling {
    waiting: VecDeque<Waiting>,
    /// The shared time that the last frame took.
    taken: Option<Written>,
    /// How many frames in a row had all their metadata at once, and what kind of time that was.
    punctual: (u32, [bool; 3]),
}

/// Compares by encoding, since a NaN fill value is not equal to itself.
fn is_same(a: &Meta, b: &Meta) -> bool {
    a == b || postcard::to_stdvec(a).ok() == postcard::to_stdvec(b).ok()
}

fn kind(time: &Time, is_pinned: bool) -> [bool; 3] {
    [time.value.is_some(), time.is_from_name, is_pinned]
}

impl Engine {
    /// Sends a finished frame to the live sinks, and to the others now or later.
    pub(super) fn publish(&mut self, heading: Heading, mut frame: Frame, time: Time) -> Arc<Frame> {
        let field = heading.position.binding.field;
        let settling = &mut self.fields[field].settling;
        let is_pinned = time.shared_since.is_some() && time.shared_since != settling.taken;
        frame.settled =
            settling.waiting.is_empty() && settling.punctual.0 >= 2 && settling.punctual.1 == kind(&time, is_pinned);
        let frame = Arc::new(frame);
        if frame.settled {
            settling.taken = time.shared_since;
        } else {
            let (position, write, edition) = (heading.position, heading.write, self.catalog.edition);
            settling.waiting.push_back(Waiting {
                frame: frame.clone(),
                position,
                time,
                is_pinned,
                write,
                edition,
                since: self.now,
            });
            self.waiting.push_back((self.now, field));
        }
        self.outlet.send_frame(&frame, true);
        while self.waiting.len() > MOST_WAITING {
            self.settle_oldest();
        }
        frame
    }

    fn settle(&mut self, field: usize) {
        let state = &mut self.fields[field];
        let Some(waiting) = state.settling.waiting.pop_front() else { return };
        let (mut frame, mut time) = (Frame { settled: true, ..(*waiting.frame).clone() }, waiting.time.clone());
        if waiting.edition != self.catalog.edition {
            let later = self.catalog.time(&waiting.position);
            let is_its_own = match later.shared_since {
                // A time that has moved on twice since the frame is that of a later step.
                Some(written) => !waiting.is_pinned && written.former <= waiting.edition,
                None => !waiting.is_pinned || !later.is_from_name,
            };
            if is_its_own {
                time = later;
            }
            frame.meta = Arc::new(self.catalog.meta(&waiting.position, &time, &state.field.name, &self.options));
            if !frame.meta.packing.is_like(&waiting.frame.meta.packing, frame.dtype) && frame.stride == 1 {
                frame.stats = recount(&frame.data, frame.written.as_deref(), frame.dtype, &frame.meta.packing);
            }
        }
        let (settling, kind) = (&mut state.settling, kind(&waiting.time, waiting.is_pinned));
        let so_far = if settling.punctual.1 == kind { settling.punctual.0 } else { 0 };
        settling.punctual =
            (if time == waiting.time && is_same(&frame.meta, &waiting.frame.meta) { so_far + 1 } else { 0 }, kind);
        settling.taken = time.shared_since;
        let settled = Settled {
            field: frame.field.id,
            step: frame.step,
            revision: frame.revision,
            meta: frame.meta.clone(),
            stats: frame.stats,
        };
        self.outlet.send_about(&frame, &Event::Settled(Arc::new(settled)));
        self.outlet.send_frame(&Arc::new(frame), false);
    }

    fn settle_while(&mut self, field: usize, is_due: impl Fn(&Waiting) -> bool) {
        while self.fields[field].settling.waiting.front().is_some_and(&is_due) {
            self.settle(field);
        }
    }

    /// A field's next frame begins. The frames of the same write go on waiting.
    pub(super) fn settle_earlier(&mut self, field: usize) {
        let write = self.writes;
        self.settle_while(field, |waiting| waiting.write < write);
    }

    fn settle_oldest(&mut self) {
        if let Some((since, field)) = self.waiting.pop_front() {
            self.settle_while(field, |waiting| waiting.since <= since);
        }
    }

    pub(super) fn settle_overdue(&mut self) {
        while self.waiting.front().is_some_and(|(since, _)| self.now.saturating_sub(*since) >= LONGEST_WAIT) {
            self.settle_oldest();
        }
    }

    /// Before the catalog forgets a file.
    pub(super) fn settle_file(&mut self, file: &str) {
        for field in self.fields_of_file.remove(file).unwrap_or_default() {
            self.close(field, |open| *open.heading.position.binding.place.file == *file);
            self.fields[field].remade += 1;
            self.retained_bytes -= self.fields[field].retained.take().map_or(0, |frame| frame.data.len());
            self.settle_while(field, |waiting| *waiting.frame.place.file == *file);
        }
    }

    /// Returns whether any frame may have been waiting.
    pub fn settle_all(&mut self) -> bool {
        let any = !self.waiting.is_empty();
        while !self.waiting.is_empty() {
            self.settle_oldest();
        }
        any
    }
}
