"""Traces a product's and a model's path functions into a path program."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.protocol import Factors, Noise
from aadmc.core.types import Array, PyTree
from aadmc.program.path_data import PathData, is_marked, slot_numbers, slot_of
from aadmc.program.path_functions import PathFunction, PathFunctions
from aadmc.program.path_program import PathProgram, Slot, Stage
from aadmc.random.draws import START_WORDS
from aadmc.random.samplers import Sampler

_WORDS = [jax.ShapeDtypeStruct((), np.uint32)] * START_WORDS


def assemble(
    joined: PathFunctions, data: PathData, moves: list[bool], sampler: Sampler, dtype: np.dtype, adjoint: bool
) -> PathProgram:
    """Trace the path functions. The inputs and the data hold shapes in place of numbers.

    `moves` says for each slot whether it has a derivative.
    """
    leaves, structure = jax.tree.flatten(data, is_leaf=is_marked)
    slots = [slot_of(leaf, dtype)._replace(moves=moving) for leaf, moving in zip(leaves, moves, strict=False)]
    if adjoint:
        joined.product.check_derivatives(data.terms, data.spot)
    tracer = _Tracer(structure, slots, dtype)
    factors = Factors(*np.add(joined.model.factors(), joined.product.factors()).tolist())
    phases = joined.phases(slot_numbers(data))

    # In 32-bit mode a bare jnp.zeros or a NumPy constant cannot promote a float32 path to float64.
    with jax.enable_x64(dtype == np.float64), jax.default_matmul_precision("highest"):
        state, traced = tracer.settle(joined.start, phases, factors)
        start = tracer.trace(joined.start, _WORDS, Factors(), like=state)[0]
        finish = tracer.trace(joined.finish, state, Factors())[0]
        settled, verdict = tracer.trace(joined.settled, state, Factors())
        if adjoint:
            tracer.trace(joined.check_model, state, factors)
    read = set().union(*(stage.slots_read(len(slots)) for stage in (start, *traced, finish, settled)))
    return PathProgram(
        dtype=dtype,
        capacity=joined.outline.capacity,
        slots=tuple(slot if index in read else None for index, slot in enumerate(slots)),
        state=tuple(jax.tree.leaves(state)),
        factors=factors,
        sampler=sampler,
        section_slot=slot_numbers(data).section,
        start=start,
        phases=tuple(traced),
        finish=finish,
        settled=None if verdict is None else settled,
    )


class _Tracer(NamedTuple):
    """Traces path functions to stages with flat arguments."""

    structure: Any
    slots: list[Slot]
    dtype: np.dtype

    def trace(
        self, function: PathFunction, state: PyTree, factors: Factors, like: PyTree = None, guard: int | None = None
    ) -> tuple[Stage, PyTree]:
        """The stage and the shapes that it returns, widened to those of `like` if that is given."""

        def flat(data: list[Array], state: PyTree, noise: Noise, step: Array) -> PyTree:
            result = function(self.structure.unflatten(data), state, noise, step)
            if like is None:
                return result
            got, wanted = (str(jax.tree.structure(tree)) for tree in (result, like))
            if got != wanted:
                raise TypeError(f"A step or handler returned the state {got}, but `init` gave {wanted}")
            return jax.tree.map(_widen, result, like)

        data = [jax.ShapeDtypeStruct(slot.shape, slot.dtype) for slot in self.slots]
        noise = Noise(*(jax.ShapeDtypeStruct((count,), self.dtype) for count in factors))
        jaxpr, shapes = jax.make_jaxpr(flat, return_shape=True)(data, state, noise, np.int32(0))
        return Stage(jaxpr, guard), jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), shapes)

    def settle(
        self, start: PathFunction, phases: list[tuple[PathFunction, int | None]], factors: Factors
    ) -> tuple[PyTree, list[Stage]]:
        """The state's shapes and the traced phases. A state that starts as 0 may become floats or an array."""
        state = self.trace(start, _WORDS, Factors())[1]
        while True:
            stages, widened = [], state
            for function, guard in phases:
                stage, widened = self.trace(function, widened, factors, like=widened, guard=guard)
                stages.append(stage)
            if widened == state:
                return state, stages
            state = widened


def _widen(value: Array, like: jax.ShapeDtypeStruct) -> Array:
    array = jnp.asarray(value)
    array = array.astype(jnp.promote_types(array.dtype, like.dtype))
    return jnp.broadcast_to(array, jnp.broadcast_shapes(array.shape, like.shape))
