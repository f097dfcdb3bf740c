//! Every hooked function. `tests/test_library.py` checks the signatures against the headers of each HDF5.

use super::{CHAINED, Context, Hook, Kind, Numbers, Text, Word, is_idle};
use crate::api::{COPIES, LIBRARIES};
use crate::capture::{self, Chunk, Transfers};
use crate::{attributes, loader, mode, space, track};
use h5shim_feed::call::Action;
use std::sync::atomic::Ordering::Acquire;

hooks! {
    // The library and ids
    H5close() -> Int, Other, ALWAYS => then |c| track::closed_all(c);
    H5Iinc_ref(id: Id) -> Int, Other, ALWAYS => then |c| track::counted(c, id);
    H5Idec_ref(id: Id) -> Int, Close, ALWAYS => then |c| track::counted(c, id);
    H5Iget_file_id(id: Id) -> Id, Other, ALWAYS => then |c| track::file_again(c, id);

    // Files
    H5Fcreate(name: Text, flags: Int, fcpl: Id, fapl: Id) -> Id, Create, ALWAYS | POLL
        => then |c| track::file(c, name, fapl);
    H5Fopen(name: Text, flags: Int, fapl: Id) -> Id, Open, ALWAYS | POLL => then |c| track::file(c, name, fapl);
    H5Freopen(file: Id) -> Id, Open, ALWAYS => then |c| track::file_again(c, file);
    H5Fflush(id: Id, scope: Int) -> Int, Other, NEVER;
    H5Fclose(file: Id) -> Int, Close, ALWAYS => then |c| track::file_closed(c, file);

    // Groups, objects, links and references
    H5Gcreate1(at: Id, name: Text, hint: Size) -> Id, Create, ALWAYS => then |c| track::opened(c, at, name);
    H5Gcreate2(at: Id, name: Text, lcpl: Id, gcpl: Id, gapl: Id) -> Id, Create, ALWAYS
        => then |c| track::opened(c, at, name);
    H5Gcreate_anon(at: Id, gcpl: Id, gapl: Id) -> Id, Create, ALWAYS => then |c| track::nameless(c, at, None);
    H5Gopen1(at: Id, name: Text) -> Id, Open, ALWAYS => then |c| track::opened(c, at, name);
    H5Gopen2(at: Id, name: Text, gapl: Id) -> Id, Open, ALWAYS => then |c| track::opened(c, at, name);
    H5Gmove(at: Id, from: Text, to: Text) -> Int, Other, ALWAYS => then |c| track::moved(c, at, from, at, to);
    H5Gmove2(at: Id, from: Text, to_at: Id, to: Text) -> Int, Other, ALWAYS
        => then |c| track::moved(c, at, from, to_at, to);
    H5Gclose(group: Id) -> Int, Close, ALWAYS => then |c| track::closed(c, group);
    H5Oopen(at: Id, name: Text, lapl: Id) -> Id, Open, ALWAYS | POLL => then |c| track::opened(c, at, name);
    H5Oopen_by_idx(at: Id, group: Text, index: Int, order: Int, n: Size, lapl: Id) -> Id, Open, ALWAYS
        => then |c| track::opened_nth(c, at, group, (index, order, n), lapl);
    H5Oopen_by_addr(at: Id, address: Size) -> Id, Open, ALWAYS => then |c| track::nameless(c, at, Some(address as u64));
    H5Oopen_by_token(at: Id, token: Size, token_end: Size) -> Id, Open, ALWAYS
        => then |c| track::nameless(c, at, Some(token as u64));
    H5Olink(object: Id, at: Id, name: Text, lcpl: Id, lapl: Id) -> Int, Other, ALWAYS
        => then |c| track::linked(c, object, at, name);
    H5Orefresh(object: Id) -> Int, Other, SPACES => then |c| space::resized(c, object, Numbers(0));
    H5Oclose(object: Id) -> Int, Close, ALWAYS => then |c| track::closed(c, object);
    H5Lcreate_hard(object: Id, from: Text, at: Id, name: Text, lcpl: Id, lapl: Id) -> Int, Other, ALWAYS
        => then |c| if from.bytes() == b"." { track::linked(c, object, at, name) };
    H5Lmove(at: Id, from: Text, to_at: Id, to: Text, lcpl: Id, lapl: Id) -> Int, Other, ALWAYS
        => then |c| track::moved(c, at, from, to_at, to);
    H5Rcreate(reference: Numbers, at: Id, name: Text, kind: Int, space: Id) -> Int, Other, ALWAYS
        => then |c| track::referred(c, at, name, track::address(kind, reference));
    H5Rcreate_object(at: Id, name: Text, oapl: Id, reference: Numbers) -> Int, Other, ALWAYS
        => then |c| track::referred(c, at, name, track::address(0, reference));
    H5Rdereference(at: Id, kind: Int, reference: Numbers) -> Id, Open, ALWAYS
        => then |c| track::nameless(c, at, track::address(kind, reference));
    H5Rdereference1(at: Id, kind: Int, reference: Numbers) -> Id, Open, ALWAYS
        => then |c| track::nameless(c, at, track::address(kind, reference));
    H5Rdereference2(at: Id, oapl: Id, kind: Int, reference: Numbers) -> Id, Open, ALWAYS
        => then |c| track::nameless(c, at, track::address(kind, reference));
    H5Ropen_object(reference: Numbers, rapl: Id, oapl: Id) -> Id, Open, ALWAYS
        => then |c| track::nameless(c, 0, track::address(0, reference));

    // Datasets
    H5Dcreate1(at: Id, name: Text, datatype: Id, space: Id, dcpl: Id) -> Id, Create, ALWAYS | POLL
        => then |c| track::dataset(c, at, Some(name), datatype, space, dcpl);
    H5Dcreate2(at: Id, name: Text, datatype: Id, space: Id, lcpl: Id, dcpl: Id, dapl: Id) -> Id, Create, ALWAYS | POLL
        => then |c| track::dataset(c, at, Some(name), datatype, space, dcpl);
    H5Dcreate_anon(at: Id, datatype: Id, space: Id, dcpl: Id, dapl: Id) -> Id, Create, ALWAYS | POLL
        => then |c| track::dataset(c, at, None, datatype, space, dcpl);
    H5Dopen1(at: Id, name: Text) -> Id, Open, ALWAYS | POLL => then |c| track::opened(c, at, name);
    H5Dopen2(at: Id, name: Text, dapl: Id) -> Id, Open, ALWAYS | POLL => then |c| track::opened(c, at, name);
    H5Dget_space(dataset: Id) -> Id, Other, SPACES => then |c| space::of_dataset(c, dataset);
    H5Dextend(dataset: Id, extent: Numbers) -> Int, Other, SPACES => then |c| space::resized(c, dataset, Numbers(0));
    H5Dset_extent(dataset: Id, extent: Numbers) -> Int, Other, SPACES
        => then |c| space::resized(c, dataset, extent);
    H5Drefresh(dataset: Id) -> Int, Other, SPACES => then |c| space::resized(c, dataset, Numbers(0));
    H5Dflush(dataset: Id) -> Int, Other, NEVER;
    H5Dwrite(dataset: Id, datatype: Id, memory: Id, file: Id, dxpl: Id, buffer: Address) -> Int, Write, CAPTURE | POLL
        => around |c| capture::write(c, Transfers::one(dataset, datatype, memory, file, buffer), dxpl);
    H5Dwrite_multi(count: Size, datasets: Numbers, datatypes: Numbers, memories: Numbers, files: Numbers, dxpl: Id, buffers: Numbers) -> Int, Write, CAPTURE | POLL
        => around |c| capture::write(c, Transfers::Many(count, [datasets, datatypes, memories, files, buffers]), dxpl);
    H5Dwrite_chunk(dataset: Id, dxpl: Id, filters: Int, start: Numbers, bytes: Size, buffer: Address) -> Int, Write, CAPTURE | POLL
        => around |c| capture::write(c, Transfers::chunk(dataset, Chunk { start, skipped_filters: filters as u32, bytes }, buffer), dxpl);
    H5Dread(dataset: Id, datatype: Id, memory: Id, file: Id, dxpl: Id, buffer: Address) -> Int, Read, DIVERT | POLL
        => around |c| capture::read(c, Transfers::one(dataset, datatype, memory, file, buffer), dxpl);
    H5Dread_multi(count: Size, datasets: Numbers, datatypes: Numbers, memories: Numbers, files: Numbers, dxpl: Id, buffers: Numbers) -> Int, Read, DIVERT | POLL
        => around |c| capture::read(c, Transfers::Many(count, [datasets, datatypes, memories, files, buffers]), dxpl);
    H5Dread_chunk(dataset: Id, dxpl: Id, start: Numbers, filters: Address, buffer: Address) -> Int, Read, NEVER;
    H5Dread_chunk1(dataset: Id, dxpl: Id, start: Numbers, filters: Address, buffer: Address) -> Int, Read, NEVER;
    H5Dread_chunk2(dataset: Id, dxpl: Id, start: Numbers, filters: Address, buffer: Address, bytes: Address) -> Int, Read, NEVER;
    H5Dclose(dataset: Id) -> Int, Close, ALWAYS => then |c| track::closed(c, dataset);

    // Dataspaces. Every function that makes or changes one without the shim's knowing its new state must drop its entry.
    H5Screate(class: Int) -> Id, Create, SPACES => then |c| space::forget(c, c.result);
    H5Screate_simple(rank: Int, extent: Numbers, max: Numbers) -> Id, Create, SPACES
        => then |c| space::created(c, rank, extent);
    H5Scopy(space: Id) -> Id, Create, SPACES => then |c| space::forget(c, c.result);
    H5Sselect_hyperslab(space: Id, operator: Int, start: Numbers, stride: Numbers, count: Numbers, block: Numbers) -> Int, Other, SPACES
        => around |c| space::change(c, space, &|entry| entry.select(operator, [start, stride, count, block]));
    H5Sselect_all(space: Id) -> Int, Other, SPACES => around |c| space::change(c, space, &space::Entry::select_all);
    H5Sselect_none(space: Id) -> Int, Other, SPACES => around |c| space::change(c, space, &|_| false);
    H5Sselect_elements(space: Id, operator: Int, count: Size, points: Numbers) -> Int, Other, SPACES
        => around |c| space::change(c, space, &|entry| entry.select_points(operator, count, points));
    H5Sselect_copy(space: Id, from: Id) -> Int, Other, SPACES => around |c| space::change(c, space, &|_| false);
    H5Sselect_adjust(space: Id, offset: Address) -> Int, Other, SPACES
        => around |c| space::change(c, space, &|_| false);
    H5Sselect_select(space: Id, operator: Int, other: Id) -> Int, Other, SPACES
        => around |c| space::change(c, space, &|_| false);
    H5Smodify_select(space: Id, operator: Int, other: Id) -> Int, Other, SPACES
        => around |c| space::change(c, space, &|_| false);
    H5Soffset_simple(space: Id, offset: Address) -> Int, Other, SPACES
        => around |c| space::change(c, space, &|_| false);
    H5Sset_extent_simple(space: Id, rank: Int, extent: Numbers, max: Numbers) -> Int, Other, SPACES
        => around |c| space::change(c, space, &|_| false);
    H5Sset_extent_none(space: Id) -> Int, Other, SPACES => around |c| space::change(c, space, &|_| false);
    H5Sextent_copy(space: Id, from: Id) -> Int, Other, SPACES => around |c| space::change(c, space, &|_| false);
    H5Sclose(space: Id) -> Int, Close, SPACES => around |c| space::change(c, space, &|_| false);

    // Attributes
    H5Acreate1(at: Id, name: Text, datatype: Id, space: Id, acpl: Id) -> Id, Create, ATTRIBUTES
        => then |c| attributes::opened(c, at, Text(0), Some(space));
    H5Acreate2(at: Id, name: Text, datatype: Id, space: Id, acpl: Id, aapl: Id) -> Id, Create, ATTRIBUTES
        => then |c| attributes::opened(c, at, Text(0), Some(space));
    H5Acreate_by_name(at: Id, owner: Text, name: Text, datatype: Id, space: Id, acpl: Id, aapl: Id, lapl: Id) -> Id, Create, ATTRIBUTES
        => then |c| attributes::opened(c, at, owner, Some(space));
    H5Aopen(at: Id, name: Text, aapl: Id) -> Id, Open, ATTRIBUTES => then |c| attributes::opened(c, at, Text(0), None);
    H5Aopen_name(at: Id, name: Text) -> Id, Open, ATTRIBUTES => then |c| attributes::opened(c, at, Text(0), None);
    H5Aopen_idx(at: Id, n: Int) -> Id, Open, ATTRIBUTES => then |c| attributes::opened(c, at, Text(0), None);
    H5Aopen_by_name(at: Id, owner: Text, name: Text, aapl: Id, lapl: Id) -> Id, Open, ATTRIBUTES
        => then |c| attributes::opened(c, at, owner, None);
    H5Aopen_by_idx(at: Id, owner: Text, index: Int, order: Int, n: Size, aapl: Id, lapl: Id) -> Id, Open, ATTRIBUTES
        => then |c| attributes::opened(c, at, owner, None);
    H5Awrite(attribute: Id, datatype: Id, buffer: Address) -> Int, Write, STREAM | SHARED
        => then |c| attributes::passed(c, attribute, datatype, buffer);
    H5Aread(attribute: Id, datatype: Id, buffer: Address) -> Int, Read, SHARED
        => then |c| attributes::passed(c, attribute, datatype, buffer);
    H5Arename(at: Id, from: Text, to: Text) -> Int, Other, STREAM | SHARED
        => then |c| attributes::renamed(c, at, Text(0), from, to);
    H5Arename_by_name(at: Id, owner: Text, from: Text, to: Text, lapl: Id) -> Int, Other, STREAM | SHARED
        => then |c| attributes::renamed(c, at, owner, from, to);
    H5Adelete(at: Id, name: Text) -> Int, Other, NEVER;
    H5Aclose(attribute: Id) -> Int, Close, ATTRIBUTES => then |c| track::closed(c, attribute);

    // Transfer property lists
    H5Pset_data_transform(dxpl: Id, expression: Text) -> Int, Other, ALWAYS
        => then |_c| mode::set(mode::TRANSFORMS, true);
    H5Pset_dataset_io_hyperslab_selection(dxpl: Id, rank: Int, operator: Int, start: Numbers, stride: Numbers, count: Numbers, block: Numbers) -> Int, Other, ALWAYS
        => then |c| space::selected_in_plist(c, dxpl, rank, operator, [start, stride, count, block]);
    H5Pcopy(plist: Id) -> Id, Other, PLISTS => then |c| space::plist_copied(c, plist);
    H5Pclose(plist: Id) -> Int, Other, PLISTS => then |c| space::forget(c, plist);

    // The asynchronous forms, which do not go through the plain ones
    H5Fcreate_async(source: Text, function: Text, line: Int, name: Text, flags: Int, fcpl: Id, fapl: Id, events: Id) -> Id, Create, ALWAYS | POLL
        => then |c| track::file(c, name, fapl);
    H5Fopen_async(source: Text, function: Text, line: Int, name: Text, flags: Int, fapl: Id, events: Id) -> Id, Open, ALWAYS | POLL
        => then |c| track::file(c, name, fapl);
    H5Freopen_async(source: Text, function: Text, line: Int, file: Id, events: Id) -> Id, Open, ALWAYS
        => then |c| track::file_again(c, file);
    H5Fflush_async(source: Text, function: Text, line: Int, id: Id, scope: Int, events: Id) -> Int, Other, NEVER;
    H5Fclose_async(source: Text, function: Text, line: Int, file: Id, events: Id) -> Int, Close, ALWAYS
        => then |c| track::file_closed(c, file);
    H5Gcreate_async(source: Text, function: Text, line: Int, at: Id, name: Text, lcpl: Id, gcpl: Id, gapl: Id, events: Id) -> Id, Create, ALWAYS
        => then |c| track::opened(c, at, name);
    H5Gopen_async(source: Text, function: Text, line: Int, at: Id, name: Text, gapl: Id, events: Id) -> Id, Open, ALWAYS
        => then |c| track::opened(c, at, name);
    H5Gclose_async(source: Text, function: Text, line: Int, group: Id, events: Id) -> Int, Close, ALWAYS
        => then |c| track::closed(c, group);
    H5Oopen_async(source: Text, function: Text, line: Int, at: Id, name: Text, lapl: Id, events: Id) -> Id, Open, ALWAYS | POLL
        => then |c| track::opened(c, at, name);
    H5Oopen_by_idx_async(source: Text, function: Text, line: Int, at: Id, group: Text, index: Int, order: Int, n: Size, lapl: Id, events: Id) -> Id, Open, ALWAYS
        => then |c| track::opened_nth(c, at, group, (index, order, n), lapl);
    H5Orefresh_async(source: Text, function: Text, line: Int, object: Id, events: Id) -> Int, Other, SPACES
        => then |c| space::resized(c, object, Numbers(0));
    H5Oclose_async(source: Text, function: Text, line: Int, object: Id, events: Id) -> Int, Close, ALWAYS
        => then |c| track::closed(c, object);
    H5Lcreate_hard_async(source: Text, function: Text, line: Int, object: Id, from: Text, at: Id, name: Text, lcpl: Id, lapl: Id, events: Id) -> Int, Other, ALWAYS
        => then |c| if from.bytes() == b"." { track::linked(c, object, at, name) };
    H5Ropen_object_async(source: Text, function: Text, line: Int, reference: Numbers, rapl: Id, oapl: Id, events: Id) -> Id, Open, ALWAYS
        => then |c| track::nameless(c, 0, track::address(0, reference));
    H5Dcreate_async(source: Text, function: Text, line: Int, at: Id, name: Text, datatype: Id, space: Id, lcpl: Id, dcpl: Id, dapl: Id, events: Id) -> Id, Create, ALWAYS | POLL
        => then |c| track::dataset(c, at, Some(name), datatype, space, dcpl);
    H5Dopen_async(source: Text, function: Text, line: Int, at: Id, name: Text, dapl: Id, events: Id) -> Id, Open, ALWAYS | POLL
        => then |c| track::opened(c, at, name);
    H5Dget_space_async(source: Text, function: Text, line: Int, dataset: Id, events: Id) -> Id, Other, SPACES
        => then |c| space::of_dataset(c, dataset);
    H5Dset_extent_async(source: Text, function: Text, line: Int, dataset: Id, extent: Numbers, events: Id) -> Int, Other, SPACES
        => then |c| space::resized(c, dataset, extent);
    H5Dwrite_async(source: Text, function: Text, line: Int, dataset: Id, datatype: Id, memory: Id, file: Id, dxpl: Id, buffer: Address, events: Id) -> Int, Write, CAPTURE | POLL
        => around |c| capture::write(c, Transfers::one(dataset, datatype, memory, file, buffer), dxpl);
    H5Dwrite_multi_async(source: Text, function: Text, line: Int, count: Size, datasets: Numbers, datatypes: Numbers, memories: Numbers, files: Numbers, dxpl: Id, buffers: Numbers, events: Id) -> Int, Write, CAPTURE | POLL
        => around |c| capture::write(c, Transfers::Many(count, [datasets, datatypes, memories, files, buffers]), dxpl);
    H5Dread_async(source: Text, function: Text, line: Int, dataset: Id, datatype: Id, memory: Id, file: Id, dxpl: Id, buffer: Address, events: Id) -> Int, Read, DIVERT | POLL
        => around |c| capture::read(c, Transfers::one(dataset, datatype, memory, file, buffer), dxpl);
    H5Dread_multi_async(source: Text, function: Text, line: Int, count: Size, datasets: Numbers, datatypes: Numbers, memories: Numbers, files: Numbers, dxpl: Id, buffers: Numbers, events: Id) -> Int, Read, DIVERT | POLL
        => around |c| capture::read(c, Transfers::Many(count, [datasets, datatypes, memories, files, buffers]), dxpl);
    H5Dclose_async(source: Text, function: Text, line: Int, dataset: Id, events: Id) -> Int, Close, ALWAYS
        => then |c| track::closed(c, dataset);
    H5Acreate_async(source: Text, function: Text, line: Int, at: Id, name: Text, datatype: Id, space: Id, acpl: Id, aapl: Id, events: Id) -> Id, Create, ATTRIBUTES
        => then |c| attributes::opened(c, at, Text(0), Some(space));
    H5Acreate_by_name_async(source: Text, function: Text, line: Int, at: Id, owner: Text, name: Text, datatype: Id, space: Id, acpl: Id, aapl: Id, lapl: Id, events: Id) -> Id, Create, ATTRIBUTES
        => then |c| attributes::opened(c, at, owner, Some(space));
    H5Aopen_async(source: Text, function: Text, line: Int, at: Id, name: Text, aapl: Id, events: Id) -> Id, Open, ATTRIBUTES
        => then |c| attributes::opened(c, at, Text(0), None);
    H5Aopen_by_name_async(source: Text, function: Text, line: Int, at: Id, owner: Text, name: Text, aapl: Id, lapl: Id, events: Id) -> Id, Open, ATTRIBUTES
        => then |c| attributes::opened(c, at, owner, None);
    H5Aopen_by_idx_async(source: Text, function: Text, line: Int, at: Id, owner: Text, index: Int, order: Int, n: Size, aapl: Id, lapl: Id, events: Id) -> Id, Open, ATTRIBUTES
        => then |c| attributes::opened(c, at, owner, None);
    H5Awrite_async(source: Text, function: Text, line: Int, attribute: Id, datatype: Id, buffer: Address, events: Id) -> Int, Write, STREAM | SHARED
        => then |c| attributes::passed(c, attribute, datatype, buffer);
    H5Aread_async(source: Text, function: Text, line: Int, attribute: Id, datatype: Id, buffer: Address, events: Id) -> Int, Read, SHARED
        => then |c| attributes::passed(c, attribute, datatype, buffer);
    H5Arename_async(source: Text, function: Text, line: Int, at: Id, from: Text, to: Text, events: Id) -> Int, Other, STREAM | SHARED
        => then |c| attributes::renamed(c, at, Text(0), from, to);
    H5Arename_by_name_async(source: Text, function: Text, line: Int, at: Id, owner: Text, from: Text, to: Text, lapl: Id, events: Id) -> Int, Other, STREAM | SHARED
        => then |c| attributes::renamed(c, at, owner, from, to);
    H5Aclose_async(source: Text, function: Text, line: Int, attribute: Id, events: Id) -> Int, Close, ATTRIBUTES
        => then |c| track::closed(c, attribute);
}
