//! Opens a recording: finds its header and chunks, by the index or else by walking the file, and how it ends.

use super::format::{self, CHECKSUM, Header, PROFILE, Pairs, Topic, Totals, VERSION};
use super::messages::Unpacker;
use super::parse::{ChunkHead, Fields, LARGEST, PREFIX};
use anyhow::{Context, Result, anyhow, bail, ensure};
use mcap::MAGIC;
use mcap::records::op;
use smallvec::SmallVec;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// The footer and the closing magic.
const TAIL: u64 = (PREFIX + 20 + MAGIC.len()) as u64;
/// Enough for the fields before a chunk's content.
const HEAD: u64 = 80;
/// A larger index is passed over, and the file is walked instead.
const LARGEST_INDEX: u64 = 1 << 28;

/// How a recording ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Clean,
    /// The recorder was killed, ran out of space, or is still at work.
    Cut,
    /// Bytes have changed since they were written.
    Damaged(String),
}

#[derive(Debug)]
pub(super) struct Chunk {
    pub offset: u64,
    pub len: u64,
    pub last_time: u64,
    /// That of its content.
    pub size: u64,
    /// Those that have messages in it; empty if that is not known.
    pub channels: SmallVec<[u16; 4]>,
}

#[derive(Debug)]
pub struct Recording {
    pub path: PathBuf,
    pub header: Header,
    pub totals: Option<Totals>,
    /// As far as opening shows. Damage inside a chunk shows when that is read.
    pub ending: Ending,
    pub(super) chunks: Vec<Chunk>,
    /// The id of each topic's channel.
    pub(super) channels: [Option<u16>; Topic::ALL.len()],
    file: File,
    len: u64,
    /// The format version, once a header has been seen.
    version: Option<u64>,
}

/// What a file that does not start like MCAP seems to be.
fn kind(start: &[u8]) -> &'static str {
    match start {
        [] => "it is empty",
        [0x89, b'H', b'D', b'F', ..] => "it is an HDF5 file",
        [0x89, b'M', b'C', b'A', b'P', _, ..] => "it is in another version of MCAP",
        [0x1f, 0x8b, ..] => "it is a gzip file",
        [b'{' | b'[', ..] => "it looks like JSON",
        _ => "it is not an MCAP file",
    }
}

impl Recording {
    pub fn open(path: &Path) -> Result<Recording> {
        let name = path.display();
        let metadata = path.metadata().with_context(|| format!("cannot open {name}"))?;
        ensure!(metadata.is_file(), "{name} is not a regular file; a recording is read from one");
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let (header, totals, chunks, channels, version) = Default::default();
        let (path, len, ending) = (path.into(), metadata.len(), Ending::Clean);
        let mut recording = Recording { path, header, totals, ending, chunks, channels, file, len, version };

        let start = recording.read(0, 1024.min(len))?;
        let foreign = |what: &str| anyhow!("{name} is not a recording: {what}; `h5shim run --record FILE` makes one");
        let early = || anyhow!("{name} was cut off before its header, and holds nothing");
        let Some(rest) = start.strip_prefix(MAGIC) else {
            return Err(if len > 0 && MAGIC.starts_with(&start) { early() } else { foreign(kind(&start)) });
        };
        match Fields(rest).record() {
            Ok((op::HEADER, mut fields)) => match fields.text().unwrap_or("?") {
                PROFILE => {}
                other => return Err(foreign(&format!("it is an MCAP file with the profile '{other}'"))),
            },
            Err(_) if len < 64 => return Err(early()),
            _ => bail!("{name} is damaged: it has no MCAP header"),
        }

        recording.ending = match recording.read_index() {
            Ok(true) => Ending::Clean,
            index => match (recording.walk(), index) {
                (Err(error), _) | (Ok(_), Err(error)) => Ending::Damaged(format!("{error:#}")),
                (Ok(ending), _) => ending,
            },
        };
        match (recording.version, &recording.ending) {
            (Some(VERSION), _) => Ok(recording),
            (Some(version), _) => bail!(
                "{name} is a recording of format version {version}, and this h5shim reads version {VERSION}; \
                 use a newer h5shim"
            ),
            (None, Ending::Cut) => Err(early()),
            (None, Ending::Damaged(why)) => bail!("{name} is damaged: {why}"),
            (None, Ending::Clean) => bail!("{name} is damaged: it has no header"),
        }
    }

