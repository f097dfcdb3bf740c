//! Plugins: shared libraries that get each write in the writing thread. See `include/h5shim.h`.

use crate::api::{Id, Library};
use crate::capture::{Facts, Reason, Write, read_back, try_buffer};
use crate::lock::{Lock, Locked};
use crate::tables::{self, File};
use crate::thread::Thread;
use crate::{guard, mode};
use h5shim_feed::config::{Config, Entry};
use h5shim_feed::filter::glob_matches;
use h5shim_feed::identity::Rank;
use h5shim_feed::record::Place;
use h5shim_feed::region::unravel;
use h5shim_feed::{DType, Dims, Region};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

/// The longest that a thread waits for another's turn in a plugin, in seconds. That one may in turn be waiting for
/// HDF5's own lock, which this one can hold.
const LONGEST_WAIT: u64 = 60;
/// A larger buffer for packing is not kept between writes.
const KEPT_SCRATCH: usize = 64 << 20;

/// `struct h5shim_block`.
#[repr(C)]
struct Block {
    size: usize,
    file: *const c_char,
    path: *const c_char,
    member: *const c_char,
    dtype: c_int,
    ndims: c_int,
    shape: *const u64,
    start: *const u64,
    count: *const u64,
    data: *const u8,
    bytes: usize,
    mpi_rank: c_int,
}

type Named = unsafe extern "C" fn(*const c_char);

#[derive(Clone, Copy, Default)]
struct Plugin {
    block: Option<unsafe extern "C" fn(*const Block)>,
    exec: Option<unsafe extern "C" fn(*const c_char, *const u8, usize)>,
    metadata: Option<unsafe extern "C" fn(*const c_char, *const [usize; 3], c_int)>,
    file: Option<Named>,
    finish: Option<Named>,
}

struct State {
    /// One for each entry, once they are loaded.
    plugins: Vec<Plugin>,
    /// The files that plugins have been told are open, each with its name and the plugin to tell of its closing.
    open: Vec<(u64, CString, usize)>,
    scratch: Vec<u8>,
    rank: c_int,
}

static ENTRIES: OnceLock<Vec<Entry>> = OnceLock::new();
static STATE: Lock<State> = Lock::new(State { plugins: Vec::new(), open: Vec::new(), scratch: Vec::new(), rank: -1 });

fn entries() -> &'static [Entry] {
    ENTRIES.get().map_or(&[], Vec::as_slice)
}

fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes).unwrap_or_default()
}

/// Reads the entries. The libraries are loaded when the first file is opened.
pub fn configure() {
    let config = Config::load(&crate::origin().folder, &std::env::var_os("H5SHIM_PLUGINS").unwrap_or_default());
    config.warnings.iter().for_each(|warning| log!(warn, sink, "{warning}"));
    config.errors.iter().for_each(|error| log!(err, sink, "{error}"));
    mode::set(mode::PLUGINS, !config.entries.is_empty());
    let _ = ENTRIES.set(config.entries);
}

