"""A program's stages for paths that run side by side, a block of steps at a time."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.protocol import Noise
from aadmc.core.types import Array
from aadmc.program.path_program import PathProgram, Stage
from aadmc.random.draws import GROUP, Source

Data = dict[int, Array]


class Style(NamedTuple):
    source: Source
    block_steps: int
    unrolls: bool
    on_cpu: bool
    #: The slots that have an entry for each step, and those that have a copy for each path.
    per_step: frozenset[int]
    copied: frozenset[int]


class Tile:
    """Paths lie along the last axis of every array. The number of steps is data."""

    def __init__(self, program: PathProgram, style: Style, keys: Array, steps: Array, path: Array) -> None:
        self.program, self.style, self.keys, self.steps, self.path = program, style, keys, steps, path
        self.blocks = -(-steps // style.block_steps)

    def rows(self, data: Data, block: Array) -> Data:
        """The data, with each per-step table cut down to one block."""
        length = self.style.block_steps
        cut = functools.partial(lax.dynamic_slice_in_dim, start_index=block * length, slice_size=length)
        return {index: cut(array) if index in self.style.per_step else array for index, array in data.items()}

    def noise(self, block: Array) -> Noise:
        """A block's draws, each kind with the axes (step, factor, path)."""
        source, length, paths = self.style.source, self.style.block_steps, len(self.path)
        kinds: list[Array] = []
        for draw, count in zip((source.normals, source.uniforms), self.program.factors, strict=True):
            groups = -(-length * count // GROUP)
            numbers = (block * groups).astype(np.int32) + jnp.arange(groups, dtype=np.int32)
            if not count:
                kinds.append(jnp.zeros((length, 0, paths), self.program.dtype))
            elif not self.style.unrolls:
                draws = draw(self.keys, *jnp.broadcast_arrays(self.path, numbers[:, None]))
                draws = _in_one_loop(draws) if self.style.on_cpu else lax.optimization_barrier(draws)
                kinds.append(
                    jnp.stack(draws, axis=1).reshape(-1, paths)[: length * count].reshape(length, count, paths)
                )
            else:
                # Kept apart, step by step, a GPU fuses the draws with the steps that use them.
                draws = [each for number in numbers for each in jax.jit(draw)(self.keys, self.path, number)]
                kinds.append([jnp.stack(draws[at : at + count]) for at in range(0, length * count, count)])
        return Noise(*kinds)

    def advance(self, data: Data, state: list[Array], noise: Noise, block: Array) -> list[Array]:
        """Take one block of steps, on data from `rows`. Steps past the last change nothing."""
        length = self.style.block_steps
        numbers = (block * length).astype(np.int32) + jnp.arange(length, dtype=np.int32)
        rows = {index: data[index] for index in self.style.per_step}
        live = numbers < self.steps
        runs = [live if phase.guard is None else live & rows[phase.guard] for phase in self.program.phases]
        # Otherwise each step's flag becomes an operand of its own, and too many operands stop fusion.
        numbers, runs = lax.optimization_barrier((numbers, runs))

        def step(state: list[Array], entry: tuple[Any, ...]) -> tuple[list[Array], None]:
            row, number, runs, draws = entry
            for phase, due in zip(self.program.phases, runs, strict=True):
                move = functools.partial(self._each_path, phase, data | row, noise=draws, number=number)
                if phase.guard is not None and self.style.on_cpu:
                    state = lax.cond(due, move, lambda state: state, state)
                else:
                    state = [lax.select(due, new, old) for new, old in zip(move(state), state, strict=True)]
            return state, None

        if not self.style.unrolls:
            return lax.scan(step, state, (rows, numbers, runs, noise))[0]
        for at in range(length):
            entry = jax.tree.map(operator.itemgetter(at), (rows, numbers, runs))
            state = step(state, (*entry, Noise(noise.normals[at], noise.uniforms[at])))[0]
        return state

    def start(self, data: Data) -> list[Array]:
        words = [jnp.broadcast_to(word, self.path.shape) for word in self.style.source.start(self.keys, self.path)]
        return self._once(self.program.start, data, words, np.int32(0))

    def finish(self, data: Data, state: list[Array]) -> list[Array]:
        return self._once(self.program.finish, data, state, self.steps - 1)

    def _once(self, stage: Stage, data: Data, state: list[Array], number: Array) -> list[Array]:
        nothing = jnp.zeros((0, len(self.path)), self.program.dtype)
        row = data | {index: data[index][number] for index in self.style.per_step}
        return self._each_path(stage, row, state, Noise(nothing, nothing), number)

    def _each_path(self, stage: Stage, data: Data, state: list[Array], noise: Noise, number: Array) -> list[Array]:
        indices = range(len(self.program.slots))
        axes = [-1 if index in self.style.copied else None for index in indices]
        return jax.vmap(stage, (axes, -1, -1, None), -1)([data.get(index) for index in indices], state, noise, number)


def _in_one_loop(arrays: list[Array]) -> list[Array]:
    """The same arrays. On a CPU, XLA repeats shared work for each result, but not for one reduction's."""
    doubled = [jnp.broadcast_to(array, (2, *array.shape)) for array in arrays]
    lowest = [np.array(-np.inf, array.dtype) for array in arrays]
    return lax.reduce(doubled, lowest, lambda first, second: list(map(lax.max, first, second)), (0,))
