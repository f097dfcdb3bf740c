"""`h5shim.run`: a job's every frame, step and block as NumPy arrays."""

import gc
import os
import shutil
import signal
import subprocess
import threading
import time

import h5py
import numpy as np
import pytest
from builds import V1_10_MPI, build
from harness import CASES, PYTHON, ROOT, call, script
from numpy.testing import assert_array_equal

import h5shim

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_steps(steps, cells, pause=0, **options):
    command = [build("steps.c"), str(steps), str(cells), str(pause)]
    return h5shim.run(command, stdout=subprocess.DEVNULL, **options)


def frames_of(source, **options):
    with h5shim.run(script("f = h5py.File('a.h5', 'w')\n" + source), **options) as job:
        frames = list(job.watch())
    assert job.returncode == 0
    return frames


def read(file, path):
    with h5py.File(file) as opened:
        return opened[path][()]


def is_shared(array):
    """Whether an array lies in a mapping that other processes have too."""
    with open("/proc/self/maps") as maps:
        for span, access, *_ in map(str.split, maps):
            start, end = (int(address, 16) for address in span.split("-"))
            if start <= array.ctypes.data < end:
                return access.endswith("s")


def test_meeps_frames_equal_its_files():
    with h5shim.run(["meep", shutil.copy(CASES / "meep/sphere.ctl", ".")], stdout=subprocess.DEVNULL) as job:
        frames = list(job.watch())
    expected = [("eps", 0)] + [(field, step) for field in ("ez", "hx", "hy", "hz") for step in range(6)]
    assert sorted((frame.field, frame.step) for frame in frames) == expected
    for frame in frames:
        stored = read(frame.file, frame.path)
        assert_array_equal(frame.array, stored[..., frame.step] if frame.field == "ez" else stored, strict=True)
        assert (frame.complete, frame.mask, frame.skipped) == (True, None, 0)
    assert [frame.time for frame in frames if frame.field == "hy"] == [1, 2, 3, 4, 5, 6]
    assert job.returncode == 0 and job.summary.startswith("25 frames of 5 fields")


def test_every_type_and_rank_is_exact_and_read_only():
    types = ["i1", "u1", "i2", "u2", ">i4", "u4", "i8", "u8", "f2", "f4", ">f8", "c8", "c16"]
    frames = frames_of(f"""
for type in {types}:
    for shape in (), (7,), (3, 5), (40, 30, 20):
        values = np.frombuffer(np.random.bytes(np.dtype(type).itemsize * int(np.prod(shape))), type)
        f[f'{{type}}/{{"x" * (1 + len(shape))}}'] = values.reshape(shape)
""")
    assert len(frames) == 4 * len(types)
    for frame in frames:
        stored = np.asarray(read("a.h5", frame.path))
        stored = stored.astype(stored.dtype.newbyteorder("="))
        assert (frame.array.shape, frame.array.dtype) == (stored.shape, stored.dtype)
        assert frame.array.tobytes() == stored.tobytes()
        with pytest.raises(ValueError, match="WRITEABLE"):
            frame.array.flags.writeable = True


def test_held_frames_are_the_pools_memory_until_half_of_it_and_then_copies():
    with run_steps(60, 8192, memory="16M") as job:
        arrays = [frame.array for frame in job.watch("u")]
    del job
    gc.collect()
    assert [is_shared(array) for array in arrays] == [True] * 8 + [False] * 52
    assert_array_equal(np.stack(arrays), read("steps.h5", "u"))


