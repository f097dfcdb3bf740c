//! Messages by channel and class, chosen by `H5SHIM_DEBUG`, on `tracing` with a layer that does one `write` a line.

use crate::mode;
use h5shim_feed::identity::Rank;
use std::ffi::OsString;
use std::fmt::Debug;
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::{env, fs, io};
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// `log!(class, channel, "format", arguments…)`.
macro_rules! log {
    (err, $($rest:tt)*) => { log!(ERROR, $($rest)*) };
    (warn, $($rest:tt)*) => { log!(WARN, $($rest)*) };
    (fixme, $($rest:tt)*) => { log!(INFO, $($rest)*) };
    (trace, $($rest:tt)*) => { log!(TRACE, $($rest)*) };
    ($level:ident, $channel:ident, $($format:tt)*) => {
        tracing::event!(target: stringify!($channel), tracing::Level::$level, $($format)*)
    };
}

/// Like [`log!`], but only the first time that this line is reached.
macro_rules! log_once {
    ($($all:tt)*) => {{
        static SAID: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
        if !SAID.swap(true, std::sync::atomic::Ordering::Relaxed) {
            log!($($all)*);
        }
    }};
}

const CHANNELS: [&str; 4] = ["hdf5", "loader", "sink", "feed"];
const CLASSES: [(&str, Level); 4] =
    [("err", Level::ERROR), ("warn", Level::WARN), ("fixme", Level::INFO), ("trace", Level::TRACE)];

/// Whether each class of each channel is on.
#[derive(Debug, PartialEq)]
struct Switches([[bool; 4]; 4]);

impl Default for Switches {
    fn default() -> Switches {
        Switches([[true, true, true, false]; 4])
    }
}

impl Switches {
    /// Applies `channel=+class,-class;…`, and returns the words that it does not know.
    fn apply(&mut self, settings: &str) -> Vec<String> {
        let mut unknown = Vec::new();
        for setting in settings.split(';').map(str::trim).filter(|setting| !setting.is_empty()) {
            let (channel, classes) = setting.split_once('=').unwrap_or((setting, "trace"));
            let channel = channel.trim().to_lowercase();
            let channels =
                match CHANNELS.iter().position(|&name| name == channel || (name, &*channel) == ("sink", "freeproc")) {
                    Some(at) => at..at + 1,
                    None if channel == "all" => 0..CHANNELS.len(),
                    None => {
                        unknown.push(format!("channel '{channel}'"));
                        continue;
                    }
                };
            for class in classes.split(',').map(str::trim).filter(|class| !class.is_empty()) {
                let name = class.strip_prefix(['+', '-']).unwrap_or(class).trim();
                match CLASSES.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)) {
                    Some(at) => self.0[channels.clone()].iter_mut().for_each(|on| on[at] = !class.starts_with('-')),
                    None => unknown.push(format!("class '{name}'")),
                }
            }
        }
        unknown
    }

    fn is_on(&self, channel: &str, level: Level) -> bool {
        CHANNELS.iter().position(|&name| name == channel).is_some_and(|channel| self.0[channel][class(level)])
    }
}

fn class(level: Level) -> usize {
    CLASSES.iter().position(|class| class.1 == level).unwrap_or(3)
}

/// The stock `fmt` layer keeps a thread-local buffer, which aborts the program in an `atexit` handler.
struct Lines {
    switches: Switches,
    /// `H5SHIM_LOG`, made absolute.
    file: Option<OsString>,
    rank: u32,
}

impl Lines {
    /// The log is opened for each line, since the program may close any descriptor and reuse its number.
    fn open(&self, name: &OsString) -> io::Result<fs::File> {
        let (mut path, mut rest) = (Vec::new(), name.as_bytes());
        while !rest.is_empty() {
            rest = match rest {
                [b'%', b'p', rest @ ..] => write!(path, "{}", std::process::id()).map(|()| rest)?,
                [b'%', b'r', rest @ ..] => write!(path, "{}", self.rank).map(|()| rest)?,
                _ => path.write_all(&rest[..1]).map(|()| &rest[1..])?,
            };
        }
        fs::File::options().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(OsString::from_vec(path))
    }

