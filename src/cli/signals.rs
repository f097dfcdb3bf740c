//! Takes signals on the main thread, and tells one that was sent to this process from one sent to its whole group.

use libc::{c_int, sigset_t};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, mem, ptr};

/// These ask a command to end.
const INTERRUPTS: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// These keep their usual meaning for this process alone.
const OWN: [c_int; 10] = [
    libc::SIGKILL,
    libc::SIGSTOP,
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGSYS,
    libc::SIGTTIN,
    libc::SIGTTOU,
];

/// The signal mask that the process started with, and whether it ignored `SIGCHLD`.
static INHERITED: OnceLock<(sigset_t, bool)> = OnceLock::new();

fn set_of(signals: impl Iterator<Item = c_int>) -> sigset_t {
    // SAFETY: zeros are the empty set, and `sigaddset` refuses a bad number.
    unsafe {
        let mut set = mem::zeroed();
        signals.for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: only reads the disposition.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes a child start with the signal state that this process started with.
pub fn as_inherited(command: &mut Command) -> &mut Command {
    let Some(&(mask, ignores_children)) = INHERITED.get() else { return command };
    // SAFETY: both calls are safe between `fork` and `exec`.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGCHLD, if ignores_children { libc::SIG_IGN } else { libc::SIG_DFL });
            libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
            Ok(())
        })
    }
}

pub fn send(pid: u32, signal: c_int) {
    if let Ok(pid @ 2..) = i32::try_from(pid) {
        // SAFETY: a plain system call, for one process.
        unsafe { libc::kill(pid, signal) };
    }
}

/// Ends this process by the signal that ended the job, leaving no core of its own.
pub fn die_by(signal: c_int) -> i32 {
    // SAFETY: plain system calls.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of([signal].into_iter()), ptr::null_mut());
        libc::raise(signal);
    }
    128 + signal
}

/// Blocked signals. Make it before any thread, so that all inherit the mask.
pub struct Signals(sigset_t);

impl Signals {
    fn block(set: sigset_t) -> Signals {
        // SAFETY: calls on local sets. An ignored `SIGCHLD` would take the job's exit status away.
        INHERITED.get_or_init(|| unsafe {
            let mut before = mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, &mut before);
            (before, libc::signal(libc::SIGCHLD, libc::SIG_DFL) == libc::SIG_IGN)
        });
        Signals(set)
    }

    /// All that can be passed on to a job.
    pub fn all() -> Signals {
        Signals::block(set_of((1..=libc::SIGRTMAX()).filter(|signal| !OWN.contains(signal))))
    }

    /// Those that end a command. A file that grows past its limit then gives an error, not a signal.
    pub fn interrupts() -> Signals {
        Signals::block(set_of(INTERRUPTS.into_iter().chain([libc::SIGXFSZ])))
    }

    /// The next signal, unless this process caused it itself.
    pub fn next(&self, timeout: Duration) -> Option<c_int> {
        let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: the kernel fills `info`.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let signal = libc::sigtimedwait(&self.0, &mut info, &timeout);
            (signal > 0 && info.si_pid() != libc::getpid()).then_some(signal)
        }
    }

    /// Whether a signal that asks to end comes in time. `nohup` is honoured.
    pub fn is_interrupted_within(&self, timeout: Duration) -> bool {
        self.next(timeout)
            .is_some_and(|signal| INTERRUPTS.contains(&signal) && !(signal == libc::SIGHUP && is_ignored(signal)))
    }
}

/// An idle process in this process's group, with signals blocked. A signal that is pending for it too came from the
/// terminal, or was sent to the whole group or the whole Slurm step, so the job has had it already.
pub struct Witness(Option<Child>);

impl Witness {
    pub fn new() -> Witness {
        let mut cat = Command::new("/bin/cat");
        cat.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let all = set_of(1..=libc::SIGRTMAX());
        // SAFETY: the call is safe between `fork` and `exec`.
        unsafe {
            cat.pre_exec(move || {
                libc::sigprocmask(libc::SIG_SETMASK, &all, ptr::null_mut());
                Ok(())
            })
        };
        Witness(cat.spawn().ok())
    }

    /// The signals that it has had, a bit each.
    fn pending(&self) -> u64 {
        let status = self
            .0
            .as_ref()
            .and_then(|cat| fs::read_to_string(format!("/proc/{}/status", cat.id())).ok())
            .unwrap_or_default();
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok()).unwrap_or(0)
    }

    /// Which of `first`, and the signals that follow it closely, came to this process alone.
    pub fn sift(&mut self, first: c_int, signals: &Signals) -> Vec<(c_int, bool)> {
        // A sender that goes through a list of processes needs a moment to reach the witness.
        std::thread::sleep(Duration::from_millis(20));
        let (mut arrived, mut pending) = (vec![first], self.pending());
        // A pending signal cannot be taken from the witness, so a new one takes over, with no gap between the two.
        while self.pending() != 0 {
            let old = mem::replace(self, Witness::new());
            arrived.extend(std::iter::from_fn(|| signals.next(Duration::ZERO)));
            pending |= old.pending();
        }
        arrived.into_iter().map(|signal| (signal, pending >> (signal - 1) & 1 == 0)).collect()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(mut cat) = self.0.take() {
            let _ = cat.kill().and_then(|()| cat.wait());
        }
    }
}
