//! Reports each call: as a line on the `hdf5` channel, and as a [`Call`] to a hub that records.

use crate::api::{DEFAULT, Id, Library};
use crate::capture::{self, Transfer, Transfers};
use crate::hooks::{Context, Kind, Numbers, Text};
use crate::space::{self, Cells, Detail, Space};
use crate::tables::{Handle, MemoryType, TABLES, Tables, with_handle};
use crate::{mode, stream};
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

/// The id by which the hub knows a handle's object, and the record that names it if the hub has yet to get that.
#[inline]
fn naming(handle: &mut Handle) -> (u64, Option<Box<Record>>) {
    #[cold]
    fn name(handle: &Handle) -> Box<Record> {
        let chunk = handle.dataset.chunk.clone().flatten().map(|chunk| *chunk);
        Box::new(Record::Object { id: handle.serial, place: handle.place(), chunk, shared: handle.file.shared })
    }
    let epoch = stream::epoch();
    let is_new = mode::any(mode::CALLS) && std::mem::replace(&mut handle.named_in, epoch) != epoch;
    (handle.serial, is_new.then(|| name(handle)))
}

#[inline]
fn named((id, name): (u64, Option<Box<Record>>)) -> u64 {
    name.map(|record| stream::send(&record));
    id
}

/// The id by which the hub knows a handle's object, or 0.
fn object(library: &Library, id: Id) -> u64 {
    with_handle(library, id, naming).map_or(0, named)
}

/// Reports a call that moves no dataset's values.
#[inline]
pub fn observe(c: &Context) {
    #[inline(never)]
    fn apart(c: &Context) {
        observe_here(c);
    }
    if c.ticks.0 != 0 {
        apart(c);
    }
}

/// [`observe`] as part of a hook that is called often, where all that does not concern that hook falls away.
#[inline(always)]
pub fn observe_here(c: &Context) {
    if c.ticks.0 == 0 {
        return;
    }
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
    trace(c, call);
    if mode::any(mode::CALLS) {
        if !matches!(family, b'S' | b'P') {
            let opens = matches!(c.hook.action, Action::Create | Action::Open) && c.result >= 0;
            call.object = object(library, if opens { c.result } else { c.first_id() });
        }
        stream::send_call(call);
    }
}

/// Reports a read or write of datasets. `diverted` is its only write's.
#[inline(always)]
pub fn observe_transfers(c: &Context, transfers: &Transfers, dxpl: Id, diverted: bool) {
    match transfers {
        _ if c.ticks.0 == 0 => {}
        Transfers::One(transfer) => report_transfer(c, Some(transfer), dxpl, diverted, (0, 1)),
        &Transfers::Many(count, _) => report_transfers(c, transfers, dxpl, count),
    }
}

#[inline(never)]
fn report_transfers(c: &Context, transfers: &Transfers, dxpl: Id, count: usize) {
    let shares = if c.result < 0 { 1 } else { count };
    for n in 0..shares {
        let transfer = (c.result >= 0).then(|| transfers.get(n)).flatten();
        report_transfer(c, transfer.as_ref(), dxpl, false, (n as u64, shares as u64));
    }
}

