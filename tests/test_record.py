"""--record: what a recording holds, as Python's MCAP reader sees it, and how it can end."""

import gzip
import json
import os
import resource
import signal
import socket
import time
from collections import Counter
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from builds import SERIAL, V1_10, build, each, random_commands
from harness import H5SHIM, PROGRAMS, SHIM, call, lines, new_feed, run_stats, script, started, until
from recordings import SAMPLE, VERSION_1, chunks, docs, named_calls, ranks, record, report, rewrite, serial


@each(SERIAL)
def test_each_call_is_an_interval_with_its_object_bytes_and_result(tmp_path, hdf5):
    before = time.time_ns()
    path = record(tmp_path, serial("tour", hdf5=hdf5))
    after, calls = time.time_ns(), named_calls(path)
    seen = [(one.name, one.path, one.bytes, one.selection) for one in calls if one.name[2] in "FGAD"]
    strided = 3 if hdf5.version >= (1, 10) else 4
    selections = [(512, 1), (16, 2), (19, 4), (256, strided), (2, 5), (0, 6)]
    writes = [("H5Dwrite", "/g/d", 8 * cells, kind) for cells, kind in selections]
    assert seen == [
        ("H5Fcreate", "/", 0, 0),
        ("H5Gcreate2", "/g", 0, 0),
        ("H5Dcreate2", "/g/d", 0, 0),
        ("H5Dget_space", "/g/d", 0, 0),
        *writes,
        ("H5Acreate2", "/g/d", 0, 0),
        ("H5Awrite", "/g/d", 24, 0),
        ("H5Aread", "/g/d", 24, 0),
        ("H5Aclose", "/g/d", 0, 0),
        ("H5Dread", "/g/d", 4096, 1),
        ("H5Dopen2", "/g", 0, 0),
        ("H5Dclose", "/g/d", 0, 0),
        ("H5Gclose", "/g", 0, 0),
        ("H5Fclose", "/", 0, 0),
    ]
    spaces = Counter(one.name for one in calls if one.name[2] == "S")
    assert (spaces["H5Screate_simple"], spaces["H5Sselect_hyperslab"], spaces["H5Sclose"]) == (2, 3, 3)
    assert [one.name for one in calls if one.result < 0] == ["H5Dopen2"]
    assert {one.file for one in calls if one.object} == {str(tmp_path / "out.h5")}
    assert all(before < one.start < one.start + one.duration < after for one in calls)

    (process,) = docs.table(path, "processes").values()
    (reader,) = [one.thread for one in calls if one.name == "H5Dread"]
    assert {one.thread for one in calls if one.name != "H5Dread"} == {process["pid"]} != {reader}
    threads = [row["thread"] for tables in docs.messages(path, "tables") for row in tables["threads"]]
    assert threads == [process["pid"], reader]
    header, summary = docs.metadata(path).values()
    assert header["hdf5_versions"].startswith(".".join(map(str, hdf5.version)))
    assert (header["format_version"], header["host"], header["data"]) == ("1", socket.gethostname(), "false")
    assert header["command"] == " ".join(process["command"])
    assert before < int(header["started"]) < process["joined"] <= process["left"] <= int(summary["ended"]) < after
    assert (summary["calls"], summary["lost_calls"], summary["blocks"]) == (str(len(calls)), "0", "0")


