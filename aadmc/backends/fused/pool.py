"""Stops paths that have settled, and closes up their lanes."""

from collections.abc import Iterator

from aadmc.backends.fused.code import whole
from aadmc.backends.fused.graph import I32, Node, maximum, minimum, select
from aadmc.backends.fused.memory import Columns
from aadmc.backends.fused.target import Target
from aadmc.backends.fused.walker import Values, Walker, read

# Settled paths are dropped about this many times along the way, but at most once in so many steps.
_SIEVES = 12
_SHORTEST_STRETCH = 16
_LARGEST_POOL = 2048


def vectors(target: Target, start: Node, stop: Node) -> Iterator[tuple[Node, Node]]:
    """A loop over a range, a vector at a time: where each starts, and which lanes are in range."""
    for position in target.code.loop(start, stop, target.lanes):
        yield position, target.lane() < stop - position


class Pool:
    """Takes many paths a stretch of steps at a time.

    Every lane stays on the same step, so tables by step and dates cost what they do without a pool.
    """

    def __init__(self, walker: Walker) -> None:
        self.walker, lanes = walker, walker.target.lanes
        types = [I32, *(name.dtype for name in walker.program.state)]
        record_bytes = sum(max(dtype.itemsize, 4) for dtype in types)
        self.room = min(_LARGEST_POOL, max(walker.target.pool_bytes // (2 * record_bytes * lanes), 4) * lanes)
        # Live paths fill the records from 0, and finished ones from `room`. Idle lanes write past both.
        self.records = Columns(walker.job.scratch, types, 2 * self.room + lanes)

    def share_of(self, count: Node) -> Node:
        """How many of `count` paths to take at a time, for pools of equal size."""
        lanes, pools = self.walker.target.lanes, maximum((count + (self.room - 1)) / self.room, 1)
        return ((count + pools - 1) / pools + (lanes - 1)) & -lanes

    def run(self, first: Node, members: Node) -> Iterator[tuple[Node, Values, Node]]:
        """Run the paths, then loop over them, shortest first: their offsets, final states and valid lanes."""
        walker, records, room = self.walker, self.records, self.room
        code, target = walker.code, walker.target
        with code.region(), target.synchronised():
            for position, _ in vectors(target, whole(0), members):
                offset = target.lane() + (first + position)
                records.put(position, [offset, *walker.start(offset)])

        live, finished = code.variable(I32, False, members), code.variable(I32, False, room)
        stretch = maximum((walker.blocks + (_SIEVES - 1)) / _SIEVES, _SHORTEST_STRETCH // target.block_steps)
        for begin in code.loop(0, walker.blocks, stretch):
            end, before = minimum(begin + stretch, walker.blocks), live.get()
            live.set(whole(0))
            with code.region():
                for position, valid in vectors(target, whole(0), before):
                    offset, *values = records.get(position)
                    state = walker.hold(values)
                    walker.advance_through(state, offset, begin, end)
                    moved = read(state)
                    stays = valid & ~walker.settled(moved) & (end < walker.blocks)
                    rank, staying = target.rank(stays), target.count(stays)
                    leaves = select(valid, finished.get() + target.lane() - rank, 2 * room)
                    records.scatter(select(stays, live.get() + rank, leaves), [offset, *moved.values()])
                    live.set(live.get() + staying)
                    finished.set(finished.get() + minimum(before - position, target.lanes) - staying)

        with code.region():
            for position, valid in vectors(target, whole(room), members + room):
                offset, *values = records.get(position)
                yield offset, dict(zip(walker.program.state, values, strict=True)), valid
