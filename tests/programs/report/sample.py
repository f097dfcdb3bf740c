"""Writes something of everything that a recording can hold, a step each PAUSE seconds."""

import sys
import time

import h5py
import numpy as np

pause = float(sys.argv[1])
cells = np.arange(24.0).reshape(2, 3, 4) % 7
with h5py.File("sample.h5", "w") as file:
    file.attrs.update(title="näme", large=np.uint64(2**64 - 1), small=np.int64(-(2**63)), draft=1)
    h5py.h5a.rename(file.id, b"draft", b"edition")
    x = file.create_dataset("x", data=[0.5, 1.0, 2.0, 4.0])
    x.attrs["units"] = "m"
    x.make_scale("x")
    file["words"] = ["no", "numbers"]
    file["first/u"] = cells
    times = file.create_dataset("time", (0,), "f8", maxshape=(None,))
    packed = file.create_dataset("packed", (0, 3, 4), "i2", maxshape=(None, 3, 4))
    packed.attrs.update(_FillValue=np.int16(3), scale_factor=0.5, add_offset=10.0)
    packed.dims[2].attach_scale(x)
    rewritten = file.create_dataset("state/rewritten", (2, 3, 4), "f4")
    grown = file.create_dataset("grown", (0, 20), "f8", maxshape=(None, 20))
    for step in range(5):
        time.sleep(pause)
        times.resize((step + 1,))
        times[step] = 0.25 * step
        packed.resize(step + 1, axis=0)
        packed[step] = cells[0] + step
        rewritten[0] = cells[0] * step
        rewritten[1] = cells[1] * step
        file["state"].attrs["time"] = 100.0 + step
        grown.resize(2 * step + 2, axis=0)
        grown[-2:] = np.full((2, 20), step + 0.5)
        group = file.create_group(f"step{step:03}")
        group["u"] = np.where(cells == 6, np.nan if step == 4 else 6, cells + step)
        group.create_dataset("holes", (4, 6), "f8", fillvalue=-1)[::2, 1::2] = step
        group["pairs"] = np.array([[(step, 1j), (2, 3 + 4j)]], [("a", "u1"), ("b", "c8")])
        group["excluded"] = cells
        group.attrs["time"] = 1.5 * step
