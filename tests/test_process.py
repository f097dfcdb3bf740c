"""Forks, exits, signals and descriptors: every write that returned is delivered once, and nothing hangs."""

import os
import signal
import socket
import subprocess
from collections import Counter

import pytest
from builds import V1_8, V1_10, V2, build, each
from harness import H5SHIM, SHIM, call, lines, new_feed, script, started, until
from recordings import docs, named_calls, record
from tapping import captured, tapped


@each([V1_8, V1_10, V2])
def test_fork_while_a_thread_writes(tmp_path, hdf5):
    paths = Counter(captured(tmp_path, [build("life.c", hdf5), "forks"]).paths())
    assert paths == {"/large": 40} | {f"/c{n}": 1 for n in range(1, 40, 2)}


@pytest.mark.parametrize("end, status", [("quits", 0), ("killed", -9), ("replaced", 0)])
def test_sudden_ends(tmp_path, end, status):
    assert len(captured(tmp_path, [build("life.c"), end], status=status).frames) == 5


def test_multiprocessing(tmp_path):
    source = """
import multiprocessing
def write(n):
    with h5py.File(f"w{n}.h5", "w") as f: f[f"x{n}"] = np.full(20000, n + 1)
write(9)
with multiprocessing.get_context("fork").Pool(3) as pool: pool.map(write, range(6))
"""
    assert len(captured(tmp_path, script(source)).frames) == 7


@each([V1_8, V1_10, V2])
def test_writes_from_atexit_and_thread_destructors(tmp_path, hdf5):
    env = {"H5SHIM_DEBUG": "all=+trace", "H5SHIM_LOG": tmp_path / "log"}
    tap = captured(tmp_path, [build("life.c", hdf5), "late"], env=env)
    assert tap.paths() == ["/early", "/in_thread", "/at_thread_end", "/at_exit"]
    assert (tmp_path / "log").read_text().count("H5Dwrite(") == 4


def recorded_writes(folder, scenario, hdf5=V1_10, *options):
    """Each write's dataset, and whether its process's first thread made it."""
    path = record(folder, [build("life.c", hdf5), scenario], *options)
    pids = {number: row["pid"] for number, row in docs.table(path, "processes").items()}
    return [(one.path, one.thread == pids[one.process]) for one in named_calls(path) if one.name == "H5Dwrite"]


@each([V1_8, V1_10, V2])
def test_recording_across_forks(tmp_path, hdf5):
    expected = {("/large", False): 40} | {(f"/c{n}", True): 1 for n in range(1, 40, 2)}
    assert Counter(recorded_writes(tmp_path, "forks", hdf5)) == expected


@each([V1_8, V1_10, V2])
def test_recording_from_atexit_and_thread_destructors(tmp_path, hdf5):
    expected = [("/early", True), ("/in_thread", False), ("/at_thread_end", False), ("/at_exit", True)]
    assert recorded_writes(tmp_path, "late", hdf5) == expected


@pytest.mark.parametrize("options", [[], ["--record-data"]])
def test_recording_threads_that_write_at_once(tmp_path, options):
    expected = {(f"/{letter}{n}", False): 1 for letter in "abcd" for n in range(3000)}
    assert Counter(recorded_writes(tmp_path, "crowd", V1_10, *options)) == expected


def test_the_program_closes_every_descriptor(tmp_path):
    env = {"H5SHIM_DEBUG": "all=+trace", "H5SHIM_LOG": tmp_path / "log"}
    assert captured(tmp_path, [build("life.c"), "closes_all"], env=env).paths() == ["/before", "/after"]


def test_no_handler_is_installed_and_the_helper_takes_no_signal(tmp_path):
    assert len(captured(tmp_path, [build("life.c"), "blocks_signals"]).frames) == 40


def test_with_no_hub_there_is_no_thread_and_no_shared_memory(tmp_path):
    env = {"LD_PRELOAD": SHIM, "H5SHIM_FEED": new_feed()}
    with started(build("steps.c"), 500, 1 << 13, 20000, cwd=tmp_path, env=env) as job:
        assert [job.stdout.readline() for _ in range(3)] == ["1\n", "2\n", "3\n"]
        assert os.listdir(f"/proc/{job.pid}/task") == [str(job.pid)]
        with open(f"/proc/{job.pid}/maps") as maps:
            assert "memfd" not in maps.read()


def test_killed_and_started_again_in_the_same_folder(tmp_path):
    command = [H5SHIM, "run", "--feed", new_feed(), "--sink", "stats:run.jsonl", "--", build("steps.c")]
    with started(*command, 10000, 8, 1000, cwd=tmp_path) as run:
        until(lambda: (tmp_path / "run.jsonl").exists() and lines(tmp_path / "run.jsonl"))
        os.killpg(run.pid, signal.SIGKILL)
    done = call(*command, 3, 8, 0, "again.h5", cwd=tmp_path)
    assert "run.1.jsonl" in done.stderr and len(lines(tmp_path / "run.1.jsonl")) == 3


def address(feed):
    return f"\0h5shim/{os.getuid()}/{feed}"


def as_another_user(source):
    """Runs Python under another uid. That needs root, or a range of subordinate uids."""
    if os.getuid() == 0:
        return ["setpriv", "--reuid=65534", "--clear-groups", "/usr/bin/python3", "-c", source]
    return ["unshare", "--map-auto", "--setuid=1", "/usr/bin/python3", "-c", source]


def test_another_user_cannot_connect(tmp_path):
    feed = new_feed()
    with started(H5SHIM, "attach", "--feed", feed, "--sink", "stats:-", cwd=tmp_path) as hub:
        assert "attached" in hub.stderr.readline()
        with socket.socket(socket.AF_UNIX) as own:
            own.connect(address(feed))
        source = f"import socket; s = socket.socket(1); s.connect({address(feed)!r}); s.settimeout(5); print(s.recv(9))"
        assert call(*as_another_user(source), cwd="/").stdout == "b''\n"


def test_another_user_cannot_listen(tmp_path):
    feed = new_feed()
    source = f"""
import socket
s = socket.socket(1); s.bind({address(feed)!r}); s.listen(99); print(flush=True)
while True: print(len(s.accept()[0].recv(99)), flush=True)
"""
    with started(*as_another_user(source), cwd="/", stdin=subprocess.DEVNULL) as squatter:
        squatter.stdout.readline()
        done = tapped(tmp_path, [build("cube.c")], env={"H5SHIM_FEED": feed}).done
        assert "another user" in done.stderr and (tmp_path / "cube.h5").exists()
        assert squatter.stdout.readline() == "0\n"
        assert "another user" in call(H5SHIM, "attach", "--feed", feed, "--sink", "stats:-", status=2).stderr
