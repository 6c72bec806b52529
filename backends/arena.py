"""Lays the arguments of many launches out in one block of bytes, and reads them back."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .model import Array, Execution, Launch, Param
from .runtime import Call, Refused

GUARD = 256  # bytes on each side of an argument, and the alignment of its start

# Not one repeated byte: a kernel that copies past the end of one buffer to another must leave a trace.
_NOISE = np.frombuffer(np.random.default_rng(0).bytes(65521), np.uint8)


class _Layout(NamedTuple):
    """How an argument is stored, counted in cells of one lane each."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # with padding lanes
    strides: tuple[int, ...]  # in bytes, as are the next three
    offset: int
    size: int
    room: int  # with the guards
    odd_width: int  # of an integer that does not fill its cell, else 0
    per_byte: int  # above 1 where cells are squeezed together; all else describes them one to a byte

    def view(self, storage: Array, start: int) -> Array:
        return np.ndarray(self.shape, self.dtype, storage, start + self.offset, self.strides)


@functools.lru_cache(maxsize=4096)
def _layout(param: Param, dtype: np.dtype[Any], index_width: int, path: str) -> _Layout:
    if param.element == "index":
        dtype = np.dtype(f"int{index_width}")
    width = int(param.element[1:]) if param.element[1:].isdigit() else 8 * dtype.itemsize
    odd_width = width if width != 8 * dtype.itemsize else 0
    if odd_width and param.lanes:
        raise Refused(f"vectors of {param.element} have no agreed layout in memory")
    per_byte = 8 // width if path == "vulkan" and param.memref and width in (2, 4) else 1
    # LLVM pads a vector to a power of two. MLIR's SPIR-V conversion does not.
    lanes = max(param.lanes, 1) if path == "vulkan" else 1 << max(param.lanes - 1, 0).bit_length()
    element = lanes * dtype.itemsize
    shape, strides = param.shape, tuple(stride * element for stride in param.strides)
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)] if math.prod(shape) else []
    offset = param.offset * element
    if offset + sum(reach for reach in reaches if reach < 0) < 0:
        raise Refused("a memref's negative strides reach before its storage")
    size = offset + sum(reach for reach in reaches if reach > 0) + element
    if param.lanes:
        shape, strides = (*shape, lanes), (*strides, dtype.itemsize)
    if not param.memref and not param.lanes and dtype.kind == "i":
        dtype, size = np.dtype(np.int64), 8  # an emulated narrow scalar is read as a whole word
    room = GUARD + -(-size // GUARD) * GUARD + GUARD
    return _Layout(dtype, shape, strides, offset, size, room, odd_width, per_byte)


def _layouts(launch: Launch, path: str) -> list[_Layout]:
    return [
        _layout(param, values.dtype, launch.binary.index_width, path)
        for param, values in zip(launch.program.params, launch.inputs, strict=True)
    ]


def room_for(launch: Launch, path: str) -> int:
    """The bytes that a launch takes in an arena."""
    return sum(layout.room for layout in _layouts(launch, path))


class Arena:
    """`data` holds each argument between guard zones. All that is not an element is noise.

    A launch gets the same bytes wherever it lies, so that it reads the same alone as in a batch.
    """

    def __init__(self, launches: list[Launch], path: str) -> None:
        self._launches = launches
        self._layouts = [_layouts(launch, path) for launch in launches]
        self.data: Array = np.empty(sum(one.room for row in self._layouts for one in row) or GUARD, np.uint8)
        self.calls: list[Call] = []
        at = 0
        for launch, layouts in zip(launches, self._layouts):
            room = sum(layout.room for layout in layouts)
            self.data[at : at + room] = _NOISE[:room] if room <= _NOISE.size else np.resize(_NOISE, room)
            starts = []
            for param, layout, values in zip(launch.program.params, layouts, launch.inputs):
                starts.append(at + GUARD)
                self._store(layout, at + GUARD, param, values, path)
                at += layout.room
            self.calls.append(Call(launch.program, tuple(starts)))

    def unpack(self, after: Array) -> list[Execution]:
        """The arguments as they are in `after`, which this overwrites."""
        executions = []
        for launch, layouts, call in zip(self._launches, self._layouts, self.calls):
            arguments = zip(layouts, call.starts, launch.program.params, launch.inputs)
            executions.append(Execution([self._take(after, *argument) for argument in arguments]))
        # Each element has been put back, so that any difference left is a stray store.
        changed = np.flatnonzero(after != self.data)
        if changed.size:
            owners = [(row, n) for row, call in enumerate(self.calls) for n in range(len(call.starts))]
            edges = [start - GUARD for call in self.calls for start in call.starts]
            for slot in np.unique(np.searchsorted(edges, changed, side="right") - 1):
                row, argument = owners[slot]
                executions[row].stray += (argument,)
        return executions

    def _store(self, layout: _Layout, start: int, param: Param, values: Array, path: str) -> None:
        if layout.odd_width and (param.memref or path != "vulkan"):
            values = values & ((1 << layout.odd_width) - 1)  # as LLVM would have stored them
        if layout.per_byte > 1:
            cells = _spread(self.data, start, layout)
            layout.view(cells, 0)[...] = values
            _squeeze(cells, self.data, start, layout)
        elif param.lanes:
            layout.view(self.data, start)[..., : param.lanes] = values
        else:
            layout.view(self.data, start)[...] = values

    def _take(self, after: Array, layout: _Layout, start: int, param: Param, given: Array) -> Array:
        if not param.memref:
            return given
        if layout.per_byte > 1:
            cells = _spread(after, start, layout)
            stored, original = layout.view(cells, 0), layout.view(_spread(self.data, start, layout), 0)
            values = stored.copy()
            stored[...] = original
            _squeeze(cells, after, start, layout)
        else:
            stored = layout.view(after, start)
            values = (stored[..., : param.lanes] if param.lanes else stored).astype(given.dtype, order="C")
            stored[...] = layout.view(self.data, start)
        if layout.odd_width == 1:
            values &= 1
        elif layout.odd_width:
            spare = 8 * values.itemsize - layout.odd_width
            values <<= spare
            values >>= spare
        return values


def _shifts(layout: _Layout) -> Array:
    return np.arange(0, 8, layout.odd_width, dtype=np.uint8)


def _spread(storage: Array, start: int, layout: _Layout) -> Array:
    squeezed = storage[start : start + -(-layout.size // layout.per_byte), None]
    return ((squeezed >> _shifts(layout)) & ((1 << layout.odd_width) - 1)).ravel()


def _squeeze(cells: Array, storage: Array, start: int, layout: _Layout) -> None:
    squeezed = np.bitwise_or.reduce(cells.reshape(-1, layout.per_byte) << _shifts(layout), axis=1)
    storage[start : start + squeezed.size] = squeezed
