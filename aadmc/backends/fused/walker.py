"""Writes the code that moves one vector of paths: forwards, and backwards over a tape."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from aadmc.backends.fused import derivatives
from aadmc.backends.fused.code import Variable, whole
from aadmc.backends.fused.derivatives import Pullback
from aadmc.backends.fused.graph import I32, U64, Node, constant, make, minimum, rewrite, select, symbol
from aadmc.backends.fused.memory import Scratch, Stack, Totals
from aadmc.backends.fused.scalar_program import Deposit, ScalarProgram, lower_function
from aadmc.random.draws import GROUP, Source

State = dict[Node, Variable]
Values = Mapping[Node, Node]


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
                Stack(job.scratch, [job.source.dtype], len(names) * target.block_steps + GROUP, target.unrolls),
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

    def advance(self, state: State, offset: Node, block: Node, tape: "_Tape | None" = None) -> None:
        """Take one block of steps."""
        length = self.target.block_steps
        remaining = minimum(self.job.steps - block * length, length)
        for kind, names, buffer in self._noise:
            groups = -(-len(names) * length // GROUP)
            for group in self.repeat(groups, (remaining * len(names) + (GROUP - 1)) / GROUP):
                for at, value in enumerate(self._draw(kind, offset, block * groups + group)):
                    buffer.put(group * GROUP + at, [value])
        for within, step in self.steps_of(block):
            noise = {
                name: buffer.get(within * len(names) + at)[0]
                for _, names, buffer in self._noise
                for at, name in enumerate(names)
            }
            for number, phase in enumerate(self.program.phases):
                with self.guarded(phase.guard, step):
                    residuals = tape.residuals[number] if tape else []
                    values = self.evaluate([*phase.values.values(), *residuals], (old := read(state)) | noise, step)
                    self._update(state, old, dict(zip(phase.values, values, strict=False)))
                    if tape:
                        tape.stacks[number].put(within if self.target.replays else step, values[len(phase.values) :])

    def _update(self, state: State, old: Values, new: Values) -> None:
        """Assign the state. What changes only on a path's own date waits behind a test for any such lane."""
        rare: dict[Node, list[Node]] = {}
        for name, value in new.items():
            if value.op == "select" and value.args[2] is old[name] and _picks_one_step(value.args[0]):
                rare.setdefault(value.args[0], []).append(name)
            elif value is not old[name]:
                state[name].set(value)
        for condition, names in rare.items():
            with self.code.when(self.target.count(condition) > 0), self.code.region():
                self.code.assign([state[name] for name in names], [new[name] for name in names])

    def repeat(self, count: int, needed: Node) -> Iterator[Node]:
        """A loop of `count` turns written out, or a rolled one of only the `needed` turns."""
        return map(whole, range(count)) if self.target.unrolls else self.code.loop(0, needed)

    def steps_of(self, block: Node, backwards: bool = False) -> Iterator[tuple[Node, Node]]:
        """A loop over a block's live steps: each one's position in the block, and its number."""
        length = self.target.block_steps
        remaining = minimum(self.job.steps - block * length, length)
        for turn in self.repeat(length, remaining):
            within = ((whole(length) if self.target.unrolls else remaining) - 1 - turn) if backwards else turn
            with self.code.when(within < remaining if self.target.unrolls and within.detail else None):
                yield within, block * length + within

    @contextmanager
    def guarded(self, guard: Node | None, step: Node) -> Iterator[None]:
        with self.code.when(guard and self.evaluate([guard], {}, step)[0]):
            yield

    def _draw(self, kind: str, offset: Node, *group: Node) -> list[Node]:
        symbols, results = _draws(self.job.source, kind)
        path = self.job.first_path + offset.to(U64)
        return rewrite(results, dict(zip(symbols, (self.job.key, path, *group), strict=True)))


def _picks_one_step(condition: Node) -> bool:
    return condition.op == "eq" and condition.args[0].dtype.kind == "i" and sum(a.varying for a in condition.args) == 1


def read(state: State) -> dict[Node, Node]:
    return {name: variable.get() for name, variable in state.items()}


class _Tape(NamedTuple):
    """For each phase: the forward values that its transpose reads, and where they are kept."""

    residuals: list[list[Node]]
    stacks: list[Stack]


