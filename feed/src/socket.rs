//! The feed's Unix socket, over which the hub hands out shared memory. Both ends check the other's user.
//!
//! The address is abstract, so it vanishes with the hub, and it is private to a network namespace.

use crate::shm::check;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

/// Changes with anything that a shim and a hub of different releases would read differently.
pub const PROTOCOL: u8 = 2;
/// The longest name of a feed.
pub const LONGEST_NAME: usize = 80;
const MOST_FILES: usize = 4;

/// Why a process connects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Writer = b'w' as isize,
    Client = b'c' as isize,
}

/// The first bytes on a connection.
pub fn greeting(role: Role) -> [u8; 4] {
    [b'h', b'5', PROTOCOL, role as u8]
}

/// The effective user.
pub fn user() -> u32 {
    // SAFETY: the call cannot fail.
    unsafe { libc::geteuid() }
}

/// What the addresses of this user's feeds start with.
pub fn prefix() -> String {
    format!("h5shim/{}/", user())
}

/// Accepts the name of a feed.
pub fn check_name(feed: &str) -> Result<String, String> {
    if feed.is_empty() || feed.len() > LONGEST_NAME || feed.contains(|c: char| c.is_control()) {
        return Err(format!("a feed's name has 1 to {LONGEST_NAME} bytes and no control characters"));
    }
    Ok(feed.into())
}

fn address(feed: &str) -> io::Result<String> {
    Ok(prefix() + &check_name(feed).map_err(io::Error::other)?)
}

/// Takes a feed's name. Fails with `AddrInUse` if it has a hub.
pub fn listen(feed: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(address(feed)?)?)
}

/// Fails with `PermissionDenied` unless the peer is this user.
pub fn check_peer(socket: &UnixStream) -> io::Result<()> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes to `peer`.
    check(unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    })?;
    if peer.uid != user() {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!("it belongs to another user ({})", peer.uid),
        ));
    }
    Ok(())
}

/// Greets a feed's hub. The socket does not block, and neither does this, even if the hub is stopped.
pub fn connect(feed: &str, role: Role) -> io::Result<UnixStream> {
    let name = address(feed)?;
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
    address.sun_path[1..].iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
    let len = (size_of::<libc::sa_family_t>() + 1 + name.len()) as libc::socklen_t;
    // SAFETY: the descriptor is new, and the address has `len` bytes.
    let socket = unsafe {
        let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        let socket = UnixStream::from_raw_fd(check(libc::socket(libc::AF_UNIX, kind, 0))?);
        check(libc::connect(socket.as_raw_fd(), (&raw const address).cast(), len))?;
        socket
    };
    check_peer(&socket)?;
    send(&socket, &greeting(role), &[])?;
    Ok(socket)
}

/// Whether something can be read within `most`.
pub fn wait_readable(socket: &impl AsRawFd, most: Duration) -> bool {
    let deadline = std::time::Instant::now() + most;
    let mut poll = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    loop {
        let left = deadline.saturating_duration_since(std::time::Instant::now()).as_millis();
        // SAFETY: one valid entry.
        match check(unsafe { libc::poll(&mut poll, 1, left.min(i32::MAX as u128) as i32) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            ready => return ready.is_ok_and(|ready| ready > 0),
        }
    }
}

/// A message of one buffer, with room for descriptors.
#[repr(C)]
struct Envelope {
    header: libc::cmsghdr,
    fds: [RawFd; MOST_FILES],
}

impl Envelope {
    fn message(&mut self, buffer: &mut libc::iovec, files: usize) -> libc::msghdr {
        let len = size_of::<libc::cmsghdr>() + files * size_of::<RawFd>();
        self.header = libc::cmsghdr { cmsg_len: len, cmsg_level: libc::SOL_SOCKET, cmsg_type: libc::SCM_RIGHTS };
        // SAFETY: zeros are a valid, empty message.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (buffer, 1);
        (message.msg_control, message.msg_controllen) = ((&raw mut *self).cast(), if files > 0 { len } else { 0 });
        message
    }

    fn new() -> Envelope {
        Envelope { header: libc::cmsghdr { cmsg_len: 0, cmsg_level: 0, cmsg_type: 0 }, fds: [-1; MOST_FILES] }
    }
}

/// Sends a few bytes with up to four files. It never raises `SIGPIPE`.
pub fn send(socket: &UnixStream, bytes: &[u8], files: &[&File]) -> io::Result<()> {
    let mut buffer = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let mut envelope = Envelope::new();
    envelope.fds[..files.len()].iter_mut().zip(files).for_each(|(fd, file)| *fd = file.as_raw_fd());
    let message = envelope.message(&mut buffer, files.len());
    // SAFETY: the message points to live buffers.
    check(unsafe { libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL) }).map(drop)
}

/// Receives what one [`send`] of `N` bytes sent.
pub fn receive<const N: usize>(socket: &UnixStream) -> io::Result<([u8; N], Vec<File>)> {
    let mut bytes = [0; N];
    let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: N };
    let mut envelope = Envelope::new();
    let mut message = envelope.message(&mut buffer, MOST_FILES);
    // SAFETY: the message points to live buffers.
    let len = check(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC) })?;
    let fds = envelope.fds.iter().filter(|&&fd| fd >= 0 && envelope.header.cmsg_type == libc::SCM_RIGHTS);
    // SAFETY: the kernel has just made these descriptors.
    let files = fds.map(|&fd| unsafe { File::from_raw_fd(fd) }).collect();
    if len as usize != N {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the hub hung up"));
    }
    Ok((bytes, files))
}
