"""A program's data as memory: entries are read where they are used, at fixed or computed positions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from aadmc.backends.fused.graph import I32, Node, Unsupported, apply, constant, make, maximum, minimum, select
from aadmc.core.types import Array

#: The most entries that may be handled one by one, each with instructions of its own.
LARGEST_ARRAY = 1024


class Entry(NamedTuple):
    """The detail of a "load" or "tangent" node: a column of the row that its argument points to.

    Two rows of one slot are the same or do not overlap, so a row is read and written as one vector.
    """

    slot: int
    column: int = 0
    width: int = 1


@dataclass(frozen=True)
class Table:
    """A view of one slot's values, or of their tangents."""

    op: str
    slot: int
    dtype: np.dtype
    #: The position of each entry in the slot is `base + offsets[...]`.
    base: Node
    offsets: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.offsets.shape

    def rearranged(self, rearrange: Callable[[Array], Any]) -> Any:
        offsets = rearrange(self.offsets)
        if isinstance(offsets, list):
            return [replace(self, offsets=part) for part in offsets]
        return replace(self, offsets=offsets)

    def entry(self, position: Node, column: int = 0, width: int = 1) -> Node:
        return make(self.op, self.dtype, position, detail=Entry(self.slot, column, width))


def nodes_of(value: Array | Table) -> Array:
    """An array of nodes, reading every entry if `value` is a table."""
    if not isinstance(value, Table):
        return value
    if value.offsets.size > LARGEST_ARRAY:
        raise Unsupported(f"arithmetic on a whole table of {value.offsets.size} numbers at each step")
    entries = [value.entry(value.base + offset) for offset in value.offsets.ravel().tolist()]
    return np.array(entries, object).reshape(value.shape)


def window(operand: Array | Table, starts: Sequence[Node], sizes: Sequence[int]) -> Array | Table:
    """The block of `sizes` at `starts`, each moved back inside the operand as JAX does."""
    strides = []
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        last = operand.shape[axis] - size
        start = (
            minimum(start if start.dtype.kind == "u" else maximum(start, 0), last).to(I32) if last else constant(0, I32)
        )

        def cut(array: Array, at: int, axis: int = axis, size: int = size) -> Array:
            return array[(slice(None),) * axis + (slice(at, at + size),)]

        if isinstance(operand, Table):
            stride = np.unique(np.diff(operand.offsets, axis=axis)) if last else np.zeros(1, int)
            if len(stride) == 1:
                operand = replace(operand, base=operand.base + start * stride.item(), offsets=cut(operand.offsets, 0))
                strides += [stride.item()] * (not start.is_constant())
                continue
        nodes = nodes_of(operand)
        operand = cut(nodes, 0)
        for at in range(1, last + 1):
            operand = np.frompyfunc(select, 3, 1)(np.asarray(apply("eq", start, at)), cut(nodes, at), operand)
    return _as_row(operand, strides) if isinstance(operand, Table) and operand.base.varying else operand


def _as_row(table: Table, strides: list[int]) -> Array | Table:
    """A short run of entries that differs by path, as one wide read."""
    offsets = table.offsets.ravel()
    width, first = len(offsets), int(offsets[0])
    whole_row = all(step % width == 0 for step in (*strides, first)) and (np.diff(offsets) == 1).all()
    if width not in (2, 4) or not whole_row or not _is_multiple(table.base, width):
        return table
    columns = [table.entry(table.base + first, column, width) for column in range(width)]
    return np.array(columns, object).reshape(table.shape)


def _is_multiple(position: Node, width: int) -> bool:
    if position.is_constant():
        return position.detail % width == 0
    combine = {"add": all, "mul": any}.get(position.op)
    return combine is not None and combine(_is_multiple(arg, width) for arg in position.args)


def gather(
    operand: Array | Table,
    indices: Array,
    shape: tuple[int, ...],
    dimension_numbers: Any,
    slice_sizes: Sequence[int],
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Array:
    """JAX's gather, as one window for each index vector."""
    numbers = dimension_numbers
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = [size for axis, size in enumerate(slice_sizes) if axis not in dropped]
    windows = np.empty((*indices.shape[:-1], *kept), object)
    for batch in np.ndindex(indices.shape[:-1]):
        starts = [constant(0, I32)] * len(slice_sizes)
        for axis, start in zip(numbers.start_index_map, indices[batch], strict=True):
            starts[axis] = start
        for axis, source in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
            starts[axis] = constant(batch[source], I32)
        found = nodes_of(window(operand, starts, slice_sizes)).reshape(kept)
        if mode.name == "FILL_OR_DROP":
            for start, extent, size in zip(starts, operand.shape, slice_sizes, strict=True):
                outside = (start < 0) | (start > extent - size)
                found = np.frompyfunc(select, 3, 1)(np.asarray(outside), fill_value, found)
        windows[(*batch, ...)] = found
    return np.moveaxis(windows, range(indices.ndim - 1, len(shape)), numbers.offset_dims)
