"""Names for values that may be Python numbers, NumPy arrays, JAX arrays or tracers."""

from typing import Any, TypeAlias

import jax

# JAX rebuilds pytrees with tracers, gradients and shapes in place of numbers, so these stay open.
Array: TypeAlias = Any
PyTree: TypeAlias = Any


def is_traced(*trees: PyTree) -> bool:
    """Whether any leaf is a placeholder of a JAX transformation, whose value cannot be read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
