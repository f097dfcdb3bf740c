"""The rules that make frames of blocks, on small writers that each express a step in another way."""

import textwrap

import numpy as np
import pytest
from harness import call, run_stats, script, started
from tapping import stored, tapped, tapping

VALUES = "def v(n, shape=(3, 4, 5)): return 1.0 + 1000 * n + np.arange(np.prod(shape)).reshape(shape)\n"


def v(n, shape=(3, 4, 5)):
    return 1.0 + 1000 * n + np.arange(np.prod(shape)).reshape(shape)


def writer(source):
    """`v(n)` is the values of step n, `f` is a.h5, and `grow` appends along an axis."""
    helpers = """
def grow(d, a, axis=0):
    n = d.shape[axis]
    d.resize(n + a.shape[axis], axis)
    d[(slice(None),) * axis + (slice(n, None),)] = a
def empty(at, name, shape, most=None, dtype="f8"):
    return at.create_dataset(name, shape, dtype, maxshape=most or [n or None for n in shape])
"""
    opening = "f = h5py.File('a.h5', 'w')\n" * ("f[" in source or "(f, " in source or "f." in source)
    return script(VALUES + helpers + opening + textwrap.dedent(source))


def fields_of(folder, source, *options):
    return tapped(folder, writer(source), *options).fields()


def check(frames, arrays, times=None):
    assert [(frame.step, frame.labels) for frame in frames] == [(n, []) for n in range(len(arrays))]
    for frame, array in zip(frames, arrays, strict=True):
        np.testing.assert_array_equal(frame.array, array, strict=True)
    assert times is None or [frame.time for frame in frames] == times


