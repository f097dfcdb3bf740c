"""The geometry of a frame that is spread over machines: their boxes, and the grid of chunks that those make."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

Box = tuple[tuple[int, int], ...]
"""The first index and the end on each axis."""
Cell = tuple[int, ...]

MOST_CELLS = 4096
CHUNK_BYTES = 128 << 20


def shape_of(box: Box) -> tuple[int, ...]:
    """The length of each side."""
    return tuple(end - start for start, end in box)


def overlap(a: Box, b: Box) -> Box | None:
    """The part that is in both, if any."""
    both = tuple((max(x[0], y[0]), min(x[1], y[1])) for x, y in zip(a, b, strict=True))
    return both if all(start < end for start, end in both) else None


def within(box: Box, outer: Box) -> tuple[slice, ...]:
    """The index of a box in an array that holds `outer`."""
    return tuple(slice(start - base, end - base) for (start, end), (base, _) in zip(box, outer, strict=True))


def coalesced(boxes: Iterable[Box]) -> list[Box]:
    """The same cells in fewer boxes: two that touch are joined wherever they make a box."""
    result, before = sorted(set(boxes)), math.inf
    while 1 < len(result) < before:
        before = len(result)
        for axis in range(len(result[0])):
            rows: dict[Box, list[tuple[int, int]]] = defaultdict(list)
            for box in sorted(result, key=lambda box: box[axis]):
                row, (start, end) = rows[box[:axis] + box[axis + 1 :]], box[axis]
                if row and start <= row[-1][1]:
                    start, end = row[-1][0], max(end, row.pop()[1])
                row.append((start, end))
            result = [(*rest[:axis], span, *rest[axis:]) for rest, row in rows.items() for span in row]
    return result


class Grid:
    """Chunks with the edges of the boxes, so that each lies on one machine, as far as their number allows."""

    def __init__(self, shape: Sequence[int], boxes: Sequence[Box], itemsize: int) -> None:
        edges = [sorted({0, length, *(at for box in boxes for at in box[axis])}) for axis, length in enumerate(shape)]
        while math.prod(len(axis) - 1 for axis in edges) > MOST_CELLS:
            finest = max(edges, key=len)
            finest[:] = [*finest[:-1:2], finest[-1]]
        # Large chunks are cut up, so that all of a worker's threads have work.
        widest = [max((b - a for a, b in itertools.pairwise(axis)), default=1) for axis in edges]
        for number, axis in enumerate(edges):
            most = max(CHUNK_BYTES // (itemsize * math.prod(widest[number + 1 :])), 1)
            axis[:] = [*(at for a, b in itertools.pairwise(axis) for at in range(a, b, most)), axis[-1]]
        self.edges = edges

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """As Dask has them."""
        return tuple(tuple(b - a for a, b in itertools.pairwise(axis)) for axis in self.edges)

    def box(self, cell: Cell) -> Box:
        """Where a chunk lies."""
        return tuple((axis[at], axis[at + 1]) for axis, at in zip(self.edges, cell, strict=True))

    def cells(self, box: Box | None = None) -> Iterator[Cell]:
        """The chunks that touch a box, or all."""
        spans = zip(self.edges, box or [(0, axis[-1]) for axis in self.edges], strict=True)
        ranges = (range(bisect.bisect(axis, start) - 1, bisect.bisect_left(axis, end)) for axis, (start, end) in spans)
        return itertools.product(*ranges)
