//! One copy of libhdf5: the real addresses of the hooked functions, and the functions that the shim itself calls.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "the names and signatures are HDF5's")]

use crate::hooks::{COUNT, HOOKS};
use crate::tables::TABLES;
use h5shim_feed::region::MAX_RANK;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

/// A `hid_t`. That of HDF5 1.8 has 32 bits, and is widened as it comes in.
pub type Id = i64;
/// Room for one number per axis.
pub type Axes = [u64; MAX_RANK];
/// `H5P_DEFAULT`, `H5E_DEFAULT` and `H5S_ALL`.
pub const DEFAULT: Id = 0;
/// How many copies of libhdf5 can be captured at once.
pub const COPIES: usize = 8;
/// The newest release whose ways of changing a dataspace are all hooked.
const NEWEST_KNOWN: [u32; 2] = [2, 2];

pub struct Library {
    /// Its index in [`LIBRARIES`].
    pub place: usize,
    real: [AtomicUsize; COUNT],
    queries: [AtomicUsize; QUERIES.len()],
    has_narrow_ids: AtomicBool,
    span: [AtomicUsize; 2],
    /// Packed; 0 until asked, because asking initialises HDF5.
    version: AtomicU32,
}

pub static LIBRARIES: [Library; COPIES] = {
    let mut libraries = [const { Library::new() }; COPIES];
    let mut place = 0;
    while place < COPIES {
        libraries[place].place = place;
        place += 1;
    }
    libraries
};

/// A C string that lives through a call.
#[repr(transparent)]
pub struct Name<'a>(*const c_char, std::marker::PhantomData<&'a CStr>);

impl<'a, T: AsRef<CStr> + ?Sized> From<&'a T> for Name<'a> {
    fn from(name: &'a T) -> Name<'a> {
        Name(name.as_ref().as_ptr(), std::marker::PhantomData)
    }
}

/// Declares methods that call the real library. One that this copy lacks returns -1, as for any failure.
macro_rules! queries {
    ($([$($safety:tt)?] $name:ident($($argument:ident: $type:ty),*) -> $returns:ident;)*) => {
        const QUERIES: &[&str] = &[$(stringify!($name)),*];

        #[allow(non_camel_case_types)]
        enum Query { $($name),* }

        #[allow(dead_code, reason = "the variadic `H5Epush2` is listed for its address only")]
        impl Library {$(
            #[inline]
            pub $($safety)? fn $name(&self, $($argument: $type),*) -> i64 {
                let address = self.queries[Query::$name as usize].load(Relaxed);
                if address == 0 {
                    return -1;
                }
                self.before_query();
                // SAFETY: the address is this function's. HDF5 checks ids, and a method that takes a pointer is unsafe.
                let word = unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> usize>(address)($($argument),*) };
                queries!(@$returns self, word)
            }
        )*}
    };
    (@Id $library:expr, $word:expr) => { $library.id($word) };
    (@Int $library:expr, $word:expr) => { i64::from($word as c_int) };
    (@Size $library:expr, $word:expr) => { $word as i64 };
}

/// The callback of `H5Aiterate_by_name`.
pub type AttributeVisitor = unsafe extern "C" fn(Id, *const c_char, *const c_void, *mut c_void) -> c_int;

