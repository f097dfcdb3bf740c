"""What all tests share: where things are, and running programs under the shim."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILT = ROOT / "target/release"
H5SHIM = BUILT / "h5shim"
SHIM = BUILT / "libh5shim.so"
CASES = ROOT / "tests/cases"
PROGRAMS = ROOT / "tests/programs"
CONDA = Path(sys.prefix).parent / "conda"
PYTHON = sys.executable


def environment(env=None):
    return os.environ | {name: str(value) for name, value in (env or {}).items()}


def call(*command, cwd=None, env=None, status=0, timeout=120, **options):
    """Runs a command to its end, and checks its exit status unless `status` is None."""
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment(env),
        capture_output=True,
        text=True,
        errors="backslashreplace",
        timeout=timeout,
        **options,
    )
    assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done


@contextmanager
def started(*command, cwd=None, env=None, **options):
    """Runs a command in the background, with pipes, and ends its process group afterwards."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    words = [str(word) for word in command]
    with subprocess.Popen(
        words, cwd=cwd, env=environment(env), text=True, start_new_session=True, **pipes | options
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def until(condition, timeout=30):
    """Waits for `condition()` to give something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def new_feed():
    return f"test-{uuid.uuid4().hex[:12]}"


def script(source):
    """The command that runs Python source, with h5py and NumPy (as np) imported."""
    return [PYTHON, "-c", "import h5py, numpy as np\n" + source]


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def run_stats(folder, command, *options, **settings):
    """Runs a command under `h5shim run`; returns the statistics of its frames and the finished process."""
    stats = folder / f"stats-{uuid.uuid4().hex[:8]}.jsonl"
    done = call(H5SHIM, "run", "--sink", f"stats:{stats}", *options, "--", *command, cwd=folder, **settings)
    return lines(stats), done
