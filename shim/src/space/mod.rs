//! Dataspaces: what one selects, from the table where that is sure, and otherwise by asking HDF5.
//!
//! The table is a cache. It is filled from the arguments of the common calls, and any other change empties the entry.

mod list;
mod query;

use crate::api::{Axes, Id, Library};
use crate::hooks::{Context, Numbers, Word};
use crate::tables::{TABLES, with_handle};
use crate::{calls, guard, mode};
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

    #[inline(always)]
    fn of_stripes(axes: &[Stripes]) -> Outline {
        axes.iter().fold(Outline { count: 1, kind: selection::BOX }, |Outline { count, kind }, axis| Outline {
            count: count.saturating_mul(axis.count.saturating_mul(axis.block)),
            kind: if axis.count == 1 || axis.stride == axis.block { kind } else { selection::STRIDED },
        })
    }
}

/// A dataspace in the table.
pub struct Entry {
    space: Space,
    outline: Outline,
    /// Points are listed only for those who want values. Otherwise the cells of `space` are out of date.
    has_cells: bool,
    /// It surely has no offset. `H5Soffset_simple` sets one that outlives the selection and cannot be asked for.
    is_unshifted: bool,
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

impl Entry {
    #[inline]
    pub fn extent(&self) -> &[u64] {
        &self.space.extent
    }

    #[inline(always)]
    pub fn space(&self) -> Option<&Space> {
        self.has_cells.then_some(&self.space)
    }

    #[inline(always)]
    pub fn outline(&self) -> Outline {
        self.outline
    }

    /// Returns whether the entry is still right.
    #[inline(always)]
    pub fn select(&mut self, operator: i32, numbers: [Numbers; 4]) -> bool {
        #[cold]
        #[inline(never)]
        fn reshape(space: &mut Space, is_empty: bool) {
            space.cells = if is_empty { Cells::None } else { Cells::Regular(blank_stripes(space.extent.len())) };
        }
        if !matches!(self.space.cells, Cells::Regular(_)) {
            reshape(&mut self.space, false);
        }
        let Cells::Regular(axes) = &mut self.space.cells else { unreachable!() };
        let axes = &mut axes[..];
        if operator != SET || !self.is_unshifted || read_stripes(axes, &numbers).is_none() {
            return false;
        }
        (self.outline, self.has_cells) = (Outline::of_stripes(axes), true);
        if self.outline.count == 0 {
            reshape(&mut self.space, true);
            self.outline.kind = selection::EMPTY;
        }
        true
    }

    /// The same for `count` points.
    pub fn select_points(&mut self, operator: i32, count: usize, points: Numbers) -> bool {
        let Space { extent, cells } = &mut self.space;
        let points = points.get(count * extent.len()).filter(|points| !points.is_empty());
        let Some(points) = points.filter(|_| operator == SET && self.is_unshifted) else { return false };
        self.outline = Outline { count: count as u64, kind: selection::POINTS };
        self.has_cells = mode::any(mode::CAPTURE);
        if !self.has_cells {
            return true;
        }
        if !matches!(cells, Cells::Listed(_)) {
            *cells = Cells::Listed(Arc::default());
        }
        let Cells::Listed(list) = cells else { unreachable!() };
        Arc::get_mut(list).is_some_and(|list| list.set_points(points, extent).is_some())
    }

