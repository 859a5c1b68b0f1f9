"""Steps training paths in plain JAX, and keeps a record of each exercise date."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.protocol import Noise
from aadmc.core.types import Array
from aadmc.products.exercise.recording import Record
from aadmc.program.path_program import PathProgram, Stage
from aadmc.random.draws import START_WORDS


class Walk(NamedTuple):
    """The path program of a `Recording` on its data. Paths lie along the last axis of every array."""

    program: PathProgram
    data: list[Array]
    steps: Array
    #: For each step: the number of the exercise date on which it ends, or 0.
    dates: Array

    def start(self, numbers: Array) -> list[Array]:
        return self._each_path(self.program.start, [numbers.astype(np.uint32)] * START_WORDS, np.int32(0))

    def advance(self, state: list[Array], step: Array, key: Array) -> list[Array]:
        shapes = [(count, state[0].shape[-1]) for count in self.program.factors]
        keys = jax.random.split(jax.random.fold_in(key, step))
        noise = Noise(
            jax.random.normal(keys[0], shapes[0], np.float32), jax.random.uniform(keys[1], shapes[1], np.float32, 1e-7)
        )
        for phase in self.program.phases:
            moved = self._each_path(phase, state, step, lax.optimization_barrier(noise))
            due = True if phase.guard is None else self.data[phase.guard][step]
            state = [jnp.where(due, new, old) for new, old in zip(moved, state, strict=True)]
        return state

    def records(self, state: list[Array], step: Array) -> tuple[Record, Record]:
        """The latest date's record, and that of the maturity if `step` is the last."""
        flat = self._each_path(self.program.finish, state, step)
        return Record(*flat[: len(Record._fields)]), Record(*flat[len(Record._fields) :])

    def history(self, paths: int, room: int, key: Array) -> tuple[Record, Record]:
        """The records of today and of each date, along a first axis of length `room`, and that of the maturity."""

        def keep(kept: Record, state: list[Array], step: Array, date: Array) -> Record:
            latest = self.records(state, step)[0]
            return jax.tree.map(lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, date, 0), kept, latest)

        def take(step: Array, carry: tuple[list[Array], Record]) -> tuple[list[Array], Record]:
            state = self.advance(carry[0], step, key)
            return state, keep(carry[1], state, step, latest_date[step])

        latest_date, first = lax.cummax(self.dates), self.start(jnp.arange(paths))
        blank = jax.tree.map(lambda x: lax.empty((room, *x.shape), x.dtype), self.records(first, np.int32(0))[0])
        last, kept = lax.fori_loop(np.int32(0), self.steps, take, (first, keep(blank, first, np.int32(0), 0)))
        return kept, self.records(last, self.steps - 1)[1]

    def _each_path(self, stage: Stage, state: list[Array], step: Array, noise: Noise | None = None) -> list[Array]:
        pairs = zip(self.program.slots, self.data, strict=True)
        row = [array[step] if slot and slot.per_step else array for slot, array in pairs]
        noise = noise or Noise(*[jnp.zeros((0, state[0].shape[-1]), self.program.dtype)] * 2)
        return jax.vmap(stage, (None, -1, -1, None), -1)(row, state, noise, step)