# Each writes steps 0 to 3 of `u`, and gives these times.
STEPS = {
    "a file": ("for n in range(4): h5py.File(f'out_{5 * n:04}.h5', 'w')['u'] = v(n)", [0, 5, 10, 15]),
    "a group": ("for n in range(4): f[f'Step#{9 + n}/u'] = v(n)", [9, 10, 11, 12]),
    "a name": ("for n in range(4): f[f'u_step{n}'] = v(n)", [0, 1, 2, 3]),
    "a decimal name": ("for n, t in enumerate(['0', '0_1', '0_25', '1']): f[f'u/{t}'] = v(n)", [0, 0.1, 0.25, 1]),
    "a first axis": ("d = empty(f, 'u', (0, 3, 4, 5))\nfor n in range(4): grow(d, v(n)[None])", 4 * [None]),
    "a last axis": ("d = empty(f, 'u', (3, 4, 5, 0))\nfor n in range(4): grow(d, v(n)[..., None], 3)", 4 * [None]),
    "several steps in a write": (
        "d = empty(f, 'u', (0, 3, 4, 5)); grow(d, v(0)[None]); grow(d, np.array([v(1), v(2), v(3)]))",
        4 * [None],
    ),
    "rewriting, time first": (
        "d = empty(f, 'u', (3, 4, 5))\nfor n in range(4): f.attrs['time'] = n / 2; d[...] = v(n)",
        [0, 0.5, 1, 1.5],
    ),
    "rewriting, time last": (
        "d = empty(f, 'u', (3, 4, 5))\nfor n in range(4): d[...] = v(n); f.attrs['Time'] = n / 2",
        [0, 0.5, 1, 1.5],
    ),
    "a file made again": (
        """
        for n in range(4):
            with h5py.File("state.h5", "w") as g: g["u"] = v(n); g["t"] = n / 2
        """,
        [0, 0.5, 1, 1.5],
    ),
    "a file made again, with one record": (
        """
        for n in range(4):
            with h5py.File("restart.h5", "w") as g:
                grow(empty(g, "u", (0, 3, 4, 5)), v(n)[None]); grow(empty(g, "t", (0,)), np.array([n / 2]))
        """,
        [0, 0.5, 1, 1.5],
    ),
    "a file made again, with all records": (
        """
        for n in range(1, 5):
            with h5py.File("all.h5", "w") as g:
                grow(empty(g, "u", (0, 3, 4, 5)), np.array([v(k) for k in range(n)])); g["t"] = np.arange(n) / 2
        """,
        [0, 0.5, 1, 1.5],
    ),
    "time after reopening": (
        """
        for n in range(4):
            with h5py.File("b.h5", "a") as g: g[f"u/{n}"] = v(n)
            with h5py.File("b.h5", "a") as g: g[f"u/{n}"].attrs["time"] = n / 4
        """,
        [0, 0.25, 0.5, 0.75],
    ),
    "a finite axis that goes on in the next file": (
        """
        for k in 1, 2:
            g = h5py.File(f"snap_s{k:02}.h5", "w")
            d, t = empty(g, "tasks/u", (0, 3, 4, 5), (2, 3, 4, 5)), empty(g, "sim_time", (0,), (2,))
            for n in 2 * k - 2, 2 * k - 1: grow(t, np.array([n / 2])); grow(d, v(n)[None])
        """,
        [0, 0.5, 1, 1.5],
    ),
    "a preallocated axis": (
        "d = f.create_dataset('u', (10, 3, 4, 5), 'f8'); f['t'] = np.arange(10) / 2\nfor n in range(4): d[n] = v(n)",
        [0, 0.5, 1, 1.5],
    ),
    "a preallocated last axis": (
        "d = f.create_dataset('u', (3, 4, 5, 4), 'f8')\nfor n in range(4): d[..., n] = v(n)",
        4 * [None],
    ),
    "all axes unlimited": (
        "d = empty(f, 'u', (0, 3, 4, 5), 4 * [None])\nfor n in range(4): grow(d, v(n)[None])",
        4 * [None],
    ),
    "an axis, level by level": (
        """
        d, t = empty(f, "u", (0, 3, 4, 5)), empty(f, "times", (0,))
        for n in range(4):
            d.resize(n + 1, 0)
            for level in 2, 0, 1: d[n, level] = v(n)[level]
            grow(t, np.array([n / 2]))
        """,
        [0, 0.5, 1, 1.5],
    ),
    "PyTables": (
        """
        import tables
        with tables.open_file("t.h5", "w") as t:
            u = t.create_earray("/", "u", tables.Float64Atom(), (0, 3, 4, 5))
            for n in range(4): u.append(v(n)[None])
        """,
        4 * [None],
    ),
    "netCDF4": (
        """
        import netCDF4
        with netCDF4.Dataset("n.nc", "w") as g:
            for name, length in zip(["time", *"zyx"], [None, 3, 4, 5]): g.createDimension(name, length)
            t, u = g.createVariable("time", "f8", "time"), g.createVariable("u", "f8", ["time", *"zyx"])
            for n in range(4): u[n] = v(n); t[n] = n / 2
        """,
        [0, 0.5, 1, 1.5],
    ),
}


@pytest.mark.parametrize("source, times", STEPS.values(), ids=STEPS)
def test_ways_to_express_a_step(tmp_path, source, times):
    check(fields_of(tmp_path, source)["u"], [v(n) for n in range(4)], times)


def test_numbered_things_that_are_not_steps_stay_apart(tmp_path):
    paths = ["level_0/u", "level_1/u", "PartType0/m", "PartType1/m", "Grid00000001/r", "Grid00000002/r", "T500", "T850"]
    source = f"""
    for step in range(2):
        with h5py.File(f"snap_{{step:03}}.h5", "w") as g:
            for n, path in enumerate({paths}): g[path] = v(2 * n + step)
    for n in 1, 2: h5py.File(f"run{{n}}.h5", "w")["w"] = v(n)
    """
    fields = fields_of(tmp_path, source)
    assert len(fields) == len(paths) + 2
    for n, path in enumerate(paths):
        (frames,) = [frames for frames in fields.values() if frames[0].path == f"/{path}"]
        check(frames, [v(2 * n), v(2 * n + 1)])