    pub fn select_all(&mut self) -> bool {
        self.space = Space::all(std::mem::take(&mut self.space.extent));
        (self.outline, self.has_cells) = (self.space.outline(), true);
        true
    }
}

fn remember(library: &Library, id: Id, space: Space, is_unshifted: bool) {
    if library.is_known() {
        let entry = Entry { outline: space.outline(), space, has_cells: true, is_unshifted };
        TABLES.lock().of(library).spaces.insert(id, entry);
    }
}

pub fn forget(c: &Context, id: Id) {
    let mut all = TABLES.lock();
    all.of(c.library).spaces.remove(&id);
    all.of(c.library).plists.remove(&id);
}

pub fn created(c: &Context, rank: i32, extent: Numbers) {
    match extent.get(rank as usize) {
        Some(extent) => remember(c.library, c.result, Space::all(copied(extent)), true),
        None => forget(c, c.result),
    }
}

/// Makes a call that changes a dataspace. `follow` brings its entry up to date, or says that it cannot. A call that
/// fails may have changed it too.
#[inline(always)]
pub fn change(c: &mut Context, id: Id, follow: &impl Fn(&mut Entry) -> bool) -> Word {
    let word = c.call(c.arguments);
    guard::shielded(|| {
        calls::observe(c);
        let mut all = TABLES.lock();
        let spaces = &mut all.of(c.library).spaces;
        if spaces.get_mut(&id).is_some_and(|entry| c.result < 0 || !follow(entry)) && !guard::fault("stale") {
            spaces.remove(&id);
        }
    });
    word
}

/// After `H5Dget_space`.
pub fn of_dataset(c: &Context, dataset: Id) {
    let extent = cached_extent(c.library, dataset).or_else(|| Some(extents(c.library, c.result)?.0));
    match extent.filter(|extent| !extent.is_empty()) {
        Some(extent) => remember(c.library, c.result, Space::all(extent), true),
        None => forget(c, c.result),
    }
}

/// A dataset's extent has changed: to `extent`, unless that is null.
pub fn resized(c: &Context, dataset: Id, extent: Numbers) {
    let mut all = TABLES.lock();
    let tables = all.of(c.library);
    tables.resizes += 1;
    if let Some(known) = tables.handles.get_mut(&dataset).and_then(|handle| handle.dataset.extent.as_mut())
        && let Some(extent) = extent.get(known.0.len())
    {
        *known = (copied(extent), tables.resizes);
    }
}

#[inline]
fn cached_extent(library: &Library, dataset: Id) -> Option<Dims> {
    let mut all = TABLES.lock();
    let tables = all.of(library);
    tables.handles.get(&dataset)?.dataset.extent(tables.resizes).map(copied)
}

/// The extent of a dataspace, and the largest that it may grow to. That of a null dataspace is `[0]`.
pub fn extents(library: &Library, id: Id) -> Option<(Dims, Dims)> {
    let (mut extent, mut max) = ([0; MAX_RANK], [0; MAX_RANK]);
    let rank = usize::try_from(library.H5Sget_simple_extent_dims(id, &mut extent, Some(&mut max))).ok()?;
    let rank = if rank == 0 && library.H5Sget_simple_extent_npoints(id) == 0 { 1 } else { rank };
    Some((copied(&extent[..rank]), copied(&max[..rank])))
}

/// The present extent of a dataset.
#[inline]
pub fn extent_of(library: &Library, dataset: Id) -> Option<Dims> {
    cached_extent(library, dataset).filter(|_| library.is_known()).or_else(|| {
        let resizes = TABLES.lock().of(library).resizes;
        let (extent, _) = extents(library, library.own(library.H5Dget_space(dataset))?.1)?;
        with_handle(library, dataset, |handle| handle.dataset.extent = Some((copied(&extent), resizes)));
        Some(extent)
    })
}

/// How much is wanted of a selection of points or irregular blocks.
#[derive(Clone, Copy)]
pub enum Detail {
    Cells,
    /// Only its count, bounds and kind are right, which spares fetching its list.
    Outline,
}

/// What a dataspace selects.
#[inline]
pub fn describe(library: &Library, id: Id, detail: Detail) -> Option<Space> {
    let cached = TABLES.lock().of(library).spaces.get(&id).and_then(|entry| entry.space().cloned());
    cached.or_else(|| learn(library, id, detail))
}

#[inline(never)]
fn learn(library: &Library, id: Id, detail: Detail) -> Option<Space> {
    let (space, is_unshifted) = query::ask(library, id, detail)?;
    if !matches!(space.cells, Cells::Listed(..)) {
        remember(library, id, space.clone(), is_unshifted);
    }
    Some(space)
}

/// One call of `H5Pset_dataset_io_hyperslab_selection`.
#[derive(Clone)]
pub struct Hyperslab(i32, Regular);

impl Hyperslab {
    pub fn set(region: &Region) -> Hyperslab {
        let Cells::Regular(axes) = Space::of_box(Dims::new(), region).cells else { unreachable!() };
        Hyperslab(SET, axes)
    }

    pub fn apply(&self, library: &Library, space: Id) -> Option<()> {
        let numbers = |of: fn(&Stripes) -> u64| -> Axes { std::array::from_fn(|axis| self.1.get(axis).map_or(0, of)) };
        let (start, stride, count, block) =
            (numbers(|a| a.start), numbers(|a| a.stride), numbers(|a| a.count), numbers(|a| a.block));
        (self.1.is_empty() || library.H5Sselect_hyperslab(space, self.0, &start, &stride, &count, &block) >= 0)
            .then_some(())
    }
}

/// HDF5 has no way to read this selection back, so the calls are kept.
pub fn selected_in_plist(c: &Context, dxpl: Id, rank: i32, operator: i32, numbers: [Numbers; 4]) {
    mode::set(mode::PLISTS, true);
    let mut all = TABLES.lock();
    let hyperslabs = all.of(c.library).plists.entry(dxpl).or_default();
    if operator == SET {
        hyperslabs.clear();
    }
    let mut axes = blank_stripes(rank as usize);
    hyperslabs.extend(read_stripes(&mut axes, &numbers).map(|()| Hyperslab(operator, axes)));
}

pub fn plist_copied(c: &Context, plist: Id) {
    let mut all = TABLES.lock();
    let plists = &mut all.of(c.library).plists;
    plists.extend(plists.get(&plist).cloned().map(|hyperslabs| (c.result, hyperslabs)));
}

/// What `H5S_PLIST` selects in a dataset.
pub fn in_plist(library: &Library, dxpl: Id, dataset: Id) -> Option<Space> {
    let hyperslabs = TABLES.lock().of(library).plists.get(&dxpl)?.clone();
    let space = library.own(library.H5Dget_space(dataset))?;
    hyperslabs.iter().try_for_each(|hyperslab| hyperslab.apply(library, space.1))?;
    Some(query::ask(library, space.1, Detail::Cells)?.0)
}
