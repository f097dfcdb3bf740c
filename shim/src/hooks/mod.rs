//! What every hook does around the real call. The hooks themselves are listed in [`list`].
//!
//! The program's error handler may throw a C++ exception through a hook. The shim's own unwinder cannot resume
//! that, so no value with a destructor may be alive across the real call.

#[macro_use]
mod define;
mod list;

pub use list::{COUNT, HOOKS};

use crate::api::{COPIES, Id, LIBRARIES, Library};
use crate::thread::Thread;
use crate::{calls, guard, loader, mode, stream, tables};
use h5shim_feed::arch;
use h5shim_feed::call::Action;
use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Acquire;

/// An argument or result as it is in its register. Every hooked function has only integers and pointers.
pub type Word = usize;

/// The thunk after those of the copies: it serves an export that another interposer follows.
pub const CHAINED: usize = COPIES;

/// How to read a [`Word`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Id,
    Int,
    Size,
    Text,
    Address,
    /// One number per axis.
    Numbers,
}

/// A C string of the program's, which may be null.
#[derive(Clone, Copy)]
pub struct Text(pub Word);

impl Text {
    /// Only once the real call has accepted it.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: HDF5 has just read the same string.
        if self.0 == 0 { b"" } else { unsafe { CStr::from_ptr(self.0 as *const _) }.to_bytes() }
    }
}

/// An array of the program's, of 64-bit numbers or ids, which may be null.
#[derive(Clone, Copy)]
pub struct Numbers(pub Word);

impl Numbers {
    /// `len` must be the length that HDF5 takes it to have.
    #[inline]
    pub fn get(&self, len: usize) -> Option<&[u64]> {
        // SAFETY: HDF5 reads the same numbers.
        (self.0 != 0).then(|| unsafe { std::slice::from_raw_parts(self.0 as *const u64, len) })
    }
}

/// One hooked function.
pub struct Hook {
    pub index: usize,
    pub name: &'static str,
    pub action: Action,
    pub parameters: &'static [(&'static str, Kind)],
    pub returns: Kind,
    /// The bits of [`mode`] under which it has work to do.
    when: u32,
    /// The address of each thunk, and last that of the export.
    addresses: fn(usize) -> usize,
}

impl Hook {
    pub fn thunk(&self, place: usize) -> usize {
        (self.addresses)(place)
    }

    pub fn export(&self) -> usize {
        (self.addresses)(CHAINED + 1)
    }
}

/// A call in progress.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub hook: &'static Hook,
    pub library: &'static Library,
    pub arguments: &'a [Word],
    /// What the real function returned.
    pub result: i64,
    /// When the real call started and ended, if anybody observes.
    pub ticks: (u64, u64),
    /// A handle with a later serial number was opened during or after this call.
    pub serial: u64,
    place: usize,
    call: &'a dyn Fn(usize, &[Word]) -> Word,
}

thread_local! {
    /// The hook that this thread has just passed on to another interposer, so that its thunk does not count it again.
    static PASSED_ON: Cell<usize> = const { Cell::new(usize::MAX) };
}

impl<'a> Context<'a> {
    /// `call` calls the function at an address with the hook's signature.
    #[inline]
    fn new(
        hook: &'static Hook,
        place: usize,
        arguments: &'a [Word],
        call: &'a dyn Fn(usize, &[Word]) -> Word,
    ) -> Context<'a> {
        let library = LIBRARIES.get(place).unwrap_or_else(|| {
            rarely();
            &LIBRARIES[loader::CHAIN[hook.index].1.load(Acquire)]
        });
        Context { hook, library, arguments, result: -1, ticks: (0, 0), serial: tables::serial(), place, call }
    }

    /// Whether the shim has anything to do with this call.
    #[inline(always)]
    fn begin(&self) -> bool {
        if mode::any(mode::CHAINED | mode::BROKEN) || Thread::this().is_inside.get() {
            rarely();
            let seen = self.place != CHAINED && PASSED_ON.get() == self.hook.index;
            if seen {
                PASSED_ON.set(usize::MAX);
            }
            if seen || Thread::this().is_inside.get() || mode::any(mode::BROKEN) {
                return false;
            }
        }
        if self.hook.when & mode::POLL != 0 && stream::is_due() {
            poll();
        }
        true
    }

    /// Makes the real call.
    #[inline(always)]
    pub fn call(&mut self, arguments: &[Word]) -> Word {
        let observed = mode::any(mode::OBSERVE);
        let start = if observed { arch::ticks() } else { 0 };
        let word = if self.place == CHAINED {
            rarely();
            PASSED_ON.set(self.hook.index);
            let word = (self.call)(loader::CHAIN[self.hook.index].0.load(Acquire), arguments);
            PASSED_ON.set(usize::MAX);
            word
        } else {
            (self.call)(self.library.real(self.hook.index), arguments)
        };
        self.ticks = (start, if observed { arch::ticks() } else { 0 });
        self.result = match self.hook.returns {
            Kind::Id => self.library.id(word),
            Kind::Int => (word as i32).into(),
            _ => word as i64,
        };
        word
    }

    /// Makes the real call, then runs `work` if it succeeded, and reports the call to those who observe.
    #[inline(always)]
    pub fn then(&mut self, work: impl Fn(&Context)) -> Word {
        let word = self.call(self.arguments);
        guard::shielded(|| {
            // A call is reported while its handle is in the table.
            let opens = matches!(self.hook.action, Action::Create | Action::Open);
            if !opens {
                calls::observe(self);
            }
            if self.result >= 0 && mode::any(self.hook.when) {
                work(self);
            }
            if opens {
                calls::observe(self);
            }
        });
        word
    }

    /// Hands a copy to code that is not part of the hook, so that the original can stay in registers.
    #[inline(always)]
    pub fn apart<T>(&self, work: impl FnOnce(&mut Context) -> T) -> T {
        work(&mut { *self })
    }

    /// The `n`th of the arguments that are ids, or 0.
    #[inline(always)]
    pub fn nth_id(&self, n: usize) -> Id {
        let mut ids = self.hook.parameters.iter().zip(self.arguments).filter(|(parameter, _)| parameter.1 == Kind::Id);
        ids.nth(n).map_or(0, |(_, &word)| self.library.id(word))
    }
}

/// Marks a branch, so that the compiler keeps it out of the lines of code that every call fetches.
#[cold]
fn rarely() {}

#[cold]
#[inline(never)]
fn poll() {
    guard::shielded(stream::poll);
}

/// Whether a call through the thunk at `place` can go straight to HDF5.
#[inline(always)]
fn is_idle(place: usize, when: u32) -> bool {
    place != CHAINED
        && !mode::any(when | mode::OBSERVE | mode::CHAINED)
        && !(when & mode::POLL != 0 && stream::is_due())
}
