//! `--divert`: which writes may skip the file, the marks that say so, and the refusal to read them back.

use crate::api::{DEFAULT, Id, Library};
use crate::capture::{Facts, Write};
use crate::channels::without_signals;
use crate::tables::{File, Handle, TABLES, with_handle};
use crate::types::class;
use crate::{mode, stream};
use h5shim_feed::printable;
use h5shim_feed::record::{Caveats, Place};
use std::ffi::{CString, OsString};
use std::io::Write as _;
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStringExt;
use std::{fs, io};

const NOTE: &[u8] = b"h5shim --divert sent writes of this dataset to its sinks; the file does not hold them";

/// The list of a file's diverted datasets, one path a line.
fn list_of(file: &File) -> OsString {
    OsString::from_vec([&file.absolute[..], b".diverted"].concat())
}

fn is_listed(file: &File, place: &Place) -> bool {
    let line = printable(&place.path);
    fs::read_to_string(list_of(file)).is_ok_and(|list| list.lines().any(|listed| listed == line))
}

/// What an earlier file of the same name had diverted does not hold for the new one.
pub fn file_created(file: &File) {
    if mode::any(mode::DIVERT) {
        let mut all = TABLES.lock();
        all.divertible.retain(|place| place.file != file.name);
        all.diverted.retain(|place| place.file != file.name);
        drop(all);
        if !file.shared || h5shim_feed::identity::Rank::here().is_none_or(|rank| rank.rank == 0) {
            let _ = fs::remove_file(list_of(file));
        }
    }
}

pub fn dataset_created(handle: &Handle) {
    if mode::any(mode::DIVERT) {
        let place = handle.place();
        let diverts = stream::with(|connection| Ok(connection.demand.diverts(&place))) == Some(true);
        let mut all = TABLES.lock();
        all.diverted.remove(&place);
        all.divertible.extend(diverts.then_some(place));
    }
}

/// A diverted dataset stays unreadable under its new name.
pub fn moved(from: &Handle, to: &Handle) {
    if mode::any(mode::DIVERT) {
        let (from, new) = (from.place(), to.place());
        let renamed = |place: &Place| {
            let rest = place
                .path
                .strip_prefix(&*from.path)
                .filter(|rest| place.file == from.file && (rest.is_empty() || rest.starts_with('/')))?;
            Some((place.clone(), Place { file: new.file.clone(), path: format!("{}{rest}", new.path).into() }))
        };
        let moves: Vec<_> = TABLES.lock().diverted.iter().filter_map(renamed).collect();
        for (old, new) in moves {
            let _ = list(&to.file, &new);
            let mut all = TABLES.lock();
            all.diverted.remove(&old);
            all.diverted.insert(new);
        }
    }
}

fn list(file: &File, place: &Place) -> io::Result<()> {
    let mut list = fs::File::options().append(true).create(true).open(list_of(file))?;
    // Each rank of a shared file comes here. Where the file system has no locks, a line may stand twice.
    if file.shared && (list.try_lock().is_ok() || wait_for_lock(&list)) && is_listed(file, place) {
        return Ok(());
    }
    without_signals(|| list.write_all(format!("{}\n", printable(&place.path)).as_bytes()))
}

fn wait_for_lock(list: &fs::File) -> bool {
    (0..100).any(|_| {
        std::thread::sleep(std::time::Duration::from_micros(200));
        list.try_lock().is_ok()
    })
}

fn mark_with_attribute(library: &Library, dataset: Id) -> Option<()> {
    let (datatype, scalar) =
        (library.own(library.H5Tcreate(class::STRING as i32, NOTE.len() + 1))?, library.own(library.H5Screate(0))?);
    let attribute =
        library.own(library.H5Acreate2(dataset, c"h5shim_diverted".into(), datatype.1, scalar.1, DEFAULT, DEFAULT))?;
    // SAFETY: the string has the size of the type.
    (unsafe { library.H5Awrite(attribute.1, datatype.1, [NOTE, b"\0"].concat().as_ptr()) } >= 0).then_some(())
}

/// If the write may skip the file, marks its dataset. Call it quietly.
pub fn prepare(library: &Library, dataset: Id, facts: &Facts, write: &Write) -> Option<()> {
    let (is_ours, is_marked) = {
        let all = TABLES.lock();
        (all.divertible.contains(&facts.place), all.diverted.contains(&facts.place))
    };
    // A sink must get all that the file would have got. A frame is at most as large as the write's box would be
    // if it reached across every axis on which it is more than one cell thick.
    let bounds = write.file.bounds();
    let lengths = bounds
        .count
        .iter()
        .zip(&write.file.extent)
        .zip(&facts.max)
        .map(|((&thick, &length), &max)| if thick == 1 && max > length { 1 } else { length });
    let frame = lengths.fold(facts.layout.size as u64, u64::saturating_mul);
    let is_exact =
        !facts.layout.has_more && write.caveats == Caveats::default() && write.members(facts).next().is_some();
    (is_ours
        && is_exact
        && stream::with(|connection| Ok(frame <= connection.demand.largest_frame && !connection.writer.is_stalled()))?)
    .then_some(())?;
    if !is_marked {
        if let Err(error) = list(&facts.file, &facts.place) {
            log_once!(warn, feed, "cannot write {}.diverted ({error}), so its writes go to the file", facts.place.file);
            return None;
        }
        TABLES.lock().diverted.insert(facts.place.clone());
        // One rank that adds an attribute to an MPI-IO file corrupts it.
        if !facts.file.shared {
            mark_with_attribute(library, dataset);
        }
    }
    Some(())
}

/// Waits for the hub to take the write just sent, and gives an empty dataspace to write instead. Call it quietly.
pub fn replacement(library: &Library, dataset: Id) -> Option<Id> {
    let empty = library.own(library.H5Dget_space(dataset)).filter(|empty| library.H5Sselect_none(empty.1) >= 0)?;
    stream::with(|connection| connection.writer.sync())?;
    Some(ManuallyDrop::new(empty).1)
}

/// Whether a dataset that the program has just read was diverted, by this process or another. If so, says so.
pub fn refuses_read(library: &Library, dataset: Id) -> bool {
    let Some((file, place)) = with_handle(library, dataset, |handle| (handle.file.clone(), handle.place())) else {
        return false;
    };
    let is_known = TABLES.lock().diverted.contains(&place);
    let is_diverted = is_known
        || if file.shared {
            is_listed(&file, &place)
        } else {
            library.quietly(|| library.H5Aexists(dataset, c"h5shim_diverted".into()) > 0)
        };
    if is_diverted {
        let message = format!(
            "{}:{} was diverted to h5shim's sinks and cannot be read back; leave it out of --divert",
            place.file, place.path
        );
        log!(err, hdf5, "{message}");
        library.push_error(c"H5Dread", &CString::new(message).unwrap_or_default());
    }
    is_diverted
}
