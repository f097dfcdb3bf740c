"""The builds of HDF5 that the tests use, and compiling the test programs against them."""

import functools
import os
import shlex
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pytest
from harness import BUILT, CONDA, PROGRAMS, ROOT, call

DEBIAN = Path("/usr/lib/x86_64-linux-gnu/hdf5")
COMPILERS = {".c": "gcc", ".cpp": "g++", ".f90": "gfortran"}
# Open MPI refuses root and more ranks than cores unless told.
OPEN_MPI = ("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")


@dataclass(frozen=True)
class Hdf5:
    name: str
    version: tuple
    include: Path
    lib: Path
    mpiexec: tuple = ()

    def __str__(self):
        return self.name

    @property
    def library(self):
        return (self.lib / "libhdf5.so").resolve()

    def flags(self):
        flags = [f"-I{self.include}", f"-L{self.lib}", f"-Wl,-rpath,{self.lib}", "-lhdf5_hl", "-lhdf5"]
        if self.mpiexec == OPEN_MPI:
            return flags + shlex.split(call("pkg-config", "--cflags", "--libs", "ompi-c").stdout)
        return flags + ["-lmpi"] * bool(self.mpiexec)


def from_conda(name, version):
    prefix = CONDA / f"hdf5-{name}"
    return Hdf5(name, version, prefix / "include", prefix / "lib", (prefix / "bin/mpiexec",) * name.endswith("mpi"))


V1_8 = from_conda("1.8", (1, 8))
V1_10 = Hdf5("1.10", (1, 10), Path("/usr/include/hdf5/serial"), DEBIAN / "serial")
V1_10_MPI = Hdf5("1.10-mpi", (1, 10), Path("/usr/include/hdf5/openmpi"), DEBIAN / "openmpi", OPEN_MPI)
V1_14_MPI = from_conda("1.14-mpi", (1, 14))
V2 = from_conda("2", (2,))
SERIAL = [V1_8, V1_10, from_conda("1.12", (1, 12)), from_conda("1.14", (1, 14)), V2]
PARALLEL = [V1_10_MPI, V1_14_MPI, from_conda("2-mpi", (2,))]
ALL = SERIAL + PARALLEL


def each(builds):
    return pytest.mark.parametrize("hdf5", builds, ids=str)


@functools.cache
def build(source, hdf5=V1_10, *flags):
    """Compiles a test program, or with -shared a library. With `hdf5=None` it is linked to none."""
    source = PROGRAMS / source
    folder = BUILT / "programs" / os.environ.get("PYTEST_XDIST_WORKER", "main")
    folder.mkdir(parents=True, exist_ok=True)
    output = folder / f"{source.stem}-{build.cache_info().misses}{'.so' * ('-shared' in flags)}"
    libraries = [*(hdf5.flags() if hdf5 else []), "-lm", "-ldl", "-pthread"]
    options = ["-O1", "-g", "-Wall", "-fPIC" if "-shared" in flags else "-pipe", f"-I{ROOT / 'include'}"]
    # Only the gfortran that built HDF5 2 reads its modules.
    is_newer = source.suffix == ".f90" and hdf5.version >= (2,)
    call(
        CONDA / "gfortran/bin/gfortran" if is_newer else COMPILERS[source.suffix],
        *options,
        source,
        "-o",
        output,
        *flags,
        *libraries,
        cwd=folder,
    )
    return output


def random_commands(folder, count, steps, hdf5=V1_10):
    """Commands for `random.c`, leaving out the seeds on which HDF5 fails by itself."""
    commands = ([build("random.c", hdf5), seed, steps] for seed in range(2 * count))
    sound = list(islice((each for each in commands if call(*each, cwd=folder, status=None).returncode == 0), count))
    assert len(sound) == count
    return sound


@functools.cache
def faulty_shim():
    """The shim as `scripts/test` builds it with the feature `faults`, which obeys H5SHIM_FAULT."""
    shim = ROOT / "target/faults/release/libh5shim.so"
    assert shim.exists(), "run scripts/test"
    return shim
