"""Frames to another process: h5shim beside the physical limits, ADIOS2 and HDF5 SWMR."""

import os
import shutil
import statistics
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from measure import BUILT, H5SHIM, SHIM, Command, build, conda_flags, hdf5_flags, heading, interleave, row, run, spread

# The bytes of a frame, and the frames of a run. Its first third is not counted, and uses each buffer once.
SIZES = {"1 KiB": (1 << 10, 150), "32 KiB": (32 << 10, 150), "2 MiB": (2 << 20, 150), "128 MiB": (128 << 20, 12)}
PEERS = ["ADIOS2 SST", "ADIOS2 BP5", "HDF5 SWMR"]
DELIVERING = ["h5shim --divert", *PEERS, "limit: a shared ring"]
# SST listens on every interface, so it gets a network of its own. It is fastest if malloc keeps its pages.
ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
KEEPING_PAGES = ["env", f"MALLOC_TRIM_THRESHOLD_={1 << 32}", "MALLOC_MMAP_MAX_=0"]

# By size and way, each round's stall, time to visible and time per frame, in seconds.
Results = dict[str, dict[str, list[list[float]]]]


def ways(version: str, folder: Path) -> dict[str, Command]:
    stream = build("stream.c", folder / "stream", hdf5_flags(version))
    adios = build("stream.c", folder / "adios", ["-DADIOS2", *conda_flags("adios2", "adios2_c")])
    pipe = folder / f"reports-{version}"
    os.mkfifo(pipe)
    reader, bound = [BUILT / "examples/reader", pipe], ["taskset", "-c", min(os.sched_getaffinity(0))]
    return {
        "bare, into new pages": [stream, "file"],
        "bare": [stream, "warm"],
        "control": [stream, "warm"],
        "h5shim, idle": ["env", f"LD_PRELOAD={SHIM}", "H5SHIM_FEED=nobody", stream, "warm"],
        "h5shim": [H5SHIM, "run", "--sink", "stats:stats.jsonl", "--", stream, "warm"],
        "h5shim, waking a live reader": [*reader, stream, "warm"],
        "h5shim, the same on one core": [*reader, *bound, stream, "warm"],
        "h5shim --divert": [*reader, "--divert", stream, "file"],
        "ADIOS2 SST": [*ISOLATED, *KEEPING_PAGES, adios, "sst"],
        "ADIOS2 BP5": [*ISOLATED, adios, "bp5"],
        "HDF5 SWMR": [stream, "swmr"],
        "limit: one memcpy": [stream, "copy"],
        "limit: a shared ring": [stream, "ring"],
    }


def time_way(name: str, command: Command, size: int, frames: int, folder: Path) -> list[float]:
    def once(frames: int, is_paced: int) -> list[float]:
        (folder / "run").mkdir()
        # A virtual machine gives free pages back to its host, and their next use costs three times as much.
        np.ones(size * (frames + 6) * (name in [*PEERS, "bare, into new pages"]), "u1")
        times = [float(word) for word in run([*command, size, frames, is_paced], folder / "run").split()]
        assert name != "h5shim" or (folder / "run/stats.jsonl").read_text().count('"complete":true') == frames
        shutil.rmtree(folder / "run")
        return times

    flat_out = once(frames * (20 if size < 1 << 20 else 1), 0)[2] if name in DELIVERING else 0
    return [*once(frames, 1)[:2], flat_out]


def compare(version: str, folder: Path, rounds: int, only: str) -> Results:
    commands = ways(version, folder)
    results = {
        label: interleave({way: partial(time_way, way, each, *size, folder) for way, each in commands.items()}, rounds)
        for label, size in SIZES.items()
        if only in label
    }
    heading(f"Writer's stall in µs, HDF5 {version}; a + is what is added to the bare file write", "Way", *results)
    for way in commands:
        is_added = way.startswith(("control", "h5shim")) and way not in DELIVERING
        pairs = (zip(size[way], size["bare"], strict=True) for size in results.values())
        stalls = ([1e6 * (own[0] - is_added * bare[0]) for own, bare in each] for each in pairs)
        row(way, *(spread(each, "+,.1f" if is_added else ",.1f") for each in stalls))
    heading(f"Write to visible in µs, HDF5 {version}", "Way", *results)
    for way in DELIVERING:
        row(way, *(spread((1e6 * times[1] for times in size[way]), ",.0f") for size in results.values()))
    heading(f"Throughput in GB/s, HDF5 {version}", "Way", *results)
    for way in DELIVERING:
        row(
            way,
            *(spread((SIZES[label][0] / times[2] / 1e9 for times in results[label][way]), ".2f") for label in results),
        )
    return results


def chart(results: Results, path: Path) -> None:
    """Each time as a multiple of the best peer's."""
    titles = [
        "Stall (h5shim: added to the file write)",
        "Write to visible (--divert)",
        "Time per frame, flat out (--divert)",
    ]
    figure, panels = plt.subplots(1, 3, figsize=(11, 3), sharex=True, sharey=True, layout="constrained")
    for measure, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        for n, size in enumerate(results.values()):
            median = {way: statistics.median(times[measure] for times in runs) for way, runs in size.items()}
            added = (own[0] - bare[0] for own, bare in zip(size["h5shim"], size["bare"], strict=True))
            ours = median["h5shim --divert"] if measure else max(0, statistics.median(added))
            peer = min(PEERS, key=median.__getitem__)
            bars = panel.barh([n - 0.19, n + 0.19], [ours / median[peer], 1], 0.36, color=["#1f6fb2", "#c9ccd1"])
            panel.bar_label(bars, [f"h5shim {ours / median[peer]:.2f}", peer], padding=3, fontsize=8)
        panel.set_title(title, fontsize=10)
        panel.set_yticks(range(len(results)), results)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set(xlim=(0, 1.6), ylim=(len(results) - 0.5, -0.5), xticks=[0, 0.5, 1])
    figure.supxlabel("Time as a fraction of the best peer's; shorter is better", fontsize=10)
    figure.savefig(path, dpi=110)
