//! One Zarr array on disk. zarrs makes its metadata, chunk keys and encoding. The files are written here, because its
//! file store replaces them in place, where a reader or a full disk would find half of one.

use crate::sinks::folder::{make_folder, replace, replace_with};
use anyhow::Result;
use h5shim_feed::DType;
use serde_json::{Map, Value};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use zarrs::array::codec::ZstdCodec;
use zarrs::array::{ArrayBuilder, ArrayMetadata, BytesToBytesCodecTraits, ChunkKeySeparator, CodecOptions, FillValue};

/// The fastest of Zstandard's ordinary levels: the job waits for it.
const LEVEL: i32 = 1;

pub struct Array {
    pub name: String,
    path: PathBuf,
    /// It has no store.
    array: zarrs::array::Array<()>,
    codec: Option<Arc<dyn BytesToBytesCodecTraits>>,
    chunk_bytes: usize,
    /// Whether the metadata on disk is out of date.
    is_stale: bool,
}

/// What an array is made from.
pub struct Plan<'a> {
    pub name: &'a str,
    pub dimensions: &'a [String],
    pub chunk: &'a [u64],
    pub dtype: DType,
    /// The bytes of a cell that holds nothing.
    pub fill: &'a [u8],
    pub attributes: Map<String, Value>,
    pub compress: bool,
}

/// Counts what is written through it.
struct Counted<'a>(&'a mut dyn Write, usize);

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|written| self.1 += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Array {
    /// An empty array in a group.
    pub fn create(group: &Path, plan: Plan) -> Result<Array> {
        let codec = plan.compress.then(|| Arc::new(ZstdCodec::new(LEVEL, false)) as Arc<dyn BytesToBytesCodecTraits>);
        let array =
            ArrayBuilder::new(vec![0; plan.chunk.len()], plan.chunk, plan.dtype.name(), FillValue::from(plan.fill))
                // All chunks in one folder, since a folder for each would cost more than a small chunk does.
                .chunk_key_encoding_default_separator(ChunkKeySeparator::Dot)
                .bytes_to_bytes_codecs(codec.iter().cloned().collect())
                .dimension_names(Some(plan.dimensions.iter().map(String::as_str)))
                .attributes(plan.attributes)
                .build(Arc::new(()), "/")?;
        let path = group.join(plan.name);
        make_folder(&path, |_| false)?;
        let chunk_bytes = plan.chunk.iter().product::<u64>() as usize * plan.dtype.size();
        Ok(Array { name: plan.name.into(), path, array, codec, chunk_bytes, is_stale: true })
    }

    pub fn shape(&self) -> &[u64] {
        self.array.shape()
    }

    pub fn resize(&mut self, shape: &[u64]) -> Result<()> {
        if shape != self.shape() {
            self.array.set_shape(shape.into())?;
            self.is_stale = true;
        }
        Ok(())
    }

    /// Stores the cells that `write` gives, and fills the rest of the chunk.
    pub fn store(&self, chunk: &[u64], write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let whole = |out: &mut dyn Write| {
            let mut counted = Counted(out, 0);
            write(&mut counted)?;
            let fill = self.array.fill_value().as_ne_bytes();
            counted.0.write_all(&fill.repeat((self.chunk_bytes - counted.1) / fill.len()))
        };
        replace_with(&self.path.join(self.array.chunk_key(chunk).as_str()), |file| {
            let Some(codec) = &self.codec else { return Ok(whole(file)?) };
            let mut bytes = Vec::with_capacity(self.chunk_bytes);
            whole(&mut bytes)?;
            Ok(file.write_all(&codec.encode(bytes.into(), &CodecOptions::default())?)?)
        })
    }

    /// Writes the metadata, and returns it.
    pub fn publish(&mut self) -> Result<&ArrayMetadata> {
        if self.is_stale {
            replace(&self.path.join("zarr.json"), &serde_json::to_vec(self.array.metadata())?)?;
            self.is_stale = false;
        }
        Ok(self.array.metadata())
    }
}
