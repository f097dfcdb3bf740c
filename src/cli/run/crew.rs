//! The launchers that `mpirun` or `srun` started for one job on this machine. The first to come leads: it alone has
//! sinks, and the others start their programs only once those are ready.

use anyhow::{Context, Result};
use h5shim_feed::socket;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

pub enum Role {
    Leader(Crew),
    Follower(Follower),
}

/// Waits for a leader to be ready, or becomes it. `None` if `gives_up` says so first.
pub fn meet(job: &str, gives_up: impl Fn() -> bool) -> Result<Option<Role>> {
    let address = SocketAddr::from_abstract_name(format!("h5shim-launchers/{}/{job}", socket::user()))?;
    while !gives_up() {
        match UnixListener::bind_addr(&address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            listener => {
                let listener = listener.context("cannot meet the job's other launchers")?;
                return Ok(Some(Role::Leader(Crew { listener, counts: Arc::default() })));
            }
        }
        // A leader that refuses its options goes without a word, and the next one finds the same fault.
        if let Ok(mut leader) = UnixStream::connect_addr(&address) {
            socket::check_peer(&leader).context("cannot meet the job's other launchers")?;
            while !socket::wait_readable(&leader, Duration::from_millis(20)) {
                if gives_up() {
                    return Ok(None);
                }
            }
            if leader.read_exact(&mut [0]).is_ok() {
                return Ok(Some(Role::Follower(Follower(leader))));
            }
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok(None)
}

/// The leader's side.
pub struct Crew {
    listener: UnixListener,
    counts: Arc<[AtomicUsize; 2]>,
}

impl Crew {
    /// Lets the followers start, now and whenever they come.
    pub fn admit(&self) -> Result<()> {
        let (listener, counts) = (self.listener.try_clone()?, self.counts.clone());
        let admit = move |mut follower: UnixStream| {
            counts.iter().rev().for_each(|count| _ = count.fetch_add(1, SeqCst));
            let counts = counts.clone();
            thread::spawn(move || {
                let _ = follower.write_all(&[1]).and_then(|()| io::copy(&mut follower, &mut io::sink()));
                counts[1].fetch_sub(1, SeqCst);
                // It closes with this process, which is what a follower that has failed waits for.
                std::mem::forget(follower);
            });
        };
        thread::Builder::new().name("crew".into()).spawn(move || {
            listener.incoming().map_while(Result::ok).filter(|peer| socket::check_peer(peer).is_ok()).for_each(admit);
        })?;
        Ok(())
    }

    /// How many followers have come, and how many are still running their programs.
    pub fn followers(&self) -> [usize; 2] {
        self.counts.each_ref().map(|count| count.load(SeqCst))
    }
}

impl Drop for Crew {
    /// A launcher that comes now waits for this process to end, and then leads.
    fn drop(&mut self) {
        // SAFETY: a call on our own socket.
        unsafe { libc::shutdown(self.listener.as_raw_fd(), libc::SHUT_RDWR) };
    }
}

/// Keeps the leader's hub up.
pub struct Follower(UnixStream);

impl Follower {
    /// Says that this rank's program has ended, and waits at most `patience` for the leader to finish.
    pub fn leave(self, patience: Duration) {
        let _ = self.0.shutdown(std::net::Shutdown::Write);
        socket::wait_readable(&self.0, patience);
    }
}