@pytest.mark.parametrize("name", ["out_{rank:04}_{n:04}", "out_{n:04}_{rank:04}", "step{n}.{rank}", "{rank:04}"])
def test_one_file_per_rank(tmp_path, name):
    source = f"""
    import os
    rank = int(os.environ["PMI_RANK"])
    for n in range(3): h5py.File(f"{name}.h5", "w")["u"] = v(3 * rank + n)
    """
    with tapping(tmp_path) as tap:
        for rank in range(3):
            call(*writer(source), cwd=tmp_path, env=tap.env | {"PMI_RANK": rank, "PMI_SIZE": 3})
    assert len(tap.fields()) == 3
    for rank, frames in enumerate(tap.fields().values()):
        check(frames, [v(3 * rank + n) for n in range(3)])


def test_components_on_a_leading_axis_are_one_frame(tmp_path):
    source = """
    for n in range(2):
        d = f.create_dataset(f"{n}/E", (3, 3, 4, 5), "f8")
        for c in range(3): d[c] = v(n, d.shape)[c]
    """
    check(fields_of(tmp_path, source)["E"], [v(n, (3, 3, 4, 5)) for n in range(2)])


def test_a_file_made_again_with_its_whole_history(tmp_path):
    source = """
    for n in range(1, 4):
        with h5py.File("all.h5", "w") as g: g["u"] = v(0, (n, 4, 5))
    """
    check(fields_of(tmp_path, source)["u"], [v(0, (n, 4, 5)) for n in range(1, 4)])


@pytest.mark.parametrize("columns", [(), (3,)])
@pytest.mark.parametrize("counts", [(5, 2, 7), (1, 4, 1)])
def test_a_growing_list_gives_a_frame_per_append(tmp_path, columns, counts):
    source = f"""
    d = empty(f, "p", (0, *{columns}))
    for n, count in enumerate({counts}): grow(d, v(n, (count, *{columns})))
    """
    frames = fields_of(tmp_path, source)["p"]
    assert [list(frame.array.flat) for frame in frames] == [
        list(v(n, (c, *columns)).flat) for n, c in enumerate(counts)
    ]


def test_a_restart_appends_to_an_earlier_file(tmp_path):
    first = """
    d, t = empty(f, "u", (0, 3, 4, 5)), empty(f, "clock", (0,))
    f["z"] = [0, 2, 4]; f["z"].attrs["units"] = "km"
    for axis, scale in enumerate([t, f["z"]]): scale.make_scale(); d.dims[axis].attach_scale(scale)
    d.attrs["_FillValue"] = v(2)[0, 0, 0]
    for n in range(2): grow(t, np.array([n / 2])); grow(d, v(n)[None])
    """
    call(*writer(first), cwd=tmp_path)
    source = "g = h5py.File('a.h5', 'a')\nfor n in 2, 3: grow(g['clock'], np.array([n / 2])); grow(g['u'], v(n)[None])"
    frames = fields_of(tmp_path, source)["u"]
    check(frames, [v(2), v(3)], [1, 1.5])
    assert [(frame.label, frame.stats["masked"]) for frame in frames] == [("2", 1), ("3", 0)]
    assert frames[0].axes[0] == {"name": "z", "units": "km", "origin": 0, "spacing": 2, "positions": None}


def test_two_jobs_that_write_the_same_names(tmp_path):
    source = """
    import os
    g = h5py.File("a.h5", "w", driver="core", backing_store=False)
    for n in range(3): g[f"{n}/u"] = v(n + int(os.environ["FIRST"])); print(flush=True); input()
    """
    with tapping(tmp_path) as tap:
        env = {name: value for name, value in tap.env.items() if name != "H5SHIM_JOB"}
        one, two = (started(*writer(source), cwd=tmp_path, env=env | {"FIRST": first}) for first in (0, 10))
        with one as a, two as b:
            for job in 3 * [a, b]:
                job.stdout.readline()
                print(file=job.stdin, flush=True)
    for first, frames in zip((0, 10), sorted(tap.fields().values(), key=lambda f: f[0].array.min()), strict=True):
        check(frames, [v(first + n) for n in range(3)])


