"""The live view in Chromium against a running Meep, compared with the files that Meep wrote."""

import h5py
import numpy as np
import pytest
from harness import until
from PIL import Image, ImageFilter
from playwright.sync_api import expect
from viewing import choose, chromium, image_box, opened, pixels, point_at, shows, viewed

# Nothing in it is symmetric. After each output it waits for a word on stdin.
SPHERE = (1.1, -0.7, 0.4)
CONTROL = f"""
(set! geometry-lattice (make lattice (size 4 3 2.5)))
(set! geometry (list (make sphere (center {" ".join(map(str, SPHERE))}) (radius 0.45)
                                  (material (make dielectric (epsilon 6))))))
(set! sources (list (make source (src (make continuous-src (frequency 0.6))) (component Ez) (center -1 0.4 -0.3))))
(set! eps-averaging? false)
(set! resolution 6)
(run-until 100 (at-beginning output-epsilon) (at-every 2 output-efield-z output-hfield (lambda () (read))))
"""


@pytest.fixture(scope="module")
def meep(tmp_path_factory):
    """The page, the view, and a function that reads a step of a field from its file."""
    folder = tmp_path_factory.mktemp("meep")
    (folder / "s.ctl").write_text(CONTROL)

    def read(field, step=0):
        with h5py.File(sorted(folder.glob(f"s-{field[0] if field[0] == 'h' else field}-*.h5"))[step]) as file:
            return file[field][...]

    with viewed(folder, command=["meep", "s.ctl"]) as view, chromium() as browser:
        view.send("go go")
        view.frame("hz", 2)
        with opened(browser, view.address, 1500, 950) as page:
            yield page, view, read


def test_the_picture_changes_as_steps_arrive(meep):
    page, view, read = meep
    choose(page, field="ez", map="viridis", scale="linear", range="full", view="xy")
    first = view.frame("ez")["step"]
    for step in range(first, first + 3):
        if step > first:
            view.send("go")
            view.frame("hz", step)
        expect(page.locator("#step")).to_contain_text(f"Step {step} · t = {2 * step + 2}")
        now, before = read("ez", step), read("ez", step - 1)
        until(lambda now=now: shows(page, "#xy", now[:, :, 7], now.min(), now.max()))
        assert not shows(page, "#xy", before[:, :, 7], before.min(), before.max())
    expect(page.locator(".row .name")).to_have_text(["ez", "hx", "hy", "hz", "eps"])
    expect(page.locator(".row").first).to_contain_text(f"24 × 18 × 15 · float64step {step}")


def test_no_slice_is_transposed_or_mirrored(meep):
    page, _, read = meep
    ez = read("ez", 1)
    choose(page, field="ez", step=1, map="viridis", scale="linear", range="full", at="7,11,5")
    for pane, values in {"#xy": ez[:, :, 5], "#xz": ez[:, 11, :], "#yz": ez[7]}.items():
        until(lambda pane=pane, values=values: shows(page, pane, values, ez.min(), ez.max()))
        for wrong in values[::-1], values[:, ::-1], values.T:
            assert not shows(page, pane, wrong, ez.min(), ez.max())
        _, _, width, height = image_box(pixels(page, pane))
        assert width / height == pytest.approx(values.shape[0] / values.shape[1], rel=0.01)


@pytest.mark.parametrize("render", ["volume", "surface"])
def test_the_3d_view_is_not_transposed_or_mirrored(meep, render):
    page, _, _ = meep
    x, y, z = SPHERE

    def sphere_lies_towards(right, up):
        # Eroding leaves the sphere and takes away the lines and the text.
        alpha = Image.fromarray(pixels(page, "#volume")[..., 3]).filter(ImageFilter.MinFilter(7))
        rows, columns = np.nonzero(np.asarray(alpha) > 128)
        seen = len(rows) and complex(columns.mean() - alpha.width / 2, alpha.height / 2 - rows.mean())
        return abs(seen) > 10 and abs(np.angle(seen / complex(right, up))) < 0.15

    for orbit, (right, up) in {"0,0,1": (x, z), "90,0,1": (y, z), "0,90,1": (x, y)}.items():
        choose(page, field="eps", render=render, orbit=orbit)
        until(lambda right=right, up=up: sphere_lies_towards(right, up))


def test_the_probe_equals_the_file(meep):
    page, _, read = meep
    hx, hy, hz = (read(name, 2) for name in ("hx", "hy", "hz"))
    choose(page, field="hy", step=2, map="viridis", scale="linear", range="full", at="7,11,5")
    until(lambda: shows(page, "#xz", hy[:, 11, :], hy.min(), hy.max()))
    for i, k in np.random.default_rng(1).integers(0, (24, 15), (5, 2)):
        point_at(page, "#xz", (24, 15), (i, k))
        expect(page.locator("#probe-where")).to_have_text(f"[{i}, 11, {k}]")
        assert float(page.text_content("#probe-value")) == hy[i, 11, k]

    page.mouse.down()
    page.mouse.up()
    until(lambda: shows(page, "#yz", hy[i], hy.min(), hy.max()) and shows(page, "#xy", hy[..., k], hy.min(), hy.max()))

    page.select_option("#component", "family")
    expect(page.locator("#probe-stored")).to_contain_text("stored as")
    assert float(page.text_content("#probe-value")) == pytest.approx(np.sqrt(hx**2 + hy**2 + hz**2)[i, 11, k], 1e-14)
