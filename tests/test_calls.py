"""Every way to name, select and write is captured exactly, on every HDF5, and the program cannot tell."""

import re

import numpy as np
import pytest
from builds import ALL, PARALLEL, SERIAL, V1_10, V2, build, each, faulty_shim, random_commands
from harness import H5SHIM, call, script
from tapping import captured, check_captured, stored, tapped, unharmed

MODERN = [hdf5 for hdf5 in ALL if hdf5.version >= (1, 14)]


def scenario(name, hdf5=V1_10):
    return [build("calls.c", hdf5), name]


@each(ALL)
@pytest.mark.parametrize("name", ["high_level", "selections", "handles"])
def test_blocks_are_what_the_file_holds(tmp_path, hdf5, name):
    tap = captured(tmp_path, scenario(name, hdf5))
    assert len(tap.paths()) == len(set(tap.paths())) and "skipped" not in tap.summary


@each(SERIAL)
def test_a_type_that_changes_between_writes(tmp_path, hdf5):
    assert len(captured(tmp_path, scenario("changed_type", hdf5)).blocks) == 5


@each(MODERN)
def test_multi_and_async_writes(tmp_path, hdf5):
    tap = captured(tmp_path, scenario("modern", hdf5))
    assert tap.paths() == ["/g/async", "/multi_a", "/multi_b", "/both_a", "/both_b"]


@each(MODERN)
def test_a_buffer_that_hdf5_overwrites(tmp_path, hdf5):
    assert captured(tmp_path, scenario("overwritten", hdf5)).paths() == ["/small", "/large"]


@each(ALL)
def test_chunks_are_clipped_and_filtered_ones_counted(tmp_path, hdf5):
    tap = captured(tmp_path, scenario("chunks", hdf5))
    assert tap.paths() == 4 * ["/plain"] + ["/shuffled"]
    assert "skipped 1 write, the first to /shuffled" in tap.summary


@each(ALL)
@pytest.mark.parametrize("trace", ["", "all=+trace"])
def test_failures_are_as_without_the_shim(tmp_path, hdf5, trace):
    tap = captured(tmp_path, scenario("failures", hdf5), env={"H5SHIM_DEBUG": trace, "H5SHIM_LOG": tmp_path / "log"})
    assert tap.paths() == ["/good"] and "the handler was called" in tap.done.stdout


@each(SERIAL)
def test_a_data_transform_is_labelled(tmp_path, hdf5):
    fields = unharmed(tmp_path, scenario("transform", hdf5)).fields()
    assert fields["transformed"][0].labels == ["untransformed"] and fields["transformed"][0].array.min() == 1
    assert fields["plain"][0].labels == []


def test_native_complex(tmp_path):
    (frame,) = tapped(tmp_path, scenario("native_complex", V2)).frames
    np.testing.assert_array_equal(frame.array, np.arange(1.0, 25).view(complex), strict=True)


def test_relative_and_strange_names(tmp_path):
    first, second = tapped(tmp_path, scenario("names")).blocks
    assert (first.file, first.path) == (str(tmp_path / "calls.h5"), "/after_chdir")
    assert (second.file, second.path) == (str(tmp_path / r"sub/caf\xe9.h5"), "/\\xff\n<b>")
    only = ["--only", "caf*:*<b>", "--only", "nothing"]
    done = call(H5SHIM, "run", "--sink", "stats:-", *only, "--", *scenario("names"), cwd=tmp_path)
    assert len(done.stdout.splitlines()) == 1
    assert "warning: --only 'nothing' matched no dataset" in done.stderr
    assert all(line.startswith("h5shim: ") for line in done.stderr.splitlines())


@each(ALL)
def test_random_sequences(tmp_path, hdf5, rounds):
    for command in random_commands(tmp_path, rounds(6), 1500, hdf5):
        folder = tmp_path / str(command[1])
        check_captured(tapped(folder, command), folder)


def test_random_sequences_catch_a_stale_table_and_a_newer_hdf5_is_asked(tmp_path):
    def run(folder, fault):
        env = {"LD_PRELOAD": faulty_shim(), "H5SHIM_FAULT": fault}
        check_captured(tapped(folder, [build("random.c"), 1, 1500], env=env, status=None), folder)

    with pytest.raises(AssertionError):
        run(tmp_path / "stale", "stale")
    run(tmp_path / "newer", "stale,newer")


