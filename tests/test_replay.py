"""h5shim replay: the same frames as the live run, whole or from a point in time."""

import json
import os
import pty
import re
import signal
import time
import urllib.request
from contextlib import suppress
from types import SimpleNamespace

import pytest
import xarray
from harness import CASES, H5SHIM, call, lines, script, started, until
from recordings import SAMPLE, chunks, docs, ranks, record, serial

ALERTS = ["--alert", "nan", "--alert", "rewritten:max>20"]


def replay(path, *options, status=0):
    """The statistics of the frames, and stderr."""
    done = call(H5SHIM, "replay", path, "--sink", "stats:-", *options, cwd=path.parent, status=status)
    return ordered(map(json.loads, done.stdout.splitlines())), done.stderr


def ordered(frames):
    return sorted(frames, key=lambda frame: (frame["field"], frame["step"]))


def alerts(stderr):
    return [line for line in stderr.splitlines() if line.startswith("h5shim: alert")]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def block_times(path, name):
    """When each block of the datasets with this name came, in seconds from the recording's start."""
    start, paths, times = int(docs.metadata(path)["h5shim.header"]["started"]), {}, []
    for at, process, event in (entry for events in docs.messages(path, "events") for entry in events):
        if "dataset" in event:
            paths[process, event["dataset"]["id"]] = event["dataset"]["path"]
        if "block" in event and paths[process, event["block"]["dataset"]].endswith(name):
            times.append((at - start) / 1e9)
    return times


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    sinks = ["--sink", "stats:live.jsonl", "--sink", "zarr:live/zarr", "--sink", "vtk:live/vtk", *ALERTS]
    done = call(H5SHIM, "run", "--record", "run.mcap", "--record-data", *sinks, "--", *SAMPLE, 0.15, cwd=folder)
    return SimpleNamespace(path=folder / "run.mcap", frames=ordered(lines(folder / "live.jsonl")), stderr=done.stderr)


def test_sinks_and_alerts_get_what_they_got_live(sample):
    folder = sample.path.parent
    frames, stderr = replay(sample.path, "--sink", "zarr:again/zarr", "--sink", "vtk:again/vtk", *ALERTS)
    assert frames == sample.frames and len(frames) > 40
    assert contents(folder / "again") == contents(folder / "live")
    assert alerts(stderr) == alerts(sample.stderr) and len(alerts(stderr)) == 2
    assert "skipped 1 write, the first to /words" in stderr


@pytest.mark.parametrize("job", ["meep", "ranks"])
def test_real_jobs_replay_as_they_ran(tmp_path, job):
    command = ["meep", CASES / "meep/sphere.ctl"] if job == "meep" else ranks("collective", 3)
    path = record(tmp_path, command, "--record-data", "--sink", "stats:live.jsonl")
    frames, _ = replay(path)
    assert frames == ordered(lines(tmp_path / "live.jsonl")) and len(frames) == {"meep": 25, "ranks": 4}[job]


def test_pictures_skip_nothing(tmp_path):
    path = record(tmp_path, serial("flushed", 60), "--record-data")
    _, stderr = replay(path, "--sink", "png:pictures", "--memory", "1M")
    assert len(list(tmp_path.glob("pictures/*/0*.png"))) == 60 and "skipped" not in stderr


@pytest.mark.parametrize(
    "options", [["--only", "packed"], ["--only", "/step*/u"], ["--exclude", "first/*", "--exclude", "x"]]
)
def test_patterns_choose_as_they_do_live(sample, tmp_path, options):
    call(H5SHIM, "run", "--sink", "stats:live.jsonl", *options, "--", *SAMPLE, 0, cwd=tmp_path)
    live = [frame | {"file": str(sample.path.with_name("sample.h5"))} for frame in lines(tmp_path / "live.jsonl")]
    assert replay(sample.path, *options)[0] == ordered(live) != []


@pytest.mark.parametrize("step", [1, 3])
def test_a_seek_keeps_names_steps_times_and_masks(sample, tmp_path, step):
    starts, ends = block_times(sample.path, "/time"), block_times(sample.path, "/excluded")
    span = ["--from", (ends[step - 1] + starts[step]) / 2, "--to", (ends[3] + starts[4]) / 2]
    frames, stderr = replay(sample.path, *span, "--sink", f"zarr:{tmp_path}/zarr", *ALERTS, "--alert", "silent>0.14s")
    assert frames == [frame for frame in sample.frames if step <= frame["step"] <= 3]
    assert not any("nan" in line or "since the start" in line for line in alerts(stderr)[1:])
    sought, whole = (
        xarray.open_zarr(at / "zarr/packed", consolidated=False) for at in [tmp_path, sample.path.parent / "live"]
    )
    assert sought["packed"].isnull().any() and list(sought["x"]) == [0.5, 1, 2, 4]
    xarray.testing.assert_identical(sought, whole.isel({whole["packed"].dims[0]: slice(step, 4)}))


