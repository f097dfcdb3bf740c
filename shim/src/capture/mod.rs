//! The hooks of reads and writes. A write is described before the real call, since no query may follow one that
//! fails, and is handed to plugins and the hub only after one that succeeded.

mod cursor;
mod facts;
mod helper;
mod send;
mod transfer;
mod write;

pub use facts::{Facts, chunk_of};
pub use helper::reset;
pub use transfer::{Chunk, Transfer, Transfers};
pub use write::{Reason, Write, read_back, try_buffer};

use crate::api::{DEFAULT, Id, Library};
use crate::hooks::{Context, Word};
use crate::tables::with_handle;
use crate::{calls, divert, guard, mode, plugins, stream};
use facts::Verdict;
use h5shim_feed::record::Record;
use h5shim_feed::writer::Writer;
use helper::Copying;
use send::Failure;
use smallvec::SmallVec;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use write::{MOST_COPIED, Values};

/// A write to a dataset that has no name yet.
pub struct Held(Result<Box<Write>, Reason>);

impl Held {
    fn bytes(&self) -> usize {
        let copied = self.0.as_ref().map(|write| &write.values);
        size_of::<Write>() + if let Ok(Values::Copied(cells)) = copied { cells.len() } else { 0 }
    }
}

/// A write that somebody wants.
struct Plan {
    dataset: Id,
    facts: Arc<Facts>,
    to_hub: bool,
    /// Declared before `write`, so that the helper lets go before a copy of the values is freed.
    early: Option<Copying>,
    write: Result<Box<Write>, Reason>,
    /// The empty dataspace to write instead, once the hub has the values.
    diverted: Option<Id>,
}

/// Call it quietly.
#[inline]
fn plan(c: &Context, transfer: &Transfer, dxpl: Id, is_alone: bool) -> Option<Plan> {
    assert!(!guard::fault("panic") || !crate::tables::serial().is_multiple_of(5), "a fault on purpose");
    let (library, dataset) = (c.library, transfer.dataset);
    let facts = Facts::of(library, dataset)?;
    let verdict = facts.verdict(library, dataset);
    let mut to_hub = verdict != Verdict::Unwanted;
    if !to_hub && facts.plugins.is_empty() && !facts.is_anonymous {
        return None;
    }
    let mut write = Write::plan(library, &facts, transfer, dxpl).transpose()?;
    let mut modifies = 0;
    if dxpl != DEFAULT {
        library.H5Pget_modify_write_buf(dxpl, &mut modifies);
    }
    let (mut early, mut diverted) = (None, None);
    if facts.is_anonymous || modifies != 0 {
        let held =
            with_handle(library, dataset, |handle| handle.dataset.held.iter().map(Held::bytes).sum()).unwrap_or(0);
        write = write.and_then(|mut write| write.keep(&facts, MOST_COPIED.saturating_sub(held)).map(|()| write));
    } else if let Ok(write) = &mut write
        && to_hub
    {
        let diverts = verdict == Verdict::Divert;
        if Writer::may_forewarn(write.file.count() as usize * write.layout.size, diverts) {
            stream::with(|connection| {
                connection.writer.forewarn(diverts);
                Ok(())
            });
        }
        if diverts && is_alone && transfer.datatype > 0 && divert::prepare(library, dataset, &facts, write).is_some() {
            write.caveats.diverted = true;
            if send::send(library, dataset, &facts, write, None).is_ok() {
                diverted = divert::replacement(library, dataset);
            } else {
                stream::count_lost_write();
            }
            to_hub = false;
        } else {
            early = send::start_early(library, &facts, write);
        }
    }
    Some(Plan { dataset, facts, to_hub, early, write, diverted })
}

