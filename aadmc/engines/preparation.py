"""From a vector of inputs to a path program and its data."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from aadmc.core.jaxprs import outputs_that_move
from aadmc.core.types import Array, PyTree
from aadmc.engines.packing import Form
from aadmc.products.product import Product
from aadmc.program.assembly import assemble
from aadmc.program.path_data import Accuracy, PathData, prepare, slot_arrays
from aadmc.program.path_functions import PathFunctions
from aadmc.program.path_program import PathProgram
from aadmc.program.timeline import Outline, timeline
from aadmc.random.bridge import Bridge
from aadmc.random.samplers import Sampler

Functions = TypeVar("Functions", bound=PathFunctions)


class Preparation:
    """Build and call this in JAX's 64-bit mode. `variant` gives what the paths run in place of the contract."""

    def __init__(
        self,
        padded: Form,
        outline: Outline,
        variant: Callable[[Product], Product],
        sampler: Sampler,
        dtype: np.dtype,
        policy: PyTree = None,
    ) -> None:
        self._padded, self._outline, self._variant, self._sampler, self._dtype = (
            padded,
            outline,
            variant,
            sampler,
            dtype,
        )
        self.contract, self.model = padded.structure.unflatten(
            jax.ShapeDtypeStruct(s, np.float64) for s in padded.shapes
        )
        normals = self.model.factors().normals
        self._bridge = (
            Bridge.of(normals, outline.capacity == 1, sampler.bits, dtype) if sampler.bits and normals else None
        )

        #: (values, anchor, accuracy, policy) to the `PathData` and the number of steps.
        self.path_data = jax.jit(self._path_data)
        vector, number = jax.ShapeDtypeStruct((padded.size,), np.float64), jax.ShapeDtypeStruct((), np.float64)
        traced = self.path_data.trace(vector, vector, Accuracy(number, number, number), policy)
        # Derivatives are taken in the values, and in the paths that smoothing is sized for.
        self.shapes, self._moves = traced.out_info[0], outputs_that_move(traced.jaxpr.jaxpr, (0, 2))

    def _path_data(self, values: Array, anchor: Array, accuracy: Accuracy, policy: PyTree) -> tuple[PathData, Array]:
        (contract, model), anchored = map(self._padded.unpack, (values, anchor))
        contract, model = contract.with_constants(model)
        inputs = self._variant(contract), model
        line = timeline(self._outline, inputs, anchored, accuracy.steps_per_year)
        return prepare(inputs, anchored, line, accuracy, self._bridge, policy), line.steps

    def assemble(self, adjoint: bool, functions: type[Functions]) -> tuple[PathProgram, Functions]:
        joined = functions(self._variant(self.contract), self.model, self._outline, self._bridge)
        return assemble(joined, self.shapes, self._moves, self._sampler, self._dtype, adjoint), joined

    @staticmethod
    def slots_of(program: PathProgram, data: PathData) -> list[Array]:
        """What a back end takes: an array for each slot in use."""
        return [slot and array.astype(slot.dtype) for slot, array in zip(program.slots, slot_arrays(data), strict=True)]
