"""Shows two isosurfaces of a 3D field with PyVista while a job runs, and saves the last picture as isosurface.png.

python isosurface.py pressure ./wave 80 0.1
"""

import sys

import numpy as np
import pyvista

import h5shim

field, *command = sys.argv[1:]
plotter = pyvista.Plotter(window_size=[800, 600])
plotter.show(interactive_update=True, auto_close=False)

with h5shim.run(command) as job:
    for number, frame in enumerate(job.watch(field, latest=True)):
        # VTK's first axis is the fastest, and NumPy's last one is.
        z, y, x = (axis.coordinates(length) for axis, length in zip(frame.axes, frame.array.shape, strict=True))
        grid = pyvista.RectilinearGrid(x, y, z)
        grid[field] = frame.physical().ravel()
        level = float(np.nanmax(abs(grid[field]))) / 4
        for value, colour in (level, "firebrick"), (-level, "steelblue"):
            if (surface := grid.contour([value])).n_points:
                plotter.add_mesh(surface, color=colour, smooth_shading=True, name=colour, reset_camera=False)
            else:
                plotter.remove_actor(colour)
        plotter.add_text(f"{field} = ±{level:.3g}, step {frame.step}", font_size=12, name="title")
        if number == 0:
            plotter.add_mesh(grid.outline(), color="grey")
            plotter.view_isometric()
        plotter.update()

plotter.screenshot("isosurface.png")
