//! What stays the same from one write through a handle to the next, and whether the hub wants the dataset.

use crate::api::{Id, Library, fetch_name};
use crate::attributes::Owner;
use crate::tables::{self, File, Handle, Path, with_handle};
use crate::types::Layout;
use crate::{mode, plugins, space, stream, track};
use h5shim_feed::Dims;
use h5shim_feed::record::{Dataset, Member, Place, Record, is_time, leaf};
use h5shim_feed::region::MAX_RANK;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// `H5D_CHUNKED`.
const CHUNKED: i64 = 2;

pub struct Facts {
    /// The handle's serial number.
    pub id: u64,
    pub place: Place,
    pub file: Arc<File>,
    pub path: Path,
    /// The name that the program gave it, for plugins.
    pub given: Vec<u8>,
    /// The type in the file.
    pub layout: Arc<Layout>,
    pub max: Dims,
    pub chunk: Option<Dims>,
    pub filters: u32,
    /// It has been created with no name, and has no link yet.
    pub is_anonymous: bool,
    /// The plugin entries that match it.
    pub plugins: Vec<usize>,
    fill: Vec<u8>,
    created_in: u64,
    /// The epoch of the last [`Verdict`], above that verdict's two bits.
    verdict: AtomicU64,
}

/// What the hub wants of a dataset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Unwanted,
    Wanted,
    Divert,
}

/// The shape of the chunks in a dataset's creation properties, if it has chunks.
pub fn chunk_of(library: &Library, dcpl: Id) -> Option<Dims> {
    let mut chunk = [0; MAX_RANK];
    (library.H5Pget_layout(dcpl) == CHUNKED).then_some(())?;
    // SAFETY: there is room for the most axes that HDF5 allows.
    let rank = unsafe { library.H5Pget_chunk(dcpl, MAX_RANK as i32, chunk.as_mut_ptr()) };
    Some(chunk[..usize::try_from(rank).ok()?].into())
}

impl Facts {
    /// `None` if the id is no dataset. Call it quietly.
    #[inline]
    pub fn of(library: &Library, dataset: Id) -> Option<Arc<Facts>> {
        with_handle(library, dataset, |handle| handle.dataset.facts.clone())
            .flatten()
            .or_else(|| Facts::learn(library, dataset))
    }

    #[cold]
    fn learn(library: &Library, dataset: Id) -> Option<Arc<Facts>> {
        let copy_out = |handle: &mut Handle| {
            let Handle { serial, file, path, given, is_nameless, dataset, .. } = handle;
            (*serial, file.clone(), Path::from_slice(path), given.clone(), *is_nameless, dataset.creation)
        };
        let tracked = with_handle(library, dataset, copy_out);
        // Asking for the type makes a copy of it, which costs more than all the rest.
        let created_with = tracked.as_ref().and_then(|(.., creation)| Some(creation.as_ref()?.datatype));
        let copy;
        let (datatype, layout) = match created_with.and_then(|id| Some((id, Layout::predefined(library, id)?))) {
            Some(known) => known,
            None => {
                copy = library.own(library.H5Dget_type(dataset))?;
                (copy.1, Layout::ask(library, copy.1)?)
            }
        };
        let (id, mut file, mut path, given, is_nameless, creation) = tracked.or_else(|| {
            log_once!(fixme, hdf5, "a dataset was opened in a way that the shim does not follow, so it has no name");
            track::adopt(library, dataset, 0, None);
            with_handle(library, dataset, copy_out)
        })?;
        // The name may have led through an external link.
        // SAFETY: `fetch_name` passes a buffer and its size.
        if let Some(real) = fetch_name(|name, size| unsafe { library.H5Fget_name(dataset, name, size) })
            .filter(|real| **real != *file.given)
        {
            file = Arc::new(track::new_file(&real, file.shared));
            // SAFETY: as above. The handle was opened by name, so HDF5 does not search for one.
            let ask = || fetch_name(|name, size| unsafe { library.H5Iget_name(dataset, name, size) });
            let real = (!is_nameless && !file.shared).then(ask).flatten();
            path = real.filter(|path| !path.is_empty()).map_or(path, Path::from_vec);
        }
        let is_plain = creation.is_some_and(|creation| creation.is_plain);
        let max = match is_plain {
            true => space::extent_of(library, dataset)?,
            false => space::extents(library, library.own(library.H5Dget_space(dataset))?.1)?.1,
        };
        let (mut chunk, mut filters, mut fill) = (None, 0, Vec::new());
        if !is_plain {
            let dcpl = library.own(library.H5Dget_create_plist(dataset))?;
            (chunk, filters) = (chunk_of(library, dcpl.1), library.H5Pget_nfilters(dcpl.1).max(0) as u32);
            if !layout.has_more {
                fill.resize(layout.size, 0);
                // SAFETY: room for one cell, of a type that holds no pointer.
                unsafe { library.H5Pget_fill_value(dcpl.1, datatype, fill.as_mut_ptr()) };
            }
        }
        let place = tables::place(&file, &path);
        let facts = Arc::new(Facts {
            id,
            plugins: plugins::matching(&place, &given),
            given: if given.is_empty() { path.to_vec() } else { given },
            is_anonymous: is_nameless && creation.is_some(),
            created_in: creation.map_or(0, |creation| creation.epoch),
            verdict: AtomicU64::new(0),
            place,
            file,
            path,
            layout,
            max,
            chunk,
            filters,
            fill,
        });
        with_handle(library, dataset, |handle| handle.dataset.facts = Some(facts.clone()));
        Some(facts)
    }

