//! What the engine keeps of one field: its open frames, and enough of the finished ones to know a revision.

use super::canvas::Canvas;
use super::describe::Position;
use super::settle::Settling;
use super::steps::Steps;
use crate::frame::{Field, Frame, Packing, Reading};
use h5shim_feed::record::Caveats;
use h5shim_feed::{DType, Dims, Region};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// How many finished steps of a field are remembered. Writing an older one again makes a new step.
const REMEMBERED: usize = 1 << 14;

/// A dataset's id, and the first index of a frame on the axis along which it grows.
pub type Key = (u64, u64);

/// What is known of a frame from its first piece on.
#[derive(Clone)]
pub struct Heading {
    pub position: Position,
    pub key: Key,
    pub label: String,
    pub revision: u32,
    pub dtype: DType,
    /// What an unwritten cell holds.
    pub fill: [u8; 16],
    pub caveats: Caveats,
    /// The packing under which its pieces were counted.
    pub packing: Packing,
    /// Counts the engine's writes: the one that opened it.
    pub write: u64,
}

impl Heading {
    /// The frame's shape.
    pub fn shape(&self) -> Dims {
        self.without_step_axis(&self.position.window.count)
    }

    pub fn without_step_axis(&self, numbers: &[u64]) -> Dims {
        numbers
            .iter()
            .enumerate()
            .filter(|(axis, _)| Some(*axis) != self.position.step_axis)
            .map(|(_, &number)| number)
            .collect()
    }
}

/// A frame that is not yet covered.
pub struct Open {
    pub heading: Heading,
    pub canvas: Canvas,
    /// The packing has changed since its first piece.
    pub needs_recount: bool,
    pub touched: Duration,
    /// When it was opened or last shown.
    pub shown: Duration,
}

#[derive(Clone, Copy)]
pub struct Finished {
    pub step: u64,
    pub revision: u32,
    pub hash: u64,
    /// See [`FieldState::remade`].
    pub remade: u64,
}

pub struct FieldState {
    pub field: Arc<Field>,
    pub job: Arc<str>,
    pub steps: Steps,
    pub reading: Reading,
    /// Its files may be written by ranks that have not been seen to.
    pub shared: bool,
    pub next_step: u64,
    /// How often a file of it has been created again.
    pub remade: u64,
    /// By step.
    pub open: BTreeMap<u64, Open>,
    pub open_steps: FxHashMap<Key, u64>,
    finished: FxHashMap<Key, Finished>,
    finished_order: VecDeque<Key>,
    /// The dataset and window of the last step that was begun.
    pub previous: Option<(u64, Region)>,
    /// The first step of each writer's last write.
    pub reached: FxHashMap<u32, u64>,
    /// The last frame on a step axis, from which a revision of some of its cells takes the others.
    pub retained: Option<Arc<Frame>>,
    /// The dataset and the hash of the last write of a whole shared dataset, and the ranks that have made it.
    pub echo: Option<(Key, Vec<u32>)>,
    pub settling: Settling,
    pub tally: Tally,
}

/// What the summary says of a field.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub frames: u64,
    pub partial: u64,
    pub revised: u64,
    pub downsampled: u64,
    pub diverted: u64,
    pub caveats: Caveats,
    pub last: Option<(Dims, DType)>,
}

impl FieldState {
    pub fn new(field: Field, job: Arc<str>, steps: Steps) -> FieldState {
        FieldState {
            field: Arc::new(field),
            job,
            steps,
            reading: Reading {
                step_axis: steps.axis().map(|axis| axis as u8),
                appends: steps == Steps::Rows,
                ..Reading::default()
            },
            shared: false,
            next_step: 0,
            remade: 0,
            open: BTreeMap::new(),
            open_steps: FxHashMap::default(),
            finished: FxHashMap::default(),
            finished_order: VecDeque::new(),
            previous: None,
            reached: FxHashMap::default(),
            retained: None,
            echo: None,
            settling: Settling::default(),
            tally: Tally::default(),
        }
    }

    pub fn finished(&self, key: Key) -> Option<Finished> {
        self.finished.get(&key).copied()
    }

    pub fn remember(&mut self, key: Key, finished: Finished) {
        if self.finished.insert(key, finished).is_none() {
            self.finished_order.push_back(key);
        }
        if self.finished_order.len() > REMEMBERED {
            self.finished_order.pop_front().map(|oldest| self.finished.remove(&oldest));
        }
    }

    pub fn forget(&mut self, key: Key) {
        self.finished.remove(&key);
    }

    pub fn count(&mut self, frame: &Frame) {
        let tally = &mut self.tally;
        tally.frames += 1;
        tally.partial += u64::from(!frame.complete);
        tally.revised += u64::from(frame.revision > 0);
        tally.downsampled += u64::from(frame.stride > 1);
        tally.diverted += u64::from(frame.caveats.diverted);
        tally.caveats = tally.caveats.and(frame.caveats);
        tally.last = Some((frame.shape.clone(), frame.dtype));
    }
}
