"""`run` stands in for its job; `attach`, `ls` and `doctor` do what they say."""

import json
import os
import pty
import re
import signal
import sys

import pytest
from builds import ALL, build, each
from harness import H5SHIM, PYTHON, SHIM, call, lines, new_feed, run_stats, script, started, until

RUN = [H5SHIM, "run", "--sink", "stats:/dev/null", "--"]
COUNTER = """
import select, signal
for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2:
    signal.signal(number, lambda number, _: print("got", number, flush=True))
print("ready", flush=True)
# Python would hold back a signal that came just before a blocking read.
while not select.select([0], [], [], 0.01)[0]:
    pass
"""


@pytest.mark.parametrize("line, status", [("exit 7", 7), ("kill -SEGV $$", -signal.SIGSEGV), ("true", 0)])
def test_the_status_is_the_jobs(tmp_path, line, status):
    assert call(*RUN, "sh", "-c", line, cwd=tmp_path, status=status).stdout == ""


def test_descriptors_preloads_and_signal_state_are_passed_on(tmp_path):
    job = ["sh", "-c", "ls /proc/$$/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status; cat"]
    with open(tmp_path / "extra", "w") as extra:
        ours, bare = (call(*launcher, *job, input="in", pass_fds=[extra.fileno()]).stdout for launcher in (RUN, []))
    assert ours == bare
    assert call(*RUN, "printenv", "LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"}).stdout == f"libm.so.6:{SHIM}\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(send):
    with started(*RUN, PYTHON, "-c", COUNTER) as run:
        assert run.stdout.readline() == "ready\n"
        for number in 2 * [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT]:
            send(run.pid, number)
            assert run.stdout.readline() == f"got {number}\n"
        os.kill(run.pid, signal.SIGUSR2)
        assert run.stdout.readline() == f"got {signal.SIGUSR2}\n"
        assert run.communicate("\n")[0] == ""


def test_the_terminals_ctrl_c_arrives_once():
    ours, theirs = pty.openpty()
    with started("sh", "-c", 'exec "$@" <>"$0"', os.ttyname(theirs), *RUN, PYTHON, "-c", COUNTER) as run:
        assert run.stdout.readline() == "ready\n"
        os.write(ours, b"\x03")
        assert run.stdout.readline() == "got 2\n"
        os.kill(run.pid, signal.SIGUSR1)
        assert run.stdout.readline() == f"got {signal.SIGUSR1}\n"
        os.write(ours, b"\n")
        assert run.stdout.read() == ""


@pytest.mark.parametrize(
    "options, expected",
    [
        (["--only", "x"], ["/x", "/g/x", "/x"]),
        (["--only", "/g/*"], ["/g/x", "/g/y"]),
        (["--only", "b.h5:*", "--only", "y"], ["/g/y", "/x"]),
        (["--exclude", "x"], ["/g/y"]),
        (["--only", "x", "--exclude", "a.*:/g/*"], ["/x", "/x"]),
    ],
)
def test_only_and_exclude(tmp_path, options, expected):
    source = "f = h5py.File('a.h5', 'w'); f['x'] = 1; f['g/x'] = 2; f['g/y'] = 3; h5py.File('b.h5', 'w')['x'] = 4"
    assert [frame["path"] for frame in run_stats(tmp_path, script(source), *options)[0]] == expected


def test_nothing_seen_is_explained(tmp_path):
    assert "no HDF5 was loaded" in call(*RUN, "true").stderr
    _, done = run_stats(tmp_path, [build("cube.c")], "--only", "ez")
    assert "no dataset matched the patterns; among those written are /cube" in done.stderr
    assert "cannot start" in call(*RUN, "./missing", cwd=tmp_path, status=127).stderr


def test_an_existing_output_is_kept(tmp_path):
    (tmp_path / "run.jsonl").write_text("old")
    command = ["--sink", "stats:run.jsonl", "--", build("cube.c")]
    assert "run.1.jsonl" in call(H5SHIM, "run", *command, cwd=tmp_path).stderr
    assert (tmp_path / "run.jsonl").read_text() == "old" and len(lines(tmp_path / "run.1.jsonl")) == 1
    call(H5SHIM, "run", "--force", *command, cwd=tmp_path)
    assert len(lines(tmp_path / "run.jsonl")) == 1


def test_attach_detach_and_attach_again(tmp_path):
    feed = new_feed()
    env = {"LD_PRELOAD": SHIM, "H5SHIM_FEED": feed}

    def listed():
        return re.search(rf"^{feed} +(\w+) +1 .*steps", call(H5SHIM, "ls").stdout, re.M)[1]

    with started(build("steps.c"), 5000, 8, 20000, cwd=tmp_path, env=env) as job:
        assert [job.stdout.readline() for _ in range(3)][-1] == "3\n"
        last = 3
        for _ in range(2):
            assert listed() == "none"
            with started(H5SHIM, "attach", "--feed", feed, "--sink", "stats:-") as hub:
                frames = [json.loads(hub.stdout.readline()) for _ in range(3)]
                assert listed() == "running"
                with started(H5SHIM, "attach", "--feed", feed, "--sink", "stats:-") as client:
                    assert json.loads(client.stdout.readline())["masked"] == 1
                hub.send_signal(signal.SIGINT)
                assert "frames of 1 field" in hub.communicate()[1] and hub.returncode == 0
            assert frames[0]["min"] > last
            last = frames[0]["min"]
            for n, frame in enumerate(frames):
                assert [frame[key] for key in ("field", "step", "masked", "min")] == ["u", n, 1, last + n]
        (tmp_path / "stop").touch()
        assert job.communicate()[1] == "" and job.returncode == 0


def test_attach_to_a_run(tmp_path):
    feed = new_feed()
    with started(H5SHIM, "run", "--feed", feed, "--", build("steps.c"), 5000, 8192, 20000, cwd=tmp_path) as run:
        run.stdout.readline()
        with started(H5SHIM, "attach", "--feed", feed, "--sink", "stats:seen", cwd=tmp_path) as client:
            until(lambda: (tmp_path / "seen").exists() and lines(tmp_path / "seen"))
            (tmp_path / "stop").touch()
            assert "hub has ended" in client.communicate()[1]
        assert lines(tmp_path / "seen")[-1]["max"] == int(run.stdout.read().split()[-1])


@each(ALL)
def test_doctor_names_the_library(hdf5):
    said = call(H5SHIM, "doctor", build("cube.c", hdf5)).stdout
    kind, version = "parallel" if hdf5.mpiexec else "serial", ".".join(map(str, hdf5.version))
    assert re.search(rf"HDF5 {version}\.[\d.]+, {kind}, shared, from {hdf5.library}\nIt can be captured", said)


def test_doctor_on_python_scripts_and_other_things(tmp_path):
    said = call(H5SHIM, "doctor", sys.executable).stdout
    assert all(re.search(rf"{package}: HDF5 .*shared", said) for package in ("h5py", "netCDF4", "tables"))
    (tmp_path / "job").write_text("#!/usr/bin/python3\n")
    assert "h5py: HDF5 1.10" in call(H5SHIM, "doctor", tmp_path / "job").stdout
    assert "links no HDF5" in call(H5SHIM, "doctor", "true", status=1).stdout
    assert "fully static" in call(H5SHIM, "doctor", build("loading.c", None, "-static"), status=1).stdout
    assert "no program" in call(H5SHIM, "doctor", "./missing", status=2).stderr
