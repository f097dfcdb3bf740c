//! Follows handles as the program opens, renames and closes them.
//!
//! Names come from the program's own arguments. `H5Iget_name` would search the whole file for a handle that has
//! none, and hangs parallel HDF5 when one rank does so.

use crate::api::{DEFAULT, Id, Library, fetch_name};
use crate::hooks::{Context, Numbers, Text};
use crate::tables::{self, Creation, File, Handle, MemoryType, Path, TABLES, Tables, join, with_handle};
use crate::{capture, divert, mode, plugins, space, stream};
use h5shim_feed::call::Action;
use h5shim_feed::region::copied;
use std::ffi::CString;
use std::sync::Arc;

/// The most references whose targets' names are remembered.
const MOST_REFERENCES: usize = 1 << 14;

/// A file by the name that HDF5 has just opened it by.
#[inline]
pub fn new_file(given: &[u8], shared: bool) -> File {
    let folder = if given.starts_with(b"/") { Ok("/".into()) } else { std::env::current_dir() };
    let absolute = folder.map_or_else(|_| given.into(), |folder| join(folder.as_os_str().as_encoded_bytes(), given));
    File { name: h5shim_feed::text(&absolute).into(), given: Path::from_slice(given), absolute, shared, announced: 0 }
}

/// Whether the access properties name a driver other than the default, in an HDF5 that has MPI.
fn may_be_shared(library: &Library, fapl: Id) -> bool {
    let has_own_driver = || {
        let class = library.own(library.H5Pget_class(fapl))?;
        let default = library.own(library.H5Pcreate(class.1))?;
        Some(library.H5Pget_driver(fapl) != library.H5Pget_driver(default.1))
    };
    fapl != DEFAULT && library.is_parallel() && library.quietly(has_own_driver).unwrap_or(true)
}

pub fn file(c: &Context, name: Text, fapl: Id) {
    let mut file = new_file(name.bytes(), may_be_shared(c.library, fapl));
    if file.shared {
        mode::set(mode::SHARED, true);
    }
    stream::name_library(c.library);
    if c.hook.action == Action::Create {
        if mode::any(mode::SHARED) {
            TABLES.lock().attributes.retain(|place, _| place.file != file.name);
        }
        stream::file_created(&file);
        divert::file_created(&file);
    }
    file.announced = plugins::file_opened(&file);
    insert(c.library, c.result, Handle::new(Arc::new(file), Path::from_slice(b"/")));
}

/// A further id for the file of `id`, or one more reference to the id that it has.
pub fn file_again(c: &Context, id: Id) {
    if with_handle(c.library, c.result, |handle| handle.references += 1).is_none()
        && let Some(file) = with_handle(c.library, id, |handle| handle.file.clone())
    {
        insert(c.library, c.result, Handle::new(file, Path::from_slice(b"/")));
    }
}

#[inline]
fn insert(library: &Library, id: Id, handle: Handle) {
    let mut all = TABLES.lock();
    let tables = all.of(library);
    let stale = tables.insert(id, handle);
    let is_crowded = tables.handles.len() >= tables.sweep_at;
    drop(all);
    stale.into_iter().for_each(release);
    if is_crowded {
        sweep(library, |_| true);
    }
}

/// Drops the handles that HDF5 has closed without a call, as `H5F_CLOSE_STRONG` makes it do.
#[cold]
fn sweep(library: &Library, suspect: impl Fn(&Handle) -> bool) {
    let mut ids: Vec<(Id, u64)> = {
        let mut all = TABLES.lock();
        all.of(library)
            .handles
            .iter()
            .filter(|(_, handle)| suspect(handle))
            .map(|(&id, handle)| (id, handle.serial))
            .collect()
    };
    library.quietly(|| ids.retain(|&(id, _)| library.H5Iis_valid(id) == 0));
    ids.into_iter().for_each(|(id, serial)| update(library, id, serial, |_| 0));
    let mut all = TABLES.lock();
    let tables = all.of(library);
    tables.sweep_at = (4 * tables.handles.len()).max(1024);
}

/// A handle for `name` as seen from `at`.
#[inline]
pub fn child(library: &Library, at: Id, name: &[u8]) -> Option<Handle> {
    with_handle(library, at, |parent| {
        let mut handle = Handle::new(parent.file.clone(), join(&parent.path, name));
        handle.is_nameless = parent.is_nameless && !name.starts_with(b"/");
        if mode::any(mode::PLUGINS) {
            handle.given = name.into();
        }
        handle
    })
}

