//! Dataspaces: an extent, and the cells selected in it.

mod list;
mod plist;
mod query;
mod table;

pub use plist::{Hyperslab, in_plist, plist_copied, selected_in_plist};
pub use table::{Detail, Entry, change, created, describe, extent_of, extents, forget, of_dataset, resized};

use crate::hooks::Numbers;
use h5shim_feed::call::selection;
use h5shim_feed::region::{MAX_RANK, Runs, Stripes, cells, copied, dims, ravel, unravel};
use h5shim_feed::{Dims, Region, Run};
use list::List;
use smallvec::{SmallVec, smallvec};
use std::sync::Arc;

/// `H5S_SELECT_SET`.
const SET: i32 = 0;

type Regular = SmallVec<[Stripes; 4]>;

/// An extent and the cells selected in it.
#[derive(Debug)]
pub struct Space {
    pub extent: Dims,
    pub cells: Cells,
}

impl Clone for Space {
    #[inline]
    fn clone(&self) -> Space {
        let cells = match &self.cells {
            Cells::Regular(axes) => Cells::Regular(Regular::from_slice(axes)),
            cells => cells.clone(),
        };
        Space { extent: copied(&self.extent), cells }
    }
}

#[derive(Clone, Debug)]
pub enum Cells {
    All,
    Regular(Regular),
    Listed(Arc<List>),
    None,
}

/// The runs of a [`Space`].
#[derive(Clone)]
pub enum SpaceRuns {
    Regular(Runs),
    Listed(Arc<List>, usize),
}

impl Iterator for SpaceRuns {
    type Item = Run;

    #[inline]
    fn next(&mut self) -> Option<Run> {
        match self {
            SpaceRuns::Regular(runs) => runs.next(),
            SpaceRuns::Listed(list, at) => list.runs.get(std::mem::replace(at, *at + 1)).copied(),
        }
    }
}

fn reach(axis: &Stripes) -> u64 {
    (axis.count - 1).saturating_mul(axis.stride).saturating_add(axis.block)
}

impl Space {
    pub fn all(extent: Dims) -> Space {
        Space { cells: if extent.contains(&0) { Cells::None } else { Cells::All }, extent }
    }

    pub fn of_box(extent: Dims, region: &Region) -> Space {
        let axes = region.start.iter().zip(&region.count).map(|(&start, &block)| Stripes {
            start,
            stride: 1,
            count: 1,
            block,
        });
        Space { extent, cells: Cells::Regular(axes.collect()) }
    }

    #[inline]
    pub fn outline(&self) -> Outline {
        match &self.cells {
            Cells::All => Outline::whole(&self.extent),
            Cells::Regular(axes) => Outline::of_stripes(axes),
            Cells::Listed(list) => Outline { count: list.count, kind: list.kind },
            Cells::None => Outline { count: 0, kind: selection::EMPTY },
        }
    }

    #[inline]
    pub fn count(&self) -> u64 {
        self.outline().count
    }

    /// Its kind of [`selection`].
    #[inline]
    pub fn kind(&self) -> u8 {
        self.outline().kind
    }

    pub fn is_box(&self) -> bool {
        matches!(self.kind(), selection::ALL | selection::BOX)
    }

    /// The box around the selected cells.
    #[inline]
    pub fn bounds(&self) -> Region {
        match &self.cells {
            Cells::Regular(axes) => {
                Region { start: dims(axes.len(), |a| axes[a].start), count: dims(axes.len(), |a| reach(&axes[a])) }
            }
            Cells::Listed(list) => list.bounds.clone(),
            Cells::All | Cells::None => Region::whole(&self.extent),
        }
    }

    /// The shape of the values, if they have one.
    pub fn shape(&self) -> Option<Dims> {
        match &self.cells {
            Cells::All => Some(self.extent.clone()),
            Cells::Regular(axes) => Some(axes.iter().map(|axis| axis.count * axis.block).collect()),
            _ => None,
        }
    }