fn load(entry: &Entry) -> Result<Plugin, String> {
    // SAFETY: the user asked for this library, and its functions have the signatures of the header.
    let plugin = unsafe {
        let handle =
            libc::dlopen(c_string(entry.library.as_os_str().as_bytes()).as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        if handle.is_null() {
            return Err(h5shim_feed::text(CStr::from_ptr(libc::dlerror()).to_bytes()));
        }
        let find = |name: &CStr| libc::dlsym(handle, name.as_ptr());
        let found = [c"h5shim_block", c"exec", c"metadata", c"file", c"finish"].map(find);
        // The program must not find the message of a failed look-up.
        libc::dlerror();
        unsafe fn function<T>(address: *mut c_void) -> Option<T> {
            // SAFETY: `T` is a function pointer, for which null is `None`.
            unsafe { std::mem::transmute_copy(&address) }
        }
        Plugin {
            block: function(found[0]),
            exec: function(found[1]),
            metadata: function(found[2]),
            file: function(found[3]),
            finish: function(found[4]),
        }
    };
    if plugin.block.is_none() && plugin.exec.is_none() && plugin.file.is_none() && plugin.finish.is_none() {
        return Err(format!("{} exports neither h5shim_block nor exec", entry.library.display()));
    }
    log!(trace, sink, "{}: loaded {} for {}", entry.origin, entry.library.display(), entry.pattern);
    Ok(plugin)
}

/// The plugins, loaded, for this thread alone.
fn state() -> Option<Locked<State>> {
    let Some(mut state) = STATE.lock_within(LONGEST_WAIT) else {
        log!(warn, sink, "a plugin has been busy in another thread for {LONGEST_WAIT} s, and misses a call");
        return None;
    };
    if state.plugins.is_empty() && !entries().is_empty() {
        let load = |entry: &Entry| {
            load(entry).inspect_err(|error| log!(err, sink, "{}: {error}", entry.origin)).unwrap_or_default()
        };
        state.plugins = entries().iter().map(load).collect();
        state.rank = Rank::here().map_or(-1, |rank| rank.rank as c_int);
        // Registered after the plugins' own destructors, so it runs before them.
        // SAFETY: a plain function of a library that is never unloaded.
        unsafe { libc::atexit(finish_all) };
    }
    Some(state)
}

/// The entries that match a dataset, by its path or by the name that the program gave it.
pub fn matching(place: &Place, given: &[u8]) -> Vec<usize> {
    let matches = |entry: &Entry| {
        entry.pattern.matches(&place.file, &place.path) || entry.pattern.matches(&place.file, &h5shim_feed::text(given))
    };
    (0..entries().len()).filter(|&n| matches(&entries()[n])).collect()
}

impl State {
    fn announce(&mut self, number: u64, file: &File) {
        for (n, entry) in entries().iter().enumerate() {
            let glob = entry.pattern.as_str();
            let globs = [Some(glob), glob.split_once(':').map(|(file, _)| file)];
            if globs
                .into_iter()
                .flatten()
                .any(|glob| glob_matches(glob, &file.name) || glob_matches(glob, &h5shim_feed::text(&file.given)))
            {
                let name = c_string(&file.given);
                log!(trace, sink, "{}: file({name:?})", entry.origin);
                // SAFETY: the plugin's function, with a C string.
                self.plugins[n].file.inspect(|opened| unsafe { opened(name.as_ptr()) });
                self.open.push((number, name, n));
            }
        }
    }

    fn finish(&mut self, which: impl Fn(u64) -> bool) {
        for (_, name, n) in self.open.extract_if(.., |open| which(open.0)) {
            log!(trace, sink, "{}: finish({name:?})", entries()[n].origin);
            // SAFETY: the plugin's function, with a C string.
            self.plugins[n].finish.inspect(|finish| unsafe { finish(name.as_ptr()) });
        }
    }
}

/// Returns the number by which to tell of its closing, or 0.
pub fn file_opened(file: &File) -> u64 {
    let Some(mut state) = mode::any(mode::PLUGINS).then(state).flatten() else { return 0 };
    let number = tables::next_serial();
    state.announce(number, file);
    number
}

pub fn file_closed(number: u64) {
    if let Some(mut state) = state() {
        state.finish(|open| open == number);
    }
}

/// At exit.
pub extern "C" fn finish_all() {
    // A plugin may itself have called `exit`.
    if mode::any(mode::PLUGINS) && !Thread::this().is_inside.get() {
        guard::shielded(|| STATE.lock_within(LONGEST_WAIT).map(|mut state| state.finish(|_| true)));
    }
}

/// In a forked child: the parent's files are not the child's to finish.
///
/// # Safety
/// No other thread exists.
pub unsafe fn reset() {
    // SAFETY: the caller's promise. The old state is not dropped, since it may be half changed.
    unsafe { STATE.break_open().write(State { plugins: Vec::new(), open: Vec::new(), scratch: Vec::new(), rank: -1 }) };
}

/// Freeprocessing's three numbers. Unit axes drop out, those that count steps first; then leading axes fold.
fn three_axes(write: &Write, max: &[u64]) -> [usize; 3] {
    let mut shape: Vec<(usize, u64)> =
        write.file.shape().unwrap_or_else(|| [write.file.count(), 1, 1][..].into()).into_iter().enumerate().collect();
    let last = shape.len() - 1;
    let is_steps = |axis: usize| max.get(axis).is_some_and(|&max| max > write.file.extent[axis]);
    while shape.len() > 3
        && let Some(unit) = (0..shape.len())
            .filter(|&at| shape[at].1 == 1)
            .min_by_key(|&at| (!is_steps(shape[at].0), ![0, last].contains(&shape[at].0)))
    {
        shape.remove(unit);
    }
    let (leading, [(_, y), (_, z)]) = shape.split_last_chunk().expect("there are at least three axes");
    [leading.iter().map(|axis| axis.1).product::<u64>() as usize, *y as usize, *z as usize]
}

/// The boxes of a write, in the order of its values: itself, or else each row.
fn boxes(write: &Write, mut visit: impl FnMut(&Region)) {
    let extent = &write.file.extent;
    if write.file.is_box() {
        return visit(&write.file.bounds());
    }
    for run in write.file.runs() {
        let (mut at, last) = (run.start, extent.len() - 1);
        while at < run.start + run.len {
            let mut row = Region { start: unravel(at, extent), count: Dims::from_elem(1, extent.len()) };
            row.count[last] = (run.start + run.len - at).min(extent[last] - row.start[last]);
            visit(&row);
            at += row.count[last];
        }
    }
}

/// Hands a write that succeeded to the plugins that match its dataset.
pub fn written(library: &Library, dataset: Id, facts: &Facts, write: &Write) {
    let Some(mut state) = state() else { return };
    // After `finish`, as in an `atexit` handler of the program's, the plugins are told of the file again.
    if facts.file.announced != 0 && state.open.is_empty() {
        state.announce(facts.file.announced, &facts.file);
    }
    if let Err(reason) = call(&mut state, library, dataset, facts, write) {
        log!(warn, sink, "plugins miss a write to {}: {reason}", facts.place.path);
    }
    if state.scratch.len() > KEPT_SCRATCH {
        state.scratch = Vec::new();
    }
}

fn call(state: &mut State, library: &Library, dataset: Id, facts: &Facts, write: &Write) -> Result<(), Reason> {
    let State { plugins, scratch, rank, .. } = state;
    let has_three_axes = write.file.extent.len() >= 3;
    let plugins = || {
        facts
            .plugins
            .iter()
            .map(|&n| (&entries()[n], plugins[n]))
            .filter(|(_, plugin)| plugin.block.is_some() || (plugin.exec.is_some() && has_three_axes))
    };
    for (_, column) in write.members(facts).filter(|_| plugins().next().is_some()) {
        let (len, cursor) = (write.file.count() as usize * column.dtype.size(), write.cursor(Some(column)));
        let values = match cursor.as_ref().and_then(|cursor| cursor.in_place(len)) {
            Some(values) => values,
            None => {
                if scratch.len() < len {
                    *scratch = try_buffer(len)?;
                }
                match cursor.clone() {
                    Some(mut cursor) => cursor.fill(&mut scratch[..len]),
                    None => {
                        library.quietly(|| read_back(library, dataset, &write.file.bounds(), &mut scratch[..len]))?
                    }
                }
                &scratch[..len]
            }
        };
        let [file, path, given] = [&*facts.file.absolute, &facts.path, &facts.given].map(c_string);
        let member = c_string(column.name.trim_start_matches('.').as_bytes());
        for (entry, plugin) in plugins() {
            log!(trace, sink, "{}: {len} bytes of {}{}", entry.origin, facts.place.path, column.name);
            if let Some(block) = plugin.block {
                let mut rest = values;
                boxes(write, |region| {
                    let data;
                    (data, rest) = rest.split_at(region.cells() as usize * column.dtype.size());
                    let described = Block {
                        size: size_of::<Block>(),
                        file: file.as_ptr(),
                        path: path.as_ptr(),
                        member: member.as_ptr(),
                        dtype: column.dtype as c_int,
                        ndims: region.start.len() as c_int,
                        shape: write.file.extent.as_ptr(),
                        start: region.start.as_ptr(),
                        count: region.count.as_ptr(),
                        data: data.as_ptr(),
                        bytes: data.len(),
                        mpi_rank: *rank,
                    };
                    // SAFETY: the plugin's function, with pointers that outlive the call.
                    unsafe { block(&described) };
                });
            } else if let Some(exec) = plugin.exec {
                let dtype = if column.dtype == DType::Bool { DType::U8 } else { column.dtype } as c_int;
                if !column.name.is_empty() || (plugin.metadata.is_some() && dtype > DType::F64 as c_int) {
                    log_once!(
                        warn,
                        sink,
                        "{}: exec does not get {}, whose type has no number; h5shim_block would",
                        entry.origin,
                        facts.place.path
                    );
                    continue;
                }
                // SAFETY: as above.
                unsafe {
                    plugin.metadata.inspect(|metadata| metadata(given.as_ptr(), &three_axes(write, &facts.max), dtype));
                    exec(given.as_ptr(), values.as_ptr(), len);
                }
            }
        }
    }
    Ok(())
}
