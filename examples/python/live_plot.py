"""Shows the middle plane of a field while a job runs, and saves the last picture as live_plot.png.

python live_plot.py pressure ./wave 80 0.1
"""

import sys

import matplotlib.pyplot as plt

import h5shim

field, *command = sys.argv[1:]
figure, panel = plt.subplots(layout="constrained")
mesh = None

with h5shim.run(command) as job:
    # Drawing is slower than most jobs, so only the newest frame is taken.
    for frame in job.watch(field, latest=True):
        plane = frame.to_xarray()
        while plane.ndim > 2:
            plane = plane[len(plane) // 2]
        if mesh is None:
            mesh = plane.plot(ax=panel, cmap="RdBu_r")
            panel.set_aspect("equal")
        largest = float(abs(plane).max()) or 1.0
        mesh.set(array=plane.values, clim=(-largest, largest))
        panel.set_title(f"{frame.field}, step {frame.step}")
        plt.pause(0.01)

figure.savefig("live_plot.png")