def test_a_seek_into_a_frame_leaves_it_out_and_an_end_in_one_makes_it_partial(tmp_path):
    source = """
import time
with h5py.File("a.h5", "w") as f:
    d = f.create_dataset("d", (2, 30, 30), "f8")
    for n in range(8):
        d[n % 2] = np.full((30, 30), n)
        time.sleep(0.1)
"""
    path = record(tmp_path, script(source), "--record-data")
    times = block_times(path, "/d")
    frames, _ = replay(path, "--from", (times[2] + times[3]) / 2, "--to", (times[6] + times[7]) / 2)
    assert [(one["step"], one["complete"], one["min"], one["max"]) for one in frames] == [
        (2, True, 4, 5),
        (3, False, 6, 6),
    ]


def test_a_seek_reads_no_values_outside_its_span(tmp_path):
    source = """
import time
with h5py.File("a.h5", "w") as f:
    for n in range(6):
        f[f"step{n}/u"] = np.random.default_rng(n).random((64, 64, 64))
        time.sleep(0.1)
"""
    path = record(tmp_path, script(source), "--record-data")
    whole, times = replay(path)[0], block_times(path, "/u")
    start, content = int(docs.metadata(path)["h5shim.header"]["started"]), bytearray(path.read_bytes())
    for index, topics in chunks(path):
        first, last = ((at - start) / 1e9 for at in (index.message_start_time, index.message_end_time))
        if topics == {"values"} and (last < times[3] or first >= times[4]):
            content[index.chunk_start_offset : index.chunk_start_offset + index.chunk_length] = bytes(
                index.chunk_length
            )
    assert content.count(0) > 0.6 * len(content)
    path.write_bytes(content)
    assert replay(path, "--from", (times[2] + times[3]) / 2, "--to", (times[3] + times[4]) / 2)[0] == [whole[3]]
    assert "is damaged" in replay(path, status=1)[1]


def test_the_recorded_pace_is_kept_with_a_progress_bar(sample):
    header, summary = docs.metadata(sample.path).values()
    screen, terminal = pty.openpty()
    began, shown = time.monotonic(), b""
    command = [H5SHIM, "replay", sample.path, "--speed", "1", "--sink", "stats:-"]
    with started(*command, stderr=terminal, env={"TERM": "xterm"}) as paced:
        os.close(terminal)
        with suppress(OSError), open(screen, "rb", 0) as file:
            while more := file.read(4096):
                shown += more
        assert ordered(map(json.loads, paced.stdout)) == sample.frames
    assert time.monotonic() - began >= (int(summary["ended"]) - int(header["started"])) / 1e9
    percents = [int(percent) for percent in re.findall(rb"(\d+)%, ", shown)]
    assert len(set(percents)) > 1 and percents == sorted(percents)


def test_the_viewer_shows_a_replay_until_ctrl_c(sample):
    begin = block_times(sample.path, "/first/u")[0]
    with started(H5SHIM, "replay", sample.path, "--view", "--from", begin - 1e-6, "--speed", "0.005") as viewer:
        address = until(lambda: re.search(r"(http://[^/]+)/\S*token=(\w+)", viewer.stderr.readline()))
        request = urllib.request.Request(f"{address[1]}/api/state?token={address[2]}")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        until(lambda: b"/first/u" in opener.open(request).read())
        assert b'"replay":true' in opener.open(request).read()
        viewer.send_signal(signal.SIGINT)
        assert viewer.wait() == 1 and "interrupted" in viewer.stderr.read()


def test_stop_on_alert_ends_the_replay_and_spares_the_recorded_processes(tmp_path):
    options = ["--record", "run.mcap", "--record-data"]
    with started(H5SHIM, "run", *options, "--", *serial("prompted", 32), cwd=tmp_path) as job:
        print(file=job.stdin, flush=True)
        pid = job.stdout.readline()
        until(lambda: replay(tmp_path / "run.mcap")[0])
        print(file=job.stdin, flush=True)
        job.stdout.readline()
        until(lambda: len(replay(tmp_path / "run.mcap")[0]) == 2)
        frames, stderr = replay(tmp_path / "run.mcap", "--alert", "max>0", "--stop-on-alert", "--speed", "0.5")
        assert len(frames) == 1 and "ending the replay" in stderr
        assert job.communicate("\n")[0] == pid and job.returncode == 0


def test_what_cannot_be_replayed_is_refused(sample, tmp_path):
    stats = ["--sink", "stats:out.jsonl"]
    refusals = {
        "--record-data": [record(tmp_path, serial("tour")), *stats],
        "say what to do": [sample.path],
        "past the end": [sample.path, "--from", "1h", *stats],
        "later than --to": [sample.path, "--from", "0.2", "--to", "0", *stats],
        "expected a factor": [sample.path, "--speed", "0", *stats],
    }
    for reason, arguments in refusals.items():
        assert reason in call(H5SHIM, "replay", *arguments, cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "out.jsonl").exists()