    fn write(&self, class: &str, channel: &str, message: &str) {
        let line = format!("h5shim[{}] {channel}:{class} {}\n", std::process::id(), h5shim_feed::printable(message));
        let to_file = self.file.as_ref().map(|name| without_signals(|| self.open(name)?.write_all(line.as_bytes())));
        if let Some(Err(error)) = &to_file {
            static SAID: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
            if !SAID.swap(true, std::sync::atomic::Ordering::Relaxed) {
                to_stderr(&format!("h5shim: cannot write to H5SHIM_LOG, so its lines go here: {error}\n"));
            }
        }
        if !matches!(to_file, Some(Ok(()))) {
            to_stderr(&line);
        }
    }
}

fn to_stderr(line: &str) {
    // Not through `io::stderr`, whose lock another thread may hold at a fork.
    // SAFETY: the bytes outlive the call.
    let _ = without_signals(|| h5shim_feed::shm::check(unsafe { libc::write(2, line.as_ptr().cast(), line.len()) }));
}

/// Writes without the `SIGPIPE` or `SIGXFSZ` that a closed pipe or a size limit would send to the program.
pub fn without_signals<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    // SAFETY: calls on local signal sets; the thread's mask is put back.
    unsafe {
        let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigaddset(&mut blocked, libc::SIGPIPE);
        libc::sigaddset(&mut blocked, libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let result = write();
        if result.as_ref().is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EPIPE | libc::EFBIG))) {
            libc::sigtimedwait(&blocked, std::ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        self.switches.is_on(metadata.target(), *metadata.level())
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let (class, channel) = (CLASSES[class(*event.metadata().level())].0, event.metadata().target());
        event.record(&mut |_: &Field, message: &dyn Debug| self.write(class, channel, &format!("{message:?}")));
    }
}

/// Reads the environment, and turns the channels on.
pub fn start() {
    let file =
        env::var_os("H5SHIM_LOG").filter(|name| !name.is_empty()).map(|name| crate::origin().folder.join(name).into());
    let mut lines = Lines { switches: Switches::default(), file, rank: Rank::here().map_or(0, |rank| rank.rank) };
    for variable in ["LIBSITU_DEBUG", "H5SHIM_DEBUG"] {
        let unknown = lines.switches.apply(&env::var_os(variable).unwrap_or_default().to_string_lossy());
        if !unknown.is_empty() {
            let (channels, classes) = (CHANNELS.join(", "), CLASSES.map(|class| class.0).join(", "));
            let valid = format!("the channels are {channels} and all, and the classes are {classes}");
            lines.write("warn", "loader", &format!("{variable} has no {}; {valid}", unknown.join(" or ")));
        }
    }
    mode::set(mode::TRACE, lines.switches.is_on("hdf5", Level::TRACE));
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_settings_win() {
        let mut switches = Switches::default();
        assert!(switches.apply(" all=-fixme; hdf5 = +trace , -warn;freeproc=trace;;").is_empty());
        let (quiet, traced) = ([true, true, false, false], [true, true, false, true]);
        assert_eq!(switches, Switches([[true, false, false, true], quiet, traced, quiet]));
        assert_eq!(switches.apply("hdf=+trace;feed=+loud"), ["channel 'hdf'", "class 'loud'"]);
    }

    #[test]
    fn fuzz_nonsense_never_stops_a_good_setting() {
        let words = ["hdf5", "all", "=", "+", "-", ",", ";", "trace", "err", " ", "é", "\u{130}", "\0"];
        for seed in 0..h5shim_feed::fuzz_rounds() {
            let mut rng = fastrand::Rng::with_seed(seed);
            let settings: String = (0..rng.usize(0..20)).map(|_| rng.choice(words).unwrap()).collect();
            let mut switches = Switches::default();
            switches.apply(&format!("{settings};feed=+trace,-err"));
            assert!(switches.is_on("feed", Level::TRACE) && !switches.is_on("feed", Level::ERROR), "{settings:?}");
        }
    }
}
