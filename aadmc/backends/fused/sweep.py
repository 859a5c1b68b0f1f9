"""Writes the reverse sweep of one vector of paths."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from aadmc.backends.fused import derivatives
from aadmc.backends.fused.code import Variable, whole
from aadmc.backends.fused.derivatives import Pullback
from aadmc.backends.fused.graph import F32, I32, Node, constant, select, symbol
from aadmc.backends.fused.memory import Stack
from aadmc.backends.fused.scalar_program import Deposit, ScalarProgram
from aadmc.backends.fused.walker import Tape, Values, Walker, is_rare, read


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
        saved = self._needed_for(residuals) if target.replays else []
        checkpoints = Stack(job.scratch, _types(saved), job.capacity // target.block_steps + 1, False)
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
        running = {job.totals.place(each): code.variable(each.value.dtype, initial=0.0) for each in self._running_deposits()}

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

    def _needed_for(self, residuals: list[list[Node]]) -> list[Node]:
        """The state from which a block's residuals can be computed again."""
        entry, position, _ = self.program.deposits[0]
        wanted = [Deposit(entry, position, node) for each in residuals for node in each]
        nothing = constant(0, self.program.objective.dtype)
        return replace(self.program, deposits=wanted, objective=nothing, settled=None).pruned().state


def _types(nodes: Sequence[Node]) -> list[np.dtype]:
    return [node.dtype for node in nodes]