@each(SERIAL)
def test_random_writes_are_recorded_as_hdf5_describes_them(tmp_path, hdf5, rounds):
    for command in random_commands(tmp_path, rounds(3), 3000, hdf5):
        printed = call(H5SHIM, "run", "--force", "--record", "run.mcap", "--", *command, cwd=tmp_path).stdout
        told = [SimpleNamespace(**json.loads(line)) for line in printed.splitlines()]
        recorded = [one for one in named_calls(tmp_path / "run.mcap") if one.name == "H5Dwrite"]
        assert len(told) > 300 and {one.flags for one in recorded} >= {0, 1}
        for write, one in zip(told, recorded, strict=True):
            assert (one.path, one.bytes, one.flags & 1) == (write.path, write.cells * write.size, write.converts), write
            assert one.selection in ({1: [5], 2: [2, 3, 4], 3: [1]}[write.kind] if write.cells else [6]), write
            chunks = [{at // chunk for at in range(first, last + 1)} for first, last, _, chunk in write.axes]
            touched = [
                sum(at // axis[3] in of for at in range(axis[2])) for of, axis in zip(chunks, write.axes, strict=True)
            ]
            fills_them = one.selection in (1, 2) and write.cells == np.prod(touched)
            assert bool(one.flags & 2) == (max(map(len, chunks)) > 1 and not fills_them), write


@each(SERIAL)
def test_the_bytes_of_attributes_and_of_every_class_of_type(tmp_path, hdf5):
    def moved(mode):
        done = call(H5SHIM, "run", "--record", mode, "--", *serial(mode, hdf5=hdf5), cwd=tmp_path)
        assert "HDF5-DIAG" not in done.stderr
        return [(one.bytes, one.flags) for one in named_calls(tmp_path / mode) if one.name[3:] in ("read", "write")]

    assert moved("attributes") == [(cells * size, 0) for cells in range(4) for size in (8, 2, 4)]
    assert moved("predefined") == [(3 * size, 0) for size in (16, 2, 1, 1, 1, 8, 4, 8)]


@each([hdf5 for hdf5 in SERIAL if hdf5.version >= (1, 10)])
def test_the_bytes_of_a_dataset_that_another_process_lengthens(tmp_path, hdf5):
    command = [H5SHIM, "run", "--record", "run.mcap", "--", *serial("follow", hdf5=hdf5)]
    with h5py.File(tmp_path / "live.h5", "w", libver=("v110", "v110")) as file:
        dataset = file.create_dataset("x", (0,), "f8", maxshape=(None,))
        file.swmr_mode = True
        with started(*command, cwd=tmp_path) as reader:
            for length in range(1, 4):
                dataset.resize((length,))
                dataset.flush()
                print(file=reader.stdin, flush=True)
                assert reader.stdout.readline() == "read\n"
            reader.communicate()
    assert [one.bytes for one in named_calls(tmp_path / "run.mcap") if one.name == "H5Dread"] == [8, 16, 24]


def test_a_selection_that_hdf5_contradicts_itself_about_is_counted_and_makes_no_frame(tmp_path):
    frames, done = run_stats(tmp_path, serial("overlapping"), "--record", "run.mcap")
    assert frames == [] and "its selection could not be read" in done.stderr
    assert [one.bytes for one in named_calls(tmp_path / "run.mcap") if one.name == "H5Dwrite"] == [16]


def test_ranks_are_told_apart(tmp_path):
    path = record(tmp_path, ranks("collective", 3))
    processes = docs.table(path, "processes")
    writes = Counter((processes[one.process]["rank"], one.flags) for one in named_calls(path) if one.name == "H5Dwrite")
    assert writes == {(rank, 4): 4 for rank in range(3)}
    assert docs.metadata(path)["h5shim.header"]["hdf5_versions"].endswith("-parallel")


def test_a_million_calls_all_arrive_compressed_and_indexed(tmp_path):
    path = record(tmp_path, serial("rows", 500_000))
    (write,) = [n for n, row in docs.table(path, "functions").items() if row["name"] == "H5Dwrite"]
    assert sum(batch["bytes"][batch["function"] == write].sum() for batch in docs.calls(path)) == 500_000 * 1024
    indexes = [index for index, topics in chunks(path) if "calls" in topics]
    assert {index.compression for index in indexes} == {"zstd"} and path.stat().st_size < 8_000_000
    times = [time for index in indexes for time in (index.message_start_time, index.message_end_time)]
    assert len(indexes) > 2 and times == sorted(times)


@pytest.mark.parametrize(("mode", "count"), [("rows", 100_000), ("datasets", 3000)])
def test_recording_a_call_allocates_nothing(tmp_path, mode, count):
    program = build("report/serial.c", V1_10, PROGRAMS / "report/allocations.c")

    def added(count):
        launchers = [[H5SHIM, "run", "--record", f"{count}.mcap", "--"], []]
        recorded, bare = (int(call(*words, program, mode, count, cwd=tmp_path).stdout) for words in launchers)
        return recorded - bare

    assert 0 < added(count) < added(100) + 100
    assert writes(tmp_path / f"{count}.mcap") == count


def test_names_stay_right_past_those_that_the_recorder_remembers(tmp_path):
    datasets = report(record(tmp_path, serial("datasets", 70_000)))["datasets"]
    assert {(one["path"], one["calls"], one["write"]["bytes"]) for one in datasets} == {
        (f"/d{n}", 4, 1024) for n in range(70_000)
    }


def test_the_blocks_rebuild_the_file(tmp_path):
    source = """
rng = np.random.default_rng(1)
with h5py.File("a.h5", "w") as f:
    f["large"], f["scale"], f["scalar"] = rng.random((90, 64, 64)), np.arange(9.0), np.int8(7)
    f.create_dataset("sparse", (40, 50), "i4")[1::3, ::7] = rng.integers(99, size=(13, 8), dtype="i4")
"""
    arrays = {}
    for dataset, block, values in docs.blocks(record(tmp_path, script(source), "--record-data", "--memory", "1M")):
        array = arrays.setdefault(dataset["path"], np.zeros(block["extent"], block["dtype"]))
        if "runs" in block:
            array.flat[np.concatenate([np.arange(at, at + length) for at, length in block["runs"]])] = values
        else:
            start, count = block.get("piece", (block["start"], block["count"]))
            array[tuple(slice(at, at + length) for at, length in zip(start, count, strict=True))] = values.reshape(
                count
            )
    with h5py.File(tmp_path / "a.h5") as file:
        assert arrays.keys() == {f"/{name}" for name in file}
        for name, array in arrays.items():
            np.testing.assert_array_equal(array, file[name][()], strict=True)


def step(job):
    """Makes the program `prompted` write once more, and returns its pid."""
    print(file=job.stdin, flush=True)
    return int(job.stdout.readline())


def writes(path):
    return report(path)["total"]["write"]["calls"]


def prompted(folder, rows, *options):
    return started(H5SHIM, "run", "--record", "run.mcap", *options, "--", *serial("prompted", rows), cwd=folder)


def test_a_killed_recorder_leaves_all_but_its_last_moment(tmp_path):
    path = tmp_path / "run.mcap"
    with prompted(tmp_path, 32, "--record-data") as job:
        for steps in (1, 2):
            step(job)
            until(lambda steps=steps: writes(path) == 32 * steps)
        job.kill()
    assert report(path)["recordings"][0]["ending"] == "cut" and writes(path) == 64
    done = call(H5SHIM, "replay", path, "--sink", "stats:cut.jsonl", cwd=tmp_path)
    assert "was cut off" in done.stderr
    assert [(one["path"], one["complete"]) for one in lines(tmp_path / "cut.jsonl")] == [
        ("/step0", True),
        ("/step1", True),
    ]


def test_a_killed_job_leaves_its_last_call(tmp_path):
    with prompted(tmp_path, 3000) as job:
        os.kill(step(job), signal.SIGKILL)
        assert job.wait() == -signal.SIGKILL
    found = report(tmp_path / "run.mcap")
    assert found["recordings"][0]["ending"] == "clean" and found["total"]["write"]["calls"] == 3000


def test_a_full_disk_cuts_the_recording_and_spares_the_job(tmp_path):
    path = tmp_path / "run.mcap"
    with prompted(tmp_path, 3000) as job:
        step(job)
        until(lambda: writes(path) == 3000)
        resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 100, resource.RLIM_INFINITY))
        step(job)
        assert "the recording failed" in job.stderr.readline()
        # With room again, the recorder must not write an end that hides the gap.
        resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        step(job)
        job.communicate()
    assert job.returncode == 0 and len(h5py.File(tmp_path / "out.h5")) == 3
    assert report(path)["recordings"][0]["ending"] == "cut" and writes(path) == 3000


def test_a_disk_that_fills_at_once_keeps_the_frames_that_fitted(tmp_path):
    source = """
d, values = h5py.File("a.h5", "w").create_dataset("u", (1 << 8, 1 << 10), "f4"), np.random.bytes(1 << 20)
input()
for _ in range(40):
    d[...] = np.frombuffer(values, "f4").reshape(d.shape)
"""
    with started(H5SHIM, "run", "--record", "run.mcap", "--record-data", "--", *script(source), cwd=tmp_path) as job:
        until((tmp_path / "a.h5").exists)
        resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (20 << 20, resource.RLIM_INFINITY))
        assert "the recording failed" in job.communicate("\n")[1]
    done = call(H5SHIM, "replay", "run.mcap", "--sink", "stats:-", cwd=tmp_path)
    assert 15 <= len(done.stdout.splitlines()) < 20 and "was cut off" in done.stderr


