"""Names for values that may be Python numbers, NumPy arrays, JAX arrays or tracers."""

from typing import Any, TypeAlias

import jax

# JAX rebuilds pytrees with tracers, gradients and shapes in place of numbers, so these stay open.
Array: TypeAlias = Any
PyTree: TypeAlias = Any


def _is_tracer(leaf: Any) -> bool:
    return type(leaf) is not float and isinstance(leaf, jax.core.Tracer)


def is_traced(*trees: PyTree) -> bool:
    """Whether any leaf is a placeholder of a JAX transformation, whose value cannot be read."""
    return any(map(_is_tracer, jax.tree_util.tree_leaves(trees)))
