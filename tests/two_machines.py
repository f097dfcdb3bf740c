"""A Dask scheduler, and a worker and a rank in each of two network namespaces. test_dask.py runs this in a third."""

import gc
import os
import signal
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest
from builds import V1_14_MPI, build
from distributed import Client
from harness import PYTHON, ROOT, SHIM, call, new_feed, script, started, until
from numpy.testing import assert_array_equal

import h5shim.dask

SCHEDULER = "tcp://10.0.0.1:8786"
DASK = [PYTHON, "-m", "dask"]
QUIET = {"env": {"PYTHONPATH": ROOT / "python", "DASK_LOGGING__DISTRIBUTED": "warning"}, "stdout": None, "stderr": None}


@dataclass
class Machine:
    pid: int
    address: str

    @property
    def enter(self):
        return ["nsenter", "-t", self.pid, "-n"]

    def traffic(self):
        """The bytes that have crossed its link, either way."""
        [counts] = [
            line.split() for line in Path(f"/proc/{self.pid}/net/dev").read_text().splitlines() if "eth" in line
        ]
        return int(counts[1]) + int(counts[9])

    def worker(self):
        options = ["--host", self.address, "--nthreads", 1, "--no-nanny", "--no-dashboard", "--name", self.address]
        return started(*self.enter, *DASK, "worker", SCHEDULER, *options, **QUIET)


@pytest.fixture(scope="module")
def machines():
    assert not call("ip", "route").stdout, "this must run in a network namespace of its own"
    call("sh", "-ec", "ip link set lo up; ip address add 10.0.0.1 dev lo; echo 1 >/proc/sys/net/ipv4/ip_forward")
    with ExitStack() as stack:
        machines = []
        for n in 1, 2:
            holder = stack.enter_context(started("unshare", "-n", "sh", "-c", "echo; read end"))
            holder.stdout.readline()
            machines.append(Machine(holder.pid, f"10.0.{n}.2"))
            net = f"10.0.{n}"
            outside = [
                f"link add to{n} up type veth peer name eth0 netns {holder.pid}",
                f"addr add {net}.1/24 dev to{n}",
            ]
            inside = [
                "link set lo up",
                "link set eth0 up",
                f"addr add {net}.2/24 dev eth0",
                f"route add 10/8 via {net}.1",
            ]
            for enter, commands in ([], outside), (machines[-1].enter, inside):
                call(*enter, "ip", "-batch", "-", input="\n".join([*commands, ""]))
        yield machines


