"""Where a kernel finds its data, and keeps its working values and its sums."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from aadmc.backends.fused.code import Variable, address, whole
from aadmc.backends.fused.graph import BOOL, F64, I32, I64, Node, constant, make, select
from aadmc.backends.fused.scalar_program import Deposit
from aadmc.backends.fused.target import Target

_BYTE = np.dtype(np.uint8)
# Rows of up to four entries are read as one aligned vector.
_ROW = 4
# An odd multiple of this between arrays keeps them off each other's cache sets.
_LINE = 128


def lay_out(sizes: Mapping[int, int], start: int = 0) -> tuple[dict[int, int], int]:
    """Each array's offset when they are put end to end, and where they end."""
    offsets = {}
    for key, size in sizes.items():
        offsets[key] = start if size == 1 else -(-start // _ROW) * _ROW
        start = offsets[key] + size
    return offsets, start


def read_data(node: Node, target: Target, offsets: Mapping[int, int], given: Mapping[int, Node]) -> Node:
    """A "load" node as a read from the kernel's arguments, unless its slot is `given`. Other nodes pass through."""
    if node.op != "load":
        return node
    if node.detail.slot in given:
        return given[node.detail.slot]
    entry, stored = node.detail, _stored(node.dtype)
    array = address(target.reals if stored.kind == "f" else target.integers, whole(offsets[entry.slot]), stored)
    row = make("fetch", stored, address(array, node.args[0], stored), detail=entry.width)
    return (row if entry.width == 1 else make("column", stored, row, detail=entry.column)).to(node.dtype)


def _stored(dtype: np.dtype) -> np.dtype:
    return I32 if dtype == BOOL else dtype


class Scratch:
    """A job's working memory, handed out while the kernel is written."""

    def __init__(self, target: Target, area: Node) -> None:
        self.target, self.size = target, _LINE
        # The size of an area is known only at the end, so the kernel reads it as its second word.
        stride = target.code.load(address(target.integers, whole(1), I32), I32)
        self._base = address(target.scratch, area.to(I64) * stride.to(I64), _BYTE)

    def array(self, dtype: np.dtype, length: int) -> Node:
        start = self.size
        self.size += (-(-length * dtype.itemsize // _LINE) | 1) * _LINE
        return address(self._base, constant(start, I64), _BYTE)


class Columns:
    """Records in scratch memory, one array for each field. A position addresses one path's record."""

    def __init__(self, scratch: Scratch, dtypes: Iterable[np.dtype], length: int) -> None:
        self.target, self.dtypes = scratch.target, list(dtypes)
        self.arrays = [scratch.array(_stored(dtype), length) for dtype in self.dtypes]

    def get(self, position: Node) -> list[Node]:
        """The records from `position` on, one to a lane."""
        return [
            self.target.load_lanes(address(array, position, _stored(dtype)), _stored(dtype)).to(dtype)
            for array, dtype in zip(self.arrays, self.dtypes, strict=True)
        ]

    def put(self, position: Node, values: Sequence[Node]) -> None:
        for array, value in self._pairs(values):
            self.target.store_lanes(address(array, position, value.dtype), value)

    def scatter(self, position: Node, values: Sequence[Node]) -> None:
        with self.target.synchronised():
            self.target.scatter(position, self._pairs(values))

    def _pairs(self, values: Sequence[Node]) -> list[tuple[Node, Node]]:
        return [(array, value.to(_stored(value.dtype))) for array, value in zip(self.arrays, values, strict=True)]


class Stack:
    """A vector of records for each of `length` entries: in memory, or in registers if written out singly."""

    def __init__(self, scratch: Scratch, dtypes: Iterable[np.dtype], length: int, in_registers: bool) -> None:
        self._lanes, dtypes = scratch.target.lanes, list(dtypes)
        self._columns = None if in_registers else Columns(scratch, dtypes, length * self._lanes)
        variable = scratch.target.code.variable
        self._registers = [[variable(dtype) for dtype in dtypes] for _ in range(length * in_registers)]

    def get(self, entry: Node) -> list[Node]:
        if self._columns:
            return self._columns.get(entry * self._lanes)
        return [register.get() for register in self._registers[entry.detail]]

    def put(self, entry: Node, values: Sequence[Node]) -> None:
        if self._columns:
            return self._columns.put(entry * self._lanes, values)
        for register, value in zip(self._registers[entry.detail], values, strict=True):
            register.set(value)


class Totals:
    """A job's float64 sums. Those at fixed positions are kept lane by lane, and folded at the end."""

    def __init__(self, scratch: Scratch, job: Node, offsets: Mapping[int, int], size: int, fixed: Iterable[Deposit]):
        self.target, self.offsets = scratch.target, offsets
        self.sums = address(self.target.sums, job.to(I64) * size, F64)
        self._by_lane = {
            place: Columns(scratch, [F64], self.target.lanes) for place in dict.fromkeys(map(self.place, fixed))
        }
        zero = constant(0, F64)
        with self.target.synchronised():
            for start in self.target.code.loop(0, size, self.target.lanes):
                self.target.store_lanes(address(self.sums, start, F64), zero)
        for lanes in self._by_lane.values():
            lanes.put(whole(0), [zero])

    def place(self, deposit: Deposit) -> int:
        return self.offsets[deposit.entry.slot] + deposit.position.detail

    def add(
        self, deposits: Sequence[Deposit], valid: Node | None = None, running: Mapping[int, Variable] | None = None
    ) -> None:
        """Add the valid lanes' deposits. Those at fixed positions go to `running` if it has them."""
        rows: dict[tuple[int, Node, int], list[Node]] = {}
        for entry, position, value in deposits:
            row = rows.setdefault((entry.slot, position, entry.width), [constant(0, value.dtype)] * entry.width)
            row[entry.column] += value
        for (slot, position, _), row in rows.items():
            row = row if valid is None else [select(valid, value, 0.0) for value in row]
            at = position + self.offsets[slot]
            if at.is_constant() and running and at.detail in running:
                running[at.detail].set(running[at.detail].get() + row[0])
            elif at.is_constant():
                self.add_by_lane(at.detail, row[0])
            elif at.varying:
                self.target.add_rows(self.sums, at, row)
            else:
                self.target.add(address(self.sums, at, F64), self.target.total(row[0]).to(F64))

    def add_by_lane(self, place: int, value: Node) -> None:
        lanes = self._by_lane[place]
        lanes.put(whole(0), [lanes.get(whole(0))[0] + value.to(F64)])

    def fold(self) -> None:
        with self.target.synchronised():
            for place, lanes in self._by_lane.items():
                self.target.add(address(self.sums, whole(place), F64), self.target.total(lanes.get(whole(0))[0]))
