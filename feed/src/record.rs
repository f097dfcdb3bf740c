//! What a writer tells the hub. Records are encoded with postcard.

use crate::call::Function;
use crate::{DType, Dims, Region, Selection};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// One message from a writer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// Comes first.
    Hello(Box<Process>),
    /// A copy of libhdf5 is in use.
    Library {
        version: [u32; 3],
        parallel: bool,
    },
    /// A file was created, so whatever it held is gone.
    Created {
        file: Arc<str>,
        shared: bool,
    },
    /// Names the object that later calls refer to by `id`. `chunk` is a chunked dataset's chunk shape.
    Object {
        id: u64,
        place: Place,
        chunk: Option<Dims>,
        shared: bool,
    },
    /// Describes the dataset that later blocks refer to by `id`.
    Dataset {
        id: u64,
        dataset: Box<Dataset>,
    },
    /// Nothing will refer to `id` again.
    Forget {
        id: u64,
    },
    /// Values follow.
    Block(Block),
    Attribute {
        place: Place,
        name: String,
        value: Value,
    },
    AttributeRenamed {
        place: Place,
        from: String,
        to: String,
    },
    /// The values of a dimension scale, which may have been written before the hub came.
    Scale {
        place: Place,
        values: Vec<f64>,
    },
    /// A write whose values cannot be sent.
    Skipped {
        place: Place,
        reason: String,
    },
    /// A dataset was written that nobody asked for.
    Unwanted {
        place: Place,
    },
}

/// A process that writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// The same in all processes of one job on this machine.
    pub job: String,
    pub rank: Option<u32>,
    /// How many ranks the job has on all machines.
    pub ranks: Option<u32>,
    pub command: Vec<String>,
    /// The working folder at the start.
    pub folder: String,
    /// What the `function` of a call means.
    pub functions: Vec<Function>,
}

/// An object in a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// The file's absolute path.
    pub file: Arc<str>,
    /// The object's path from the file's root.
    pub path: Arc<str>,
}

/// What stays the same from one write of a dataset to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    pub place: Place,
    /// The numeric members of a compound or array type; otherwise one, with an empty name.
    pub members: Vec<Member>,
    /// The largest extent; `u64::MAX` on an unlimited axis.
    pub max: Dims,
    /// Several ranks may have the file open at once.
    pub shared: bool,
    /// The hub has seen every write through this handle since the dataset's creation.
    pub from_start: bool,
    /// Nobody asked for it, but it holds the times of other datasets.
    pub times_only: bool,
}

/// One number in each cell of a dataset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// The type in the file.
    pub dtype: DType,
    /// The bytes of what an unwritten cell reads as.
    pub fill: [u8; 16],
}

/// One write, or one piece of a large write. Its values are packed, in native byte order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub dataset: u64,
    pub member: u32,
    /// The type in the program's memory.
    pub dtype: DType,
    /// The dataset's extent at the time.
    pub extent: Dims,
    /// The box around the whole write.
    pub bounds: Region,
    /// The cells of this piece.
    pub selection: Selection,
    /// This is the write's first piece.
    pub first: bool,
    /// This is its last.
    pub last: bool,
    pub caveats: Caveats,
}

/// The ways in which a block's values differ from what the file holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caveats {
    /// HDF5 applied a data transform on the way to the file.
    pub untransformed: bool,
    /// The values had, or the file has, a type that NumPy lacks, such as `long double`.
    pub rounded: bool,
    /// The values did not go to the file.
    pub diverted: bool,
    /// Of a frame too large to keep: cells were written twice, and its statistics count both values.
    pub overlapped: bool,
    /// Of a replay that seeks: the block came before the start, and may lack its values. It names fields and counts
    /// steps as ever, but no sink or alert sees a frame that it is part of.
    #[serde(skip)]
    pub skimmed: bool,
}

impl Caveats {
    /// Those of both.
    pub fn and(self, other: Caveats) -> Caveats {
        Caveats {
            untransformed: self.untransformed | other.untransformed,
            rounded: self.rounded | other.rounded,
            diverted: self.diverted | other.diverted,
            overlapped: self.overlapped | other.overlapped,
            skimmed: self.skimmed | other.skimmed,
        }
    }
}

/// The value of an attribute. A scalar is a list of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Text(Vec<String>),
    Integers(Vec<i128>),
    Floats(Vec<f64>),
    /// The paths that references point to, such as the dimension scale of each axis.
    Paths(Vec<Option<String>>),
}

impl Value {
    /// The number at `index`.
    pub fn number(&self, index: usize) -> Option<f64> {
        match self {
            Value::Integers(values) => values.get(index).map(|&n| n as f64),
            Value::Floats(values) => values.get(index).copied(),
            _ => None,
        }
    }

    /// The text at `index`.
    pub fn text(&self, index: usize) -> Option<&str> {
        match self {
            Value::Text(values) => values.get(index).map(String::as_str),
            _ => None,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Value::Text(values) => values.len(),
            Value::Integers(values) => values.len(),
            Value::Floats(values) => values.len(),
            Value::Paths(values) => values.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Whether a dataset or attribute of this name holds the simulation's time.
pub fn is_time(name: &str) -> bool {
    ["t", "time", "times", "sim_time"].iter().any(|time| name.eq_ignore_ascii_case(time))
}

/// The last component of a path.
pub fn leaf(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
