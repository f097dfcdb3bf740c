"""What runs on a Dask worker: it keeps the blocks that its machine's ranks write, and tells the client where they lie.

The hub says which step they belong to. Its own frames are not used, since they have the size of the whole domain.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._frame import Block, Frame, Reading, Settled
from ._stream import SLICE, Request, open_feed
from ._tiles import Box, coalesced, overlap, shape_of, within

# A block this many steps behind the field's last frame belongs to no frame that is still to come.
STALE = 64

Painted = tuple[NDArray[Any], NDArray[np.bool_]]
"""Values, and which of them are missing."""


class LostError(RuntimeError):
    """The worker that held some values has gone."""


class Piece(NamedTuple):
    """The part of a block that is in one frame."""

    box: Box
    values: NDArray[Any]
    points: tuple[NDArray[np.intp], ...] | None
    """The cell of each value, if they do not fill the box."""


def machine() -> tuple[str, int]:
    """The same for the processes that can share a feed."""
    return Path("/proc/sys/kernel/random/boot_id").read_text(), os.stat("/proc/self/ns/net").st_ino


def piece_of(block: Block, frame: Frame) -> tuple[Piece | None, bool]:
    """What a block has in a frame, and whether no later frame needs it."""
    reading, shape = Reading(*frame._reading), list(frame.array.shape)
    axis, is_dropped = reading.step_axis, len(shape) < len(block.extent)
    if axis is None and reading.appends:
        axis = next((axis for axis, length in enumerate(shape) if length != block.extent[axis]), None)
    if axis is not None and is_dropped:
        shape.insert(axis, 1)
    corner = [int(frame.label.rpartition(":")[2]) if number == axis else 0 for number in range(len(shape))]
    window = tuple((at, at + length) for at, length in zip(corner, shape, strict=True))
    kept = [number for number in range(len(shape)) if not (is_dropped and number == axis)]

    piece = None
    if block.start is not None:
        bounds = tuple((at, at + length) for at, length in zip(block.start, block.array.shape, strict=True))
        if (both := overlap(bounds, window)) is not None:
            box = tuple((both[number][0] - corner[number], both[number][1] - corner[number]) for number in kept)
            piece = Piece(box, np.reshape(block.array[within(both, bounds)], shape_of(box)), None)
    else:
        index = np.array(block.index)
        bounds = tuple((int(row.min()), int(row.max()) + 1) for row in index)
        inside = np.all([(start <= row) & (row < end) for row, (start, end) in zip(index, window, strict=True)], axis=0)
        if inside.any():
            points = tuple(index[number][inside] - corner[number] for number in kept)
            box = tuple((int(row.min()), int(row.max()) + 1) for row in points)
            piece = Piece(box, block.array[inside], points) if kept else Piece((), block.array[inside][-1], None)
    return piece, axis is None or bounds[axis][1] <= window[axis][1] - (0 if piece else STALE)


def stored(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Converts as HDF5 does: integers saturate, and a float that is too large is infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.asarray(values).astype(dtype, copy=False)
    if dtype.kind in "iu" and values.dtype != dtype:
        limits = np.iinfo(dtype)
        result = np.where(values >= limits.max, dtype.type(limits.max), result)
        result = np.where(values <= limits.min, dtype.type(limits.min), result)
    return result


def hole(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A chunk that nobody has written: NaN, or zero for types that have none."""
    return np.full(shape, np.nan if dtype.kind in "fc" else 0, dtype)


def merge(*parts: Painted) -> Painted:
    """One chunk from what several machines have of it."""
    values, missing = parts[0][0].copy(), parts[0][1].copy()
    for more, lacking in parts[1:]:
        np.copyto(values, more, where=~lacking)
        missing &= lacking
    return values, missing


