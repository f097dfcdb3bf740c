"""The vtk and zarr sinks, read back with VTK's own readers and with xarray, and what all file sinks promise."""

import os
import signal
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import xarray as xr
from harness import CASES, H5SHIM, call, lines, script, started, until
from PIL import Image
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

STORES = ["--sink", "vtk:vtk", "--sink", "zarr:zarr"]
PICTURES = ["--sink", "png:png", "--sink", "movie:movie"]
TYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16", "?"]


def run(folder, source, *options, **settings):
    return call(H5SHIM, "run", *STORES, *options, "--", *script(source), cwd=folder, **settings)


def series(folder, name):
    """The time and the grid of each step."""
    steps = []
    for entry in ElementTree.parse(folder / f"vtk/{name}.pvd").iter("DataSet"):
        reader = vtkXMLGenericDataObjectReader()
        reader.SetFileName(str(folder / "vtk" / entry.get("file")))
        reader.Update()
        steps.append((float(entry.get("timestep")), reader.GetOutput()))
    return steps


def points(grid):
    """The values by z, y, x and, if there are several, component."""
    values, extent = vtk_to_numpy(grid.GetPointData().GetArray(0)), grid.GetExtent()
    return values.reshape(extent[5] + 1, extent[3] + 1, extent[1] + 1, *values.shape[1:])


def group(folder, name):
    return xr.open_zarr(folder / "zarr" / name, chunks=None)


def test_meep_with_named_axes(tmp_path):
    geometry = ["--axes", "x,y,z", "--spacing", "0.5,0.25,2"]
    call(H5SHIM, "run", *STORES, *geometry, "--", "meep", CASES / "meep/sphere.ctl", cwd=tmp_path)
    with h5py.File(next(tmp_path.glob("*ez.h5"))) as file:
        ez = np.moveaxis(file["ez"][()], -1, 0)
    steps = series(tmp_path, "ez")
    np.testing.assert_array_equal([points(grid).T for _, grid in steps], ez)
    assert steps[0][1].GetDimensions() == (32, 24, 20)
    assert steps[0][1].GetSpacing() == (0.5, 0.25, 2)
    stored = group(tmp_path, "ez").ez
    assert stored.dims == ("step", "x", "y", "z")
    np.testing.assert_array_equal(stored, ez)
    np.testing.assert_array_equal(stored.y, np.arange(24) * 0.25)
    assert {"eps", "ez", "hx", "hy", "hz"} == set(
        xr.open_datatree(tmp_path / "zarr", engine="zarr", consolidated=False)
    )


OCEAN = """
import netCDF4
with netCDF4.Dataset("a.nc", "w") as file:
    file.createDimension("time", None)
    time = file.createVariable("time", "f8", "time")
    time.units = "days"
    for name, positions in [("depth", [1.0, 3, 9]), ("lat", [40.0, 30, 20, 10]), ("lon", np.arange(5.0))]:
        file.createDimension(name, len(positions))
        file.createVariable(name, "f8", name)[:] = positions
    axes = ("time", "depth", "lat", "lon")
    packed = file.createVariable("packed", "i2", axes, fill_value=-99)
    packed.setncatts({"scale_factor": 0.5, "add_offset": 270.0, "units": "K"})
    plain = file.createVariable("plain", "f4", axes, fill_value=1e20)
    for step in range(3):
        packed[step] = plain[step] = np.ma.masked_less(np.arange(60).reshape(3, 4, 5) + 270.0 + step, 275)
        time[step] = 0.5 + step
"""


@pytest.mark.parametrize("options", [[], ["--stride", "2", "--every", "2", "--compress"]])
def test_netcdf_keeps_geometry_time_masks_and_packing(tmp_path, options):
    run(tmp_path, OCEAN, *options, "--sink", "stats:stats.jsonl")
    thin = slice(None, None, 2 if options else 1)
    file = xr.open_dataset(tmp_path / "a.nc", decode_timedelta=False)
    for name in ["packed", "plain"]:
        truth = file[name][thin, thin, thin, thin]
        stored = group(tmp_path, name)[name].swap_dims(step="time").drop_vars("step")
        xr.testing.assert_equal(stored, truth)
        steps = series(tmp_path, name)
        assert [time for time, _ in steps] == list(truth.time)
        for (_, grid), values in zip(steps, truth, strict=True):
            for point, value in enumerate(points(grid).ravel()):
                lon, lat, depth = grid.GetPoint(point)
                np.testing.assert_equal(value, values.sel(lon=lon, lat=lat, depth=depth).item())
            assert grid.GetNumberOfPoints() == values.size
    assert group(tmp_path, "packed").packed.units == "K"
    seen = [line["shape"] for line in lines(tmp_path / "stats.jsonl") if line["field"] == "plain"]
    assert seen == [[3, 4, 5]] * 3


