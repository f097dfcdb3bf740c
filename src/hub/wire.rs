//! The messages between a hub and its clients: postcard, each after its length.

use crate::dispatch::Missed;
use crate::engine::Status;
use crate::event::{Event, Wants};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

/// From a client. One connection holds at most one subscription.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    /// Another launcher is here for as long as the connection lasts.
    Stay,
    /// How many launchers have ever been here, and how many are now.
    Launchers,
    Subscribe(String, Box<Wants>),
    /// Send one event; the last is done.
    Next,
    /// Like `Next`, but answer at once.
    Poll,
    Progress,
    End,
    Unsubscribe,
    /// Values that were lent are no longer used.
    Release(u64),
}

/// From the hub.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Status(Status),
    Launchers([usize; 2]),
    Accepted,
    Refused(String),
    /// With what the client has missed so far.
    Event(Event, Data, Missed),
    /// No event is waiting.
    Nothing,
    End(Missed),
}

/// Where an event's values are.
#[derive(Debug, Serialize, Deserialize)]
pub enum Data {
    /// This many bytes follow the message.
    Following(usize),
    /// In one of the hub's pools, until they are released. If the pool `is_crowded`, copy and release them at once.
    Lent { loan: u64, pool: usize, page: usize, len: usize, is_crowded: bool },
}

/// A message with its length.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(message, vec![0; 8]).map_err(io::Error::other)?;
    let len = bytes.len() as u64 - 8;
    bytes[..8].copy_from_slice(&len.to_ne_bytes());
    Ok(bytes)
}

/// Never raises `SIGPIPE`, which the program that holds this library may not ignore.
pub fn write_all(socket: &UnixStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        // SAFETY: the bytes outlive the call.
        match h5shim_feed::shm::check(unsafe {
            libc::send(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL)
        }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            sent => bytes = &bytes[sent? as usize..],
        }
    }
    Ok(())
}

pub fn send(socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    write_all(socket, &encode(message)?)
}

/// Refuses a message of more than `most` bytes.
pub fn receive<T: DeserializeOwned>(from: &mut impl Read, most: u64) -> io::Result<T> {
    let mut len = [0; 8];
    from.read_exact(&mut len)?;
    let len = Some(u64::from_ne_bytes(len))
        .filter(|&len| len <= most)
        .ok_or_else(|| io::Error::other("a message is too long"))?;
    let mut bytes = vec![0; len as usize];
    from.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
