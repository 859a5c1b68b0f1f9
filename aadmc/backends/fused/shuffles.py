"""Rearranges LLVM vectors in the patterns that processors do in one instruction."""

from collections.abc import Sequence
from typing import NamedTuple

from aadmc.backends.fused.code import Code

# Shuffles are quick only within groups of this many lanes.
_GROUP = 4


def indices(order: Sequence[int]) -> str:
    return "<" + ", ".join(f"i32 {index}" for index in order) + ">"


class Vector(NamedTuple):
    """A named vector of any length."""

    code: Code
    name: str
    length: int
    scalar: str

    @property
    def type(self) -> str:
        return f"<{self.length} x {self.scalar}>"

    def picking(self, order: Sequence[int], other: str = "poison") -> str:
        """The instruction that picks from this vector followed by `other`."""
        return f"shufflevector {self.type} {self.name}, {self.type} {other}, <{len(order)} x i32> {indices(order)}"

    def pick(self, order: Sequence[int], other: str = "poison") -> "Vector":
        return self._replace(name=self.code.temporary(self.picking(order, other)), length=len(order))

    def mix(self, other: "Vector", pattern: Sequence[int]) -> "Vector":
        """In every group: entries 0 to 3 of this vector's group and 4 to 7 of the other's, as `pattern` says."""
        starts = range(0, self.length, _GROUP)
        return self.pick(
            [start + at % _GROUP + at // _GROUP * self.length for start in starts for at in pattern], other.name
        )


def joined(parts: Sequence[Vector]) -> Vector:
    """Vectors of one length, end to end."""
    while len(parts) > 1:
        parts = [low.pick(range(2 * low.length), high.name) for low, high in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _carriers(lanes: int, width: int) -> list[list[int]]:
    """For each of `width` vectors, the lanes whose rows it holds, so that a transpose stays within groups."""
    share = _GROUP // width
    return [[start + at * share + k for start in range(0, lanes, _GROUP) for k in range(share)] for at in range(width)]


def _transposed(v: Sequence[Vector]) -> list[Vector]:
    pairs = [v[at].mix(v[at + 1], pattern) for pattern in ((0, 4, 1, 5), (2, 6, 3, 7)) for at in (0, 2)]
    return [pairs[at].mix(pairs[at + 1], pattern) for at in (0, 2) for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


def columns_of(rows: Sequence[Vector]) -> list[Vector]:
    """One vector for each column, from a row of 1, 2 or 4 entries for each lane."""
    held = [joined([rows[lane] for lane in lanes]) for lanes in _carriers(len(rows), rows[0].length)]
    if len(held) == 2:
        return [held[0].mix(held[1], pattern) for pattern in ((0, 2, 4, 6), (1, 3, 5, 7))]
    return _transposed(held) if len(held) == _GROUP else held


def rows_of(columns: Sequence[Vector]) -> tuple[Vector, list[int]]:
    """The reverse: every lane's row end to end, and the lanes in the order in which their rows come."""
    if len(columns) == 2:
        held = [columns[0].mix(columns[1], pattern) for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
    else:
        held = _transposed(columns) if len(columns) == _GROUP else list(columns)
    return joined(held), [lane for lanes in _carriers(columns[0].length, len(columns)) for lane in lanes]