def test_a_slow_reader_gets_every_frame_with_no_copy():
    with run_steps(40, 8192, memory="8M") as job:
        time.sleep(0.3)
        assert job.returncode is None
        seen = [(frame.array.max(), is_shared(frame.array), time.sleep(0.005))[:2] for frame in job.watch("u")]
    assert seen == [(step, True) for step in range(1, 41)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_its_arrays_while_the_parent_reuses_the_pool():
    with run_steps(40, 8192, memory="8M") as job:
        frames, (wait, go) = job.watch(), os.pipe()
        array = next(frames).array
        if not (child := os.fork()):
            os._exit(len(os.read(wait, 1)) + int(array.max()))
        del array
        assert sum(1 for _ in frames) == 39
        os.write(go, b".")
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_a_partial_frame_has_a_mask():
    [frame] = frames_of("f.create_dataset('u', (4, 5), 'f8', fillvalue=7)[1:3, :2] = 1")
    assert not frame.complete and frame.caveats == ("partial",) and "partial" in repr(frame)
    assert_array_equal(frame.array, read("a.h5", "u"))
    assert_array_equal(frame.mask, frame.array == 7)
    assert_array_equal(frame.to_xarray().isnull(), frame.mask)


def test_to_xarray_equals_what_xarray_reads():
    import xarray

    source = """
import netCDF4
with netCDF4.Dataset('a.nc', 'w') as f:
    for name, values in {'time': None, 'y': [0, 1, 4], 'x': [10, 12, 14, 16]}.items():
        f.createDimension(name, values and len(values))
        f.createVariable(name, 'f8', [name]).units = 'm' if values else 's'
        if values:
            f[name][:] = values
    heat = f.createVariable('heat', 'i2', ['time', 'y', 'x'], fill_value=-9)
    heat.setncatts({'scale_factor': 0.5, 'add_offset': 100.0, 'units': 'K', 'levels': [1, 2]})
    for step in range(3):
        heat[step] = np.ma.masked_equal(np.arange(12).reshape(3, 4) + 100, 100 + step)
        f['time'][step] = 2.5 * step
"""
    with h5shim.run([*script("")[:2], "import numpy as np" + source]) as job:
        frames = list(job.watch("heat"))
    assert len(frames) == 3 and frames[0].array.dtype == "i2" and frames[0].attrs["levels"] == [1, 2]
    with xarray.open_dataset("a.nc", decode_timedelta=False) as stored:
        for frame in frames:
            ours = frame.to_xarray()
            xarray.testing.assert_equal(ours.drop_vars("step"), stored.heat[frame.step])
            assert (ours.name, ours.units, ours.x.units) == ("heat", "K", "m")


def test_steps_pairs_fields_that_are_written_at_different_rates():
    source = """
for step in range(7):
    with h5py.File(f'out_{step:03}.h5', 'w') as f:
        f['a'], f['other'] = np.full((2, 2), step), 0
        if step % 3 == 0:
            f['b'] = np.full(3, -step)
"""
    with h5shim.run(script(source)) as job, job.steps("a", "b") as steps:
        pairs = [(step["a"].array.max(), step["b"].array.max()) for step in steps]
    assert pairs == [(0, 0), (3, -3), (6, -6)]


def test_blocks_rebuild_the_dataset():
    source = """
u = h5py.File('a.h5', 'w').create_dataset('u', (6, 8), 'f8')
u[:2, 1:5], u[2::2, ::3], u[3, [0, 1, 7]] = np.random.rand(2, 4), np.random.rand(2, 3), np.random.rand(3)
u[np.arange(48).reshape(6, 8) % 7 == 0] = np.random.rand(7)
u.file['other'] = 1
"""
    rebuilt = np.zeros((6, 8))
    with h5shim.run(script(source)) as job:
        for block in job.blocks("u"):
            rebuilt[block.index] = block.array
    assert rebuilt.any()
    assert_array_equal(rebuilt, read("a.h5", "u"))


def test_frames_and_blocks_of_mpi_ranks_at_once():
    with h5shim.run([*V1_10_MPI.mpiexec, "-n", "2", build("parallel.c", V1_10_MPI)]) as job:
        frames, blocks = job.watch("u"), job.blocks("v")
        arrays = [frame.array for frame in frames]
        places = sorted((block.rank, block.start) for block in blocks)
    assert_array_equal(arrays, read("parallel.h5", "u"))
    assert places == [(rank, (step, 2 * rank, 0, 0)) for rank in range(2) for step in range(3)]


def test_threads_share_a_job():
    with run_steps(50, 1024) as job:
        watches, seen = [job.watch("u") for _ in range(3)], []
        threads = [threading.Thread(target=lambda w=w: seen.append([frame.step for frame in w])) for w in watches]
        for action in threading.Thread.start, threading.Thread.join:
            list(map(action, threads))
    assert seen == [list(range(50))] * 3


def test_latest_passes_over_older_frames_and_counts_them():
    with run_steps(20, 8) as job:
        frames = job.watch("u")
        assert job.wait() == 0
        frame = frames.latest()
        assert (frame.step, frame.skipped, frames.skipped, frames.latest()) == (19, 19, 19, None)


def test_a_watch_goes_on_after_a_timeout():
    with h5shim.run(script("input(); h5py.File('a.h5', 'w')['u'] = 5"), stdin=subprocess.PIPE) as job:
        frames = job.watch("u", timeout=0.1)
        with pytest.raises(TimeoutError, match="nothing of 'u' came within 0.1 s"):
            next(frames)
        with pytest.raises(TimeoutError, match="still running"):
            job.wait(0)
        os.write(job.process.stdin.fileno(), b"\n")
        assert frames.next(60).array == 5


def test_leaving_early_lets_the_job_finish_and_an_exception_ends_it():
    with run_steps(60, 8192, memory="4M") as job:
        next(job.watch())
    assert job.returncode == 0 and len(read("steps.h5", "u")) == 60
    with pytest.raises(KeyError), run_steps(10**6, 8, 10000) as job:
        raise KeyError(next(job.watch()))
    assert job.returncode == -signal.SIGTERM


def test_only_and_divert():
    [frame] = frames_of("for name in 'uv': f.create_dataset(name, (3, 3), 'f8')[:] = 1", only="u", divert="u")
    assert frame.array.sum() == 9 and frame.caveats == ("diverted",)
    assert (read("a.h5", "u").sum(), read("a.h5", "v").sum()) == (0, 9)


def test_python_exits_while_its_job_runs_and_the_job_finishes():
    source = """
import h5shim, subprocess, sys
frames = h5shim.run(sys.argv[1:], memory="4M").watch()
held = [next(frames) for _ in range(3)]
"""
    done = call(PYTHON, "-c", source, build("steps.c"), 40, 8192, 1000, env={"PYTHONPATH": ROOT / "python"})
    assert done.stdout.split()[-1] == "40" and "Traceback" not in done.stderr


def test_the_stub_describes_the_native_module():
    env = dict.fromkeys(["PYTHONPATH", "MYPYPATH"], ROOT / "python")
    call(PYTHON, "-m", "mypy.stubtest", "--mypy-config-file", ROOT / "mypy.ini", "h5shim._native", env=env)


@pytest.mark.parametrize(
    "start, said",
    [
        (lambda: h5shim.run(["true"]), "nothing was captured: no HDF5 was loaded"),
        (lambda: run_steps(2, 8), "nothing of 'ez'; its fields are u"),
        (lambda: run_steps(2, 1 << 14, memory="1M"), "2 frames were skipped, being larger than `memory`"),
    ],
)
def test_an_empty_watch_says_why(start, said):
    with pytest.warns(RuntimeWarning, match=said) as caught, start() as job:
        assert list(job.watch("ez")) == []
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "attempt, error, said",
    [
        (lambda: h5shim.run("meep ring.ctl"), TypeError, "a list of a program and its arguments"),
        (lambda: h5shim.run(["./missing"]), FileNotFoundError, "missing"),
        (lambda: h5shim.run(["true"], memory="lots"), ValueError, "expected a size such as 256M"),
        (lambda: h5shim.watch(memroy="1G"), TypeError, "there is no option 'memroy'"),
        (lambda: h5shim.watch(feed="x" * 200), ValueError, "feed"),
    ],
)
def test_mistakes_are_refused(attempt, error, said):
    with pytest.raises(error, match=said):
        attempt()
