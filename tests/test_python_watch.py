"""`h5shim.watch`: joining a job that something else started, with or without a hub."""

import json
import signal
import threading
import time
import urllib.request

import h5py
import numpy as np
import pytest
from builds import build
from harness import H5SHIM, PYTHON, ROOT, SHIM, call, lines, new_feed, script, started, until
from test_python import is_shared

import h5shim

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def feed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return new_feed()


def preloaded(feed):
    return {"LD_PRELOAD": SHIM, "H5SHIM_FEED": feed}


def stop():
    open("stop", "w").close()


def numbers(frames):
    return [int(frame.array.max()) for frame in frames]


@pytest.mark.parametrize("has_launcher", [False, True])
def test_a_watch_that_comes_first_gets_the_first_frame_and_ends_with_the_job(feed, has_launcher):
    frames = h5shim.watch("u", feed=feed, timeout=60)
    launcher = [H5SHIM, "run", "--feed", feed, "--"] * has_launcher
    call(*launcher, build("steps.c"), 5, 8, 0, env={} if has_launcher else preloaded(feed))
    assert numbers(frames) == [1, 2, 3, 4, 5]


def test_a_job_of_several_programs_is_one_job(feed):
    frames = h5shim.watch(feed=feed, timeout=60)
    line = '"$0" 2 8 0 a.h5; sleep 0.5; "$0" 3 8 0 b.h5'
    with started(H5SHIM, "run", "--feed", feed, "--", "sh", "-c", line, build("steps.c")):
        assert numbers(frames) == [1, 2, 1, 2, 3]


def test_attach_detach_and_attach_again(feed):
    with started(build("steps.c"), 5000, 8, 10000, env=preloaded(feed)) as job:
        job.stdout.readline()
        assert feed in h5shim.feeds()
        first = h5shim.latest("u", feed=feed, timeout=60)
        frames = h5shim.watch("u", feed=feed, timeout=60)
        second = next(frames)
        assert 1 < first.array.max() < second.array.max() and second.attrs == {"_FillValue": -1}
        stop()
        seen = numbers([second, *frames])
        output, errors = job.communicate()
    assert seen == list(range(seen[0], int(output.split()[-1]) + 1)) and errors == ""


def test_beside_the_viewer_and_a_sink_frames_are_lent_until_half_the_pool(feed):
    options = ["--feed", feed, "--memory", "16M", "--view", "--sink", "stats:stats"]
    with started(H5SHIM, "run", *options, "--", "sh", "-c", 'read go; "$0" 50 8192 0', build("steps.c")) as run:
        address = next(word for line in run.stderr for word in line.split() if word.startswith("http://"))
        frames = h5shim.watch("u", feed=feed, lossless=True, timeout=60)
        assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).status == 200
        print(file=run.stdin, flush=True)
        arrays = [frame.array for frame in frames]
        assert run.wait() == 0
    assert [is_shared(array) for array in arrays] == [True] * 8 + [False] * 42
    with h5py.File("steps.h5") as file:
        np.testing.assert_array_equal(arrays, file["u"])
    assert len(lines("stats")) == 50


def test_a_run_that_only_python_watches_needs_no_hint(feed):
    with started(H5SHIM, "run", "--feed", feed, "--", build("steps.c"), 5000, 8, 10000) as run:
        run.stdout.readline()
        h5shim.latest("u", feed=feed, timeout=60)
        stop()
        said = run.communicate()[1]
    assert "of 1 field" in said and "no frames were asked for" not in said


def test_attach_joins_the_hub_that_python_hosts(feed):
    frames = h5shim.watch(feed=feed, timeout=60)
    with started(H5SHIM, "attach", "--feed", feed, "--sink", "stats:-") as client:
        assert "attached" in client.stderr.readline()
        call(build("steps.c"), 3, 8, 0, env=preloaded(feed))
        assert numbers(frames) == [json.loads(client.stdout.readline())["max"] for _ in range(3)] == [1, 2, 3]


def test_a_watch_outlives_the_hub_that_it_joined(feed):
    with started(H5SHIM, "attach", "--feed", feed, "--sink", "stats:/dev/null") as hub:
        assert "attached" in hub.stderr.readline()
        frames = h5shim.watch(feed=feed, timeout=60)
        with started(build("steps.c"), 5000, 8192, 10000, env=preloaded(feed)):
            held = next(frames)
            hub.kill()
            later = [next(frames) for _ in range(30)]
            stop()
            assert numbers([held]) == [1] and numbers(later) == sorted(set(numbers(later)))


def test_a_watch_that_is_not_read_never_holds_the_job_up_and_counts_what_it_skips(feed):
    frames = h5shim.watch(feed=feed, memory="8M", patience=600, timeout=60)
    call(build("steps.c"), 100, 4096, 1000, env=preloaded(feed))
    seen = list(frames)
    assert len(seen) < 10 and all(frame.array.max() == frame.array.flat[1] for frame in seen)
    assert seen[-1].skipped == frames.skipped == 100 - len(seen)


def test_follow_goes_on_to_the_next_job(feed):
    with h5shim.watch(feed=feed, follow=True, timeout=60) as frames:
        for steps in 1, 2:
            call(build("steps.c"), steps, 8, 0, env=preloaded(feed))
            assert numbers(next(frames) for _ in range(steps)) == [1, 2][:steps]
            with pytest.raises(TimeoutError):
                frames.next(0.3)


def test_steps_and_blocks_of_a_running_job(feed):
    steps, blocks = h5shim.steps("a", "b", feed=feed, timeout=60), h5shim.blocks("b", feed=feed, timeout=60)
    source = "f = h5py.File('a.h5', 'w')\nfor n in range(3): f[f'{n}/a'], f[f'{n}/b'] = n, 10 * n"
    call(*script(source), env=preloaded(feed))
    assert [numbers(step.values()) for step in steps] == [[0, 0], [1, 10], [2, 20]]
    assert [(block.path, block.array) for block in blocks] == [("/0/b", 0), ("/1/b", 10), ("/2/b", 20)]


def test_waiting_releases_the_gil(feed):
    frames = h5shim.watch(feed=feed)
    waiter = threading.Thread(target=lambda: list(frames))
    waiter.start()
    # Each sleep gives the GIL away. Were it kept through each wait of 50 ms, these would take 100 s.
    began = time.monotonic()
    for _ in range(2000):
        time.sleep(1e-5)
    assert time.monotonic() - began < 30 and waiter.is_alive()
    frames.close()
    until(lambda: not waiter.is_alive())


def test_ctrl_c_interrupts_a_wait(feed):
    # A shell's background jobs start with SIGINT ignored.
    source = "import h5shim, signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    source += "frames = h5shim.watch()\nprint(flush=True)\nnext(frames)"
    with started(PYTHON, "-c", source, env={"H5SHIM_FEED": feed, "PYTHONPATH": ROOT / "python"}) as python:
        python.stdout.readline()
        time.sleep(0.2)
        python.send_signal(signal.SIGINT)
        assert python.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")


def test_a_timeout_without_a_job_says_how_to_start_one(feed):
    with pytest.raises(TimeoutError, match="no job came within 0.1 s; start it with LD_PRELOAD"):
        h5shim.latest("u", feed=feed, timeout=0.1)
