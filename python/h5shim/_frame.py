"""What a watch yields: frames and blocks. The native module fills their fields in the order given here."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import xarray

# These say how the file stores a dataset, and mean nothing for one step of it in memory.
STORAGE = {"CLASS", "DIMENSION_LABELS", "DIMENSION_LIST", "NAME", "REFERENCE_LIST"}
STORAGE |= {"_Netcdf4Coordinates", "_Netcdf4Dimid"}
PACKING = {"_FillValue", "scale_factor", "add_offset"}


class Axis(NamedTuple):
    """One axis of a frame. What the program did not write is None."""

    name: str | None
    units: str | None
    origin: float | None
    """The position of cell 0."""
    spacing: float | None
    positions: list[float] | None
    """The position of each cell, if they are not evenly spaced."""

    def coordinates(self, length: int) -> NDArray[np.float64]:
        """The position of each cell; its index where the file gives no geometry."""
        if self.positions is not None and len(self.positions) == length:
            return np.array(self.positions, dtype=np.float64)
        return (self.origin or 0.0) + np.arange(length, dtype=np.float64) * (self.spacing or 1.0)


class Reading(NamedTuple):
    """How the hub read a frame."""

    field: int
    key: str
    """The same on every machine, with `*` for a step counter."""
    step_axis: int | None
    appends: bool
    settled: bool


class Settled(NamedTuple):
    """The final metadata of a frame that came before it."""

    field: int
    step: int
    time: float | None
    attrs: dict[str, Any]


def numbers(label: str) -> tuple[float, ...]:
    """What the labels of one field are ordered by."""
    return tuple(float(number) for number in re.findall(r"\d+(?:\.\d+)?", label))


@dataclass(slots=True, eq=False, repr=False)
class Frame:
    """One field at one step."""

    array: NDArray[Any]
    """The values as the file holds them, without the step axis. Read-only, and valid for as long as it is held."""
    field: str
    file: str
    path: str
    step: int
    """Counts the field's steps from 0, in the order in which the hub got them."""
    label: str
    """What the program called the step: the number in a name, or the index on the step axis."""
    time: float | None
    complete: bool
    mask: NDArray[np.bool_] | None
    """True where a cell was not written; None if the frame is complete."""
    skipped: int
    """How many of this field's frames this watch has missed so far."""
    revision: int
    """0, or how many times this step has been written again with other values."""
    caveats: tuple[str, ...]
    """Each way in which the frame differs from what the file holds in the end, such as `partial` or `diverted`."""
    attrs: dict[str, Any]
    units: str | None
    _axes: tuple[tuple[Any, ...], ...]
    _reading: tuple[Any, ...]

    def __repr__(self) -> str:
        when = f"step {self.step}" + ("" if self.time is None else f", time {self.time:g}")
        notes = [when, f"{self.array.shape} {self.array.dtype}", *self.caveats]
        return f"<Frame {self.field!r}: {', '.join(notes)}>"

    @property
    def axes(self) -> tuple[Axis, ...]:
        """One for each axis of `array`."""
        return tuple(Axis(*axis) for axis in self._axes)

    def physical(self) -> NDArray[Any]:
        """The values after `scale_factor` and `add_offset`, with NaN for `_FillValue` and for unwritten cells.

        It is `array` itself if none of these applies.
        """
        values, missing = self.array, self.mask
        fill, scale, offset = (self.attrs.get(name) for name in ("_FillValue", "scale_factor", "add_offset"))
        if isinstance(fill, int | float) and values.dtype.kind != "c":
            with np.errstate(over="ignore"):
                is_fill = values == (values.dtype.type(fill) if values.dtype.kind == "f" else fill)
            missing = is_fill if missing is None else is_fill | missing
        if isinstance(scale, int | float):
            values = values * float(scale)
        if isinstance(offset, int | float):
            values = values + float(offset)
        return np.asarray(values if missing is None else np.where(missing, np.nan, values))

    def to_xarray(self) -> xarray.DataArray:
        """The physical values, with the names, positions and units of the axes, and the step and time."""
        import xarray

        taken, dims = {"step", "time"}, list[str]()
        coords: dict[str, Any] = {"step": self.step} | ({} if self.time is None else {"time": self.time})
        for number, (axis, length) in enumerate(zip(self.axes, self.array.shape, strict=True)):
            name = axis.name or f"dim_{number}"
            dims.append(f"{name}_{number}" if name in taken else name)
            taken.add(name)
            if (axis.origin, axis.spacing, axis.positions) != (None, None, None):
                coords[dims[-1]] = (dims[-1], axis.coordinates(length), {"units": axis.units} if axis.units else {})
        attrs = {name: value for name, value in self.attrs.items() if name not in STORAGE | PACKING}
        attrs |= {"units": self.units} if self.units else {}
        attrs |= {"h5shim_caveats": " ".join(self.caveats)} if self.caveats else {}
        return xarray.DataArray(self.physical(), coords, dims, self.field, attrs)


@dataclass(slots=True, eq=False, repr=False)
class Block:
    """One write, or one piece of a large write. `dataset[block.index] = block.array` repeats it."""

    array: NDArray[Any]
    """The values in the program's own type: the box written, or a flat list for any other selection."""
    file: str
    path: str
    member: str
    """The member of a compound type; otherwise empty."""
    rank: int | None
    """The writer's MPI rank."""
    extent: tuple[int, ...]
    """The dataset's shape at the time."""
    start: tuple[int, ...] | None
    """The box's first cell; None if the selection is no box."""
    _runs: bytes | None

    def __repr__(self) -> str:
        return f"<Block {self.path!r}: {self.array.shape} {self.array.dtype} at {self.start} of {self.extent}>"

    @property
    def index(self) -> tuple[slice, ...] | tuple[NDArray[np.intp], ...]:
        """Where the values go, as a NumPy index."""
        if self.start is not None:
            return tuple(slice(at, at + length) for at, length in zip(self.start, self.array.shape, strict=True))
        starts, lengths = np.frombuffer(self._runs or b"", np.int64).reshape(-1, 2).T
        cells = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(self.array.size)
        return np.unravel_index(cells, self.extent)
