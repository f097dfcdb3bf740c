//! `h5shim._native`: opens feeds and hands their events to the Python package, whose `_native.pyi` describes it.

mod feed;
mod objects;
mod source;
mod values;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

fn failure(error: anyhow::Error) -> PyErr {
    PyRuntimeError::new_err(format!("{error:#}"))
}

fn patterns(globs: &[String]) -> PyResult<Vec<h5shim::feed::filter::Pattern>> {
    globs.iter().map(|glob| glob.parse().map_err(PyValueError::new_err)).collect()
}

#[pymodule]
mod _native {
    use super::*;
    use h5shim::feed::record::Place;
    use std::ffi::OsString;
    use std::path::PathBuf;

    #[pymodule_export]
    use super::{feed::Feed, source::Source, values::prepare_for_fork};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn feeds() -> PyResult<Vec<String>> {
        let mut feeds = h5shim::hub::list_feeds().map_err(failure)?;
        feeds.extend(h5shim::launch::preloaded_processes().map(|process| process.feed));
        feeds.sort();
        feeds.dedup();
        Ok(feeds)
    }

    #[pyfunction]
    fn shim_path() -> PyResult<PathBuf> {
        h5shim::launch::unpacked_shim().map_err(failure)
    }

    #[pyfunction]
    fn why_nothing(command: Vec<OsString>) -> String {
        h5shim::doctor::why_nothing(&command)
    }

    #[pyfunction]
    fn matches(globs: Vec<String>, name: &str, file: &str, path: &str) -> PyResult<bool> {
        let place = Place { file: file.into(), path: path.into() };
        let names = |glob| h5shim::engine::names_field(glob, name, &place);
        Ok(globs.iter().any(|glob| glob == name) || patterns(&globs)?.iter().any(names))
    }
}
