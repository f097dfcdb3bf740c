"""The scripts in examples/python, on the example simulation."""

import h5py
import numpy as np
import pytest
from builds import build
from harness import PYTHON, ROOT, call
from PIL import Image

ENVIRONMENT = {"PYTHONPATH": ROOT / "python", "MPLBACKEND": "agg", "PYVISTA_OFF_SCREEN": "true"}


def run_example(name, folder):
    """What it printed, and its picture."""
    command = [PYTHON, ROOT / f"examples/python/{name}.py", "pressure", build(ROOT / "examples/wave.c"), 30]
    said = call(*command, cwd=folder, env=ENVIRONMENT, timeout=300).stdout
    return said, np.asarray(Image.open(folder / f"{name}.png").convert("RGB"), int)


@pytest.mark.parametrize("name", ["live_plot", "isosurface"])
def test_crests_are_red_and_troughs_blue(tmp_path, name):
    _, picture = run_example(name, tmp_path)
    # The colour bar is in the right quarter.
    redness = (picture[..., 0] - picture[..., 2])[:, : picture.shape[1] * 3 // 4]
    assert (redness > 40).mean() > 0.005 and (redness < -40).mean() > 0.005


def test_yt_finds_the_peak_that_the_file_has(tmp_path):
    said, picture = run_example("yt_slice", tmp_path)
    with h5py.File(tmp_path / "wave.h5") as file:
        values = file["pressure"][29]
    place = (np.array(np.unravel_index(values.argmax(), values.shape))[::-1] * 0.01).round(6)
    assert f"step 29: {values.max():.6g} Pa at {place}" in said and len(np.unique(picture[..., 1])) > 100
