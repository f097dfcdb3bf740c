"""The png and movie sinks, read back with Pillow."""

import h5py
import numpy as np
import pytest
from harness import CASES, H5SHIM, call, script
from matplotlib import colormaps
from PIL import Image, ImageSequence

# Where the first image starts, and the first colour of the colour map in a picture's palette.
CORNER = 84
FIRST_LEVEL = 37
MAGENTA, CYAN, GREY = (255, 0, 255), (0, 255, 255), (160, 160, 160)


def draw(folder, source, *options, sink="png"):
    return call(H5SHIM, "run", "--sink", f"{sink}:out", *options, "--", *script(source), cwd=folder)


def panels(picture):
    """The palette indices inside each outline that starts at the top of a figure. The colour bar comes last."""
    pixels = np.array(picture)
    inside = np.flatnonzero(np.diff((pixels[CORNER] >= 32).astype(int))) + 1
    for left, right in inside.reshape(-1, 2):
        yield pixels[CORNER : CORNER + np.argmax(pixels[CORNER:, left] == 15), left:right]


def cells(panel, shape):
    """The pixel in the middle of each cell, with row 0 at the bottom."""
    rows, columns = (((np.arange(n) + 0.5) * size / n).astype(int) for n, size in zip(shape, panel.shape, strict=True))
    return panel[::-1][np.ix_(rows, columns)]


def scale(picture):
    return tuple(float(end) for end in picture.text["Range"].split(":"))


def assert_shows(panel, values, low, high):
    fractions = (cells(panel, values.shape) - FIRST_LEVEL + 0.5) / (256 - FIRST_LEVEL)
    np.testing.assert_allclose(fractions, np.clip((values - low) / (high - low), 0, 1), atol=0.003)


def colours(picture):
    return np.array(picture.getpalette()).reshape(-1, 3)


def test_meep_gets_three_true_mid_planes_on_a_symmetric_scale(tmp_path):
    sinks = ["--sink", "png:out", "--sink", "movie:movies"]
    call(H5SHIM, "run", *sinks, "--", "meep", CASES / "meep/sphere.ctl", cwd=tmp_path)
    with h5py.File(next(tmp_path.glob("*ez.h5"))) as file:
        ez = file["ez"][..., 5]
    album = tmp_path / "out/ez"
    assert {path.name for path in album.iterdir()} == {f"{n:06}.png" for n in range(6)} | {"latest.png", "history.png"}
    assert (album / "latest.png").read_bytes() == (album / "000005.png").read_bytes()
    picture = Image.open(album / "latest.png")
    planes = [ez[16], ez[:, 12], ez[:, :, 10]]
    size = max(np.abs(plane).max() for plane in planes)
    assert scale(picture) == (-size, size)
    assert picture.text["Title"].startswith("ez   step 5")
    *images, _bar = panels(picture)
    for image, plane in zip(images, planes, strict=True):
        assert image.shape == (plane.shape[0] * 12, plane.shape[1] * 12)
        assert_shows(image, plane, -size, size)
    assert Image.open(tmp_path / "movies/hx.gif").n_frames == 6


def test_cells_without_a_value_are_marked(tmp_path):
    draw(
        tmp_path,
        """
with h5py.File("a.h5", "w") as file:
    data = file.create_dataset("a", (4, 6), "f4")
    data.attrs["_FillValue"] = np.float32(-9)
    data[:3] = [[np.nan, np.inf, -9, 1, 2, 3]] * 3
""",
    )
    picture = Image.open(tmp_path / "out/a/latest.png")
    assert picture.text["Warning"] == "partial, 3 NaN, 3 infinite"
    assert scale(picture) == (1, 3)
    pixels = np.array(picture.convert("RGB"))[CORNER : CORNER + 384, CORNER : CORNER + 576]
    assert [tuple(pixel) for pixel in pixels[-48, 48:288:96]] == [MAGENTA, CYAN, GREY]
    assert {tuple(pixel) for pixel in pixels[:96].reshape(-1, 3)} == {(0, 0, 0), (255, 255, 255)}


def test_geometry_decides_shape_and_direction(tmp_path):
    draw(
        tmp_path,
        """
import netCDF4
with netCDF4.Dataset("a.nc", "w") as file:
    for name, positions in [("x", np.arange(8) * 4.0), ("y", -np.arange(16.0))]:
        file.createDimension(name, len(positions))
        file.createVariable(name, "f8", name)[:] = positions
    file.createVariable("a", "f8", ("x", "y"))[:] = np.arange(128).reshape(8, 16)
""",
    )
    image, _bar = panels(Image.open(tmp_path / "out/a/latest.png"))
    assert image.shape[1] == 2 * image.shape[0]
    assert_shows(image, np.arange(128).reshape(8, 16).T[::-1], 0, 127)


