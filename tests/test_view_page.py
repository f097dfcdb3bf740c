"""The live view's page in Chromium, against an h5py writer."""

import itertools
import re
import signal

import numpy as np
import pytest
from harness import script, until
from PIL import Image
from playwright.sync_api import expect
from viewing import choose, chromium, image_box, in_terminal, opened, pixels, point_at, shows, viewed

RAMP = np.arange(48.0).reshape(6, 8) ** 1.5


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def job(browser, tmp_path, request):
    with viewed(tmp_path, *getattr(request, "param", ())) as view, opened(browser, view.address) as page:
        view.do("ramp = np.arange(48.0).reshape(6, 8) ** 1.5")
        yield view, page


def range_of(page):
    return [float(page.input_value(end).replace("−", "-")) for end in ("#low", "#high")]


def test_the_list_grows_and_the_largest_3d_field_opens(job):
    view, page = job
    expect(page.locator("#empty")).to_contain_text("Waiting for the first frame")
    view.do("f['line'] = np.arange(5000.0)")
    expect(page.locator("#name")).to_have_text("line")
    expect(page.locator("#line")).to_be_visible()
    view.do("f['small'] = np.ones((5, 5, 5)); f['big'] = np.ones((6, 7, 8), 'i2'); f['flat'] = np.ones((99, 99))")
    expect(page.locator(".row .name")).to_have_text(["small", "big", "flat", "line"])
    expect(page.locator("#name")).to_have_text("big")
    expect(page.locator(".row").nth(1)).to_contain_text("6 × 7 × 8 · int16written once")
    page.fill("#filter", "LA")
    expect(page.locator(".row .name")).to_have_text(["flat"])
    choose(page, field="absent")
    expect(page.locator("#empty")).to_contain_text("Nothing named “absent”")


def test_names_stay_text(job):
    view, page = job
    name = '<img src=x onerror=alert(1)> &amp; "#%+?'
    view.do(f"f[{name!r}] = ramp; f['other'] = ramp; f['other'].attrs['units'] = '<b>m'")
    page.locator(".row").nth(1).click()
    expect(page.locator("#probe-value")).to_contain_text("<b>m")
    page.locator(".row").first.click()
    until(lambda: "img" in page.evaluate("location.hash"))
    page.reload()
    expect(page.locator("#name")).to_have_text(name)
    assert page.locator("img[src=x], b").count() == 0


def test_pausing_scrubbing_and_the_address(job):
    view, page = job
    view.do("d = f.create_dataset('u', (6, 8), 'f8')\nfor n in range(5): d[...] = np.roll(ramp, n, 1)")
    expect(page.locator("#step")).to_have_text("Step 4")
    page.keyboard.press("Space")
    expect(page.locator("#labels")).to_have_text("paused")
    view.do("for n in range(5, 9): d[...] = np.roll(ramp, n, 1)")
    expect(page.locator("#kept")).to_have_text("9 steps")
    expect(page.locator("#step")).to_have_text("Step 4")
    page.keyboard.press("ArrowLeft")
    until(lambda: shows(page, "#xy", np.roll(RAMP, 3, 1).T, 0, RAMP.max()))
    page.locator("#timeline").click(position={"x": 60, "y": 30})
    page.keyboard.press("ArrowRight")
    page.keyboard.press("d")
    expect(page.locator("#step")).to_have_text("Step 1")
    until(lambda: "theme=dark" in page.evaluate("location.hash"))
    page.reload()
    until(lambda: shows(page, "#xy", np.roll(RAMP, 1, 1).T, 0, RAMP.max()))
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.click("#follow")
    expect(page.locator("#step")).to_have_text("Step 8")


def test_a_link_holds_though_the_page_saves_its_address_just_then(job):
    view, page = job
    view.do("f['a'] = ramp; f['b'] = ramp")
    expect(page.locator("#name")).to_have_text("a")
    page.evaluate("() => { location.hash = 'field=b'; history.replaceState(null, '', '#field=a') }")
    expect(page.locator("#name")).to_have_text("b")
    until(lambda: page.evaluate("location.hash") == "#field=b")


