"""The time that the shim adds to each workload: idle, recording every call, and streaming to statistics."""

import json
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from measure import H5SHIM, PROGRAMS, SHIM, Command, build, hdf5_flags, heading, interleave, row, run, spread

FAMILIES = {
    "contiguous": ["write", "read", "mapped", "kept", "slices"],
    "chunked": ["write", "read", "kept", "slices", "reopened"],
    "deflate": ["write", "read", "slices"],
    "datasets": ["write", "read"],
}
IN_C = [f"{family}_{way}" for family, ways in FAMILIES.items() for way in ways]
IN_C += ["attributes", "appends", "last_axis", "hyperslabs", "points", "ghost_cells"]
MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 8]


def launchers(peers: list[Path]) -> dict[str, Command]:
    own: dict[str, Command] = {
        "bare": ["env"],
        "control": ["env"],
        "idle": ["env", f"LD_PRELOAD={SHIM}", "H5SHIM_FEED=nobody"],
        "recording": [H5SHIM, "run", "--force", "--record", "calls.mcap", "--"],
        "streaming": [H5SHIM, "run", "--force", "--sink", "stats:stats.jsonl", "--"],
    }
    return own | {peer.name: ["env", f"LD_PRELOAD={peer}"] for peer in peers}


def time_workload(variant: str, command: Command, folder: Path) -> float:
    """Also checks that what was written has arrived."""
    seconds, written = map(float, run(command, folder).split())
    if variant == "streaming":
        frames = map(json.loads, (folder / "stats.jsonl").read_text().splitlines())
        arrived = sum((frame["count"] + frame["nan"]) * np.dtype(frame["dtype"]).itemsize for frame in frames)
        assert arrived == written, f"{command}: {arrived} of {written} bytes arrived"
    return seconds


def workloads(version: str, folder: Path) -> dict[str, Command]:
    """Those in Python bring their own HDF5, and go with 2; Debian has the Fortran and MPI for 1.10."""
    program = build("workloads.c", folder / "workloads", hdf5_flags(version))
    commands: dict[str, Command] = {name: [program] for name in IN_C}
    if version == "2":
        return commands | {
            name: [sys.executable, PROGRAMS / "wheels.py"] for name in ("h5py_assignments", "netcdf_records")
        }
    return commands | {
        "fortran": [build("fortran.f90", folder / "fortran", ["-lhdf5_fortran", *hdf5_flags(version)])],
        "eight_ranks": [*MPIRUN, build("ranks.c", folder / "ranks", hdf5_flags("mpi"))],
    }


def start_up(folder: Path, rounds: int) -> None:
    def once(launcher: Command) -> float:
        start = time.perf_counter()
        run([*launcher, folder / "workloads"], folder)
        return time.perf_counter() - start

    times = interleave({name: partial(once, launchers([])[name]) for name in ("bare", "idle")}, 10 * rounds)
    print(f"\nAdded at start: {spread((1e3 * (b - a) for a, b in zip(*times.values(), strict=True)), '+.2f')} ms")


def compare(version: str, folder: Path, rounds: int, scale: int, only: str, peers: list[Path]) -> None:
    variants = launchers(peers)
    heading(f"Added time in %, HDF5 {version}", "Workload", "bare, ms", *list(variants)[1:])
    for name, command in workloads(version, folder).items():
        if only not in name:
            continue
        if (family := name.split("_")[0]) in FAMILIES and only:
            run([*command, f"{family}_write", scale], folder)
        runs = {
            v: partial(time_workload, v, [*launcher, *command, name, scale], folder) for v, launcher in variants.items()
        }
        times = interleave(runs, rounds)
        bare = times.pop("bare")
        added = ([100 * (b / a - 1) for a, b in zip(bare, other, strict=True)] for other in times.values())
        row(name.replace("_", " "), f"{1e3 * statistics.median(bare):.1f}", *(spread(each, "+.1f") for each in added))
    start_up(folder, rounds)
