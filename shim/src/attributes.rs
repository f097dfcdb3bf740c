//! Attributes and dimension scales, which give frames their time, geometry and masks.
//!
//! The hub gets each as it is written. Those from before it came are read through the program's handle when it first
//! wants a dataset; in an MPI-IO file, where that can hang, they are kept as they pass instead.

use crate::api::{DEFAULT, Id, Library, fetch_name};
use crate::hooks::{Context, Text};
use crate::tables::{self, File, TABLES, join, with_handle};
use crate::types::{Layout, class};
use crate::{mode, space, stream, track};
use h5shim_feed::DType;
use h5shim_feed::call::Action;
use h5shim_feed::record::{Place, Record, Value};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::Arc;

/// The most bytes of one attribute, and the most values of one scale.
const LARGEST: usize = 1 << 16;
/// The most attributes of an object, or links of a group, that are read.
const MOST: usize = 256;
/// The most objects in MPI-IO files whose attributes are kept.
const MOST_KEPT: usize = 2048;

/// `space` is the dataspace that it was created with.
pub fn opened(c: &Context, at: Id, owner: Text, space: Option<Id>) {
    let wanted = |handle: &tables::Handle| handle.file.shared || mode::any(mode::STREAM | mode::OBSERVE);
    if let Some(mut handle) = track::child(c.library, at, owner.bytes()).filter(wanted) {
        handle.cells = space.and_then(|space| cells(c.library, space));
        track::attribute(c, handle);
    }
}

fn cells(library: &Library, space: Id) -> Option<u64> {
    library.H5Sget_simple_extent_npoints(space).try_into().ok()
}

fn size_of_cells(library: &Library, cells: u64, datatype: Id) -> Option<u64> {
    cells.checked_mul(library.H5Tget_size(datatype).try_into().ok()?)
}

/// The bytes of an attribute in a type. Asking for its dataspace makes a copy, which costs a tenth of creating it.
pub fn size(library: &Library, attribute: Id, datatype: Id) -> Option<u64> {
    // A close goes unseen while nobody listens, so where ids come again the handle may be another attribute's.
    let known = with_handle(library, attribute, |handle| handle.cells).flatten().filter(|_| !library.reuses_ids());
    let cells = known.or_else(|| {
        let cells = cells(library, library.own(library.H5Aget_space(attribute))?.1);
        with_handle(library, attribute, |handle| handle.cells = cells);
        cells
    })?;
    size_of_cells(library, cells, datatype)
}

/// After `H5Awrite` and `H5Aread`.
pub fn passed(c: &Context, attribute: Id, datatype: Id, buffer: usize) {
    let library = c.library;
    let Some((file, path)) = with_handle(library, attribute, |handle| (handle.file.clone(), handle.path.clone()))
    else {
        return;
    };
    if !file.shared && (c.hook.action == Action::Read || !mode::any(mode::STREAM)) {
        return;
    }
    library.quietly(|| {
        // SAFETY: `fetch_name` passes a buffer and its size.
        let name = fetch_name(|name, size| unsafe { library.H5Aget_name(attribute, size, name) })?;
        let len = worth_reading(size(library, attribute, datatype)?)?;
        // SAFETY: HDF5 has just read or filled these bytes.
        let bytes = unsafe { std::slice::from_raw_parts(buffer as *const u8, len) };
        let owner = Owner { library, at: attribute, file: &file, path: &path };
        let (place, name, value) = (owner.place(), h5shim_feed::text(&name), owner.decode(datatype, bytes)?);
        if file.shared {
            keep(&place, |kept| {
                kept.retain(|(known, _)| *known != name);
                kept.extend((kept.len() < MOST).then(|| (name.clone(), value.clone())));
            });
        }
        owner.send(name, value, false);
        Some(())
    });
}

/// h5py writes an attribute under a temporary name, and then renames it.
pub fn renamed(c: &Context, at: Id, owner: Text, from: Text, to: Text) {
    let Some(owner) = track::child(c.library, at, owner.bytes()) else { return };
    let (place, from, to) = (owner.place(), h5shim_feed::text(from.bytes()), h5shim_feed::text(to.bytes()));
    if owner.file.shared {
        keep(&place, |kept| {
            kept.retain(|(name, _)| *name != to);
            kept.iter_mut().filter(|(name, _)| *name == from).for_each(|(name, _)| name.clone_from(&to));
        });
    }
    stream::send(&Record::AttributeRenamed { place, from, to });
}

fn keep(place: &Place, change: impl FnOnce(&mut Vec<(String, Value)>)) {
    let mut all = TABLES.lock();
    if all.attributes.len() >= MOST_KEPT {
        // Most will be of steps long past.
        all.attributes.retain(|kept, _| kept.file == place.file && !kept.path.contains(|c: char| c.is_ascii_digit()));
    }
    if all.attributes.len() < MOST_KEPT {
        change(all.attributes.entry(place.clone()).or_default());
    }
}

