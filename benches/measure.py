"""What the benchmarks share: building their programs, interleaving runs, and showing medians with their spread."""

import random
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent
BUILT = ROOT / "target/release"
H5SHIM, SHIM = BUILT / "h5shim", BUILT / "libh5shim.so"
PROGRAMS = ROOT / "benches/programs"
CONDA = Path(sys.prefix).parent / "conda"

Command = Sequence[object]
Result = TypeVar("Result")


def run(command: Command, folder: Path) -> str:
    """Runs a command, which must succeed, and gives its stdout."""
    done = subprocess.run([str(word) for word in command], cwd=folder, capture_output=True, text=True, timeout=600)
    if done.returncode:
        sys.exit(f"{shlex.join(done.args)} failed:\n{done.stderr}")
    return done.stdout


def conda_flags(name: str, library: str) -> list[str]:
    prefix = CONDA / name
    return [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", f"-l{library}"]


def hdf5_flags(version: str) -> list[str]:
    """For `2`, or for Debian's `1.10` and `mpi`."""
    if version == "2":
        return conda_flags("hdf5-2", "hdf5")
    packages = ["hdf5-openmpi", "ompi-c"] if version == "mpi" else ["hdf5-serial"]
    return run(["pkg-config", "--cflags", "--libs", *packages], ROOT).split()


def build(source: str, output: Path, flags: Command) -> Path:
    compiler = "gfortran" if source.endswith(".f90") else "gcc"
    run([compiler, "-Ofast", "-march=native", PROGRAMS / source, "-o", output, *flags, "-lm"], output.parent)
    return output


def interleave(variants: Mapping[str, Callable[[], Result]], rounds: int) -> dict[str, list[Result]]:
    """Runs each variant once a round, in a new order each time."""
    results: dict[str, list[Result]] = {name: [] for name in variants}
    for _ in range(rounds):
        for name in random.sample(list(variants), len(variants)):
            results[name].append(variants[name]())
    return results


def spread(values: Iterable[float], form: str) -> str:
    """The median, and half the distance between the quartiles."""
    low, median, high = statistics.quantiles(values, method="inclusive")
    return f"{median:{form}} ±{(high - low) / 2:{form.lstrip('+')}}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
