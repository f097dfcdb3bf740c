//! One write: which cells it fills, and where its values can be had.

use super::cursor::Cursor;
use super::facts::Facts;
use super::transfer::{BLOCK, Chunk, Transfer};
use crate::api::{DEFAULT, Id, Library};
use crate::mode;
use crate::space::{self, Detail, Hyperslab, Space};
use crate::types::{Column, Layout};
use h5shim_feed::record::Caveats;
use h5shim_feed::{Dims, Region};
use smallvec::smallvec;
use std::sync::Arc;

/// Values that must outlast the program's buffer are copied up to this size, and read back from the file beyond it.
const WORTH_COPYING: usize = 1 << 20;
/// The most that is copied when it cannot be read back.
pub const MOST_COPIED: usize = 256 << 20;

/// Why a write's values are not captured.
pub type Reason = &'static str;

pub struct Write {
    /// The cells, in the dataset's extent.
    pub file: Space,
    /// The type of the values.
    pub layout: Arc<Layout>,
    pub caveats: Caveats,
    pub values: Values,
}

pub enum Values {
    /// At this address, in the selected cells, during the program's call.
    Program(usize, Space),
    Copied(Vec<u8>),
    /// To be read back through the program's handle.
    InFile,
}

const UNREADABLE: Reason = "its selection could not be read";

fn packed(cells: u64) -> Space {
    Space::all(smallvec![cells])
}

/// Zeros, unless there is no memory for them.
pub fn try_buffer(len: usize) -> Result<Vec<u8>, Reason> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(len).map_err(|_| "there was no memory for a copy")?;
    buffer.resize(len, 0);
    Ok(buffer)
}

impl Write {
    /// Describes a write before it is made. `None` if it selects nothing. Call it quietly.
    ///
    /// The box costs less than moving this much from hand to hand.
    #[inline]
    pub fn plan(library: &Library, facts: &Facts, transfer: &Transfer, dxpl: Id) -> Result<Option<Box<Write>>, Reason> {
        if facts.layout.columns.is_empty() {
            return Err("its values are not numbers");
        }
        let extent = space::extent_of(library, transfer.dataset).ok_or(UNREADABLE)?;
        let chunk =
            if transfer.datatype > 0 { None } else { transfer.chunk.or_else(|| transfer.old_chunk(library, dxpl)) };
        let (mut file, memory, layout) = match chunk {
            Some(chunk) => of_chunk(facts, &extent, chunk)?,
            None => {
                let file = transfer.file_space(library, dxpl, Detail::Cells).ok_or(UNREADABLE)?;
                let memory = match transfer.memory {
                    DEFAULT => file.clone(),
                    BLOCK => packed(file.count()),
                    id => space::describe(library, id, Detail::Cells).ok_or(UNREADABLE)?,
                };
                (file, memory, Layout::of(library, transfer.datatype).ok_or("its type could not be read")?)
            }
        };
        let count = file.count();
        if count == 0 {
            return Ok(None);
        }
        if file.extent.iter().ne(&extent) && file.is_valid() {
            file = file.applied_to(&extent, facts.chunk.is_some());
        }
        let is_addressable = h5shim_feed::region::cells(&memory.extent)
            .and_then(|cells| cells.checked_mul(layout.size as u64))
            .is_some();
        if count != memory.count() || !file.is_valid() || !memory.is_valid() || !is_addressable || transfer.buffer == 0
        {
            return Err(UNREADABLE);
        }
        // SAFETY: with no buffer, HDF5 gives only the length.
        let transforms =
            || dxpl != DEFAULT && unsafe { library.H5Pget_data_transform(dxpl, std::ptr::null_mut(), 0) } > 0;
        let caveats = Caveats {
            untransformed: mode::any(mode::TRANSFORMS) && transforms(),
            rounded: layout.columns.iter().any(Column::rounds) || facts.layout.columns.iter().any(Column::is_unusual),
            ..Caveats::default()
        };
        Ok(Some(Box::new(Write { file, layout, caveats, values: Values::Program(transfer.buffer, memory) })))
    }

