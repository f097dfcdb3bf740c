//! Finds each copy of libhdf5 in the process, and leads the calls that are meant for it through its thunks.
//!
//! A linked program reaches the shim through its exports. A copy that is loaded privately, as in Python, is reached
//! by pointing its own symbol table at its thunks, and by rewriting the slots that already hold its addresses.

mod elf;
mod patch;

use crate::api::{COPIES, LIBRARIES, Library};
use crate::hooks::{self, COUNT, HOOKS};
use crate::lock::Lock;
use crate::{guard, mode};
use elf::Object;
use patch::patch;
use std::ffi::CString;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

pub struct Loader {
    /// How many objects had been loaded and unloaded at the last scan.
    counts: (u64, u64),
    /// The base address of the copy in each place of [`LIBRARIES`], and the value of its `H5Dwrite` as we left it.
    copies: [Option<(usize, u64)>; COPIES],
    has_found_any: bool,
}

pub static LOADER: Lock<Loader> = Lock::new(Loader { counts: (0, 0), copies: [None; COPIES], has_found_any: false });

/// Where each export jumps to; 0 until it is first called.
pub static EXPORTS: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; COUNT];
/// For an export that another interposer follows: that one's function, and the copy that it leads to.
pub static CHAIN: [(AtomicUsize, AtomicUsize); COUNT] = [const { (AtomicUsize::new(0), AtomicUsize::new(0)) }; COUNT];

fn is_hdf5(object: &Object) -> bool {
    object.find("H5Dwrite").is_some() && object.find("H5T_NATIVE_DOUBLE_g").is_some()
}

fn signature(object: &Object) -> Option<(usize, u64)> {
    Some((object.base, object.symbol(object.find("H5Dwrite")?).st_value))
}

/// Deals with the objects that have come and gone since the last scan.
pub fn scan() {
    let mut loader = LOADER.lock();
    let before = loader.counts;
    let (objects, counts) = elf::objects(before);
    let Some(shim) = objects.iter().find(|object| object.span().contains(&(scan as *const () as usize))) else {
        return;
    };
    loader.counts = counts;
    let at_start = before == (0, 0);
    if at_start {
        crate::on_load();
    }
    if counts.1 != before.1 {
        loader.forget_unloaded(&objects);
    }
    let new = &objects[objects.len().saturating_sub((counts.0 - before.0) as usize)..];
    let mut found = false;
    for object in new.iter().filter(|object| is_hdf5(object)) {
        found |= loader.adopt(object);
    }
    if at_start || found {
        let copies: Vec<&Object> = objects.iter().filter(|object| is_hdf5(object)).collect();
        new.iter().for_each(|object| loader.rebind(object, shim, &copies, at_start));
        // An export must not stand for a function that the program would not have found, or for one of several.
        let misleads = |name| !at_start || copies.len() != 1 || copies[0].find(name).is_none();
        let exports = HOOKS.iter().filter(|hook| misleads(hook.name)).filter_map(|hook| shim.find(hook.name));
        patch(
            shim,
            exports
                .filter(|&index| shim.symbol(index).st_value != 0)
                .map(|index| (shim.value_slot(index), 0))
                .collect(),
        );
    }
}

impl Loader {
    fn place_of(&self, object: &Object) -> Option<usize> {
        self.copies
            .iter()
            .position(|copy| copy.is_some_and(|copy| copy.0 == object.base && Some(copy) == signature(object)))
    }

    fn forget_unloaded(&mut self, objects: &[Object]) {
        let loaded: Vec<usize> = objects.iter().filter_map(|object| self.place_of(object)).collect();
        for place in (0..COPIES).filter(|place| !loaded.contains(place)) {
            if self.copies[place].take().is_some() {
                LIBRARIES[place].unload();
            }
        }
    }