def test_calls_lost_to_a_stopped_hub_are_counted(tmp_path):
    path = tmp_path / "run.mcap"
    with prompted(tmp_path, 100_000, "--patience", "0.3") as job:
        step(job)
        job.send_signal(signal.SIGSTOP)
        step(job)
        job.send_signal(signal.SIGCONT)
        job.communicate()
    whole = tmp_path / "whole.mcap"
    call(H5SHIM, "run", "--record", whole, "--", *serial("prompted", 100_000), cwd=tmp_path, input="\n\n")
    found = report(path)
    lost = found["recordings"][0]["lost_calls"]
    assert lost > 100_000 and found["total"]["calls"] + lost == report(whole)["total"]["calls"]
    assert f"lacks {lost:,} calls" in found["warnings"][0]


def test_a_stalled_recorder_marks_its_gap(tmp_path):
    os.mkfifo(tmp_path / "run.mcap")
    with prompted(tmp_path, 20_000, "--record-data", "--patience", "0.5", "--memory", "4M") as job:
        with open(tmp_path / "run.mcap", "rb") as pipe, open(tmp_path / "copy.mcap", "wb") as copy:
            for _ in range(8):
                step(job)
            until(lambda: "the recording makes no progress" in job.stderr.readline())
            with started("cat", stdin=pipe, stdout=copy) as cat:
                # The end does not wait for a recorder that is still stalled.
                until(lambda: os.path.getsize(copy.name))
                until(lambda: step(job) and report(copy.name)["seconds"] > 0.4)
                job.stdin.close()
                assert cat.wait() == 0
        assert job.wait() == 0
    found = report(tmp_path / "copy.mcap")
    assert found["recordings"][0]["lost_messages"] > 0 and "has gaps" in found["warnings"][0]