class Collector:
    """One watch on one machine."""

    def __init__(self, worker: Any, topic: str, settings: dict[str, Any]) -> None:  # noqa: ANN401
        request = Request(only=settings["datasets"], blocks=True, outlines=True, settle=False, lossless=True)
        self._source = open_feed(settings["feed"], settings["options"]).subscribe(request)
        self._worker, self._topic, self._lossless = worker, topic, settings["lossless"]
        self._room = settings["backlog"] or (worker.memory_manager.memory_limit or 4 << 30) // 4
        self._blocks: dict[tuple[str, str], dict[object, Block]] = defaultdict(dict)
        self._whole: dict[int, tuple[str, str]] = {}
        self._unsettled: dict[tuple[int, int], dict[str, Any]] = {}
        self._numbers = itertools.count()
        self._changed = threading.Condition()
        self._is_stopped = False
        self.shares: dict[int, list[Piece]] = {}
        threading.Thread(target=self._run, name="h5shim", daemon=True).start()

    def _tell(self, **news: object) -> None:
        self._worker.log_event(self._topic, news)

    def _run(self) -> None:
        inbox: deque[Frame | Block | Settled] = deque()
        has_job = False
        try:
            while self._source.receive(inbox, SLICE):
                if not has_job and (has_job := self._source.has_seen_job):
                    self._tell(news="started")
                if inbox:
                    self._take(inbox.pop())
            for share in self._unsettled.values():
                self._tell(**share)
            self._tell(news="ended")
        except Exception as error:
            self._tell(news="failed", error=repr(error))
            raise
        finally:
            self._source.close()
            self._blocks.clear()

    def _take(self, item: Frame | Block | Settled) -> None:
        if isinstance(item, Block):
            # A write over the same cells replaces the earlier one.
            blocks, cells = self._blocks[item.file, item.path], (item.member, item.start, item.array.shape, item._runs)
            blocks.pop(cells, None)
            blocks[cells] = item
        elif isinstance(item, Settled):
            if share := self._unsettled.pop((item.field, item.step), None):
                self._tell(**share | {"time": item.time, "attrs": item.attrs})
        else:
            self._share(item)

    def _pieces(self, frame: Frame) -> list[Piece]:
        reading, place, pieces = Reading(*frame._reading), (frame.file, frame.path), []
        # Other ranks may have written a whole dataset again after its frame.
        if (last := self._whole.pop(reading.field, place)) != place:
            self._blocks.pop(last, None)
        if frame.complete and reading.step_axis is None:
            self._whole[reading.field] = place
        blocks = self._blocks[place]
        for cells, block in list(blocks.items()):
            if not block.member or reading.key.endswith(block.member if block.member[0] == "[" else f".{block.member}"):
                piece, is_spent = piece_of(block, frame)
                pieces += [piece] if piece else []
                if is_spent:
                    del blocks[cells]
        if not blocks:
            del self._blocks[place]
        return pieces

    def _share(self, frame: Frame) -> None:
        reading, pieces, number = Reading(*frame._reading), self._pieces(frame), next(self._numbers)

        def has_room() -> bool:
            shares = [*self.shares.values(), pieces]
            return len(shares) == 1 or sum(p.values.nbytes + 1024 for share in shares for p in share) <= self._room

        with self._changed:
            if self._lossless and not has_room():
                # The client cannot take what it has not been told of.
                for step in list(self._unsettled):
                    self._tell(**self._unsettled.pop(step))
                self._changed.wait_for(lambda: self._is_stopped or has_room())
            if is_kept := has_room():
                self.shares[number] = pieces
        share = {name: getattr(frame, name) for name in ("field", "file", "path", "label", "time", "attrs")}
        share |= {"news": "share", "number": number if is_kept else None, "key": reading.key}
        share |= {"shape": frame.array.shape, "dtype": frame.array.dtype.name}
        share |= {"full": coalesced(piece.box for piece in pieces if piece.points is None)}
        share |= {"sparse": coalesced(piece.box for piece in pieces if piece.points is not None)}
        if reading.settled or frame.revision:
            self._tell(**share)
        else:
            self._unsettled[reading.field, frame.step] = share

    def release(self, number: int) -> None:
        """Frees a share."""
        with self._changed:
            self.shares.pop(number, None)
            self._changed.notify()

    def stop(self) -> None:
        """Detaches from the job."""
        with self._changed:
            self._is_stopped = True
            self.shares.clear()
            self._changed.notify()
        self._source.close()


COLLECTORS: dict[tuple[str, str], Collector] = {}


def start(topic: str, settings: dict[str, Any], dask_worker: Any) -> None:  # noqa: ANN401
    """Hosts or joins this machine's hub."""
    COLLECTORS[topic, dask_worker.address] = Collector(dask_worker, topic, settings)


def stop(topic: str, dask_worker: Any) -> None:  # noqa: ANN401
    """Undoes `start`."""
    if collector := COLLECTORS.pop((topic, dask_worker.address), None):
        collector.stop()


def release(topic: str, address: str, number: int) -> None:
    """Frees a share whose chunks have been cut."""
    if collector := COLLECTORS.get((topic, address)):
        collector.release(number)


def cut(topic: str, address: str, number: int, box: Box, dtype_name: str, is_full: bool) -> NDArray[Any] | Painted:
    """One chunk of a share; with its mask unless it `is_full`."""
    collector, dtype = COLLECTORS.get((topic, address)), np.dtype(dtype_name)
    pieces = collector.shares.get(number) if collector else None
    if pieces is None:
        raise LostError(f"these values were on the worker {address}, which has gone; later frames will be partial")
    shape = shape_of(box)
    values, missing = (np.empty(shape, dtype), None) if is_full else (hole(shape, dtype), np.ones(shape, bool))
    for piece in pieces:
        if (both := overlap(piece.box, box)) is None:
            continue
        target: tuple[Any, ...]
        if piece.points is None:
            target, source = within(both, box), piece.values[within(both, piece.box)]
        else:
            sides = list(zip(piece.points, box, strict=True))
            inside = np.all([(start <= row) & (row < end) for row, (start, end) in sides], axis=0)
            target, source = tuple(row[inside] - start for row, (start, _) in sides), piece.values[inside]
        values[target] = stored(source, dtype)
        if missing is not None:
            missing[target] = False
    return values if missing is None else (values, missing)
