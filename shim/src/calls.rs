//! Reports each call: as a line on the `hdf5` channel, and as a [`Call`] to a hub that records.

use crate::api::{DEFAULT, Id, Library};
use crate::capture::{self, Transfer, Transfers};
use crate::hooks::{Context, Kind, Numbers, Text};
use crate::space::{self, Cells, Space};
use crate::tables::with_handle;
use crate::{mode, stream};
use h5shim_feed::Dims;
use h5shim_feed::call::{Action, Call, flags, selection};
use h5shim_feed::record::Record;
use std::cell::Cell;
use std::fmt::Write;

thread_local! {
    static THREAD: Cell<u32> = const { Cell::new(0) };
}

#[inline]
fn thread() -> u32 {
    if THREAD.get() == 0 {
        // SAFETY: the call cannot fail.
        THREAD.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    }
    THREAD.get()
}

/// In a forked child.
pub fn reset() {
    THREAD.set(0);
}

#[inline]
fn call_of(c: &Context) -> Call {
    let (start, end) = c.ticks;
    Call {
        start,
        duration: end.saturating_sub(start),
        result: c.result,
        thread: thread(),
        function: c.hook.index as u16,
        ..Call::default()
    }
}

/// The id by which the hub knows a handle's object, or 0.
#[inline]
fn object(library: &Library, id: Id) -> u64 {
    let epoch = stream::epoch();
    let found = with_handle(library, id, |handle| {
        let is_new = std::mem::replace(&mut handle.named_in, epoch) != epoch;
        let chunk = || handle.dataset.chunk.clone().flatten().map(|chunk| *chunk);
        (
            handle.serial,
            is_new.then(|| {
                Box::new(Record::Object {
                    id: handle.serial,
                    place: handle.place(),
                    chunk: chunk(),
                    shared: handle.file.shared,
                })
            }),
        )
    });
    let Some((serial, name)) = found else { return 0 };
    name.map(|record| stream::send(&record));
    serial
}

/// Reports a call that moves no dataset's values.
#[inline]
pub fn observe(c: &Context) {
    if c.ticks.0 != 0 {
        report(c);
    }
}

fn report(c: &Context) {
    let (library, mut call) = (c.library, call_of(c));
    let family = c.hook.name.as_bytes()[2];
    if family == b'A' && matches!(c.hook.action, Action::Read | Action::Write) && c.result >= 0 {
        let ids = c.hook.parameters.iter().zip(c.arguments).filter(|(parameter, _)| parameter.1 == Kind::Id);
        let datatype = ids.map(|(_, &word)| library.id(word)).nth(1).unwrap_or(0);
        let cells = library
            .own(library.H5Aget_space(c.first_id()))
            .map_or(0, |space| library.H5Sget_simple_extent_npoints(space.1));
        call.bytes = (cells * library.H5Tget_size(datatype)) as u64;
    }
    trace(c, &call);
    if mode::any(mode::CALLS) {
        if !matches!(family, b'S' | b'P') {
            let opens = matches!(c.hook.action, Action::Create | Action::Open) && c.result >= 0;
            call.object = object(library, if opens { c.result } else { c.first_id() });
        }
        stream::send_call(&call);
    }
}

/// Reports a read or write of datasets. `diverted` is its only write's.
#[inline]
pub fn observe_transfers(c: &Context, transfers: &Transfers, dxpl: Id, diverted: bool) {
    if c.ticks.0 == 0 {
        return;
    }
    let mut call = call_of(c);
    let count = if c.result >= 0 { transfers.count() } else { 1 };
    call.duration /= count.max(1) as u64;
    for n in 0..count {
        let transfer = if c.result >= 0 || !matches!(transfers, Transfers::Many(..)) { transfers.get(n) } else { None };
        if let Some(transfer) = transfer.filter(|_| c.result >= 0) {
            measure(c.library, &transfer, dxpl, &mut call);
            call.flags |= if diverted { flags::DIVERTED } else { 0 };
        }
        trace(c, &call);
        if mode::any(mode::CALLS) {
            call.object = transfer.map_or(0, |transfer| object(c.library, transfer.dataset));
            stream::send_call(&call);
        }
        call.start += call.duration;
    }
}

/// Whether a selection lies in several chunks and covers some only in part.
fn cuts_chunks(space: &Space, chunk: &[u64]) -> bool {
    let bounds = space.bounds();
    let axes = || {
        chunk
            .iter()
            .enumerate()
            .take(bounds.start.len())
            .map(|(axis, &size)| (bounds.start[axis], bounds.end(axis), size, space.extent[axis]))
    };
    !matches!(space.cells, Cells::None)
        && axes().any(|(start, end, size, _)| start / size != (end - 1) / size)
        && (!space.is_box()
            || axes().any(|(start, end, size, length)| start % size != 0 || (end % size != 0 && end != length)))
}