impl Plan {
    /// After a write that succeeded.
    #[inline]
    fn publish(self, library: &Library) {
        let Plan { dataset, facts, to_hub, early, write, .. } = self;
        if facts.is_anonymous {
            with_handle(library, dataset, |handle| handle.dataset.held.push(Held(write)));
            return;
        }
        let skip = |reason: Reason| {
            log!(trace, feed, "a write to {} is skipped: {reason}", facts.place.path);
            if to_hub {
                stream::send(&Record::Skipped { place: facts.place.clone(), reason: reason.into() });
            }
        };
        let write = match write {
            Ok(write) => write,
            Err(reason) => return skip(reason),
        };
        let deliver = || match if to_hub { send::send(library, dataset, &facts, &write, early) } else { Ok(()) } {
            Err(Failure::Lost) => stream::count_lost_write(),
            Err(Failure::Skipped(reason)) => skip(reason),
            Ok(()) if facts.layout.has_more => skip("some members of its type are not numbers"),
            Ok(()) => {}
        };
        if matches!(write.values, Values::InFile) {
            library.quietly(deliver)
        } else {
            deliver()
        };
        if !facts.plugins.is_empty() {
            plugins::written(library, dataset, &facts, &write);
        }
    }
}

/// The hook of every call that writes datasets.
#[inline(always)]
pub fn write(c: &mut Context, transfers: Transfers, dxpl: Id) -> Word {
    if mode::any(mode::CAPTURE) {
        return c.apart(|c| capture(c, &{ transfers }, dxpl));
    }
    let word = c.call(c.arguments);
    guard::shielded(|| calls::observe_transfers(c, &transfers, dxpl, false));
    word
}

#[inline(never)]
fn capture(c: &mut Context, transfers: &Transfers, dxpl: Id) -> Word {
    // If the real call throws, these leak.
    let mut plans = ManuallyDrop::new(SmallVec::<[Plan; 1]>::new());
    let is_alone = matches!(transfers, Transfers::One(_));
    guard::shielded(|| {
        let each = (0..transfers.count()).map_while(|n| transfers.get(n));
        c.library.quietly(|| {
            for transfer in each {
                if let Some(plan) = plan(c, &transfer, dxpl, is_alone) {
                    plans.push(plan);
                }
            }
        });
    });
    let diverted = plans.first().and_then(|plan| plan.diverted);
    let word = match diverted {
        None => c.call(c.arguments),
        // The call is still made, so that a collective write stays collective.
        Some(empty) => {
            let mut arguments = [0; 16];
            for ((to, &given), (name, _)) in arguments.iter_mut().zip(c.arguments).zip(c.hook.parameters) {
                *to = if matches!(*name, "memory" | "file") { empty as Word } else { given };
            }
            c.call(&arguments[..c.arguments.len()])
        }
    };
    guard::shielded(|| {
        let plans = std::mem::take(&mut *plans);
        if c.result >= 0 {
            drop(diverted.map(|empty| c.library.own(empty)));
        }
        calls::observe_transfers(c, transfers, dxpl, diverted.is_some());
        plans.into_iter().filter(|_| c.result >= 0).for_each(|plan| plan.publish(c.library));
    });
    word
}

/// Publishes the writes to a dataset that has just got its name.
pub fn release(library: &Library, dataset: Id, held: Vec<Held>) {
    for Held(write) in held {
        let wanted =
            library.quietly(|| Facts::of(library, dataset).map(|facts| (facts.verdict(library, dataset), facts)));
        if let Some((verdict, facts)) = wanted {
            Plan { dataset, facts, to_hub: verdict != Verdict::Unwanted, early: None, write, diverted: None }
                .publish(library);
        }
    }
}

/// The hook of every call that reads datasets.
#[inline(always)]
pub fn read(c: &mut Context, transfers: Transfers, dxpl: Id) -> Word {
    // The call is made in any case, since other ranks may be waiting in it.
    let word = c.call(c.arguments);
    let is_refused = guard::shielded(|| {
        calls::observe_transfers(c, &transfers, dxpl, false);
        let mut each = (0..transfers.count()).map_while(|n| transfers.get(n));
        mode::any(mode::DIVERT)
            && c.result >= 0
            && each.any(|transfer| divert::refuses_read(c.library, transfer.dataset))
    });
    if is_refused == Some(true) { Word::MAX } else { word }
}
