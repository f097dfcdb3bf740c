//! Selections that a transfer property list holds.

use super::{Cells, Detail, Regular, SET, Space, blank_stripes, query, read_stripes};
use crate::api::{Axes, Id, Library};
use crate::hooks::{Context, Numbers};
use crate::mode;
use crate::tables::TABLES;
use h5shim_feed::region::Stripes;
use h5shim_feed::{Dims, Region};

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
