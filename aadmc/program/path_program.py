"""The path program: all that a back end sees of a product and a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from aadmc.core.jaxprs import live_equations, replay
from aadmc.core.protocol import Factors, Noise
from aadmc.core.types import Array
from aadmc.random.samplers import Sampler


class Slot(NamedTuple):
    """One array of a program's data. A per-step slot has one entry of `shape` for each step."""

    shape: tuple[int, ...]
    dtype: np.dtype
    per_step: bool = False
    #: Whether it is worth simplifying the program for this number being 0.
    often_zero: bool = False
    #: Whether it has a derivative in any input.
    moves: bool = False


@dataclass(frozen=True)
class Stage:
    """A traced function of one path: (data, state, noise, step number) to a list of arrays.

    Per-step data arrives as the current step's entry. Data that the program never reads may be None.
    """

    jaxpr: Any
    #: The slot of a per-step flag that says when to run this stage. None means at every step.
    guard: int | None = None

    def __call__(self, data: Sequence[Array], state: Sequence[Array], noise: Noise, step: Array) -> list[Array]:
        return replay(self.jaxpr, [*data, *state, *noise, step])

    def slots_read(self, slots: int) -> set[int]:
        live = live_equations(self.jaxpr.jaxpr)[1]
        read = {slot for slot, var in enumerate(self.jaxpr.jaxpr.invars[:slots]) if var in live}
        return read if self.guard is None else read | {self.guard}


@dataclass(frozen=True)
class PathProgram:
    """`start`, then every phase in turn at each step, then `finish`."""

    dtype: np.dtype
    capacity: int
    #: None where no stage reads the data.
    slots: tuple[Slot | None, ...]
    state: tuple[jax.ShapeDtypeStruct, ...]
    factors: Factors
    sampler: Sampler
    #: The slot in which a back end puts the number of each section.
    section_slot: int
    #: Runs at step 0, with no noise, and with the words of `Source.start` in place of a state.
    start: Stage
    phases: tuple[Stage, ...]
    #: Runs at the last step, with no noise, and returns numbers to sum. The first is differentiated.
    finish: Stage
    #: Whether further steps would leave the results of `finish`, and their derivatives, as they are.
    settled: Stage | None

    @property
    def outputs(self) -> int:
        return len(self.finish.jaxpr.jaxpr.outvars)

    def differentiable(self) -> list[int]:
        """The slots that have an adjoint."""
        return [index for index, slot in enumerate(self.slots) if slot and slot.moves]

    def full_shape(self, index: int) -> tuple[int, ...]:
        slot = self.slots[index]
        assert slot is not None
        return (self.capacity, *slot.shape) if slot.per_step else slot.shape


class Work(NamedTuple):
    """Which paths to run: for each section, `count` paths from `first`."""

    key: Array
    steps: Array
    first: Array
    count: Array


class Sums(NamedTuple):
    """Float64 sums over paths, with the section as first axis."""

    outputs: Array
    #: The first output's adjoints, by slot. A slot whose adjoint is always zero may be missing.
    adjoints: dict[int, Array]
