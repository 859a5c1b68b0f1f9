"""A batch of valuations as a table: a row for each entry, holding that entry's own numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from aadmc.core.batch import MAX_ENTRIES, Batchable, batch_shape
from aadmc.core.rules import refuse
from aadmc.core.types import Array, is_traced
from aadmc.engines.boundary import across
from aadmc.engines.bumps import named_leaves
from aadmc.engines.packing import Form, packing_for
from aadmc.engines.progress import with_progress
from aadmc.models.model import Model
from aadmc.products.product import Product

#: Maps a table of numbers, and the platform as in `boundary.Evaluate`, to a table of results.
OnRows = Callable[[Array, str | None], Array]

_SMALL_CHUNK = 256


@functools.lru_cache(maxsize=4096)
def _entry_form(form: Form) -> Form:
    """The form of one entry. Only a field's own array is a batch, never one inside a curve."""
    product, model = form.structure.unflatten([np.broadcast_to(0.0, shape) for shape in form.shapes])
    shapes = (() if isinstance(rule, Batchable) else leaf.shape for _, leaf, rule in named_leaves(product, model))
    return Form(form.structure, tuple(shapes))


class Batch:
    """A product and a one-asset model. `extras` are more numbers for each entry, which end its row."""

    def __init__(self, product: Product, model: Model, *extras: Array) -> None:
        if isinstance(kind := getattr(product, "kind", None), tuple):
            raise refuse("European kind", kind, "only MonteCarlo takes a list of kinds: price calls and puts apart")
        self.shape = np.broadcast_shapes(batch_shape(product, model), *map(np.shape, extras))
        if math.prod(self.shape) > MAX_ENTRIES:
            raise refuse(
                "The shape of the batch", self.shape, f"it must hold at most {MAX_ENTRIES:,} entries: split it"
            )
        self.packing = packing_for(_entry_form(Form.of((product, model))))
        self.leaves = [*jax.tree.leaves((product, model)), *extras]
        self._own = [*self.packing.given.shapes, *[()] * len(extras)]
        self._ranks = list(map(np.ndim, self.leaves))

    def rows(self, leaves: list[Array]) -> Array:
        """The table for `leaves`, of which any may have the axes of a `vmap` in front."""
        xp = jnp if is_traced(leaves) else np
        fronts = [np.shape(leaf)[: np.ndim(leaf) - rank] for leaf, rank in zip(leaves, self._ranks, strict=True)]
        shape, columns = (*max(fronts, key=len), *self.shape), []
        for leaf, front, own in zip(leaves, fronts, self._own, strict=True):
            leaf = xp.asarray(leaf, np.float64)
            entries = leaf.shape[len(front) : leaf.ndim - len(own)]
            aligned = leaf.reshape(*front, *[1] * (len(self.shape) - len(entries)), *entries, math.prod(own))
            columns.append(xp.broadcast_to(aligned, (*shape, math.prod(own))))
        return xp.concatenate(columns, axis=-1)

    def map(self, function: OnRows, shape: tuple[int, ...], refusal: str, leaves: list[Array] | None = None) -> Array:
        """`function` of the table, in float64, with a result of `shape` for each entry. It has no derivative."""

        def evaluate(leaves: list[Array], order: int, platform: str | None) -> Array:
            rows = self.rows(leaves)
            flat = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
            return function(flat, platform).reshape((*rows.shape[:-1], *shape))

        leaves = self.leaves if leaves is None else leaves
        return across(evaluate, leaves, (*self.shape, *shape), np.dtype(np.float64), 0, refusal, takes_batch=True)

    def differentiable(self, value: OnRows, with_slopes: OnRows, refusal: str) -> jax.Array:
        """One number for each entry, as a JAX function. `with_slopes` adds its derivative in each of its row."""
        if not is_traced(self.leaves):
            result = self.map(value, (), refusal)
            with jax.enable_x64(True):
                return jax.device_put(result)
        traced = [at for at, leaf in enumerate(self.leaves) if is_traced(leaf)]
        known = [None if at in traced else leaf for at, leaf in enumerate(self.leaves)]
        spans = Form(None, tuple(self._own)).spans()

        def run(function: OnRows, shape: tuple[int, ...], operands: Any) -> Array:
            supply = iter(operands)
            leaves = [next(supply) if leaf is None else leaf for leaf in known]
            return jnp.asarray(self.map(function, shape, refusal, leaves), float)

        function = jax.custom_jvp(lambda *operands: run(value, (), operands))

        @functools.partial(function.defjvp, symbolic_zeros=True)
        def _(operands: Any, tangents: Any) -> tuple[Array, Array]:
            table = run(with_slopes, (1 + spans[-1].stop,), operands)
            change = jnp.zeros(self.shape, table.dtype)
            for at, tangent in zip(traced, tangents, strict=True):
                if not isinstance(tangent, SymbolicZero):
                    slopes, tangent = table[..., 1:][..., spans[at]], tangent.astype(table.dtype)
                    change += (slopes * (tangent.ravel() if self._own[at] else tangent[..., None])).sum(-1)
            return table[..., 0], change

        return function(*(self.leaves[at] for at in traced))


def in_chunks(function: Callable[..., Array], size: int, *tables: Array) -> Array:
    """`function` of `size` rows at a time, so that neither memory nor compiled code depends on the batch."""
    count = len(tables[0])
    if not count:
        columns = jax.eval_shape(function, *(np.zeros((1, table.shape[1])) for table in tables)).shape[1]
        return np.zeros((0, columns))
    if is_traced(tables):
        chunks = -(-count // size)
        size = -(-count // chunks)
        padded = [jnp.pad(table, ((0, chunks * size - count), (0, 0)), "edge") for table in tables]
        results = jax.lax.map(lambda chunk: function(*chunk), [table.reshape(chunks, size, -1) for table in padded])
        return results.reshape(chunks * size, -1)[:count]
    # Few sizes, since each is compiled, but a small batch is not padded to a GPU's whole chunk.
    size, results = 1 if count == 1 else min(size, _SMALL_CHUNK) if count <= 4 * _SMALL_CHUNK else size, []
    for start in with_progress(range(0, count, size), "Pricing"):
        chosen = np.minimum(np.arange(start, start + size), count - 1)
        results.append(np.asarray(function(*(table[chosen] for table in tables))))
    return np.concatenate(results)[:count]
