"""Iterating over a running job's frames, steps and blocks."""

from __future__ import annotations

import dataclasses
import math
import os
import time
import warnings
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from . import _native
from ._frame import Block, Frame
from ._steps import Together
from ._stream import SLICE, Inbox, Request, Stream, open_feed

Item = TypeVar("Item", Frame, Block)


class Watch(Generic[Item]):
    """An iterator over frames or blocks, which ends when the job does. It receives from the moment it is made."""

    def __init__(
        self, stream: Stream, inbox: Inbox, names: Sequence[str], timeout: float | None, latest: bool, owns: bool
    ) -> None:
        self._stream, self._names, self._timeout, self._latest, self._owns = stream, names, timeout, latest, owns
        self._inbox: Inbox | None = inbox
        self._source = stream.sources[inbox.kind]
        self._passed_over = 0
        self._has_yielded = False

    def __iter__(self) -> Watch[Item]:
        return self

    def __next__(self) -> Item:
        item = self.next()
        if item is None:
            raise StopIteration
        return item

    def __enter__(self) -> Watch[Item]:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def skipped(self) -> int:
        """How many frames or blocks have been missed so far."""
        return self._source.missed + self._passed_over

    def next(self, timeout: float | None = None) -> Item | None:
        """The next item, or None at the end. After a TimeoutError the watch goes on where it was."""
        return self._take(timeout, self._latest)

    def latest(self: Watch[Frame], timeout: float | None = None) -> Frame | None:
        """Like `next`, but passes over each frame that a later one of its field has replaced."""
        return self._take(timeout, True)

    def close(self) -> None:
        """Stops watching. The job goes on, and arrays stay valid."""
        self._inbox = None
        if self._owns:
            self._stream.close()

    def _take(self, timeout: float | None, latest: bool) -> Item | None:
        timeout = self._timeout if timeout is None else timeout
        deadline, is_open = math.inf if timeout is None else time.monotonic() + timeout, True
        while (inbox := self._inbox) and not inbox.items:
            if not is_open:
                self._end()
                return None
            left = deadline - time.monotonic()
            is_open = self._stream.advance(inbox.kind, max(left, 0), inbox)
            if left <= 0 and is_open and not inbox.items:
                raise TimeoutError(self._why_late(timeout))
        if not inbox:
            return None
        if latest:
            self._catch_up(inbox)
        self._has_yielded = True
        item: Item = inbox.items.popleft()
        if inbox.skipped and isinstance(item, Frame) and inbox.skipped[item.field]:
            return dataclasses.replace(item, skipped=item.skipped + inbox.skipped[item.field])
        return item

    def _catch_up(self, inbox: Inbox) -> None:
        """Leaves the newest frame of each field. A job that is faster than this cannot keep it for long."""
        deadline, before = time.monotonic() + 10 * SLICE, -1
        while before != (before := self._stream.arrivals) and time.monotonic() < deadline:
            self._stream.advance(Frame, 0)
            newest: dict[str, Frame] = {}
            for frame in [inbox.items.popleft() for _ in range(len(inbox.items))]:
                if frame.field in newest:
                    inbox.skipped[frame.field] += 1
                    self._passed_over += 1
                newest[frame.field] = frame
            inbox.items.extendleft(reversed(newest.values()))

    def _subject(self) -> str:
        return " or ".join(map(repr, self._names)) or "any field"

    def _why_late(self, timeout: float | None) -> str:
        if self._owns and not self._source.has_seen_job:
            return f"no job came within {timeout} s; start it with LD_PRELOAD=$(h5shim lib), or see h5shim.feeds()"
        return f"nothing of {self._subject()} came within {timeout} s"

    def _end(self) -> None:
        self.close()
        reason = self._stream.explain()
        if not self._has_yielded and not reason:
            seen = ", ".join(list(self._stream.seen)[:24])
            reason = f"the job ended with nothing of {self._subject()}" + f"; its fields are {seen}" * bool(seen)
            reason += f"; {self.skipped} were skipped, as frames larger than `memory` are" * bool(self.skipped)
        if reason:
            warnings.warn(f"h5shim: {reason}", RuntimeWarning, stacklevel=5)


def _attach(
    kind: type, feed: str | None, request: Request, timeout: float | None, options: dict[str, Any]
) -> tuple[Watch[Any], int]:
    opened = open_feed(feed, options)
    is_new, source = opened.is_new, opened.subscribe(request)
    if options and not is_new:
        warnings.warn(f"h5shim: the feed {opened.name!r} has a hub already, whose options hold", RuntimeWarning, 3)
    if feed is None and "H5SHIM_FEED" not in os.environ and not (source.has_seen_job or request.follow):
        others = [name for name in _native.feeds() if name != opened.name]
        if others:
            warnings.warn(f"h5shim: waiting on the feed 'default'; for feed= there are {others}", RuntimeWarning, 3)
    stream = Stream({kind: source})
    return Watch(stream, stream.join(kind), request.fields, timeout, request.latest, owns=True), opened.memory


def watch(
    *fields: str,
    feed: str | None = None,
    timeout: float | None = None,
    latest: bool = False,
    lossless: bool = False,
    settle: bool = True,
    follow: bool = False,
    **options: Any,  # noqa: ANN401
) -> Watch[Frame]:
    """The frames of a job that is running, or that starts later.

    Args:
        fields: names or globs; with none, every field.
        feed: by default `H5SHIM_FEED`, or else `default`.
        timeout: the most seconds to wait for each frame before raising TimeoutError.
        latest: yield only the newest frame of each field, as a live plot should.
        lossless: make the job wait for this watch. Otherwise frames are skipped, and counted, once too many queue up.
        settle: wait, at most a second, for a time or attributes that the program writes after the values.
        follow: go on to the feed's next job instead of ending.
        options: `memory`, `patience`, `step_axis`, `step_pattern`, `axes` and `spacing`, if the feed has no hub yet.
    """
    request = Request(fields, settle=settle, lossless=lossless, latest=latest, follow=follow)
    return _attach(Frame, feed, request, timeout, options)[0]


def latest(field: str, *, feed: str | None = None, timeout: float | None = None) -> Frame:
    """One frame of a running job: the next that it writes. Raises EOFError if the job ends first."""
    with _attach(Frame, feed, Request([field], latest=True), timeout, {})[0] as frames:
        frame: Frame | None = frames.next()
    if frame is None:
        raise EOFError(f"the job ended with no further frame of {field!r}")
    return frame


def steps(
    *fields: str,
    feed: str | None = None,
    timeout: float | None = None,
    lossless: bool = False,
    follow: bool = False,
    **options: Any,  # noqa: ANN401
) -> Together:
    """For each step that all of `fields` have, their frames by the names given. The rest is as in `watch`."""
    frames, memory = _attach(Frame, feed, Request(fields, lossless=lossless, follow=follow), timeout, options)
    return Together(frames, fields, memory)


def blocks(
    *datasets: str,
    feed: str | None = None,
    timeout: float | None = None,
    lossless: bool = False,
    follow: bool = False,
    **options: Any,  # noqa: ANN401
) -> Watch[Block]:
    """Each write to the datasets that match, as the program made it. The rest is as in `watch`."""
    request = Request(datasets, frames=False, blocks=True, lossless=lossless, follow=follow)
    return _attach(Block, feed, request, timeout, options)[0]
