//! Merges the tables of recordings, and reads their calls with one numbering for all of them.

use crate::record::Recording;
use crate::record::columns::Columns;
use crate::record::format::{self, Action, Tables, Topic, decode};
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use twox_hash::XxHash3_64;

pub struct Function {
    pub name: String,
    pub action: Action,
}

/// A file's root, a group or a dataset.
#[derive(Default)]
pub struct Object {
    pub file: u32,
    /// Several ranks may have the file open at once.
    pub shared: bool,
    /// Where its path ends in [`Names::paths`].
    path_end: usize,
}

pub struct Process {
    pub row: format::Process,
    pub task: u32,
}

/// A rank, or a process that has none.
pub struct Task {
    /// The index of its recording.
    pub source: usize,
    pub rank: Option<u32>,
    /// The index of its first process.
    pub process: usize,
}

/// Function, file and object 0 stand for none.
pub struct Names {
    pub functions: Vec<Function>,
    pub files: Vec<String>,
    pub objects: Vec<Object>,
    pub chunks: FxHashMap<u32, Vec<u64>>,
    /// What each object became that got its name only after some calls.
    pub linked: FxHashMap<u32, u32>,
    pub processes: Vec<Process>,
    pub tasks: Vec<Task>,
    /// End to end, since there may be millions.
    paths: String,
    function_numbers: FxHashMap<String, u32>,
    file_numbers: FxHashMap<String, u32>,
    /// By a hash of file and path.
    object_numbers: FxHashMap<u64, u32>,
}

/// What one recording's ids stand for.
struct Numbering {
    source: usize,
    functions: Vec<u32>,
    objects: Vec<u32>,
    processes: FxHashMap<u32, u32>,
    ranks: FxHashMap<u32, u32>,
}

fn define(numbers: &mut Vec<u32>, id: u32, number: u32) -> Result<()> {
    ensure!((1..=numbers.len()).contains(&(id as usize)), "a row of a table is out of order");
    numbers.resize(numbers.len().max(id as usize + 1), 0);
    numbers[id as usize] = number;
    Ok(())
}

fn translate(ids: &mut [u64], numbers: &[u32]) {
    ids.iter_mut().for_each(|id| *id = numbers.get(*id as usize).map_or(0, |&number| number.into()));
}

impl Default for Names {
    fn default() -> Names {
        Names {
            functions: vec![Function { name: "(unknown)".into(), action: Action::Other }],
            files: vec![String::new()],
            objects: vec![Object::default()],
            chunks: FxHashMap::default(),
            linked: FxHashMap::default(),
            processes: Vec::new(),
            tasks: Vec::new(),
            paths: String::new(),
            function_numbers: FxHashMap::default(),
            file_numbers: FxHashMap::default(),
            object_numbers: FxHashMap::default(),
        }
    }
}

impl Names {
    pub fn path(&self, object: u32) -> &str {
        let start = object.checked_sub(1).map_or(0, |before| self.objects[before as usize].path_end);
        &self.paths[start..self.objects[object as usize].path_end]
    }

    pub fn file(&self, object: u32) -> &str {
        &self.files[self.objects[object as usize].file as usize]
    }

    /// Gives `visit` each batch of a recording's calls. Their processes, functions and objects are indices here.
    pub fn read(
        &mut self,
        source: usize,
        recording: &Recording,
        mut visit: impl FnMut(&Names, &Columns),
    ) -> Result<()> {
        let (processes, ranks) = Default::default();
        let mut numbering = Numbering { source, functions: vec![0], objects: vec![0], processes, ranks };
        let (mut messages, mut calls) = (recording.messages(&[Topic::Tables, Topic::Calls]), Columns::default());
        while let Some(topic) = messages.advance()? {
            if topic == Topic::Tables {
                self.learn(decode(messages.current())?, &mut numbering)?;
                continue;
            }
            calls.read(messages.current())?;
            translate(&mut calls.function, &numbering.functions);
            translate(&mut calls.object, &numbering.objects);
            for ids in calls.process.chunk_by_mut(|a, b| a == b) {
                // The row may have been lost while the recorder was stalled.
                let unknown = format::Process { id: ids[0] as u32, ..Default::default() };
                ids.fill(self.process(&unknown, &mut numbering).into());
            }
            visit(self, &calls);
        }
        Ok(())
    }

    fn process(&mut self, row: &format::Process, numbering: &mut Numbering) -> u32 {
        *numbering.processes.entry(row.id).or_insert_with(|| {
            let (process, next) = (self.processes.len(), self.tasks.len() as u32);
            let task = row.rank.map_or(next, |rank| *numbering.ranks.entry(rank).or_insert(next));
            self.tasks.extend((task == next).then_some(Task { source: numbering.source, rank: row.rank, process }));
            self.processes.push(Process { row: row.clone(), task });
            process as u32
        })
    }

    fn learn(&mut self, tables: Tables, numbering: &mut Numbering) -> Result<()> {
        for row in tables.processes {
            let process = self.process(&row, numbering);
            self.processes[process as usize].row = row;
        }
        for format::Function { id, name, action } in tables.functions {
            let number = self.function_numbers.entry(name).or_insert_with_key(|name| {
                self.functions.push(Function { name: name.clone(), action });
                self.functions.len() as u32 - 1
            });
            define(&mut numbering.functions, id, *number)?;
        }
        let mut file = 0;
        for row in tables.objects {
            if self.files[file as usize] != row.file {
                file = *self.file_numbers.entry(row.file.into()).or_insert_with_key(|name| {
                    self.files.push(name.clone());
                    self.files.len() as u32 - 1
                });
            }
            // As a seed, a file's small number would cancel the difference between two short paths.
            let hash = XxHash3_64::oneshot(row.path.as_bytes()).wrapping_add(file.into());
            let number = *self.object_numbers.entry(hash).or_insert_with(|| {
                self.paths.push_str(&row.path);
                self.objects.push(Object { file, shared: false, path_end: self.paths.len() });
                self.objects.len() as u32 - 1
            });
            self.objects[number as usize].shared |= row.shared;
            self.chunks.extend(row.chunk.map(|chunk| (number, chunk)));
            let earlier = numbering.objects.get(row.id as usize).filter(|&&earlier| ![0, number].contains(&earlier));
            self.linked.extend(earlier.map(|&earlier| (earlier, number)));
            define(&mut numbering.objects, row.id, number)?;
        }
        Ok(())
    }
}

/// `rank 3`, or `python3 (4711)`.
pub fn label(process: &format::Process) -> String {
    let program = process.command.first().map_or("process", |word| h5shim_feed::record::leaf(word));
    process.rank.map_or_else(|| format!("{program} ({})", process.pid), |rank| format!("rank {rank}"))
}
