"""A job on several machines, as Dask arrays whose chunks stay on the machines that wrote them.

```
for frame in h5shim.dask.watch(client, "ez"):
    print(frame.step, frame.array.mean().compute())
```
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import os
import queue
import time
import uuid
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, Future, KilledWorker, wait

from . import _worker
from ._joining import Joiner, Step
from ._tiles import Cell, Grid, overlap, shape_of

__all__ = ["Frame", "Watch", "watch"]

# How often the scheduler is asked which workers live.
ROLL_CALL = 0.2


@dataclass(eq=False)
class Frame:
    """One field at one step, on all machines. The workers free its chunks when nothing refers to them any more."""

    array: da.Array
    """Cells that no machine delivered hold NaN, or 0 if the type has no NaN."""
    field: str
    file: str
    path: str
    step: int
    """Counts the field's steps from 0, skipped ones too."""
    label: str
    time: float | None
    complete: bool
    mask: da.Array | None
    """True where a cell is missing; None if the frame is complete."""
    skipped: int
    """How many of this field's steps have been skipped so far."""
    attrs: dict[str, Any]


async def _pin(change: int, dask_scheduler: Any) -> None:  # noqa: ANN401
    """Work stealing would move chunks to whichever worker is idle, so it rests while any watch is open."""
    stealing = dask_scheduler.extensions.get("stealing")
    watches, was_on = getattr(dask_scheduler, "_h5shim_pins", (0, False))
    if watches == 0:
        was_on = stealing is not None and "stealing" in dask_scheduler.periodic_callbacks
    dask_scheduler._h5shim_pins = (watches + change, was_on)
    if was_on and watches == 0:
        await stealing.stop()
    elif was_on and watches + change == 0:
        await stealing.start()


def _has_arrived(chunk: Future[Any]) -> bool:
    if chunk.status == "error" and not isinstance(error := chunk.exception(), _worker.LostError | KilledWorker):
        raise error
    return bool(chunk.status == "finished")


