"""Times delivery to NumPy, from the start of a write to the array, beside ADIOS2's Python reader over SST."""

import argparse
import shutil
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measure import (
    CONDA,
    H5SHIM,
    PROGRAMS,
    ROOT,
    Command,
    build,
    conda_flags,
    hdf5_flags,
    heading,
    interleave,
    row,
    run,
    spread,
)
from streaming import ISOLATED, KEEPING_PAGES

# The bytes of a frame, and the frames of a run. Its first third is not counted, and uses each buffer once.
SIZES = {"32 KiB": (32 << 10, 300), "2 MiB": (2 << 20, 150), "128 MiB": (128 << 20, 9)}
PEER, FILE = "ADIOS2 SST", "the program's own file write"


def ways(folder: Path, touches: int) -> dict[str, Command]:
    stream = [build("stream.c", folder / "stream", hdf5_flags("1.10")), "file"]
    adios = [build("stream.c", folder / "adios", ["-DADIOS2", *conda_flags("adios2", "adios2_c")]), "sst"]
    reader = PROGRAMS / "to_numpy.py"
    python = ["env", f"PYTHONPATH={ROOT / 'python'}", sys.executable, reader]
    launcher = [H5SHIM, "run", "--", "sh", "-c", 'read go && exec "$@"', "-"]
    return {
        PEER: [*ISOLATED, *KEEPING_PAGES, CONDA / "adios2/bin/python", reader, "sst", touches, *adios],
        "h5shim.run, diverted": [*python, "divert", touches, *stream],
        FILE: stream,
        "h5shim.run, after the file write": [*python, "run", touches, *stream],
        "h5shim.watch on another's hub, after the file write": [*python, "watch", touches, *launcher, *stream],
    }


def time_way(command: Command, size: int, frames: int, folder: Path) -> float:
    """The median delay in µs. The writer checks each frame's sum."""
    (folder / "run").mkdir()
    # As in streaming.py, free pages must be quick to use.
    np.ones(size * (frames + 6), "u1")
    delay = float(run([*command, size, frames, 1], folder / "run").split()[1])
    shutil.rmtree(folder / "run")
    return 1e6 * delay


def compare(folder: Path, rounds: int, only: str, touches: int) -> None:
    commands = ways(folder, touches)
    results = {
        label: interleave({way: partial(time_way, each, *size, folder) for way, each in commands.items()}, rounds)
        for label, size in SIZES.items()
        if only in label
    }
    heading(f"Write to {'summed ' * touches}array in µs, and how many times as fast as SST", "Way", *results)
    for way in commands:
        cells = []
        for size in results.values():
            own = [time - ("after" in way) * file for time, file in zip(size[way], size[FILE], strict=True)]
            # A difference that the noise of the file write could cancel gives no ratio.
            has_ratio = "h5shim" in way and statistics.quantiles(own, method="inclusive")[0] > 0
            ratio = statistics.median(size[PEER]) / statistics.median(own)
            cells.append(spread(own, "+,.0f" if "after" in way else ",.0f") + f" ({ratio:.1f}×)" * has_ratio)
        row(way, *cells)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", default="", metavar="TEXT", help="only frame sizes with this in their name")
parser.add_argument("--rounds", type=int, default=7, help="how often each way runs (at least 2)")
parser.add_argument("--sum", action="store_true", help="stop the clock only when NumPy has read every byte")
parser.add_argument("--folder", default="/dev/shm", help="where the files go; it needs 2 GiB (default: %(default)s)")
options = parser.parse_args()
with tempfile.TemporaryDirectory(dir=options.folder) as name:
    compare(Path(name), options.rounds, options.only, int(options.sum))
