//! The tables of open handles and dataspaces, one set for each copy of libhdf5. They have no fixed size.

use crate::api::{COPIES, Id, Library};
use crate::capture::{Facts, Held};
use crate::lock::Lock;
use crate::types::Layout;
use crate::{plugins, space};
use h5shim_feed::Dims;
use h5shim_feed::record::{Place, Value};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A name in a file, or of one. Most are short enough to need no allocation.
pub type Path = SmallVec<[u8; 32]>;

/// An open file. It is closed when the last handle in it is; drop it outside the lock, since plugins are told.
pub struct File {
    /// The name as the program gave it.
    pub given: Path,
    pub absolute: Path,
    /// `absolute` as text.
    pub name: Arc<str>,
    /// It may be open with MPI-IO, where a query that reads the file could hang the other ranks.
    pub shared: bool,
    /// Tells it apart for the plugins; 0 if they have not been told of it.
    pub announced: u64,
}

impl Drop for File {
    fn drop(&mut self) {
        if self.announced != 0 {
            plugins::file_closed(self.announced);
        }
    }
}

/// What is known of one id. An attribute has the path of its owner.
pub struct Handle {
    pub file: Arc<File>,
    pub path: Path,
    /// Unique in the process, and growing: the id by which the hub knows it.
    pub serial: u64,
    pub references: u32,
    /// The epoch of the stream in which the hub was told its name; 0 for never, and 1 for a name that is out of date.
    pub named_in: u64,
    /// The name as the program gave it, kept only for plugins.
    pub given: Vec<u8>,
    /// `path` is made up: the object was opened by address, or has no link yet.
    pub is_nameless: bool,
    /// How many cells an attribute has, once that is known.
    pub cells: Option<u64>,
    pub dataset: DatasetState,
}

/// What is known of a dataset's handle. Most of it is asked for at the first write that somebody wants.
#[derive(Default)]
pub struct DatasetState {
    pub creation: Option<Creation>,
    /// The extent, and the value of [`Tables::resizes`] when it was right.
    pub extent: Option<(Dims, u64)>,
    pub facts: Option<Arc<Facts>>,
    /// That of the last transfer that was observed.
    pub memory_type: Option<MemoryType>,
    pub chunk: Option<Option<Box<Dims>>>,
    /// Writes that wait for the dataset to get a name.
    pub held: Vec<Held>,
}

#[derive(Clone, Copy)]
pub struct MemoryType {
    pub id: Id,
    pub size: u64,
    /// It is not the type in the file.
    pub converts: bool,
    /// It is one of HDF5's own, which nobody can change or close.
    pub is_predefined: bool,
}

impl DatasetState {
    /// Its extent, unless that may have changed. `resizes` is [`Tables::resizes`].
    #[inline(always)]
    pub fn extent(&self, resizes: u64) -> Option<&[u64]> {
        self.extent.as_ref().filter(|known| known.1 == resizes).map(|known| &known.0[..])
    }
}

/// The arguments with which this handle's dataset was created.
#[derive(Clone, Copy)]
pub struct Creation {
    pub datatype: Id,
    /// It has the default creation properties: contiguous, and filled with zeros.
    pub is_plain: bool,
    /// The stream's epoch at the time.
    pub epoch: u64,
}

impl Handle {
    #[inline]
    pub fn new(file: Arc<File>, path: Path) -> Handle {
        let dataset = DatasetState::default();
        Handle {
            file,
            path,
            serial: 0,
            references: 1,
            named_in: 0,
            given: Vec::new(),
            is_nameless: false,
            cells: None,
            dataset,
        }
    }

    pub fn place(&self) -> Place {
        place(&self.file, &self.path)
    }
}

pub fn place(file: &File, path: &[u8]) -> Place {
    Place { file: file.name.clone(), path: h5shim_feed::text(path).into() }
}

