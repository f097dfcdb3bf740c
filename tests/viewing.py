"""What the tests and the benchmark of the live view share: a job with a view, and Chromium."""

import base64
import io
import json
import os
import pty
import re
import select
import shutil
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager

import numpy as np
from harness import H5SHIM, script, started, until
from PIL import Image
from playwright.sync_api import expect, sync_playwright

FLAGS = [
    *("--use-angle=swiftshader", "--enable-unsafe-swiftshader"),
    *("--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
ADDRESS = re.compile(r"http://127\.0\.0\.1:(\d+)/\?token=([0-9a-f]{32})")

# A job that runs the Python that it is sent, with the file `f` open.
PUPPET = script("""
import json, sys
f = h5py.File("out.h5", "w")
for line in sys.stdin:
    exec(json.loads(line))
    print("done", flush=True)
""")

expect.set_options(timeout=30_000)


class View:
    """The server whose address is in `text`."""

    def __init__(self, text, process=None):
        found = ADDRESS.search(text)
        assert found, text
        self.address, self.port, self.token = found[0], int(found[1]), found[2]
        self.process = process

    def request(self, path, headers=None, **query):
        """The status, headers and body of an answer. A token of None is left out."""
        query = {name: value for name, value in ({"token": self.token} | query).items() if value is not None}
        address = f"http://127.0.0.1:{self.port}/{path}?{urllib.parse.urlencode(query)}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            answer = direct.open(urllib.request.Request(address, headers=headers or {}), timeout=30)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, answer.headers, answer.read()

    def get(self, path, **query):
        status, _, body = self.request(f"api/{path}", **query)
        assert status == 200, body
        return json.loads(body)

    def cells(self, **query):
        """The values of a window, and the indices that they have on each axis."""
        status, headers, body = self.request("api/cells", **query)
        assert status == 200, body
        head = json.loads(headers["h5shim-cells"])
        indices = [span["start"] + span["step"] * np.arange(span["count"]) for span in head["spans"]]
        values = np.frombuffer(body, "<f4").astype(float) * head["scale"] + head["offset"]
        return values.reshape([len(along) for along in indices]), indices

    def frame(self, field, step=0):
        """Waits for a step of a field, and describes it."""

        def arrived():
            found = self.get("state", field=field)["field"]
            return found and found["frame"] and found["frame"]["step"] >= step and found["frame"]

        return until(arrived)

    def send(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def do(self, source):
        """Has the puppet run Python source, and waits for it."""
        self.send(json.dumps(source))
        assert self.process.stdout.readline() == "done\n", self.process.stderr.read()


def view_of(process):
    """Reads an h5shim process's stderr up to the address."""
    return View(next((line for line in process.stderr if ADDRESS.search(line)), "no address"), process)


@contextmanager
def viewed(folder, *options, command=PUPPET, **settings):
    with started(H5SHIM, "run", "--view", *options, "--", *command, cwd=folder, **settings) as process:
        yield view_of(process)


@contextmanager
def in_terminal(folder, job):
    """Runs a job to its end in a terminal. Gives the view, and a function that types there."""
    terminal, inner = pty.openpty()
    # Opening the terminal by name makes it the controlling one of the new session.
    command = ["sh", "-c", 'exec "$@" <"$0" >"$0" 2>&1', os.ttyname(inner), H5SHIM, "run", "--view", "--", *job]
    text = b""

    def has_ended():
        nonlocal text
        text += os.read(terminal, 4096) if select.select([terminal], [], [], 0)[0] else b""
        return b"Ctrl-C" in text

    with started(*command, cwd=folder) as run, open(terminal), open(inner):
        until(has_ended)
        yield View(text.decode(), run), lambda keys: os.write(terminal, keys)


@contextmanager
def chromium(*flags):
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "put chromium on PATH, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*FLAGS, *flags])


@contextmanager
def opened(browser, address, width=1280, height=800, **options):
    """A page that must raise no error and ask no other server for anything."""
    faults, origin = [], address.split("?")[0]
    with browser.new_context(viewport={"width": width, "height": height}, **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda request: request.url.startswith((origin, "blob:")) or faults.append(request.url))
        page.goto(address)
        yield page
    assert not faults


def choose(page, **settings):
    """Shows a view as a link to it would."""
    page.evaluate("hash => { location.hash = hash }", urllib.parse.urlencode(settings))


def pixels(page, canvas):
    address = page.locator(canvas).evaluate("canvas => canvas.toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))).convert("RGBA"))


def image_box(picture):
    """The left, top, width and height of the image inside a pane's outline."""
    solid = picture[..., 3] == 255
    columns, rows = (np.flatnonzero(counts > 0.8 * counts.max()) for counts in (solid.sum(0), solid.sum(1)))
    return columns[0] + 1, rows[0] + 1, columns[-1] - columns[0] - 1, rows[-1] - rows[0] - 1


def cell_spots(box, shape):
    """A pixel in each column and row of an image, off the crosshair, with the first cell at the lower left."""
    left, top, width, height = box
    xs = left + (np.arange(shape[0]) + 0.22) / shape[0] * width
    ys = top + height - (np.arange(shape[1]) + 0.22) / shape[1] * height
    return xs.astype(int), ys.astype(int)


def shows(page, canvas, values, low, high):
    """Whether a pane has `values[i, j]` in viridis, with i to the right and j upwards."""
    from matplotlib import colormaps

    picture = pixels(page, canvas)
    if not (picture[..., 3] == 255).any():
        return False
    xs, ys = cell_spots(image_box(picture), values.shape)
    wanted = colormaps["viridis"]((values.astype(float) - low) / (high - low), bytes=True)
    return np.abs(picture[ys[None, :], xs[:, None]].astype(int) - wanted).max() <= 6


def point_at(page, canvas, shape, cell):
    """Moves the pointer onto a cell of a pane's image."""
    xs, ys = cell_spots(image_box(pixels(page, canvas)), shape)
    corner = page.locator(canvas).bounding_box()
    page.mouse.move(corner["x"] + int(xs[cell[0]]) + 1, corner["y"] + int(ys[cell[1]]) - 1)
