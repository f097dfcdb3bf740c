//! Shared memory: sealed `memfd` files and their mappings. Nothing is left behind after `kill -9`.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;

/// Turns the -1 of a system call into its error.
pub fn check<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A new file of zeros whose size nobody can change. It takes memory only where it is touched.
pub fn create(name: &CStr, size: usize) -> io::Result<File> {
    // The system call, because glibc 2.17 has no wrapper for it.
    // SAFETY: the name ends in NUL.
    let fd =
        unsafe { libc::syscall(libc::SYS_memfd_create, name.as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING) };
    // SAFETY: the descriptor is new.
    let file = unsafe { File::from_raw_fd(check(fd)? as i32) };
    file.set_len(size as u64)?;
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: a call on our own descriptor.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) })?;
    Ok(file)
}

/// All of a shared file, mapped. A forked child does not inherit it, and a core dump leaves it out.
#[derive(Debug)]
pub struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: the mapping is plain memory, valid until it is dropped; its users order their accesses with atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Refuses a file that could shrink, since touching the lost part would raise `SIGBUS`.
    pub fn new(file: &File, at_least: usize) -> io::Result<Mapping> {
        // SAFETY: a query on an open descriptor.
        let seals = check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) })?;
        let len = file.metadata()?.len() as usize;
        if seals & libc::F_SEAL_SHRINK == 0 || len < at_least {
            return Err(io::Error::other("the peer's shared memory is too small or not sealed"));
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mapping = Mapping { start: start.cast(), len };
        for advice in [libc::MADV_DONTFORK, libc::MADV_DONTDUMP] {
            mapping.advise(0..len, advice);
        }
        Ok(mapping)
    }

    /// Gives the kernel a hint, which it may refuse.
    pub fn advise(&self, range: Range<usize>, advice: i32) {
        // SAFETY: `at` checks the range.
        unsafe { libc::madvise(self.at(range.clone()).cast(), range.len(), advice) };
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// The address of a range of bytes. Panics if they are not all in the mapping.
    #[inline]
    pub fn at(&self, range: Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len);
        self.start.wrapping_add(range.start)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it.
        unsafe { libc::munmap(self.start.cast(), self.len) };
    }
}
