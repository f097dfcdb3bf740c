//! `libh5shim.so`: preloaded into a program, it hooks HDF5 and hands each write to plugins and to the feed.

#[macro_use]
mod channels;

mod api;
mod attributes;
mod calls;
mod capture;
mod divert;
mod errors;
mod guard;
mod hooks;
mod loader;
mod lock;
mod mode;
mod plugins;
mod space;
mod stream;
mod tables;
mod thread;
mod track;
mod types;

use std::path::PathBuf;
use std::sync::OnceLock;

/// What the process was when the shim was loaded.
struct Origin {
    pid: u32,
    folder: PathBuf,
}

fn origin() -> &'static Origin {
    static ORIGIN: OnceLock<Origin> = OnceLock::new();
    ORIGIN.get_or_init(|| Origin { pid: std::process::id(), folder: std::env::current_dir().unwrap_or_default() })
}

/// Runs once, under the loader's lock, when the shim is loaded.
fn on_load() {
    origin();
    // SAFETY: the handlers are plain functions of a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) };
    guard::install_panic_hook();
}

/// Runs once, under the loader's lock, when the first libhdf5 is found. A program without one stays silent.
fn on_first_library() {
    channels::start();
    plugins::configure();
}

extern "C" fn before_fork() {
    loader::LOADER.hold();
    tables::TABLES.hold();
}

extern "C" fn after_fork() {
    // SAFETY: `before_fork` took both.
    unsafe {
        tables::TABLES.release();
        loader::LOADER.release();
    }
}

/// The other locks may be held for long, so the child does not wait for them: it starts afresh.
extern "C" fn in_child() {
    after_fork();
    // SAFETY: the child has one thread.
    unsafe {
        stream::reset();
        plugins::reset();
    }
    capture::reset();
    thread::Thread::this().learn();
}

/// Each library's `_init` calls this after relocation and before its constructors: that is the notice of a load.
#[unsafe(no_mangle)]
pub extern "C" fn __gmon_start__() {
    guard::shielded(loader::scan);
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = __gmon_start__;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = plugins::finish_all;
