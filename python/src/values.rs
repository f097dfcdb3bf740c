//! Lends values to NumPy where they lie, for as long as an array needs them.

use crate::feed::Connection;
use bytes::Bytes;
use h5shim::event::Event;
use h5shim::feed::DType;
use h5shim::feed::pool::PAGE;
use h5shim::feed::writer::SMALL;
use h5shim::frame::Buffer;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyResult, intern};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::{mem, process, ptr};

/// Shared memory that arrays use, by its address. It is used only under the GIL, so a fork never finds it locked.
static SHARED: Mutex<BTreeMap<usize, Shared>> = Mutex::new(BTreeMap::new());

struct Shared {
    len: usize,
    users: usize,
    /// The address of a private copy, made for forked children.
    copy: Option<usize>,
}

/// The values of a frame or block.
pub struct Values {
    bytes: Bytes,
    /// The process in whose mapping of a pool they are, if they are in one.
    pooled_in: Option<u32>,
    held: Option<Arc<AtomicUsize>>,
}

impl Values {
    /// Past half of the pool they are a copy, so that whatever Python keeps, the job has room.
    pub fn of(event: &Event, connection: &Connection) -> Option<Values> {
        let bytes = event.data()?.clone();
        let (address, len) = (bytes.as_ptr().addr(), bytes.len());
        let private = |bytes| Some(Values { bytes, pooled_in: None, held: None });
        // Values in a pool are large, and start on a page.
        if len <= SMALL || !address.is_multiple_of(4096) {
            return private(bytes);
        }
        if let Some(held) = &connection.held {
            let add = |held| Some(held + len.next_multiple_of(PAGE)).filter(|&all| all as u64 <= connection.memory / 2);
            if held.fetch_update(Relaxed, Relaxed, add).is_err() {
                return private(Buffer::copy_of(&bytes).freeze());
            }
        }
        Some(Values { bytes, pooled_in: Some(process::id()), held: connection.held.clone() })
    }

    /// A read-only array that keeps them.
    pub fn into_array<'py>(self, py: Python<'py>, shape: &[u64], dtype: DType) -> PyResult<Bound<'py, PyAny>> {
        static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let cells = h5shim::feed::region::cells(shape);
        assert_eq!(cells.and_then(|cells| cells.checked_mul(dtype.size() as u64)), Some(self.bytes.len() as u64));
        let as_array = AS_ARRAY.import(py, "numpy", "asarray")?;
        if self.pooled_in.is_some() {
            let shared = Shared { len: self.bytes.len(), users: 0, copy: None };
            SHARED.lock().entry(self.bytes.as_ptr().expose_provenance()).or_insert(shared).users += 1;
        }
        as_array.call1((Lender { values: self, shape: shape.into(), dtype },))
    }
}

impl Drop for Values {
    fn drop(&mut self) {
        let Some(pid) = self.pooled_in else { return };
        if pid != process::id() {
            return mem::forget(mem::take(&mut self.bytes));
        }
        self.held.iter().for_each(|held| _ = held.fetch_sub(self.bytes.len().next_multiple_of(PAGE), Relaxed));
    }
}

/// The base of an array. It offers no writable buffer, so NumPy never lets the array be written.
#[pyclass(frozen, module = "h5shim._native")]
struct Lender {
    values: Values,
    shape: Vec<u64>,
    dtype: DType,
}

impl Drop for Lender {
    fn drop(&mut self) {
        if self.values.pooled_in != Some(process::id()) {
            return;
        }
        let (mut all, address) = (SHARED.lock(), self.values.bytes.as_ptr().addr());
        let is_last = all.get_mut(&address).is_some_and(|shared| {
            shared.users -= 1;
            shared.users == 0
        });
        if is_last && let Some(Shared { len, copy: Some(copy), .. }) = all.remove(&address) {
            // SAFETY: the mapping is ours, and nothing in this process points into it.
            unsafe { libc::munmap(ptr::with_exposed_provenance_mut(copy), len) };
        }
    }
}

#[pymethods]
impl Lender {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let kind = self.dtype.name().chars().next().unwrap_or_default();
        let interface = PyDict::new(py);
        interface.set_item(intern!(py, "version"), 3)?;
        interface.set_item(intern!(py, "shape"), PyTuple::new(py, &self.shape)?)?;
        interface.set_item(intern!(py, "typestr"), format!("={kind}{}", self.dtype.size()))?;
        interface.set_item(intern!(py, "data"), (self.values.bytes.as_ptr().expose_provenance(), true))?;
        Ok(interface)
    }
}

/// A forked child has no pool, and could not keep the parent from reusing one. So the arrays that are held are
/// copied, once each, and the child finds the copies at the same addresses.
#[pyfunction]
pub fn prepare_for_fork() {
    static HOOKED: Once = Once::new();
    // SAFETY: the handler is a plain function of a library that is never unloaded.
    HOOKED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(put_copies_in_place)) });
    for (&address, shared) in SHARED.lock().iter_mut().filter(|(_, shared)| shared.copy.is_none()) {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping, filled from values that their users keep alive while they are listed.
        unsafe {
            let copy = libc::mmap(ptr::null_mut(), shared.len, access, kind, -1, 0);
            if copy != libc::MAP_FAILED {
                ptr::copy_nonoverlapping(ptr::with_exposed_provenance::<u8>(address), copy.cast(), shared.len);
                shared.copy = Some(copy.expose_provenance());
            }
        }
    }
}

extern "C" fn put_copies_in_place() {
    let Some(mut all) = SHARED.try_lock() else { return };
    for (address, Shared { len, copy, .. }) in mem::take(&mut *all) {
        let Some(copy) = copy else { continue };
        let [from, to] = [copy, address].map(ptr::with_exposed_provenance_mut::<libc::c_void>);
        // SAFETY: only a hole that the pool has left is filled: `msync` fails where nothing is mapped.
        unsafe {
            if libc::msync(to, 1, libc::MS_ASYNC) != 0 {
                libc::mremap(from, len, len, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, to);
            }
        }
    }
}
