//! Gathers the calls of all writers into messages, with one numbering of functions and objects for the recording.

use super::columns::Columns;
use super::format::{Action, Function, Object, Process, Tables, Thread, Topic, encode};
use h5shim_feed::Dims;
use h5shim_feed::call::{self, Call};
use h5shim_feed::record::{self as feed, Place};
use rustc_hash::{FxHashMap, FxHashSet};

/// The calls in one message: few enough for their columns to stay in the cache.
const BATCH: usize = 4096;
/// The most places whose numbers are remembered. One that is forgotten gets a further number.
const MOST_PLACES: usize = 1 << 16;
/// The bytes of a row beside its names, and of a process's with its command.
const ROW: usize = 48;
const LARGEST_PROCESS: usize = 8192;
/// How the path starts that the shim makes up for an object with no name.
const UNNAMED: &str = "/(unnamed ";

#[derive(Default)]
struct Writer {
    row: Process,
    /// The recording's number for each of the writer's own.
    functions: Vec<u32>,
    objects: FxHashMap<u64, u32>,
    /// Those of its objects that may yet get a name.
    unnamed: FxHashMap<u64, Place>,
    threads: FxHashSet<u32>,
}

#[derive(Default)]
pub struct CallLog {
    writers: FxHashMap<u32, Writer>,
    functions: FxHashMap<String, u32>,
    /// The number of each place, and what its row says.
    places: FxHashMap<Place, (u32, bool, Option<Dims>)>,
    last_object: u32,
    tables: Tables<'static>,
    /// Roughly the size of `tables` as a message.
    table_bytes: usize,
    columns: Columns,
    planes: Vec<u8>,
    /// The finished messages, end to end, and the topic, time and end of each.
    messages: Vec<u8>,
    ends: Vec<(Topic, u64, usize)>,
}

fn action(action: call::Action) -> Action {
    match action {
        call::Action::Create => Action::Create,
        call::Action::Open => Action::Open,
        call::Action::Close => Action::Close,
        call::Action::Read => Action::Read,
        call::Action::Write => Action::Write,
        call::Action::Other => Action::Other,
    }
}

impl CallLog {
    /// Returns the process's row.
    pub fn join(&mut self, id: u32, process: &feed::Process, time: u64) -> Process {
        let functions = process.functions.iter().map(|function| {
            let next = self.functions.len() as u32 + 1;
            *self.functions.entry(function.name.clone()).or_insert_with_key(|name| {
                self.tables.functions.push(Function { id: next, name: name.clone(), action: action(function.action) });
                next
            })
        });
        let functions = functions.collect();
        let feed::Process { pid, job, rank, ranks, command, folder, .. } = process.clone();
        let row = Process { id, pid, job, rank, ranks, command, folder, joined: time, ..Process::default() };
        self.writers.insert(id, Writer { row: row.clone(), functions, ..Writer::default() });
        self.amend(id, |_| ());
        row
    }

    /// Changes a process's row. One that has left is forgotten.
    pub fn amend(&mut self, id: u32, change: impl FnOnce(&mut Process)) {
        let Some(writer) = self.writers.get_mut(&id) else { return };
        change(&mut writer.row);
        self.tables.processes.push(writer.row.clone());
        self.table_bytes += LARGEST_PROCESS;
        if writer.row.left.is_some() {
            self.writers.remove(&id);
        }
    }