    pub fn is_valid(&self) -> bool {
        let fits =
            |(axis, &length): (&Stripes, &u64)| axis.start.checked_add(reach(axis)).is_some_and(|end| end <= length);
        cells(&self.extent).is_some()
            && match &self.cells {
                Cells::Regular(axes) => axes.len() == self.extent.len() && axes.iter().zip(&self.extent).all(fits),
                Cells::Listed(list) => list.bounds.fits(&self.extent),
                Cells::All | Cells::None => true,
            }
    }

    /// Needs [`Space::is_valid`].
    pub fn runs(&self) -> SpaceRuns {
        match &self.cells {
            Cells::All => {
                let whole = Stripes { start: 0, stride: 1, count: 1, block: self.count() };
                SpaceRuns::Regular(Runs::new(&[whole.block], [whole].into_iter()))
            }
            Cells::Regular(axes) => SpaceRuns::Regular(Runs::new(&self.extent, axes.iter().copied())),
            Cells::Listed(list) => SpaceRuns::Listed(list.clone(), 0),
            Cells::None => SpaceRuns::Listed(Arc::default(), 0),
        }
    }

    /// The same selection in a dataset whose extent is another than this dataspace's. HDF5 goes by the coordinates
    /// in a chunked dataset, and by the offsets in any other.
    pub fn applied_to(self, extent: &Dims, is_chunked: bool) -> Space {
        let same_rows = self.extent.len() == extent.len() && self.extent.iter().skip(1).eq(extent.iter().skip(1));
        let by_coordinates = same_rows || (is_chunked && self.extent.len() == extent.len());
        let cells = match &self.cells {
            Cells::All if by_coordinates => return Space::of_box(extent.clone(), &self.bounds()),
            Cells::Listed(list) if by_coordinates && !same_rows => {
                let moved = |cell| Run { start: ravel(&unravel(cell, &self.extent), extent), len: 1 };
                let runs = list.runs.iter().flat_map(|run| run.start..run.start + run.len).map(moved).collect();
                Cells::Listed(Arc::new(List { runs, bounds: list.bounds.clone(), ..**list }))
            }
            _ if by_coordinates => self.cells,
            _ => {
                let (runs, bounds) = (self.runs().collect(), Region::whole(extent));
                Cells::Listed(Arc::new(List { runs, count: self.count(), bounds, kind: selection::IRREGULAR }))
            }
        };
        Space { extent: extent.clone(), cells }
    }
}

/// How many cells are selected, and the kind of [`selection`]. That is all that most recorded transfers need.
#[derive(Clone, Copy)]
pub struct Outline {
    pub count: u64,
    pub kind: u8,
}

impl Outline {
    #[inline]
    pub fn whole(extent: &[u64]) -> Outline {
        let count = cells(extent).unwrap_or(u64::MAX);
        Outline { count, kind: if count == 0 { selection::EMPTY } else { selection::ALL } }
    }

    /// Whether it could cut across chunks.
    #[inline(always)]
    pub fn may_cut(&self) -> bool {
        !matches!(self.kind, selection::ALL | selection::EMPTY)
    }

    #[inline(always)]
    fn of_stripes(axes: &[Stripes]) -> Outline {
        axes.iter().fold(Outline { count: 1, kind: selection::BOX }, |Outline { count, kind }, axis| Outline {
            count: count.saturating_mul(axis.count.saturating_mul(axis.block)),
            kind: if axis.count == 1 || axis.stride == axis.block { kind } else { selection::STRIDED },
        })
    }
}

/// Makes `axes` the `start`, `stride`, `count` and `block` of a call.
#[inline(always)]
fn read_stripes(axes: &mut [Stripes], [start, stride, count, block]: &[Numbers; 4]) -> Option<()> {
    let (rank, ones) = (axes.len(), &[1; MAX_RANK][..]);
    let (start, count) = (start.get(rank)?, count.get(rank)?);
    let (stride, block) = (stride.get(rank).unwrap_or(ones).get(..rank)?, block.get(rank).unwrap_or(ones).get(..rank)?);
    for (a, axis) in axes.iter_mut().enumerate() {
        *axis = Stripes { start: start[a], stride: stride[a], count: count[a], block: block[a] };
    }
    Some(())
}

fn blank_stripes(rank: usize) -> Regular {
    smallvec![Stripes { start: 0, stride: 1, count: 1, block: 1 }; rank]
}
