"""Writes the code that moves one vector of paths forwards."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from aadmc.backends.fused.code import Variable, whole
from aadmc.backends.fused.graph import (
    I32,
    U64,
    Node,
    cost,
    make,
    maximum,
    minimum,
    rewrite,
    symbol,
)
from aadmc.backends.fused.memory import Scratch, Stack, Totals
from aadmc.backends.fused.scalar_program import Deposit, ScalarProgram, Update, lower_function
from aadmc.random.draws import GROUP, Source

State = dict[Node, Variable]
Values = Mapping[Node, Node]

_SMALL_STEP = 48


class Job(NamedTuple):
    """What the code for one job shares."""

    key: Node
    steps: Node
    first_path: Node
    capacity: int
    scratch: Scratch
    totals: Totals
    source: Source
    #: Turns a "load" node into a read of the kernel's arguments.
    read: Callable[[Node], Node]


@functools.cache
def _draws(source: Source, kind: str) -> tuple[list[Node], list[Node]]:
    """The symbols and the results of one of a source's methods."""
    symbols = [symbol(U64), symbol(U64), symbol(I32)][: 2 if kind == "start" else 3]

    def unchecked(node: Node) -> Node:
        return make("log_of_positive", node.dtype, *node.args) if node.op == "log" else node

    graph = lower_function(lambda key, *rest: getattr(source, kind)(source.keys(key), *rest), *symbols)
    return symbols, rewrite(graph, {}, unchecked)


