//! Reports each call: as a line on the `hdf5` channel, and as a [`Call`] to a hub that records.

mod measure;
mod names;
mod trace;

use crate::api::{Id, Library};
use crate::capture::{Transfer, Transfers};
use crate::hooks::Context;
use crate::thread::Thread;
use crate::{attributes, mode, stream};
use h5shim_feed::call::{Action, Call, flags};
use trace::trace;

#[inline(always)]
fn call_of(c: &Context) -> Call {
    let (start, end) = c.ticks;
    Call {
        start,
        duration: end.saturating_sub(start),
        result: c.result,
        thread: Thread::this().id(),
        function: c.hook.index as u16,
        ..Call::default()
    }
}

/// Reports a call that moves no dataset's values. All that does not concern the hook falls away as it is compiled.
#[inline(always)]
pub fn observe(c: &Context) {
    if c.ticks.0 == 0 {
        return;
    }
    let (family, action) = (c.hook.name.as_bytes()[2], c.hook.action);
    let moves_values = family == b'A' && matches!(action, Action::Read | Action::Write) && c.result >= 0;
    let bytes = if moves_values { attributes::size(c.library, c.nth_id(0), c.nth_id(1)).unwrap_or(0) } else { 0 };
    trace(c, bytes, 0);
    if mode::any(mode::CALLS) {
        let call = Call { bytes, ..call_of(c) };
        match (family, action) {
            (b'S' | b'P', _) => stream::send_call(&call),
            (_, Action::Create | Action::Open) if c.result >= 0 => send_about(c.library, c.result, &call),
            _ => send_about(c.library, c.nth_id(0), &call),
        }
    }
}

#[inline(never)]
fn send_about(library: &Library, id: Id, call: &Call) {
    stream::send_call(&Call { object: names::object(library, id), ..*call });
}

/// Reports a read or write of datasets. `diverted` is its only write's.
#[inline(always)]
pub fn observe_transfers(c: &Context, transfers: &Transfers, dxpl: Id, diverted: bool) {
    match transfers {
        _ if c.ticks.0 == 0 => {}
        Transfers::One(transfer) => report_transfer(c, Some(transfer), dxpl, diverted, (0, 1)),
        &Transfers::Many(count, _) => report_transfers(c, transfers, dxpl, count),
    }
}

#[inline(never)]
fn report_transfers(c: &Context, transfers: &Transfers, dxpl: Id, count: usize) {
    let shares = if c.result < 0 { 1 } else { count };
    for n in 0..shares {
        let transfer = (c.result >= 0).then(|| transfers.get(n)).flatten();
        report_transfer(c, transfer.as_ref(), dxpl, false, (n as u64, shares as u64));
    }
}

/// The `n`th of a call's `count` transfers gets that share of its time.
#[inline(always)]
fn report_transfer(c: &Context, transfer: Option<&Transfer>, dxpl: Id, diverted: bool, (n, count): (u64, u64)) {
    let mut call = call_of(c);
    if count > 1 {
        call.duration /= count;
        call.start += n * call.duration;
    }
    match transfer {
        Some(transfer) if c.result >= 0 => measure::measure(c.library, transfer, dxpl, &mut call),
        Some(transfer) => call.object = names::object(c.library, transfer.dataset),
        None => {}
    }
    call.flags |= if diverted { flags::DIVERTED } else { 0 };
    trace(c, call.bytes, call.selection);
    if mode::any(mode::CALLS) {
        stream::send_call(&call);
    }
}