#[inline]
pub fn opened(c: &Context, at: Id, name: Text) {
    match child(c.library, at, name.bytes()) {
        Some(handle) => insert(c.library, c.result, handle),
        None => nameless(c, at, None),
    }
}

pub fn opened_nth(c: &Context, at: Id, group: Text, (index, order, n): (i32, i32, usize), lapl: Id) {
    let group_name = CString::new(group.bytes()).unwrap_or_default();
    // SAFETY: `fetch_name` passes a buffer and its size.
    let get = |name, size| unsafe {
        c.library.H5Lget_name_by_idx(at, (&group_name).into(), index, order, n as u64, name, size, lapl)
    };
    let name = c.library.quietly(|| fetch_name(get));
    match name.and_then(|name| child(c.library, at, &[group.bytes(), b"/", &name].concat())) {
        Some(handle) => insert(c.library, c.result, handle),
        None => nameless(c, at, None),
    }
}

/// The address that an object reference holds. Other kinds hold none.
pub fn address(kind: i32, reference: Numbers) -> Option<u64> {
    // SAFETY: HDF5 has just used the reference, which has at least eight bytes.
    (kind == 0 && reference.0 != 0).then(|| unsafe { (reference.0 as *const u64).read_unaligned() })
}

pub fn referred(c: &Context, at: Id, name: Text, address: Option<u64>) {
    if let Some((address, target)) = address.zip(child(c.library, at, name.bytes())) {
        remember_reference(c.library, &target.file, address, target.path);
    }
}

pub fn remember_reference(library: &Library, file: &File, address: u64, path: Path) {
    let mut all = TABLES.lock();
    let references = &mut all.of(library).references;
    if references.len() >= MOST_REFERENCES {
        references.clear();
    }
    references.insert((file.name.clone(), address), path);
}

/// A handle for an object that was not opened by name: one with the name that a reference to its address was made
/// by, or else with a made-up one.
pub fn nameless_handle(library: &Library, id: Id, at: Id, address: Option<u64>) -> Option<Handle> {
    let file = with_handle(library, at, |parent| parent.file.clone()).or_else(|| {
        // SAFETY: `fetch_name` passes a buffer and its size.
        let given = library.quietly(|| fetch_name(|name, size| unsafe { library.H5Fget_name(id, name, size) }))?;
        let open = TABLES
            .lock()
            .of(library)
            .handles
            .values()
            .find(|handle| *handle.file.given == *given)
            .map(|handle| handle.file.clone());
        Some(open.unwrap_or_else(|| Arc::new(new_file(&given, library.is_parallel()))))
    })?;
    let known =
        address.and_then(|address| TABLES.lock().of(library).references.get(&(file.name.clone(), address)).cloned());
    let made_up = || match address {
        Some(address) => format!("/(unnamed at {address:#x})").into_bytes(),
        None => format!("/(unnamed #{:#x})", tables::next_serial()).into_bytes(),
    };
    let mut handle = Handle::new(file, known.unwrap_or_else(|| made_up().into()));
    handle.is_nameless = true;
    Some(handle)
}

#[cold]
pub fn nameless(c: &Context, at: Id, address: Option<u64>) {
    adopt(c.library, c.result, at, address);
}

/// Tracks an id that came without a name.
pub fn adopt(library: &Library, id: Id, at: Id, address: Option<u64>) {
    if let Some(handle) = nameless_handle(library, id, at, address) {
        insert(library, id, handle);
    }
}

pub fn dataset(c: &Context, at: Id, name: Option<Text>, datatype: Id, dataspace: Id, dcpl: Id) {
    let named = name.and_then(|name| child(c.library, at, name.bytes()));
    let Some(mut handle) = named.or_else(|| nameless_handle(c.library, c.result, at, None)) else { return };
    handle.dataset.creation = Some(Creation { datatype, is_plain: dcpl == DEFAULT, epoch: stream::epoch() });
    if mode::any(mode::SPACES) {
        // What the arguments say spares the first write its questions.
        let (mut all, dataset) = (TABLES.lock(), &mut handle.dataset);
        let Tables { spaces, predefined, resizes, .. } = all.of(c.library);
        dataset.extent = spaces.get(&dataspace).map(|entry| (copied(entry.extent()), *resizes));
        dataset.chunk = (dcpl == DEFAULT).then_some(None);
        dataset.memory_type = predefined.get(&datatype).map(|layout| MemoryType {
            id: datatype,
            size: layout.size as u64,
            converts: false,
            is_predefined: true,
        });
    }
    divert::dataset_created(&handle);
    insert(c.library, c.result, handle);
}

