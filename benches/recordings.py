"""Times `h5shim report` and `h5shim replay` on real recordings: small, of the usual size, and ten times that.

A report is set against a plain read of the same calls (Python's mcap reader, which only decompresses them), and a
replay against the live run with the same sink.

Usage: python benches/recordings.py [report|replay] [SCALE...]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mcap.reader import make_reader

ROOT = Path(__file__).resolve().parent.parent
H5SHIM = str(ROOT / "target/release/h5shim")
STATS = ["--sink", "stats:/dev/null"]
FRAMES = """
import sys, time, h5py, numpy as np
side, steps = map(int, sys.argv[1:])
values = np.random.default_rng(1).random((side,) * 3, "f4")
with h5py.File("out.h5", "w") as file:
    field = file.create_dataset("u", values.shape, "f4")
    for step in range(steps):
        field[...] = values
"""


def measure(*command: object, folder: Path, runs: int = 1) -> tuple[float, float]:
    """The least seconds and the most MiB of memory of a command."""
    best, peak = float("inf"), folder / "peak"
    for _ in range(runs):
        began = time.perf_counter()
        words = ["/usr/bin/time", "-f", "%M", "-o", str(peak), *map(str, command)]
        subprocess.run(words, cwd=folder, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        best = min(best, time.perf_counter() - began)
    return best, int(peak.read_text()) / 1024


def record(folder: Path, *options_and_job: object) -> tuple[float, Path]:
    """The seconds that recording took, and the recording."""
    path = folder / "run.mcap"
    return measure(H5SHIM, "run", "--force", "--record", path, *options_and_job, folder=folder)[0], path


def plain_read(path: Path) -> float:
    began = time.perf_counter()
    with path.open("rb") as file:
        for _ in make_reader(file, validate_crcs=True).iter_messages(log_time_order=False):
            pass
    return time.perf_counter() - began


def report(folder: Path, serial: Path, scale: float) -> None:
    """The usual sizes are ten million calls on one dataset, and a million on a hundred thousand."""
    for mode, count in [("rows", 5_000_000), ("datasets", 100_000)]:
        path = record(folder, "--", serial, mode, int(count * scale))[1]
        overview = json.loads(subprocess.check_output([H5SHIM, "report", path, "--format=json", "--top=1"]))
        calls, floor, size = overview["total"]["calls"], plain_read(path), path.stat().st_size
        print(f"{calls:,} calls of `serial {mode}`, {size / calls:.1f} bytes each; a plain read {floor:.3f} s")
        for kind in ["text", "json", "html", "hdf5", "perfetto"]:
            runs = 3 if scale <= 1 and kind != "perfetto" else 1
            seconds, memory = measure(H5SHIM, "report", path, "--format", kind, folder=folder, runs=runs)
            print(f"  {kind:9}{seconds:8.3f} s {seconds / floor:6.1f} x the read {memory:6.0f} MiB", flush=True)


def replay(folder: Path, serial: Path, scale: float) -> None:
    jobs: dict[str, list[object]] = {
        "8 MiB frames": [sys.executable, "-c", FRAMES, 128, max(2, int(50 * scale))],
        "1 KiB writes": [serial, "rows", int(200_000 * scale)],
    }
    for name, job in jobs.items():
        live = measure(H5SHIM, "run", *STATS, "--", *job, folder=folder)[0]
        recording, path = record(folder, "--record-data", "--", *job)
        with path.open("rb") as file:
            pairs = {name: value for one in make_reader(file).iter_metadata() for name, value in one.metadata.items()}
        size, length = int(pairs["value_bytes"]), (int(pairs["ended"]) - int(pairs["started"])) / 1e9
        print(
            f"{size / 1e6:,.0f} MB in {name}: live with statistics {live:.3f} s, with --record-data {recording:.3f} s"
        )
        for what, options in [("all", []), ("last 2%", ["--from", f"{0.98 * length:.6f}"])]:
            seconds, memory = measure(
                H5SHIM, "replay", path, *STATS, *options, folder=folder, runs=3 if scale <= 1 else 1
            )
            print(f"  {what:9}{seconds:8.3f} s {seconds / live:6.2f} x live {memory:6.0f} MiB", flush=True)


def main() -> None:
    parts = {"report": report, "replay": replay}
    scales = [float(word) for word in sys.argv[1:] if word not in parts] or [0.01, 1, 10]
    with tempfile.TemporaryDirectory() as name:
        folder, source = Path(name), ROOT / "tests/programs/report/serial.c"
        subprocess.run(["h5cc", "-shlib", "-O2", "-pthread", source, "-o", "serial"], cwd=folder, check=True)
        for part in [word for word in sys.argv[1:] if word in parts] or parts:
            for scale in scales:
                parts[part](folder, folder / "serial", scale)


if __name__ == "__main__":
    main()
