//! The engine turns what writers send into frames and alerts. It has no clock and no socket of its own, so a live
//! hub and a replay get the same results from it.

mod alerts;
mod assemble;
mod canvas;
mod catalog;
mod counter;
mod describe;
mod directory;
mod field;
mod finish;
mod memory;
mod options;
mod rule;
mod settle;
mod steps;
mod summary;

pub use options::{EngineOptions, names_field, parse_duration, parse_memory};
pub use rule::Rule;
pub use summary::{Status, Summary, counted};

use crate::dispatch::{Dispatch, Outlet};
use crate::event::{Event, Input, InputKind, Losses, RawBlock};
use crate::frame::Buffer;
use assemble::Arrival;
use bytes::Bytes;
use directory::{Binding, Directory};
use field::FieldState;
use h5shim_feed::Selection;
use h5shim_feed::filter::Pattern;
use h5shim_feed::pool::Pool;
use h5shim_feed::record::{Block, Dataset, Process, Record};
use h5shim_feed::region::MAX_RANK;
use h5shim_feed::ring::Garbage;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use steps::Steps;

/// The most files whose fields are remembered, for when one is created again.
const MOST_FILES: usize = 1 << 12;

/// A block's values, aligned for their type.
pub enum Values<'a> {
    /// They are gone after the call.
    Borrowed(&'a [u8]),
    Owned(Bytes),
}

impl Values<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Values::Borrowed(bytes) => bytes,
            Values::Owned(bytes) => bytes,
        }
    }

    fn keep(&mut self) -> Bytes {
        match self {
            Values::Owned(bytes) => bytes.clone(),
            Values::Borrowed(bytes) => {
                *self = Values::Owned(Buffer::copy_of(bytes).freeze());
                self.keep()
            }
        }
    }
}

/// A writer.
struct Peer {
    id: u32,
    process: Box<Process>,
    datasets: FxHashMap<u64, Described>,
}

/// A dataset, with a binding for each member that has been written.
type Described = (Arc<Dataset>, Vec<Option<Arc<Binding>>>);

pub struct Engine {
    options: EngineOptions,
    outlet: Outlet,
    /// Where frames are put together; without one, on the heap.
    pool: Option<Arc<Pool>>,
    now: Duration,
    /// Counts writes, of however many pieces.
    writes: u64,
    peers: BTreeMap<u32, Peer>,
    directory: Directory,
    fields: Vec<FieldState>,
    fields_of_file: FxHashMap<Arc<str>, FxHashSet<usize>>,
    /// The writers that have created each shared file since the catalog last forgot it.
    creators: FxHashMap<Arc<str>, Vec<u32>>,
    /// The fields that may have open frames.
    unfinished: BTreeSet<usize>,
    open_heap: usize,
    retained_bytes: usize,
    /// When each frame that waits for metadata was finished, and its field.
    waiting: VecDeque<(Duration, usize)>,
    catalog: catalog::Catalog,
    watches: Vec<alerts::Watch>,
    swept: Duration,
    summary: Summary,
}

