//! Reads the messages of some topics, from only the chunks that have them.

use super::format::Topic;
use super::parse::{Fields, LARGEST, PREFIX};
use super::reader::{Chunk, Recording};
use anyhow::{Context, Result, bail, ensure};
use mcap::records::op;
use std::ops::Range;

/// Decompresses and checks chunks, in memory that it reuses.
#[derive(Default)]
pub(super) struct Unpacker {
    record: Vec<u8>,
    zstd: zstd::bulk::Decompressor<'static>,
    pub content: Vec<u8>,
}

impl Unpacker {
    pub fn unpack(&mut self, recording: &Recording, chunk: &Chunk) -> Result<()> {
        self.try_unpack(recording, chunk).with_context(|| format!("the chunk at byte {} cannot be read", chunk.offset))
    }

    fn try_unpack(&mut self, recording: &Recording, chunk: &Chunk) -> Result<()> {
        self.content.clear();
        ensure!(chunk.len <= LARGEST + PREFIX as u64, "it is larger than 16 MiB");
        recording.read_into(chunk.offset, chunk.len, &mut self.record)?;
        let (op::CHUNK, mut fields) = Fields(&self.record).record()? else { bail!("another record is there") };
        let head = fields.chunk_head()?;
        let packed = fields.bytes(head.compressed_size)?;
        ensure!(head.size <= LARGEST, "it holds more than 16 MiB");
        self.content.reserve(head.size as usize);
        match head.compression {
            "zstd" => drop(self.zstd.decompress_to_buffer(packed, &mut self.content)?),
            "" => self.content.extend_from_slice(packed),
            other => bail!("its compression is '{other}', not zstd"),
        }
        let is_sound = head.crc == 0 || head.crc == crc32fast::hash(&self.content);
        ensure!(is_sound && self.content.len() as u64 == head.size, "it fails its checksum");
        Ok(())
    }
}

pub struct Messages<'a> {
    recording: &'a Recording,
    /// The channels that are wanted, each with its topic and the number of its last message.
    channels: Vec<(u16, Topic, Option<u32>)>,
    /// Those that are yet to be looked at.
    chunks: &'a [Chunk],
    unpacker: Unpacker,
    /// Where the current message is in the chunk's content. The next record follows it.
    message: Range<usize>,
}

impl Recording {
    pub fn messages(&self, topics: &[Topic]) -> Messages<'_> {
        let channels = topics.iter().filter_map(|&topic| Some((self.channels[topic as usize]?, topic, Some(0))));
        let (unpacker, message) = Default::default();
        Messages { recording: self, channels: channels.collect(), chunks: &self.chunks, unpacker, message }
    }
}

impl Messages<'_> {
    fn wants(&self, chunk: &Chunk) -> bool {
        chunk.channels.is_empty() || self.channels.iter().any(|(id, ..)| chunk.channels.contains(id))
    }

    /// Passes over the unread chunks that end before `time`.
    pub fn skip_to(&mut self, time: u64) {
        let passed = self.chunks.iter().take_while(|chunk| chunk.last_time < time).count();
        if passed > 0 {
            self.chunks = &self.chunks[passed..];
            self.channels.iter_mut().for_each(|(.., last)| *last = None);
        }
    }

    /// Moves to the next message, and gives its topic.
    pub fn advance(&mut self) -> Result<Option<Topic>> {
        loop {
            let content = &self.unpacker.content;
            let mut records = Fields(&content[self.message.end..]);
            while !records.0.is_empty() {
                let (op::MESSAGE, mut fields) = records.record()? else { continue };
                let (channel, sequence, _times) = (fields.u16()?, fields.u32()?, fields.bytes(16)?);
                let Some((_, topic, last)) = self.channels.iter_mut().find(|(id, ..)| *id == channel) else { continue };
                let is_next = last.replace(sequence).is_none_or(|last| sequence == last.wrapping_add(1));
                ensure!(is_next, "a message of the topic '{}' is missing", topic.name());
                let end = content.len() - records.0.len();
                self.message = end - fields.0.len()..end;
                return Ok(Some(*topic));
            }
            let Some(at) = self.chunks.iter().position(|chunk| self.wants(chunk)) else { return Ok(None) };
            let chunk = &self.chunks[at];
            (self.chunks, self.message) = (&self.chunks[at + 1..], 0..0);
            self.unpacker.unpack(self.recording, chunk)?;
        }
    }

    /// The current message; empty before the first.
    pub fn current(&self) -> &[u8] {
        &self.unpacker.content[self.message.clone()]
    }
}