def test_every_type_and_rank(tmp_path):
    shapes = [(), (1,), (7,), (4, 5), (3, 4, 5), (3, 11, 12, 13), (11, 12, 13, 3), (2, 1, 2, 3, 4, 5)]
    source = f"""
with h5py.File("a.h5", "w") as file:
    for dtype in {TYPES}:
        for letter, shape in zip("abcdefgh", {shapes}):
            values = np.random.default_rng(1).random((2, *shape)) * 100
            values = values[0] + 1j * values[1] if dtype[0] == "c" else values[0] // 50 if dtype == "?" else values[0]
            file[f"{{np.dtype(dtype)}}-{{letter}}"] = np.array(values).astype(dtype)
"""
    run(tmp_path, source, *PICTURES)
    with h5py.File(tmp_path / "a.h5") as file:
        assert len(file) == len(TYPES) * len(shapes)
        for name, dataset in file.items():
            truth, stored = dataset[()], group(tmp_path, name)[name]
            assert stored.dtype == truth.dtype
            np.testing.assert_array_equal(stored[0], truth)
            if name[-1] in "fh":
                truth = np.moveaxis(truth.reshape(-1, *truth.shape[-3:]), 0, -1)
            if truth.dtype.kind == "c":
                truth = np.stack([truth.real, truth.imag], -1)
            [(_, grid)] = series(tmp_path, name)
            np.testing.assert_array_equal(points(grid).ravel(), truth.ravel())
            Image.open(tmp_path / f"png/{name}/latest.png").load()
            Image.open(tmp_path / f"movie/{name}.gif").load()


def test_a_frame_of_several_chunks(tmp_path):
    run(tmp_path, "h5py.File('a.h5', 'w')['a'] = np.arange(211**3, dtype='i4').reshape(211, 211, 211)")
    truth = np.arange(211**3).reshape(211, 211, 211)
    assert group(tmp_path, "a").a.encoding["chunks"] == (1, 106, 211, 211)
    assert (group(tmp_path, "a").a.values[0] == truth).all()
    assert (points(series(tmp_path, "a")[0][1]) == truth).all()


def test_partial_and_revised_steps(tmp_path):
    source = """
with h5py.File("a.h5", "w") as file:
    data = file.create_dataset("a", (3, 2, 4), "f4", maxshape=(None, 2, 4))
    data[0] = np.full((2, 4), 1)
    data[1] = np.full((2, 4), 2)
    data[0] = np.full((2, 4), 3)
    data[2, 0] = np.full(4, 4)
"""
    run(tmp_path, source)
    truth = np.repeat([[3, 3], [2, 2], [4, np.nan]], 4).reshape(3, 2, 4)
    stored, steps = group(tmp_path, "a"), series(tmp_path, "a")
    np.testing.assert_array_equal(stored.a, truth)
    assert list(stored.complete.values) == [True, True, False]
    np.testing.assert_array_equal([points(grid)[0] for _, grid in steps], truth)
    assert steps[2][1].GetFieldData().GetAbstractArray("labels").GetValue(0) == "partial"


def test_shapes_and_types_may_change_and_times_repeat(tmp_path):
    source = """
with h5py.File("a.h5", "w") as file:
    for step, (length, side, dtype) in enumerate([(3, 2, "f4"), (700, 3, "f4"), (1, 2, "i2"), (5, 2, "f4")]):
        group = file.create_group(f"step{step}")
        group.attrs["time"] = min(step, 2) * 0.5
        group["list"] = np.arange(float(length))
        group["cube"] = np.full((side,) * 3, step, dtype)
"""
    done = run(tmp_path, source, *PICTURES)
    stored = group(tmp_path, "list")
    assert list(stored.length.values) == [3, 700, 1, 5]
    np.testing.assert_array_equal(
        stored.list, np.where(np.arange(700) < stored.length.values[:, None], range(700), np.nan)
    )
    assert "cube has changed in shape, type or grid" in done.stderr
    for name, steps in [("cube", [0, 3]), ("cube-2", [1]), ("cube-3", [2])]:
        cube = group(tmp_path, name)[name]
        assert list(cube.step.values) == list(cube.values[:, 1, 1, 1]) == steps
    assert [(time, points(grid).size) for time, grid in series(tmp_path, "cube")] == [(0, 8), (1, 27), (2, 8), (3, 8)]
    assert Image.open(tmp_path / "movie/cube.gif").n_frames == 4


