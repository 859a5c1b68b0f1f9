"""A product and a model as one float64 vector, whose length does not change with their numbers."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.padding import pad
from aadmc.core.types import Array, PyTree


class Form(NamedTuple):
    """The structure of a pytree and the shapes of its leaves."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @staticmethod
    def of(tree: PyTree) -> "Form":
        leaves, structure = jax.tree.flatten(tree)
        return Form(structure, tuple(getattr(leaf, "shape", ()) for leaf in leaves))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def spans(self) -> list[slice]:
        ends = list(itertools.accumulate(map(math.prod, self.shapes), initial=0))
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def unpack(self, vector: Array) -> PyTree:
        """The pytree of a vector, or of a batch of them. NumPy gives Python floats for single numbers."""
        parts = zip(self.spans(), self.shapes, strict=True)
        leaves = [vector[..., span].reshape((*vector.shape[:-1], *shape)) for span, shape in parts]
        if isinstance(vector, np.ndarray):
            leaves = [leaf if leaf.ndim else leaf.item() for leaf in leaves]
        return self.structure.unflatten(leaves)


def ravel(leaves: list[Array]) -> Array:
    """Leaves end to end: in NumPy unless some are tracers, which needs JAX's 64-bit mode."""
    if set(map(type, leaves)) == {float}:
        return np.array(leaves)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return jnp.concatenate([jnp.asarray(leaf, np.float64).ravel() for leaf in leaves])
    return np.concatenate([np.asarray(leaf, np.float64).ravel() for leaf in leaves])


class Packing:
    """Maps the numbers of (product, model), as the user gave them, into their padded form."""

    def __init__(self, given: Form) -> None:
        def padded(values: Array) -> PyTree:
            return tuple(map(pad, given.unpack(values)))

        blank = padded(np.zeros(given.size))
        self.given, self.padded = given, Form.of(blank)
        # The padded vector with its counts in place and every given number 0, and where those numbers go.
        self._template = ravel(jax.tree.leaves(blank))
        self.positions = np.flatnonzero(ravel(jax.tree.leaves(padded(np.ones(given.size)))) - self._template)

    def pack(self, values: Array) -> Array:
        """The padded vector, or a batch of them."""
        if isinstance(values, np.ndarray):
            vector = np.empty((*values.shape[:-1], len(self._template)))
            vector[...] = self._template
            vector[..., self.positions] = values
            return vector
        return jnp.tile(self._template, (*values.shape[:-1], 1)).at[..., self.positions].set(values)


packing_for = functools.lru_cache(maxsize=4096)(Packing)