/// The `n`th of a call's `count` transfers gets that share of its time.
#[inline(always)]
fn report_transfer(c: &Context, transfer: Option<&Transfer>, dxpl: Id, diverted: bool, (n, count): (u64, u64)) {
    let mut call = call_of(c);
    if count > 1 {
        call.duration /= count;
        call.start += n * call.duration;
    }
    match transfer {
        Some(transfer) if c.result >= 0 => measure(c.library, transfer, dxpl, &mut call),
        transfer => call.object = transfer.map_or(0, |transfer| object(c.library, transfer.dataset)),
    }
    call.flags |= if diverted { flags::DIVERTED } else { 0 };
    trace(c, call);
    if mode::any(mode::CALLS) {
        stream::send_call(call);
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

/// What the tables say of a transfer: its bytes, selection and flags, its object's naming, and whether its file is shared.
type Measures = ((u64, u8, u8), (u64, Option<Box<Record>>), bool);

/// One look at the tables does, from the second transfer through a handle on.
#[inline(always)]
fn look_up(library: &Library, transfer: &Transfer, space: Option<&Space>) -> Option<Measures> {
    let mut all = TABLES.lock();
    let Tables { handles, spaces, .. } = all.of(library);
    let (handle, space) =
        (handles.get_mut(&transfer.dataset)?, space.or_else(|| Some(spaces.get(&transfer.file)?.space()))?);
    let memory = handle.dataset.memory_type.filter(|memory| memory.id == transfer.datatype)?;
    let chunk = if transfer.file == DEFAULT { None } else { handle.dataset.chunk.as_ref()?.as_ref() };
    let converts = if memory.converts { flags::CONVERTS } else { 0 };
    let cuts = if chunk.is_some_and(|chunk| cuts_chunks(space, chunk)) { flags::CUTS_CHUNKS } else { 0 };
    Some((
        (space.count().saturating_mul(memory.size), space.kind(), converts | cuts),
        naming(handle),
        handle.file.shared,
    ))
}

#[inline(never)]
fn ask(library: &Library, transfer: &Transfer, dxpl: Id) -> Option<Measures> {
    learn(library, transfer);
    look_up(library, transfer, Some(&transfer.file_space(library, dxpl, Detail::Outline)?))
}

/// Fills in the object, bytes, selection and flags of a transfer that succeeded.
#[inline(always)]
fn measure(library: &Library, transfer: &Transfer, dxpl: Id, call: &mut Call) {
    if transfer.chunk.is_some() || transfer.datatype <= 0 {
        let bytes = transfer.chunk.map_or(0, |chunk| chunk.bytes as u64);
        *call = Call { object: object(library, transfer.dataset), bytes, selection: selection::BOX, ..*call };
        return;
    }
    let found = match look_up(library, transfer, None) {
        None => ask(library, transfer, dxpl),
        found => found,
    };
    let Some((measures, name, shared)) = found else { return call.object = object(library, transfer.dataset) };
    (call.bytes, call.selection, call.flags) = measures;
    call.object = named(name);
    if shared {
        let mut is_collective = 0;
        if dxpl != DEFAULT {
            library.quietly(|| library.H5Pget_dxpl_mpio(dxpl, &mut is_collective));
        }
        call.flags |= if is_collective == 1 { flags::COLLECTIVE } else { flags::INDEPENDENT };
    }
}

/// Asks HDF5 for what the handle lacks of the transfer's memory type and of its own chunks.
fn learn(library: &Library, transfer: &Transfer) -> Option<()> {
    let &Transfer { dataset, datatype: id, .. } = transfer;
    let (creation, has_type, has_chunk) = with_handle(library, dataset, |Handle { dataset, .. }| {
        (dataset.creation, dataset.memory_type.is_some_and(|memory| memory.id == id), dataset.chunk.is_some())
    })?;
    if !has_type {
        let differs = || library.own(library.H5Dget_type(dataset)).is_some_and(|own| library.H5Tequal(own.1, id) == 0);
        let converts = creation.is_none_or(|creation| creation.datatype != id) && differs();
        let memory = MemoryType { id, size: library.H5Tget_size(id) as u64, converts };
        with_handle(library, dataset, |handle| handle.dataset.memory_type = Some(memory));
    }
    if !has_chunk && transfer.file != DEFAULT {
        let ask = || capture::chunk_of(library, library.own(library.H5Dget_create_plist(dataset))?.1);
        let chunk = if creation.is_some_and(|creation| creation.is_plain) { None } else { library.quietly(ask) };
        with_handle(library, dataset, |handle| {
            // The hub is told the object's name again, now with its chunks.
            handle.named_in = handle.named_in.min(if chunk.is_some() { 1 } else { u64::MAX });
            handle.dataset.chunk = Some(chunk.map(Box::new));
        });
    }
    Some(())
}

#[inline(always)]
fn trace(c: &Context, call: Call) {
    #[cold]
    fn write(c: &Context, bytes: u64, selection: u8) {
        log!(trace, hdf5, "{}", line(c, bytes, selection));
    }
    if mode::any(mode::TRACE) {
        write(c, call.bytes, call.selection);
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

fn line(c: &Context, bytes: u64, selection: u8) -> String {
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
    if selection != 0 {
        let _ = write!(line, ", {bytes} bytes, selection {}", selection::NAMES[selection as usize]);
    }
    line
}
