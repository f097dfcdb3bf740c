"""h5shim report: its figures against the recorded calls, and each finding on programs with and without the fault."""

from collections import Counter

import h5py
import numpy as np
import pytest
from builds import V1_10_MPI, V1_14_MPI, each
from harness import CASES, H5SHIM, call, script
from recordings import docs, named_calls, ranks, record, report, rewrite, serial

MIXED = """
for name, rows in [("a.h5", 3), ("b.h5", 5)]:
    with h5py.File(name, "w") as f:
        f["g/whole"] = np.ones((rows, 1000))
        parts = f.create_dataset("parts", (rows, 70_000), "f4")
        for row in range(rows):
            parts[row] = np.ones(70_000, "f4")
            parts[row, ::10], f["g/whole"][:, :row + 1]
        f.attrs["a"] = 1
"""


def check(usage, calls):
    """Compares a row of the report with the calls that belong in it."""
    assert (usage["calls"], usage["failed"]) == (len(calls), sum(one.result < 0 for one in calls))
    assert usage["seconds"] == pytest.approx(sum(one.duration for one in calls) / 1e9)
    for way in ("write", "read"):
        moves = [one for one in calls if one.name == f"H5D{way}"]
        size, seconds = sum(one.bytes for one in moves), sum(one.duration for one in moves) / 1e9
        classes = np.searchsorted(256 * 4 ** np.arange(11), [one.bytes for one in moves])
        kinds = ["", "all", "box", "strided", "irregular", "points", "empty"]
        assert usage[way] == {
            "calls": len(moves),
            "bytes": size,
            "seconds": pytest.approx(seconds),
            "bandwidth": pytest.approx(size / seconds) if moves else None,
            "sizes": np.bincount(classes, minlength=12).tolist(),
            "selections": Counter(kinds[one.selection] for one in moves),
        }


@pytest.mark.parametrize(
    ("job", "files", "datasets", "tasks"), [("h5py", 2, 4, 1), ("tour", 1, 1, 1), ("ranks", 3, 12, 3)]
)
def test_every_row_is_the_sum_of_its_calls(tmp_path, job, files, datasets, tasks):
    path = record(tmp_path, {"h5py": script(MIXED), "tour": serial("tour"), "ranks": ranks("even", 3)}[job])
    found, calls = report(path), named_calls(path)
    pids = {n: row["pid"] for n, row in docs.table(path, "processes").items()}
    assert [len(found[table]) for table in ["files", "datasets", "ranks"]] == [files, datasets, tasks]
    check(found["total"], calls)
    for row in found["files"]:
        check(row, [one for one in calls if one.file == row["file"]])
    for row in found["datasets"]:
        own = [one for one in calls if (one.file, one.path) == (row["file"], row["path"])]
        check(row, own)
        parts = {found["ranks"][part["index"]]["pid"]: part["calls"] for part in row["ranks"]}
        assert parts == Counter(pids[one.process] for one in own)
    for row in found["ranks"]:
        check(row, [one for one in calls if pids[one.process] == row["pid"]])
        assert row["hdf5_share"] == pytest.approx(row["seconds"] / found["seconds"], rel=0.05)
    assert found["hdf5_share"] == pytest.approx(np.mean([row["hdf5_share"] for row in found["ranks"]]))
    assert {row["name"]: row["calls"] for row in found["functions"]} == Counter(one.name for one in calls)
    top = report(path, "--top", 1)
    assert (
        top["datasets"] == [max(found["datasets"], key=lambda row: row["seconds"])] and top["dataset_count"] == datasets
    )


def test_short_names_in_many_files_each_get_their_own_bytes(tmp_path):
    found, expected = report(record(tmp_path, ["meep", CASES / "meep/sphere.ctl"])), {}
    for path in tmp_path.glob("*.h5"):
        with h5py.File(path) as file:
            expected |= {(str(path), dataset.name): dataset.nbytes for dataset in file.values()}
    assert {(row["file"], row["path"]): row["write"]["bytes"] for row in found["datasets"]} == expected
    assert len(expected) == 20 and found["findings"] == []


def test_a_dataset_that_is_linked_after_its_writes_has_them_under_its_name(tmp_path):
    source = """
with h5py.File("a.h5", "w") as f:
    f["soon"] = np.ones(3)
    late, never = (f.create_dataset(None, (4,), "f8") for _ in range(2))
    for _ in range(5000):
        late[...] = np.ones(4)
    f["late"], never[...] = late, np.ones(4)
"""
    datasets = report(record(tmp_path, script(source)))["datasets"]
    writes = sorted((row["path"].split()[0], row["write"]["calls"]) for row in datasets)
    assert writes == [("/(unnamed", 1), ("/late", 5000), ("/soon", 1)]