def test_names_neither_escape_nor_collide(tmp_path):
    names = ["..a", "a/b", "a_b", "A_B", "a b", "zarr.json", "a_b.pvd", "step", "<&\"'>", "$(x)\n", "温度", "y" * 400]
    run(
        tmp_path,
        f"f = h5py.File('a.h5', 'w')\nfor n, name in enumerate({names}): f[name] = np.full((2, 2), n)",
        *PICTURES,
    )
    assert {path.name for path in tmp_path.iterdir()} == {"a.h5", "png", "movie", "vtk", "zarr"}
    folders = [path.name for path in (tmp_path / "png").iterdir()]
    assert len({folder.lower() for folder in folders}) == len(names) == len(list((tmp_path / "movie").iterdir()))
    for folder in folders:
        [stored], [(_, grid)] = group(tmp_path, folder).data_vars.values(), series(tmp_path, folder)
        assert stored.values[0, 0, 0] == points(grid)[0, 0, 0]
        field = group(tmp_path, folder).attrs["field"]
        assert names[stored.values[0, 0, 0]].endswith(field.lstrip("/"))
        assert grid.GetPointData().GetArrayName(0) == field.replace("\n", "_")


@pytest.mark.parametrize(
    ("option", "hint"),
    [
        ("--every=0", "from 1 up"),
        ("--stride=-1", "from 1 up"),
        ("--range=2:1", "the smaller first"),
        ("--range=0:nan", "finite"),
        ("--slice=z", "z=10"),
        ("--slice=z=101%", "z=10"),
        ("--colormap=mud", "viridis"),
        ("--part=half", "magnitude"),
        ("--sink=jpeg:out", "png, movie, vtk, zarr"),
        *[(f"--sink={kind}:/dev/null/out", "cannot write to") for kind in ["png", "movie", "vtk", "zarr"]],
    ],
)
def test_a_bad_option_is_refused_before_the_job_starts(tmp_path, option, hint):
    done = call(H5SHIM, "run", *STORES, option, "--", "touch", "started", cwd=tmp_path, status=None)
    assert done.returncode != 0
    assert hint in done.stderr
    assert not list(tmp_path.iterdir())


STEPS = """
import sys
with h5py.File("a.h5", "w") as file:
    data = file.create_dataset("a", (0, 8, 8), "f8", maxshape=(None, 8, 8))
    for step, _ in enumerate(%s):
        data.resize(step + 1, 0)
        data[step] = np.full((8, 8), step)
"""


def steps_in(folder):
    """What the stores hold of STEPS."""
    return list(group(folder, "a").a.values[:, 7, 7]), [points(grid)[0, 7, 7] for _, grid in series(folder, "a")]


def test_outputs_can_be_read_while_the_job_runs_and_after_it_is_killed(tmp_path):
    with started(H5SHIM, "run", *STORES, *PICTURES, "--", *script(STEPS % "sys.stdin"), cwd=tmp_path) as job:
        for count in [2, 4, 6]:
            print("\n", file=job.stdin, flush=True)
            for path in ["movie/a.gif", "png/a/history.png", "vtk/a.pvd", "zarr/a/zarr.json"]:
                until((tmp_path / path).exists)
            until(lambda count=count: steps_in(tmp_path) == (list(range(count)),) * 2)
            until(lambda count=count: Image.open(tmp_path / "movie/a.gif").n_frames == count)
        os.killpg(job.pid, signal.SIGKILL)
    assert steps_in(tmp_path) == (list(range(6)),) * 2
    assert Image.open(tmp_path / "png/a/latest.png").text["Title"] == "a   step 5"


def test_force_leaves_nothing_of_a_longer_run(tmp_path):
    run(tmp_path, STEPS % "range(600)", "--sink", "png:png", "--every", "1")
    assert steps_in(tmp_path) == (list(range(600)),) * 2
    (tmp_path / "vtk/a/notes.txt").touch()
    run(tmp_path, STEPS % "range(2)", "--sink", "png:png", "--force")
    assert steps_in(tmp_path) == ([0, 1],) * 2
    assert sorted(path.name for path in (tmp_path / "vtk/a").iterdir()) == ["000000.vti", "000001.vti", "notes.txt"]
    assert len(list((tmp_path / "png/a").iterdir())) == 4


def test_a_sink_that_fails_leaves_its_steps_readable_and_the_others_go_on(tmp_path):
    blocked = ["vtk/a/.000003.vti.part", "zarr/a/a/.c.3.0.0.part", "png/a/.000003.png.part"]
    options = [*STORES, *PICTURES, "--sink", "stats:stats.jsonl"]
    with started(H5SHIM, "run", *options, "--", *script(STEPS % "sys.stdin"), cwd=tmp_path) as job:
        print(file=job.stdin, flush=True)
        for path in blocked:
            until((tmp_path / path).parent.exists)
            (tmp_path / path).symlink_to("/dev/full")
        _, errors = job.communicate("\n" * 5)
    assert errors.count("No space left on device") >= 3, errors
    assert job.returncode == 0
    assert steps_in(tmp_path) == ([0, 1, 2],) * 2
    assert Image.open(tmp_path / "png/a/latest.png").text["Title"] == "a   step 2"
    assert not list(tmp_path.rglob("*.part"))
    assert len(lines(tmp_path / "stats.jsonl")) == Image.open(tmp_path / "movie/a.gif").n_frames == 6
