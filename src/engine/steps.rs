//! Tells a field's steps apart: which part of the dataset each frame of a write is.

use super::catalog::Catalog;
use super::options::StepAxis;
use h5shim_feed::record::{Block, Dataset};
use h5shim_feed::{Dims, Region, Selection};

/// A dataset of two axes with at most this many columns is a list.
const FEW_COLUMNS: u64 = 16;
/// An end axis this short that is written one index at a time holds components, unless the file says it is time.
const COMPONENTS: u64 = 3;

/// How a field's steps lie in one of its datasets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steps {
    /// A frame is the dataset, or what an append added to it.
    Whole,
    /// The user has said that a frame is the dataset.
    OnlyWhole,
    /// A frame is one index of this axis.
    Along(usize),
    /// A frame is the rows of one write.
    Rows,
}

fn can_grow(dataset: &Dataset, block: &Block, axis: usize) -> bool {
    dataset.max[axis] > block.extent[axis]
}

impl Steps {
    /// Decides by a field's first write.
    pub fn of(
        dataset: &Dataset,
        block: &Block,
        catalog: &Catalog,
        mut chosen: impl Iterator<Item = StepAxis>,
    ) -> Steps {
        let rank = block.extent.len();
        let by_user = chosen.find_map(|axis| match axis.0.map(isize::from) {
            None => Some(Steps::OnlyWhole),
            Some(axis) => usize::try_from(if axis < 0 { axis + rank as isize } else { axis })
                .ok()
                .filter(|&axis| axis < rank)
                .map(Steps::Along),
        });
        let is_thin = |axis: usize| block.bounds.count[axis] == 1;
        let is_series = |axis: usize| {
            let length = block.extent[axis];
            is_thin(axis) && (length > COMPONENTS || (length > 1 && catalog.is_time_axis(&dataset.place, axis, length)))
        };
        let is_list = rank == 1 || (rank == 2 && block.extent[1] <= FEW_COLUMNS);
        by_user.unwrap_or_else(|| match (0..rank).find(|&axis| can_grow(dataset, block, axis) && is_thin(axis)) {
            Some(0) if is_list && !(dataset.shared && block.extent[0] > 1 && dataset.from_start) => Steps::Rows,
            Some(axis) if !is_list || (axis > 0 && !can_grow(dataset, block, 0)) => Steps::Along(axis),
            _ if rank >= 4 => {
                [0, rank - 1].into_iter().find(|&axis| is_series(axis)).map_or(Steps::Whole, Steps::Along)
            }
            _ => Steps::Whole,
        })
    }

    pub fn axis(self) -> Option<usize> {
        match self {
            Steps::Along(axis) => Some(axis),
            Steps::Rows => Some(0),
            Steps::Whole | Steps::OnlyWhole => None,
        }
    }
}

/// `count` indices of one axis, and all of the others.
pub fn slab(extent: &[u64], axis: usize, start: u64, count: u64) -> Region {
    let mut window = Region::whole(extent);
    (window.start[axis], window.count[axis]) = (start, count);
    window
}

/// The indices of an axis at which a block has cells, in order.
pub fn indices(block: &Block, axis: usize) -> Dims {
    match &block.selection {
        Selection::Box(region) => (region.start[axis]..region.end(axis)).collect(),
        Selection::Runs(runs) => {
            let pitch: u64 = block.extent[axis + 1..].iter().product();
            let layers = runs
                .iter()
                .filter(|run| run.len > 0)
                .flat_map(|run| run.start / pitch..=(run.start + run.len - 1) / pitch);
            let mut indices: Dims = layers.map(|layer| layer % block.extent[axis]).collect();
            indices.sort_unstable();
            indices.dedup();
            indices
        }
    }
}

/// What an append added, if this write is part of one. `previous` is the window of the dataset's last frame.
pub fn appended(dataset: &Dataset, block: &Block, previous: Option<&Region>) -> Option<Region> {
    let (extent, bounds) = (&block.extent, &block.bounds);
    (0..extent.len()).find_map(|axis| {
        let (start, like) = match previous {
            Some(previous) => (previous.end(axis), previous),
            // The hub came late, or the job is a restart.
            None if !dataset.from_start
                && !dataset.shared
                && can_grow(dataset, block, axis)
                && bounds.end(axis) == extent[axis] =>
            {
                (bounds.start[axis], bounds)
            }
            None => return None,
        };
        let is_alike = (0..extent.len()).all(|other| other == axis || like.count[other] == extent[other]);
        (is_alike && start > 0 && bounds.start[axis] >= start).then(|| slab(extent, axis, start, extent[axis] - start))
    })
}
