//! Tells the hub the name of each object, before the first call that refers to it.

use crate::api::{Id, Library};
use crate::tables::{Handle, with_handle};
use crate::{mode, stream};
use h5shim_feed::call::Name;
use h5shim_feed::ring::Plain;

/// The id by which the hub knows an object, or 0.
#[derive(Clone, Copy, Default)]
pub struct Naming {
    id: u64,
    /// The hub has yet to get its name.
    is_due: bool,
}

/// That of a handle in the table.
#[inline]
pub fn of(library: &Library, id: Id) -> Naming {
    with_handle(library, id, |handle| Naming::of(handle)).unwrap_or_default()
}

/// The id by which the hub knows a handle's object, once it has the name.
#[inline]
pub fn object(library: &Library, id: Id) -> u64 {
    of(library, id).send(library, id)
}

impl Naming {
    #[inline(always)]
    pub fn of(handle: &Handle) -> Naming {
        Naming { id: handle.serial, is_due: handle.named_in != stream::epoch() }
    }

    /// Gives the id, once the hub has the name of `handle`.
    #[inline(always)]
    pub fn send(self, library: &Library, handle: Id) -> u64 {
        if self.is_due {
            send_name(library, handle);
        }
        self.id
    }
}

#[inline(never)]
fn send_name(library: &Library, id: Id) {
    if !mode::any(mode::CALLS) {
        return;
    }
    // The tables are not locked while the writer waits for room, so the name is written at the second look if need be.
    stream::with(|connection| {
        loop {
            let sent = with_handle(library, id, |handle| {
                let chunk = handle.dataset.chunk.as_ref().and_then(Option::as_ref).map_or(&[][..], |chunk| chunk);
                let (file, path) = (&handle.file.name, &handle.path);
                let name = Plain::Name(Name { id: handle.serial, file, path, chunk, shared: handle.file.shared });
                connection.writer.try_send(name).map(|()| handle.named_in = stream::epoch())
            });
            let Some(Err(size)) = sent else { return Ok(()) };
            connection.writer.make_room(size)?;
        }
    });
}