class Reverse:
    """The reverse sweep of a program: its cost does not depend on how many inputs there are."""

    def __init__(self, program: ScalarProgram) -> None:
        self.program = program
        self.adjoint_of = {name: symbol(name.dtype) for name in program.tangent_of}
        self.phases = [derivatives.reverse(phase, program, self.adjoint_of) for phase in program.phases]
        self.start = derivatives.reverse(program.start, program, self.adjoint_of).pullback
        self.finish = derivatives.finish_pullback(program)

    def deposits(self) -> list[Deposit]:
        pullbacks = (self.finish, self.start, *(phase.pullback for phase in self.phases))
        return [deposit for pullback in pullbacks for deposit in pullback.deposits]

    def write(self, walker: Walker, offset: Node, valid: Node) -> None:
        """Run the paths forwards, then backwards, and deposit their results."""
        code, target, job = walker.code, walker.target, walker.job
        residuals = [phase.residuals for phase in self.phases]
        length = target.block_steps if target.replays else job.capacity
        stacks = [Stack(job.scratch, _types(each), length, target.replays and target.unrolls) for each in residuals]
        tape = _Tape(residuals, stacks)
        saved = self._needed_for(residuals) if target.replays else []
        checkpoints = Stack(job.scratch, _types(saved), job.capacity // target.block_steps + 1, False)
        state = walker.hold(walker.start(offset))
        blocks_run = code.variable(I32, False, 0)

        def unfinished() -> Node:
            more = blocks_run.get() < walker.blocks
            if self.program.settled is None:
                return more
            return more & (target.count(valid & ~walker.settled(read(state))) > 0)

        with code.region(), code.while_(unfinished):
            block = blocks_run.get()
            checkpoints.put(block, [state[name].get() for name in saved])
            walker.advance(state, offset, block, None if target.replays else tape)
            blocks_run.set(block + 1)

        with code.region():
            final = read(state)
            walker.finish(self.finish.deposits, final, valid)
            seeds = walker.evaluate([self.finish.state[name] for name in self.adjoint_of], final, job.steps - 1)
            adjoints = {
                name: code.variable(name.dtype, initial=select(valid, seed, 0.0))
                for name, seed in zip(self.adjoint_of.values(), seeds, strict=True)
            }
        fixed = [each for phase in self.phases for each in phase.pullback.deposits if each.position.is_constant()]
        running = {job.totals.place(each): code.variable(each.value.dtype, initial=0.0) for each in fixed}

        def pull_back(pullback: Pullback, taped: Values, step: Node, running: Mapping[int, Variable] | None) -> None:
            values = {**read(adjoints), **taped}
            job.totals.add(walker.deposits(pullback.deposits, values, step), running=running)
            earlier = walker.evaluate([pullback.state[name] for name in self.adjoint_of], values, step)
            code.assign([*adjoints.values()], earlier)

        with code.region():
            last = blocks_run.get() - 1
            for turn in code.loop(0, last + 1):
                if target.replays:
                    code.assign([state[name] for name in saved], checkpoints.get(last - turn))
                    walker.advance(state, offset, last - turn, tape)
                for within, step in walker.steps_of(last - turn, backwards=True):
                    for phase, reversal, stack in reversed(
                        [*zip(self.program.phases, self.phases, stacks, strict=True)]
                    ):
                        with walker.guarded(phase.guard, step):
                            taped = stack.get(within if target.replays else step)
                            pull_back(
                                reversal.pullback, dict(zip(reversal.residuals, taped, strict=True)), step, running
                            )
        with code.region():
            pull_back(self.start, walker.start_noise(offset), whole(0), None)
            for place, variable in running.items():
                job.totals.add_by_lane(place, variable.get())

    def _needed_for(self, residuals: list[list[Node]]) -> list[Node]:
        """The state from which a block's residuals can be computed again."""
        entry, position, _ = self.program.deposits[0]
        wanted = [Deposit(entry, position, node) for each in residuals for node in each]
        nothing = constant(0, self.program.objective.dtype)
        return replace(self.program, deposits=wanted, objective=nothing, settled=None).pruned().state


def _types(nodes: Sequence[Node]) -> list:
    return [node.dtype for node in nodes]
