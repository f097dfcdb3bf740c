//! A call as a line on the `hdf5` channel.

use crate::api::Id;
use crate::hooks::{Context, Kind, Numbers, Text};
use crate::tables::with_handle;
use crate::{mode, space};
use h5shim_feed::call::selection;
use std::fmt::Write;

#[inline(always)]
pub fn trace(c: &Context, bytes: u64, selection: u8) {
    #[cold]
    #[inline(never)]
    fn write(c: &Context, bytes: u64, selection: u8) {
        log!(trace, hdf5, "{}", line(c, bytes, selection));
    }
    if mode::any(mode::TRACE) {
        c.apart(|c| write(c, bytes, selection));
    }
}

/// The number of axes in the call's arrays, where HDF5 has accepted them and it is safe to ask.
fn rank(c: &Context) -> Option<usize> {
    let given =
        c.hook.parameters.iter().position(|parameter| parameter.0 == "rank").map(|at| c.arguments[at] as i32 as usize);
    let (library, id) = (c.library, c.nth_id(0));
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