queries! {
    [] H5get_libversion(major: &mut u32, minor: &mut u32, release: &mut u32) -> Int;
    [unsafe] H5free_memory(memory: *mut c_void) -> Int;
    [] H5Eauto_is_v2(stack: Id, is_v2: &mut u32) -> Int;
    [] H5Eget_auto1(handler: &mut usize, data: &mut usize) -> Int;
    [] H5Eget_auto2(stack: Id, handler: &mut usize, data: &mut usize) -> Int;
    [unsafe] H5Eset_auto1(handler: usize, data: usize) -> Int;
    [unsafe] H5Eset_auto2(stack: Id, handler: usize, data: usize) -> Int;
    [] H5Eclear2(stack: Id) -> Int;
    [] H5Eregister_class(class: Name, library: Name, version: Name) -> Id;
    [] H5Ecreate_msg(class: Id, kind: c_int, text: Name) -> Id;
    [] H5Iis_valid(id: Id) -> Int;
    [] H5Iget_ref(id: Id) -> Int;
    [] H5Idec_ref(id: Id) -> Int;
    [unsafe] H5Iget_name(id: Id, name: *mut u8, size: usize) -> Size;
    [unsafe] H5Fget_name(id: Id, name: *mut u8, size: usize) -> Size;
    [unsafe] H5Lget_name_by_idx(id: Id, group: Name, index: c_int, order: c_int, n: u64, name: *mut u8, size: usize, lapl: Id) -> Size;
    [unsafe] H5Lget_val(id: Id, name: Name, value: *mut u8, size: usize, lapl: Id) -> Int;
    [unsafe] H5Rcreate(reference: *mut u64, id: Id, name: Name, kind: c_int, space: Id) -> Int;
    [] H5Pget_class(plist: Id) -> Id;
    [] H5Pcreate(class: Id) -> Id;
    [] H5Pget_driver(fapl: Id) -> Id;
    [] H5Pget_dxpl_mpio(dxpl: Id, mode: &mut c_int) -> Int;
    [] H5Pget_layout(dcpl: Id) -> Int;
    [unsafe] H5Pget_chunk(dcpl: Id, most: c_int, chunk: *mut u64) -> Int;
    [] H5Pget_nfilters(dcpl: Id) -> Int;
    [unsafe] H5Pget_fill_value(dcpl: Id, datatype: Id, value: *mut u8) -> Int;
    [] H5Pget_modify_write_buf(dxpl: Id, modifies: &mut u64) -> Int;
    [unsafe] H5Pget_data_transform(dxpl: Id, text: *mut u8, size: usize) -> Size;
    [unsafe] H5Pget(plist: Id, name: Name, value: *mut u64) -> Int;
    [] H5Dopen2(id: Id, name: Name, dapl: Id) -> Id;
    [] H5Dget_space(dataset: Id) -> Id;
    [] H5Dget_type(dataset: Id) -> Id;
    [] H5Dget_offset(dataset: Id) -> Size;
    [] H5Dget_create_plist(dataset: Id) -> Id;
    [unsafe] H5Dread(dataset: Id, datatype: Id, memory: Id, file: Id, dxpl: Id, buffer: *mut u8) -> Int;
    [unsafe] H5Dvlen_reclaim(datatype: Id, space: Id, dxpl: Id, buffer: *mut u8) -> Int;
    [unsafe] H5Treclaim(datatype: Id, space: Id, dxpl: Id, buffer: *mut u8) -> Int;
    [] H5Screate(class: c_int) -> Id;
    [unsafe] H5Screate_simple(rank: c_int, extent: *const u64, max: *const u64) -> Id;
    [] H5Sget_simple_extent_dims(space: Id, extent: &mut Axes, max: Option<&mut Axes>) -> Int;
    [] H5Sget_simple_extent_npoints(space: Id) -> Size;
    [] H5Sget_select_type(space: Id) -> Int;
    [] H5Sget_select_npoints(space: Id) -> Size;
    [] H5Sget_select_bounds(space: Id, first: &mut Axes, last: &mut Axes) -> Int;
    [] H5Sis_regular_hyperslab(space: Id) -> Int;
    [] H5Sget_regular_hyperslab(space: Id, start: &mut Axes, stride: &mut Axes, count: &mut Axes, block: &mut Axes) -> Int;
    [] H5Sget_select_hyper_nblocks(space: Id) -> Size;
    [unsafe] H5Sget_select_hyper_blocklist(space: Id, first: u64, count: u64, corners: *mut u64) -> Int;
    [unsafe] H5Sget_select_elem_pointlist(space: Id, first: u64, count: u64, points: *mut u64) -> Int;
    [] H5Sselect_hyperslab(space: Id, operator: c_int, start: &Axes, stride: &Axes, count: &Axes, block: &Axes) -> Int;
    [] H5Sselect_none(space: Id) -> Int;
    [] H5Tcreate(class: c_int, size: usize) -> Id;
    [] H5Tequal(a: Id, b: Id) -> Int;
    [] H5Tget_class(datatype: Id) -> Int;
    [] H5Tget_size(datatype: Id) -> Size;
    [] H5Tget_order(datatype: Id) -> Int;
    [] H5Tget_sign(datatype: Id) -> Int;
    [] H5Tget_precision(datatype: Id) -> Size;
    [] H5Tget_offset(datatype: Id) -> Int;
    [] H5Tget_ebias(datatype: Id) -> Size;
    [] H5Tget_norm(datatype: Id) -> Int;
    [] H5Tget_fields(datatype: Id, sign: &mut usize, exponent: &mut usize, exponent_bits: &mut usize, mantissa: &mut usize, mantissa_bits: &mut usize) -> Int;
    [] H5Tget_super(datatype: Id) -> Id;
    [] H5Tget_nmembers(datatype: Id) -> Int;
    [] H5Tget_member_name(datatype: Id, member: u32) -> Size;
    [] H5Tget_member_offset(datatype: Id, member: u32) -> Size;
    [] H5Tget_member_type(datatype: Id, member: u32) -> Id;
    [] H5Tis_variable_str(datatype: Id) -> Int;
    [] H5Acreate2(id: Id, name: Name, datatype: Id, space: Id, acpl: Id, aapl: Id) -> Id;
    [] H5Aopen_by_name(id: Id, object: Name, name: Name, aapl: Id, lapl: Id) -> Id;
    [] H5Aexists(id: Id, name: Name) -> Int;
    [] H5Aget_space(attribute: Id) -> Id;
    [] H5Aget_type(attribute: Id) -> Id;
    [unsafe] H5Aget_name(attribute: Id, size: usize, name: *mut u8) -> Size;
    [unsafe] H5Aread(attribute: Id, datatype: Id, buffer: *mut u8) -> Int;
    [unsafe] H5Awrite(attribute: Id, datatype: Id, buffer: *const u8) -> Int;
    [unsafe] H5Aiterate_by_name(id: Id, object: Name, index: c_int, order: c_int, at: Option<&mut u64>, visit: AttributeVisitor, data: *mut c_void, lapl: Id) -> Int;
    [unsafe] H5Epush2() -> Int;
}