def test_scales(job):
    view, page = job
    view.do("d = f.create_dataset('u', data=ramp + 1)")
    values = RAMP.T + 1
    choose(page, map="viridis")
    until(lambda: shows(page, "#xy", values, 1, values.max()))
    page.click("[data-scale=symmetric]")
    until(lambda: shows(page, "#xy", values, -values.max(), values.max()))
    page.click("[data-scale=log]")
    until(lambda: shows(page, "#xy", np.log(values), 0, np.log(values.max())))
    page.click("[data-scale=linear]")
    until(lambda: shows(page, "#xy", values, 1, values.max()))
    page.click("[data-range=locked]")
    view.do("d[...] = ramp / 2")
    until(lambda: shows(page, "#xy", RAMP.T / 2, 1, values.max()))
    page.fill("#high", "100")
    page.press("#high", "Enter")
    until(lambda: shows(page, "#xy", RAMP.T / 2, 1, 100))
    page.click("[data-range=auto]")
    for source, ends in ("ramp * 1e305", (0, 1e305)), ("ramp * 1e-300", (0, 1e-300)):
        view.do(f"d[...] = {source}")
        until(lambda ends=ends: range_of(page) == pytest.approx(np.multiply(ends, RAMP.max()), rel=1e-3, abs=0))
        assert shows(page, "#xy", RAMP.T, 0, RAMP.max())


def test_the_automatic_range_lets_outliers_saturate_and_says_so(job):
    view, page = job
    view.do("a = np.tile(np.linspace(-1, 1, 100), (100, 1)); a[5, 5] = 6; f['u'] = a")

    def has_arrow():
        return pixels(page, "#colourbar")[33, 17, 3] == 255

    until(lambda: page.input_value("#high") and range_of(page) == [-1.5, 1.5] and has_arrow())
    page.click("[data-range=full]")
    until(lambda: range_of(page) == [-6, 6] and not has_arrow())


def test_the_volume_has_a_clear_background_and_follows_the_pointer(job):
    view, page = job
    view.do("a = np.full((20, 20, 20), 9.0); a[2:8, 2:8, 2:8] = 1; f['u'] = a")

    def solid():
        page.wait_for_selector("#volume[aria-busy=false]")
        return pixels(page, "#volume")[..., 3] > 200

    before = solid()
    assert 0.01 < before.mean() < 0.08
    page.locator("#volume").drag_to(page.locator("#volume"), target_position={"x": 330, "y": 150})
    until(lambda: (solid() & before).sum() < before.sum() / 2)
    page.locator("#transfer").click(position={"x": 230, "y": 6})
    until(lambda: solid().mean() > 0.2)


def test_a_finished_run_plays_and_a_page_outlasts_its_server(browser, tmp_path):
    """The view of a job that has ended is kept up here by a terminal."""
    source = "d = h5py.File('a.h5', 'w').create_dataset('u', (4, 6, 8), 'f8')\nfor n in range(3): d[...] = n"
    with in_terminal(tmp_path, script(source)) as (view, press), opened(browser, view.address) as page:
        expect(page.locator("#status")).to_have_text("Finished")
        page.get_by_text("Play", exact=True).click()
        for step in 1, 2, 0:
            page.wait_for_function(f"() => document.getElementById('step').textContent == 'Step {step}'")
        page.keyboard.press("Space")
        expect(page.locator("#follow")).to_have_text("Play")
        press(b"\x03")
        expect(page.locator("#status")).to_have_text("Finished · h5shim has exited")
        page.keyboard.press("3")
        expect(page.locator("#xy")).to_be_hidden()
        until(lambda: image_box(pixels(page, "#xz"))[3] > 400)


