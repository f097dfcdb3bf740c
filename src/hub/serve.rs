//! Answers the feed's socket: gives each writer its shared memory, and serves each client.

use super::wire::{self, Data, Reply, Request};
use super::{Control, Shared};
use crate::dispatch::{Local, Next, Subscription};
use bytes::Bytes;
use crossbeam_channel::Receiver;
use h5shim_feed::pool::PAGE;
use h5shim_feed::ring::Consumer;
use h5shim_feed::socket::{self, Role};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::io::{self, BufReader, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

const LARGEST_REQUEST: u64 = 2 << 20;

/// Until the listener is shut down.
pub fn accept(shared: &Arc<Shared>) {
    let lent = Arc::new(AtomicUsize::new(0));
    loop {
        match shared.listener.accept() {
            Ok((socket, _)) if socket::check_peer(&socket).is_ok() => {
                let (shared, lent) = (shared.clone(), lent.clone());
                // A peer that fails or is refused just sees its connection close.
                let _ = thread::Builder::new().name("peer".into()).spawn(move || greet(&shared, socket, &lent));
            }
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return,
            Err(_) => thread::sleep(Duration::from_millis(10)),
            Ok(_) => {}
        }
    }
}

fn greet(shared: &Arc<Shared>, mut socket: UnixStream, lent: &AtomicUsize) -> io::Result<()> {
    let mut greeting = [0; 4];
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    socket.read_exact(&mut greeting)?;
    socket.set_read_timeout(None)?;
    if greeting == socket::greeting(Role::Writer) {
        welcome(shared, &socket)
            .inspect_err(|error| crate::say!("a writer could not join, so its writes are not captured: {error}"))
    } else if greeting == socket::greeting(Role::Client) {
        let pools: Vec<_> = shared.pools.iter().map(|(_, file)| file).collect();
        socket::send(&socket, &shared.memory.to_ne_bytes(), &pools)?;
        serve(shared, &socket, &Loans { values: Mutex::default(), lent })
    } else {
        socket::send(&socket, &[0; 4], &[])
    }
}

fn welcome(shared: &Shared, socket: &UnixStream) -> io::Result<()> {
    let (ring, file) = Consumer::create()?;
    let id = shared.last_writer.fetch_add(1, Relaxed) + 1;
    shared.ask(Control::Join(id, ring));
    let files: Vec<_> =
        [&shared.board_file, &file].into_iter().chain(shared.pools.first().map(|(_, file)| file)).collect();
    // A writer that has gone meanwhile has lost nothing.
    let _ = socket::send(socket, &id.to_ne_bytes(), &files);
    Ok(())
}

/// The values that a client is reading in the pools.
struct Loans<'a> {
    values: Mutex<FxHashMap<u64, Bytes>>,
    /// The bytes that all clients have together.
    lent: &'a AtomicUsize,
}

impl Loans<'_> {
    /// Returns how many bytes all clients have with these.
    fn lend(&self, loan: u64, values: Bytes) -> usize {
        let size = values.len().next_multiple_of(PAGE);
        self.values.lock().insert(loan, values);
        self.lent.fetch_add(size, Relaxed) + size
    }

    fn release(&self, loan: u64) {
        let values = self.values.lock().remove(&loan);
        self.lent.fetch_sub(values.map_or(0, |values| values.len().next_multiple_of(PAGE)), Relaxed);
    }
}

impl Drop for Loans<'_> {
    fn drop(&mut self) {
        let loans: Vec<u64> = self.values.get_mut().keys().copied().collect();
        loans.into_iter().for_each(|loan| self.release(loan));
    }
}

/// Until the client hangs up, which it does only when it has let go of all that it was lent.
fn serve(shared: &Arc<Shared>, socket: &UnixStream, loans: &Loans) -> io::Result<()> {
    let mut requests = BufReader::new(socket);
    loop {
        match wire::receive(&mut requests, LARGEST_REQUEST)? {
            Request::Status => {
                let (reply, status) = crossbeam_channel::bounded(1);
                shared.ask(Control::Status(reply));
                wire::send(socket, &Reply::Status(status.recv_timeout(Duration::from_secs(1)).unwrap_or_default()))?;
            }
            Request::Launchers => {
                wire::send(socket, &Reply::Launchers(shared.launchers.each_ref().map(|count| count.load(Relaxed))))?;
            }
            Request::Stay => {
                shared.launchers.iter().rev().for_each(|count| _ = count.fetch_add(1, Relaxed));
                let _ = wire::send(socket, &Reply::Accepted).and_then(|()| io::copy(&mut requests, &mut io::sink()));
                shared.launchers[1].fetch_sub(1, Relaxed);
                return Ok(());
            }
            Request::Subscribe(_, wants) if wants.calls || wants.records => {
                return wire::send(
                    socket,
                    &Reply::Refused("only the process that hosts a feed's hub can record it".into()),
                );
            }
            Request::Subscribe(name, wants) => {
                let local = match shared.subscribe(&name, *wants) {
                    Ok(local) => local,
                    Err(error) => return wire::send(socket, &Reply::Refused(error.to_string())),
                };
                wire::send(socket, &Reply::Accepted)?;
                let (asked, credits) = crossbeam_channel::unbounded();
                return thread::scope(|scope| {
                    scope.spawn(|| send_events(shared, socket, &local, credits, loans));
                    while let Ok(request) = wire::receive(&mut requests, LARGEST_REQUEST) {
                        match request {
                            Request::Next => drop(asked.send(true)),
                            Request::Poll => drop(asked.send(false)),
                            Request::Progress => local.note_progress(),
                            Request::End => drop(scope.spawn(|| local.end())),
                            Request::Release(loan) => loans.release(loan),
                            _ => local.abandon(),
                        }
                    }
                    local.abandon();
                    drop(asked);
                    socket.shutdown(std::net::Shutdown::Both)
                });
            }
            _ => return Ok(()),
        }
    }
}

/// Sends one event for each that is asked for, so the sink's pace is kept at the hub. A credit says whether the
/// client will wait for one.
fn send_events(
    shared: &Shared,
    socket: &UnixStream,
    local: &Local,
    credits: Receiver<bool>,
    loans: &Loans,
) -> io::Result<()> {
    'credits: for (loan, waits) in (0..).zip(credits) {
        let event = loop {
            match local.next(if waits { Duration::from_secs(60) } else { Duration::ZERO }) {
                Next::Event(event) => break event,
                Next::Timeout if waits => {}
                Next::Timeout => {
                    wire::send(socket, &Reply::Nothing)?;
                    continue 'credits;
                }
                Next::End => return wire::send(socket, &Reply::End(local.missed())).map(|()| local.abandon()),
            }
        };
        let values = event.data().cloned().unwrap_or_default();
        let pooled =
            shared.pools.iter().enumerate().find_map(|(pool, (memory, _))| Some((pool, memory.page_of(&values)?)));
        if let Some((pool, page)) = pooled {
            let (len, is_crowded) = (values.len(), loans.lend(loan, values) as u64 > shared.memory / 2);
            wire::send(socket, &Reply::Event(event, Data::Lent { loan, pool, page, len, is_crowded }, local.missed()))?;
        } else {
            let mut message = wire::encode(&Reply::Event(event, Data::Following(values.len()), local.missed()))?;
            message.extend_from_slice(&values);
            wire::write_all(socket, &message)?;
        }
    }
    Ok(())
}
