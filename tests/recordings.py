"""What the tests of recordings share: making one, and reading it with the code that the docs give."""

import json
import re
from types import SimpleNamespace

from builds import V1_10, V1_10_MPI, build
from harness import H5SHIM, PROGRAMS, PYTHON, ROOT, call
from mcap.reader import make_reader
from mcap.writer import Writer

SAMPLE = [PYTHON, PROGRAMS / "report/sample.py"]
VERSION_1 = ROOT / "tests/data/v1.mcap"

source = {}
exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/recordings.md").read_text(), re.DOTALL)[1], source)
docs = SimpleNamespace(**source)


def serial(*arguments, hdf5=V1_10):
    return [build("report/serial.c", hdf5), *arguments]


def ranks(mode, count=2, hdf5=V1_10_MPI):
    return [*hdf5.mpiexec, "-n", count, build("report/ranks.c", hdf5), mode]


def record(folder, command, *options, name="run.mcap"):
    call(H5SHIM, "run", "--record", name, *options, "--", *command, cwd=folder)
    return folder / name


def report(*arguments, status=0):
    return json.loads(call(H5SHIM, "report", "--format", "json", *arguments, status=status).stdout)


def named_calls(path):
    """Every call as an object, with its function's name, and its object's file and path."""
    functions, objects = docs.table(path, "functions"), docs.table(path, "objects") | {0: {"file": None, "path": None}}
    calls = []
    for batch in docs.calls(path):
        for values in zip(*(column.tolist() for column in batch.values()), strict=True):
            row = dict(zip(batch, values, strict=True))
            calls.append(SimpleNamespace(**row | objects[row["object"]], name=functions[row["function"]]["name"]))
    return calls


def chunks(path):
    """The index of each chunk, with the topics in it."""
    with open(path, "rb") as file:
        summary = make_reader(file).get_summary()
    return [(one, {summary.channels[n].topic for n in one.message_index_offsets}) for one in summary.chunk_indexes]


def rewrite(path, to, profile="h5shim", **header):
    """Copies a recording with Python's writer, with changes to its header."""
    with open(path, "rb") as old, open(to, "wb") as new:
        reader, writer = make_reader(old), Writer(new)
        writer.start(profile)
        for name, pairs in docs.metadata(path).items():
            del pairs["crc32"]
            writer.add_metadata(name, pairs | header if name == "h5shim.header" else pairs)
        topics = {
            topic: writer.register_channel(topic, "msgpack", 0) for topic in ["values", "events", "calls", "tables"]
        }
        for _, channel, one in reader.iter_messages(log_time_order=False):
            writer.add_message(topics[channel.topic], one.log_time, one.data, one.publish_time, one.sequence)
        writer.finish()
    return to