def test_a_level_that_covers_part_of_its_dataset(tmp_path):
    source = "for n in range(3): f.create_dataset(f'{n}/fine', (8, 8), 'f8', fillvalue=-7)[2:5, 1:5] = v(n, (3, 4))"
    frames = fields_of(tmp_path, source)["fine"]
    assert [(frame.labels, frame.stats["count"], frame.stats["min"]) for frame in frames] == [
        (["partial"], 12, 1 + 1000 * n) for n in range(3)
    ]
    for n, frame in enumerate(frames):
        np.testing.assert_array_equal(frame.array[2:5, 1:5], v(n, (3, 4)))
        assert not frame.mask[2:5, 1:5].any() and list(frame.array[frame.mask]) == 52 * [-7]


def test_the_last_write_wins_and_equal_values_start_a_step(tmp_path):
    source = "d = empty(f, 'u', (3, 4, 5)); d[0] = 1e9; d[:2] = v(0)[:2]; d[2] = v(0)[2]; d[...] = v(0)"
    frames = fields_of(tmp_path, source)["u"]
    check(frames, [v(0), v(0)])
    assert frames[0].stats["max"] == 60


def test_revisions(tmp_path):
    source = "d = empty(f, 'u', (0, 3, 4, 5)); grow(d, v(0)[None]); d[0] = v(0); d[0] = v(7); d[0, 1, 1, 1] = -1"
    revised = v(7)
    revised[1, 1, 1] = -1
    frames = fields_of(tmp_path, source)["u"]
    assert [(frame.step, frame.revision, frame.complete) for frame in frames] == [(0, n, True) for n in range(3)]
    np.testing.assert_array_equal([frame.array for frame in frames], [v(0), v(7), revised])


def test_a_large_step_is_revised_only_by_other_values(tmp_path):
    source = """
    a = v(0, (3, 1000, 1000))
    d = empty(f, 'u', (0, *a.shape)); grow(d, a[None]); d[0] = a
    d[0, :1] = a[:1]; d[0, 1:] = a[1:]
    a[2, 9, [0, 1]] = a[2, 9, [1, 0]]; d[0] = a
    """
    frames, _ = run_stats(tmp_path, writer(source))
    assert [(one["revision"], one["min"], one["max"], one["mean"]) for one in frames] == [
        (revision, 1, 3e6, 1_500_000.5) for revision in (0, 1)
    ]


def test_a_frame_holds_what_the_file_holds(tmp_path):
    source = """
    values = np.array([1e39, -1e39, 300.7, -2.9, 1e-50, 3.4028235e38, 70000.0, 1 / 3])
    for code in "f4 f2 i1 u1 i4 u8".split():
        h5py.h5d.DatasetID.write(f.create_dataset(code, (8,), code).id, h5py.h5s.ALL, h5py.h5s.ALL, values)
        h5py.h5d.DatasetID.write(f.create_dataset("i/" + code, (3,), code).id, h5py.h5s.ALL, h5py.h5s.ALL, np.array([-5, 2**40 + 1, 200]))
    """  # noqa: E501
    tap = tapped(tmp_path, writer(source))
    files = stored(tmp_path)
    assert len(tap.frames) == 12 and tap.frames[0].array[0] == np.inf
    for frame in tap.frames:
        np.testing.assert_array_equal(frame.array, files[frame.file, frame.path, ""], frame.path, strict=True)


