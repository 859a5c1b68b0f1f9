"""Traces elementwise functions, and replays them in a form that differentiates cheaply."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Literal

from aadmc.core.types import Array

# Written out, a reduction over a longer list would take XLA a minute to compile.
_SHORT_LISTS = {(length,) for length in range(1, 33)}


def live_equations(jaxpr: Any) -> tuple[list[Any], set[Any]]:
    """The equations and the variables that the outputs depend on."""
    live = {var for var in jaxpr.outvars if not isinstance(var, Literal)}
    equations = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or any(var in live for var in equation.outvars):
            equations.append(equation)
            live.update(var for var in equation.invars if not isinstance(var, Literal))
    return equations[::-1], live


def outputs_that_move(jaxpr: Any, inputs: Sequence[int]) -> list[bool]:
    """For each output, whether it may have a derivative in any of the inputs at these positions."""
    moving = {jaxpr.invars[at] for at in inputs}

    def moves(var: Any) -> bool:
        return not isinstance(var, Literal) and var in moving

    for equation in jaxpr.eqns:
        if equation.primitive.name != "stop_gradient" and any(map(moves, equation.invars)):
            moving.update(var for var in equation.outvars if jax.numpy.issubdtype(var.aval.dtype, np.inexact))
    return list(map(moves, jaxpr.outvars))


def interpret(
    closed: Any,
    arguments: Sequence[Any],
    apply: Callable[[Any, list[Any]], Sequence[Any]],
    constant: Callable[[Array], Any] = lambda value: value,
    inline: bool = True,
) -> list[Any]:
    """Run a closed jaxpr, with `apply(equation, operands)` doing all but the calls that are inlined."""
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.constvars, map(constant, closed.consts), strict=True))
    known.update(zip(jaxpr.invars, arguments, strict=True))

    def read(var: Any) -> Any:
        dtype = var.aval.dtype
        return constant(np.asarray(var.val, dtype)) if isinstance(var, Literal) else known[var]

    for equation in live_equations(jaxpr)[0]:
        operands = [read(var) for var in equation.invars]
        if inline and equation.primitive.name == "jit":
            results: Sequence[Any] = interpret(equation.params["jaxpr"], operands, apply, constant)
        else:
            results = apply(equation, operands)
        known.update(zip(equation.outvars, results, strict=True))
    return [read(var) for var in jaxpr.outvars]


def replay(closed: Any, arguments: Sequence[Array]) -> list[Array]:
    """Run a closed jaxpr, with each minimum and maximum as a selection.

    JAX's own rule shares the derivative between tied operands, at the cost of a division. A selection
    costs one instruction, and breaks ties alike on every back end.
    """
    return interpret(closed, arguments, _apply)


def _apply(equation: Any, operands: list[Array]) -> Sequence[Array]:
    name = equation.primitive.name
    if name in ("min", "max"):
        # A NaN in the first operand survives, so the first must not be the constant.
        first, second = operands[::-1] if isinstance(operands[0], np.ndarray) else operands
        shape = equation.outvars[0].aval.shape
        return [_extreme(name, _stretch(first, shape), _stretch(second, shape))]
    if name in ("reduce_min", "reduce_max") and equation.params["axes"] and operands[0].shape in _SHORT_LISTS:
        return [functools.reduce(functools.partial(_extreme, name[-3:]), jax.numpy.unstack(operands[0]))]
    return bind(equation, operands)


def bind(equation: Any, operands: list[Array]) -> Sequence[Array]:
    """The equation's results for other operands."""
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def _stretch(value: Array, shape: tuple[int, ...]) -> Array:
    return value if value.shape == shape else jax.numpy.broadcast_to(value, shape)


def _extreme(name: str, first: Array, second: Array) -> Array:
    return lax.select(lax.lt(second, first) if name == "min" else lax.lt(first, second), second, first)
