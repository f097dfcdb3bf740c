//! Asks HDF5 what a dataspace selects.

use super::{Cells, Detail, List, Outline, Regular, Space, extents};
use crate::api::{Id, Library};
use h5shim_feed::Region;
use h5shim_feed::call::selection;
use h5shim_feed::region::{MAX_RANK, Stripes, cells};
use std::sync::Arc;

/// The values of `H5S_sel_type`.
const NONE: i64 = 0;
const POINTS: i64 = 1;
const HYPERSLABS: i64 = 2;

/// The dataspace, and whether it surely has no offset.
pub fn ask(library: &Library, id: Id, detail: Detail) -> Option<(Space, bool)> {
    let (extent, _) = extents(library, id)?;
    let kind = library.H5Sget_select_type(id);
    let selected = library.H5Sget_select_npoints(id) as u64;
    if kind == NONE || selected == 0 {
        return Some((Space { extent, cells: Cells::None }, false));
    }
    if kind != POINTS && kind != HYPERSLABS {
        return Some((Space::all(extent), false));
    }
    // Only the bounds include the offset, so it is found by comparing them with the selection.
    let (rank, mut first, mut last) = (extent.len(), [0; MAX_RANK], [0; MAX_RANK]);
    (library.H5Sget_select_bounds(id, &mut first, &mut last) >= 0).then_some(())?;
    let count = (0..rank).map(|axis| last[axis].wrapping_sub(first[axis]).wrapping_add(1)).collect();
    let bounds = Region { start: first[..rank].into(), count };
    (bounds.fits(&extent) && cells(&extent).is_some()).then_some(())?;

    if kind == HYPERSLABS && library.H5Sis_regular_hyperslab(id) > 0 {
        let [mut start, mut stride, mut count, mut block] = [[0; MAX_RANK]; 4];
        (library.H5Sget_regular_hyperslab(id, &mut start, &mut stride, &mut count, &mut block) >= 0).then_some(())?;
        let axes: Regular = (0..rank)
            .map(|a| Stripes { start: first[a], stride: stride[a], count: count[a], block: block[a] })
            .collect();
        if Outline::of_stripes(&axes).count == selected {
            return Some((Space { extent, cells: Cells::Regular(axes) }, start[..rank] == first[..rank]));
        }
        // HDF5 gets the pattern of some overlapping hyperslabs wrong, and there is no telling which cells it then writes.
        let list = List { runs: Vec::new(), count: selected, bounds, kind: selection::IRREGULAR };
        return matches!(detail, Detail::Outline)
            .then(|| (Space { extent, cells: Cells::Listed(Arc::new(list)) }, false));
    }
    if kind == HYPERSLABS && selected == bounds.cells() {
        return Some((Space::of_box(extent, &bounds), false));
    }
    let kind = if kind == POINTS { selection::POINTS } else { selection::IRREGULAR };
    let mut list = List { runs: Vec::new(), count: selected, bounds, kind };
    if matches!(detail, Detail::Cells) {
        fetch_runs(library, id, &extent, &mut list)?;
    }
    Some((Space { extent, cells: Cells::Listed(Arc::new(list)) }, false))
}

fn fetch_runs(library: &Library, id: Id, extent: &[u64], list: &mut List) -> Option<()> {
    let (rank, is_points) = (extent.len(), list.kind == selection::POINTS);
    let (count, each) =
        if is_points { (list.count as i64, rank) } else { (library.H5Sget_select_hyper_nblocks(id), 2 * rank) };
    let count = usize::try_from(count).ok()?;
    let mut numbers = Vec::new();
    numbers.try_reserve_exact(count * each).ok()?;
    numbers.resize(count * each, 0);
    let get = if is_points { Library::H5Sget_select_elem_pointlist } else { Library::H5Sget_select_hyper_blocklist };
    // SAFETY: there is room for `count` points, or pairs of corners.
    (unsafe { get(library, id, 0, count as u64, numbers.as_mut_ptr()) } >= 0).then_some(())?;

    for axis in 0..rank {
        let lowest = numbers.iter().skip(axis).step_by(each).min().copied().unwrap_or(0);
        let shift = list.bounds.start[axis].wrapping_sub(lowest);
        numbers.iter_mut().skip(axis).step_by(rank).for_each(|at| *at = at.wrapping_add(shift));
    }
    if is_points { list.set_points(&numbers, extent) } else { list.add_blocks(&numbers, extent) }
}
