"""Whatever fails, and whenever: the program finishes with the same files, and no torn block passes as whole."""

import fcntl
import mmap
import os
import random
import signal
import socket
import time

import numpy as np
import pytest
from builds import build, faulty_shim, random_commands
from harness import H5SHIM, SHIM, call, lines, new_feed, run_stats, script, started
from tapping import check_same_files, stored, tapped, tapping

# Frames for the ring, for the pool, and for the helper thread.
SIZES = [8, 1 << 10, 1 << 14]


def check_file(folder, steps):
    (array,) = stored(folder).values()
    assert len(array) == steps and all((frame.flat[1:] == n + 1).all() for n, frame in enumerate(array))


def check_frames(frames):
    """Frames of `steps.c` hold one number, and a complete one holds it everywhere."""
    for frame in frames:
        assert frame["min"] == frame["max"] == int(frame["label"]) + 1
        assert frame["complete"] == (frame["count"] + frame["masked"] == np.prod(frame["shape"]))


def wait_at_random(rng, job):
    for _ in range(rng.randint(1, 10)):
        job.stdout.readline()
    time.sleep(rng.random() / 200)


@pytest.mark.parametrize("cells", SIZES)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_hub_is_killed_or_stopped(tmp_path, rounds, cells, number):
    for rng in map(random.Random, range(rounds(2))):
        feed, steps = new_feed(), 40 if cells > 8 else 4000
        attach = [H5SHIM, "attach", "--feed", feed, "--memory", "4M", "--patience", 0.3, "--force"]
        with started(*attach, "--sink", "stats:seen", cwd=tmp_path) as hub:
            hub.stderr.readline()
            env = {"LD_PRELOAD": SHIM, "H5SHIM_FEED": feed}
            with started(build("steps.c"), steps, cells, 10000 * (cells > 8), cwd=tmp_path, env=env) as job:
                wait_at_random(rng, job)
                hub.send_signal(number)
                warnings = job.communicate(timeout=60)[1].splitlines()
            assert job.returncode == 0 and len(warnings) <= 1 and all("the hub" in line for line in warnings)
            check_file(tmp_path, steps)
            if number == signal.SIGSTOP:
                hub.send_signal(signal.SIGCONT)
                hub.send_signal(signal.SIGINT)
                summary, frames = hub.communicate()[1], lines(tmp_path / "seen")
                check_frames(frames)
                lost = steps - sum(frame["complete"] for frame in frames)
                assert f"lost {lost} write" in summary if lost else "lost" not in summary


@pytest.mark.parametrize("cells, memory", [(8, "1G"), (1 << 14, "1G"), (1 << 14, "3M")])
def test_the_writer_is_killed_mid_write(tmp_path, rounds, cells, memory):
    for rng in map(random.Random, range(rounds(3))):
        command = [build("steps.c"), 200, cells, 0]
        with tapping(tmp_path, "--memory", memory) as tap, started(*command, cwd=tmp_path, env=tap.env) as job:
            wait_at_random(rng, job)
            job.kill()
            returned = int(["0", *job.stdout.read().split()][-1])
        frames = tap.fields()["u"]
        assert sum(frame.complete for frame in frames) >= max(returned, len(frames) - 1)
        for frame in frames:
            assert frame.complete != frame.mask.any() and (frame.array[~frame.mask][1:] == frame.step + 1).all()


def test_a_full_disk_under_a_sink(tmp_path):
    frames, done = run_stats(tmp_path, [build("steps.c"), 3000, 8, 0], "--sink", "stats:/dev/full")
    assert "stats:/dev/full failed" in done.stderr and "No space left" in done.stderr and len(frames) == 3000
    check_file(tmp_path, 3000)


def test_a_full_disk_under_the_program(tmp_path, rounds):
    for rng in map(random.Random, range(rounds(2))):
        limit = f"trap '' XFSZ; ulimit -f {rng.randint(5000, 30000)}; exec \"$@\" 2>/dev/null"
        command = ["sh", "-c", limit, "-", build("steps.c"), 100, 1 << 14, 0]
        bare, tap = call(*command, cwd=tmp_path, status=9), tapped(tmp_path, command, status=9)
        assert tap.done.stdout == bare.stdout and len(tap.frames) == len(bare.stdout.split())