def test_packed_values_with_attributes_after_the_data(tmp_path):
    source = """
    f["p"] = np.array([[-32767, 10], [20, 30]], "i2")
    f["p"].attrs.update(_FillValue=np.int16(-32767), scale_factor=-0.5, add_offset=100.0, units="hPa")
    """
    (frame,), _ = run_stats(tmp_path, writer(source))
    found = [frame[key] for key in ("dtype", "min", "mean", "max", "masked", "units")]
    assert found == ["int16", 85, 90, 95, 1, "hPa"]


def test_a_field_written_once_does_not_take_a_later_steps_time(tmp_path):
    source = "f['mask'] = v(0); d = empty(f, 'u', (3, 4, 5))\nfor n in range(3): f.attrs['t'] = n + 1; d[...] = v(n)"
    fields = fields_of(tmp_path, source)
    assert fields["mask"][0].time is None and [frame.time for frame in fields["u"]] == [1, 2, 3]


def test_a_frame_larger_than_memory_is_downsampled_and_counted_whole(tmp_path):
    (frame,) = fields_of(tmp_path, "f['u'] = v(0, (90, 100, 110))", "--memory", "2M")["u"]
    values = v(0, (90, 100, 110))
    assert frame.labels == ["downsampled"] and frame.stats["sum"] == values.sum()
    np.testing.assert_array_equal(frame.array, values[:: frame.stride, :: frame.stride, :: frame.stride])


def test_overrides(tmp_path):
    source = """
    for n in 1, 2: h5py.File(f"run{n}.h5", "w")["w"] = v(n)
    f["u"] = np.stack([v(0), v(1)], 1)
    d = empty(f, "whole", (0, 2))
    for n in range(2): grow(d, np.ones((1, 2)))
    """
    options = ["--step-pattern", r"run(\d)", "--step-axis", "u=1", "--step-axis", "whole=none"]
    fields = fields_of(tmp_path, source, *options, "--axes", "a,b,c", "--spacing", "u=1,2,0.5")
    check(fields["w"], [v(1), v(2)])
    check(fields["u"], [v(0), v(1)])
    assert [(axis["name"], axis["spacing"]) for axis in fields["u"][0].axes] == [("a", 1), ("b", 2), ("c", 0.5)]
    assert fields["w"][0].axes[0]["spacing"] is None and fields["whole"][-1].shape == [2, 2]


def test_random_decompositions(tmp_path, rounds):
    """Random shapes, types and ways of stepping; each step in shuffled boxes, or in stripes."""
    source = f"""
    import itertools, random
    for seed in range({rounds(60)}):
        rng = random.Random(seed)
        shape = tuple(rng.randint(2, 40 if seed % 5 == 0 else 7) for _ in range(3))
        dtype, style = rng.choice(["f8", "f4", ">i4", "u8"]), seed % 4
        g, names = f.create_group("seed_" + "".join(chr(97 + int(c)) for c in str(seed))), []
        if style < 3: d = empty(g, "u", [(0, *shape), (*shape, 0), shape][style], dtype=dtype)
        for n in range(3):
            if style == 3: d = g.create_dataset(f"{{n}}/u", shape, dtype)
            if style < 2: d.resize(n + 1, 3 * style)
            cuts = [sorted({{0, length, *(rng.randint(0, length) for _ in range(2))}}) for length in shape]
            parts = [[slice(*ends) for ends in zip(c, c[1:])] for c in cuts]
            if rng.random() < 0.3: parts[rng.randrange(3)] = [slice(0, None, 2), slice(1, None, 2)]
            boxes = list(itertools.product(*parts))
            rng.shuffle(boxes)
            for box in boxes: d[(n,) * (style == 0) + box + (n,) * (style == 1)] = v(n, shape)[box]
    """
    fields = fields_of(tmp_path, source)
    assert len(fields) == rounds(60)
    for frames in fields.values():
        check(frames, [v(n, frames[0].shape).astype(frames[0].dtype) for n in range(3)])
        assert all(frame.stats["sum"] == frame.array.sum(dtype="f8") for frame in frames)