@pytest.fixture(scope="module")
def client(machines):
    options = ["--host", SCHEDULER, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with (
        started(*DASK, "scheduler", *options, **QUIET),
        machines[0].worker(),
        machines[1].worker(),
        Client(SCHEDULER, timeout=120) as client,
    ):
        client.wait_for_workers(2, 120)
        yield client


@pytest.fixture
def feed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return new_feed()


def on(machine, feed):
    return [*machine.enter, "env", f"LD_PRELOAD={SHIM}", f"H5SHIM_FEED={feed}"]


@contextmanager
def simulation(machines, feed, rows):
    """One MPI job with a rank on each machine, and a function that has it write more steps."""
    first, second = (["-n", 1, *on(machine, feed), build("slabs.c", V1_14_MPI), rows] for machine in machines)
    with started(*V1_14_MPI.mpiexec, *first, ":", *second) as job:

        def advance(steps):
            for _ in range(steps):
                print(file=job.stdin, flush=True)
                assert job.stdout.readline(), job.stderr.read()

        yield advance
        errors = job.communicate(timeout=60)[1]
        assert job.returncode == 0, errors


def written():
    with h5py.File("slabs.h5") as file:
        values = file["u"][()]
    assert_array_equal(values.ravel(), np.arange(values.size) + 1)
    return values


def held(client):
    """The bytes in each worker's store, by its name."""
    sizes = client.run(
        lambda dask_worker: (dask_worker.name, sum(getattr(v, "nbytes", 0) for v in dask_worker.data.values()))
    )
    return dict(sizes.values())


def test_each_step_equals_the_file(machines, client, feed):
    frames = h5shim.dask.watch(client, "u", feed=feed, timeout=60)
    with simulation(machines, feed, 5) as advance:
        advance(4)
    seen = [(frame.step, frame.time, frame.complete, frame.mask, frame.array.compute()) for frame in frames]
    assert [each[:4] for each in seen] == [(step, step / 2, True, None) for step in range(4)]
    assert_array_equal([each[4] for each in seen], written(), strict=True)


def test_chunks_stay_where_they_were_written_and_are_freed(machines, client, feed):
    slab, results = 512 * 64 * 64 * 8, []
    frames = h5shim.dask.watch(client, "u", feed=feed, timeout=60, memory="16M", lossless=True)
    with simulation(machines, feed, 512) as advance:
        advance(1)
        for _ in range(3):
            before = sum(machine.traffic() for machine in machines)
            advance(1)
            frame = next(frames)
            results.append((frame.array.mean().compute(), frame.array[:, 3, 4].compute()))
            assert 0 < sum(machine.traffic() for machine in machines) - before < 2 * slab / 100
            gc.collect()
            until(lambda: held(client) == {machine.address: slab for machine in machines})
        del frame
        frames.close()
        until(lambda: not client.who_has())
    for (mean, line), values in zip(results, written()[:3], strict=True):
        assert mean == values.mean()
        assert_array_equal(line, values[:, 3, 4])


def test_steps_beyond_the_backlog_are_skipped_and_counted(machines, client, feed):
    frames = h5shim.dask.watch(client, "u", feed=feed, timeout=60, backlog=1)
    with simulation(machines, feed, 4) as advance:
        advance(5)
        seen = [next(frames)]
        advance(3)
    seen += frames
    assert 1 < len(seen) < 8 and seen[-1].skipped == seen[-1].step + 1 - len(seen) > 0
    for frame in seen:
        assert_array_equal(frame.array, written()[frame.step])


def test_interleaved_selections_and_a_type_conversion(machines, client, feed):
    source = """
import sys
rank, values = int(sys.argv[1]), np.arange(48.0).reshape(6, 8) * 9
for step in range(2):
    with h5py.File(f'out_{step:03}.h5', 'a') as f:
        f.require_dataset('u', (6, 8), 'u1')[rank::2] = values[rank::2] + step
"""
    frames = h5shim.dask.watch(client, feed=feed, timeout=60)
    for rank, machine in enumerate(machines):
        call(*on(machine, feed), *script(source), rank)
    seen = list(frames)
    assert [(frame.label, frame.complete) for frame in seen] == [("000", True), ("001", True)]
    for frame in seen:
        with h5py.File(frame.file) as file:
            assert_array_equal(frame.array.compute(), file["u"][()], strict=True)


def test_a_killed_worker_gives_partial_frames_and_an_unharmed_simulation(machines, client, feed):
    frames = h5shim.dask.watch(client, "u", feed=feed, timeout=60)
    pids = dict(client.run(lambda dask_worker: (dask_worker.name, os.getpid())).values())
    with simulation(machines, feed, 64) as advance:
        advance(3)
        whole = next(frames)
        assert whole.complete
        os.kill(pids[machines[1].address], signal.SIGKILL)
        advance(2)
    with pytest.warns(RuntimeWarning, match="has gone; frames lack its machine's part"):
        seen = list(frames)
    with pytest.raises(RuntimeError, match="which has gone"):
        whole.array.compute()
    assert [(frame.step, frame.complete) for frame in seen] == [(step, False) for step in range(1, 5)]
    for frame in seen:
        values, mask = frame.array.compute(), frame.mask.compute()
        assert_array_equal(values[:64], written()[frame.step, :64])
        assert np.isnan(values[64:]).all() and mask[64:].all() and not mask[:64].any()