/// Gives every handle at or below `from` the path `to` in its stead.
fn rename(library: &Library, file: &File, from: &[u8], to: &[u8], only: Option<Id>) {
    let mut renamed = Vec::new();
    let mut rename = |id: Id, handle: &mut Handle| {
        let rest = handle.path.strip_prefix(from).filter(|rest| matches!(rest, [] | [b'/', ..]));
        if let Some(rest) = rest.filter(|_| handle.file.name == file.name) {
            handle.path = [to, rest].concat().into();
            handle.named_in = (handle.named_in != 0 || handle.dataset.facts.is_some()).into();
            handle.is_nameless = false;
            handle.dataset.facts = None;
            renamed.push((id, std::mem::take(&mut handle.dataset.held)));
        }
    };
    match only {
        Some(id) => drop(with_handle(library, id, |handle| rename(id, handle))),
        None => TABLES.lock().of(library).handles.iter_mut().for_each(|(&id, handle)| rename(id, handle)),
    }
    for (id, held) in renamed {
        capture::release(library, id, held);
    }
}

/// `H5L_SAME_LOC` stands for the other location.
fn either(at: Id, other: Id) -> Id {
    if at == 0 { other } else { at }
}

pub fn linked(c: &Context, object: Id, at: Id, name: Text) {
    let Some(link) = child(c.library, either(at, object), name.bytes()) else { return };
    let nameless = with_handle(c.library, object, |handle| {
        handle.is_nameless.then(|| {
            handle.given.clone_from(&link.given);
            (handle.path.clone(), handle.dataset.creation.is_some())
        })
    });
    if let Some((from, is_dataset)) = nameless.flatten() {
        rename(c.library, &link.file, &from, &link.path, is_dataset.then_some(object));
    }
}

pub fn moved(c: &Context, at: Id, from: Text, to_at: Id, to: Text) {
    let ends =
        [(either(at, to_at), from), (either(to_at, at), to)].map(|(at, name)| child(c.library, at, name.bytes()));
    if let [Some(from), Some(to)] = ends {
        divert::moved(&from, &to);
        rename(c.library, &from.file, &from.path, &to.path, None);
    }
}

#[inline]
fn release(handle: Handle) {
    if handle.named_in != 0 || handle.dataset.facts.as_ref().is_some_and(|facts| facts.is_described()) {
        stream::forget(handle.serial);
    }
}

/// Sets a handle's reference count, and drops it at 0. HDF5 1.8 reuses ids at once, so a handle newer than `serial`
/// is another thread's, and stays.
#[inline]
fn update(library: &Library, id: Id, serial: u64, references: impl FnOnce(u32) -> u32) {
    let mut all = TABLES.lock();
    let std::collections::hash_map::Entry::Occupied(mut entry) = all.of(library).handles.entry(id) else { return };
    let handle = entry.get_mut();
    if handle.serial <= serial {
        handle.references = references(handle.references);
        if handle.references == 0 {
            let handle = entry.remove();
            drop(all);
            release(handle);
        }
    }
}

#[inline]
pub fn closed(c: &Context, id: Id) {
    update(c.library, id, c.serial, |references| references - 1);
}

pub fn file_closed(c: &Context, id: Id) {
    let file = with_handle(c.library, id, |handle| handle.file.clone()).filter(|file| file.announced != 0);
    closed(c, id);
    if let Some(file) = file.filter(|file| Arc::strong_count(file) > 1) {
        sweep(c.library, |handle| Arc::ptr_eq(&handle.file, &file));
    }
}

/// After `H5Iinc_ref` and `H5Idec_ref`, which return the new count.
pub fn counted(c: &Context, id: Id) {
    update(c.library, id, c.serial, |_| c.result as u32);
    if c.result == 0 && mode::any(mode::SPACES | mode::PLISTS) {
        space::forget(c, id);
    }
}

/// After `H5close`, ids start again.
pub fn closed_all(c: &Context) {
    let tables = std::mem::take(TABLES.lock().of(c.library));
    tables.handles.into_values().for_each(release);
}

/// Tracks an attribute's id.
pub fn attribute(c: &Context, handle: Handle) {
    insert(c.library, c.result, handle);
}