    /// Whether a hub may know it by its id.
    pub fn is_described(&self) -> bool {
        self.verdict.load(Acquire) != 0
    }

    /// What the hub wants. A hub that wants the dataset has been given its description and attributes.
    #[inline]
    pub fn verdict(&self, library: &Library, dataset: Id) -> Verdict {
        if !mode::any(mode::STREAM) || self.is_anonymous {
            return Verdict::Unwanted;
        }
        let (last, epoch) = (self.verdict.load(Acquire), stream::with(|_| Ok(stream::epoch())));
        match epoch {
            Some(epoch) if epoch == last >> 2 => {
                [Verdict::Unwanted, Verdict::Wanted, Verdict::Divert][last as usize & 3]
            }
            Some(_) => self.describe(library, dataset),
            None => Verdict::Unwanted,
        }
    }

    #[cold]
    fn describe(&self, library: &Library, dataset: Id) -> Verdict {
        let Some((epoch, is_asked_for, diverts)) = stream::with(|connection| {
            Ok((stream::epoch(), connection.demand.wants(&self.place), connection.demand.diverts(&self.place)))
        }) else {
            return Verdict::Unwanted;
        };
        let is_scale = || self.max.len() == 1 && !self.file.shared && library.H5Aexists(dataset, c"CLASS".into()) > 0;
        let times_only = !is_asked_for && self.max.len() <= 2 && (is_time(leaf(&self.place.path)) || is_scale());
        let (verdict, record) = if is_asked_for || times_only {
            stream::name_library(library);
            Owner { library, at: dataset, file: &self.file, path: &self.path }
                .send_with_ancestors(self.created_in == epoch);
            let described = Dataset {
                place: self.place.clone(),
                members: self.members(),
                max: self.max.clone(),
                shared: self.file.shared,
                from_start: self.created_in == epoch,
                times_only,
            };
            (
                if diverts { Verdict::Divert } else { Verdict::Wanted },
                Record::Dataset { id: self.id, dataset: Box::new(described) },
            )
        } else {
            (Verdict::Unwanted, Record::Unwanted { place: self.place.clone() })
        };
        log!(trace, feed, "the hub {} {}", if is_asked_for { "wants" } else { "does not want" }, self.place.path);
        // If the hub is stalled this is lost, but so are the blocks, and a new epoch starts when it wakes.
        stream::send(&record);
        self.verdict.store(epoch << 2 | verdict as u64, Release);
        verdict
    }

    fn members(&self) -> Vec<Member> {
        let members = self.layout.columns.iter().map(|column| {
            let mut fill = [0; 16];
            column.read(&self.fill, self.layout.size, &mut fill[..column.dtype.size()]);
            Member { name: column.name.clone(), dtype: column.dtype, fill }
        });
        members.collect()
    }
}
