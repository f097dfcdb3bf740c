//! Sends a write to the hub as blocks: whole through the pool where there is room, otherwise in pieces.

use super::cursor::Cursor;
use super::facts::Facts;
use super::helper::{self, Copying};
use super::write::{Reason, Write, read_back, try_buffer};
use crate::api::{Id, Library};
use crate::stream;
use crate::types::Column;
use h5shim_feed::pool::Lease;
use h5shim_feed::record::{Block, Record};
use h5shim_feed::region::copied;
use h5shim_feed::writer::{PIECE, SMALL};
use h5shim_feed::{Run, Selection};

/// The most runs in one block.
const MOST_RUNS: usize = 8192;

/// Why a write did not reach the hub.
pub enum Failure {
    /// The hub has gone or stalled.
    Lost,
    Skipped(Reason),
}

/// Room in the pool for a whole box.
fn lease(write: &Write, column: &Column) -> Result<Option<Lease>, Failure> {
    let len = write.file.count() as usize * column.dtype.size();
    if len <= SMALL || !write.file.is_box() {
        return Ok(None);
    }
    stream::with(|connection| connection.writer.lease(len)).ok_or(Failure::Lost)
}

fn is_worth_helping(write: &Write, column: &Column) -> bool {
    write.file.count() as usize * column.dtype.size() >= helper::WORTH_HELPING && helper::is_available()
}

/// Starts to copy the first member before the real write, if a helper can do that meanwhile.
#[inline]
pub fn start_early(library: &Library, facts: &Facts, write: &Write) -> Option<Copying> {
    let (_, column) = write.members(facts).next()?;
    // An exception from the program's error handler would take the buffer from under the helper.
    (is_worth_helping(write, column) && !library.may_throw()).then_some(())?;
    Some(Copying::start(write.cursor(Some(column))?, lease(write, column).ok()??))
}

/// Call it quietly if the values are in the file.
#[inline]
pub fn send(
    library: &Library,
    dataset: Id,
    facts: &Facts,
    write: &Write,
    mut early: Option<Copying>,
) -> Result<(), Failure> {
    let (bounds, cells) = (write.file.bounds(), write.file.count());
    for (member, column) in write.members(facts) {
        let mut sent = 0;
        let mut record = |selection: Selection| {
            let (extent, bounds, first) = (copied(&write.file.extent), bounds.clone(), sent == 0);
            sent += selection.cells();
            let (dtype, last, caveats) = (column.dtype, sent == cells, write.caveats);
            Record::Block(Block { dataset: facts.id, member, dtype, extent, bounds, selection, first, last, caveats })
        };
        let mut cursor = write.cursor(Some(column));
        let whole = match early.take() {
            Some(copying) => Some(copying.finish()),
            None => lease(write, column)?
                .map(|lease| fill(library, dataset, write, column, cursor.take(), lease))
                .transpose()?,
        };
        if let Some(lease) = whole {
            let record = record(Selection::Box(bounds.clone()));
            stream::with(|connection| connection.writer.send_leased(&record, lease)).ok_or(Failure::Lost)?;
            continue;
        }
        let mut piece = |selection: Selection| {
            let len = selection.cells() as usize * column.dtype.size();
            let mut read = Vec::new();
            if let (None, Selection::Box(region)) = (&cursor, &selection) {
                read = try_buffer(len).map_err(Failure::Skipped)?;
                read_back(library, dataset, region, &mut read).map_err(Failure::Skipped)?;
            }
            let fill = |out: &mut [u8]| match &mut cursor {
                Some(cursor) => cursor.fill(out),
                None => out.copy_from_slice(&read),
            };
            let record = record(selection);
            stream::with(|connection| connection.writer.send_inline(&record, len, fill)).ok_or(Failure::Lost)
        };
        let most = (PIECE / column.dtype.size()) as u64;
        match write.file.is_box() {
            true if cells <= most => piece(Selection::Box(bounds.clone()))?,
            true => bounds.pieces(most).try_for_each(|region| piece(Selection::Box(region)))?,
            false => batches(write.file.runs(), most).try_for_each(|runs| piece(Selection::Runs(runs)))?,
        }
    }
    Ok(())
}

fn fill(
    library: &Library,
    dataset: Id,
    write: &Write,
    column: &Column,
    cursor: Option<Cursor>,
    lease: Lease,
) -> Result<Lease, Failure> {
    if let Some(cursor) = cursor.clone().filter(|_| is_worth_helping(write, column)) {
        return Ok(Copying::start(cursor, lease).finish());
    }
    let mut lease = lease.warm();
    match cursor {
        Some(mut cursor) => cursor.fill_pool(&mut lease),
        None => read_back(library, dataset, &write.file.bounds(), &mut lease).map_err(Failure::Skipped)?,
    }
    Ok(lease)
}

/// Lists of at most [`MOST_RUNS`] runs and `most` cells.
fn batches(mut runs: impl Iterator<Item = Run>, most: u64) -> impl Iterator<Item = Vec<Run>> {
    let mut rest = None;
    std::iter::from_fn(move || {
        let (mut batch, mut room) = (Vec::new(), most);
        while room > 0
            && batch.len() < MOST_RUNS
            && let Some(run) = rest.take().or_else(|| runs.next())
        {
            let len = run.len.min(room);
            batch.push(Run { start: run.start, len });
            rest = (len < run.len).then(|| Run { start: run.start + len, len: run.len - len });
            room -= len;
        }
        (!batch.is_empty()).then_some(batch)
    })
}
