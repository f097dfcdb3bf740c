"""Real simulations give the right frames with no options."""

import shutil

import h5py
import numpy as np
import pytest
from builds import V1_14_MPI, build
from harness import CASES, CONDA, H5SHIM, PYTHON, ROOT, call, run_stats
from tapping import check_same_files, tapped


def read(file, path):
    with h5py.File(file) as opened:
        return opened[path][()]


def check(frames, steps, shape, step_axis=None):
    """There are so many whole frames of that shape, and each is what its file holds."""
    assert [(frame.step, frame.shape, frame.complete) for frame in frames] == [(n, shape, True) for n in range(steps)]
    for frame in frames:
        stored = read(frame.file, frame.path)
        expected = stored if step_axis is None else stored.take(frame.step, step_axis)
        np.testing.assert_array_equal(frame.array, expected, strict=True)


def test_meep_statistics_equal_numpys_and_the_files_are_unchanged(tmp_path):
    bare, shim = (shutil.copytree(CASES / "meep", tmp_path / name) for name in ("bare", "shim"))
    call("meep", "sphere.ctl", cwd=bare)
    frames, done = run_stats(shim, ["meep", "sphere.ctl"])
    check_same_files(bare, shim)
    expected = [("eps", 0)] + [(field, step) for field in ("ez", "hx", "hy", "hz") for step in range(6)]
    assert sorted((frame["field"], frame["step"]) for frame in frames) == expected
    for frame in frames:
        values = read(frame["file"], frame["path"])
        values = values[..., frame["step"]] if frame["field"] == "ez" else values
        assert (frame["shape"], frame["dtype"], frame["complete"]) == ([32, 24, 20], "float64", True)
        assert (frame["min"], frame["max"], frame["nan"], frame["inf"]) == (values.min(), values.max(), 0, 0)
        assert frame["mean"] == pytest.approx(values.mean(), abs=1e-15)
    assert "25 frames of 5 fields" in done.stderr and "steps along axis 3" in done.stderr


def test_meep(tmp_path):
    fields = tapped(tmp_path, ["meep", shutil.copy(CASES / "meep/sphere.ctl", tmp_path)]).fields()
    check(fields["eps"], 1, [32, 24, 20])
    check(fields["hy"], 6, [32, 24, 20])
    check(fields["ez"], 6, [32, 24, 20], -1)
    assert [frame.time for frame in fields["hy"]] == [1, 2, 3, 4, 5, 6]


def test_unstable_meep_raises_an_alert_by_the_second_step(tmp_path):
    command = ["meep", shutil.copy(CASES / "meep/unstable.ctl", tmp_path)]
    done = call(H5SHIM, "run", "--alert", "growth>1e6", "--alert", "nan", "--", *command, cwd=tmp_path, status=None)
    alerts = [line for line in done.stderr.splitlines() if line.startswith("h5shim: alert")]
    assert alerts[0].startswith("h5shim: alert growth>1e6: field ez, step 1") and done.returncode != 0
    assert not any("alert nan" in line for line in alerts)


def test_meep_on_two_ranks(tmp_path):
    python = CONDA / "hdf5-1.14-mpi/bin/python"
    fields = tapped(tmp_path, [*V1_14_MPI.mpiexec, "-n", 2, python, CASES / "meep-mpi/sphere.py"]).fields()
    assert fields.keys() == {"hx", "ez", "ey"}
    check(fields["hx"], 3, [32, 24, 20])
    check(fields["ez"], 3, [32, 24, 20], -1)
    check(fields["ey"], 3, [24, 20], -1)


@pytest.mark.parametrize("encoding", "fg")
def test_warpx(tmp_path, encoding):
    program = min((CONDA / "warpx/bin").glob("warpx.3d*"))
    command = [program, CASES / "warpx/inputs", f"d.openpmd_encoding={encoding}"]
    fields = tapped(tmp_path, command, env={"OMP_NUM_THREADS": 1}).fields()
    check(fields["position/x"], 4, [3072])
    for name in "E/x", "E/y", "rho":
        check(fields[name], 4, [24, 16, 32])
        for frame in fields[name]:
            with h5py.File(frame.file) as file:
                assert frame.time == file[f"data/{2 * frame.step}"].attrs["time"]
            assert [(axis["name"], axis["units"]) for axis in frame.axes] == [("z", "m"), ("y", "m"), ("x", "m")]
            assert [axis["spacing"] for axis in frame.axes] == pytest.approx([0.5e-6, 1e-6, 1e-6])
    assert fields["E/x"][0].units == "m kg s^-3 A^-1"


def test_py_pde(tmp_path):
    frames = tapped(tmp_path, [PYTHON, CASES / "py-pde/diffusion.py"]).fields()["data"]
    check(frames, 4, [12, 10, 8], 0)
    assert [frame.time for frame in frames] == list(read(frames[0].file, "times"))


def test_veros(tmp_path):
    fields = tapped(tmp_path, [PYTHON, CASES / "veros/channel.py"]).fields()
    check(fields["u"], 3, [15, 14, 10], 0)
    check(fields["psi"], 3, [14, 10], 0)
    check(fields["temp"], 3, [15, 14, 10], 0)
    assert [frame.time for frame in fields["temp"]] == list(read(fields["temp"][0].file, "Time"))
    for frame in fields["temp"]:
        sea = frame.array[frame.array > -1e17]
        assert frame.stats["count"] == sea.size < frame.array.size
        assert frame.stats["sum"] / sea.size == pytest.approx(9.3, abs=0.1)
        assert [axis["name"] for axis in frame.axes] == ["zt", "yt", "xt"] and frame.units == "deg C"
        assert frame.axes[0]["positions"] == list(read(frame.file, "zt"))


def test_the_example_simulation(tmp_path):
    fields = tapped(tmp_path, [build(ROOT / "examples/wave.c"), 4]).fields()
    check(fields["pressure"], 4, [60, 72, 104], 0)
    assert [frame.time for frame in fields["pressure"]] == list(read(tmp_path / "wave.h5", "time"))
    assert fields["speed"][0].time is None and fields["x"][0].time is None


def test_netcdf_level_by_level(tmp_path):
    frames = tapped(tmp_path, [build("netcdf.c", None, "-lnetcdf")]).fields()["temp"]
    check(frames, 3, [3, 4, 5], 0)
    assert [(frame.time, frame.units) for frame in frames] == [(0.5, "K"), (1.5, "K"), (2.5, "K")]
    assert frames[0].axes[0] == {"name": "depth", "units": "m", "origin": 5, "spacing": 10, "positions": None}