    /// Gives a copy its thunks. Returns whether it is new.
    fn adopt(&mut self, object: &Object) -> bool {
        if self.place_of(object).is_some() {
            return false;
        }
        if !std::mem::replace(&mut self.has_found_any, true) {
            crate::on_first_library();
        }
        let Some(place) = self.copies.iter().position(Option::is_none) else {
            log_once!(warn, loader, "more than {COPIES} copies of HDF5 are loaded; {:?} is not captured", object.name);
            return true;
        };
        log!(trace, loader, "HDF5 number {place} is {:?}", object.name);
        let id_size = object.find("H5T_NATIVE_DOUBLE_g").map_or(8, |index| object.symbol(index).st_size);
        LIBRARIES[place]
            .load(id_size == 4, object.span(), |name| object.find(name).map_or(0, |index| object.address_of(index)));
        let redirect = |hook: &hooks::Hook| {
            Some((object.value_slot(object.find(hook.name)?), hook.thunk(place).wrapping_sub(object.base)))
        };
        patch(object, HOOKS.iter().filter_map(redirect).collect());
        self.copies[place] = signature(object);
        true
    }

    /// Sends the bound slots of a new object where the dynamic loader would have without the shim, by way of a thunk.
    fn rebind(&self, object: &Object, shim: &Object, copies: &[&Object], at_start: bool) {
        let (exports, mut words) = (shim.span(), Vec::new());
        let spans: Vec<_> = copies.iter().map(|copy| copy.span()).collect();
        let is_ours = |value: &usize| exports.contains(value) || spans.iter().any(|span| span.contains(value));
        for slot in object.slots().filter(|slot| object.base != shim.base && is_ours(&slot.value)) {
            let name = object.name_of(slot.symbol);
            let Some(hook) = HOOKS.iter().find(|hook| hook.name.as_bytes() == name) else { continue };
            if let Some(library) = LIBRARIES.iter().find(|library| library.real(hook.index) == slot.value) {
                words.push((slot.address, hook.thunk(library.place)));
            } else if slot.value == hook.export() {
                let wanted = object.version(slot.symbol);
                let serves = |copy: &Object, index| wanted.is_none() || [None, wanted].contains(&copy.version(index));
                let target = copies
                    .iter()
                    .enumerate()
                    .find_map(|(n, copy)| Some((n, copy.find(hook.name).filter(|&index| serves(copy, index))?)));
                match target {
                    // The export leads to the first copy, by way of any other interposer.
                    Some((0, _)) => {}
                    Some((n, index)) => words.push((slot.address, copies[n].address_of(index))),
                    None if at_start && object.symbol(slot.symbol).st_info >> 4 == WEAK => {
                        words.push((slot.address, 0))
                    }
                    None => {}
                }
            }
        }
        patch(object, words);
    }
}

/// `STB_WEAK`.
const WEAK: u8 = 2;

/// Finds where an export leads, at its first call.
#[cold]
pub fn resolve(index: usize) -> usize {
    extern "C" fn missing() -> isize {
        -1
    }
    let hook = &HOOKS[index];
    let found = guard::shielded(|| {
        scan();
        let library: &Library = LIBRARIES.iter().find(|library| library.real(index) != 0)?;
        // Not under the loader's lock: a thread in `dlopen` holds glibc's lock while it waits for that one.
        // SAFETY: the name ends in NUL.
        let next = unsafe { libc::dlsym(libc::RTLD_NEXT, CString::new(hook.name).ok()?.as_ptr()) } as usize;
        let thunk = hook.thunk(library.place);
        if [0, thunk, library.real(index)].contains(&next) {
            return Some(thunk);
        }
        CHAIN[index].0.store(next, Release);
        CHAIN[index].1.store(library.place, Release);
        mode::set(mode::CHAINED, true);
        Some(hook.thunk(hooks::CHAINED))
    });
    let Some(target) = found.flatten() else {
        guard::shielded(|| log_once!(err, loader, "the program called {}, which no loaded HDF5 has", hook.name));
        return missing as *const () as usize;
    };
    EXPORTS[index].store(target, Release);
    target
}
