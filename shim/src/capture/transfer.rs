//! The arguments of the calls that read and write datasets, in one form.

use crate::api::{DEFAULT, Id, Library};
use crate::hooks::Numbers;
use crate::space::{self, Detail, Space};

/// `H5S_BLOCK`: the memory is one packed array.
pub const BLOCK: Id = 1;
/// `H5S_PLIST`: the file's selection is in the transfer property list.
const PLIST: Id = 2;

/// The arguments of `H5Dwrite_chunk`.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub start: Numbers,
    /// A bit for each filter that the bytes have not been through.
    pub skipped_filters: u32,
    pub bytes: usize,
}

/// A read or write of one dataset.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub dataset: Id,
    pub datatype: Id,
    pub memory: Id,
    pub file: Id,
    pub buffer: usize,
    pub chunk: Option<Chunk>,
}

/// Those of one call.
pub enum Transfers {
    One(Transfer),
    /// How many, and the arrays of datasets, types, memory spaces, file spaces and buffers.
    Many(usize, [Numbers; 5]),
}

impl Transfers {
    #[inline]
    pub fn one(dataset: Id, datatype: Id, memory: Id, file: Id, buffer: usize) -> Transfers {
        Transfers::One(Transfer { dataset, datatype, memory, file, buffer, chunk: None })
    }

    pub fn chunk(dataset: Id, chunk: Chunk, buffer: usize) -> Transfers {
        Transfers::One(Transfer { dataset, datatype: 0, memory: DEFAULT, file: DEFAULT, buffer, chunk: Some(chunk) })
    }

    #[inline]
    pub fn count(&self) -> usize {
        if let Transfers::Many(count, _) = self { *count } else { 1 }
    }

    /// `None` if an array is null.
    #[inline]
    pub fn get(&self, n: usize) -> Option<Transfer> {
        match self {
            Transfers::One(transfer) => Some(*transfer),
            Transfers::Many(count, arrays) => {
                let at = |array: usize| Some(arrays[array].get(*count)?[n] as Id);
                Some(Transfer {
                    dataset: at(0)?,
                    datatype: at(1)?,
                    memory: at(2)?,
                    file: at(3)?,
                    buffer: at(4)? as usize,
                    chunk: None,
                })
            }
        }
    }
}

impl Transfer {
    /// What it selects in the file.
    #[inline]
    pub fn file_space(&self, library: &Library, dxpl: Id, detail: Detail) -> Option<Space> {
        match self.file {
            DEFAULT => space::extent_of(library, self.dataset).map(Space::all),
            PLIST => space::in_plist(library, dxpl, self.dataset),
            id => space::describe(library, id, detail),
        }
    }

    /// Before 1.10.3, a chunk is written by an `H5Dwrite` with no valid type and with these properties.
    pub fn old_chunk(&self, library: &Library, dxpl: Id) -> Option<Chunk> {
        let property = |name: &std::ffi::CStr| {
            let mut value = 0;
            // SAFETY: none of the four has more than eight bytes.
            (unsafe { library.H5Pget(dxpl, name.into(), &mut value) } >= 0).then_some(value as usize)
        };
        (self.datatype <= 0 && property(c"direct_chunk_flag")? != 0).then_some(Chunk {
            start: Numbers(property(c"direct_chunk_offset")?),
            skipped_filters: property(c"direct_chunk_filters")? as u32,
            bytes: property(c"direct_chunk_datasize")?,
        })
    }
}