    pub(super) fn read_into(&self, offset: u64, len: u64, bytes: &mut Vec<u8>) -> Result<()> {
        ensure!(offset.checked_add(len).is_some_and(|end| end <= self.len), "a record lies beyond its end");
        bytes.try_reserve((len as usize).saturating_sub(bytes.len()))?;
        bytes.resize(len as usize, 0);
        Ok(self.file.read_exact_at(bytes, offset)?)
    }

    fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_into(offset, len, &mut bytes).map(|()| bytes)
    }

    fn note_channel(&mut self, mut fields: Fields) -> Result<()> {
        let (id, name) = fields.channel()?;
        if let Some(topic) = Topic::ALL.into_iter().find(|topic| topic.name() == name) {
            self.channels[topic as usize] = Some(id);
        }
        Ok(())
    }

    /// No checksum covers a record's name but that of the index, which gives `listed`.
    fn note_metadata(&mut self, offset: u64, len: u64, listed: Option<&str>) -> Result<()> {
        let damaged = || format!("the metadata at byte {offset} cannot be read");
        ensure!(len <= LARGEST, damaged());
        let record = self.read(offset, len)?;
        let (name, pairs) = Fields(&record).record().and_then(|(_, mut body)| body.metadata()).with_context(damaged)?;
        ensure!(listed.is_none_or(|listed| listed == name), damaged());
        let is_sound = |pairs: &Pairs| pairs.get(CHECKSUM).is_none_or(|sum| *sum == format::checksum(pairs));
        if name == format::HEADER {
            let version = pairs.get("format_version").and_then(|version| version.parse().ok()).with_context(damaged)?;
            if version <= VERSION {
                self.header = Header::parse(&pairs).filter(|_| is_sound(&pairs)).with_context(damaged)?;
            }
            self.version = self.version.max(Some(version));
        } else if name == format::SUMMARY {
            self.totals = Some(Totals::parse(&pairs).filter(|_| is_sound(&pairs)).with_context(damaged)?);
        }
        Ok(())
    }

    /// Returns whether there is an index.
    fn read_index(&mut self) -> Result<bool> {
        let Some(end) = self.len.checked_sub(TAIL) else { return Ok(false) };
        let tail = self.read(end, TAIL)?;
        let Some(mut footer) = tail.strip_suffix(MAGIC).map(Fields) else { return Ok(false) };
        let (prefix, start, _, crc) = (footer.prefix()?, footer.u64()?, footer.u64()?, footer.u32()?);
        ensure!(prefix == (op::FOOTER, 20) && start <= end, "its footer cannot be read");
        if start == 0 || end - start > LARGEST_INDEX {
            return Ok(false);
        }
        // The checksum covers the footer too, as far as itself.
        let index = self.read(start, end - start + PREFIX as u64 + 16)?;
        ensure!(crc == 0 || crc == crc32fast::hash(&index), "its index fails its checksum");
        let mut records = Fields(&index[..(end - start) as usize]);
        while !records.0.is_empty() {
            match records.record()? {
                (op::CHANNEL, fields) => self.note_channel(fields)?,
                (op::METADATA_INDEX, mut fields) => {
                    let (offset, len, name) = (fields.u64()?, fields.u64()?, fields.text()?);
                    self.note_metadata(offset, len, Some(name))?;
                }
                (op::CHUNK_INDEX, mut fields) => {
                    let (_, last_time, offset, len) = (fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?);
                    let channels = fields.list()?.0.chunks_exact(10).map(|entry| Fields(entry).u16());
                    let (channels, _index_len) = (channels.collect::<Result<_>>()?, fields.u64()?);
                    let (_compression, _compressed_size, size) = (fields.text()?, fields.u64()?, fields.u64()?);
                    self.chunks.push(Chunk { offset, len, last_time, size, channels });
                }
                _ => {}
            }
        }
        self.chunks.sort_by_key(|chunk| chunk.offset);
        Ok(!self.chunks.is_empty())
    }

    /// Finds the chunks of a file with no index, reading only the start of each.
    fn walk(&mut self) -> Result<Ending> {
        self.chunks.clear();
        let ending = self.walk_records();
        // The list of its channels may be incomplete.
        self.chunks.last_mut().map(|last| std::mem::take(&mut last.channels));
        if let Some(first) = self.chunks.first() {
            let mut unpacker = Unpacker::default();
            unpacker.unpack(self, first)?;
            let mut records = Fields(&unpacker.content);
            while !records.0.is_empty() {
                if let (op::CHANNEL, fields) = records.record()? {
                    self.note_channel(fields)?;
                }
            }
        }
        ending
    }

    fn walk_records(&mut self) -> Result<Ending> {
        let (mut at, mut head) = (MAGIC.len() as u64, Vec::new());
        let has_end = self.read(self.len - MAGIC.len() as u64, MAGIC.len() as u64)? == MAGIC;
        loop {
            self.read_into(at, HEAD.min(self.len - at), &mut head)?;
            let (mut fields, damaged) = (Fields(&head), move || format!("the record at byte {at} makes no sense"));
            // After a machine's crash, the end of a file may be zeros.
            let Some((opcode, len)) = fields.prefix().ok().filter(|_| head.iter().any(|&byte| byte != 0)) else {
                ensure!(!has_end && self.is_blank_from(at + PREFIX as u64)?, damaged());
                return Ok(Ending::Cut);
            };
            // Most records give their length twice, which tells a changed length from a cut.
            let mut inner = fields;
            let content = match opcode {
                op::CHUNK => inner.chunk_head().map(|head| head.compressed_size).ok(),
                op::MESSAGE_INDEX => inner.u16().and_then(|_| inner.u32()).map(u64::from).ok(),
                _ => None,
            };
            let own_len = content.map(|content| content.saturating_add((fields.0.len() - inner.0.len()) as u64));
            let is_known = matches!(opcode, op::HEADER..=op::DATA_END | 0x80..);
            ensure!(is_known && len <= LARGEST && own_len.is_none_or(|own| own == len), damaged());
            let len = len + PREFIX as u64;
            if len > self.len - at {
                ensure!(!has_end, damaged());
                return Ok(Ending::Cut);
            }
            match (opcode, self.chunks.last_mut()) {
                (op::CHUNK, _) => {
                    let ChunkHead { last_time, size, .. } = fields.chunk_head().with_context(damaged)?;
                    self.chunks.push(Chunk { offset: at, len, last_time, size, channels: SmallVec::new() });
                }
                (op::MESSAGE_INDEX, Some(chunk)) => chunk.channels.push(fields.u16()?),
                (op::METADATA, _) => self.note_metadata(at, len, None)?,
                (op::FOOTER, _) => {
                    let rest = self.read(at + len, (self.len - at - len).min(HEAD))?;
                    ensure!(MAGIC.starts_with(&rest), "it does not end as an MCAP file does");
                    return Ok(if rest == MAGIC { Ending::Clean } else { Ending::Cut });
                }
                _ => {}
            }
            at += len;
        }
    }

    fn is_blank_from(&self, start: u64) -> Result<bool> {
        for at in (start..self.len).step_by(1 << 20) {
            if self.read(at, (self.len - at).min(1 << 20))?.iter().any(|&byte| byte != 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The time of its end, or of the last thing in it.
    pub fn ended(&self) -> u64 {
        let last = || self.chunks.iter().map(|chunk| chunk.last_time).max().unwrap_or(0);
        self.totals.map_or_else(last, |totals| totals.ended).max(self.header.started)
    }

    /// How it ends, given how reading it went.
    pub fn ending_after(&self, reading: Result<()>) -> Ending {
        match reading {
            Err(error) => Ending::Damaged(format!("{error:#}")),
            // A tool that mends a cut file gives it an index, but cannot give it our summary.
            Ok(()) if self.ending == Ending::Clean && self.totals.is_none() => Ending::Cut,
            Ok(()) => self.ending.clone(),
        }
    }

    /// What a user must know before trusting what was read.
    pub fn warnings(&self, ending: &Ending) -> Vec<String> {
        let (name, seconds) = (self.path.display(), (self.ended() - self.header.started) as f64 / 1e9);
        let end = match ending {
            Ending::Clean => None,
            Ending::Cut => Some(format!(
                "{name} was cut off after {seconds:.1} s: the recorder was killed, ran out of space or is still \
                 running; it is read up to its last whole chunk"
            )),
            Ending::Damaged(why) => Some(format!("{name} is damaged: {why}; it is read up to there")),
        };
        let gap = self.totals.map(|totals| totals.lost_messages).filter(|&lost| lost > 0).map(|lost| {
            format!("{name} has gaps: while the recorder was stalled it missed {lost} of the hub's messages")
        });
        end.into_iter().chain(gap).collect()
    }
}
