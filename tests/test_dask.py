"""`h5shim.dask`. The tests that need a cluster are in two_machines.py, and get a network of their own."""

import random

import numpy as np
from harness import PYTHON, ROOT, call

from h5shim import _tiles
from h5shim._joining import LAG, Joiner


def test_on_two_machines(tmp_path):
    pytest = [PYTHON, "-m", "pytest", "-p", "no:cacheprovider", "--tb=short", f"--basetemp={tmp_path}/inner"]
    call("unshare", "-rn", *pytest, "tests/two_machines.py", cwd=ROOT, timeout=500)


def painted(shape, boxes):
    cells = np.zeros(shape, int)
    for box in boxes:
        cells[tuple(slice(*side) for side in box)] += 1
    return cells


def test_coalescing_and_the_grid_keep_every_cell(monkeypatch):
    monkeypatch.setattr(_tiles, "CHUNK_BYTES", 64)
    dice, shape = random.Random(1), (7, 6, 5)
    for _ in range(200):
        boxes = [tuple(tuple(sorted(dice.sample(range(n + 1), 2))) for n in shape) for _ in range(dice.randint(1, 9))]
        assert np.array_equal(painted(shape, _tiles.coalesced(boxes)) > 0, painted(shape, boxes) > 0)
        grid = _tiles.Grid(shape, boxes, 8)
        assert (painted(shape, map(grid.box, grid.cells())) == 1).all()
        assert max(np.prod(_tiles.shape_of(grid.box(cell))) for cell in grid.cells()) <= 8
        for box in boxes:
            assert np.array_equal(painted(shape, map(grid.box, grid.cells(box))), painted(shape, [box]))


def test_a_step_waits_for_a_slow_machine_but_not_for_ever_for_one_that_writes_nothing():
    joiner = Joiner(["a", "b", "idle"])

    def add(worker, label, rows):
        return joiner.add(worker, {"key": "u", "label": label, "shape": (6,), "full": [(rows,)]}, 0)

    add("a", "9", (0, 2)), add("a", "10", (0, 2)), add("b", "9", (2, 4))
    assert joiner.take(0) is None
    assert joiner.take(LAG + 1).shares.keys() == {"a", "b"}
    assert joiner.take(100 * LAG) is None and not add("idle", "9", (4, 6))
    add("b", "10", (2, 6))
    assert joiner.take(0).is_covered
