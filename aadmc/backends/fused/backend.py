"""The fused back end: packs a program's data, launches its kernel and unpacks the sums."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.backends.fused.kernel import HEADER, Layout, plans_for, write_kernel
from aadmc.backends.fused.memory import lay_out
from aadmc.backends.fused.scalar_program import OUTPUTS, often_zero, scalarise
from aadmc.backends.fused.target import Target
from aadmc.core.types import Array
from aadmc.program.path_program import PathProgram, Sums, Work

# Fewer jobs run side by side if their scratch memory and sums would pass this.
_MEMORY_BUDGET = 2**31
_FEW_SUMS = 256
_MANY_SUMS = 16_384


class FusedBackend:
    """Raises `Unsupported` if the program cannot be compiled."""

    name = "fused"

    def __init__(self, program: PathProgram, target: Target, sections: int, adjoint: bool) -> None:
        self.program, self.target, self.sections = program, target, sections
        self.draws_per_wave = target.draws_per_wave
        scalar = scalarise(program, adjoint)
        self.plans = plans_for(scalar.as_one_step() if program.capacity == 1 else scalar, often_zero(program), target)

        sizes = {index: math.prod(program.full_shape(index)) for index, slot in enumerate(program.slots) if slot}
        reals = [index for index, slot in enumerate(program.slots) if slot and slot.dtype.kind == "f"]
        self._reals = lay_out({index: sizes[index] for index in reals})[0]
        self._integers = lay_out({i: n for i, n in sizes.items() if i not in self._reals}, HEADER + 3 * sections)[0]
        summed = sorted({deposit.entry.slot for plan in self.plans for deposit in plan.deposits()} - {OUTPUTS})
        sums, end = lay_out({OUTPUTS: program.outputs} | {index: sizes[index] for index in summed})
        whole_vectors = -(-end // target.lanes) * target.lanes
        self.layout = Layout(self._reals | self._integers, sums, whole_vectors, program.capacity, program.section_slot)

        self.scratch = write_kernel(self.plans, target, self.layout, target.source(program.dtype, program.sampler))
        self.compiled = target.compile(max(plan.reverse.carried_values() if plan.reverse else 0 for plan in self.plans))
        affordable = _MEMORY_BUDGET // (self.scratch + 8 * whole_vectors)
        # Small jobs even out the load, but a pool wants many paths, and each job has sums of its own.
        small = program.settled is None and whole_vectors <= _FEW_SUMS
        wanted = target.ideal_jobs * 4 if small else target.ideal_jobs // (1 + (whole_vectors > _MANY_SUMS))
        self.pieces = max(min(wanted, affordable) // sections, 1)

    def tile(self, section_size: int) -> int:
        return self.target.lanes

    def run(self, data: Sequence[Array], work: Work, tile: int) -> Sums:
        def words(wide: Array) -> Array:
            return lax.bitcast_convert_type(wide, np.int32)

        effort = jnp.minimum(work.count[0].astype(np.int64) * self.sections * work.steps, 2**31 - 1)
        sizes = jnp.stack([effort, self.scratch, work.steps, self.pieces]).astype(np.int32)
        extents = jnp.concatenate([words(work.first), work.count[:, None]], axis=1)
        integers = _packed([sizes, words(work.key), extents.ravel()], data, self._integers, np.dtype(np.int32))
        reals = _packed([], data, self._reals, self.program.dtype)

        shape = (self.sections * self.pieces, self.layout.sums_size)
        by_job = self.target.launch(self.compiled, reals, integers, shape, self.scratch)
        sums = by_job.reshape(self.sections, self.pieces, -1).sum(axis=1) if self.pieces > 1 else by_job

        def unpacked(index: int, shape: tuple[int, ...]) -> Array:
            start = self.layout.sums[index]
            return sums[:, start : start + math.prod(shape)].reshape(self.sections, *shape)

        adjoints = {at: unpacked(at, self.program.full_shape(at)) for at in self.layout.sums if at != OUTPUTS}
        return Sums(unpacked(OUTPUTS, (self.program.outputs,)), adjoints)


def _packed(header: list[Array], data: Sequence[Array], offsets: dict[int, int], dtype: np.dtype) -> Array:
    """The header, then each slot's data at its offset."""
    parts, filled = list(header), sum(part.size for part in header)
    for index, start in offsets.items():
        parts += [np.zeros(start - filled, dtype), data[index].astype(dtype).ravel()]
        filled = start + data[index].size
    return jnp.concatenate([*parts, np.zeros(1, dtype)])