def test_attach_records_from_then_on(tmp_path):
    path, feed = tmp_path / "run.mcap", {"H5SHIM_FEED": new_feed()}
    with started(*serial("prompted", 10), cwd=tmp_path, env=feed | {"LD_PRELOAD": SHIM}) as job:
        pid = step(job)
        with started(H5SHIM, "attach", "--record", path, env=feed) as attach:
            assert "attached" in attach.stderr.readline()
            until(lambda: step(job) and writes(path) >= 20)
            attach.send_signal(signal.SIGINT)
            assert attach.wait() == 0
    found = report(path)
    assert found["recordings"][0]["ending"] == "clean" and [one["pid"] for one in found["ranks"]] == [pid]
    paths = [one["path"] for one in found["datasets"]]
    assert "/step0" not in paths and all(name.startswith("/step") for name in paths) and len(paths) >= 2


def test_a_sink_that_comes_later_gets_points_that_were_selected_while_only_recording(tmp_path):
    source = """
import os, time
with h5py.File("a.h5", "w") as f:
    memory, points = h5py.h5s.create_simple((6,)), h5py.h5s.create_simple((2, 3))
    points.select_hyperslab((0, 0), (1, 3))
    points.select_elements([(1, 2), (0, 0), (1, 0), (0, 2), (0, 1), (1, 1)])
    print(flush=True)
    for step in range(2000):
        f.create_dataset(f"{step}/x", (2, 3), "f8").id.write(memory, points, np.arange(6.0))
        if os.path.exists("stop"):
            break
        time.sleep(0.01)
"""
    feed = new_feed()
    with started(H5SHIM, "run", "--feed", feed, "--record", "run.mcap", "--", *script(source), cwd=tmp_path) as job:
        job.stdout.readline()
        with started(H5SHIM, "attach", "--feed", feed, "--sink", "stats:-") as late:
            frame = json.loads(late.stdout.readline())
            (tmp_path / "stop").touch()
            late.communicate()
        assert "skipped" not in job.communicate()[1]
    assert [frame[key] for key in ("complete", "min", "max", "mean")] == [True, 0, 5, 2.5]


