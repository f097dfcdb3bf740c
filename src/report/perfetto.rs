//! Every call as a slice of a Perfetto trace, with a track for each process and thread. The messages here are the
//! few fields of Perfetto's `TracePacket` that this needs, by their numbers.

use super::names::{self, Names};
use crate::record::columns::Columns;
use crate::record::format::SELECTIONS;
use crate::record::{Ending, Recording};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io::{self, Write};

/// The field of a `Trace` that its packets are.
const PACKET: u32 = 1;
const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;
const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;
/// The names of a slice's arguments. Their ids count from 1.
const ARGUMENTS: [&str; 6] = ["result", "file", "path", "bytes", "selection", "flags"];
/// The names of the bits of a call's flags.
const FLAGS: [&str; 5] = ["converts", "cuts chunks", "collective", "independent", "diverted"];

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = 8)]
    timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    sequence: u32,
    #[prost(message, optional, tag = 11)]
    event: Option<Event>,
    #[prost(message, optional, tag = 12)]
    interned: Option<Interned>,
    #[prost(uint32, tag = 13)]
    flags: u32,
    #[prost(message, optional, boxed, tag = 60)]
    track: Option<Box<Track>>,
}

#[derive(Message)]
struct Event {
    #[prost(message, repeated, tag = 4)]
    arguments: Vec<Argument>,
    #[prost(int32, tag = 9)]
    kind: i32,
    #[prost(uint64, tag = 10)]
    name: u64,
    #[prost(uint64, tag = 11)]
    track: u64,
}

#[derive(Message)]
struct Argument {
    #[prost(uint64, tag = 1)]
    name: u64,
    #[prost(int64, optional, tag = 4)]
    number: Option<i64>,
    #[prost(uint64, tag = 17)]
    text: u64,
}

#[derive(Message)]
struct Interned {
    #[prost(message, repeated, tag = 2)]
    functions: Vec<Name>,
    #[prost(message, repeated, tag = 3)]
    arguments: Vec<Name>,
    #[prost(message, repeated, tag = 29)]
    texts: Vec<Name>,
}

#[derive(Message)]
struct Name {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(string, tag = 2)]
    text: String,
}

#[derive(Message)]
struct Track {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(message, optional, tag = 3)]
    process: Option<Process>,
    #[prost(message, optional, tag = 4)]
    thread: Option<Thread>,
}

#[derive(Message)]
struct Process {
    #[prost(int32, required, tag = 1)]
    pid: i32,
    #[prost(string, repeated, tag = 2)]
    command: Vec<String>,
    #[prost(string, tag = 6)]
    name: String,
}

#[derive(Message)]
struct Thread {
    #[prost(int32, required, tag = 1)]
    pid: i32,
    #[prost(int64, required, tag = 2)]
    tid: i64,
    #[prost(string, tag = 5)]
    name: String,
}

/// The kinds of interned text. A text's id is its number and its kind together.
#[derive(Clone, Copy)]
enum Text {
    File = 1,
    Path,
    Selection,
    Flags,
}

#[derive(Default)]
struct Trace {
    bytes: Vec<u8>,
    /// The pid that each process has in the trace.
    pids: FxHashMap<u64, i32>,
    /// By process and thread: the track, and the start and end of its last slice.
    threads: FxHashMap<(u64, u64), (u64, u64, u64)>,
    /// The pids and tids in use. Machines may use the same ones, and then the later gets a number beyond Linux's.
    taken: FxHashSet<i32>,
    tracks: u64,
    /// How many functions, files and objects have been interned.
    interned: [usize; 3],
    arguments: Vec<Argument>,
}

fn text_id(kind: Text, number: u64) -> u64 {
    4 * number + kind as u64
}

fn text(kind: Text, number: usize, text: &str) -> Name {
    Name { id: text_id(kind, number as u64), text: text.into() }
}

impl Trace {
    fn put(&mut self, mut packet: Packet) -> Packet {
        packet.sequence = 1;
        prost::encoding::message::encode(PACKET, &packet, &mut self.bytes);
        packet
    }

    fn start() -> Trace {
        let flags = (0..1 << FLAGS.len()).map(|bits: usize| {
            let set = FLAGS.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
            text(Text::Flags, bits, &set.map(|(_, name)| *name).collect::<Vec<_>>().join(", "))
        });
        let texts =
            SELECTIONS.iter().enumerate().map(|(n, name)| text(Text::Selection, n, name)).chain(flags).collect();
        let arguments = (1..).zip(ARGUMENTS).map(|(id, name)| Name { id, text: name.into() }).collect();
        let (mut trace, interned) = (Trace::default(), Some(Interned { arguments, texts, ..Interned::default() }));
        trace.put(Packet { flags: STATE_CLEARED, interned, ..Packet::default() });
        trace
    }

