"""Creates the conda-forge environments that the tests and benchmarks use, under the folder given."""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

ENVIRONMENTS = {
    "hdf5-1.8": ["hdf5 1.8.*"],
    "hdf5-1.12": ["hdf5 1.12.* nompi*"],
    "hdf5-1.14": ["hdf5 1.14.* nompi*"],
    "hdf5-2": ["hdf5 2.* nompi*"],
    "hdf5-1.14-mpi": ["hdf5 1.14.* mpi_mpich*", "pymeep * mpi_mpich*"],
    "hdf5-2-mpi": ["hdf5 2.* mpi_mpich*"],
    "gfortran": ["gfortran"],
    "warpx": ["warpx"],
    "adios2": ["adios2 * nompi*", "numpy", "h5py"],
}


async def create(prefix: Path, specs: list[str]) -> None:
    """Installs `specs` in `prefix`, unless an earlier run did."""
    stamp = prefix / "specs.txt"
    wanted = "\n".join(specs)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"installing {prefix.name} from conda-forge", flush=True)
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)
    stamp.write_text(wanted)


async def main(root: Path) -> None:
    """Creates every environment."""
    for name, specs in ENVIRONMENTS.items():
        await create(root / name, specs)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
