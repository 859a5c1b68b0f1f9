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
    if all(type(leaf) is float for leaf in leaves):
        return np.array(leaves)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return jnp.concatenate([jnp.asarray(leaf, np.float64).ravel() for leaf in leaves])
    return np.concatenate([np.asarray(leaf, np.float64).ravel() for leaf in leaves])


class Packing(NamedTuple):
    """Maps the numbers of (product, model), as the user gave them, into their padded form."""

    given: Form
    padded: Form
    #: The padded vector with counts in place and every given number 0, and where the given numbers go.
    template: Array
    positions: Array

    def pack(self, values: Array) -> Array:
        if isinstance(values, np.ndarray):
            vector = self.template.copy()
            vector[self.positions] = values
            return vector
        return jnp.asarray(self.template).at[self.positions].set(values)


@functools.lru_cache(maxsize=4096)
def packing_for(given: Form) -> Packing:
    def padded(values: Array) -> PyTree:
        return tuple(map(pad, given.unpack(values)))

    blank = padded(np.zeros(given.size))
    template = ravel(jax.tree.leaves(blank))
    positions = np.flatnonzero(ravel(jax.tree.leaves(padded(np.ones(given.size)))) - template)
    return Packing(given, Form.of(blank), template, positions)
