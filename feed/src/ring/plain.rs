//! The entries that recording sends all the time. They are copied into the ring as they are, without encoding.

use super::{CALL, FORGET, Header, NAME, entry_size};
use crate::call::{Call, Name};
use crate::record::{Place, Record};
use bytemuck::{Pod, Zeroable};

/// Starts the payload of a name. The chunk's shape, the file and the path follow.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct NameHead {
    file_len: u32,
    chunk_len: u16,
    shared: u16,
}

/// An entry that is not encoded.
#[derive(Clone, Copy, Debug)]
pub enum Plain<'a> {
    Call(&'a Call),
    Name(Name<'a>),
    /// A [`Record::Forget`].
    Forget(u64),
}

impl Plain<'_> {
    #[inline(always)]
    fn payload_len(&self) -> usize {
        match self {
            Plain::Call(_) => size_of::<Call>(),
            Plain::Name(name) => size_of::<NameHead>() + size_of_val(name.chunk) + name.file.len() + name.path.len(),
            Plain::Forget(_) => 0,
        }
    }

    /// The bytes that it takes in the ring.
    #[inline(always)]
    pub fn size(&self) -> usize {
        entry_size(0, self.payload_len())
    }

    #[inline(always)]
    pub(super) fn write(&self, body: &mut [u8]) -> Header {
        let (number, record) = match *self {
            Plain::Call(call) => {
                body.copy_from_slice(bytemuck::bytes_of(call));
                (0, CALL)
            }
            Plain::Name(Name { id, file, path, chunk, shared }) => {
                let (mut rest, chunk) = (body, bytemuck::cast_slice(chunk));
                let head =
                    NameHead { file_len: file.len() as u32, chunk_len: chunk.len() as u16, shared: shared.into() };
                for part in [bytemuck::bytes_of(&head), chunk, file.as_bytes(), path] {
                    rest.split_off_mut(..part.len()).expect("the entry has room").copy_from_slice(part);
                }
                (id, NAME)
            }
            Plain::Forget(id) => (id, FORGET),
        };
        Header { number, record, payload: self.payload_len() as u32 }
    }
}

pub(super) fn read_name(id: u64, payload: &[u8]) -> Option<Record> {
    let (head, rest) = payload.split_at_checked(size_of::<NameHead>())?;
    let head: NameHead = bytemuck::pod_read_unaligned(head);
    let (chunk, rest) = rest.split_at_checked(head.chunk_len.into())?;
    let (file, path) = rest.split_at_checked(head.file_len as usize)?;
    let chunk = (!chunk.is_empty()).then(|| chunk.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect());
    let place = Place { file: crate::text(file).into(), path: crate::text(path).into() };
    Some(Record::Object { id, place, chunk, shared: head.shared != 0 })
}
