"""Runs a program under the shim with a hub that keeps every block and frame, and compares those with its files."""

import json
import uuid
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
from harness import BUILT, SHIM, call, new_feed, started


class Tap:
    """`env` sends a program's writes here. The rest is filled in when the hub has ended."""

    def __init__(self, feed):
        self.env = {"LD_PRELOAD": SHIM, "H5SHIM_FEED": feed, "H5SHIM_JOB": feed}
        self.blocks, self.frames, self.summary = [], [], ""

    def read(self, folder):
        with open(folder / "values", "rb") as values, open(folder / "events.jsonl") as events:
            for event, size in map(json.loads, events):
                data = np.frombuffer(values.read(size), event["dtype"])
                if "block" in event:
                    raw = event["block"]
                    names = raw["place"] | {"member": raw["member"], "rank": raw["rank"]}
                    self.blocks.append(SimpleNamespace(**raw["block"] | names, values=data))
                    continue
                raw = event["frame"]
                missing = np.zeros(data.size, bool)
                for run in event["missing"]:
                    missing[run["start"] : run["start"] + run["len"]] = True
                shape = [-(-length // raw["stride"]) for length in raw["shape"]]
                known = raw | raw["place"] | raw["meta"] | event | {"field": raw["field"]["name"]}
                self.frames.append(SimpleNamespace(**known, array=data.reshape(shape), mask=missing.reshape(shape)))

    def fields(self):
        """The frames of each field, in the order of their steps."""
        fields = {}
        for frame in sorted(self.frames, key=lambda frame: frame.step):
            fields.setdefault(frame.field, []).append(frame)
        return fields

    def paths(self):
        return [block.path for block in self.blocks if block.first]

    def rebuilt(self):
        """Each dataset as the blocks leave it, by file, path and member. Unwritten cells are 0."""
        arrays = {}
        for block in self.blocks:
            key = (block.file, block.path, block.member)
            array = arrays[key] = resized(arrays.get(key, block.values[:0].reshape(-1)), block.extent)
            if array.dtype != block.values.dtype:
                array = arrays[key] = array.astype(np.result_type(array, block.values))
            if box := block.selection.get("Box"):
                window = tuple(slice(start, start + count) for start, count in zip(*box.values(), strict=True))
                array[window] = block.values.reshape(box["count"])
                continue
            at = 0
            for run in block.selection["Runs"]:
                array.reshape(-1)[run["start"] : run["start"] + run["len"]] = block.values[at : at + run["len"]]
                at += run["len"]
        return arrays


def resized(array, shape):
    if array.shape == tuple(shape):
        return array
    new = np.zeros(shape, array.dtype)
    if array.size:
        both = tuple(slice(min(lengths)) for lengths in zip(array.shape, shape, strict=True))
        new[both] = array[both]
    return new


@contextmanager
def tapping(folder, *options):
    tap, kept = Tap(new_feed()), folder / f"tap-{uuid.uuid4().hex[:8]}"
    kept.mkdir(parents=True)
    with started(BUILT / "examples/tap", tap.env["H5SHIM_FEED"], kept, *options) as tap.hub:
        assert tap.hub.stdout.readline() == "ready\n"
        yield tap
        tap.summary, errors = tap.hub.communicate(timeout=120)
        assert tap.hub.returncode == 0 and "panicked" not in errors, errors
    tap.read(kept)


def tapped(folder, command, *options, env=None, **settings):
    """Runs a command to its end; the finished process is the result's `done`."""
    with tapping(folder, *options) as tap:
        tap.done = call(*command, cwd=folder, env=tap.env | (env or {}), **settings)
    return tap


def stored(folder):
    """The values of each dataset of numbers in a folder's files, by file, path and member."""
    arrays = {}

    def add(key, array):
        for name in array.dtype.names or ():
            add((*key[:2], f"{key[2]}.{name}".lstrip(".")), array[name])
        if array.dtype.kind in "biufc":
            arrays[key] = array

    for path in filter(h5py.is_hdf5, filter(Path.is_file, folder.rglob("*"))):
        with h5py.File(path) as file:

            def visit(name, item, path=path):
                if isinstance(item, h5py.Dataset) and item.shape is not None and not item.dtype.hasobject:
                    add((str(path), f"/{name}", ""), np.asarray(item[()]))

            file.visititems(visit)
    return arrays


def check_captured(tap, folder):
    """The blocks are exactly what the files hold."""
    rebuilt, files = tap.rebuilt(), stored(folder)
    assert rebuilt, tap.summary
    assert not rebuilt.keys() - files.keys()
    for key, array in files.items():
        found = resized(rebuilt[key], array.shape) if key in rebuilt else np.zeros_like(array)
        np.testing.assert_array_equal(found, array, str(key))


def check_same_files(bare, other):
    expected, found = ({(Path(k[0]).relative_to(at), *k[1:]): v for k, v in stored(at).items()} for at in (bare, other))
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_array_equal(found[key], array, str(key), strict=True)


def unharmed(folder, command, *options, env=None, **settings):
    """Runs a command without the shim and with it, and checks that nobody could tell. The files are in `tap.folder`."""
    (folder / "bare").mkdir()
    bare_env = {name: value for name, value in (env or {}).items() if name != "LD_PRELOAD"}
    bare = call(*command, cwd=folder / "bare", env=bare_env, **settings)
    tap = tapped(folder / "shim", command, *options, env=env, **settings)
    tap.folder = folder / "shim"
    assert (tap.done.returncode, tap.done.stdout, tap.done.stderr) == (bare.returncode, bare.stdout, bare.stderr)
    check_same_files(folder / "bare", tap.folder)
    return tap


def captured(folder, command, *options, **settings):
    """As `unharmed`, and the blocks are exactly what the files hold."""
    tap = unharmed(folder, command, *options, **settings)
    check_captured(tap, tap.folder)
    return tap
