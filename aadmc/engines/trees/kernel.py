"""The induction and its adjoint as CPU kernels, which take one option at a time and its nodes as vectors.

They give the values of `induction`, but apply the exercise rule only to a few nodes at the boundary. Nodes
below those are exercised and never stored, and nodes above are plain averages.

A level is updated in place, so node j of level i is at position j + i // 2, and has children p and p + 1.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from aadmc.backends.choice import compiler_lock
from aadmc.backends.fused import host
from aadmc.backends.fused.code import Variable, address, whole
from aadmc.backends.fused.cpu import CpuTarget
from aadmc.backends.fused.graph import F64, I32, Node, Operand, apply, constant, maximum, minimum, select
from aadmc.backends.fused.lowering import lower
from aadmc.backends.fused.target import Target
from aadmc.core.types import Array
from aadmc.engines.trees.exercise import ROUNDING, gain_and_cost, premium
from aadmc.engines.trees.levels import MARGIN

# A boundary spans two or three nodes, so wider vectors would only add square roots.
_LANES = 4
# Plain averages run this many nodes a turn, and may overrun a level by as many.
_STRIDE = 12
_ZERO = constant(0, F64)


class Shape(NamedTuple):
    """All that a kernel is compiled for."""

    most_steps: int
    width: int
    #: The length of each of one option's arrays, in the order of its row of numbers.
    parts: tuple[tuple[str, int], ...]

    def starts(self) -> dict[str, int]:
        ends = itertools.accumulate((size for _, size in self.parts), initial=0)
        return dict(zip([*dict(self.parts), "end"], ends, strict=True))


def _node(waiting: Array, node: Array, *terms: Array) -> tuple[Array, tuple[Array, Array]]:
    received, paid, next_received, next_paid, growth, taper = terms
    gain, cost = gain_and_cost(waiting, node, received, paid, next_received, next_paid * growth)
    return waiting + premium(gain, cost, taper), (gain, cost)


def _node_adjoint(weight: Array, *arguments: Array) -> list[Array]:
    # The slopes do not wait for the weight, which is the last number to arrive.
    return [weight * slope for slope in jax.grad(_node, range(len(arguments) - 1), has_aux=True)(*arguments)[0]]


def _on_nodes(function: Callable[..., Any], *arguments: Node) -> list[Node]:
    """A JAX function of single numbers, as expressions in the kernel."""
    with jax.enable_x64(True):
        jaxpr = jax.make_jaxpr(function)(*[jax.ShapeDtypeStruct((), F64)] * len(arguments))
    return [np.asarray(each).item() for each in lower(jaxpr, [np.array(each, object) for each in arguments])]


class _Writer(CpuTarget):
    """Its integers are the effort, the half-width of each level, then each option's steps."""

    def __init__(self, shape: Shape, adjoint: bool) -> None:
        self.processor, self.lanes = host.Processor.host(), _LANES
        Target.__init__(self, _LANES, "ptr")
        self.shape, self.starts, self.taped = shape, shape.starts(), adjoint
        self.american = "received" in self.starts
        self.room = (shape.width + shape.most_steps // 2 + 2 * MARGIN + 3 * _STRIDE) & -_LANES
        self.values, self.spare = (address(self.scratch, whole(MARGIN + at * self.room), F64) for at in (0, 1))
        self.windows = address(self.scratch, whole(2 * self.room), F64)
        self.tape = address(self.windows, whole(shape.most_steps + 1), F64)
        tape_size = shape.most_steps * (shape.width + _LANES) if adjoint and self.american else 0
        self.scratch_bytes = 8 * (2 * self.room + shape.most_steps + 1 + tape_size)

        for job, _ in self.jobs():
            self.row = address(self.reals, job * self.starts["end"], F64)
            self.result = address(self.sums, job * (self.starts["end"] if adjoint else shape.width), F64)
            self.steps = self._integer(job + shape.most_steps + 2)
            self.used = self.code.variable(I32, False, 0)
            self._clear(self.scratch, 2 * self.room)
            if self.american or not adjoint:
                self._roll_back()
            if adjoint:
                self._pull_back()
            else:
                self._copy(self.values, self.result)

    def _roll_back(self) -> None:
        code = self.code
        self._copy(self._part("values"), address(self.values, self.steps >> 1, F64))
        # Of the level last made: the lowest position stored, and the lowest that is not exercised.
        stored, held = (code.variable(I32, False, self._span(self.steps)[0]) for _ in range(2))
        self._record(self.steps, stored.get(), stored.get())
        # Above this position every value is 0, and an average leaves it so.
        highest = code.variable(I32, False, self._span(self.steps)[1])
        with code.while_(lambda: apply("eq", self._get(self.values, highest.get()), 0.0) & (highest.get() > 0)):
            highest.set(highest.get() - 1)
        for done in code.loop(0, self.steps):
            level = self.steps - done - 1
            bottom, top = self._span(level)
            start = self._first_undecided(level, held.get(), bottom) if self.american else bottom
            self._complete(level + 1, stored.get(), start)
            stored.set(start)
            plain = self._decide(level, start, top, held) if self.american else start
            highest.set(maximum(highest.get(), plain))
            self._average(self.values, self.values, plain, minimum(top, highest.get()))
        self._complete(whole(0), stored.get(), self._span(whole(0))[0])

    def _first_undecided(self, level: Node, held: Node, bottom: Node) -> Node:
        """A node whose children are both exercised is too, if waiting costs something there."""
        start, terms = maximum(held - 1, bottom), self._terms(level)
        nodes = [self._get(self._nodes(level), at) for at in (bottom, start)]
        low, high = (_on_nodes(_node, _ZERO, node, *terms)[2] for node in nodes)
        return select((low > 0.0) & (high > 0.0), start, bottom)

    def _complete(self, level: Node, stored: Node, wanted: Node) -> None:
        """Store the nodes that the level before will read: exercised ones down to `wanted`, and those outside."""
        code, (bottom, top) = self.code, self._span(level)
        if self.american:
            with code.when((stored > bottom) & (stored - _LANES > wanted)):
                for at in self._downwards(stored, wanted):
                    self._exercise(level, at, self._terms(level))
        for side, edge, outwards, needed in ((0, bottom, -1, ~(stored > bottom)), (1, top, 1, None)):
            with code.when(needed if self.american else None):
                last, inner = self._get(self.values, edge), self._get(self.values, edge - outwards)
                self._put(self.values, edge + outwards, last + (last - inner) * self._get(self._part("edges"), side))

    def _exercise(self, level: Node, at: Node, terms: list[Node]) -> None:
        self._put(self.values, at, terms[0] - terms[1] * self._get(self._nodes(level), at, lanes=True))

    def _decide(self, level: Node, start: Node, top: Node, held: Variable) -> Node:
        """Apply the exercise rule upwards from `start` for as long as it matters, and return where it stopped."""
        code, terms = self.code, self._terms(level)
        cursor = code.variable(I32, False, start)
        held.set(start)
        self._exercise(level, start - _LANES, terms)
        for stop in self._until():
            at = cursor.get()
            waiting = self._mean(self.values, at)
            value, gain, cost = _on_nodes(_node, waiting, self._get(self._nodes(level), at, lanes=True), *terms)
            self._put(self.values, at, value)
            if self.taped:
                self._put(self.tape, self.used.get() + (at - start), waiting)
            width = terms[-1] * cost
            exercised = (cost > 0.0) & (gain > width * 0.5) & (gain < cost * 2.0)
            held.set(select(apply("eq", held.get(), at), at + self._leading(exercised), held.get()))
            cursor.set(at + _LANES)
            # The margin by which waiting wins is convex in the node, so once positive and rising it stays so.
            before, last = (self._lane_of(-gain - width, _LANES - back) for back in (2, 1))
            stop.set(((last > 0.0) & (last > before - terms[0] * ROUNDING)) | (at + _LANES > top))
        end = cursor.get()
        held.set(select(held.get() > top, top, held.get()))
        self.used.set(self.used.get() + (end - start))
        self._record(level, start, end)
        return end

    def _pull_back(self) -> None:
        """Carry the weights forwards in time. Exercise takes them up, and passes them to the rights."""
        code = self.code
        self._clear(self.result, self.starts["end"])
        self._clear(self.scratch, 2 * self.room)
        self._copy(self._part("weights"), self.values)
        # The weights on this level's received and paid, by lane.
        sums = [code.variable(F64, initial=0.0) for _ in range(2)]
        self._uncomplete(self.values, whole(0), self._span(whole(0))[0], sums)
        for level in code.loop(0, self.steps):
            weights, spread = self._buffer(level), self._buffer(level + 1)
            start, top = self._window(level)[0], self._span(level)[1]
            if self.american:
                self._undecide(weights, level, sums)
            for at in (start - _LANES, top + 1):
                self._put(weights, at, code.spread(_ZERO))
            self._average(address(weights, whole(-1), F64), spread, start, top + 3)
            for at in self._downwards(start, self._window(level + 1)[0] - _LANES):
                self._put(spread, at, code.spread(_ZERO))
            self._uncomplete(spread, level + 1, start, sums)
        if self.american:
            self._deposit(self.steps, sums)
        bottom, top = self._span(self.steps)
        for at in code.loop(bottom, top + 1):
            own = self._part("values", self.result)
            self._put(own, at - (self.steps >> 1), self._get(self._buffer(self.steps), at))

    def _undecide(self, weights: Node, level: Node, sums: list[Variable]) -> None:
        """The adjoint of `_decide`. It leaves in `sums` the weights on the next level's tables."""
        code, terms, (start, end) = self.code, self._terms(level), self._window(level)
        later = [code.variable(F64, initial=0.0) for _ in range(3)]
        self.used.set(self.used.get() - (end - start))
        top = self._span(level)[1]
        for at in code.loop(start, end, _LANES):
            waiting = self._get(self.tape, self.used.get() + (at - start), lanes=True)
            weight = select(self.lane() + at > top, 0.0, self._get(weights, at, lanes=True))
            node = self._get(self._nodes(level), at, lanes=True)
            passed, on_node, *on_terms = _on_nodes(_node_adjoint, weight, waiting, node, *terms)
            self._put(weights, at, passed)
            self._add(self._nodes(level, self.result), at, on_node)
            for variable, each in zip(sums + later, on_terms, strict=True):
                variable.set(variable.get() + each)
        self._deposit(level, sums)
        self._add(self._part("growth", self.result), level & 1, self.total(later[2].get()))
        code.assign(sums, [variable.get() for variable in later[:2]])

    def _uncomplete(self, weights: Node, level: Node, wanted: Node, sums: list[Variable]) -> None:
        """The adjoint of `_complete`."""
        code, (bottom, top), stored = self.code, self._span(level), self._window(level)[0]
        for side, edge, outwards, needed in ((1, top, 1, None), (0, bottom, -1, ~(stored > bottom))):
            with code.when(needed if self.american else None):
                outside = self._get(weights, edge + outwards)
                share = outside * self._get(self._part("edges"), side)
                self._add(weights, edge, outside + share)
                self._add(weights, edge - outwards, -share)
        if self.american:
            with code.when(stored > bottom):
                for at in self._downwards(stored, wanted):
                    weight = self._get(weights, at, lanes=True)
                    node = self._get(self._nodes(level), at, lanes=True)
                    code.assign(sums, [sums[0].get() + weight, sums[1].get() - weight * node])
                    self._add(self._nodes(level, self.result), at, -weight * self._get(self._part("paid"), level))

    def _deposit(self, level: Node, sums: list[Variable]) -> None:
        for name, variable in zip(("received", "paid"), sums, strict=True):
            self._put(self._part(name, self.result), level, self.total(variable.get()))

    def _buffer(self, level: Node) -> Node:
        return address(self.values, (level & 1) * self.room, F64)

    def _span(self, level: Node) -> tuple[Node, Node]:
        """A level's lowest and highest positions."""
        centre, half = (level >> 1) + self.shape.width // 2, self._integer(level + 1)
        return centre - half, centre + half

    def _record(self, level: Node, *window: Node) -> None:
        if self.taped:
            for side, at in enumerate(window):
                self.code.store(address(self.windows, level * 2 + side, I32), at)

    def _window(self, level: Node) -> list[Node]:
        """The first position to which the exercise rule was applied, and the one after the last."""
        if not self.american:
            return [self._span(level)[0]] * 2
        return [self.code.load(address(self.windows, level * 2 + side, I32), I32) for side in (0, 1)]

    def _terms(self, level: Node) -> list[Node]:
        """The arguments of `_node` that a level shares."""
        tables = [self._get(self._part(name), at) for at in (level, level + 1) for name in ("received", "paid")]
        return [*tables, self._get(self._part("growth"), level & 1), self._get(self._part("taper"), 0)]

    def _part(self, name: str, row: Node | None = None) -> Node:
        return address(row or self.row, whole(self.starts[name]), F64)

    def _nodes(self, level: Node, row: Node | None = None) -> Node:
        """The table of nodes, by position."""
        return address(self._part("nodes", row), MARGIN - (level >> 1), F64)

    def _integer(self, at: Node) -> Node:
        return self.code.load(address(self.integers, at, I32), I32)

    def _get(self, array: Node, at: Operand, lanes: bool = False) -> Node:
        return self.code.load(address(array, whole(at), F64), F64, lanes)

    def _put(self, array: Node, at: Node, value: Node) -> None:
        self.code.store(address(array, at, F64), value)

    def _add(self, array: Node, at: Node, value: Node) -> None:
        self._put(array, at, self._get(array, at, value.varying) + value)

    def _mean(self, array: Node, at: Node) -> Node:
        return (self._get(array, at, lanes=True) + self._get(array, at + 1, lanes=True)) * 0.5

    def _average(self, source: Node, destination: Node, first: Node, last: Node) -> None:
        """Each position from `first` to `last` takes the mean of itself and the next."""
        # Two vectors that overlap bring the rest into line with the cache. Both are read before either is written.
        aligned = (first + _LANES - 1) & -_LANES
        for at, mean in [(at, self._mean(source, at)) for at in (first, aligned)]:
            self._put(destination, at, mean)
        for at in self.code.loop(aligned + _LANES, last + 1, _STRIDE):
            read, written = address(source, at, F64), address(destination, at, F64)
            for offset in map(whole, range(0, _STRIDE, _LANES)):
                self._put(written, offset, self._mean(read, offset))

    def _copy(self, source: Node, destination: Node) -> None:
        for at in self.code.loop(0, self.shape.width):
            self._put(destination, at, self._get(source, at))

    def _clear(self, array: Node, size: int) -> None:
        typed = self.code.typed(array), "i8 0", f"i64 {8 * size}", "i1 false"
        self.code.line(self.code.call("void", "llvm.memset.p0.i64", *typed))

    def _until(self) -> Iterator[Variable]:
        """A loop that runs once, and then until its body sets the flag."""
        stop = self.code.variable(np.dtype(bool), False, False)
        with self.code.while_(lambda: ~stop.get()):
            yield stop

    def _downwards(self, above: Node, lowest: Node) -> Iterator[Node]:
        """Vectors from just under `above` until one holds `lowest`. Always taking one spares a branch."""
        cursor = self.code.variable(I32, False, above)
        for stop in self._until():
            at = cursor.get() - _LANES
            yield at
            cursor.set(at)
            stop.set(~(at > lowest))

    def _leading(self, flags: Node) -> Node:
        """How many lanes are set before the first that is not."""
        code = self.code
        packed = code.temporary(f"bitcast {code.typed(flags)} to i{_LANES}")
        bits = code.result(f"zext i{_LANES} {packed} to i32", I32, False)
        return apply("ctpop", bits & ~(bits + 1))

    def _lane_of(self, value: Node, lane: int) -> Node:
        return self.code.result(f"extractelement {self.code.typed(value)}, i32 {lane}", F64, False)


@functools.lru_cache(maxsize=64)
def kernel_for(shape: Shape, adjoint: bool) -> tuple[host.Compiled, int]:
    """The machine code, and the bytes of scratch memory that a thread needs."""
    with compiler_lock:
        writer = _Writer(shape, adjoint)
        return writer.compile(0), writer.scratch_bytes
