//! Writes the MCAP file, in whole chunks and without ever going back.

use super::format::{self, CHECKSUM, PROFILE, Pairs, Topic};
use anyhow::Result;
use mcap::records::MessageHeader;
use mcap::write::{Metadata, NoSeek};
use std::collections::BTreeMap;
use std::io::{BufWriter, Write};

/// Zstandard's first level without entropy coding, which gains little on floats and costs most of the time.
const LEVEL: i32 = -1;

pub struct Container<W: Write> {
    /// Taken only when it is dropped.
    writer: Option<mcap::Writer<NoSeek<BufWriter<W>>>>,
    /// The id of each topic's channel, and how many messages it has had.
    channels: Vec<(u16, u32)>,
}

impl<W: Write> Container<W> {
    /// Nothing reaches `file` before [`Container::flush`].
    pub fn new(file: W, header: Pairs) -> Result<Container<W>> {
        let options = mcap::WriteOptions::new()
            .profile(PROFILE)
            .library(concat!("h5shim ", env!("CARGO_PKG_VERSION")))
            .compression_level(LEVEL as u32)
            .compression_threads(0)
            .disable_seeking(true);
        let writer = Some(options.create(NoSeek::new(BufWriter::new(file)))?);
        let mut container = Container { writer, channels: Vec::new() };
        container.metadata(format::HEADER, header)?;
        for topic in Topic::ALL {
            let (writer, name) = (container.writer(), format!("h5shim.{}.v{}", topic.name(), format::VERSION));
            let schema = writer.add_schema(&name, "text", topic.schema().as_bytes())?;
            let channel = writer.add_channel(schema, topic.name(), "msgpack", &BTreeMap::new())?;
            container.channels.push((channel, 0));
        }
        Ok(container)
    }

    fn writer(&mut self) -> &mut mcap::Writer<NoSeek<BufWriter<W>>> {
        self.writer.as_mut().expect("it is there until the drop")
    }

    pub fn metadata(&mut self, name: &str, mut pairs: Pairs) -> Result<()> {
        pairs.insert(CHECKSUM.into(), format::checksum(&pairs));
        Ok(self.writer().write_metadata(&Metadata { name: name.into(), metadata: pairs })?)
    }

    /// `time` is when the hub took the last thing in the message.
    pub fn message(&mut self, topic: Topic, time: u64, message: &[u8]) -> Result<()> {
        let (channel_id, sequence) = &mut self.channels[topic as usize];
        *sequence = sequence.wrapping_add(1);
        let header = MessageHeader { channel_id: *channel_id, sequence: *sequence, log_time: time, publish_time: time };
        Ok(self.writer().write_to_known_channel(&header, message)?)
    }

    /// Ends the chunk, and hands all so far to the system.
    pub fn flush(&mut self) -> Result<()> {
        Ok(self.writer().flush()?)
    }

    /// Writes the index and the footer, which mark a clean end.
    pub fn finish(&mut self) -> Result<()> {
        self.writer().finish()?;
        Ok(())
    }
}

impl<W: Write> Drop for Container<W> {
    /// The library's writer would finish the file, and so make one that has lost its last calls look whole.
    fn drop(&mut self) {
        self.writer.take().map(mcap::Writer::into_inner);
    }
}
