//! Packs the selected cells of the program's buffer, ghost cells left out, as native values.

use crate::space::{Space, SpaceRuns};
use crate::types::Column;
use h5shim_feed::{Run, arch};

/// A position in a write's values.
#[derive(Clone)]
pub struct Cursor {
    buffer: usize,
    /// Bytes per cell in the buffer.
    size: usize,
    /// Set unless a cell's bytes are the value.
    column: Option<Column>,
    runs: SpaceRuns,
    /// What is left of the present run.
    run: Run,
    is_large: bool,
}

impl Cursor {
    /// # Safety
    /// The selected cells of `memory`, of `size` bytes each from `buffer` on, can be read whenever the cursor is used.
    #[inline]
    pub unsafe fn new(buffer: usize, memory: &Space, size: usize, column: Option<&Column>) -> Cursor {
        let column = column.filter(|column| !column.is_native() || column.dtype.size() != size).cloned();
        let is_large = memory.count() as usize * size >= arch::UNCACHED;
        Cursor { buffer, size, column, runs: memory.runs(), run: Run { start: 0, len: 0 }, is_large }
    }

    /// Bytes per packed value.
    #[inline]
    fn value_size(&self) -> usize {
        self.column.as_ref().map_or(self.size, |column| column.dtype.size())
    }

    /// The next cells that follow each other, at most `most`.
    #[inline]
    fn take<'a>(&mut self, most: usize) -> &'a [u8] {
        if self.run.len == 0 {
            self.run = self.runs.next().expect("the selection has as many cells as the write");
        }
        let (start, len) = (self.run.start as usize, most.min(self.run.len as usize));
        self.run = Run { start: (start + len) as u64, len: self.run.len - len as u64 };
        // SAFETY: the promise made to `new`.
        unsafe { std::slice::from_raw_parts((self.buffer + start * self.size) as *const u8, len * self.size) }
    }

    /// The next `len` bytes of values where they lie, if they need no packing.
    pub fn in_place(&self, len: usize) -> Option<&[u8]> {
        Some(self.clone().take(len / self.size)).filter(|cells| self.column.is_none() && cells.len() == len)
    }

    /// Passes over `len` bytes of values.
    pub fn skip(&mut self, len: usize) {
        let mut cells = len / self.value_size();
        while cells > 0 {
            cells -= self.take(cells).len() / self.size;
        }
    }

    /// Fills `out` with the next values.
    #[inline]
    pub fn fill(&mut self, out: &mut [u8]) {
        self.copy(out, <[u8]>::copy_from_slice);
    }

    /// Like [`Cursor::fill`], for memory that holds the whole write and that another process reads next.
    pub fn fill_pool(&mut self, out: &mut [u8]) {
        if self.is_large {
            self.copy(out, arch::copy_uncached);
            arch::fence();
        } else {
            self.fill(out);
        }
    }

    #[inline]
    fn copy(&mut self, mut out: &mut [u8], copy: impl Fn(&mut [u8], &[u8])) {
        let value_size = self.value_size();
        let mut left = out.len() / value_size;
        while left > 0 {
            let cells = self.take(left);
            let count = if cells.len() == self.size { 1 } else { cells.len() / self.size };
            let (to, rest) = out.split_at_mut(count * value_size);
            match (&self.column, cells.len()) {
                (Some(column), _) => column.read(cells, self.size, to),
                // Strided and point selections have runs of one value, for which a call of `memcpy` is too dear.
                (None, 8) => to[..8].copy_from_slice(&cells[..8]),
                (None, 4) => to[..4].copy_from_slice(&cells[..4]),
                (None, _) => copy(to, cells),
            }
            (out, left) = (rest, left - count);
        }
    }
}