/// An id that the shim made, closed on drop.
pub struct Owned<'a>(&'a Library, pub Id);

impl Drop for Owned<'_> {
    fn drop(&mut self) {
        self.0.H5Idec_ref(self.1);
    }
}

impl Library {
    const fn new() -> Library {
        Library {
            place: 0,
            real: [const { AtomicUsize::new(0) }; COUNT],
            queries: [const { AtomicUsize::new(0) }; QUERIES.len()],
            has_narrow_ids: AtomicBool::new(false),
            span: [const { AtomicUsize::new(0) }; 2],
            version: AtomicU32::new(0),
        }
    }

    /// `find` gives a function's address, or 0.
    pub fn load(&self, has_narrow_ids: bool, span: Range<usize>, find: impl Fn(&str) -> usize) {
        self.has_narrow_ids.store(has_narrow_ids, Relaxed);
        self.span[0].store(span.start, Relaxed);
        self.span[1].store(span.end, Relaxed);
        self.version.store(0, Relaxed);
        self.queries.iter().zip(QUERIES).for_each(|(address, name)| address.store(find(name), Relaxed));
        self.real.iter().zip(&HOOKS).for_each(|(address, hook)| address.store(find(hook.name), Release));
    }

    pub fn unload(&self) {
        self.load(false, 0..0, |_| 0);
        let forgotten = std::mem::take(TABLES.lock().of(self));
        drop(forgotten);
    }

    /// The address of a hooked function, or 0.
    #[inline(always)]
    pub fn real(&self, hook: usize) -> usize {
        self.real[hook].load(Acquire)
    }

    /// The id in a register.
    #[inline(always)]
    pub fn id(&self, word: usize) -> Id {
        if self.has_narrow_ids.load(Relaxed) { (word as i32).into() } else { word as Id }
    }

    /// HDF5 1.8 gives a closed id to the next object of its kind.
    pub fn reuses_ids(&self) -> bool {
        self.has_narrow_ids.load(Relaxed)
    }

    pub fn own(&self, id: Id) -> Option<Owned<'_>> {
        (id > 0).then(|| Owned(self, id))
    }

    pub fn is_parallel(&self) -> bool {
        self.queries[Query::H5Pget_dxpl_mpio as usize].load(Relaxed) != 0
    }

    #[inline]
    pub fn version(&self) -> [u32; 3] {
        if self.version.load(Relaxed) == 0 {
            let [mut major, mut minor, mut release] = [0; 3];
            self.H5get_libversion(&mut major, &mut minor, &mut release);
            major += 9 * u32::from(crate::guard::fault("newer"));
            self.version.store(major << 20 | minor << 10 | release, Relaxed);
        }
        [20, 10, 0].map(|shift| self.version.load(Relaxed) >> shift & 1023)
    }

    /// A newer HDF5 may have ways to change a dataspace that are not hooked, so it is asked every time.
    #[inline]
    pub fn is_known(&self) -> bool {
        self.version();
        self.was_known()
    }

    /// [`Library::is_known`] without asking HDF5, as is needed under a lock.
    #[inline(always)]
    pub fn was_known(&self) -> bool {
        let [major, minor] = NEWEST_KNOWN;
        (1..(major << 20 | (minor + 1) << 10)).contains(&self.version.load(Relaxed))
    }

    /// Whether some code belongs to this copy.
    pub fn contains(&self, address: usize) -> bool {
        (self.span[0].load(Relaxed)..self.span[1].load(Relaxed)).contains(&address)
    }

    /// The address of `H5Epush2`, which is variadic.
    pub fn push_address(&self) -> usize {
        self.queries[Query::H5Epush2 as usize].load(Relaxed)
    }
}

/// The name that one of HDF5's `(buffer, size) -> length` functions gives.
pub fn fetch_name(get: impl Fn(*mut u8, usize) -> i64) -> Option<Vec<u8>> {
    let mut name = vec![0; 256];
    loop {
        let len = usize::try_from(get(name.as_mut_ptr(), name.len())).ok()?;
        if len < name.len() {
            name.truncate(len);
            return Some(name);
        }
        name.resize(len + 1, 0);
    }
}
