"""Longstaff and Schwartz's backward regression, with the noise of each path's future hedged away.

What a path goes on to pay is regressed on polynomials in its variables, and at once on the gains of hedges up to
the next date. Taking those gains out of the cash flows leaves so little noise that a few hundred paths fit a policy.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve

from aadmc.core.guarded import ratio
from aadmc.core.types import Array
from aadmc.products.exercise import polynomial
from aadmc.products.exercise.following import Policy
from aadmc.products.exercise.recording import Record

FEWEST_PATHS = 512
# The degrees of the polynomials that size the first hedge and each other: with one variable, and with several.
_HEDGE_DEGREES = (4.0, 3.0), (3.0, 1.25)
# Against rounding, as a share of a column's own sum of squares.
_RIDGE = 1e-5
# The nth term of a polynomial, or of the hedges, is left out with fewer than this times n^2 paths.
_PATHS_FOR_A_TERM = 2
# Over the root of the paths, the share by which a path's value leans on the fit: less noise for a little bias.
_LEAN = 6.0
# The second fit weighs most the premiums up to this many times the mean size of those that exercise.
_BAND = 1.5


class Fit(NamedTuple):
    """One date's regressions, in the money and then out of it. A polynomial's coefficients come before the hedges'."""

    centres: Array
    scales: Array
    coefficients: Array


class Basis(NamedTuple):
    """The columns of the regressions, for variables of these weights."""

    weights: tuple[float, ...]
    #: Of the moneyness.
    highest_power: int

    @staticmethod
    def for_paths(weights: tuple[float, ...], paths: int) -> "Basis":
        # The premium bends at the boundary, and a fifth power would leave the Greeks 1% off.
        return Basis(weights, 10 if paths < 2048 else 15 if paths < 32768 else 19)

    @property
    def size(self) -> int:
        return len(polynomial.exponents(self.weights, polynomial.DEGREE)) + self.highest_power - int(polynomial.DEGREE)

    def policy(self, fits: Fit) -> Policy:
        return Policy(fits.centres[..., 0, :], fits.scales[..., 0, :], fits.coefficients[..., 0, : self.size])

    def columns(self, fit: Fit, record: Record, gains: Array) -> list[Array]:
        sides = (jnp.where(record.value > 0, each[0, :, None], each[1, :, None]) for each in fit[:2])
        variables = polynomial.standardised(record.variables, *sides)
        columns = polynomial.terms(variables, polynomial.policy_exponents(self.weights, self.size))
        for at, gain in enumerate(gains):
            sizing = polynomial.exponents(self.weights, _HEDGE_DEGREES[len(self.weights) > 1][at > 0])
            columns += [gain * each for each in polynomial.terms(variables, sizing)]
        return columns

    def read(self, fit: Fit, record: Record, columns: list[Array]) -> tuple[Array, Array]:
        """What waiting gains over exercise, and what the hedges gain by the next date."""
        parts = [
            jnp.where(record.value > 0, *pair) * each for pair, each in zip(fit.coefficients.T, columns, strict=True)
        ]
        return sum(parts[: self.size]), sum(parts[self.size :])


def fit_backwards(basis: Basis, history: Record, final: Record, dates: Array) -> tuple[Fit, Array]:
    """The fits for today and each date, and what each path gains by waiting today, less its hedges' gains."""

    def one_date(turn: Array, carry: tuple[Fit, Array, Array, Array]) -> tuple[Fit, Array, Array, Array]:
        (fits, paid, gains, _), date = carry, dates - turn
        record = jax.tree.map(lambda rows: rows[date], history)
        fit = _ranges(record)
        columns = basis.columns(fit, record, gains)
        coefficients, premium, excess = _regress(columns, paid - record.value, _sides(record), basis.size)
        used, in_the_money = coefficients != 0, record.value > 0
        closer = coefficients[0] + _near_the_boundary(columns, excess, premium, in_the_money, used[0])
        closer = closer[: basis.size]
        exercises = in_the_money & (sum(map(jnp.multiply, closer, columns)) < 0)
        fit = fit._replace(coefficients=coefficients.at[0, : basis.size].set(closer))
        fits = jax.tree.map(lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, date, 0), fits, fit)
        # Leaning on the fit itself pools what all paths know, once there are enough of them for every term.
        lean = _LEAN * len(paid) ** -0.5 * jnp.where(in_the_money, *used[:, basis.size - 1])
        waiting = record.value + excess + lean * (premium - excess)
        return fits, jnp.where(exercises, record.value, waiting), record.gains, excess

    width = len(basis.columns(_ranges(final), final, final.gains))
    sizes = len(basis.weights), len(basis.weights), width
    blank = Fit(*(jnp.zeros((len(history.value), 2, size), np.float32) for size in sizes))
    fits, *_, excess = lax.fori_loop(0, dates + 1, one_date, (blank, final.value, final.gains, final.value))
    return fits, excess


