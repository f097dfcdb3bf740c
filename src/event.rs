//! What the hub tells its sinks, and what a sink may ask for.

use crate::frame::{Frame, Meta};
use crate::values::Stats;
use bytes::Bytes;
use h5shim_feed::call::Call;
use h5shim_feed::filter::{Filter, Pattern};
use h5shim_feed::record::{Block, Place, Record};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// Something that happened on a feed. Cloning copies no values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// A finished frame, whole or partial. `skipped` counts this field's frames that this sink has missed so far.
    Frame {
        frame: Arc<Frame>,
        skipped: u64,
    },
    /// A copy of a frame that has been open for a while. The finished frame of the same step follows.
    Preview(Arc<Frame>),
    /// The final metadata of a frame that was sent before it had settled.
    Settled(Arc<Settled>),
    /// One write, or a piece of one.
    Block(Arc<RawBlock>),
    Alert(Arc<Alert>),
    /// How many processes are writing now. It comes whenever that changes, after the frames of one that has left.
    Writers(usize),
    /// What a writer sent.
    #[serde(skip)]
    Input(Arc<Input>),
}

impl Event {
    /// The values that the event keeps in memory.
    pub fn data(&self) -> Option<&Bytes> {
        match self {
            Event::Frame { frame, .. } | Event::Preview(frame) => Some(&frame.data),
            Event::Block(block) => Some(&block.data),
            Event::Input(input) => match &input.kind {
                InputKind::Record(_, data) | InputKind::Calls(data) => Some(data),
                InputKind::Left(_) => None,
            },
            _ => None,
        }
    }
}

/// See [`Event::Settled`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settled {
    /// The field's id.
    pub field: u32,
    pub step: u64,
    pub revision: u32,
    pub meta: Arc<Meta>,
    pub stats: Stats,
}

/// A block as the program wrote it, in its memory type.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RawBlock {
    pub place: Place,
    /// The member of a compound type; otherwise empty.
    pub member: String,
    pub rank: Option<u32>,
    pub block: Block,
    #[serde(skip)]
    pub data: Bytes,
}

/// A rule of `--alert` has been broken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// The rule, as the user typed it.
    pub rule: String,
    /// The field's name and the step; for silence, those of the last frame, if there was one.
    pub field: Option<String>,
    pub step: Option<u64>,
    pub place: Option<Place>,
    /// The first bad cell.
    pub index: Option<Vec<u64>>,
    pub value: Option<f64>,
    /// The rule held at this field's step before.
    pub is_new: bool,
    /// The processes that write for the job on this machine.
    pub pids: Vec<u32>,
    /// All of it as one line.
    pub message: String,
}

/// One thing that a writer did. An engine that is given the same inputs makes the same frames.
#[derive(Clone, Debug)]
pub struct Input {
    /// The writer's number on the feed.
    pub writer: u32,
    /// When the hub took it, since 1970.
    pub at: Duration,
    pub kind: InputKind,
}

/// See [`Input`].
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "it is in an `Arc` already")]
pub enum InputKind {
    /// A record, with a block's values.
    Record(Record, Bytes),
    /// A run of [`Call`]s, timed in nanoseconds; see [`InputKind::calls`].
    Calls(Bytes),
    /// The writer has gone.
    Left(Losses),
}

impl InputKind {
    /// The calls in it.
    pub fn calls(&self) -> &[Call] {
        if let InputKind::Calls(bytes) = self { bytemuck::cast_slice(bytes) } else { &[] }
    }
}

/// What the feed cost a writer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses {
    /// Writes that it gave up sending.
    pub writes: u64,
    /// Calls that it gave up sending.
    pub calls: u64,
    /// How long it waited for the hub.
    pub waited: Duration,
}

/// What happens when a sink is slower than the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pace {
    /// The sink gets every frame, and the job waits while it makes progress.
    #[default]
    Every,
    /// The job never waits: the oldest queued frames are skipped once they take too much memory.
    Skip,
    /// Like `Skip`, but the queue is kept short, for a sink that shows the present.
    Latest,
}

/// When a sink gets a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Timing {
    /// Once its metadata is final: up to a second late.
    #[default]
    Settled,
    /// At once, and [`Event::Settled`] later.
    Live,
    /// It wants no frames.
    Never,
}

/// What a sink asks for. Every sink gets [`Event::Alert`] and [`Event::Writers`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wants {
    pub pace: Pace,
    pub frames: Timing,
    /// Someone waits for each frame, so writers wake the hub for smaller ones too, as they do for [`Timing::Live`].
    pub prompt: bool,
    /// Chooses datasets. The shim copies no others for this sink.
    pub filter: Filter,
    /// If any, only the fields of these names, or whose datasets match.
    pub fields: Vec<Pattern>,
    /// Only the steps that are a multiple of this; 0 and 1 mean all.
    pub every: u64,
    /// Also frames that were too large for `--memory`, and so are downsampled. Otherwise they count as skipped.
    pub downsampled: bool,
    pub previews: bool,
    pub blocks: bool,
    /// [`Event::Input`] for all calls, and for the records that name their processes and objects.
    pub calls: bool,
    /// [`Event::Input`] for all other records: blocks and metadata.
    pub records: bool,
    /// Rules of `--alert` to check for as long as the sink is there.
    pub alerts: Vec<String>,
}
