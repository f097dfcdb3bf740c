"""`wheels.py NAME SCALE`: the workloads in Python. Prints as workloads.c does."""

import sys
import time

import numpy as np


def h5py_assignments(count: int) -> tuple[float, int]:
    import h5py  # type: ignore[import-untyped]

    values = np.arange(128.0)
    with h5py.File("out.h5", "w") as file:
        start = time.perf_counter()
        for n in range(count):
            file[f"d{n}"] = values
        return time.perf_counter() - start, count * values.nbytes


def netcdf_records(count: int) -> tuple[float, int]:
    import netCDF4

    # Equal values in a file that is made again would be no new frames.
    values = np.random.default_rng().random((16, 32, 32), "f4")
    with netCDF4.Dataset("out.h5", "w") as file:
        for name, length in zip("tzyx", [None, *values.shape], strict=True):
            file.createDimension(name, length)
        variable = file.createVariable("u", "f4", tuple("tzyx"))
        start = time.perf_counter()
        for n in range(count):
            variable[n] = values
        return time.perf_counter() - start, count * values.nbytes


runs = [globals()[sys.argv[1]](500 * int(sys.argv[2])) for _ in range(3)]
print(min(seconds for seconds, _ in runs), sum(size for _, size in runs))
