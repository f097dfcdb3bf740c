//! What a read or write of a dataset moved: from the tables, and what they lack from HDF5.

use super::names::{self, Naming};
use crate::api::{DEFAULT, Id, Library};
use crate::capture::{self, Transfer};
use crate::space::{self, Detail, Outline, Space};
use crate::tables::{Handle, MemoryType, TABLES, Tables, with_handle};
use crate::types::Layout;
use h5shim_feed::Dims;
use h5shim_feed::call::{Call, flags, selection};

/// Fills in the object, bytes, selection and flags of a transfer that succeeded.
#[inline(always)]
pub fn measure(library: &Library, transfer: &Transfer, dxpl: Id, call: &mut Call) {
    let found = if transfer.chunk.is_none() { look_up(library, transfer) } else { None };
    let Measures { bytes, selection, flags, object, is_shared } = match found {
        Some(found) => found,
        // A copy, so that the hook need not keep the original in memory.
        None => ask(library, &{ *transfer }, dxpl),
    };
    (call.bytes, call.selection, call.flags) = (bytes, selection, flags);
    call.object = object.send(library, transfer.dataset);
    if is_shared {
        call.flags |= way_of_sharing(library, dxpl);
    }
}

#[derive(Default)]
struct Measures {
    bytes: u64,
    selection: u8,
    flags: u8,
    object: Naming,
    is_shared: bool,
}

impl Measures {
    /// `space` is needed only if the dataset has chunks.
    #[inline(always)]
    fn of(handle: &Handle, memory: MemoryType, outline: Outline, space: Option<&Space>) -> Option<Measures> {
        let cuts = match &handle.dataset.chunk {
            _ if !outline.may_cut() => false,
            Some(Some(chunk)) => cuts_chunks(space?, chunk),
            Some(None) => false,
            None => return None,
        };
        Some(Measures {
            bytes: outline.count.saturating_mul(memory.size),
            selection: outline.kind,
            flags: if memory.converts { flags::CONVERTS } else { 0 } | if cuts { flags::CUTS_CHUNKS } else { 0 },
            object: Naming::of(handle),
            is_shared: handle.file.shared,
        })
    }
}

/// One look at the tables does, from the second transfer through a handle on.
#[inline(always)]
fn look_up(library: &Library, transfer: &Transfer) -> Option<Measures> {
    let mut all = TABLES.lock();
    let Tables { handles, spaces, resizes, .. } = all.of(library);
    let handle = handles.get(&transfer.dataset)?;
    let memory = handle.dataset.memory_type.filter(|memory| memory.id == transfer.datatype)?;
    let (outline, space) = match transfer.file {
        DEFAULT => (Outline::whole(handle.dataset.extent(*resizes).filter(|_| library.was_known())?), None),
        id => spaces.get(&id).map(|entry| (entry.outline(), entry.space()))?,
    };
    let measures = Measures::of(handle, memory, outline, space);
    drop(all);
    measures.filter(|_| memory.is_predefined || is_unchanged(library, memory.id, memory.size))
}

/// The program may resize a type of its own between transfers, and HDF5 1.8 gives a closed type's id to the next.
#[inline(never)]
fn is_unchanged(library: &Library, datatype: Id, size: u64) -> bool {
    !library.reuses_ids() && library.H5Tget_size(datatype) as u64 == size
}

#[inline(never)]
fn ask(library: &Library, transfer: &Transfer, dxpl: Id) -> Measures {
    let unmeasured = || Measures { object: names::of(library, transfer.dataset), ..Measures::default() };
    if transfer.chunk.is_some() || transfer.datatype <= 0 {
        let bytes = transfer.chunk.map_or(0, |chunk| chunk.bytes as u64);
        return Measures { bytes, selection: selection::BOX, ..unmeasured() };
    }
    learn(library, transfer, dxpl).unwrap_or_else(unmeasured)
}

/// Asks HDF5 for what the handle lacks of the transfer's memory type and of its own chunks.
#[inline]
fn learn(library: &Library, transfer: &Transfer, dxpl: Id) -> Option<Measures> {
    let &Transfer { dataset, datatype: id, .. } = transfer;
    let (creation, memory, has_chunk) = with_handle(library, dataset, |Handle { dataset, .. }| {
        (dataset.creation, dataset.memory_type, dataset.chunk.is_some())
    })?;
    let is_right =
        |memory: &MemoryType| memory.id == id && (memory.is_predefined || is_unchanged(library, id, memory.size));
    let memory = memory.filter(is_right).unwrap_or_else(|| {
        let predefined = Layout::predefined(library, id).map(|layout| layout.size as u64);
        let is_as_created = predefined.is_some() && creation.is_some_and(|creation| creation.datatype == id);
        let differs = || library.own(library.H5Dget_type(dataset)).is_some_and(|own| library.H5Tequal(own.1, id) == 0);
        let size = predefined.unwrap_or_else(|| library.H5Tget_size(id) as u64);
        MemoryType { id, size, converts: !is_as_created && differs(), is_predefined: predefined.is_some() }
    });
    let (outline, space) = match transfer.file {
        DEFAULT => (Outline::whole(&space::extent_of(library, dataset)?), None),
        _ => transfer.file_space(library, dxpl, Detail::Outline).map(|space| (space.outline(), Some(space)))?,
    };
    let chunk = (!has_chunk && outline.may_cut()).then(|| library.quietly(|| chunk(library, dataset)));
    with_handle(library, dataset, |handle| {
        handle.dataset.memory_type = Some(memory);
        if let Some(chunk) = chunk {
            // The hub is told the object's name again, now with its chunks.
            handle.named_in = handle.named_in.min(if chunk.is_some() { 1 } else { u64::MAX });
            handle.dataset.chunk = Some(chunk);
        }
        Measures::of(handle, memory, outline, space.as_ref())
    })?
}

/// Only a contiguous dataset has an offset. That is far quicker to ask for than the creation properties.
fn chunk(library: &Library, dataset: Id) -> Option<Box<Dims>> {
    (library.H5Dget_offset(dataset) == -1).then_some(())?;
    capture::chunk_of(library, library.own(library.H5Dget_create_plist(dataset))?.1).map(Box::new)
}

/// Whether a selection lies in several chunks and covers some only in part.
#[inline(never)]
fn cuts_chunks(space: &Space, chunk: &[u64]) -> bool {
    let bounds = space.bounds();
    let axes = || {
        chunk
            .iter()
            .enumerate()
            .take(bounds.start.len())
            .map(|(axis, &size)| (bounds.start[axis], bounds.end(axis), size, space.extent[axis]))
    };
    axes().any(|(start, end, size, _)| start / size != (end - 1) / size)
        && (!space.is_box()
            || axes().any(|(start, end, size, length)| start % size != 0 || (end % size != 0 && end != length)))
}

/// The flag for a transfer in a file that is open with MPI-IO.
#[inline(never)]
fn way_of_sharing(library: &Library, dxpl: Id) -> u8 {
    let mut is_collective = 0;
    if dxpl != DEFAULT {
        library.quietly(|| library.H5Pget_dxpl_mpio(dxpl, &mut is_collective));
    }
    if is_collective == 1 { flags::COLLECTIVE } else { flags::INDEPENDENT }
}
