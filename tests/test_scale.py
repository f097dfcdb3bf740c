"""Far beyond the usual sizes, nothing is lost and memory stays within its bounds. Sizes are in KiB."""

import re
from pathlib import Path

from builds import build
from harness import H5SHIM, SHIM, call, lines, new_feed, run_stats, started

MIB = 1024


def printed(done):
    return [int(word) for word in done.stdout.split()]


def resident(process):
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())))


def test_memory_is_flat_over_a_million_writes(tmp_path):
    writer, hub = [], []
    with started(H5SHIM, "run", "--sink", "stats:seen", "--", build("scale.c"), "million_writes", cwd=tmp_path) as run:
        for _ in range(2):
            writer.append(int(run.stdout.readline()))
            hub.append(resident(run))
            print(file=run.stdin, flush=True)
        assert run.wait() == 0
    print("writer", writer, "hub", hub)
    assert writer[1] - writer[0] < MIB / 4 and hub[1] - hub[0] < 4 * MIB
    frames = lines(tmp_path / "seen")
    assert [(frame["complete"], frame["max"]) for frame in frames] == [(True, 1099 + 1000 * n) for n in range(1000)]


def test_100000_datasets_open_at_once(tmp_path):
    command = [build("scale.c"), "open_datasets"]
    bare, (frames, done) = call(*command, cwd=tmp_path), run_stats(tmp_path, command)
    per_handle = (printed(done)[1] - printed(bare)[1]) / 100_000
    print("for each handle", per_handle)
    assert per_handle < 3
    assert {frame["field"]: frame["min"] for frame in frames} == {f"patch{n}": n for n in range(100_000)}


def test_64_writers_on_one_hub(tmp_path):
    frames, _ = run_stats(tmp_path, [build("scale.c"), "many_writers"], "--memory", "8M")
    found = sorted((Path(frame["file"]).stem, frame["step"], frame["min"], frame["count"]) for frame in frames)
    assert found == sorted((f"rank{n}", step, 100 * n + step, 1 << 15) for n in range(64) for step in range(20))


def test_one_write_of_5_gib_through_a_pool_of_256_mib(tmp_path):
    (frame,), done = run_stats(tmp_path, [build("scale.c"), "huge_write"], "--memory", "256M")
    assert [frame[key] for key in ("complete", "count", "min", "max")] == [True, 640 << 20, -1, 2]
    assert frame["mean"] == 1 / (640 << 20) and printed(done)[1] - printed(done)[0] < 8 * MIB


def test_the_memory_that_the_shim_adds(tmp_path):
    command = [build("scale.c"), "flood"]
    bare = printed(call(*command, cwd=tmp_path))[1]
    idle = printed(call(*command, cwd=tmp_path, env={"LD_PRELOAD": SHIM, "H5SHIM_FEED": new_feed()}))[1]
    frames, done = run_stats(tmp_path, command, "--memory", "64M", "--sink", "zarr:slow", "--compress", "--every", 5)
    print("idle", idle - bare, "streaming", printed(done)[1] - bare)
    assert idle - bare < 2 * MIB and 16 * MIB < printed(done)[1] - bare < (64 + 8) * MIB and len(frames) == 50
