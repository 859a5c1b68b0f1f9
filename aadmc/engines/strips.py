"""A batch of European options by simulation: one run for all their prices, and one for any sum's gradient."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from aadmc.core.batch import batch_shape
from aadmc.core.rules import InputError, refuse
from aadmc.core.types import Array, is_traced
from aadmc.engines.progress import with_progress
from aadmc.engines.risk import Risk
from aadmc.models.model import Model
from aadmc.products.european import European
from aadmc.products.strip import SHORTEST, Strip

if TYPE_CHECKING:
    from aadmc.engines.monte_carlo import MonteCarlo

MAX_OPTIONS = 20_000
# A row's options are written out one by one in the kernel.
_WIDEST_ROW = 32


def is_strip(product: Any) -> TypeGuard[European]:
    # A subclass may change the payoff.
    return type(product) is European and bool(batch_shape(product))


def _rows(options: European, shape: tuple[int, ...]) -> Array:
    """The options' flat positions, in rows that share a maturity. -1 fills a row."""
    maturity = options.maturity
    labels = np.arange(maturity.size).reshape(maturity.shape) if is_traced(maturity) else maturity
    labels = np.broadcast_to(labels, shape).ravel()
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    longest = max(map(len, groups))
    width = 1 if longest == 1 else min(-(-longest // 4) * 4, _WIDEST_ROW)
    return np.concatenate([np.pad(each, (0, -len(each) % width), constant_values=-1) for each in groups]).reshape(
        -1, width
    )


class StripLayout:
    """The options as the tables of a `Strip`."""

    def __init__(self, engine: "MonteCarlo", options: European, model: Model) -> None:
        self.options, self.shape = options, batch_shape(options)
        self.xp = xp = jnp if is_traced(options) else np
        rows = _rows(options, self.shape)
        dates = xp.broadcast_to(options.maturity, self.shape).ravel()[rows[:, 0]]
        order = xp.argsort(dates, stable=True)
        self.rows, self.dates = xp.asarray(rows)[order], dates[order]
        self.taper = 0.0 if engine.steps_per_year else _taper(model, self.dates, engine.paths)

    def table(self, values: Array) -> Array:
        xp = jnp if is_traced(values, self.rows) else np
        return xp.where(self.rows < 0, 0.0, xp.broadcast_to(values, self.shape).ravel()[self.rows])

    def entries(self, table: Array) -> Array:
        positions = self.xp.argsort(self.rows.ravel())[-math.prod(self.shape) :]
        return (jnp.asarray(table) if is_traced(positions) else table).ravel()[positions].reshape(self.shape)

    def strip(self, weights: Array, adjoint_in: str) -> Strip:
        options = self.options
        strikes, signs, weights = map(self.table, (options.strike, options.sign, weights))
        has_calls = bool(np.any(np.asarray(options.sign) > 0))
        return Strip(
            self.dates[-1],
            self.dates,
            strikes,
            signs,
            weights,
            self.taper,
            adjoint_in,
            has_calls,
            payment=options.payment,
        )


def _taper(model: Model, dates: Array, paths: int) -> Array:
    """The power of the maturity by which the model's steps a year fall."""
    xp = jnp if is_traced(model, dates) else np
    longest = dates[-1] + 1e-9
    shortest = xp.clip(dates[0], SHORTEST * longest, longest / 2)
    fine, coarse = (model.steps_per_year(time, paths, False) for time in (shortest, longest))
    return 0.0 if fine is None else xp.clip(xp.log(fine / coarse) / xp.log(longest / shortest), 0.0, 1.0)


def strip_prices(engine: "MonteCarlo", options: European, model: Model) -> jax.Array:
    """The prices, as a JAX function with a reverse-mode derivative."""
    if math.prod(batch_shape(options)) > MAX_OPTIONS:
        raise refuse("The shape of the batch", batch_shape(options), f"it must hold at most {MAX_OPTIONS:,} options")
    leaves, structure = jax.tree.flatten((options, model))
    # Plain numbers stay out of JAX, which might round them to float32 and would hide which maturities are equal.
    traced = [at for at, leaf in enumerate(leaves) if is_traced(leaf)]
    known = [None if at in traced else leaf for at, leaf in enumerate(leaves)]
    of_options = len(jax.tree.leaves(options))

    def inputs(operands: Any) -> tuple[European, Model]:
        supply = iter(operands)
        return jax.tree.unflatten(structure, [next(supply) if leaf is None else leaf for leaf in known])

    def prices(*operands: Array) -> Array:
        options, model = inputs(operands)
        layout = StripLayout(engine, options, model)
        table = engine._gradient(layout.strip(0.0, "weights"), model).product.weights
        return layout.entries(table).astype(jax.dtypes.canonicalize_dtype(engine.dtype) if operands else engine.dtype)

    if not traced:
        with jax.enable_x64(True):
            return jax.device_put(prices())

    def forward(*primals: Any) -> tuple[Array, Any]:
        operands = custom_vjp_primal_tree_values(primals)
        # None or a number, so that it is known which derivatives are wanted.
        in_options = any(primal.perturbed for at, primal in zip(traced, primals, strict=True) if at < of_options)
        return prices(*operands), (operands, 0.0 if in_options else None)

    def backward(saved: Any, weights: Array) -> tuple[Array | None, ...]:
        operands, in_options = saved
        if isinstance(weights, SymbolicZero):
            return (None,) * len(operands)
        options, model = inputs(operands)
        if in_options is None:
            whole = engine._gradient(StripLayout(engine, options, model).strip(weights, "model"), model)
            gradient = [None] * of_options + jax.tree.leaves(whole.model)
            slopes = [gradient[at] for at in traced]
        else:
            # Options that expire together share a date, so the derivative in each one's maturity takes its own run.
            slopes = jax.grad(lambda each: (weights * _each_alone(engine, *inputs(each))).sum())(operands)
        pairs = zip(slopes, operands, strict=True)
        return tuple(None if slope is None else jnp.asarray(slope, operand.dtype) for slope, operand in pairs)

    function = jax.custom_vjp(prices)
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function(*(leaves[at] for at in traced))


def _each_alone(engine: "MonteCarlo", options: European, model: Model) -> Array:
    shape = batch_shape(options)
    kinds, *numbers = (
        np.broadcast_to(options.kind, shape),
        *(jnp.broadcast_to(x, shape) for x in (options.strike, options.maturity)),
    )

    def price(kind: str, strike: Array, maturity: Array) -> Array:
        return engine.price(options.replace(kind=kind, strike=strike, maturity=maturity), model)

    prices = jnp.zeros(shape)
    for kind in np.unique(kinds).tolist():
        chosen = np.nonzero(kinds == kind)
        prices = prices.at[chosen].set(jax.vmap(functools.partial(price, kind))(*(x[chosen] for x in numbers)))
    return prices


def one_by_one(method: Callable[[European], Risk], options: European) -> Risk:
    """`method` of each option alone, as one result."""
    if is_traced(options):
        raise InputError("`greeks` and `bump` need a batch of plain numbers: use jax.vmap over single options")
    shape = batch_shape(options)
    each = list(np.broadcast(np.asarray(options.kind), options.strike, options.maturity))
    singles = (
        options.replace(kind=str(kind), strike=strike, maturity=maturity)
        for kind, strike, maturity in with_progress(each, "Pricing")
    )
    return Risk.stacked(list(map(method, singles)), shape)
