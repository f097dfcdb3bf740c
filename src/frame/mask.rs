//! Which cells of a frame have been written.

use h5shim_feed::Run;
use serde::{Deserialize, Serialize};

/// One bit per cell, in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mask {
    words: Vec<u64>,
    cells: u64,
    count: u64,
}

impl Mask {
    /// No cell is written.
    pub fn new(cells: u64) -> Mask {
        Mask { words: vec![0; cells.div_ceil(64) as usize], cells, count: 0 }
    }

    #[inline]
    pub fn get(&self, cell: u64) -> bool {
        self.words[(cell / 64) as usize] >> (cell % 64) & 1 == 1
    }

    /// How many cells are written.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many cells there are.
    pub fn cells(&self) -> u64 {
        self.cells
    }

    pub fn is_full(&self) -> bool {
        self.count == self.cells
    }

    #[inline]
    pub fn set(&mut self, run: Run) {
        let (mut at, end) = (run.start, run.start + run.len);
        while at < end {
            let len = (64 - at % 64).min(end - at);
            let bits = u64::MAX >> (64 - len) << (at % 64);
            let word = &mut self.words[(at / 64) as usize];
            self.count += if *word & bits == 0 { len } else { (bits & !*word).count_ones().into() };
            *word |= bits;
            at += len;
        }
    }

    /// The first cell from `at` on whose bit is `written`, or the end.
    fn find(&self, mut at: u64, written: bool) -> u64 {
        while at < self.cells {
            let word = self.words[(at / 64) as usize];
            match (if written { word } else { !word }) >> (at % 64) {
                0 => at += 64 - at % 64,
                bits => return (at + u64::from(bits.trailing_zeros())).min(self.cells),
            }
        }
        self.cells
    }

    /// The runs of written, or of missing, cells.
    pub fn runs(&self, written: bool) -> impl Iterator<Item = Run> + '_ {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.find(end, written);
            end = self.find(start, !written);
            (start < end).then(|| Run { start, len: end - start })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_agrees_with_a_list_of_booleans() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let cells = rng.u64(1..400);
            let (mut mask, mut plain) = (Mask::new(cells), vec![false; cells as usize]);
            for _ in 0..rng.usize(0..6) {
                let start = rng.u64(0..cells);
                let len = rng.u64(0..=cells - start);
                mask.set(Run { start, len });
                plain[start as usize..(start + len) as usize].fill(true);
            }
            for written in [true, false] {
                let cells: Vec<u64> = (0..cells).filter(|&cell| plain[cell as usize] == written).collect();
                assert!(cells.iter().all(|&cell| mask.get(cell) == written));
                assert_eq!(
                    mask.runs(written).flat_map(|run| run.start..run.start + run.len).collect::<Vec<_>>(),
                    cells
                );
            }
            assert_eq!(mask.count(), plain.iter().filter(|&&written| written).count() as u64);
        }
    }
}