@each(PARALLEL)
def test_mpi_io(tmp_path, hdf5):
    tap = captured(tmp_path, [*hdf5.mpiexec, "-n", 3, build("parallel.c", hdf5)])
    fields, files = tap.fields(), {key[1][1:]: array for key, array in stored(tap.folder).items()}
    assert {block.rank for block in tap.blocks} == {0, 1, 2} and len(fields["late"]) == 1
    for name in "uvw":
        np.testing.assert_array_equal([frame.array for frame in fields[name]], files[name])
        assert all(frame.complete and frame.packing["fill"] == {"Floats": [-1]} for frame in fields[name])


TYPES = """
f, values = h5py.File("types.h5", "w"), np.arange(-11, 13).reshape(2, 3, 4)
for code in "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split():
    for order, name in zip("<>", ["little", "big"]):
        array = values.astype(order + code)
        if code[0] in "iu":
            array[0, 0, :2] = np.iinfo(code).min, np.iinfo(code).max
        else:
            array[0, 0] = np.nan, np.inf, np.finfo(code).tiny, 1 / 3 + (2j if code[0] == "c" else 0)
        f[name + "/" + code] = array
f["bool"] = values > 0
f.create_dataset("enum", data=values % 3, dtype=h5py.enum_dtype({"a": 0, "b": 1, "c": 2}, "i2"))
f["scalar"] = 2.5
rows = np.zeros(5, [("id", ">i2"), ("at", [("x", "f4"), ("y", "f8")]), ("flag", "?")])
rows["id"], rows["at"]["x"], rows["at"]["y"], rows["flag"] = range(5), 0.5, np.arange(5) / 7, True
f["rows"] = rows
f["rows"]["id"] = np.arange(5, 10)
"""


def test_every_numeric_type(tmp_path):
    tap = captured(tmp_path, script(TYPES))
    files = stored(tap.folder)
    for frame in tap.frames:
        if frame.path != "/rows":
            expected = files[frame.file, frame.path, ""]
            np.testing.assert_array_equal(frame.array, expected.astype(expected.dtype.newbyteorder("=")), strict=True)
    assert {"rows.id", "rows.at.x", "rows.at.y", "rows.flag"} < tap.fields().keys()


POINTERS = """
f = h5py.File("pointers.h5", "w")
f["x"] = np.arange(1, 4)
f["x"].attrs["units"] = "µm"
f["text"] = ["a", "bc"]
f.create_dataset("ragged", (2,), h5py.vlen_dtype("f8"))[0] = np.ones(3)
f.create_dataset("references", (1,), h5py.ref_dtype)[0] = f["x"].ref
f["mixed"] = np.array([("a", 1.5)], [("name", h5py.string_dtype()), ("mass", "f8")])
f["x"].attrs["ragged"] = np.array([np.ones(2), np.ones(3)], h5py.vlen_dtype("f8"))
"""


def test_pointers_never_leave_the_process(tmp_path):
    tap = unharmed(tmp_path, script(POINTERS))
    fields = tap.fields()
    assert fields.keys() == {"x", "mixed.mass"}
    assert fields["x"][0].units == "µm" and fields["mixed.mass"][0].array == [1.5]
    assert sum(map(int, re.findall(r"skipped (\d+) write", tap.summary))) == 4


def test_assignments_never_ask_for_a_name(tmp_path):
    source = "f = h5py.File('many.h5', 'w')\nfor n in range(3000): f[f'a{n}'] = np.full(3, n + 1)"
    tap = tapped(tmp_path, script(source))
    check_captured(tap, tmp_path)
    assert tap.paths() == [f"/a{n}" for n in range(3000)]


def test_a_large_assignment_is_held_until_its_link(tmp_path):
    source = "f = h5py.File('a.h5', 'w'); a = np.arange(3e6).reshape(100, 150, 200); f['g/x'] = a; a[:] = 0"
    assert captured(tmp_path, script(source)).paths() == ["/g/x"]


def test_h5py_raises_the_same_exceptions(tmp_path):
    source = """
h5py.File("a.h5", "w")["x"] = np.ones(3)
f = h5py.File("a.h5")
for act in (lambda: f["x"].__setitem__(0, 2), lambda: f["y"], lambda: f["x"].attrs["z"], lambda: f["x"].resize((9,))):
    try: act()
    except Exception as error: print(repr(error))
"""
    assert len(captured(tmp_path, script(source)).done.stdout.splitlines()) == 4
