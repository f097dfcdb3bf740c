//! What a dataspace selects: from the table where that is sure, and otherwise by asking HDF5.
//!
//! The table is a cache. It is filled from the arguments of the common calls, and any other change empties the entry.

use super::{Cells, Outline, SET, Space, blank_stripes, query, read_stripes};
use crate::api::{Id, Library};
use crate::hooks::{Context, Numbers, Word};
use crate::tables::{TABLES, with_handle};
use crate::{calls, guard, mode};
use h5shim_feed::Dims;
use h5shim_feed::call::selection;
use h5shim_feed::region::{MAX_RANK, copied};
use std::sync::Arc;

/// A dataspace in the table.
pub struct Entry {
    space: Space,
    outline: Outline,
    /// Points are listed only for those who want values. Otherwise the cells of `space` are out of date.
    has_cells: bool,
    /// It surely has no offset. `H5Soffset_simple` sets one that outlives the selection and cannot be asked for.
    is_unshifted: bool,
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
