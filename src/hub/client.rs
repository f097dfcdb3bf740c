//! Joins another process's hub. Large frames are read where they lie, in its shared memory.

use super::wire::{self, Data, Reply, Request};
use crate::dispatch::{Missed, Next, Subscription};
use crate::engine::Status;
use crate::event::{Event, Wants};
use crate::frame::Buffer;
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use h5shim_feed::pool::{Lease, Pool};
use h5shim_feed::socket::{self, Role};
use parking_lot::Mutex;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

/// How long a hub may take to answer.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long to wait for the answer to [`Request::Poll`]. A later one is read by the next call.
const POLL: Duration = Duration::from_millis(100);

/// The names of this user's feeds that have a hub in this network namespace.
pub fn list_feeds() -> Result<Vec<String>> {
    let table = std::fs::read("/proc/net/unix").context("cannot read /proc/net/unix")?;
    let prefix = format!(" @{}", socket::prefix());
    let mut feeds: Vec<String> =
        String::from_utf8_lossy(&table).lines().filter_map(|line| Some(line.split_once(&prefix)?.1.into())).collect();
    feeds.sort();
    feeds.dedup();
    Ok(feeds)
}

/// One connection. It stays open for as long as anything that it was lent is in use.
struct Link {
    socket: UnixStream,
    sending: Mutex<()>,
    pools: Vec<Arc<Pool>>,
    memory: u64,
    pid: u32,
}

impl Link {
    /// `None` if no hub is there.
    fn open(feed: &str) -> Result<Option<Link>> {
        let open = || {
            let socket = socket::connect(feed, Role::Client)?;
            if !socket::wait_readable(&socket, PATIENCE) {
                return Err(io::Error::other("its hub does not answer; it may be stopped"));
            }
            let (memory, files) = socket::receive(&socket)?;
            socket.set_nonblocking(false)?;
            let pools = files.iter().map(Pool::open).collect::<io::Result<_>>()?;
            Ok(Link {
                socket,
                sending: Mutex::default(),
                pools,
                memory: u64::from_ne_bytes(memory),
                pid: std::process::id(),
            })
        };
        match open() {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ConnectionRefused
                        | ErrorKind::ConnectionReset
                        | ErrorKind::UnexpectedEof
                        | ErrorKind::BrokenPipe
                ) =>
            {
                Ok(None)
            }
            link => link.map(Some).with_context(|| format!("cannot join the feed '{feed}'")),
        }
    }

    /// For a hub that was there a moment ago.
    fn reopen(feed: &str) -> Result<Link> {
        Link::open(feed)?.with_context(|| format!("the hub of the feed '{feed}' has gone"))
    }

    /// A hub that has gone shows when its answer is read. A forked child must not speak for its parent.
    fn send(&self, request: &Request) {
        if self.pid == std::process::id() {
            let _turn = self.sending.lock();
            let _ = wire::send(&self.socket, request);
        }
    }

    fn ask(&self, request: &Request) -> Result<Reply> {
        self.send(request);
        anyhow::ensure!(socket::wait_readable(&self.socket, PATIENCE), "the hub does not answer");
        match wire::receive(&mut &self.socket, 1 << 20).context("the hub has gone")? {
            Reply::Refused(reason) => bail!(reason),
            reply => Ok(reply),
        }
    }
}

/// A feed whose hub is in another process.
pub struct Client {
    feed: String,
    link: Link,
}

impl Client {
    /// `None` if the feed has no hub.
    pub fn join(feed: &str) -> Result<Option<Client>> {
        Ok(Link::open(feed)?.map(|link| Client { feed: feed.into(), link }))
    }

    pub fn memory(&self) -> u64 {
        self.link.memory
    }

    pub fn status(&self) -> Result<Status> {
        match self.link.ask(&Request::Status)? {
            Reply::Status(status) => Ok(status),
            _ => bail!("the hub's answer makes no sense"),
        }
    }

