//! Makes the package's `Frame`, `Block` and `Settled` from events. Arguments go in the order of their classes' fields.

use crate::values::Values;
use h5shim::event::{Event, RawBlock};
use h5shim::feed::Selection;
use h5shim::feed::record::Value;
use h5shim::frame::{Frame, Mask, Meta};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyTuple};

type Object<'py> = PyResult<Bound<'py, PyAny>>;

/// Calls what a module has under a name.
macro_rules! call {
    ($py:expr, $module:literal . $name:literal ($($argument:expr),* $(,)?)) => {{
        static CALLABLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        CALLABLE.import($py, $module, $name)?.call1(PyTuple::new($py, [$($argument.into_bound_py_any($py)?),*])?)
    }};
}

/// A frame without `values` is an outline: its array has the shape and type, and takes no memory.
pub fn of<'py>(py: Python<'py>, event: &Event, values: Option<Values>) -> Object<'py> {
    match (event, values) {
        (Event::Frame { frame, skipped }, values) => self::frame(py, frame, *skipped, values),
        (Event::Block(raw), Some(values)) => block(py, raw, values),
        (Event::Settled(settled), _) => {
            let Meta { time, .. } = *settled.meta;
            call!(py, "h5shim._frame"."Settled"(settled.field, settled.step, time, attrs(py, &settled.meta)?))
        }
        _ => unreachable!("the source passes on nothing else"),
    }
}

fn frame<'py>(py: Python<'py>, frame: &Frame, skipped: u64, values: Option<Values>) -> Object<'py> {
    let (meta, shape) = (&frame.meta, PyTuple::new(py, &frame.shape)?);
    let mask =
        frame.written.as_deref().filter(|_| values.is_some()).map(|mask| missing(py, mask, &shape)).transpose()?;
    let array = match values {
        Some(values) => values.into_array(py, &frame.shape, frame.dtype)?,
        None => {
            call!(py, "numpy"."broadcast_to"(call!(py, "numpy"."zeros"(1, frame.dtype.name()))?.get_item(0)?, shape))?
        }
    };
    let axes = meta.axes.iter().map(|axis| {
        let positions = axis.positions.as_deref();
        (axis.name.as_deref(), axis.units.as_deref(), axis.origin, axis.spacing, positions)
    });
    let reading = (frame.field.id, &frame.field.key, frame.reading.step_axis, frame.reading.appends, frame.settled);
    call!(py, "h5shim._frame"."Frame"(
        array,
        &frame.field.name,
        &*frame.place.file,
        &*frame.place.path,
        frame.step,
        &frame.label,
        meta.time,
        frame.complete,
        mask,
        skipped,
        frame.revision,
        PyTuple::new(py, frame.labels())?,
        attrs(py, meta)?,
        meta.units.as_deref(),
        PyTuple::new(py, axes)?,
        reading,
    ))
}

/// True where a cell was not written.
fn missing<'py>(py: Python<'py>, written: &Mask, shape: &Bound<'py, PyTuple>) -> Object<'py> {
    let flags = PyBytes::new_with(py, written.cells() as usize, |flags| {
        written.runs(false).for_each(|run| flags[run.start as usize..][..run.len as usize].fill(1));
        Ok(())
    })?;
    call!(py, "numpy"."ndarray"(shape, "bool", flags))
}

fn block<'py>(py: Python<'py>, raw: &RawBlock, values: Values) -> Object<'py> {
    let block = &raw.block;
    let (array, start, runs) = match &block.selection {
        Selection::Box(region) => (values.into_array(py, &region.count, block.dtype)?, Some(&region.start), None),
        Selection::Runs(runs) => {
            let runs: Vec<u8> = runs.iter().flat_map(|run| [run.start, run.len]).flat_map(u64::to_ne_bytes).collect();
            (values.into_array(py, &[block.selection.cells()], block.dtype)?, None, Some(PyBytes::new(py, &runs)))
        }
    };
    call!(py, "h5shim._frame"."Block"(
        array,
        &*raw.place.file,
        &*raw.place.path,
        &raw.member,
        raw.rank,
        PyTuple::new(py, &block.extent)?,
        start.map(|start| PyTuple::new(py, start)).transpose()?,
        runs,
    ))
}

/// One value stands by itself, and several are a list.
fn attrs<'py>(py: Python<'py>, meta: &Meta) -> PyResult<Bound<'py, PyDict>> {
    let attrs = PyDict::new(py);
    for (name, value) in meta.attrs.iter() {
        let list = match value {
            Value::Text(values) => values.into_bound_py_any(py),
            Value::Integers(values) => values.into_bound_py_any(py),
            Value::Floats(values) => values.into_bound_py_any(py),
            Value::Paths(values) => values.into_bound_py_any(py),
        }?;
        attrs.set_item(name, if value.len() == 1 { list.get_item(0)? } else { list })?;
    }
    Ok(attrs)
}