fn worth_reading(len: u64) -> Option<usize> {
    usize::try_from(len).ok().filter(|len| (1..=LARGEST).contains(len))
}

/// An object in a file, with any id in that file to reach it from.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub library: &'a Library,
    pub at: Id,
    pub file: &'a Arc<File>,
    pub path: &'a [u8],
}

impl Owner<'_> {
    fn place(&self) -> Place {
        tables::place(self.file, self.path)
    }

    /// Gives the hub the attributes that it has not seen, of a dataset and the groups above it. Call it quietly.
    pub fn send_with_ancestors(&self, is_new: bool) {
        let ends = self.path.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(at, _)| at.max(1));
        for end in ends.chain((!is_new).then_some(self.path.len())) {
            Owner { path: &self.path[..end], ..*self }.send_all();
        }
    }

    /// Returns whether the hub did not have them.
    fn send_all(&self) -> bool {
        let place = self.place();
        if stream::with(|connection| Ok(connection.mark_known(&place))) != Some(false) {
            return false;
        }
        let kept = self.file.shared.then(|| TABLES.lock().attributes.get(&place).cloned().unwrap_or_default());
        for (name, value) in kept.or_else(|| self.read_all()).unwrap_or_default() {
            self.send(name, value, true);
        }
        true
    }

    /// With a list of dimension scales go the scales that the hub has missed or has not asked for.
    fn send(&self, name: String, value: Value, is_old: bool) {
        if let Value::Paths(scales) = &value
            && mode::any(mode::STREAM)
        {
            for scale in scales.iter().flatten().map(|path| Owner { path: path.as_bytes(), ..*self }) {
                let place = scale.place();
                let is_unwanted = || stream::with(|connection| Ok(!connection.demand.wants(&place))) == Some(true);
                if ((is_old && scale.send_all()) || (!is_old && is_unwanted()))
                    && !self.file.shared
                    && let Some(values) = scale.read_scale()
                {
                    stream::send(&Record::Scale { place, values });
                }
            }
        }
        stream::send(&Record::Attribute { place: self.place(), name, value });
    }

    fn read_all(&self) -> Option<Vec<(String, Value)>> {
        unsafe extern "C" fn collect(_: Id, name: *const c_char, _: *const c_void, names: *mut c_void) -> c_int {
            // SAFETY: HDF5 passes a C string, and the vector below.
            let (name, names) = unsafe { (CStr::from_ptr(name), &mut *names.cast::<Vec<CString>>()) };
            names.push(name.into());
            (names.len() >= MOST).into()
        }
        let (library, path, mut names) = (self.library, CString::new(self.path).ok()?, Vec::<CString>::new());
        // SAFETY: the callback gets the vector that it expects. 0 and 2 are the index by name, in its own order.
        unsafe {
            library.H5Aiterate_by_name(self.at, (&path).into(), 0, 2, None, collect, (&raw mut names).cast(), DEFAULT)
        };
        let read = |name: &CString| {
            let attribute =
                library.own(library.H5Aopen_by_name(self.at, (&path).into(), name.into(), DEFAULT, DEFAULT))?;
            let (datatype, space) =
                (library.own(library.H5Aget_type(attribute.1))?, library.own(library.H5Aget_space(attribute.1))?);
            let len = size_of_cells(library, cells(library, space.1)?, datatype.1)?;
            let mut bytes = vec![0; worth_reading(len)?];
            // SAFETY: the buffer holds the attribute in its own type, and what HDF5 allocates for it is given back once.
            unsafe {
                (library.H5Aread(attribute.1, datatype.1, bytes.as_mut_ptr()) >= 0).then_some(())?;
                let value = self.decode(datatype.1, &bytes);
                if library.H5Treclaim(datatype.1, space.1, DEFAULT, bytes.as_mut_ptr()) < 0 {
                    library.H5Dvlen_reclaim(datatype.1, space.1, DEFAULT, bytes.as_mut_ptr());
                }
                Some((h5shim_feed::text(name.to_bytes()), value?))
            }
        };
        Some(names.iter().filter(|name| name.to_bytes() != b"REFERENCE_LIST").filter_map(read).collect())
    }

    fn read_scale(&self) -> Option<Vec<f64>> {
        let library = self.library;
        let scale = library.own(library.H5Dopen2(self.at, (&CString::new(self.path).ok()?).into(), DEFAULT))?;
        let (extent, _) = space::extents(library, library.own(library.H5Dget_space(scale.1))?.1)?;
        let datatype = library.own(library.H5Dget_type(scale.1))?;
        let layout = Layout::of(library, datatype.1).filter(|layout| layout.columns.len() == 1 && !layout.has_more)?;
        let &[len @ 1..=0x10000] = &extent[..] else { return None };
        let mut bytes = vec![0; len as usize * layout.size];
        // SAFETY: the buffer holds the whole dataset in its own type.
        (unsafe { library.H5Dread(scale.1, datatype.1, DEFAULT, DEFAULT, DEFAULT, bytes.as_mut_ptr()) } >= 0)
            .then_some(())?;
        let values = numbers(&layout, &bytes)?;
        (0..values.len()).map(|n| values.number(n)).collect()
    }

    /// The value in a buffer that HDF5 has just read or filled, so that the pointers in it are good.
    fn decode(&self, datatype: Id, bytes: &[u8]) -> Option<Value> {
        let library = self.library;
        let cells = bytes.chunks_exact(usize::try_from(library.H5Tget_size(datatype)).ok().filter(|&size| size > 0)?);
        let word = |bytes: &[u8]| Some(usize::from_ne_bytes(*bytes.first_chunk()?));
        let text =
            |bytes: &[u8]| h5shim_feed::text(bytes.split(|&b| b == 0).next().unwrap_or_default().trim_ascii_end());
        match library.H5Tget_class(datatype) {
            class::STRING if library.H5Tis_variable_str(datatype) > 0 => {
                let texts: Vec<String> = cells.filter_map(word).map(|address| text(Text(address).bytes())).collect();
                (texts.iter().map(String::len).sum::<usize>() <= LARGEST).then_some(Value::Text(texts))
            }
            class::STRING => Some(Value::Text(cells.map(text).collect())),
            class::VLEN => {
                let base = library.own(library.H5Tget_super(datatype))?;
                (library.H5Tget_class(base.1) == class::REFERENCE).then_some(())?;
                // Each cell is a length and a pointer; the first reference of each is enough.
                let first = |cell: &[u8]| {
                    track::address(0, crate::hooks::Numbers(word(&cell[8..]).filter(|_| word(cell) > Some(0))?))
                };
                Some(Value::Paths(cells.map(|cell| self.path_at(first(cell)?)).collect()))
            }
            _ => numbers(&*Layout::of(library, datatype)?, bytes),
        }
    }

    /// The path of the object at an address. If no reference to it was made here, it is looked for in the groups
    /// above this object, where scales are kept.
    fn path_at(&self, address: u64) -> Option<String> {
        let library = self.library;
        let known = || {
            TABLES
                .lock()
                .of(library)
                .references
                .get(&(self.file.name.clone(), address))
                .map(|path| h5shim_feed::text(path))
        };
        let groups = self.path.iter().enumerate().rev().filter(|(_, byte)| **byte == b'/' && !self.file.shared);
        known().or_else(|| {
            groups.map(|(at, _)| &self.path[..at.max(1)]).find_map(|group| {
                self.learn_addresses(group);
                known()
            })
        })
    }

    fn learn_addresses(&self, group: &[u8]) -> Option<()> {
        let (library, group_name) = (self.library, CString::new(group).ok()?);
        for n in 0..MOST as u64 {
            // SAFETY: `fetch_name` passes a buffer and its size.
            let link = fetch_name(|name, size| unsafe {
                library.H5Lget_name_by_idx(self.at, (&group_name).into(), 0, 2, n, name, size, DEFAULT)
            })?;
            let (path, mut address) = (CString::new(&*join(group, &link)).ok()?, 0);
            // Only a soft or external link has a value, and following one could open another file.
            // SAFETY: no buffer for the value; an object reference has eight bytes.
            if unsafe {
                library.H5Lget_val(self.at, (&path).into(), std::ptr::null_mut(), 0, DEFAULT) < 0
                    && library.H5Rcreate(&mut address, self.at, (&path).into(), 0, -1) >= 0
            } {
                track::remember_reference(library, self.file, address, path.into_bytes().into());
            }
        }
        Some(())
    }
}

/// The numbers in cells of a plain or array type.
fn numbers(layout: &Layout, bytes: &[u8]) -> Option<Value> {
    let dtype = layout.columns.first().filter(|column| !column.name.contains('.'))?.dtype;
    let values = bytes.chunks_exact(layout.size).flat_map(|cell| {
        layout.columns.iter().map(|column| {
            let mut value = [0; 16];
            column.read(cell, layout.size, &mut value[..dtype.size()]);
            i128::from_le_bytes(value)
        })
    });
    let unused = 128 - 8 * dtype.size();
    Some(match dtype {
        DType::F32 => Value::Floats(values.map(|bits| f32::from_bits(bits as u32).into()).collect()),
        DType::F64 => Value::Floats(values.map(|bits| f64::from_bits(bits as u64)).collect()),
        DType::F16 => Value::Floats(values.map(|bits| crate::types::half(bits as u16)).collect()),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
            Value::Integers(values.map(|bits| bits << unused >> unused).collect())
        }
        DType::C64 | DType::C128 => return None,
        _ => Value::Integers(values.collect()),
    })
}