def test_programs_in_turn_add_up_their_shares(tmp_path):
    program = serial()[0]
    found = report(record(tmp_path, ["sh", "-c", '"$0" slabs 200; "$0" slabs 200', program]))
    assert len(found["ranks"]) == 2
    assert found["hdf5_share"] == pytest.approx(sum(row["hdf5_share"] for row in found["ranks"]))


def test_the_recordings_of_several_machines_merge(tmp_path):
    paths = []
    for rank, count in [(1, 30), (0, 20)]:
        path = record(tmp_path, ["env", f"PMI_RANK={rank}", "PMI_SIZE=2", *serial("slabs", count)], name=f"{rank}.mcap")
        paths.append(rewrite(path, tmp_path / f"node{rank}.mcap", host=f"node{rank}"))
    found = report(*paths)
    assert [(row["rank"], row["host"], row["write"]["calls"]) for row in found["ranks"]] == [
        (0, "node0", 20),
        (1, "node1", 30),
    ]
    (dataset,) = found["datasets"]
    check(dataset, [one for path in paths for one in named_calls(path) if one.path == "/x"])
    assert {part["index"]: part["bytes"] >> 16 for part in dataset["ranks"]} == {0: 20, 1: 30}
    assert "2 ranks on 2 machines" in call(H5SHIM, "report", *paths).stdout
    assert "the same recording" in call(H5SHIM, "report", paths[0], paths[0], status=2).stderr


def findings(folder, command):
    return {one["kind"]: one for one in report(record(folder, command, "--force"))["findings"]}


@pytest.mark.parametrize(
    ("kind", "bad", "good", "name", "detail"),
    [
        ("tiny-writes", ["rows", 6400], ["slabs", 100], "out.h5:/x", "6,400 writes of 1 KiB"),
        ("tiny-writes", ["datasets", 1000], ["datasets", 20], "out.h5:/d", "1 write of 1 KiB"),
        ("cut-chunks", ["chunks", 48], ["chunks", 64], "out.h5:/x", "chunks of 32×128"),
        ("type-conversion", ["narrowed", 100], ["slabs", 100], "out.h5:/x", "100 writes of 64 KiB"),
        ("reopened-file", ["reopened", 25], ["flushed", 25], "out.h5", "opened 25 times"),
    ],
)
def test_a_serial_fault_is_found_and_its_fix_clears_it(tmp_path, kind, bad, good, name, detail):
    found = findings(tmp_path, serial(*bad))
    assert list(found) == [kind] and found[kind]["seconds"] > 0
    example = found[kind]["examples"][0]
    assert example["name"].startswith(name) and detail in example["detail"]
    assert findings(tmp_path, serial(*good)) == {}


@each([V1_10_MPI, V1_14_MPI])
def test_independent_writes_are_found_and_collective_ones_are_not(tmp_path, hdf5):
    found = findings(tmp_path, ranks("independent", hdf5=hdf5))["independent-io"]
    assert found["evidence"].startswith("8 writes of 1 MiB in all, on 4 datasets") and "COLLECTIVE" in found["fix"]
    assert "independent-io" not in findings(tmp_path, ranks("collective", hdf5=hdf5))


@pytest.mark.parametrize(
    ("bad", "good", "evidence"), [("late", "punctual", "coming late"), ("uneven", "even", "more to move")]
)
def test_a_straggler_is_named_and_even_ranks_are_not(tmp_path, bad, good, evidence):
    found = findings(tmp_path, ranks(bad))["straggler"]
    assert found["examples"][0]["name"].startswith("rank 1 on") and evidence in found["evidence"]
    assert findings(tmp_path, ranks(good)) == {}


def test_a_healthy_h5py_program_gets_no_findings(tmp_path):
    assert findings(tmp_path, script(MIXED)) == {}


def test_a_job_without_hdf5_gets_a_plain_answer(tmp_path):
    path = record(tmp_path, ["true"])
    assert "No HDF5 call was recorded" in call(H5SHIM, "report", path).stdout
    for ending in ["json", "html", "pftrace", "h5"]:
        call(H5SHIM, "report", path, "-o", tmp_path / f"report.{ending}")
        assert (tmp_path / f"report.{ending}").stat().st_size > 0
