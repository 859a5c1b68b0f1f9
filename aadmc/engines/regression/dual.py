"""An upper bound on an option with early exercise (Andersen and Broadie, 2004).

The policy's own value, found on each date by inner paths, makes a martingale. What a holder who saw the future could
gain against that martingale bounds what the policy misses.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.types import Array
from aadmc.engines.figures import summarise_sums
from aadmc.engines.paths import Paths
from aadmc.engines.progress import with_progress
from aadmc.engines.regression.fit import Basis, Fit
from aadmc.engines.regression.training import Training, training_for
from aadmc.engines.regression.walk import Walk
from aadmc.engines.valuation import finite
from aadmc.products.exercise.recording import Record
from aadmc.program.sections import POLICIES


class Bounds(NamedTuple):
    """The true price lies between `lower` and `upper`, give or take their standard errors."""

    lower: float
    upper: float
    lower_stderr: float
    upper_stderr: float


class _Inner(NamedTuple):
    """Paths that follow the policy from a date on."""

    state: list[Array]
    #: The latest date, its record, and whether the path has waited through it.
    date: Array
    record: Record
    waiting: Array
    paid: Array


def bounds_of(paths: Paths, outer: int, inner: int) -> Bounds:
    """With `outer` paths for each policy."""
    assert paths.syllabus is not None
    training, request = training_for(paths.syllabus), paths.training_request(paths.values)
    fits = training.fits(request, training.place)
    numbers = with_progress(range(POLICIES), "Bounding")
    gaps = np.array([float(_gap_of_a_policy(training, request, fits, outer, inner, number)) for number in numbers])
    sizes, sums = paths.section_sizes(adjoint=False), paths.revalue(paths.values, adjoint=False)
    columns = np.concatenate([sums, sums + (gaps * sizes)[:, None]], axis=1)
    return Bounds(*finite(np.asarray(summarise_sums(columns, sizes))).ravel().tolist())


@functools.partial(jax.jit, static_argnums=(0, 3, 4))
def _gap_of_a_policy(training: Training, request: Array, fits: Fit, outer: int, inner: int, number: Array) -> Array:
    """The mean over `outer` paths of what one of the policies misses."""
    (walk, key), basis = training.walk(request), training.basis
    fits = jax.tree.map(lambda each: each[number], fits)
    outer_key, inner_key = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, POLICIES), number))

    def look(carry: tuple[Array, Array], state: list[Array], step: Array, date: Array) -> tuple[Array, Array]:
        (given_up, best), record = carry, walk.records(state, jnp.maximum(step, 0))[0]
        copies = [jnp.repeat(leaf, inner, axis=-1) for leaf in state]
        waits = _value_of_waiting(walk, basis, fits, copies, step + 1, date, jax.random.fold_in(inner_key, date))
        waits = waits.reshape(outer, inner).mean(axis=1)
        exercises = (record.value > 0) & (_read(basis, fits, date, record, record.gains)[0] < 0)
        # Out of the money nothing is gained by exercise, so those dates need not count.
        regret = jnp.where(record.value > 0, given_up + jnp.where(exercises, 0.0, record.value - waits), -jnp.inf)
        return given_up + jnp.where(exercises, waits - record.value, 0.0), jnp.maximum(best, regret)

    def take(step: Array, carry: tuple[list[Array], tuple[Array, Array]]) -> tuple[list[Array], tuple[Array, Array]]:
        # Step -1 stands for today.
        state = lax.cond(step >= 0, lambda: walk.advance(carry[0], step, outer_key), lambda: carry[0])
        date = jnp.where(step >= 0, walk.dates[step], 0)
        is_due = jnp.where(step >= 0, date > 0, training.is_american)
        return state, lax.cond(is_due, lambda: look(carry[1], state, step, date), lambda: carry[1])

    zeros = jnp.zeros(outer, np.float32)
    with jax.default_matmul_precision("highest"):
        first = walk.start(jnp.zeros(outer)), (zeros, zeros)
        given_up, best = lax.fori_loop(np.int32(-1), walk.steps, take, first)[1]
    return jnp.maximum(best, given_up).mean()


def _read(basis: Basis, fits: Fit, date: Array, record: Record, gains: Array) -> tuple[Array, Array]:
    fit = jax.tree.map(lambda each: each[date], fits)
    premium, hedged = basis.read(fit, record, basis.columns(fit, record, gains))
    return jnp.where(date > 0, premium, fit.coefficients[0, 0]), hedged


def _value_of_waiting(
    walk: Walk, basis: Basis, fits: Fit, state: list[Array], first_step: Array, date: Array, key: Array
) -> Array:
    """What each path pays under the policy, less the gains of its hedges."""

    def hedged(paths: _Inner, gains: Array) -> Array:
        return paths.paid - jnp.where(paths.waiting, _read(basis, fits, paths.date, paths.record, gains)[1], 0.0)

    def take(step: Array, paths: _Inner) -> _Inner:
        paths, date = paths._replace(state=walk.advance(paths.state, step, key)), walk.dates[step]

        def look() -> _Inner:
            record = walk.records(paths.state, step)[0]
            exercises = paths.waiting & (record.value > 0) & (_read(basis, fits, date, record, record.gains)[0] < 0)
            paid = hedged(paths, record.gains) + jnp.where(exercises, record.value, 0.0)
            return _Inner(paths.state, date, record, paths.waiting & ~exercises, paid)

        return lax.cond(date > 0, look, lambda: paths)

    record = walk.records(state, np.int32(0))[0]
    first = _Inner(state, date, record, jnp.ones(len(record.value), bool), jnp.zeros_like(record.value))
    last = lax.fori_loop(first_step, walk.steps, take, first)
    final = walk.records(last.state, walk.steps - 1)[1]
    return hedged(last, final.gains) + jnp.where(last.waiting, final.value, 0.0)