def test_damage_is_named_and_what_came_before_is_read(tmp_path):
    path = record(tmp_path, serial("rows", 500_000))
    index = [index for index, topics in chunks(path) if "calls" in topics][2]
    content = bytearray(path.read_bytes())
    content[index.chunk_start_offset + index.chunk_length // 2] ^= 4
    path.write_bytes(content)
    found = report(path, status=1)
    assert found["recordings"][0]["ending"] == "damaged" and 0 < found["total"]["write"]["calls"] < 500_000
    assert f"the chunk at byte {index.chunk_start_offset}" in found["warnings"][0]


@pytest.mark.parametrize("command", [["report"], ["replay", "--sink", "stats:-"]], ids=lambda words: words[0])
def test_other_files_are_refused_by_name(tmp_path, command):
    h5py.File(tmp_path / "a.h5", "w").close()
    (tmp_path / "empty").touch()
    (tmp_path / "short").write_bytes(VERSION_1.read_bytes()[:60])
    (tmp_path / "a.gz").write_bytes(gzip.compress(VERSION_1.read_bytes()))
    rewrite(VERSION_1, tmp_path / "robot.mcap", profile="ros2")
    rewrite(VERSION_1, tmp_path / "newer.mcap", format_version="2")
    reasons = {
        "a.h5": "it is an HDF5 file",
        "empty": "it is empty",
        "short": "cut off before its header",
        "a.gz": "it is a gzip file",
        "robot.mcap": "the profile 'ros2'",
        "newer.mcap": "format version 2",
        "missing": "No such file",
        ".": "not a regular file",
    }
    for name, reason in reasons.items():
        done = call(H5SHIM, *command, name, cwd=tmp_path, status=2)
        assert name in done.stderr and reason in done.stderr and not done.stdout


def test_bad_options_are_refused_before_the_job_starts(tmp_path):
    for options, reason in [(["--record-data"], "--record <FILE>"), (["--record", "/dev/full"], "No space left")]:
        assert reason in call(H5SHIM, "run", *options, "--", "touch", "ran", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "ran").exists()


def test_version_1_still_opens(tmp_path):
    """v1.mcap is of programs/report/sample.py, and v1.jsonl is that run's statistics. Neither may ever change."""
    expected = lines(VERSION_1.with_suffix(".jsonl"))
    for path in [VERSION_1, rewrite(VERSION_1, tmp_path / "other-writer.mcap")]:
        call(H5SHIM, "replay", path, "--sink", f"stats:{path.stem}.jsonl", cwd=tmp_path)
        frames = [{key: frame[key] for key in expected[0]} for frame in lines(tmp_path / f"{path.stem}.jsonl")]
        assert sorted(frames, key=str) == sorted(expected, key=str)
        found, calls = report(path), named_calls(path)
        assert found["recordings"][0]["ending"] == "clean" and found["total"]["calls"] == len(calls) > 500
        assert found["total"]["write"]["bytes"] == sum(one.bytes for one in calls if one.name == "H5Dwrite")


def test_the_docs_name_all_that_is_stored(tmp_path):
    path = record(tmp_path, [*SAMPLE, 0], "--record-data", "--exclude", "excluded")

    def keys(value):
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
        return set(value if isinstance(value, dict) else []).union(*map(keys, items))

    stored = keys([list(docs.messages(path, topic)) for topic in ["tables", "calls", "events", "values"]])
    manual = (VERSION_1.parents[2] / "docs/recordings.md").read_text()
    assert len(stored) > 60
    assert [key for key in stored | keys(docs.metadata(path)) if f"`{key}`" not in manual] == []