    /// How many launchers have ever joined the hub, and how many are there now.
    pub fn launchers(&self) -> Result<[usize; 2]> {
        match self.link.ask(&Request::Launchers)? {
            Reply::Launchers(counts) => Ok(counts),
            _ => bail!("the hub's answer makes no sense"),
        }
    }

    /// Tells a feed's hub that a job is running until the result is dropped. Watchers, and the hub of a `run`, stay for it.
    pub fn announce_launcher(feed: &str) -> Result<Client> {
        let link = Link::reopen(feed)?;
        link.ask(&Request::Stay)?;
        Ok(Client { feed: feed.into(), link })
    }

    pub fn subscribe(&self, name: &str, wants: Wants) -> Result<Box<dyn Subscription>> {
        let link = Link::reopen(&self.feed)?;
        link.ask(&Request::Subscribe(format!("{name} in process {}", link.pid), Box::new(wants)))?;
        let replies = BufReader::new(link.socket.try_clone()?);
        Ok(Box::new(Remote {
            link: Arc::new(link),
            reading: Mutex::new(Reading { replies, has_asked: false, has_ended: false }),
            missed: Mutex::default(),
        }))
    }
}

struct Remote {
    link: Arc<Link>,
    reading: Mutex<Reading>,
    missed: Mutex<Missed>,
}

struct Reading {
    replies: BufReader<UnixStream>,
    has_asked: bool,
    has_ended: bool,
}

/// Values in the hub's pool, given back on drop.
struct Loan {
    number: u64,
    values: Lease,
    link: Arc<Link>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.values
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.link.send(&Request::Release(self.number));
    }
}

impl Remote {
    /// `None` at the end, and if the hub has gone.
    fn read(&self, replies: &mut impl Read) -> Option<Next> {
        let (mut event, data) = match wire::receive(replies, self.link.memory).ok()? {
            Reply::Event(event, data, missed) => {
                *self.missed.lock() = missed;
                (event, data)
            }
            Reply::Nothing => return Some(Next::Timeout),
            Reply::End(missed) => {
                *self.missed.lock() = missed;
                return None;
            }
            _ => return None,
        };
        let values = match data {
            Data::Following(len) => {
                let mut buffer = Buffer::zeroed(len);
                replies.read_exact(buffer.as_mut()).ok()?;
                buffer.freeze()
            }
            Data::Lent { loan, pool, page, len, is_crowded } => {
                let values = self.link.pools.get(pool)?.borrow(page, len)?;
                let loan = Loan { number: loan, values, link: self.link.clone() };
                if is_crowded { Buffer::copy_of(&loan.values).freeze() } else { Bytes::from_owner(loan) }
            }
        };
        match &mut event {
            Event::Frame { frame, .. } | Event::Preview(frame) => Arc::make_mut(frame).data = values,
            Event::Block(block) => Arc::make_mut(block).data = values,
            _ => {}
        }
        Some(Next::Event(event))
    }
}

impl Subscription for Remote {
    fn next(&self, timeout: Duration) -> Next {
        let mut reading = self.reading.lock();
        if !reading.has_ended {
            let is_new = !std::mem::replace(&mut reading.has_asked, true);
            // Whether an event is waiting is known only at the hub.
            let is_poll = is_new && timeout < Duration::from_millis(2);
            if is_new {
                self.link.send(if is_poll { &Request::Poll } else { &Request::Next });
            }
            let timeout = if is_poll { POLL } else { timeout };
            if reading.replies.buffer().is_empty() && !socket::wait_readable(&self.link.socket, timeout) {
                return Next::Timeout;
            }
            reading.has_asked = false;
            if let Some(next) = self.read(&mut reading.replies) {
                return next;
            }
        }
        reading.has_ended = true;
        Next::End
    }

    fn note_progress(&self) {
        self.link.send(&Request::Progress);
    }

    fn end(&self) {
        self.link.send(&Request::End);
    }

    fn missed(&self) -> Missed {
        *self.missed.lock()
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.link.send(&Request::Unsubscribe);
    }
}