class Walker:
    """A program's stages, for the paths at given offsets from the job's first."""

    def __init__(self, program: ScalarProgram, job: Job) -> None:
        self.program, self.job = program, job
        self.target = target = job.scratch.target
        self.code = target.code
        self.blocks = (job.steps + (target.block_steps - 1)) / target.block_steps
        self._noise = [
            (
                kind,
                names,
                Stack(job.scratch, [job.source.dtype], len(names) * target.block_steps, target.unrolls),
            )
            for kind, names in (("normals", program.normals), ("uniforms", program.uniforms))
            if names
        ]

    def evaluate(self, roots: Sequence[Node], values: Values, step: Node) -> list[Node]:
        return rewrite(roots, {**values, self.program.step: step}, self.job.read)

    def deposits(self, deposits: Sequence[Deposit], values: Values, step: Node) -> list[Deposit]:
        nodes = self.evaluate([node for deposit in deposits for node in deposit[1:]], values, step)
        return [Deposit(deposit.entry, *nodes[2 * at : 2 * at + 2]) for at, deposit in enumerate(deposits)]

    def start_noise(self, offset: Node) -> Values:
        return dict(zip(self.program.start_noise, self._draw("start", offset), strict=True))

    def first_noise(self, offset: Node) -> Values:
        """All the draws of a path of one step."""
        noise = dict(self.start_noise(offset))
        for kind, names, _ in self._noise:
            groups = range(-(-len(names) // GROUP))
            noise |= zip(names, (x for group in groups for x in self._draw(kind, offset, whole(group))), strict=False)
        return noise

    def start(self, offset: Node) -> list[Node]:
        first = [self.program.start.values[name] for name in self.program.state]
        return self.evaluate(first, self.start_noise(offset), whole(0))

    def hold(self, values: Sequence[Node]) -> State:
        pairs = zip(self.program.state, values, strict=True)
        return {name: self.code.variable(name.dtype, initial=value) for name, value in pairs}

    def settled(self, values: Values) -> Node:
        assert self.program.settled is not None
        return self.evaluate([self.program.settled], values, self.job.steps - 1)[0]

    def finish(self, deposits: Sequence[Deposit], values: Values, valid: Node) -> None:
        self.job.totals.add(self.deposits(deposits, values, self.job.steps - 1), valid)

    def advance_through(self, state: State, offset: Node, begin: Node, end: Node) -> None:
        """Take a range of blocks. Where steps are written out and small, whole blocks skip the test for the last."""
        if self.target.unrolls and self.program.step_cost() <= _SMALL_STEP:
            complete = minimum(end, self.job.steps / self.target.block_steps)
            for block in self.code.loop(begin, complete):
                self.advance(state, offset, block, complete=True)
            begin = maximum(begin, complete)
        for block in self.code.loop(begin, end):
            self.advance(state, offset, block)

    def advance(
        self, state: State, offset: Node, block: Node, tape: "Tape | None" = None, complete: bool = False
    ) -> None:
        """Take one block of steps."""
        length = self.target.block_steps
        remaining = whole(length) if complete else self.steps_in(block)
        for kind, names, buffer in self._noise:
            groups = len(names) * length // GROUP
            for group in self.repeat(groups, (remaining * len(names) + (GROUP - 1)) / GROUP):
                for at, value in enumerate(self._draw(kind, offset, block * groups + group)):
                    buffer.put(group * GROUP + at, [value])
        for within, step in self.steps_of(block, remaining):
            noise = {
                name: buffer.get(within * len(names) + at)[0]
                for _, names, buffer in self._noise
                for at, name in enumerate(names)
            }
            for number, phase in enumerate(self.program.phases):
                with self.guarded(phase, step):
                    residuals = tape.residuals[number] if tape else []
                    values = self.evaluate([*phase.values.values(), *residuals], (old := read(state)) | noise, step)
                    self._update(state, old, dict(zip(phase.values, values, strict=False)))
                    if tape:
                        tape.stacks[number].put(within if self.target.replays else step, values[len(phase.values) :])

    def _update(self, state: State, old: Values, new: Values) -> None:
        """Assign the state. What changes only on a path's own date waits behind a test for any such lane."""
        rare: dict[Node, list[Node]] = {}
        for name, value in new.items():
            keeps = value.op == "select" and value.args[2] is old[name]
            if keeps and _picks_one_step(value.args[0]) and not self.target.unrolls:
                rare.setdefault(value.args[0], []).append(name)
            elif value is not old[name]:
                state[name].set(value)
        for condition, names in rare.items():
            with self.code.when(self.target.count(condition) > 0), self.code.region():
                self.code.assign([state[name] for name in names], [new[name] for name in names])

    def repeat(self, count: int, needed: Node) -> Iterator[Node]:
        """A loop of `count` turns written out, or a rolled one of only the `needed` turns."""
        return map(whole, range(count)) if self.target.unrolls else self.code.loop(0, needed)

    def steps_in(self, block: Node) -> Node:
        return minimum(self.job.steps - block * self.target.block_steps, self.target.block_steps)

    def steps_of(self, block: Node, remaining: Node, backwards: bool = False) -> Iterator[tuple[Node, Node]]:
        """A loop over a block's `remaining` live steps: each one's position in the block, and its number."""
        length = self.target.block_steps
        for turn in self.repeat(length, remaining):
            within = ((whole(length) if self.target.unrolls else remaining) - 1 - turn) if backwards else turn
            with self.code.when(within < remaining if self.target.unrolls and within.detail else None):
                yield within, block * length + within

    @contextmanager
    def guarded(self, phase: Update, step: Node) -> Iterator[None]:
        guard = phase.guard
        with (
            self.code.when(guard and self.evaluate([guard], {}, step)[0]),
            self.code.region() if is_rare(phase) else nullcontext(),
        ):
            yield

    def _draw(self, kind: str, offset: Node, *group: Node) -> list[Node]:
        symbols, results = _draws(self.job.source, kind)
        path = self.job.first_path + offset.to(U64)
        return rewrite(results, dict(zip(symbols, (self.job.key, path, *group), strict=True)))


def is_rare(phase: Update) -> bool:
    """Whether a phase is large and runs only on some steps, so that it should hold no registers between them."""
    return phase.guard is not None and cost(phase.values.values()) > 16


def _picks_one_step(condition: Node) -> bool:
    return condition.op == "eq" and condition.args[0].dtype.kind == "i" and sum(a.varying for a in condition.args) == 1


def read(state: State) -> dict[Node, Node]:
    return {name: variable.get() for name, variable in state.items()}


class Tape(NamedTuple):
    """For each phase: the forward values that its transpose reads, and where they are kept."""

    residuals: list[list[Node]]
    stacks: list[Stack]
