"""tee for HDF5: the arrays that an unmodified simulation writes, as NumPy arrays, while it runs.

```
for frame in h5shim.watch("ez"):
    print(frame.step, frame.time, frame.array.max())
```
"""

import os

from . import _native
from ._frame import Axis, Block, Frame
from ._job import Job, run
from ._native import feeds
from ._steps import Together
from ._watch import Watch, blocks, latest, steps, watch

__all__ = ["Axis", "Block", "Frame", "Job", "Together", "Watch", "blocks", "feeds", "latest", "run", "steps", "watch"]
__version__ = _native.VERSION

os.register_at_fork(before=_native.prepare_for_fork)
