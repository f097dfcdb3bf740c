"""Decides, from what each machine has said, when a step is as whole as it will get."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ._frame import numbers
from ._tiles import coalesced, shape_of

# How long a machine that has never written a field, or has no job, is waited for.
LAG = 10.0

Share = dict[str, Any]
"""A worker's word on what its machine has of one step."""


@dataclass
class Step:
    """One field at one step, on all machines."""

    key: str
    label: str
    since: float
    shares: dict[str, Share] = field(default_factory=dict)
    is_covered: bool = False


class Joiner:
    """Joins shares by the field's key and the step's label, which are the same on every machine."""

    def __init__(self, workers: list[str]) -> None:
        self.running = set(workers)
        self._started: set[str] = set()
        self._last_end: float | None = None
        self._steps: dict[str, dict[str, Step]] = defaultdict(dict)
        # By field: the last label of each machine, the machines that write nothing, and the last labels given out.
        self._reached: dict[str, dict[str, tuple[float, ...]]] = defaultdict(dict)
        self._silent: dict[str, set[str]] = defaultdict(set)
        self._given: dict[str, dict[str, None]] = defaultdict(dict)

    def start(self, worker: str) -> None:
        """A job has come on a worker's machine."""
        self._started.add(worker)

    def end(self, worker: str, now: float) -> None:
        """A machine will say no more."""
        if worker in self.running and worker in self._started:
            self._last_end = now
        self.running.discard(worker)

    def add(self, worker: str, share: Share, now: float) -> bool:
        """False if the step has been given out already, or the machine has told of it before."""
        key, label = share["key"], share["label"]
        self._started.add(worker)
        self._reached[key][worker] = numbers(label)
        if label in self._given[key]:
            return False
        step = self._steps[key].setdefault(label, Step(key, label, now))
        if step.shares.setdefault(worker, share) is not share:
            return False
        boxes = [tuple(map(tuple, box)) for share in step.shares.values() for box in share["full"]]
        if sum(math.prod(shape_of(box)) for box in boxes) >= math.prod(share["shape"]):
            step.is_covered = [shape_of(box) for box in coalesced(boxes)] == [tuple(share["shape"])]
        return True

    def _is_due(self, step: Step, now: float) -> bool:
        absent, reached = self.running - step.shares.keys(), self._reached[step.key]
        if step.is_covered:
            return True
        if any(reached[worker] < numbers(step.label) for worker in absent & reached.keys()):
            return False
        if now - step.since > LAG:
            self._silent[step.key] |= absent - reached.keys()
        return absent - reached.keys() <= self._silent[step.key]

    def take(self, now: float) -> Step | None:
        """The step that has waited longest, of those that are due and are their field's first."""
        firsts = [min(steps.values(), key=lambda step: numbers(step.label)) for steps in self._steps.values() if steps]
        step = min((step for step in firsts if self._is_due(step, now)), key=lambda step: step.since, default=None)
        if step:
            del self._steps[step.key][step.label]
            given = self._given[step.key]
            given[step.label] = None
            if len(given) > 4096:
                del given[next(iter(given))]
        return step

    def is_over(self, now: float) -> bool:
        """Whether all steps have been taken, and the job has ended wherever it ran."""
        if any(self._steps.values()) or self.running & self._started:
            return False
        return not self.running or (self._last_end is not None and now - self._last_end > LAG)
