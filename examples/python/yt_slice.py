"""Hands each live frame of a 3D field to yt, which finds its peak and saves a slice through it as yt_slice.png.

python yt_slice.py pressure ./wave 40
"""

import sys

import numpy as np
import yt

import h5shim

field, *command = sys.argv[1:]
yt.set_log_level("error")

with h5shim.run(command) as job:
    for frame in job.watch(field, latest=True):
        # yt's axes are x, y, z, and its box reaches to the outer edges of the cells.
        values, axes = frame.physical().T, frame.axes[::-1]
        box = np.array([axis.coordinates(length)[[0, -1]] for axis, length in zip(axes, values.shape, strict=True)])
        box += np.outer([axis.spacing or 1 for axis in axes], [-0.5, 0.5])
        data = {field: (values, frame.units or "dimensionless")}
        snapshot = yt.load_uniform_grid(
            data, values.shape, axes[0].units or "m", box, sim_time=frame.time or 0, periodicity=(False,) * 3
        )
        peak, place = snapshot.find_max(("stream", field))
        print(f"step {frame.step}: {peak:.6g} at {place.d.round(6)}")
        centre = [*snapshot.domain_center.d[:2], place.d[2]]
        plot = yt.SlicePlot(snapshot, "z", ("stream", field), center=centre, origin="native")
        plot.set_log(("stream", field), False).save("yt_slice.png")
