"""Runs a path program a tile at a time. The adjoint is taken inside the tile, so memory stays bounded."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.backends.xla.adjoint import by_reverse_sweep, by_tangents
from aadmc.backends.xla.tile import Style, Tile
from aadmc.core.jaxprs import live_equations
from aadmc.core.types import Array
from aadmc.program.path_program import PathProgram, Sums, Work
from aadmc.random.draws import GROUP, Source

_BLOCK_STEPS = 16
_TILE_BYTES = 2**32
# Data this small is copied to each path, so that its adjoint needs no sum over paths at each step.
_LARGEST_COPIED = 32
_MOST_TANGENTS = 3


class XlaBackend:
    name = "xla"

    def __init__(self, program: PathProgram, platform: str, sections: int, adjoint: bool) -> None:
        self.program, self.sections, self.on_cpu = program, sections, platform == "cpu"
        self.draws_per_wave = 2**24 if self.on_cpu else 2**33
        self.wanted = program.differentiable() if adjoint else []
        read = set().union(*(stage.slots_read(len(program.slots)) for stage in (program.start, *program.phases)))
        self.directions = [index for index in self.wanted if index in read]
        few = len(self.directions) <= _MOST_TANGENTS and not any(map(program.full_shape, self.directions))
        self.sweeps = adjoint and not few

        per_step = frozenset(index for index, slot in enumerate(program.slots) if slot and slot.per_step)
        small = {index for index in self.directions if math.prod(program.full_shape(index)) <= _LARGEST_COPIED}
        copied = frozenset(small - per_step if self.sweeps else ())
        source = Source(program.dtype, wide_words=self.on_cpu, hardware_angles=False, sampler=program.sampler)
        unrolled = None if self.on_cpu else _steps_to_unroll(program)
        steps = min(unrolled or _BLOCK_STEPS, program.capacity)
        self.style = Style(source, steps, bool(unrolled), self.on_cpu, per_step, copied)

    def tile(self, section_size: int) -> int:
        if self.on_cpu:
            return 64 if section_size < 128 else 256
        state_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in self.program.state)
        copies = self.program.capacity // self.style.block_steps * self.sweeps + 8
        path_bytes = copies * state_bytes + 4 * _BLOCK_STEPS * sum(self.program.factors) * self.program.dtype.itemsize
        tiles = -(-section_size * self.sections * path_bytes // _TILE_BYTES)
        return -(-section_size // (128 * tiles)) * 128

    def run(self, data: Sequence[Array], work: Work, tile: int) -> Sums:
        arrays = {index: array for index, array in enumerate(data) if array is not None}
        tiles = -(-work.count.max() // tile)
        keys = lax.optimization_barrier(self.style.source.keys(work.key))

        def section(extent: tuple[Array, Array, Array]) -> Sums:
            own = arrays | {self.program.section_slot: extent[2]}

            def add_tile(number: Array, total: Sums) -> Sums:
                offset = number * tile + jnp.arange(tile, dtype=np.int32)
                paths = Tile(self.program, self.style, keys, work.steps, extent[0] + offset.astype(np.uint64))
                return jax.tree.map(jnp.add, total, self._sums(paths, own, offset < extent[1]))

            adjoints = {index: jnp.zeros(data[index].shape) for index in self.wanted}
            return lax.fori_loop(0, tiles, add_tile, Sums(jnp.zeros(self.program.outputs), adjoints))

        extents = (work.first, work.count, np.arange(len(work.count), dtype=np.int32))
        return lax.map(section, extents) if self.on_cpu else jax.vmap(section)(extents)

    def _sums(self, tile: Tile, arrays: dict[int, Array], valid: Array) -> Sums:
        copied = self.style.copied
        data = arrays | {at: jnp.broadcast_to(arrays[at][..., None], (*arrays[at].shape, len(valid))) for at in copied}
        if self.wanted:
            differentiate = by_reverse_sweep if self.sweeps else by_tangents
            outputs, adjoints = differentiate(tile, data, valid, self.wanted, self.directions)
        else:

            def advance(block: Array, state: list[Array]) -> list[Array]:
                return tile.advance(tile.rows(data, block), state, tile.noise(block), block)

            outputs, adjoints = tile.finish(data, lax.fori_loop(0, tile.blocks, advance, tile.start(data))), {}
        wide = {at: adjoint.astype(np.float64) for at, adjoint in adjoints.items()}
        totals = jnp.where(valid, jnp.stack(outputs), 0).astype(np.float64).sum(axis=-1)
        return Sums(totals, wide | {at: wide[at].sum(axis=-1) for at in copied})


def _steps_to_unroll(program: PathProgram) -> int | None:
    """A GPU fuses a few small steps with their draws. Larger ones would only take long to compile."""
    size = sum(len(live_equations(phase.jaxpr.jaxpr)[0]) for phase in program.phases) + 30 * sum(program.factors)
    return _BLOCK_STEPS if size <= 64 else GROUP if size <= 192 else None
