"""Times the live view: how soon a new slice is on screen, and what watching adds to a Meep run.

python benches/view.py slices    a 512³ float32 frame, in Chromium
python benches/view.py meep      Meep alone, and with statistics and a watched view, in turns
"""

# mypy: disable-error-code="import-not-found, no-untyped-call"
import argparse
import http.client
import json
import os
import statistics
import sys
import tempfile
import threading
import time
import urllib.parse
from contextlib import suppress
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from harness import CASES, call  # noqa: E402
from viewing import chromium, opened, viewed  # noqa: E402

# From the slider's event until the pane is drawn and the browser has begun the frame after that.
MOVE_SLICE = """async ([axis, pane, index]) => {
  const slider = document.querySelectorAll("#sliders input")[axis], canvas = document.getElementById(pane);
  const start = performance.now();
  slider.value = index;
  slider.dispatchEvent(new Event("input"));
  while (!canvas.getAttribute("aria-label").startsWith(`axis ${axis} = ${index}`)) {
    await new Promise(requestAnimationFrame);
  }
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""


def slices() -> None:
    """The page is the default one, with three slices and the volume, and no slice is asked for twice."""
    with (
        tempfile.TemporaryDirectory() as folder,
        viewed(folder, "--memory", "2GiB") as view,
        # Without this, a machine with no GPU would also compose the page with its emulated one.
        chromium("--disable-gpu-compositing") as browser,
    ):
        view.do("x = np.sin(np.arange(512, dtype='f4') / 30); f['u'] = x[:, None, None] * x[:, None] + x")
        assert view.frame("u")["labels"] == []
        with opened(browser, view.address, 1920, 1080) as page:
            page.wait_for_selector("#volume[aria-busy=false]", timeout=120_000)
            for axis, pane in enumerate(["yz", "xz", "xy"]):
                times = [page.evaluate(MOVE_SLICE, [axis, pane, index]) for index in range(107, 500, 20)]
                print(f"axis {axis}: median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms")


def watch(port: int, token: str, fetched: list[int]) -> None:
    """Asks for what the page asks for, at its pace, and draws nothing: the user's browser is on another machine."""
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def get(path: str, **query: object) -> bytes:
        connection.request("GET", f"/api/{path}?{urllib.parse.urlencode(query | {'token': token})}")
        return connection.getresponse().read()

    version, edition, listed = 0, "", 0.0
    with suppress(OSError, http.client.HTTPException):
        while True:
            version = int(get("news", since=version))
            start = time.monotonic()
            field: Any = json.loads(get("state"))["field"]
            if field and (frame := field["frame"]) and frame["edition"] != edition:
                edition, shape = frame["edition"], frame["shape"]
                middle = [str(length // 2) for length in shape]
                box = {most: [f"0:{length}:{most}" for length in shape] for most in (32, 128, 512)}
                cuts = [[*box[512][:axis], middle[axis], *box[512][axis + 1 :]] for axis in range(3)]
                ask = {"field": field["name"], "step": frame["step"]}
                fetched.append(sum(len(get("cells", window=",".join(w), **ask)) for w in [box[32], *cuts, box[128]]))
                get("probe", window=",".join(middle), **ask)
            if start > listed + 0.4:
                listed = start
                get("fields")
            time.sleep(max(start + 0.05 - time.monotonic(), 0))


def run_meep(is_watched: bool, resolution: int, until: int) -> float:
    """The wall time of one run, from the command's start to its exit."""
    command = ["meep", f"res={resolution}", f"T={until}", CASES / "meep/sphere.ctl"]
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        if not is_watched:
            call(*command, cwd=folder, timeout=None)
            return time.monotonic() - start
        fetched: list[int] = []
        with viewed(folder, "--sink", "stats:stats.jsonl", command=command) as view:
            watcher = threading.Thread(target=watch, args=(view.port, view.token, fetched))
            watcher.start()
            view.process.stdout.read()
            os.waitid(os.P_PID, view.process.pid, os.WEXITED | os.WNOWAIT)
            elapsed = time.monotonic() - start
            ticks = Path(f"/proc/{view.process.pid}/stat").read_text().split()[13:15]
            view.process.wait()
            watcher.join()
        frames = len(Path(folder, "stats.jsonl").read_text().splitlines())
        assert view.process.returncode == 0 and len(fetched) >= until / 2
        print(f"  {frames} frames; the client fetched {len(fetched)} steps, {sum(fetched) / 1e6:.0f} MB")
        print(f"  h5shim itself took {sum(map(int, ticks)) / os.sysconf('SC_CLK_TCK'):.2f} s of processor time")
        return elapsed


def meep(rounds: int, resolution: int, until: int) -> None:
    times: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(2 * rounds):
        is_watched = turn % 4 in (1, 2)
        times[is_watched].append(run_meep(is_watched, resolution, until))
        print(f"{'watched' if is_watched else 'alone'}: {times[is_watched][-1]:.2f} s")
    for name, pick in ("best", min), ("median", statistics.median):
        print(f"added wall time, {name} of {rounds}: {pick(times[True]) / pick(times[False]) - 1:+.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["slices", "meep"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--resolution", type=int, default=24, help="Meep's cells per unit")
    parser.add_argument("--until", type=int, default=60, help="Meep's end time; four fields are written each unit")
    options = parser.parse_args()
    if options.what == "slices":
        slices()
    else:
        meep(options.rounds, options.resolution, options.until)


if __name__ == "__main__":
    main()
