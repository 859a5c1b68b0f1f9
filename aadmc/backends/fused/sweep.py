"""Writes the reverse sweep of one vector of paths."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from aadmc.backends.fused import derivatives
from aadmc.backends.fused.code import Variable, whole
from aadmc.backends.fused.derivatives import Pullback
from aadmc.backends.fused.graph import F32, I32, Node, constant, select, symbol
from aadmc.backends.fused.memory import Stack
from aadmc.backends.fused.scalar_program import Deposit, ScalarProgram, Update
from aadmc.backends.fused.walker import State, Tape, Values, Walker, is_rare, read


class Reverse:
    """The reverse sweep of a program: its cost does not depend on how many inputs there are."""

    def __init__(self, program: ScalarProgram, most_taped: int) -> None:
        self.program = program
        self.adjoint_of = {name: symbol(name.dtype) for name in program.tangent_of}
        self.phases = [derivatives.reverse(phase, program, self.adjoint_of, most_taped) for phase in program.phases]
        self.start = derivatives.reverse(program.start, program, self.adjoint_of, most_taped).pullback
        self.finish = derivatives.finish_pullback(program)

    def deposits(self) -> list[Deposit]:
        pullbacks = (self.finish, self.start, *(phase.pullback for phase in self.phases))
        return [deposit for pullback in pullbacks for deposit in pullback.deposits]

    def _running_deposits(self) -> list[Deposit]:
        """The deposits that a path sums in registers, step by step."""
        frequent = [each for phase, each in zip(self.program.phases, self.phases, strict=True) if not is_rare(phase)]
        return [each for phase in frequent for each in phase.pullback.deposits if each.position.is_constant()]

    def carried_values(self) -> int:
        return len(self.program.state) + len(self.adjoint_of) + len(self._running_deposits())

    def sweeps_every_path(self) -> bool:
        """Whether some of the final state's adjoint is the same for all paths, as that of cash paid is."""
        return any(not (seed.varying or seed.is_constant(0)) for seed in self.finish.state.values())

    def write(self, walker: Walker, offset: Node, valid: Node) -> Node:
        """Run the paths forwards, then backwards, and deposit their results.

        Returns the share of the lanes' forward steps that were taken by paths not yet settled.
        """
        code, target, job = walker.code, walker.target, walker.job
        residuals = [phase.residuals for phase in self.phases]
        length = target.block_steps if target.replays else job.capacity
        in_registers = [target.replays and target.unrolls and not is_rare(phase) for phase in self.program.phases]
        stacks = [
            Stack(job.scratch, _types(each), length, held) for each, held in zip(residuals, in_registers, strict=True)
        ]
        tape = Tape(residuals, stacks)
        checkpoints = _Checkpoints(walker, residuals if target.replays else [])
        state = walker.hold(walker.start(offset))
        blocks_run, useful = code.variable(I32, False, 0), code.variable(I32, False, 0)

        def unfinished() -> Node:
            more = blocks_run.get() < walker.blocks
            if self.program.settled is None:
                return more
            unsettled = target.count(valid & ~walker.settled(read(state)))
            useful.set(useful.get() + unsettled)
            return more & (unsettled > 0)

        with code.region(), code.while_(unfinished):
            block = blocks_run.get()
            checkpoints.save(block, state)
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
        running = {
            job.totals.place(each): code.variable(each.value.dtype, initial=0.0) for each in self._running_deposits()
        }

        def pull_back(pullback: Pullback, taped: Values, step: Node, running: Mapping[int, Variable] | None) -> None:
            values = {**read(adjoints), **taped}
            job.totals.add(walker.deposits(pullback.deposits, values, step), running=running)
            earlier = walker.evaluate([pullback.state[name] for name in self.adjoint_of], values, step)
            code.assign([*adjoints.values()], earlier)

        with code.region():
            last = blocks_run.get() - 1
            for turn in code.loop(0, last + 1):
                if target.replays:
                    checkpoints.restore(last - turn, state)
                    walker.advance(state, offset, last - turn, tape)
                for within, step in walker.steps_of(last - turn, walker.steps_in(last - turn), backwards=True):
                    for phase, reversal, stack in reversed(
                        [*zip(self.program.phases, self.phases, stacks, strict=True)]
                    ):
                        with walker.guarded(phase, step):
                            taped = stack.get(within if target.replays else step)
                            pull_back(
                                reversal.pullback, dict(zip(reversal.residuals, taped, strict=True)), step, running
                            )
        with code.region():
            pull_back(self.start, walker.start_noise(offset), whole(0), None)
            for place, variable in running.items():
                job.totals.add_by_lane(place, variable.get())
        return useful.get().to(F32) / ((blocks_run.get() + 1) * target.lanes).to(F32)


class _Checkpoints:
    """The state from which each block's residuals can be computed again.

    What only rare phases need is kept only for the blocks in which one runs, which saves a GPU much traffic.
    """

    def __init__(self, walker: Walker, residuals: list[list[Node]]) -> None:
        self.walker, program = walker, walker.program
        pairs = list(zip(program.phases, residuals, strict=False))
        always = self._needed([pair for pair in pairs if not is_rare(pair[0])])
        self._guards = [phase.guard for phase in program.phases if phase.guard and is_rare(phase)]
        length = walker.job.capacity // walker.target.block_steps + 1
        self._groups = [
            (names, Stack(walker.job.scratch, _types(names), length, False))
            for names in (always, [name for name in self._needed(pairs) if name not in always])
        ]

    def _needed(self, pairs: list[tuple[Update, list[Node]]]) -> list[Node]:
        program = self.walker.program
        entry, position, _ = program.deposits[0]
        wanted = [Deposit(entry, position, node) for _, residuals in pairs for node in residuals]
        phases, nothing = [phase for phase, _ in pairs], constant(0, program.objective.dtype)
        return replace(program, phases=phases, deposits=wanted, objective=nothing, settled=None).pruned().state

    def _each_group(self, block: Node) -> Iterator[tuple[list[Node], Stack]]:
        yield self._groups[0]
        if self._groups[1][0]:
            length = self.walker.target.block_steps
            due = [flag for at in range(length) for flag in self.walker.evaluate(self._guards, {}, block * length + at)]
            with self.walker.code.when(functools.reduce(operator.or_, due)):
                yield self._groups[1]

    def save(self, block: Node, state: State) -> None:
        for names, stack in self._each_group(block):
            stack.put(block, [state[name].get() for name in names])

    def restore(self, block: Node, state: State) -> None:
        for names, stack in self._each_group(block):
            self.walker.code.assign([state[name] for name in names], stack.get(block))


def _types(nodes: Sequence[Node]) -> list[np.dtype]:
    return [node.dtype for node in nodes]
