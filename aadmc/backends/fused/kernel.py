"""Writes a whole kernel: which paths run together, and in which mode they are differentiated."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aadmc.backends.fused import derivatives
from aadmc.backends.fused.code import address, whole
from aadmc.backends.fused.graph import (
    BOOL,
    F32,
    I32,
    U32,
    U64,
    Node,
    apply,
    constant,
    cost,
    minimum,
    rewrite,
    select,
)
from aadmc.backends.fused.memory import Columns, Scratch, Totals, read_data
from aadmc.backends.fused.pool import Pool, vectors
from aadmc.backends.fused.scalar_program import Deposit, ScalarProgram
from aadmc.backends.fused.sweep import Reverse
from aadmc.backends.fused.target import Target
from aadmc.backends.fused.walker import Job, Walker, read
from aadmc.random.draws import Source

#: The integer argument starts: path-steps, scratch size, steps, pieces, key (2 words), then 3 words a section.
HEADER = 6
# Below this share of useful steps, sorting paths by length saves more than the extra forward run costs.
_WORTH_SORTING = 0.6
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
    if not program.phases:
        return Plan(derivatives.carry_tangents(program), None)
    reverse = Reverse(program, target.most_taped)
    directions = derivatives.directions(program)
    if len(directions) > 32 or not all(direction.args[0].is_constant() for direction in directions):
        return Plan(program, reverse)
    carried = derivatives.carry_tangents(program)
    primal = program.step_cost() + _DRAW_COST * (len(program.normals) + len(program.uniforms) / 2)
    backward = sum(cost(each.pullback.roots()) + _TAPE_COST * len(each.residuals) for each in reverse.phases)
    reruns = target.replays + (program.settled is not None) / 2
    if carried.step_cost() - program.step_cost() <= backward + reruns * primal:
        return Plan(carried, None)
    return Plan(program, reverse)


class Layout(NamedTuple):
    """Where each slot starts in the kernel's data and in a job's sums."""

    data: Mapping[int, int]
    sums: Mapping[int, int]
    sums_size: int
    capacity: int
    section_slot: int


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
            steps=word(2),
            first_path=wide_word(entry) + skipped.to(U64),
            capacity=layout.capacity,
            scratch=scratch,
            totals=Totals(scratch, number, layout.sums, layout.sums_size, fixed),
            source=source,
            read=functools.partial(read_data, target=target, offsets=layout.data, given={layout.section_slot: section}),
        )
        count = minimum(in_section - skipped, share)
        with code.when(count > 0):
            shared, largest = scratch.size, 0
            for plan in plans:
                scratch.size = shared
                with code.when(plan.condition and rewrite([plan.condition], {}, job.read)[0]), code.region():
                    (_run_pooled if plan.forward.settled else _run_all)(plan, job, count)
                largest = max(largest, scratch.size)
            job.totals.fold()
    return largest


def _run_all(plan: Plan, job: Job, count: Node) -> None:
    """Take each vector of paths from start to finish."""
    walker = Walker(plan.forward, job)
    for position, valid in vectors(walker.target, whole(0), count):
        offset = walker.target.lane() + position
        if plan.reverse:
            plan.reverse.write(walker, offset, valid)
            continue
        if not plan.forward.phases:
            walker.finish(plan.forward.deposits, walker.first_noise(offset), valid)
            continue
        with walker.code.region():
            state = walker.hold(walker.start(offset))
            walker.advance_through(state, offset, whole(0), walker.blocks)
        with walker.code.region():
            walker.finish(plan.forward.deposits, read(state), valid)


def _run_pooled(plan: Plan, job: Job, count: Node) -> None:
    """Run the paths forwards through a pool. A reverse sweep then reruns those whose adjoint is not zero."""
    walker = Walker(plan.forward, job)
    code, target, pool = walker.code, walker.target, Pool(walker)
    if plan.reverse is None:
        for first in code.loop(0, count, size := pool.share_of(count)):
            for _, final, valid in pool.run(first, minimum(count - first, size)):
                walker.finish(plan.forward.deposits, final, valid)
        return

    pending = Columns(job.scratch, [I32], pool.room + target.lanes)
    done, waiting = code.variable(I32, False, 0), code.variable(I32, False)
    # If every path is swept, the pool only sorts them by length. That pays once they prove to be short.
    probes = plan.reverse.sweeps_every_path()
    pooling, used, swept = (
        code.variable(BOOL, False, not probes),
        code.variable(F32, False, 0),
        code.variable(F32, False, 0),
    )
    with code.while_(lambda: done.get() < count):
        first, pools = done.get(), pooling.get()
        members = minimum(count - first, select(pools, pool.share_of(count - first), target.lanes))
        waiting.set(select(pools, whole(0), members))
        with code.when(~pools), target.synchronised():
            pending.put(whole(0), [target.lane() + first])
        with code.when(pools):
            for offset, final, valid in pool.run(first, members):
                seeds = walker.evaluate([*plan.reverse.finish.state.values()], final, job.steps - 1)
                needed = valid & functools.reduce(
                    operator.or_, (seed.to(BOOL) for seed in seeds), constant(False, BOOL)
                )
                walker.finish(plan.reverse.finish.deposits, final, valid & ~needed)
                pending.scatter(select(needed, waiting.get() + target.rank(needed), pool.room), [offset])
                waiting.set(waiting.get() + target.count(needed))
        for position, valid in vectors(target, whole(0), waiting.get()):
            share = plan.reverse.write(walker, select(valid, pending.get(position)[0], 0), valid)
            code.assign([used, swept], [used.get() + share, swept.get() + 1.0])
        pooling.set(pools | (used.get() < swept.get() * _WORTH_SORTING))
        done.set(first + members)
