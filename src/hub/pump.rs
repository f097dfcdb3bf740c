//! The hub's thread: takes entries from the writers' rings, in the order in which they happened, for the engine.

use super::Control;
use crate::engine::{Engine, Summary, Values};
use crate::event::Losses;
use bytes::Bytes;
use crossbeam_channel::Receiver;
use h5shim_feed::arch;
use h5shim_feed::board::Board;
use h5shim_feed::call::Call;
use h5shim_feed::pool::Pool;
use h5shim_feed::record::Record;
use h5shim_feed::ring::{Consumer, Entry, Garbage, Payload};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::{Duration, Instant, SystemTime};

/// The most entries between two looks at the clock.
const PASS: usize = 4096;
/// One wake-up is often followed by another, which would cost the writer more than this costs the hub.
const SPIN: Duration = Duration::from_micros(60);
/// Small entries do not wake the hub. While they come it looks for them this often, so that blocks reuse warm memory;
/// or that often if only calls are wanted, since each look costs the job a little. When none come, it rests.
const NAPS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(5)];
const REST: Duration = Duration::from_millis(10);
const ROLL_CALL: Duration = Duration::from_millis(50);

/// The time since 1970, which never goes back, and its relation to the time stamp counter.
struct Clock {
    start: Instant,
    epoch: Duration,
    first_tick: u64,
}

impl Clock {
    fn new() -> Clock {
        Clock {
            epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            start: Instant::now(),
            first_tick: arch::ticks(),
        }
    }

    fn now(&self) -> Duration {
        self.epoch + self.start.elapsed()
    }

    /// Turns the ticks of recent calls into nanoseconds.
    fn convert(&self, calls: &mut [Call]) {
        let (elapsed, ticks) = (self.start.elapsed(), arch::ticks());
        let rate = elapsed.as_nanos() as f64 / ticks.wrapping_sub(self.first_tick).max(1) as f64;
        let epoch = self.epoch.as_nanos() as u64;
        for call in calls {
            call.start =
                epoch.saturating_add_signed((call.start.wrapping_sub(self.first_tick) as i64 as f64 * rate) as i64);
            call.duration = (call.duration as f64 * rate) as u64;
        }
    }
}

struct Writer {
    id: u32,
    ring: Consumer,
    is_gone: bool,
    /// It sent garbage. Its ring is emptied unread, so that it never waits.
    is_ignored: bool,
}

pub struct Pump {
    engine: Engine,
    board: Arc<Board>,
    pool: Option<Arc<Pool>>,
    control: Receiver<Control>,
    clock: Clock,
    writers: Vec<Writer>,
    calls: Vec<Call>,
}

struct Calls(Vec<Call>);

impl AsRef<[u8]> for Calls {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Pump {
    pub fn new(engine: Engine, board: Arc<Board>, pool: Option<Arc<Pool>>, control: Receiver<Control>) -> Pump {
        Pump { engine, board, pool, control, clock: Clock::new(), writers: Vec::new(), calls: Vec::new() }
    }

    pub fn run(mut self) -> Summary {
        let may_spin = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        let (mut active, mut called) = (Instant::now(), Instant::now());
        let (mut last_limit, mut was_woken) = (0, false);
        loop {
            // What a record with a lower number could have followed is in its ring by now, and so is its writer.
            let limit = self.board.sequence.0.load(Acquire);
            while let Ok(control) = self.control.try_recv() {
                match control {
                    Control::Join(id, ring) => {
                        self.writers.push(Writer { id, ring, is_gone: false, is_ignored: false })
                    }
                    Control::Status(reply) => drop(reply.send(self.engine.status())),
                    Control::Flush(_done) => self.drain(),
                    Control::Stop => return self.stop(),
                }
            }
            self.engine.tick(self.clock.now());
            // A number that does not move cannot be trusted to order anything.
            let taken =
                self.pass(if limit == std::mem::replace(&mut last_limit, limit) && active.elapsed() > ROLL_CALL {
                    u64::MAX
                } else {
                    limit
                });
            if self.board.crowded.load(Relaxed) != 0 {
                self.board.crowded.store(0, Relaxed);
                self.engine.note_waiting_writer();
            }
            if called.elapsed() >= ROLL_CALL {
                called = Instant::now();
                self.writers.iter_mut().for_each(|writer| writer.is_gone = writer.ring.is_abandoned());
            }
            self.dismiss();
            self.engine.flush();
            if taken > 0 {
                self.writers.iter_mut().for_each(|writer| writer.ring.make_pages());
                active = Instant::now();
            }
            // Following a stream of small entries closely would slow its writer, whose cache lines those are.
            if taken < PASS / 4 {
                let spin = if was_woken && may_spin { SPIN } else { Duration::ZERO };
                let nap = NAPS[usize::from(!self.engine.wants_values())];
                was_woken = self.board.sleep(spin, if active.elapsed() > 20 * REST { REST } else { nap });
            }
        }
    }

