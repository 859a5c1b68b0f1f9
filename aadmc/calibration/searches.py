"""Searches for the minimum of an objective. Each returns its best point and how many iterations it took."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import least_squares

from aadmc.calibration.objective import Objective
from aadmc.core.rules import refuse
from aadmc.core.types import Array

# The test of a minimum needs every slope, so optax pays for it only this often.
_STEPS_BETWEEN_TESTS = 20


class _Finished(Exception):
    """Ends SciPy's search by our test rather than its own."""


def by_least_squares(objective: Objective, start: Array, iterations: int) -> tuple[Array, int]:
    """SciPy's trust-region reflective method."""
    parameters, reached = objective.parameters, [start]
    sizes = parameters.sizes(start)

    def point_of(scaled: Array) -> Array:
        # SciPy sizes its first step from the start, so that lies at 1 rather than 0.
        return np.clip(start + sizes * (scaled - 1), parameters.lower, parameters.upper)

    def slopes(scaled: Array) -> Array:
        reached.append(point := point_of(scaled))
        outlook = objective.outlook(point)
        if outlook.is_ample or np.isnan(outlook.gain) or len(reached) - 2 >= iterations:
            raise _Finished
        return objective.slopes(point) * sizes

    with contextlib.suppress(_Finished), np.errstate(all="ignore"):
        least_squares(
            lambda scaled: objective.residuals(point_of(scaled)),
            np.ones(len(start)),
            slopes,
            (1 + (parameters.lower - start) / sizes, 1 + (parameters.upper - start) / sizes),
            x_scale=1.0,
            ftol=None,
            gtol=None,
            xtol=1e-5 if objective.noise(start) else 1e-12,
            max_nfev=10 * iterations + 50,
        )
    return reached[-1], len(reached) - 2


def check_optimizer(optimizer: Any) -> None:
    if not all(callable(getattr(optimizer, name, None)) for name in ("init", "update")):
        raise refuse("optimizer", optimizer, "it must be one from optax, such as optax.adam(0.02) or optax.lbfgs()")


def by_optax(optimizer: Any, objective: Objective, start: Array, iterations: int) -> tuple[Array, int]:
    """Projected steps. optax sees each coordinate over its size, and the sum of squares over that of the quotes."""
    import optax

    optimizer, parameters = optax.with_extra_args_support(optimizer), objective.parameters
    sizes = parameters.sizes(start)

    def point_of(scaled: Array) -> Array:
        return np.clip(np.asarray(scaled) * sizes, parameters.lower, parameters.upper)

    def loss_and_gradient(scaled: Array) -> tuple[Array, Array]:
        with jax.disable_jit(False), jax.core.eval_context():
            point = point_of(scaled)
            residuals = objective.residuals(point) / objective.size
            if not np.isfinite(residuals).all():
                return np.float64(np.inf), np.zeros(len(point))
            gradient = 2 * objective.pull_back(point, residuals) * sizes / objective.size
        blocked = np.where(gradient > 0, point <= parameters.lower, point >= parameters.upper)
        return residuals @ residuals, np.where(blocked, 0.0, gradient)

    loss_of = jax.custom_jvp(lambda scaled: jnp.asarray(loss_and_gradient(scaled)[0]))

    @loss_of.defjvp
    def _(arguments: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        loss, gradient = loss_and_gradient(*arguments)
        return jnp.asarray(loss), jnp.dot(gradient, tangents[0])

    def update(loss: Array, gradient: Array, state: Any, scaled: Array) -> tuple[Array, Any]:
        return optimizer.update(gradient, state, scaled, value=loss, grad=gradient, value_fn=loss_of)

    scaled, best, least = start / sizes, start, np.inf
    state = optimizer.init(jnp.asarray(scaled))
    step = _compiled_if_possible(update, np.float64(0), scaled, state, scaled)
    for turn in range(iterations + 1):
        loss, gradient = loss_and_gradient(scaled)
        if loss < least:
            best, least = point_of(scaled), loss
        if turn == iterations or (turn % _STEPS_BETWEEN_TESTS == 0 and objective.outlook(best).is_enough):
            break
        updates, state = step(loss, gradient, state, scaled)
        scaled = point_of(scaled + np.asarray(updates)) / sizes
        if not np.isfinite(scaled).all():
            break
    return best, turn


def _compiled_if_possible(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """A line search calls the loss, which needs plain numbers, so its loops must run in Python."""

    def in_python(*arguments: Any) -> Any:
        with jax.disable_jit():
            return function(*jax.device_put(arguments))

    try:
        jax.eval_shape(function, *example)
    except jax.errors.TracerArrayConversionError:
        return in_python
    return jax.jit(function)
