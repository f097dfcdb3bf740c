//! Takes MCAP records apart. The mcap crate's own parser reserves whatever length a damaged string claims, up to
//! 4 GiB, which ends a process under a memory limit.

use super::format::Pairs;
use anyhow::{Context, Result};

/// An opcode and a length come before each record.
pub const PREFIX: usize = 9;
/// The largest record, and the largest content of a chunk, that is read. The recorder's stay under a quarter of it.
pub const LARGEST: u64 = 16 << 20;

/// What is left of a record, or of a run of them.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

/// The fields of a chunk record, before its content.
pub struct ChunkHead<'a> {
    pub last_time: u64,
    pub size: u64,
    pub crc: u32,
    pub compression: &'a str,
    pub compressed_size: u64,
}

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, len: u64) -> Result<&'a [u8]> {
        self.0.split_off(..len as usize).context("a record is shorter than its content")
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N as u64)?.try_into()?)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// The content of an array, map or string.
    pub fn list(&mut self) -> Result<Fields<'a>> {
        let len = self.u32()?;
        self.bytes(len.into()).map(Fields)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.list()?.0).context("a name is not text")
    }

    /// The opcode and length of the next record.
    pub fn prefix(&mut self) -> Result<(u8, u64)> {
        Ok((self.array::<1>()?[0], self.u64()?))
    }

    pub fn record(&mut self) -> Result<(u8, Fields<'a>)> {
        let (opcode, len) = self.prefix()?;
        Ok((opcode, Fields(self.bytes(len)?)))
    }

    pub fn chunk_head(&mut self) -> Result<ChunkHead<'a>> {
        let (_first_time, last_time, size, crc) = (self.u64()?, self.u64()?, self.u64()?, self.u32()?);
        Ok(ChunkHead { last_time, size, crc, compression: self.text()?, compressed_size: self.u64()? })
    }

    /// The id and topic.
    pub fn channel(&mut self) -> Result<(u16, &'a str)> {
        let (id, _schema) = (self.u16()?, self.u16()?);
        Ok((id, self.text()?))
    }

    pub fn metadata(&mut self) -> Result<(&'a str, Pairs)> {
        let (name, mut list, mut pairs) = (self.text()?, self.list()?, Pairs::new());
        while !list.0.is_empty() {
            pairs.insert(list.text()?.into(), list.text()?.into());
        }
        Ok((name, pairs))
    }
}