    pub fn name(&mut self, writer: u32, id: u64, place: &Place, chunk: &Option<Dims>, shared: bool) {
        let writer = self.writers.entry(writer).or_default();
        let made_up = match place.path.starts_with(UNNAMED) {
            true => writer.unnamed.insert(id, place.clone()),
            false => writer.unnamed.remove(&id),
        };
        // h5py links a dataset only after writing it. Its row is replaced, so that those calls get the name too.
        let linked = made_up.filter(|made_up| made_up != place).and_then(|made_up| {
            self.places.remove(&made_up);
            writer.objects.get(&id).copied()
        });
        let number = match (linked, self.places.get(place)) {
            // A handle learns its chunks only when it needs them.
            (None, Some((number, was_shared, old))) if *was_shared == shared && (chunk.is_none() || chunk == old) => {
                *number
            }
            (_, found) => {
                let number = linked.or(found.map(|found| found.0)).unwrap_or(self.last_object + 1);
                self.last_object = self.last_object.max(number);
                if self.places.len() >= MOST_PLACES {
                    self.places.clear();
                }
                self.places.insert(place.clone(), (number, shared, chunk.clone()));
                let (file, path) = (String::from(&*place.file).into(), String::from(&*place.path).into());
                let chunk = chunk.as_deref().map(Vec::from);
                self.tables.objects.pop_if(|last| last.id == number);
                self.tables.objects.push(Object { id: number, file, path, shared, chunk });
                self.table_bytes += ROW + place.file.len() + place.path.len();
                number
            }
        };
        writer.objects.insert(id, number);
    }

    pub fn forget(&mut self, writer: u32, id: u64) {
        if let Some(writer) = self.writers.get_mut(&writer) {
            writer.objects.remove(&id);
            writer.unnamed.remove(&id);
        }
    }

    pub fn add(&mut self, process: u32, calls: &[Call], time: u64) {
        for calls in calls.chunks(BATCH) {
            let (writer, columns) = (self.writers.entry(process).or_default(), &mut self.columns);
            for calls in calls.chunk_by(|a, b| a.thread == b.thread) {
                if writer.threads.insert(calls[0].thread) {
                    self.tables.threads.push(Thread { process, thread: calls[0].thread });
                    self.table_bytes += ROW;
                }
            }
            let number = |number: Option<&u32>| number.map_or(0, |&number| u64::from(number));
            columns.process.extend(calls.iter().map(|_| u64::from(process)));
            columns.thread.extend(calls.iter().map(|call| u64::from(call.thread)));
            columns.function.extend(calls.iter().map(|call| number(writer.functions.get(call.function as usize))));
            let mut last = (0, 0);
            columns.object.extend(calls.iter().map(|call| {
                if call.object != 0 && call.object != last.0 {
                    last = (call.object, number(writer.objects.get(&call.object)));
                }
                if call.object == 0 { 0 } else { last.1 }
            }));
            columns.start.extend(calls.iter().map(|call| call.start));
            columns.duration.extend(calls.iter().map(|call| call.duration));
            columns.bytes.extend(calls.iter().map(|call| call.bytes));
            columns.result.extend(calls.iter().map(|call| call.result as u64));
            columns.selection.extend(calls.iter().map(|call| u64::from(call.selection)));
            columns.flags.extend(calls.iter().map(|call| u64::from(call.flags)));
            if columns.len() >= BATCH {
                self.seal(time);
            }
        }
    }

    /// Makes messages of the rows and calls so far.
    fn seal(&mut self, time: u64) {
        if std::mem::take(&mut self.table_bytes) > 0 {
            encode(&std::mem::take(&mut self.tables), &mut self.messages);
            self.ends.push((Topic::Tables, time, self.messages.len()));
        }
        if !self.columns.is_empty() {
            self.columns.drain_into(&mut self.messages, &mut self.planes);
            self.ends.push((Topic::Calls, time, self.messages.len()));
        }
    }

    /// Roughly the bytes that wait to be written.
    pub fn backlog(&self) -> usize {
        self.messages.len() + self.table_bytes
    }

    /// Gives up every message, with its topic and time.
    pub fn drain<E>(&mut self, time: u64, mut write: impl FnMut(Topic, u64, &[u8]) -> Result<(), E>) -> Result<(), E> {
        self.seal(time);
        let mut start = 0;
        for (topic, time, end) in self.ends.drain(..) {
            write(topic, time, &self.messages[std::mem::replace(&mut start, end)..end])?;
        }
        self.messages.clear();
        Ok(())
    }
}
