"""`h5shim run` as a rank of `mpirun` or `srun`: one hub and one set of outputs on each machine."""

import random
import socket
from contextlib import ExitStack

import h5py
import pytest
from builds import PARALLEL, V1_10_MPI, build, each
from harness import H5SHIM, call, lines, run_stats, script, started, until

RUN = [H5SHIM, "run", "--sink", "stats:stats.jsonl", "--sink", "vtk:vtk", "--"]
OWN_FILE = "import os; h5py.File(f'rank{os.environ[\"SLURM_PROCID\"]}.h5', 'w')['u'] = np.ones((2, 2))"


def outputs(folder):
    return sorted(path.name for path in folder.iterdir() if path.suffix != ".h5")


def machine(name):
    """Runs a command with a host name and feeds of its own."""
    return ["unshare", "-run", "sh", "-c", 'hostname "$0" && exec "$@"', name]


def slurm(step, rank, node, per_node, size):
    """What `srun` sets."""
    values = {"JOB_ID": step, "STEP_ID": 0, "PROCID": rank, "NODEID": node}
    values |= {"STEP_NUM_TASKS": size, "STEP_TASKS_PER_NODE": per_node}
    return [f"SLURM_{name}={value}" for name, value in values.items()]


@each(PARALLEL[:2])
def test_launchers_under_mpirun_share_one_hub_and_one_set_of_outputs(tmp_path, hdf5):
    said = call(*hdf5.mpiexec, "-n", 4, *RUN, build("parallel.c", hdf5), cwd=tmp_path).stderr
    assert outputs(tmp_path) == ["stats.jsonl", "vtk"]
    assert said.count("the job waited") == 1 and "other machines" not in said and "each machine" not in said
    frames = [frame for frame in lines(tmp_path / "stats.jsonl") if frame["field"] in "uvw"]
    assert sorted((frame["field"], frame["step"]) for frame in frames) == [(f, n) for f in "uvw" for n in range(3)]
    with h5py.File(tmp_path / "parallel.h5") as file:
        for frame in frames:
            values = file[frame["path"]][frame["step"]]
            assert (frame["complete"], frame["max"], frame["mean"]) == (True, values.max(), values.mean())


def test_a_rank_that_fails_ends_the_job_with_its_status(tmp_path):
    line = '[ "$OMPI_COMM_WORLD_RANK" = "$1" ] && { "$0"; exit 7; }; exec sleep 600'
    for rank in "01":
        call(*V1_10_MPI.mpiexec, "-n", 2, *RUN, "sh", "-c", line, build("cube.c"), rank, cwd=tmp_path, status=7)
    assert len(lines(tmp_path / "stats.jsonl")) == len(lines(tmp_path / "stats.1.jsonl")) == 1


def test_a_bad_option_starts_no_rank(tmp_path):
    launcher = [H5SHIM, "run", "--sink", "stats:/dev/null/stats", "--"]
    done = call(*V1_10_MPI.mpiexec, "-n", 3, *launcher, "touch", "started", cwd=tmp_path, status=2)
    assert "cannot write to /dev/null/stats" in done.stderr and outputs(tmp_path) == []


def test_under_srun_a_rank_may_start_after_the_first_has_ended(tmp_path):
    step = random.getrandbits(31)
    ranks = [["env", *slurm(step, rank, 0, 3, 3), *RUN, *script(OWN_FILE)] for rank in range(3)]
    with started(*ranks[0], cwd=tmp_path) as first:
        until(lambda: (tmp_path / "stats.jsonl").exists() and lines(tmp_path / "stats.jsonl"))
        assert [call(*rank, cwd=tmp_path).stderr for rank in ranks[1:]] == ["", ""]
        assert "3 frames of 3 fields" in first.communicate()[1]
    assert outputs(tmp_path) == ["stats.jsonl", "vtk"]


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_machines_keep_their_outputs_apart(tmp_path, force):
    step, names = random.getrandbits(31), ["node1", "node2"]
    with ExitStack() as stack:
        nodes = []
        for node, name in enumerate(names):
            both = f'for rank in {2 * node} {2 * node + 1}; do SLURM_PROCID=$rank "$@" & done; wait'
            command = ["env", *slurm(step, 0, node, "2(x2)", 4), "sh", "-c", both, "-", *RUN[:2], *force, *RUN[2:]]
            nodes.append(stack.enter_context(started(*machine(name), *command, *script(OWN_FILE), cwd=tmp_path)))
        said = [node.communicate()[1] for node in nodes]
    assert outputs(tmp_path) == ["stats.node1.jsonl", "stats.node2.jsonl", "vtk.node1", "vtk.node2"]
    for node, name in enumerate(names):
        assert f"covers 2 of the job's 4 ranks, those on {name}" in said[node]
        files = sorted(frame["file"] for frame in lines(tmp_path / f"stats.{name}.jsonl"))
        assert files == [str(tmp_path / f"rank{2 * node + rank}.h5") for rank in range(2)]


def test_host_names_are_used_when_the_launcher_does_not_say_where_ranks_run(tmp_path):
    call("env", "PMIX_RANK=0", *RUN, build("cube.c"), cwd=tmp_path)
    assert (tmp_path / f"stats.{socket.gethostname()}.jsonl").exists()


def test_the_summary_tells_of_ranks_that_no_hub_sees(tmp_path):
    line = 'if [ "$OMPI_COMM_WORLD_RANK" = 0 ]; then exec "$0"; else mkdir far; cd far; exec unshare -rn "$0"; fi'
    _, done = run_stats(tmp_path, [*V1_10_MPI.mpiexec, "-n", 2, "sh", "-c", line, build("cube.c")])
    assert "this hub saw 1 of 2 ranks" in done.stderr and "put `h5shim run` after mpirun or srun" in done.stderr


def test_a_run_that_only_records_needs_no_hint(tmp_path):
    assert "no frames were asked for" in call(H5SHIM, "run", "--", build("cube.c"), cwd=tmp_path).stderr
    assert "no frames were" not in call(H5SHIM, "run", "--record", "r", "--", build("cube.c"), cwd=tmp_path).stderr
