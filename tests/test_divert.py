"""--divert: a write skips the file only when a sink has it, and nobody can mistake what is left for data."""

import signal

import h5py
import numpy as np
import pytest
from builds import PARALLEL, SERIAL, build, each
from harness import H5SHIM, SHIM, call, lines, new_feed, run_stats, script, started
from tapping import stored, tapped


@each(SERIAL)
@pytest.mark.parametrize("cells", [8, 1 << 14])
def test_writes_go_to_the_sinks_instead(tmp_path, hdf5, cells):
    frames, done = run_stats(tmp_path, [build("steps.c", hdf5), 5, cells, 0], "--divert", "u")
    assert [(frame["max"], frame["labels"]) for frame in frames] == [(n + 1, ["diverted"]) for n in range(5)]
    assert (tmp_path / "steps.h5.diverted").read_text() == "/u\n" and "not in the files: u" in done.stderr
    with h5py.File(tmp_path / "steps.h5") as file:
        assert file["u"].id.get_storage_size() == 0 and "h5shim_diverted" in file["u"].attrs


def test_only_matching_datasets_of_this_run(tmp_path):
    call(*script("h5py.File('a.h5', 'w').create_dataset('old', (9,), 'f8')"), cwd=tmp_path)
    source = """
f = h5py.File("a.h5", "a")
f["old"][:] = 1
for name in "new", "kept": f.create_dataset(name, (9,), "f8")[:] = 2
f["assigned"] = np.full(9, 3.0)
f["text"] = "not numbers"
"""
    frames, _ = run_stats(tmp_path, script(source), "--divert", "old", "--divert", "new", "--divert", "text")
    assert {frame["field"]: frame["labels"] for frame in frames} == {
        "old": [],
        "new": ["diverted"],
        "kept": [],
        "assigned": [],
    }
    assert {key[1]: array[0] for key, array in stored(tmp_path).items()} == {
        "/old": 1,
        "/new": 0,
        "/kept": 2,
        "/assigned": 3,
    }


@pytest.mark.parametrize("reopen", ["", "f.move('u', 'w'); f.close(); f = h5py.File('a.h5'); d = f['w']"])
def test_reading_back_fails_with_a_reason(tmp_path, reopen):
    source = f"f = h5py.File('a.h5', 'w'); d = f.create_dataset('u', (9,), 'f8'); d[:] = 1\n{reopen}\nprint(d[:])"
    _, done = run_stats(tmp_path, script(source), "--divert", "u", status=1)
    assert (
        done.stdout == ""
        and "was diverted to h5shim's sinks and cannot be read back" in done.stderr.split("Error: ")[1]
    )


@pytest.mark.parametrize("sinks", [[], ["--sink", "png:out"], ["--alert", "nan"], ["--sink", "zarr:out", "--every", 2]])
def test_it_needs_a_sink_that_takes_every_frame(tmp_path, sinks):
    done = call(H5SHIM, "run", "--divert", "*", *sinks, "--", "touch", "ran", cwd=tmp_path, status=2)
    assert "needs a sink that takes every frame" in done.stderr and not list(tmp_path.iterdir())


def test_what_the_sink_leaves_out_goes_to_the_file(tmp_path):
    run_stats(tmp_path, [build("steps.c"), 2, 8, 0], "--divert", "*", "--exclude", "u")
    assert next(iter(stored(tmp_path).values())).max() == 2 and not (tmp_path / "steps.h5.diverted").exists()


def test_once_the_sink_has_failed_writes_go_to_the_file(tmp_path):
    command = [build("steps.c"), 100, 8, 20000]
    assert (
        "failed"
        in call(H5SHIM, "run", "--divert", "u", "--sink", "stats:/dev/full", "--", *command, cwd=tmp_path).stderr
    )
    assert next(iter(stored(tmp_path).values()))[-1].max() == 100


@pytest.mark.parametrize("end", [signal.SIGSTOP, signal.SIGINT])
def test_each_step_is_in_the_sink_or_in_the_file(tmp_path, end):
    env = {"LD_PRELOAD": SHIM, "H5SHIM_FEED": new_feed()}
    options = ["--feed", env["H5SHIM_FEED"], "--divert", "u", "--sink", "stats:seen", "--patience", 0.5]
    with started(H5SHIM, "attach", *options, cwd=tmp_path) as hub:
        hub.stderr.readline()
        with started(build("steps.c"), 60, 1 << 10, 20000, cwd=tmp_path, env=env) as job:
            assert [job.stdout.readline() for _ in range(5)][-1] == "5\n"
            hub.send_signal(end)
            assert job.wait(60) == 0
        hub.send_signal(signal.SIGCONT)
        hub.send_signal(signal.SIGINT)
        hub.wait(60)
    in_file = {frame.max() for frame in next(iter(stored(tmp_path).values()))} - {0}
    in_sink = {frame["max"] for frame in lines(tmp_path / "seen")}
    assert in_file | in_sink == set(range(1, 61)) and 1 not in in_file and 60 in in_file


@each(PARALLEL)
def test_ranks_that_decide_differently_do_not_hang(tmp_path, hdf5):
    program, bare = build("parallel.c", hdf5), tmp_path / "bare"
    bare.mkdir()
    call(*hdf5.mpiexec, "-n", 3, program, cwd=bare)
    command = [*hdf5.mpiexec, "-n", 2, program, ":", "-n", 1, "env", "H5SHIM_FEED=nobody", program]
    tap = tapped(tmp_path / "shim", command, "--divert", "u")
    expected, found = ({key[1]: array for key, array in stored(at).items()} for at in (bare, tmp_path / "shim"))
    np.testing.assert_array_equal([frame.array[:4] for frame in tap.fields()["u"]], expected["/u"][:, :4])
    expected["/u"][:, :4] = 0
    np.testing.assert_equal(found, expected)
    assert (tmp_path / "shim/parallel.h5.diverted").read_text() == "/u\n"
    with h5py.File(tmp_path / "shim/parallel.h5") as file:
        assert list(file["u"].attrs) == ["_FillValue"]