def test_components_and_exact_values(job):
    view, page = job
    view.do("f['c'] = ramp - 1j * ramp[::-1]; f['v'] = np.stack([ramp, -ramp[::-1]], -1)")
    view.do("f['n'] = np.full(9, 2**63 + 1, 'u8'); f['s'] = np.float32(0.1); f['h'] = ramp[None, :, None]")
    length = np.hypot(RAMP, RAMP[::-1])
    for settings, values in [
        ({"field": "c"}, length),
        ({"field": "c", "part": "imaginary"}, -RAMP[::-1]),
        ({"field": "v"}, length),
        ({"field": "v", "component": 1}, -RAMP[::-1]),
        ({"field": "h"}, RAMP),
    ]:
        choose(page, map="viridis", scale="linear", **settings)
        expect(page.locator("#name")).to_have_text(settings["field"])
        until(lambda values=values: shows(page, "#xy", values.T, values.min(), values.max()))
    for field, text in ("n", "9223372036854775809"), ("s", "0.1"):
        choose(page, field=field)
        expect(page.locator("#probe-value")).to_have_text(text)


def test_physical_axes_set_direction_and_aspect(job):
    view, page = job
    view.do("""
f['y'] = 10.0 - np.arange(6) * 3; f['x'] = np.arange(8) * 1.5; f['u'] = ramp
for axis, name in enumerate('yx'):
    f[name].make_scale(name); f[name].attrs['units'] = 'm'; f['u'].dims[axis].attach_scale(f[name])
""")
    choose(page, field="u")
    until(lambda: shows(page, "#xy", RAMP[::-1].T, 0, RAMP.max()))
    _, _, width, height = image_box(pixels(page, "#xy"))
    assert width / height == pytest.approx(12 / 18, rel=0.01)
    point_at(page, "#xy", (8, 6), (2, 0))
    expect(page.locator("#probe-where")).to_have_text("x = 3 m, y = −5 m · [5, 2]")


def test_zooming_into_a_large_image_brings_every_cell(job):
    view, page = job
    view.do("f['u'] = np.arange(3000 * 4000, dtype='i4').reshape(3000, 4000)")
    pane = page.locator("#xy")
    expect(pane).to_have_attribute("aria-label", "downsampled")

    def probed(x, y):
        before = page.text_content("#probe-where")
        pane.hover(position={"x": x, "y": y})
        expect(page.locator("#probe-where")).not_to_have_text(before)
        row, column = map(int, re.findall(r"\d+", page.text_content("#probe-where")))
        assert int(page.text_content("#probe-value")) == row * 4000 + column
        return np.array([row, column])

    expect(page.locator("#probe-where")).to_have_text("[1500, 2000]")
    # The cell under the pointer stays there, once the image fills the pane.
    pane.hover(position={"x": 200, "y": 150})
    page.mouse.wheel(0, -150)
    until(lambda: "zoom" in page.evaluate("location.hash"))
    start = probed(202, 152)
    for _ in range(7):
        page.mouse.wheel(0, -150)
    expect(pane).to_have_attribute("aria-label", "")
    zoomed = probed(204, 154)
    assert np.abs(zoomed - start).max() < 12
    page.mouse.down()
    page.mouse.move(900, 400, steps=3)
    page.mouse.up()
    corner = pane.bounding_box()
    assert np.abs(probed(908 - corner["x"], 408 - corner["y"]) - zoomed).max() < 6


def test_a_field_longer_than_any_texture_shows_in_3d(job):
    view, page = job
    view.do("f['u'] = np.broadcast_to(np.arange(20000, dtype='f4')[:, None, None], (20000, 6, 6))")
    expect(page.locator("#volume")).to_have_attribute("aria-label", "Volume, downsampled · stretched")
    assert (pixels(page, "#volume")[..., 3] > 200).mean() > 0.05


