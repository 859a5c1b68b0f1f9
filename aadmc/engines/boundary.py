"""The JAX primitive through which engines meet `jit`, `grad`, `jvp` and `vmap`.

Behind it an engine works in float64 whatever the caller's precision, and sees plain numbers whenever
the caller's are known. Its derivatives are the engine's own, and one that it lacks is an error.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from aadmc.core.types import Array, is_traced
from aadmc.engines.progress import with_progress

#: Maps (leaves, order, platform) to the result with `order` more axes. Entry 0 of such an axis is the
#: value, and the others are the derivatives in each number of the leaves. The platform is None unless
#: the call is being compiled into the caller's own program.
Evaluate = Callable[[list[Array], int, str | None], Array]


@dataclass(frozen=True, eq=False)
class _Call:
    evaluate: Evaluate
    #: The leaves, with None for each tracer. The rest stay out of JAX, which might round them to float32.
    leaves: tuple[Array | None, ...]
    shapes: tuple[tuple[int, ...], ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    highest_order: int
    refusal: str
    #: Whether `evaluate` takes the axes of a `vmap` at the front of its traced leaves, rather than one row at a time.
    takes_batch: bool
    order: int = 0
    batch: tuple[int, ...] = ()

    @functools.cached_property
    def parts(self) -> list[tuple[slice, tuple[int, ...]]]:
        """Where the value and each traced leaf lie along an axis of derivatives, and their shapes."""
        ends = itertools.pairwise(itertools.accumulate(map(math.prod, self.shapes), initial=1))
        spans = zip(ends, self.shapes, self.leaves, strict=True)
        return [(slice(0, 1), ()), *((slice(*span), shape) for span, shape, leaf in spans if leaf is None)]

    def outputs(self) -> list[tuple[tuple[slice, ...], tuple[int, ...]]]:
        """One output for each choice of a part on every axis of derivatives."""
        return [
            (tuple(span for span, _ in choice), (*self.batch, *self.shape, *(n for _, shape in choice for n in shape)))
            for choice in itertools.product(self.parts, repeat=self.order)
        ]

    def one(self, operands: Sequence[Array], platform: str | None) -> Array:
        supply = iter(operands)
        return self.evaluate([next(supply) if leaf is None else leaf for leaf in self.leaves], self.order, platform)

    def flat_batch(self, operands: Sequence[Array]) -> list[Array]:
        return [x.reshape(math.prod(self.batch), *x.shape[len(self.batch) :]) for x in operands]

    def split(self, result: Array) -> list[Array]:
        return [result[(..., *spans)].reshape(shape).astype(self.dtype) for spans, shape in self.outputs()]


_primitive = Primitive("aadmc")
_primitive.multiple_results = True


def across(
    evaluate: Evaluate,
    leaves: list[Array],
    shape: tuple[int, ...],
    dtype: np.dtype,
    highest_order: int,
    refusal: str,
    takes_batch: bool = False,
) -> Array:
    """`evaluate` as a JAX function of the leaves. A derivative past `highest_order` raises `refusal`."""
    if not is_traced(leaves):
        # Nothing is being transformed, so the result keeps the engine's own type.
        with jax.core.eval_context(), jax.enable_x64(True):
            return evaluate(leaves, 0, None)
    traced = list(map(is_traced, leaves))
    known = tuple(None if is_tracer else leaf for leaf, is_tracer in zip(leaves, traced, strict=True))
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    call = _Call(evaluate, known, shapes, shape, dtype, highest_order, refusal, takes_batch)
    return _primitive.bind(*itertools.compress(leaves, traced), call=call)[0]


@_primitive.def_abstract_eval
def _shapes(*operands: Any, call: _Call) -> list[Any]:
    return [jax.core.ShapedArray(shape, call.dtype) for _, shape in call.outputs()]


@_primitive.def_impl
def _run_now(*operands: Array, call: _Call) -> list[Array]:
    if call.takes_batch and 0 not in call.batch:
        with jax.enable_x64(True):
            result = np.asarray(call.one([np.asarray(x, np.float64) for x in operands], None))
        return jax.device_put(call.split(result))
    rows = list(zip(*call.flat_batch([np.asarray(x, np.float64) for x in operands]), strict=True))
    with jax.enable_x64(True):
        results = [np.asarray(call.one(row, None)) for row in with_progress(rows, "Mapping")]
    if not results:
        return [jnp.zeros(shape, call.dtype) for _, shape in call.outputs()]
    return jax.device_put(call.split(np.stack(results)))


def _compile_in(context: Any, *operands: Any, call: _Call) -> Any:
    platform = context.module_context.platforms[0]

    def run(*operands: Array) -> list[Array]:
        if not call.batch or call.takes_batch:
            return call.split(call.one(operands, platform))
        return call.split(jax.lax.map(lambda row: call.one(row, platform), call.flat_batch(operands)))

    with jax.enable_x64(True):
        return mlir.lower_fun(run, multiple_results=True)(context, *operands)


def _differentiate(operands: Sequence[Array], tangents: Sequence[Any], call: _Call) -> tuple[list[Array], list[Array]]:
    if call.order >= call.highest_order:
        raise NotImplementedError(call.refusal)
    higher = _primitive.bind(*operands, call=replace(call, order=call.order + 1))
    moving = [at for at, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    starts = range(0, len(higher), len(call.parts))
    slopes = [[higher[start + 1 + at] for at in moving] for start in starts]
    values = [higher[start] for start in starts]
    ranks = tuple(value.ndim for value in values)
    return values, _chain(slopes, [tangents[at] for at in moving], len(call.batch), ranks)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _chain(slopes: list[list[Array]], tangents: list[Array], batch: int, ranks: tuple[int, ...]) -> list[Array]:
    """Each output's tangent. As one call, it makes an un-jitted `jax.grad` several times quicker."""

    def term(slope: Array, tangent: Array, rank: int) -> Array:
        product = slope * jnp.expand_dims(tangent.astype(slope.dtype), range(batch, rank))
        return product.sum(axis=tuple(range(rank, product.ndim)))

    return [
        functools.reduce(jnp.add, map(term, row, tangents, itertools.repeat(rank)))
        for row, rank in zip(slopes, ranks, strict=True)
    ]


def _vectorise(operands: Sequence[Array], axes: Sequence[int | None], call: _Call) -> tuple[list[Array], list[int]]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    fronted = [batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes, strict=True)]
    results = _primitive.bind(*fronted, call=replace(call, batch=(size, *call.batch)))
    return results, [0] * len(results)


mlir.register_lowering(_primitive, _compile_in)
ad.primitive_jvps[_primitive] = _differentiate
batching.primitive_batchers[_primitive] = _vectorise
