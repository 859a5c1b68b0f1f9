"""Writes a whole kernel: which paths run together, and in which mode they are differentiated."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from aadmc.backends.fused import derivatives
from aadmc.backends.fused.code import address, whole
from aadmc.backends.fused.graph import BOOL, I32, U32, U64, Node, apply, constant, maximum, minimum, rewrite, select
from aadmc.backends.fused.memory import Columns, Scratch, Totals, read_data
from aadmc.backends.fused.scalar_program import Deposit, ScalarProgram
from aadmc.backends.fused.target import Target
from aadmc.backends.fused.walker import Job, Reverse, Walker, read
from aadmc.random.draws import Source

#: The integer argument starts: path-steps, scratch size, steps, pieces, key (2 words), then 3 words a section.
HEADER = 6
# Settled paths are dropped about this many times along the way, but at most once in so many steps.
_SIEVES = 12
_SHORTEST_STRETCH = 16
_LARGEST_POOL = 1024
# Instructions for one draw, and for taping and reading back one value.
_DRAW_COST = 22
_TAPE_COST = 3


class Plan(NamedTuple):
    """A program that runs forwards, and the reverse sweep that goes with it, if any."""

    forward: ScalarProgram
    reverse: Reverse | None
    #: When to use this plan, if the kernel has several.
    condition: Node | None = None

    def deposits(self) -> list[Deposit]:
        return self.reverse.deposits() if self.reverse else self.forward.deposits


def plans_for(program: ScalarProgram, often_zero: Sequence[Node], target: Target) -> list[Plan]:
    """The general plan, after a simpler one for when all of `often_zero` are 0."""
    general = _choose_mode(program, target)
    if not often_zero:
        return [general]
    all_zero = functools.reduce(operator.and_, (apply("eq", load, 0.0) for load in often_zero))
    simpler = _choose_mode(program.given_zero(often_zero), target)
    return [simpler._replace(condition=all_zero), general._replace(condition=~all_zero)]


def _choose_mode(program: ScalarProgram, target: Target) -> Plan:
    """Carry tangents forwards where few inputs reach the path, and sweep backwards otherwise."""
    program = derivatives.without_constant_state(program)
    reverse = Reverse(program)
    directions = derivatives.directions(program)
    if len(directions) > 32 or not all(direction.args[0].is_constant() for direction in directions):
        return Plan(program, reverse)
    carried = derivatives.carry_tangents(program)
    primal = _step_cost(program) + _DRAW_COST * (len(program.normals) + len(program.uniforms) / 2)
    backward = sum(
        derivatives.cost(each.pullback.roots()) + _TAPE_COST * len(each.residuals) for each in reverse.phases
    )
    reruns = target.replays + (program.settled is not None) / 2
    if _step_cost(carried) - _step_cost(program) <= backward + reruns * primal:
        return Plan(carried, None)
    return Plan(program, reverse)


def _step_cost(program: ScalarProgram) -> int:
    return derivatives.cost(value for phase in program.phases for value in phase.values.values())


class Layout(NamedTuple):
    """Where each slot starts in the kernel's data and in a job's sums."""

    data: Mapping[int, int]
    sums: Mapping[int, int]
    sums_size: int
    capacity: int


def write_kernel(plans: Sequence[Plan], target: Target, layout: Layout, source: Source) -> int:
    """Write the kernel to `target.code`, and return the bytes of scratch memory that a worker needs."""
    code = target.code

    def word(position: Node | int) -> Node:
        return code.load(address(target.integers, whole(position), I32), I32)

    def wide_word(position: Node | int) -> Node:
        return word(position).to(U32).to(U64) | word(position + 1).to(U32).to(U64) << 32

    for number, area in target.jobs():
        pieces = word(3)
        section = number / pieces
        entry = section * 3 + HEADER
        in_section = word(entry + 2)
        share = ((in_section + pieces - 1) / pieces + (target.lanes - 1)) & -target.lanes
        skipped = (number - section * pieces) * share
        scratch = Scratch(target, area)
        fixed = [deposit for plan in plans for deposit in plan.deposits() if deposit.position.is_constant()]
        job = Job(
            key=wide_word(4),
            steps=word(2) if layout.capacity > 1 else whole(1),
            first_path=wide_word(entry) + skipped.to(U64),
            capacity=layout.capacity,
            scratch=scratch,
            totals=Totals(scratch, number, layout.sums, layout.sums_size, fixed),
            source=source,
            read=functools.partial(read_data, target=target, offsets=layout.data),
        )
        count = minimum(in_section - skipped, share)
        with code.when(count > 0):
            shared, largest = scratch.size, 0
            for plan in plans:
                scratch.size = shared
                with code.when(plan.condition and rewrite([plan.condition], {}, job.read)[0]), code.region():
                    (_run_pooled if plan.forward.settled and layout.capacity > 1 else _run_all)(plan, job, count)
                largest = max(largest, scratch.size)
            job.totals.fold()
    return largest


def _vectors(target: Target, start: Node, stop: Node) -> Iterator[tuple[Node, Node]]:
    """A loop over a range, a vector at a time: where each starts, and which lanes are in range."""
    for position in target.code.loop(start, stop, target.lanes):
        yield position, target.lane() < stop - position


def _run_all(plan: Plan, job: Job, count: Node) -> None:
    """Take each vector of paths from start to finish."""
    walker = Walker(plan.forward, job)
    for position, valid in _vectors(walker.target, whole(0), count):
        offset = walker.target.lane() + position
        if plan.reverse:
            plan.reverse.write(walker, offset, valid)
            continue
        with walker.code.region():
            state = walker.hold(walker.start(offset))
            for block in walker.code.loop(0, walker.blocks):
                walker.advance(state, offset, block)
        with walker.code.region():
            walker.finish(plan.forward.deposits, read(state), valid)


def _run_pooled(plan: Plan, job: Job, count: Node) -> None:
    """Take a pool of paths a stretch at a time, and close up the lanes of those that have settled.

    Every lane stays on the same step, so tables by step and dates cost what they do without a pool.
    A reverse sweep then reruns only the paths whose adjoint is not zero, those of like length together.
    """
    walker = Walker(plan.forward, job)
    code, target, names = walker.code, walker.target, plan.forward.state
    record_bytes = 4 + sum(max(name.dtype.itemsize, 4) for name in names)
    room = min(_LARGEST_POOL, max(target.pool_bytes // (2 * record_bytes * target.lanes), 4) * target.lanes)
    # Live paths fill the pool from 0, and finished ones from `room`. Idle lanes write past both.
    pool = Columns(job.scratch, [I32, *(name.dtype for name in names)], 2 * room + target.lanes)
    pools = maximum((count + (room - 1)) / room, 1)
    size = ((count + pools - 1) / pools + (target.lanes - 1)) & -target.lanes
    stretch = maximum((walker.blocks + (_SIEVES - 1)) / _SIEVES, _SHORTEST_STRETCH // target.block_steps)

    for first in code.loop(0, count, size):
        members = minimum(count - first, size)
        with code.region(), target.synchronised():
            for position, _ in _vectors(target, whole(0), members):
                offset = target.lane() + (first + position)
                pool.put(position, [offset, *walker.start(offset)])
        live, finished = code.variable(I32, False, members), code.variable(I32, False, room)
        for begin in code.loop(0, walker.blocks, stretch):
            end, before = minimum(begin + stretch, walker.blocks), live.get()
            live.set(whole(0))
            with code.region():
                for position, valid in _vectors(target, whole(0), before):
                    offset, *values = pool.get(position)
                    state = walker.hold(values)
                    for block in code.loop(begin, end):
                        walker.advance(state, offset, block)
                    moved = read(state)
                    stays = valid & ~walker.settled(moved) & (end < walker.blocks)
                    rank, staying = target.rank(stays), target.count(stays)
                    leaves = select(valid, finished.get() + target.lane() - rank, 2 * room)
                    pool.scatter(select(stays, live.get() + rank, leaves), [offset, *moved.values()])
                    live.set(live.get() + staying)
                    finished.set(finished.get() + minimum(before - position, target.lanes) - staying)
        _finish_pool(plan, walker, pool, whole(room), members)


def _finish_pool(plan: Plan, walker: Walker, pool: Columns, start: Node, members: Node) -> None:
    code, target = walker.code, walker.target
    pending = Columns(walker.job.scratch, [I32], _LARGEST_POOL + target.lanes)
    waiting = code.variable(I32, False, 0)
    with code.region():
        for position, valid in _vectors(target, start, start + members):
            offset, *values = pool.get(position)
            final = dict(zip(plan.forward.state, values, strict=True))
            if plan.reverse is None:
                walker.finish(plan.forward.deposits, final, valid)
                continue
            seeds = walker.evaluate([*plan.reverse.finish.state.values()], final, walker.job.steps - 1)
            swept = valid & functools.reduce(operator.or_, (seed.to(BOOL) for seed in seeds), constant(False, BOOL))
            walker.finish(plan.reverse.finish.deposits, final, valid & ~swept)
            pending.scatter(select(swept, waiting.get() + target.rank(swept), _LARGEST_POOL), [offset])
            waiting.set(waiting.get() + target.count(swept))
    if plan.reverse:
        for position, valid in _vectors(target, whole(0), waiting.get()):
            plan.reverse.write(walker, select(valid, pending.get(position)[0], 0), valid)
