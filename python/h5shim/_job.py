"""Starts a job under the shim, with a hub of its own in this process."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import functools
import math
import os
import subprocess
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from . import _native
from ._frame import Block, Frame
from ._steps import Together
from ._stream import HUB_OPTIONS, SLICE, Request, Stream, listed, open_feed
from ._watch import Watch

# How long a job has between SIGTERM and SIGKILL when an exception leaves its `with` block.
GRACE = 10


class Outcome(NamedTuple):
    """What the hub says at the job's end."""

    summary: list[str]
    gaps: list[str]
    writers: int


def _stop_hub_after(pid: int, feed: _native.Feed, outcome: Future[Outcome]) -> None:
    # The exit status is left for Popen to take.
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    try:
        outcome.set_result(Outcome(*feed.end_job()))
    except Exception as error:
        outcome.set_exception(error)


class Job:
    """A running job, as `run` gives it. Leaving a `with` block waits for it; an exception there ends it."""

    feed: str
    """The feed's name, for `h5shim attach --feed`."""
    process: subprocess.Popen[Any]

    def __init__(self, command: list[str], feed: _native.Feed, request: Request, popen: dict[str, Any]) -> None:
        if not feed.is_new:
            raise RuntimeError(f"the feed {feed.name!r} has a hub already; choose another name, or none")
        # Nobody knows yet what will be watched, so everything is kept from the start.
        blocks = dataclasses.replace(request, frames=False, blocks=True)
        sources: dict[type, _native.Source] = {Frame: feed.subscribe(request), Block: feed.subscribe(blocks)}
        given: Mapping[str, str] = os.environ if popen.get("env") is None else popen["env"]
        env = {**given, **dict(feed.begin_job(_native.shim_path(), given.get("LD_PRELOAD")))}
        popen["env"] = env
        self.feed, self.process = feed.name, subprocess.Popen(command, **popen)
        self._memory = feed.memory
        self._outcome: Future[Outcome] = Future()
        self._stream = Stream(sources, functools.partial(_explain, command, self._outcome, sources))
        threading.Thread(target=_stop_hub_after, args=(self.process.pid, feed, self._outcome), daemon=True).start()

    def __enter__(self) -> Job:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._stream.close()
        try:
            if kind is None:
                self.process.__exit__(None, None, None)
        finally:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(GRACE)
            self.process.kill()
            self.process.__exit__(None, None, None)
            self._outcome.result()

    @property
    def returncode(self) -> int | None:
        """As in `subprocess`: None while the job runs."""
        return self.process.poll()

    @property
    def summary(self) -> str | None:
        """What `h5shim run` would print at the end; None until then."""
        return "\n".join(self._outcome.result().summary) if self._outcome.done() else None

    def watch(self, *fields: str, timeout: float | None = None, latest: bool = False) -> Watch[Frame]:
        """Every frame of the fields, from the job's first on if no other watch has been iterated yet."""
        return Watch(self._stream, self._stream.join(Frame, fields), fields, timeout, latest, owns=False)

    def steps(self, *fields: str, timeout: float | None = None) -> Together:
        """For each step that all of `fields` have, their frames by the names given."""
        return Together(self.watch(*fields, timeout=timeout), fields, self._memory)

    def blocks(self, *datasets: str, timeout: float | None = None) -> Watch[Block]:
        """Every write to the datasets that match, as the program made it."""
        return Watch(self._stream, self._stream.join(Block, datasets), datasets, timeout, False, owns=False)

    def wait(self, timeout: float | None = None) -> int:
        """Waits for the job's end, and gives its exit status. Only watches that exist by now get what it writes."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while self._stream.advance(Frame, SLICE) or self._stream.advance(Block, SLICE) or self.returncode is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the job is still running after {timeout} s")
            if not self._stream.is_open:
                time.sleep(SLICE / 5)
        self._outcome.result()
        return self.process.wait()

    def terminate(self) -> None:
        """Sends the job SIGTERM. Watches end after what it had written."""
        self.process.terminate()


def _explain(command: list[str], outcome: Future[Outcome], sources: dict[type, _native.Source]) -> str | None:
    """What the job wrote and a watch cannot have had."""
    with contextlib.suppress(concurrent.futures.TimeoutError):
        _, gaps, writers = outcome.result(1)
        if not writers:
            return f"nothing was captured: {_native.why_nothing(command)}"
        losses = gaps.copy()
        if missed := sources[Frame].missed:
            losses.append(f"{missed} frames were skipped, being larger than `memory` or waiting longer than `patience`")
        return "; ".join(losses) or None
    return None


def run(
    command: Sequence[str | os.PathLike[str]],
    *,
    only: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    divert: str | Sequence[str] = (),
    settle: bool = True,
    feed: str | None = None,
    **options: Any,  # noqa: ANN401
) -> Job:
    """Starts a job whose every frame can be watched. The job waits when the frames are not taken in time.

    Args:
        command: a program and its arguments.
        only: globs of the datasets to capture; the job copies no others.
        exclude: globs of datasets not to capture.
        divert: globs of datasets whose writes come here INSTEAD of going to the file.
        settle: wait, at most a second, for a time or attributes that the program writes after the values.
        feed: the feed's name; by default a unique one.
        options: those of the hub, as in `watch`, and those of `subprocess.Popen`, such as `cwd`, `env` and `stdout`.
    """
    if isinstance(command, str) or not command:
        raise TypeError("the command is a list of a program and its arguments, such as ['meep', 'ring.ctl']")
    hub = {name: options.pop(name) for name in HUB_OPTIONS if name in options}
    opened = open_feed(feed or f"run-{os.getpid()}-{uuid.uuid4().hex[:6]}", hub, listed(divert))
    request = Request(only=listed(only), exclude=listed(exclude), settle=settle, lossless=True, is_job=True)
    return Job([os.fspath(word) for word in command], opened, request, options)
