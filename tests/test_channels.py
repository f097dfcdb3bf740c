"""Tracing by channel, chosen from the environment."""

import re
import subprocess

from builds import V1_10_MPI, build
from harness import SHIM, call, environment, script


def traced(folder, command, settings, **env):
    return call(*command, cwd=folder, env={"LD_PRELOAD": SHIM, "H5SHIM_DEBUG": settings} | env).stderr.splitlines()


def test_calls_are_traced_with_arguments_and_results(tmp_path):
    source = (
        "f = h5py.File('a.h5', 'w'); g = f.create_group('g'); g['x'] = np.ones((2, 3)); g.attrs['n'] = g['x'][1, 2]"
    )
    lines = traced(tmp_path, script(source), "hdf5=+trace")
    assert all(re.fullmatch(r"h5shim\[\d+\] hdf5:trace H5\w+\(.*\) = .*", line) for line in lines)
    for pattern in [
        r'H5Fcreate\(name="a.h5"',
        r'H5Gcreate2\(.*name="g".* = 0x\w+ <a.h5:/g>',
        r"H5Screate_simple\(rank=2, extent=\[2, 3\]",
        r"H5Dwrite\(.* = 0, 48 bytes",
        r"H5Dread\(dataset=0x\w+ <a.h5:/g/x>.* 8 bytes",
        r"H5Awrite\(attribute=0x\w+ <a.h5:/g>",
    ]:
        assert any(re.search(pattern, line) for line in lines), pattern


def test_a_mistake_gets_one_warning_with_the_valid_words(tmp_path):
    (warning,) = traced(tmp_path, [build("cube.c")], "hdf=+trace;feed=+loud")
    assert all(word in warning for word in ["'hdf'", "'loud'", "hdf5, loader, sink, feed", "err, warn, fixme, trace"])


def test_channels_and_classes_are_separate(tmp_path):
    (tmp_path / "situ.cfg").write_text("* { exec: ./missing.so }")
    channels = {line.split()[1] for line in traced(tmp_path, [build("cube.c")], "all=+trace;hdf5=-trace")}
    assert channels == {"loader:trace", "sink:trace", "sink:err"}
    assert traced(tmp_path, [build("cube.c")], "", LIBSITU_DEBUG="freeproc=-err") == []


def test_logs_by_rank_and_lines_that_stay_whole(tmp_path):
    command = [*V1_10_MPI.mpiexec, "-n", 3, build("parallel.c", V1_10_MPI)]
    assert traced(tmp_path, command, "hdf5=+trace", H5SHIM_LOG="rank%r-%p.log") == []
    assert traced(tmp_path, command, "hdf5=+trace", H5SHIM_LOG="all.log") == []
    logs = sorted(tmp_path.glob("rank*.log"))
    assert [log.name[:5] for log in logs] == ["rank0", "rank1", "rank2"]
    assert all(log.read_text().startswith(f"h5shim[{log.stem[6:]}]") for log in logs)
    together = (tmp_path / "all.log").read_text().splitlines()
    assert len(together) == sum(log.read_text().count("\n") for log in logs)
    assert all(line.startswith("h5shim[") and line.count("h5shim[") == 1 for line in together)


def test_a_closed_stderr_does_not_end_the_program(tmp_path):
    env = environment({"LD_PRELOAD": SHIM, "H5SHIM_DEBUG": "hdf5=+trace"})
    with subprocess.Popen([build("random.c"), "1", "2000"], cwd=tmp_path, env=env, stderr=subprocess.PIPE) as program:
        program.stderr.close()
    assert program.returncode == 0