impl Engine {
    /// `globs` are the user's, each with its option; the summary names those that match nothing.
    pub fn new(
        options: &EngineOptions,
        dispatch: Arc<Dispatch>,
        pool: Option<Arc<Pool>>,
        globs: Vec<(&'static str, Pattern)>,
    ) -> Engine {
        Engine {
            options: EngineOptions { memory: Some(options.memory()), ..options.clone() },
            outlet: Outlet::new(dispatch),
            pool,
            now: Duration::ZERO,
            writes: 0,
            peers: BTreeMap::new(),
            directory: Directory::default(),
            fields: Vec::new(),
            fields_of_file: FxHashMap::default(),
            creators: FxHashMap::default(),
            unfinished: BTreeSet::new(),
            open_heap: 0,
            retained_bytes: 0,
            waiting: VecDeque::new(),
            catalog: catalog::Catalog::default(),
            watches: Vec::new(),
            swept: Duration::ZERO,
            summary: Summary { unmatched: globs, ..Summary::default() },
        }
    }

    /// Moves the clock, which counts from 1970, and does what has become due. Call it every few milliseconds.
    pub fn tick(&mut self, now: Duration) {
        self.now = self.now.max(now);
        self.follow_sinks();
        self.settle_overdue();
        if self.now - self.swept >= Duration::from_millis(50) + Duration::from_micros(20) * self.unfinished.len() as u32
        {
            self.swept = self.now;
            self.unfinished.retain(|&field| !self.fields[field].open.is_empty());
            for field in self.unfinished.clone() {
                self.close_passed(field);
                if self.outlet.wants_previews() {
                    self.preview(field);
                }
            }
            self.check_silence();
        }
    }

    /// Wakes the sinks for what they have been sent. Call it before waiting for more input.
    pub fn flush(&mut self) {
        self.outlet.flush();
    }

    pub fn wants_values(&self) -> bool {
        self.outlet.wants_values()
    }

    /// Leaves behind a sink that has held a writer up for too long; see [`Outlet::watch_for_stalls`].
    pub fn note_waiting_writer(&mut self) {
        self.let_go();
        self.outlet.watch_for_stalls();
    }

    fn follow_sinks(&mut self) {
        if self.outlet.refresh(self.peers.len()) {
            self.update_watches();
        }
    }

    /// Takes one input of a recording, at its own time.
    pub fn replay(&mut self, input: Input) -> Result<(), Garbage> {
        self.tick(input.at);
        match input.kind {
            InputKind::Record(record, data) => return self.record(input.writer, record, Values::Owned(data)),
            InputKind::Calls(calls) => self.calls(input.writer, calls),
            InputKind::Left(losses) => self.left(input.writer, losses),
        }
        Ok(())
    }

    fn pass_on(&mut self, writer: u32, kind: InputKind) {
        self.outlet.send(&Event::Input(Arc::new(Input { writer, at: self.now, kind })));
    }

    /// Takes packed [`Call`](h5shim_feed::call::Call)s, timed in nanoseconds.
    pub fn calls(&mut self, writer: u32, calls: Bytes) {
        self.follow_sinks();
        self.pass_on(writer, InputKind::Calls(calls));
    }

    /// Takes a record, or refuses one that no shim would send.
    pub fn record(&mut self, writer: u32, record: Record, mut values: Values) -> Result<(), Garbage> {
        self.follow_sinks();
        if let Record::Block(block) = &record {
            self.validate(writer, block, values.bytes())?;
        }
        if self.outlet.wants_record(&record) {
            self.pass_on(writer, InputKind::Record(record.clone(), values.keep()));
        }
        if let Record::Hello(process) = record {
            self.greet(writer, process);
            return Ok(());
        }
        let peer = self.peers.get_mut(&writer).ok_or(Garbage)?;
        match record {
            Record::Dataset { id, dataset } => {
                self.summary.note_dataset(&dataset.place, !dataset.times_only);
                let bindings = vec![None; dataset.members.len()];
                peer.datasets.insert(id, (dataset.into(), bindings));
            }
            Record::Forget { id } => drop(peer.datasets.remove(&id)),
            Record::Block(block) => self.block(writer, &block, values),
            Record::Created { file, shared } => self.created(writer, file, shared),
            Record::Attribute { place, name, value } => self.catalog.set_attribute(&place, name, value),
            Record::AttributeRenamed { place, from, to } => self.catalog.rename_attribute(&place, &from, to),
            Record::Scale { place, values } => self.catalog.set_scale(&place, values),
            Record::Skipped { place, reason } => self.summary.note_skipped(&place, &reason),
            Record::Unwanted { place } => self.summary.note_dataset(&place, false),
            Record::Hello(_) | Record::Library { .. } | Record::Object { .. } => {}
        }
        Ok(())
    }

    fn greet(&mut self, id: u32, process: Box<Process>) {
        self.summary.writers += 1;
        if let Some((rank, size)) = process.rank.zip(process.ranks) {
            self.summary.ranks.entry(process.job.clone()).or_insert((BTreeSet::new(), size)).0.insert(rank);
        }
        self.peers.insert(id, Peer { id, process, datasets: FxHashMap::default() });
        self.outlet.send(&Event::Writers(self.peers.len()));
    }

    /// Every rank reports the creation of a shared file, and only the first report may clear it.
    fn created(&mut self, writer: u32, file: Arc<str>, shared: bool) {
        if self.creators.len() > MOST_FILES {
            self.creators.clear();
        }
        let creators = self.creators.entry(file.clone()).or_default();
        if !shared || creators.contains(&writer) || !creators.iter().any(|creator| self.peers.contains_key(creator)) {
            *creators = vec![writer];
            self.settle_file(&file);
            self.catalog.forget_file(&file);
        } else {
            creators.push(writer);
        }
    }

    fn validate(&self, writer: u32, block: &Block, values: &[u8]) -> Result<(), Garbage> {
        let (extent, bounds) = (&block.extent, &block.bounds);
        let described =
            self.peers.get(&writer).ok_or(Garbage)?.datasets.get(&block.dataset).map(|(dataset, _)| dataset);
        let has_values = || {
            block.selection.cells().checked_mul(block.dtype.size() as u64) == Some(values.len() as u64)
                && values.as_ptr().addr().is_multiple_of(block.dtype.size().min(8))
        };
        let is_sound = extent.len() <= MAX_RANK
            && bounds.fits(extent)
            && block.selection.fits(extent)
            && block.selection.cells() > 0
            && !bounds.count.contains(&0)
            && (has_values() || (block.caveats.skimmed && values.is_empty()))
            && described.is_none_or(|dataset| {
                dataset.max.len() == extent.len() && (block.member as usize) < dataset.members.len()
            })
            && !matches!(&block.selection, Selection::Box(region) if !bounds.holds(region));
        is_sound.then_some(()).ok_or(Garbage)
    }

    fn block(&mut self, writer: u32, block: &Block, mut values: Values) {
        self.writes += u64::from(block.first);
        self.summary.blocks += 1;
        let peer = &self.peers[&writer];
        // The description may have been lost while the hub was stalled.
        let Some((dataset, bindings)) = peer.datasets.get(&block.dataset) else {
            self.summary.losses.writes += u64::from(block.first);
            return;
        };
        let (dataset, binding, rank) = (dataset.clone(), bindings[block.member as usize].clone(), peer.process.rank);
        let member = &dataset.members[block.member as usize];
        if self.outlet.wants_blocks() && !dataset.times_only && !block.caveats.skimmed {
            let name = member.name.trim_start_matches('.').into();
            let raw = RawBlock {
                place: dataset.place.clone(),
                member: name,
                rank,
                block: block.clone(),
                data: values.keep(),
            };
            self.outlet.send(&Event::Block(Arc::new(raw)));
        }
        let values = self.converted(block, &dataset, values);
        if member.name.is_empty() && !values.bytes().is_empty() {
            self.catalog.note_block(&dataset.place, block, values.bytes(), member.dtype);
        }
        if dataset.times_only {
            return;
        }
        match binding.or_else(|| self.bind(writer, block, &dataset)) {
            Some(binding) => self.assemble(&Arrival { writer, dataset: &dataset, binding: &binding, block, values }),
            None => self
                .summary
                .note_skipped(&dataset.place, "there are more than a million fields; choose some with --only"),
        }
    }

    fn bind(&mut self, writer: u32, block: &Block, dataset: &Dataset) -> Option<Arc<Binding>> {
        let peer = self.peers.get_mut(&writer)?;
        let (binding, new) = self.directory.bind(
            peer,
            dataset,
            &dataset.members[block.member as usize].name,
            &self.options.step_pattern,
        )?;
        if let Some(field) = new {
            let chosen = options::applying(&self.options.step_axis, &field.name, &dataset.place).copied();
            let steps = Steps::of(dataset, block, &self.catalog, chosen);
            self.fields.push(FieldState::new(field, peer.process.job.as_str().into(), steps));
        }
        if self.fields_of_file.len() > MOST_FILES {
            self.fields_of_file.clear();
        }
        self.fields_of_file.entry(dataset.place.file.clone()).or_default().insert(binding.field);
        Some(peer.datasets.get_mut(&block.dataset)?.1[block.member as usize].insert(Arc::new(binding)).clone())
    }

    /// A writer has gone.
    pub fn left(&mut self, writer: u32, losses: Losses) {
        self.pass_on(writer, InputKind::Left(losses));
        let total = &mut self.summary.losses;
        *total = Losses {
            writes: total.writes.saturating_add(losses.writes),
            calls: total.calls.saturating_add(losses.calls),
            waited: total.waited.max(losses.waited),
        };
        if self.peers.remove(&writer).is_some() {
            self.unfinished.clone().into_iter().for_each(|field| self.close_passed(field));
            if self.peers.is_empty() {
                self.settle_all();
            }
            self.outlet.send(&Event::Writers(self.peers.len()));
        }
    }

    /// A writer is dropped for what it sent.
    pub fn note_garbage(&mut self) {
        self.summary.garbled += 1;
    }

    /// Sends out whatever is unfinished, and ends every subscription.
    pub fn finish(mut self) -> Summary {
        self.follow_sinks();
        std::mem::take(&mut self.unfinished).into_iter().for_each(|field| self.close(field, |_| true));
        self.settle_all();
        let unmatched =
            self.watches.iter().filter(|watch| !watch.has_matched()).filter_map(|watch| watch.rule.pattern.clone());
        self.summary.unmatched.extend(unmatched.map(|pattern| ("--alert", pattern)));
        self.outlet.close();
        let fields =
            self.fields.into_iter().map(|state| (state.field.name.clone(), state.reading, state.tally)).collect();
        Summary { fields, ..self.summary }
    }
}
