"""`to_numpy.py WAY TOUCHES WRITER…`: starts stream.c, and is its reader in Python.

It reports the time at which it has each frame as a NumPy array or, if TOUCHES is 1, has also summed it. With
`settle=True` the first two frames would wait a second each for metadata, and later ones would come just as fast.
"""

import os
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Iterator[NDArray[Any]]


def from_run(writer: list[str], divert: list[str]) -> Arrays:
    import h5shim

    with h5shim.run(writer, divert=divert, settle=False) as job:
        for frame in job.watch("u"):
            yield frame.array
    assert job.returncode == 0


def from_watch(writer: list[str]) -> Arrays:
    """The writer's command is `h5shim run`, which waits for a line before it starts the program."""
    import h5shim

    feed = os.environ["H5SHIM_FEED"] = f"delivery-{os.getpid()}"
    with subprocess.Popen(writer, stdin=subprocess.PIPE, text=True) as job:
        while feed not in h5shim.feeds():
            time.sleep(0.01)
        frames = h5shim.watch("u", lossless=True, settle=False)
        print(file=job.stdin, flush=True)
        for frame in frames:
            yield frame.array
    assert job.returncode == 0


def from_sst(writer: list[str]) -> Arrays:
    """ADIOS2 at its fastest: the bare bindings, and one buffer for all steps."""
    from adios2 import bindings  # type: ignore[import-not-found]

    with subprocess.Popen(writer) as job:
        adios = bindings.ADIOS()
        io = adios.DeclareIO("io")
        io.SetEngine("sst")
        io.SetParameters({"SpeculativePreloadMode": "OFF"})
        engine, values = io.Open("frames", bindings.Mode.Read), np.ones(int(writer[-3]) // 8)
        while engine.BeginStep() == bindings.StepStatus.OK:
            engine.Get(io.InquireVariable("u"), values, bindings.Mode.Sync)
            yield values
            engine.EndStep()
        engine.Close()
    assert job.returncode == 0


way, touches, *writer = sys.argv[1:]
os.mkfifo("reports")
os.environ["REPORTS"] = "reports"
reports = os.open("reports", os.O_RDWR)
ways = {"run": from_run(writer, []), "divert": from_run(writer, ["u"]), "watch": from_watch(writer)}
for array in (ways | {"sst": from_sst(writer)})[way]:
    arrived = time.monotonic()
    total = array.sum()
    os.write(reports, struct.pack("dd", time.monotonic() if touches == "1" else arrived, total))