/// The path of `name`, which may be absolute, as seen from the object at `parent`.
#[inline]
pub fn join(parent: &[u8], name: &[u8]) -> Path {
    let mut path = Path::new();
    if !name.starts_with(b"/") && parent != b"/" {
        path.extend_from_slice(parent);
    }
    for component in name.split(|&b| b == b'/').filter(|&component| !matches!(component, b"" | b".")) {
        path.push(b'/');
        path.extend_from_slice(component);
    }
    if path.is_empty() {
        path.push(b'/');
    }
    path
}

/// The tables of one copy of libhdf5.
pub struct Tables {
    pub handles: FxHashMap<Id, Handle>,
    pub spaces: FxHashMap<Id, space::Entry>,
    pub predefined: FxHashMap<Id, Arc<Layout>>,
    /// The selections that transfer property lists hold, as the calls that made them.
    pub plists: FxHashMap<Id, Vec<space::Hyperslab>>,
    /// The paths of the objects that references were made to, by file and address.
    pub references: FxHashMap<(Arc<str>, u64), Path>,
    /// Counts changes of extent. Another handle may be of the same dataset, so any change outdates every extent.
    pub resizes: u64,
    /// With this many handles, look for those that HDF5 has closed by itself.
    pub sweep_at: usize,
}

impl Tables {
    const fn new() -> Tables {
        Tables {
            handles: FxHashMap::with_hasher(FxBuildHasher),
            spaces: FxHashMap::with_hasher(FxBuildHasher),
            predefined: FxHashMap::with_hasher(FxBuildHasher),
            plists: FxHashMap::with_hasher(FxBuildHasher),
            references: FxHashMap::with_hasher(FxBuildHasher),
            resizes: 0,
            sweep_at: 1024,
        }
    }

    /// Returns the stale handle that had the same id, to be dropped outside the lock.
    #[must_use]
    #[inline]
    pub fn insert(&mut self, id: Id, mut handle: Handle) -> Option<Handle> {
        handle.serial = next_serial();
        self.handles.insert(id, handle)
    }
}

impl Default for Tables {
    fn default() -> Tables {
        Tables::new()
    }
}

/// Everything under the tables' lock.
pub struct All {
    copies: [Tables; COPIES],
    /// The attributes of objects in MPI-IO files, as they passed through `H5Awrite` and `H5Aread`.
    pub attributes: FxHashMap<Place, Vec<(String, Value)>>,
    /// The datasets that this process has created and a hub wants diverted.
    pub divertible: FxHashSet<Place>,
    /// Those of which a write has been diverted.
    pub diverted: FxHashSet<Place>,
}

pub static TABLES: Lock<All> = Lock::new(All {
    copies: [const { Tables::new() }; COPIES],
    attributes: FxHashMap::with_hasher(FxBuildHasher),
    divertible: FxHashSet::with_hasher(FxBuildHasher),
    diverted: FxHashSet::with_hasher(FxBuildHasher),
});

impl All {
    #[inline]
    pub fn of(&mut self, library: &Library) -> &mut Tables {
        &mut self.copies[library.place]
    }

    /// Dataspaces and extents are not followed while nobody listens, so what is known of them is then out of date.
    pub fn forget_shapes(&mut self) {
        for tables in &mut self.copies {
            tables.spaces.clear();
            tables.resizes += 1;
        }
    }
}

/// Runs `work` on a handle, under the lock.
#[inline(always)]
pub fn with_handle<T>(library: &Library, id: Id, work: impl FnOnce(&mut Handle) -> T) -> Option<T> {
    TABLES.lock().of(library).handles.get_mut(&id).map(work)
}

static SERIAL: AtomicU64 = AtomicU64::new(0);

/// The last serial number given out.
#[inline]
pub fn serial() -> u64 {
    SERIAL.load(Relaxed)
}

#[inline]
pub fn next_serial() -> u64 {
    SERIAL.fetch_add(1, Relaxed) + 1
}