def _sides(record: Record) -> Array:
    return jnp.stack([record.value > 0, record.value <= 0])


def _ranges(record: Record) -> Fit:
    sides = _sides(record)[:, None]
    low, high = (jnp.where(sides, sign * record.variables, 1e30).min(axis=-1) * sign for sign in (1, -1))
    # A range that is all rounding says nothing.
    return Fit((low + high) / 2, jnp.where(high - low > 1e-5 * abs(high), ratio(2.0, high - low), 0.0), None)


def _regress(columns: list[Array], target: Array, sides: Array, levels: int) -> tuple[Array, Array, Array]:
    """For `levels` terms of a polynomial and then the hedges: the coefficients, the polynomial, the hedged target."""
    design = jnp.stack(columns)
    by_side = jnp.where(sides[:, None], design, 0.0)
    gram = _products(by_side, design)
    used = gram[:, :1, 0] >= _PATHS_FOR_A_TERM * np.r_[1 : levels + 1, 1 : len(columns) - levels + 1] ** 2
    is_level = np.arange(len(columns)) < levels
    together, apart = (_inverse(gram * mask, used).astype(np.float32) for mask in (True, is_level == is_level[:, None]))

    def fitted(coefficients: Array, part: slice) -> Array:
        return jnp.where(sides[0], *(coefficients[:, part] @ design[part]))

    both, polynomial, hedges = jnp.einsum("sij,sj->si", together, by_side @ target), slice(levels), slice(levels, None)
    # A hedge that had seen its own path would gain on average, and so bias each date's value downwards.
    leverage = jnp.minimum((by_side[:, hedges] * (apart[:, hedges, hedges] @ design[hedges])).sum(axis=(0, 1)), 0.5)
    hedged = target - fitted(both, hedges) + leverage / (1 - leverage) * (target - fitted(both, slice(None)))
    level = jnp.einsum("sij,sj->si", apart[:, polynomial, polynomial], by_side[:, polynomial] @ hedged)
    return jnp.concatenate([level, both[:, hedges]], axis=1), fitted(level, polynomial), hedged


def _near_the_boundary(columns: list[Array], excess: Array, premium: Array, in_the_money: Array, used: Array) -> Array:
    """A correction to the polynomial. Only its sign counts, so it must be right where it is small."""
    exercised = in_the_money & (premium < 0)
    count = exercised.sum(dtype=np.float32)
    # A band under the noise would leave the fit free to turn negative far from the boundary.
    band = _BAND * ratio(jnp.where(exercised, abs(excess), 0.0).sum(), count * (count > len(columns)), jnp.inf) + 1e-30
    root_weights = jnp.where(in_the_money, lax.rsqrt(1 + (premium / band) ** 2), 0.0)
    scaled = jnp.stack([*columns, excess - premium]) * root_weights
    moments = _products(scaled, scaled)
    return (_inverse(moments[None, :-1, :-1], used[None])[0] @ moments[:-1, -1]).astype(np.float32)


def _products(left: Array, right: Array) -> Array:
    """The sum over paths for each pair of rows. Only short runs are summed in float32."""
    # A CPU multiplies several times faster by whole vectors that are laid out beforehand.
    padded = lax.optimization_barrier(jnp.pad(right.T, ((0, 0), (0, -len(right) % 16))))
    runs = len(padded) // FEWEST_PATHS
    products = jnp.einsum(
        "...irp,rpj->...rij", left.reshape(*left.shape[:-1], runs, -1), padded.reshape(runs, FEWEST_PATHS, -1)
    )
    return products[..., : len(right)].astype(np.float64).sum(axis=-3)


def _inverse(gram: Array, used: Array) -> Array:
    """The inverse among the columns that are used, and 0 for the rest."""
    pairs, identity = used[:, None] & used[..., None], np.eye(used.shape[1])
    ridged = gram * pairs * (1 + _RIDGE * identity) + 1e-30 * identity
    return cho_solve(cho_factor(ridged), jnp.broadcast_to(identity, gram.shape)) * pairs
