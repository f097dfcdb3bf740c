"""Puts together the frames that several fields have of one step."""

from __future__ import annotations

import functools
import warnings
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from . import _native
from ._frame import Frame, Reading, numbers

if TYPE_CHECKING:
    from ._watch import Watch

# What a waiting frame costs beside its values.
OVERHEAD = 1024


def compare(a: Frame, b: Frame) -> int:
    """Negative if `a` is of an earlier step than `b`, and 0 if of the same, by the surest sign that both have."""
    readings = Reading(*a._reading), Reading(*b._reading)
    kinds = {("*" in reading.key, reading.step_axis is not None) for reading in readings}
    first: tuple[float, ...]
    second: tuple[float, ...]
    # A number in both names goes before time, which differs by half a step between staggered fields.
    if kinds != {(True, False)} and a.time is not None and b.time is not None:
        # One of them may have been stored in single precision.
        if float(np.float32(a.time)) == b.time or float(np.float32(b.time)) == a.time:
            return 0
        first, second = (a.time,), (b.time,)
    elif len(kinds) == 1:
        first, second = numbers(a.label), numbers(b.label)
    else:
        first, second = (a.step,), (b.step,)
    return (first > second) - (first < second)


class Together:
    """An iterator over whole steps. A TimeoutError does not end it."""

    def __init__(self, frames: Watch[Frame], names: Sequence[str], memory: int) -> None:
        if not names:
            raise TypeError("name the fields that make up a step")
        self._frames, self._memory = frames, memory
        self._waiting: dict[str, deque[Frame]] = {name: deque() for name in names}
        self._bytes = dict.fromkeys(names, 0)
        self._fields: dict[str, str] = {}
        self._has_yielded = False

    def __iter__(self) -> Together:
        return self

    def __enter__(self) -> Together:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops watching. The job goes on, and arrays stay valid."""
        self._frames.close()
        for queue in self._waiting.values():
            queue.clear()

    def __next__(self) -> dict[str, Frame]:
        while not self._line_up():
            frame = next(self._frames, None)
            if frame is None:
                if self._fields and not self._has_yielded:
                    missing = [name for name in self._waiting if name not in self._fields]
                    reason = f"nothing of {missing} came" if missing else "their times or numbers differ"
                    warnings.warn(f"h5shim: no step had all of {list(self._waiting)}: {reason}", RuntimeWarning, 2)
                raise StopIteration
            for name in self._waiting:
                if _native.matches([name], frame.field, frame.file, frame.path):
                    self._add(name, frame)
        self._has_yielded = True
        return {name: self._pop(name) for name in self._waiting}

    def _add(self, name: str, frame: Frame) -> None:
        if self._fields.setdefault(name, frame.field) != frame.field:
            raise ValueError(f"{name!r} matches both {self._fields[name]!r} and {frame.field!r}; give its path or file")
        queue = self._waiting[name]
        if frame.revision:
            for at, old in enumerate(queue):
                if old.step == frame.step and old.array.nbytes == frame.array.nbytes:
                    queue[at] = frame
            return
        queue.append(frame)
        self._bytes[name] += frame.array.nbytes + OVERHEAD
        while self._bytes[name] > self._memory and len(queue) > 2:
            self._pop(name)

    def _pop(self, name: str) -> Frame:
        frame = self._waiting[name].popleft()
        self._bytes[name] -= frame.array.nbytes + OVERHEAD
        return frame

    def _line_up(self) -> bool:
        """Drops the frames of steps that some field has gone past. Returns whether the first ones make a step."""
        while all(self._waiting.values()):
            newest = max((queue[0] for queue in self._waiting.values()), key=functools.cmp_to_key(compare))
            behind = [name for name, queue in self._waiting.items() if compare(queue[0], newest) < 0]
            if not behind:
                return True
            for name in behind:
                self._pop(name)
        return False
