"""Opens feeds, and shares what their subscriptions give among the watches that want it."""

from __future__ import annotations

import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _native
from ._frame import Block, Frame, Settled

# The longest wait in native code, and so the longest that Ctrl-C takes.
SLICE = 0.05
HUB_OPTIONS = ("memory", "patience", "step_axis", "step_pattern", "axes", "spacing")


@dataclass(frozen=True)
class Request:
    """What a subscription asks for. The native module reads these by name."""

    fields: Sequence[str] = ()
    only: Sequence[str] = ()
    exclude: Sequence[str] = ()
    frames: bool = True
    blocks: bool = False
    outlines: bool = False
    """Frames of any size but without values, and `Settled`."""
    settle: bool = True
    lossless: bool = False
    latest: bool = False
    follow: bool = False
    is_job: bool = False
    """The feed's hub is this job's own, so the subscription ends with it and no sooner."""


def listed(globs: str | Sequence[str]) -> list[str]:
    """One glob or several, as a list."""
    return [globs] if isinstance(globs, str) else list(globs)


def open_feed(name: str | None, options: Mapping[str, Any], divert: Sequence[str] = ()) -> _native.Feed:
    """Joins a feed's hub, or hosts one with `options`, which are those of the command line."""
    words = []
    for option, value in options.items():
        if option not in HUB_OPTIONS:
            raise TypeError(f"there is no option {option!r}; those of the hub are {', '.join(HUB_OPTIONS)}")
        values = value if isinstance(value, list | tuple) else [value] * (value is not None)
        if option in ("axes", "spacing") and values and not any("=" in str(value) for value in values):
            values = [",".join(map(str, values))]
        words += [f"--{option.replace('_', '-')}={value}" for value in values]
    return _native.Feed(name, words, divert)


class Inbox:
    """What has come for one watch."""

    def __init__(self, kind: type, globs: Sequence[str], skipped: Counter[str]) -> None:
        self.kind, self.globs = kind, globs
        self.items: deque[Any] = deque()
        # By field, the frames that came before the watch, or that it passed over.
        self.skipped = skipped
        self._takes: dict[str, bool] = {}

    def takes(self, item: Frame | Block | Settled) -> bool:
        """Whether the item is for this watch."""
        if not self.globs or not isinstance(item, self.kind):
            return isinstance(item, self.kind)
        if isinstance(item, Block):
            return _native.matches(self.globs, item.path, item.file, item.path)
        assert isinstance(item, Frame)
        if item.field not in self._takes:
            self._takes[item.field] = _native.matches(self.globs, item.field, item.file, item.path)
        return self._takes[item.field]


class Stream:
    """A subscription for frames, one for blocks, or both. Whichever watch waits takes events for all."""

    def __init__(self, sources: dict[type, _native.Source], explain: Callable[[], str | None] = lambda: None) -> None:
        self.sources = sources
        self.explain = explain
        self.seen: Counter[str] = Counter()
        self.arrivals = 0
        self._open = dict(sources)
        self._inboxes: list[weakref.ref[Inbox]] = []
        self._arrived: deque[Frame | Block | Settled] = deque()
        self._turn = threading.Lock()

    @property
    def is_open(self) -> bool:
        """Whether more may come."""
        return bool(self._open)

    def join(self, kind: type, globs: Sequence[str] = ()) -> Inbox:
        """A new inbox, which is filled for as long as it is held."""
        if kind not in self._open:
            what = kind.__name__.lower()
            raise RuntimeError(f"the job's {what}s have been let go; ask for them before iterating or waiting")
        # This refuses a bad glob now, and not when the first item comes.
        _native.matches(globs, "", "", "")
        inbox = Inbox(kind, globs, self.seen.copy())
        self._inboxes = [known for known in self._inboxes if known()] + [weakref.ref(inbox)]
        return inbox

    def advance(self, kind: type, seconds: float, inbox: Inbox | None = None) -> bool:
        """Waits a little for one item of a kind, unless another thread fills `inbox` first. False at the end."""
        if not self._turn.acquire(timeout=min(seconds, 0.002)):
            return True
        try:
            self._deliver()
            if len(self._open) > 1 or kind not in self._open:
                self._tend_others(kind)
            source = self._open.get(kind)
            if source and not source.receive(self._arrived, 0 if inbox and inbox.items else min(seconds, SLICE)):
                self._open.pop(kind, None)
            self._deliver()
            return kind in self._open
        finally:
            self._turn.release()

    def _tend_others(self, kind: type) -> None:
        """The job must not wait for the other subscription while this one is read."""
        for other, source in [(other, source) for other, source in self._open.items() if other is not kind]:
            if not any((inbox := known()) and inbox.kind is other for known in self._inboxes):
                source.close()
            deadline = time.monotonic() + SLICE
            while (is_open := source.receive(self._arrived, 0)) and self._arrived and time.monotonic() < deadline:
                self._deliver()
            if not is_open:
                self._open.pop(other, None)

    def _deliver(self) -> None:
        while self._arrived:
            item = self._arrived.popleft()
            self.arrivals += 1
            if isinstance(item, Frame):
                self.seen[item.field] += 1
            for known in self._inboxes:
                if (inbox := known()) and inbox.takes(item):
                    inbox.items.append(item)

    def close(self) -> None:
        """Unsubscribes. What has come stays in the inboxes."""
        for source in self.sources.values():
            source.close()