    /// Takes entries numbered below `limit`, the lowest first. Returns how many.
    fn pass(&mut self, limit: u64) -> usize {
        let mut taken = 0;
        while taken < PASS {
            let (mut first, mut second) = ((limit, None), limit);
            for (n, writer) in self.writers.iter_mut().enumerate().filter(|(_, writer)| !writer.is_ignored) {
                // A fault shows again when the entry is taken.
                match writer.ring.peek().unwrap_or(Some(0)) {
                    Some(sequence) if sequence < first.0 => (first, second) = ((sequence, Some(n)), first.0),
                    Some(sequence) => second = second.min(sequence),
                    None => {}
                }
            }
            let Some(n) = first.1 else { break };
            let began = Instant::now();
            let turn = catch_unwind(AssertUnwindSafe(|| self.turn(n, second, &mut taken)));
            self.send_calls(self.writers[n].id);
            if !matches!(turn, Ok(Ok(()))) {
                crate::say!("a writer sent something that makes no sense, and is ignored from now on");
                self.writers[n].is_ignored = true;
                self.engine.note_garbage();
                self.engine.left(self.writers[n].id, Losses::default());
            }
            self.board.progress.0.fetch_add(1, Relaxed);
            if began.elapsed() > REST {
                return PASS;
            }
        }
        taken
    }

    /// Takes one writer's entries until another's is next.
    fn turn(&mut self, n: usize, until: u64, taken: &mut usize) -> Result<(), Garbage> {
        let Pump { engine, pool, clock, writers, calls, .. } = self;
        let Writer { id, ring, .. } = &mut writers[n];
        let mut bytes = 0;
        loop {
            ring.pop(|entry| {
                let (record, payload) = match entry {
                    Entry::Call(call) => {
                        calls.push(call);
                        return Ok(());
                    }
                    Entry::Record(record, payload) => (record, payload),
                };
                send_calls(engine, clock, *id, calls);
                let values = match (payload, &record) {
                    (Payload::Inline(values), _) => Values::Borrowed(values),
                    (Payload::Pooled(page), Record::Block(block)) => {
                        let len = block
                            .selection
                            .fits(&block.extent)
                            .then(|| block.selection.cells().checked_mul(block.dtype.size() as u64));
                        let lease = len.flatten().and_then(|len| pool.as_ref()?.claim(page, len as usize, *id));
                        Values::Owned(Bytes::from_owner(lease.ok_or(Garbage)?))
                    }
                    (Payload::Pooled(_), _) => return Err(Garbage),
                };
                bytes += values.bytes().len();
                engine.record(*id, record, values)
            })??;
            *taken += 1;
            if *taken >= PASS || bytes >= 1 << 20 || ring.peek()?.is_none_or(|sequence| sequence >= until) {
                return Ok(());
            }
        }
    }

    fn send_calls(&mut self, writer: u32) {
        send_calls(&mut self.engine, &self.clock, writer, &mut self.calls);
    }

    /// Lets go of the writers that have gone and whose rings are empty.
    fn dismiss(&mut self) {
        self.writers.iter_mut().filter(|writer| writer.is_ignored).for_each(|writer| writer.ring.discard());
        for writer in
            self.writers.extract_if(.., |writer| writer.is_gone && (writer.is_ignored || writer.ring.is_empty()))
        {
            self.pool.iter().for_each(|pool| pool.reclaim(writer.id));
            if !writer.is_ignored {
                self.engine.left(writer.id, losses(&writer.ring));
            }
        }
    }

    /// Takes all that has been sent so far, and sends out what it finishes.
    fn drain(&mut self) {
        self.writers.iter_mut().for_each(|writer| writer.is_gone = writer.ring.is_abandoned());
        let ends: Vec<u64> = self.writers.iter().map(|writer| writer.ring.written()).collect();
        while self.writers.iter().zip(&ends).any(|(writer, &end)| !writer.is_ignored && writer.ring.position() < end)
            && self.pass(u64::MAX) > 0
        {
            self.engine.tick(self.clock.now());
        }
        self.dismiss();
        self.engine.settle_all();
        self.engine.flush();
    }

    fn stop(mut self) -> Summary {
        self.board.closed.store(1, SeqCst);
        self.drain();
        // A writer that lives on may still fill the pages that it has, so they are not reclaimed.
        self.writers
            .iter()
            .filter(|writer| !writer.is_ignored)
            .for_each(|writer| self.engine.left(writer.id, losses(&writer.ring)));
        self.engine.finish()
    }
}

fn send_calls(engine: &mut Engine, clock: &Clock, writer: u32, calls: &mut Vec<Call>) {
    if !calls.is_empty() {
        clock.convert(calls);
        engine.calls(writer, Bytes::from_owner(Calls(calls.to_vec())));
        calls.clear();
    }
}

fn losses(ring: &Consumer) -> Losses {
    let counters = ring.counters();
    let waited = Duration::from_nanos(counters.waited_ns.load(Relaxed));
    Losses { writes: counters.lost_writes.load(Relaxed), calls: counters.lost_calls.load(Relaxed), waited }
}