@pytest.mark.parametrize("job", [("--alert", "nan", "--memory", "16MiB")], indirect=True)
def test_whatever_is_amiss_is_labelled(job):
    view, page = job
    labels = page.locator("#labels")
    view.do("d = f.create_dataset('u', (6, 8), 'f8'); d[:3] = ramp[:3]")
    expect(labels).to_have_text("partial")
    expect(page.locator("#probe-value")).to_have_text("not written")
    view.do("d[3:] = ramp[3:]")
    expect(labels).to_have_text("")
    view.do("ramp[1, 2] = np.nan; d[...] = ramp; d[...] = np.ones((6, 8))")
    expect(page.locator("#step")).to_have_text("Step 2")
    page.click("#alert")
    expect(labels).to_have_text("1 NaNpaused")
    expect(page.locator("#probe-value")).to_have_text("NaN")
    until(lambda: (pixels(page, "#timeline")[4:9] == (0xCF, 0x2E, 0x3C, 255)).all(-1).any())

    view.do("f['huge'] = np.ones((2048, 2048))")
    choose(page, field="huge")
    expect(labels).to_contain_text("downsampled")
    view.process.stdin.close()
    assert view.process.wait(30) == 0
    expect(labels).to_contain_text("finished")
    expect(page.locator("#status")).to_have_text("Finished · h5shim has exited")


@pytest.mark.parametrize("hindrance", ["a slow tunnel", "a hidden tab"])
def test_the_last_frame_reaches_the_page_before_the_exit(job, hindrance):
    view, page = job
    view.do("d = f.create_dataset('u', data=ramp)")
    expect(page.locator("#step")).to_have_text("Step 0")
    if hindrance == "a slow tunnel":
        slow = {"offline": False, "latency": 300, "downloadThroughput": -1, "uploadThroughput": -1}
        tools = page.context.new_cdp_session(page)
        tools.send("Network.enable")
        tools.send("Network.emulateNetworkConditions", slow)
    else:
        page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    view.do("d[...] = ramp[::-1]")
    view.process.stdin.close()
    assert view.process.wait(30) == 0
    expect(page.locator("#status")).to_have_text("Finished · h5shim has exited")
    assert shows(page, "#xy", RAMP[::-1].T, 0, RAMP.max())


@pytest.mark.parametrize("job", [("--memory", "32MiB")], indirect=True)
def test_skipped_frames_are_counted(job):
    view, page = job
    view.do("a = np.ones((512, 256)); d = f.create_dataset('u', data=a)")
    view.frame("u")

    def burst():
        view.process.send_signal(signal.SIGSTOP)
        view.do("for n in range(12): d[...] = a")
        view.process.send_signal(signal.SIGCONT)
        view.frame("u", next(steps))
        return view.get("state")["field"]["skipped"]

    steps = itertools.count(12, 12)
    until(burst)
    expect(page.locator("#labels")).to_contain_text(re.compile(r"\d skipped"))
    expect(page.locator(".row .flags")).to_contain_text(re.compile(r"\d skipped"))


def test_the_page_reconnects(job):
    view, page = job
    view.do("d = f.create_dataset('u', data=ramp)")
    expect(page.locator("#step")).to_have_text("Step 0")
    page.context.set_offline(True)
    expect(page.locator("#status")).to_have_text("Reconnecting")
    expect(page.locator("#labels")).to_have_text("stale")
    view.do("d[...] = ramp[::-1]")
    page.context.set_offline(False)
    until(lambda: shows(page, "#xy", RAMP[::-1].T, 0, RAMP.max()))
    expect(page.locator("#labels")).to_have_text("")


def test_a_saved_picture_holds_the_image(job, tmp_path):
    view, page = job
    view.do("f['a/b'] = ramp")
    until(lambda: shows(page, "#xy", RAMP.T, 0, RAMP.max()))
    with page.expect_download() as download:
        page.keyboard.press("p")
    assert download.value.suggested_filename == "b-0.png"
    saved, pane = np.asarray(Image.open(download.value.path())), pixels(page, "#xy")
    colours = {tuple(colour) for colour in saved[::5, ::5].reshape(-1, 4)}
    left, top, width, height = image_box(pane)
    assert {
        tuple(colour) for colour in pane[top : top + height : 20, left : left + width : 20].reshape(-1, 4)
    } <= colours


def test_a_page_without_the_token_says_so(job):
    view, page = job
    view.do("f['secret'] = ramp")
    page.goto(view.address.split("?")[0])
    expect(page.locator("#empty")).to_contain_text("lacks the right token")
    assert "secret" not in page.content()
