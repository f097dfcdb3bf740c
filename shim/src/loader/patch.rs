//! Changes words in a loaded object's symbol table and address slots, which may be read-only.

use super::elf::Object;
use h5shim_feed::arch::PAGE;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io};

/// Stores each `(address, value)`. The addresses are those of symbol values and slots of `object`.
pub fn patch(object: &Object, mut words: Vec<(usize, usize)>) {
    words.retain(|(address, _)| address.is_multiple_of(align_of::<usize>()));
    words.sort_unstable();
    let alike = |a: &(usize, usize), b: &(usize, usize)| {
        b.0 / PAGE <= a.0 / PAGE + 1 && object.protection(a.0) == object.protection(b.0)
    };
    for words in words.chunk_by(alike) {
        if let Err(error) = store(words, object.protection(words[0].0)) {
            log_once!(
                warn,
                loader,
                "cannot redirect calls in {:?} ({error}); only a linked HDF5 is captured",
                object.name
            );
        }
    }
}

fn store(words: &[(usize, usize)], protection: i32) -> io::Result<()> {
    let start = words[0].0 / PAGE * PAGE;
    let len = words[words.len() - 1].0 + size_of::<usize>() - start;
    // The other bits stay: in HDF5 1.8 the symbol table may share its pages with code that is running.
    // SAFETY: the pages are the object's own, and end with the protection that they had.
    let protect = |protection| unsafe { libc::mprotect(start as *mut _, len, protection) == 0 };
    let is_writable = protection & libc::PROT_WRITE != 0;
    if !is_writable && !protect(protection | libc::PROT_WRITE) {
        // Where a policy refuses `mprotect`, an export that stayed would lead calls to the wrong library.
        let memory = fs::File::options().write(true).open("/proc/self/mem")?;
        return words
            .iter()
            .try_for_each(|&(address, value)| memory.write_all_at(&value.to_ne_bytes(), address as u64));
    }
    for &(address, value) in words {
        // SAFETY: the word is aligned and now writable. Other threads may read it meanwhile.
        unsafe { AtomicUsize::from_ptr(address as *mut usize) }.store(value, Ordering::Release);
    }
    if !is_writable {
        protect(protection);
    }
    Ok(())
}