VOLUME = np.random.default_rng(1).random((6, 8, 10)) + 0.01
WRITE_VOLUME = "h5py.File('a.h5', 'w')['a'] = np.random.default_rng(1).random((6, 8, 10)) + 0.01"


def test_slice_range_and_colour_map(tmp_path):
    draw(tmp_path, WRITE_VOLUME, "--slice", "0=-1,2=25%", "--range", "-0.5:0.75", "--colormap", "magma_r")
    picture = Image.open(tmp_path / "out/a/latest.png")
    first, second, _bar = panels(picture)
    assert_shows(first, VOLUME[-1], -0.5, 0.75)
    assert_shows(second, VOLUME[:, :, 2], -0.5, 0.75)
    expected = colormaps["magma_r"](np.linspace(0, 1, 256 - FIRST_LEVEL), bytes=True)[:, :3]
    np.testing.assert_allclose(colours(picture)[FIRST_LEVEL:], expected, atol=4)


def test_log_scale(tmp_path):
    draw(tmp_path, WRITE_VOLUME, "--slice", "1=3", "--log")
    logs = np.log(VOLUME[:, 3])
    assert_shows(next(panels(Image.open(tmp_path / "out/a/latest.png"))), logs, logs.min(), logs.max())


def test_a_slice_that_is_not_there_is_reported(tmp_path):
    done = draw(tmp_path, WRITE_VOLUME, "--slice", "0=6")
    assert "--slice 0=6 is left out for a" in done.stderr
    assert Image.open(tmp_path / "out/a/latest.png").text["Warning"] == "no slice 0=6"


def test_a_long_line_keeps_its_spike(tmp_path):
    draw(tmp_path, "a = np.zeros(200_000); a[150_001] = 5; h5py.File('a.h5', 'w')['a'] = a")
    picture = Image.open(tmp_path / "out/a/latest.png")
    is_ink = np.isin(np.array(picture)[CORNER + 20], range(25, 32))
    assert scale(picture) == (0, 5)
    assert np.flatnonzero(is_ink).mean() == pytest.approx(132 + 0.75 * 720, abs=2)


GROWING = """
with h5py.File("a.h5", "w") as file:
    data = file.create_dataset("a", (0, 4, 6), "f8", maxshape=(None, 4, 6))
    for step in range(%d):
        data.resize(step + 1, 0)
        data[step] = (step + 1) * np.linspace(-1, 0.5, 24).reshape(4, 6)
"""


def test_every_and_history(tmp_path):
    draw(tmp_path, GROWING % 8, "--every", "3")
    assert sorted(path.stem for path in (tmp_path / "out/a").glob("0*")) == ["000000", "000003", "000006"]
    assert scale(Image.open(tmp_path / "out/a/history.png")) == (-7, 3.5)


def test_a_movie_has_one_scale(tmp_path):
    draw(tmp_path, GROWING % 5, sink="movie")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.gif"]
    movie = Image.open(tmp_path / "out/a.gif")
    levels, bar = colours(movie)[FIRST_LEVEL:], np.array(movie.convert("RGB"))[CORNER:, -140:]
    assert movie.n_frames == 5
    for step, frame in enumerate(ImageSequence.Iterator(movie)):
        pixels = np.array(frame.convert("RGB"))
        fractions = ((step + 1) * np.linspace(-1, 0.5, 24).reshape(4, 6) + 5) / 10
        expected = levels[(fractions * len(levels)).astype(int)]
        np.testing.assert_allclose(cells(pixels[CORNER:372, CORNER:516, 0], (4, 6)), expected[..., 0], atol=4)
        assert (pixels[CORNER:, -140:] == bar).all()


def test_a_long_movie_is_thinned_and_ends_with_the_last_step(tmp_path):
    source = "file = h5py.File('a.h5', 'w')\nfor step in range(%s): file[f'step{step}/a'] = float(step)"
    draw(tmp_path, source % 1204, sink="movie")
    movie = Image.open(tmp_path / "out/a.gif")
    assert movie.n_frames == 603
    movie.seek(602)
    (tmp_path / "png").mkdir()
    draw(tmp_path / "png", source % 1204, "--every", "1203")
    last = Image.open(tmp_path / "png/out/a/001203.png")
    assert (np.array(movie.convert("RGB"))[:120] == np.array(last.convert("RGB"))[:120]).all()