    fn intern(&mut self, names: &Names) {
        let all = [names.functions.len(), names.files.len(), names.objects.len()];
        let [functions, files, objects] = std::mem::replace(&mut self.interned, all);
        if [functions, files, objects] != all {
            let functions =
                (functions..all[0]).map(|n| Name { id: n as u64 + 1, text: names.functions[n].name.clone() });
            let files = (files..all[1]).map(|n| text(Text::File, n, &names.files[n]));
            let texts = files.chain((objects..all[2]).map(|n| text(Text::Path, n, names.path(n as u32)))).collect();
            let interned = Some(Interned { functions: functions.collect(), texts, ..Interned::default() });
            self.put(Packet { flags: NEEDS_STATE, interned, ..Packet::default() });
        }
    }

    fn unique(&mut self, id: u32) -> i32 {
        let spare = (1 << 23) + self.taken.len() as i32;
        [id as i32, spare].into_iter().find(|&id| id > 0 && self.taken.insert(id)).unwrap_or(spare)
    }

    fn describe(&mut self, process: Option<Process>, thread: Option<Thread>) -> u64 {
        self.tracks += 1;
        self.put(Packet { track: Some(Box::new(Track { id: self.tracks, process, thread })), ..Packet::default() });
        self.tracks
    }

    fn new_track(&mut self, names: &Names, host: &str, process: u64, thread: u32) -> u64 {
        let row = &names.processes[process as usize].row;
        let pid = self.pids.get(&process).copied().unwrap_or_else(|| {
            let (pid, name) = (self.unique(row.pid), format!("{} on {host}", names::label(row)));
            self.describe(Some(Process { pid, command: row.command.clone(), name }), None);
            self.pids.insert(process, pid);
            pid
        });
        let tid = if thread == row.pid { pid } else { self.unique(thread) };
        let name = if thread == row.pid { "main thread".into() } else { format!("thread {thread}") };
        self.describe(None, Some(Thread { pid, tid: tid.into(), name }))
    }

    fn add(&mut self, names: &Names, host: &str, calls: &Columns) {
        self.intern(names);
        for n in 0..calls.len() {
            let key = (calls.process[n], calls.thread[n]);
            let known = self.threads.get(&key).copied();
            let (track, began, ended) =
                known.unwrap_or_else(|| (self.new_track(names, host, key.0, key.1 as u32), 0, 0));
            // Slices must nest. Converting the processor's ticks may make neighbours overlap a little.
            let start = if calls.start[n] < began { calls.start[n] } else { calls.start[n].max(ended) };
            let end = calls.start[n].saturating_add(calls.duration[n]).max(start).max(ended);
            self.threads.insert(key, (track, start, end));

            let number = |value: u64| Argument { number: Some(value as i64), ..Argument::default() };
            let text = |kind, number| Argument { text: text_id(kind, number), ..Argument::default() };
            let (object, selection, flags) = (calls.object[n], calls.selection[n], calls.flags[n] % (1 << FLAGS.len()));
            let values = [
                Some(number(calls.result[n])),
                (object != 0).then(|| text(Text::File, names.objects[object as usize].file.into())),
                (object != 0).then(|| text(Text::Path, object)),
                (calls.bytes[n] != 0 || selection != 0).then(|| number(calls.bytes[n])),
                (1..SELECTIONS.len() as u64).contains(&selection).then(|| text(Text::Selection, selection)),
                (flags != 0).then(|| text(Text::Flags, flags)),
            ];
            let mut arguments = std::mem::take(&mut self.arguments);
            arguments.clear();
            arguments.extend((1..).zip(values).filter_map(|(name, value)| Some(Argument { name, ..value? })));
            let packet = |time, event| Packet {
                timestamp: Some(time),
                event: Some(event),
                flags: NEEDS_STATE,
                ..Packet::default()
            };
            let sent =
                self.put(packet(start, Event { arguments, kind: SLICE_BEGIN, name: calls.function[n] + 1, track }));
            self.arguments = sent.event.unwrap_or_default().arguments;
            self.put(packet(end, Event { kind: SLICE_END, track, ..Event::default() }));
        }
    }
}

/// Returns how each recording ends.
pub fn write(recordings: &[Recording], mut out: impl Write) -> io::Result<Vec<Ending>> {
    let (mut names, mut trace, mut endings) = (Names::default(), Trace::start(), Vec::new());
    for (index, recording) in recordings.iter().enumerate() {
        let mut written = Ok(());
        let reading = names.read(index, recording, |names, calls| {
            if written.is_ok() {
                trace.add(names, &recording.header.host, calls);
                written = out.write_all(&trace.bytes);
                trace.bytes.clear();
            }
        });
        written?;
        endings.push(recording.ending_after(reading));
    }
    out.write_all(&trace.bytes).map(|()| endings)
}