def test_a_stalled_sink_is_left_behind_within_the_budget(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    unread = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    options = ["--sink", "stats:pipe", "--patience", 1, "--memory", "8M"]
    frames, done = run_stats(tmp_path, [build("steps.c"), 1000, 1 << 10, 0], *options)
    os.close(unread)
    assert "stats:pipe makes no progress" in done.stderr and "stats:pipe skipped" in done.stderr
    assert len(frames) == 1000 and all(frame["complete"] for frame in frames)
    check_file(tmp_path, 1000)


@pytest.mark.parametrize("who", ["hub", "writer"])
def test_no_memory_for_the_pool(tmp_path, who):
    limited = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "-"]
    run, job = [H5SHIM, "run", "--memory", "8G", "--sink", "stats:seen", "--"], [build("steps.c"), 10, 1 << 14, 0]
    done = call(*(limited + run + job if who == "hub" else run + limited + job), cwd=tmp_path)
    assert ("no memory for a pool" in done.stderr) == (who == "hub")
    check_frames(lines(tmp_path / "seen"))
    assert sum(frame["complete"] for frame in lines(tmp_path / "seen")) == 10
    check_file(tmp_path, 10)


def test_a_panic_in_the_shim(tmp_path, rounds):
    for n, command in enumerate(random_commands(tmp_path, rounds(3), 1000)):
        bare, shim = tmp_path / f"bare{n}", tmp_path / f"shim{n}"
        bare.mkdir()
        call(*command, cwd=bare)
        tap = tapped(shim, command, env={"LD_PRELOAD": faulty_shim(), "H5SHIM_FAULT": "panic"})
        assert len(tap.done.stderr.splitlines()) == 1 and "a fault in the shim" in tap.done.stderr
        assert "the shim had a fault" in tap.summary
        check_same_files(bare, shim)


def greet(feed, greeting):
    peer = socket.socket(socket.AF_UNIX)
    peer.connect(f"\0h5shim/{os.getuid()}/{feed}")
    peer.sendall(greeting)
    return peer


def test_garbage_and_shrinking_from_a_peer(tmp_path, rounds):
    with tapping(tmp_path, "--memory", "16M") as tap:
        feed = tap.env["H5SHIM_FEED"]
        for rng in map(random.Random, range(rounds(20))):
            greet(feed, rng.randbytes(rng.randint(0, 99))).close()
            greet(feed, b"h5\2c" + rng.randint(0, 40).to_bytes(8, "little") + rng.randbytes(40)).close()
            with greet(feed, b"h5\2w") as peer:
                _, (_, ring, _) = shared = socket.recv_fds(peer, 4, 3)[:2]
            for memory in shared[1]:
                assert fcntl.fcntl(memory, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK
                with pytest.raises(PermissionError):
                    os.ftruncate(memory, 0)
            with mmap.mmap(ring, 0) as bytes_:
                header = bytes(8) + rng.randint(0, 60).to_bytes(4, "little") + bytes(4)
                bytes_[4096:8192] = header + rng.randbytes(4080)
                bytes_[:8] = rng.choice([16, 160, 4096, 2**63]).to_bytes(8, "little")
            list(map(os.close, shared[1]))
        with greet(feed, b"h5\1w") as of_another_release:
            assert socket.recv_fds(of_another_release, 4, 3)[:2] == (bytes(4), [])
        call(build("cube.c"), cwd=tmp_path, env=tap.env)
    assert tap.paths() == ["/cube"] and f"dropped {rounds(20)} writers that sent garbage" in tap.summary


@pytest.mark.parametrize("size", [0, 100, 1 << 22])
def test_a_false_hub_with_memory_that_can_shrink(tmp_path, size):
    feed = new_feed()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0h5shim/{os.getuid()}/{feed}")
        listener.listen()
        env = {"LD_PRELOAD": SHIM, "H5SHIM_FEED": feed}
        with started(build("steps.c"), 5, 8, 0, cwd=tmp_path, env=env) as job, listener.accept()[0] as peer:
            listener.close()
            memory = os.memfd_create("false")
            os.ftruncate(memory, size)
            socket.send_fds(peer, [bytes(4)], 3 * [memory])
            os.ftruncate(memory, 0)
            assert "cannot use the feed" in job.communicate()[1] and job.returncode == 0
    check_file(tmp_path, 5)


def test_a_sparse_dataset_far_beyond_memory(tmp_path):
    source = """
d = h5py.File("a.h5", "w").create_dataset("u", 3 * (10**6,), "f8", chunks=(8, 8, 8))
d[:8, :8, :8] = 1; d[-8:, 500000:500008, -8:] = 3
"""
    (frame,), _ = run_stats(tmp_path, script(source))
    assert [frame[key] for key in ("complete", "count", "min", "mean", "max")] == [False, 1024, 1, 2, 3]
