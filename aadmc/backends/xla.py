"""The reference back end: plain JAX, on any device.

The adjoint is taken inside each tile of paths, from the states at the start of each block of steps,
so memory does not grow with the paths. The loops' lengths are data.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.protocol import Noise
from aadmc.core.types import Array, PyTree
from aadmc.program.path_program import PathProgram, Stage, Sums, Work
from aadmc.random.draws import GROUP, Source

_BLOCK_STEPS = 16
_CHECKPOINT_BYTES = 2**31
# Data this small is copied to each path, so that its adjoint needs no sum over paths at each step.
_LARGEST_COPIED = 32


class XlaBackend:
    name = "xla"

    def __init__(self, program: PathProgram, platform: str, sections: int, adjoint: bool) -> None:
        self.program, self.sections, self.adjoint = program, sections, adjoint
        self.on_cpu = platform == "cpu"
        self.draws_per_wave = 2**24 if self.on_cpu else 2**33
        self.source = Source(program.dtype, on_gpu=not self.on_cpu)
        self.block_steps = min(_BLOCK_STEPS, program.capacity)
        slots = {index: slot for index, slot in enumerate(program.slots) if slot}
        self.per_step = {index for index, slot in slots.items() if slot.per_step}
        small = {index for index in program.differentiable() if np.prod(slots[index].shape) <= _LARGEST_COPIED}
        self.copied = small - self.per_step

    def tile(self, section_size: int) -> int:
        if self.on_cpu:
            return 32 if section_size < 128 else 256
        state_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in self.program.state)
        checkpoints = self.program.capacity // self.block_steps * state_bytes + 256
        tiles = -(-section_size * self.sections * checkpoints // (2 * _CHECKPOINT_BYTES))
        return -(-section_size // (128 * tiles)) * 128

    def run(self, data: Sequence[Array], work: Work, tile: int) -> Sums:
        arrays = {index: array for index, array in enumerate(data) if array is not None}
        wanted = self.program.differentiable() if self.adjoint else []
        tiles = -(-work.count.max() // tile)

        def section(extent: tuple[Array, Array]) -> Sums:
            def add_tile(number: Array, total: Sums) -> Sums:
                offset = number * tile + jnp.arange(tile, dtype=np.int32)
                paths = _Tile(self, work, extent[0] + offset.astype(np.uint64))
                return jax.tree.map(jnp.add, total, paths.sums(arrays, offset < extent[1], wanted))

            zeros = Sums(jnp.zeros(self.program.outputs), {index: jnp.zeros(data[index].shape) for index in wanted})
            return lax.fori_loop(0, tiles, add_tile, zeros)

        extents = (work.first, work.count)
        return lax.map(section, extents) if self.on_cpu else jax.vmap(section)(extents)


class _Tile:
    """Paths of one section that run side by side, along the last axis of every array."""

    def __init__(self, backend: XlaBackend, work: Work, path: Array) -> None:
        self.backend, self.program, self.work, self.path = backend, backend.program, work, path
        self.length = backend.block_steps
        self.blocks = -(-work.steps // self.length)

    def sums(self, arrays: dict[int, Array], valid: Array, wanted: list[int]) -> Sums:
        data = dict(arrays)
        for index in self.backend.copied:
            data[index] = jnp.broadcast_to(data[index][..., None], (*data[index].shape, len(self.path)))
        if wanted:
            outputs, adjoints = self._with_adjoints(data, valid, wanted)
        else:

            def advance(block: Array, state: list[Array]) -> list[Array]:
                return self._advance(self._rows(data, block), state, self._noise(block), block)

            outputs, adjoints = self._finish(data, lax.fori_loop(0, self.blocks, advance, self._start(data))), {}
        for index, adjoint in adjoints.items():
            wide = adjoint.astype(np.float64)
            adjoints[index] = wide.sum(axis=-1) if index in self.backend.copied else wide
        return Sums(jnp.where(valid, jnp.stack(outputs), 0).astype(np.float64).sum(axis=-1), adjoints)

    def _with_adjoints(
        self, data: dict[int, Array], valid: Array, wanted: list[int]
    ) -> tuple[list[Array], dict[int, Array]]:
        floats = [at for at, leaf in enumerate(self.program.state) if leaf.dtype.kind == "f"]

        def vjp(function: Any, data: dict[int, Array], state: list[Array]) -> tuple[Any, Any]:
            """The result, and a pull-back to the wanted data and the state's floats."""

            def of_floats(some_data: dict[int, Array], some_state: dict[int, Array]) -> Any:
                return function(data | some_data, [some_state.get(at, leaf) for at, leaf in enumerate(state)])

            some_state = {at: state[at] for at in floats} if state else {}
            return jax.vjp(of_floats, {index: data[index] for index in wanted}, some_state)

        def only_floats(state: list[Array]) -> dict[int, Array]:
            return {at: state[at] for at in floats}

        def forward(block: Array, carry: PyTree) -> PyTree:
            state, tape = carry
            noise = self._noise(block)
            tape = jax.tree.map(lambda t, x: lax.dynamic_update_index_in_dim(t, x, block, 0), tape, kept(state, noise))
            return self._advance(self._rows(data, block), state, noise, block), tape

        def kept(state: list[Array], noise: list[Noise] | Noise) -> PyTree:
            # A CPU reads the draws back faster than it makes them. A GPU does not.
            return state, noise if self.backend.on_cpu else None

        def backward(turn: Array, carry: PyTree) -> PyTree:
            adjoints, seed = carry
            block = self.blocks - 1 - turn
            state, noise = jax.tree.map(lambda t: lax.dynamic_index_in_dim(t, block, 0, False), tape)
            noise = self._noise(block) if noise is None else noise
            pull = vjp(lambda d, s: only_floats(self._advance(d, s, noise, block)), self._rows(data, block), state)[1]
            more, seed = pull(seed)
            for index, rows in self._rows(adjoints, block).items():
                more[index] += rows
                if index in self.backend.per_step:
                    more[index] = lax.dynamic_update_slice_in_dim(adjoints[index], more[index], block * self.length, 0)
            return more, seed

        first = self._start(data)
        entry = jax.eval_shape(lambda: kept(first, self._noise(self.blocks)))
        tape = jax.tree.map(lambda x: lax.empty((self.program.capacity // self.length, *x.shape), x.dtype), entry)
        last, tape = lax.fori_loop(0, self.blocks, forward, (first, tape))
        outputs, pull = vjp(self._finish, data, last)
        weights = [valid.astype(self.program.dtype), *map(jnp.zeros_like, outputs[1:])]
        adjoints, seed = lax.fori_loop(0, self.blocks, backward, pull(weights))
        from_start = vjp(lambda d, _: only_floats(self._start(d)), data, [])[1](seed)[0]
        return outputs, jax.tree.map(jnp.add, adjoints, from_start)

    def _rows(self, data: dict[int, Array], block: Array) -> dict[int, Array]:
        """The data, with each per-step table cut down to one block."""
        cut = functools.partial(lax.dynamic_slice_in_dim, start_index=block * self.length, slice_size=self.length)
        return {index: cut(array) if index in self.backend.per_step else array for index, array in data.items()}

    def _noise(self, block: Array) -> Any:
        """A block's draws: as arrays to scan over on a CPU, and step by step for a GPU to fuse."""
        source, key, length, paths = self.backend.source, self.work.key, self.length, len(self.path)
        kinds = []
        for draw, count in zip((source.normals, source.uniforms), self.program.factors, strict=True):
            groups = length * count // GROUP
            first = (block * groups).astype(np.int32)
            if self.backend.on_cpu or not count:
                path, group = jnp.broadcast_arrays(self.path, first + jnp.arange(groups, dtype=np.int32)[:, None])
                kinds.append(jnp.stack(draw(key, path, group), axis=1).reshape(length, count, paths))
            else:
                flat = [x for group in range(groups) for x in jax.jit(draw)(key, self.path, first + group)]
                kinds.append([jnp.stack(flat[at : at + count]) for at in range(0, len(flat), count)])  # type: ignore[arg-type]
        return Noise(*kinds) if self.backend.on_cpu else [Noise(*pair) for pair in zip(*kinds, strict=True)]

    def _advance(self, data: dict[int, Array], state: list[Array], noise: Any, block: Array) -> list[Array]:
        rows = {index: data[index] for index in self.backend.per_step}
        numbers = (block * self.length).astype(np.int32) + jnp.arange(self.length, dtype=np.int32)

        def step(state: list[Array], entry: tuple[dict[int, Array], Noise, Array]) -> tuple[list[Array], None]:
            row, noise, number = entry
            for phase in self.program.phases:
                runs = (
                    number < self.work.steps if phase.guard is None else (number < self.work.steps) & row[phase.guard]
                )
                moved = self._each_path(phase, data | row, state, noise, number)
                state = [lax.select(runs, new, old) for new, old in zip(moved, state, strict=True)]
            return state, None

        if self.backend.on_cpu:
            return lax.scan(step, state, (rows, noise, numbers))[0]
        for at in range(self.length):
            state = step(state, ({index: table[at] for index, table in rows.items()}, noise[at], numbers[at]))[0]
        return state

    def _start(self, data: dict[int, Array]) -> list[Array]:
        noise = Noise(*(draw[None] for draw in self.backend.source.start(self.work.key, self.path)))
        return self._each_path(self.program.start, self._row(data, np.int32(0)), [], noise, np.int32(0))

    def _finish(self, data: dict[int, Array], state: list[Array]) -> list[Array]:
        nothing = jnp.zeros((0, len(self.path)), self.program.dtype)
        last = self.work.steps - 1
        return self._each_path(self.program.finish, self._row(data, last), state, Noise(nothing, nothing), last)

    def _row(self, data: dict[int, Array], number: Array) -> dict[int, Array]:
        return data | {index: data[index][number] for index in self.backend.per_step}

    def _each_path(
        self, stage: Stage, data: dict[int, Array], state: list[Array], noise: Noise, number: Array
    ) -> list[Array]:
        indices = range(len(self.program.slots))
        axes = [-1 if index in self.backend.copied else None for index in indices]
        return jax.vmap(stage, (axes, -1, -1, None), -1)([data.get(index) for index in indices], state, noise, number)