class Watch:
    """An iterator over frames, which ends when the job has ended on every machine."""

    workers: list[str]
    """The worker that has each machine's hub."""

    def __init__(self, client: Client, settings: dict[str, Any], timeout: float | None) -> None:
        self._is_open = False
        machines = {machine: worker for worker, machine in sorted(client.run(_worker.machine).items())}
        if not machines:
            raise RuntimeError("the cluster has no workers; call client.wait_for_workers(MACHINES) first")
        self.workers = sorted(machines.values())
        self._client, self._timeout, self._topic = client, timeout, f"h5shim-{uuid.uuid4().hex}"
        self._joiner, self._called = Joiner(self.workers), time.monotonic()
        self._counts: Counter[tuple[str, str]] = Counter()
        self._news: queue.SimpleQueue[tuple[float, dict[str, Any]]] = queue.SimpleQueue()
        self._releases: list[Future[None]] = []
        self._listen()
        client.run_on_scheduler(_pin, 1)
        self._is_open = True
        try:
            client.run(_worker.start, self._topic, settings, workers=self.workers)
        except BaseException:
            self.close()
            raise

    def _listen(self) -> None:
        news = self._news
        self._client.subscribe_topic(self._topic, lambda event: news.put((time.monotonic(), event[1])))
        # Subscribing is not acknowledged, so an echo shows that it has happened.
        while news.empty():
            self._client.log_event(self._topic, {"news": "echo"})
            time.sleep(0.02)

    def __iter__(self) -> Watch:
        return self

    def __next__(self) -> Frame:
        deadline = math.inf if self._timeout is None else time.monotonic() + self._timeout
        while self._is_open:
            self._read_news(0)
            if step := self._joiner.take(time.monotonic()):
                if frame := self._frame(step):
                    return frame
            elif self._joiner.is_over(time.monotonic()):
                self.close()
            elif time.monotonic() > deadline:
                raise TimeoutError(f"no step came within {self._timeout} s")
            else:
                self._read_news(0.05)
        raise StopIteration

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        # The collector may run on the client's own thread, where nothing can be waited for.
        with contextlib.suppress(Exception):
            if self._is_open and not self._client.asynchronous:
                self.close()

    def close(self) -> None:
        """Detaches from the job, which goes on. Frames that are held stay usable."""
        if self._is_open and self._client.status == "running":
            self._is_open, self._releases = False, []
            workers = [worker for worker in self._client.nthreads() if worker in self.workers]
            if workers:
                self._client.run(_worker.stop, self._topic, workers=workers, on_error="ignore")
            self._client.run_on_scheduler(_pin, -1)
            self._client.unsubscribe_topic(self._topic)

    def _read_news(self, seconds: float) -> None:
        gone = set()
        if time.monotonic() - self._called > ROLL_CALL:
            self._called, gone = time.monotonic(), self._joiner.running - self._client.nthreads().keys()
        with contextlib.suppress(queue.Empty):
            while True:
                when, news = self._news.get(timeout=seconds) if seconds else self._news.get_nowait()
                seconds, worker = 0, news.get("worker", "")
                if news["news"] == "started":
                    self._joiner.start(worker)
                elif news["news"] == "ended":
                    self._joiner.end(worker, when)
                elif news["news"] == "failed":
                    raise RuntimeError(f"the watch failed on the worker {worker}: {news['error']}")
                elif news["news"] == "share" and not self._joiner.add(worker, news, when):
                    self._release(worker, news["number"])
        for worker in gone & self._joiner.running:
            warnings.warn(f"h5shim: the worker {worker} has gone; frames lack its machine's part", RuntimeWarning, 3)
            self._joiner.end(worker, time.monotonic())

    def _submit(self, worker: str, *call: Any, key: object = None) -> Future[Any]:  # noqa: ANN401
        """A task that could run only on a worker that has gone would wait for ever. Elsewhere it fails at once."""
        return self._client.submit(*call, key=key, pure=False, workers=[worker], allow_other_workers=True)

    def _release(self, worker: str, number: int | None) -> None:
        if number is not None:
            # With `fire_and_forget`, a task that ends very soon stays in memory for good.
            self._releases = [release for release in self._releases if not release.done()]
            self._releases.append(self._submit(worker, _worker.release, self._topic, worker, number))

    def _frame(self, step: Step) -> Frame | None:
        """None if some machine had no room for its share."""
        number = self._counts[step.key, "steps"]
        self._counts[step.key, "steps"] += 1
        try:
            if any(share["number"] is None for share in step.shares.values()):
                self._counts[step.key, "skipped"] += 1
                return None
            array, mask = self._arrays(step)
        finally:
            for worker, share in step.shares.items():
                self._release(worker, share["number"])
        # Often only one rank writes the time and the attributes.
        shares = list(step.shares.values())
        when = next((share["time"] for share in shares if share["time"] is not None), None)
        attrs = {name: value for share in shares for name, value in share["attrs"].items()}
        field, file, path = (shares[0][name] for name in ("field", "file", "path"))
        skipped = self._counts[step.key, "skipped"]
        return Frame(array, field, file, path, number, step.label, when, mask is None, mask, skipped, attrs)

    def _arrays(self, step: Step) -> tuple[da.Array, da.Array | None]:
        shares, name = step.shares, f"h5shim-{uuid.uuid4().hex}"
        shape = [max(lengths) for lengths in zip(*(share["shape"] for share in shares.values()), strict=True)]
        dtype = np.dtype(next(iter(shares.values()))["dtype"])
        boxes = [
            (worker, tuple(map(tuple, box)), kind == "full")
            for worker, share in shares.items()
            for kind in ("full", "sparse")
            for box in share[kind]
        ]
        grid = Grid(shape, [box for _, box, _ in boxes], dtype.itemsize)
        owners: dict[Cell, str] = {}
        sharers: dict[Cell, set[str]] = defaultdict(set)
        for worker, box, is_full in boxes:
            for cell in grid.cells(box):
                sharers[cell].add(worker)
                if is_full and overlap(box, grid.box(cell)) == grid.box(cell):
                    owners[cell] = worker

        def cut(worker: str, cell: Cell, key: object = None) -> Future[Any]:
            details = shares[worker]["number"], grid.box(cell), dtype.name, cell in owners
            return self._submit(worker, functools.partial(_worker.cut, self._topic, worker, *details), key=key)

        cuts = {cell: [cut(worker, cell, (name, *cell))] for cell, worker in owners.items()}
        cuts |= {cell: [cut(worker, cell) for worker in sharers[cell]] for cell in sharers.keys() - owners.keys()}
        wait([future for futures in cuts.values() for future in futures])

        # A key whose task has failed cannot be given another.
        whole = all(_has_arrived(cuts[cell][0]) for cell in owners)
        name += "" if whole else "-partial"
        values: dict[Any, Any] = {}
        missing: dict[Any, Any] = {}
        has_holes = is_unsure = False
        for cell in grid.cells():
            futures = [future for future in cuts.get(cell, []) if _has_arrived(future)]
            key, mask_key, lengths = (name, *cell), (f"{name}-mask", *cell), shape_of(grid.box(cell))
            if futures and cell not in owners:
                merged, is_unsure = self._client.submit(_worker.merge, *futures), True
                values[key], missing[mask_key] = (operator.getitem, merged, 0), (operator.getitem, merged, 1)
                continue
            has_holes |= not futures
            missing[mask_key] = (functools.partial(np.broadcast_to, not futures, lengths),)
            values[key] = futures[0] if futures else (functools.partial(_worker.hole, lengths, dtype),)
        mask = da.Array(missing, f"{name}-mask", grid.chunks, bool)
        is_partial = has_holes or (is_unsure and self._client.compute(mask.any()).result())
        return da.Array(values, name, grid.chunks, dtype), mask if is_partial else None


def watch(
    client: Client,
    *datasets: str,
    feed: str | None = None,
    timeout: float | None = None,
    lossless: bool = False,
    backlog: int | None = None,
    **options: Any,  # noqa: ANN401
) -> Watch:
    """The steps of a job that runs, or starts later, on the machines of a cluster's workers.

    Args:
        client: of a cluster that already has a worker on each machine.
        datasets: globs, as for `--only`; with none, every dataset.
        feed: by default `H5SHIM_FEED`, or else `default`.
        timeout: the most seconds to wait for each frame before raising TimeoutError.
        lossless: make the job wait when the backlog is full. Otherwise steps are skipped, and counted.
        backlog: the bytes that a machine keeps of steps not yet yielded; by default a quarter of its worker's limit.
        options: those of `h5shim.watch` for the hubs. `memory` is 256 MiB by default, and limits no frame here.
    """
    if not isinstance(client, Client):
        raise TypeError("the first argument is a distributed.Client, as in watch(client, 'ez')")
    settings = {"datasets": datasets, "feed": feed or os.environ.get("H5SHIM_FEED"), "lossless": lossless}
    return Watch(client, settings | {"backlog": backlog, "options": {"memory": "256M"} | options}, timeout)
