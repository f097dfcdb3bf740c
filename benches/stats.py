"""Times the statistics kernel against a plain read (benches/stats.rs) and against NumPy, for every type.

Usage: python benches/stats.py [SIDE...]
"""

import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np


def numpy_stats(values: np.ndarray, case: str) -> tuple[object, ...]:
    """The same figures, by the quickest way that is right for the case."""
    if values.dtype.kind == "c":
        values = np.abs(values)
    if case == "fill":
        values = values[values != 120]
    elif case == "nan":
        values = values[np.isfinite(values)]
    return values.min(), values.max(), values.sum(dtype=np.float64 if values.dtype.kind == "f" else None)


def numpy_speed(dtype: str, case: str, side: int) -> float:
    """In GB/s."""
    rng = np.random.default_rng(1)
    pattern = (rng.random(100_003) * 100).astype(dtype)
    if case != "plain":
        pattern[rng.random(pattern.size) < 0.01] = np.nan if case == "nan" else 120
    values = np.resize(pattern, side**3)
    times = timeit.repeat(lambda: numpy_stats(values, case), number=1, repeat=2 if side > 128 else 20)
    return values.nbytes / min(times) / 1e9


def main() -> None:
    command = ["cargo", "bench", "--quiet", "--bench", "stats", "--", *sys.argv[1:]]
    head, *rows = subprocess.check_output(command, cwd=Path(__file__).parent, text=True).splitlines()
    print(f"{head}  times NumPy")
    for row in rows:
        dtype, case, side, state, speed, _ = row.split()
        like = ("float32", "plain" if case == "quiet" else "nan") if dtype == "alerts" else (dtype, case)
        print(f"{row} {float(speed) / numpy_speed(*like, int(side)):12.1f}" if state == "again" else row, flush=True)


if __name__ == "__main__":
    main()