    /// Each column that lands in the file, with its number among the dataset's. HDF5 pairs them by name.
    pub fn members<'a>(&'a self, facts: &'a Facts) -> impl Iterator<Item = (u32, &'a Column)> {
        // `==` on two empty strings hands `memcmp` pointers to nowhere, on which AVX-512 stalls for 200 ns.
        let number =
            |column: &Column| facts.layout.columns.iter().position(|own| own.name.bytes().eq(column.name.bytes()));
        self.layout.columns.iter().filter_map(move |column| Some((number(column)? as u32, column)))
    }

    /// Goes through one column's values, or with `None` whole cells. Values in the file have no cursor.
    #[inline]
    pub fn cursor(&self, column: Option<&Column>) -> Option<Cursor> {
        // SAFETY: the program has given HDF5 the same buffer and selection, and a copy holds every cell.
        unsafe {
            match &self.values {
                Values::Program(buffer, memory) => Some(Cursor::new(*buffer, memory, self.layout.size, column)),
                Values::Copied(cells) => {
                    Some(Cursor::new(cells.as_ptr() as usize, &packed(self.file.count()), self.layout.size, column))
                }
                Values::InFile => None,
            }
        }
    }

    /// Makes the values outlast the program's buffer, copying at most `room` bytes.
    pub fn keep(&mut self, facts: &Facts, room: usize) -> Result<(), Reason> {
        let len = self.file.count() as usize * self.layout.size;
        let is_plain =
            matches!(&facts.layout.columns[..], [only] if only.is_native() && only.dtype.size() == facts.layout.size);
        // Reading an MPI-IO file from one rank may hang. Plugins are promised the program's own type.
        let same_type = self.layout.columns.first().map(|column| column.dtype) == Some(facts.layout.columns[0].dtype);
        if is_plain
            && self.file.is_box()
            && !facts.file.shared
            && len > if same_type { room.min(WORTH_COPYING) } else { room }
        {
            (self.layout, self.caveats, self.values) = (facts.layout.clone(), Caveats::default(), Values::InFile);
        } else if let Some(mut cursor) = self.cursor(None) {
            let mut cells =
                try_buffer(if len <= room { len } else { return Err("it was too large to keep a copy of") })?;
            cursor.fill(&mut cells);
            self.values = Values::Copied(cells);
        }
        Ok(())
    }
}

/// The file's selection, the memory's and the type of a chunk that is written as it is stored.
fn of_chunk(facts: &Facts, extent: &Dims, chunk: Chunk) -> Result<(Space, Space, Arc<Layout>), Reason> {
    let shape = facts.chunk.clone().ok_or(UNREADABLE)?;
    let whole = Region { start: chunk.start.get(shape.len()).ok_or(UNREADABLE)?.into(), count: shape.clone() };
    if chunk.skipped_filters.trailing_ones() < facts.filters
        || chunk.bytes as u64 != whole.cells() * facts.layout.size as u64
    {
        return Err("it was a chunk that the program had compressed or filtered itself");
    }
    let is_inside = whole.start.iter().zip(extent).all(|(start, length)| start < length);
    let inside = is_inside.then(|| whole.intersect(&Region::whole(extent))).flatten().ok_or(UNREADABLE)?;
    Ok((Space::of_box(extent.clone(), &inside), Space::of_box(shape, &inside.within(&whole)), facts.layout.clone()))
}

/// Reads a box of a dataset of plain native values. Call it quietly.
pub fn read_back(library: &Library, dataset: Id, region: &Region, out: &mut [u8]) -> Result<(), Reason> {
    let mut read = || {
        let (datatype, file) =
            (library.own(library.H5Dget_type(dataset))?, library.own(library.H5Dget_space(dataset))?);
        Hyperslab::set(region).apply(library, file.1)?;
        assert_eq!(region.cells() * library.H5Tget_size(datatype.1) as u64, out.len() as u64);
        // SAFETY: `count` has the rank given, and `out` holds the box.
        unsafe {
            let memory = library.own(library.H5Screate_simple(
                region.count.len() as i32,
                region.count.as_ptr(),
                std::ptr::null(),
            ))?;
            (library.H5Dread(dataset, datatype.1, memory.1, file.1, DEFAULT, out.as_mut_ptr()) >= 0).then_some(())
        }
    };
    read().ok_or("it could not be read back")
}