/// Fills in the bytes, selection and flags of a transfer that succeeded.
#[inline]
fn measure(library: &Library, transfer: &Transfer, dxpl: Id, call: &mut Call) {
    if transfer.chunk.is_some() || transfer.datatype <= 0 {
        (call.bytes, call.selection, call.flags) =
            (transfer.chunk.map_or(0, |chunk| chunk.bytes as u64), selection::BOX, 0);
        return;
    }
    let known = with_handle(library, transfer.dataset, |handle| {
        let state = &handle.dataset;
        let same_type = state.creation.is_some_and(|creation| creation.datatype == transfer.datatype).then_some(false);
        let converts = same_type.or(state.converts.filter(|last| last.0 == transfer.datatype).map(|last| last.1));
        let is_plain = transfer.file == DEFAULT || state.creation.is_some_and(|creation| creation.is_plain);
        (
            converts,
            if is_plain { Some(None) } else { state.chunk.as_ref().map(|chunk| chunk.as_deref().cloned()) },
            handle.file.shared,
        )
    });
    let (converts, chunk, shared) = known.unwrap_or((Some(false), Some(None), false));
    let converts = converts.unwrap_or_else(|| learn_conversion(library, transfer));
    let chunk = chunk.unwrap_or_else(|| learn_chunk(library, transfer.dataset));
    let look =
        |space: &Space| (space.count(), space.kind(), chunk.as_ref().is_some_and(|chunk| cuts_chunks(space, chunk)));
    let (cells, kind, cuts) = space::cached(library, transfer.file, look)
        .or_else(|| transfer.file_space(library, dxpl).as_ref().map(look))
        .unwrap_or_default();
    call.bytes = cells.saturating_mul(library.H5Tget_size(transfer.datatype) as u64);
    call.selection = kind;
    call.flags = if converts { flags::CONVERTS } else { 0 } | if cuts { flags::CUTS_CHUNKS } else { 0 };
    if shared {
        let mut is_collective = 0;
        if dxpl != DEFAULT {
            library.quietly(|| library.H5Pget_dxpl_mpio(dxpl, &mut is_collective));
        }
        call.flags |= if is_collective == 1 { flags::COLLECTIVE } else { flags::INDEPENDENT };
    }
}

#[cold]
fn learn_conversion(library: &Library, transfer: &Transfer) -> bool {
    let converts = library
        .own(library.H5Dget_type(transfer.dataset))
        .is_some_and(|own| library.H5Tequal(own.1, transfer.datatype) == 0);
    with_handle(library, transfer.dataset, |handle| handle.dataset.converts = Some((transfer.datatype, converts)));
    converts
}

#[cold]
fn learn_chunk(library: &Library, dataset: Id) -> Option<Dims> {
    let chunk = library.quietly(|| capture::chunk_of(library, library.own(library.H5Dget_create_plist(dataset))?.1));
    with_handle(library, dataset, |handle| {
        handle.dataset.chunk = Some(chunk.clone().map(Box::new));
        // The hub is told the object's name again, now with its chunks.
        handle.named_in = handle.named_in.min(if chunk.is_some() { 1 } else { u64::MAX });
    });
    chunk
}

#[inline]
fn trace(c: &Context, call: &Call) {
    if mode::any(mode::TRACE) {
        log!(trace, hdf5, "{}", line(c, call));
    }
}

/// The number of axes in the call's arrays, where HDF5 has accepted them and it is safe to ask.
fn rank(c: &Context) -> Option<usize> {
    let given =
        c.hook.parameters.iter().position(|parameter| parameter.0 == "rank").map(|at| c.arguments[at] as i32 as usize);
    let (library, id) = (c.library, c.first_id());
    match c.hook.name.as_bytes() {
        _ if c.result < 0 => None,
        _ if given.is_some() => given,
        b"H5Sselect_hyperslab" => Some(space::extents(library, id)?.0.len()),
        b"H5Dextend" | b"H5Dset_extent" | b"H5Dwrite_chunk" => Some(space::extent_of(library, id)?.len()),
        _ => None,
    }
}

fn line(c: &Context, call: &Call) -> String {
    let (rank, mut line) = (rank(c), format!("{}(", c.hook.name));
    let id = |id: Id| match with_handle(c.library, id, |handle| (handle.file.given.clone(), handle.path.clone())) {
        Some((file, path)) => format!("{id:#x} <{}:{}>", h5shim_feed::text(&file), h5shim_feed::text(&path)),
        None if id <= 0 => id.to_string(),
        None => format!("{id:#x}"),
    };
    for (n, (&(name, kind), &word)) in c.hook.parameters.iter().zip(c.arguments).enumerate() {
        let value = match (kind, rank) {
            (Kind::Id, _) => id(c.library.id(word)),
            (Kind::Int, _) => (word as i32).to_string(),
            (Kind::Size, _) => word.to_string(),
            _ if word == 0 => "NULL".into(),
            (Kind::Text, _) => format!("\"{}\"", h5shim_feed::text(Text(word).bytes())),
            (Kind::Numbers, Some(rank)) => {
                format!("{:?}", Numbers(word).get(rank).unwrap_or_default()).replace(&u64::MAX.to_string(), "unlimited")
            }
            _ => format!("{word:#x}"),
        };
        let _ = write!(line, "{}{name}={value}", if n > 0 { ", " } else { "" });
    }
    let _ = write!(line, ") = {}", if c.hook.returns == Kind::Id { id(c.result) } else { c.result.to_string() });
    if call.selection != 0 {
        let _ = write!(line, ", {} bytes, selection {}", call.bytes, selection::NAMES[call.selection as usize]);
    }
    line
}
