//! Keeps the shim's queries away from the program's error handler and error stack.

use crate::api::{DEFAULT, Id, Library, Name};
use std::cell::Cell;
use std::ffi::{CStr, c_int};

#[derive(Clone, Copy)]
struct Handler {
    is_v2: bool,
    address: usize,
    data: usize,
}

#[derive(Clone, Copy)]
enum State {
    Loud,
    /// Within [`Library::quietly`], before its first query. Most writes need none, and setting the handler aside
    /// takes five calls.
    Due,
    /// The program's handler has been set aside.
    Quiet(Handler),
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Loud) };
}

impl Library {
    fn handler(&self) -> Handler {
        let (mut is_v2, mut address, mut data) = (1, 0, 0);
        self.H5Eauto_is_v2(DEFAULT, &mut is_v2);
        if is_v2 != 0 {
            self.H5Eget_auto2(DEFAULT, &mut address, &mut data)
        } else {
            self.H5Eget_auto1(&mut address, &mut data)
        };
        Handler { is_v2: is_v2 != 0, address, data }
    }

    fn set_handler(&self, Handler { is_v2, address, data }: Handler) {
        // SAFETY: no handler, or the one that the program had set.
        unsafe { if is_v2 { self.H5Eset_auto2(DEFAULT, address, data) } else { self.H5Eset_auto1(address, data) } };
    }

    #[inline]
    pub fn before_query(&self) {
        if matches!(STATE.get(), State::Due) {
            self.set_handler_aside();
        }
    }

    #[inline(never)]
    fn set_handler_aside(&self) {
        STATE.set(State::Loud);
        let handler = self.handler();
        if handler.address != 0 {
            self.set_handler(Handler { address: 0, data: 0, ..handler });
        }
        STATE.set(State::Quiet(handler));
    }

    /// Whether a failed call might not return, because it would run a handler of the program's own.
    pub fn may_throw(&self) -> bool {
        self.before_query();
        let handler = if let State::Quiet(handler) = STATE.get() { handler } else { self.handler() };
        handler.address != 0 && !self.contains(handler.address)
    }

    /// Runs queries that may fail, with nothing printed, no handler called and nothing left on the error stack.
    /// Any query clears that stack, so none may follow a call of the program's that failed.
    #[inline]
    pub fn quietly<T>(&self, queries: impl FnOnce() -> T) -> T {
        struct Restore<'a>(&'a Library, State);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                if let State::Quiet(handler) = STATE.replace(State::Loud) {
                    self.0.H5Eclear2(DEFAULT);
                    if handler.address != 0 {
                        self.0.set_handler(handler);
                    }
                }
                STATE.set(self.1);
            }
        }
        let _restore = Restore(self, STATE.replace(State::Due));
        queries()
    }

    /// Puts an error of the shim's on HDF5's stack, where the program and h5py look for the cause of a failure.
    pub fn push_error(&self, function: &CStr, message: &CStr) {
        type Push = unsafe extern "C" fn(Id, Name, Name, u32, Id, Id, Id, Name, ...) -> c_int;
        let class = self.H5Eregister_class(c"h5shim".into(), c"h5shim".into(), c"".into());
        let [major, minor] = [0, 1].map(|kind| self.H5Ecreate_msg(class, kind, c"Diverted dataset".into()));
        // SAFETY: the signature of `H5Epush2`, which every HDF5 has; the format takes one string.
        unsafe {
            let push = std::mem::transmute::<usize, Push>(self.push_address());
            push(DEFAULT, c"h5shim".into(), function.into(), 0, class, major, minor, c"%s".into(), message.as_ptr());
        }
    }
}
