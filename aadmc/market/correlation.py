"""Correlation between assets: a matrix, or one number for every pair."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from aadmc.core.rules import Number, refuse
from aadmc.core.types import Array, is_traced

# An estimated matrix may hold a 1 that is a rounding too large.
CORRELATION = Number(low=-1.0 - 1e-12, high=1.0 + 1e-12, ndims=(0, 2), optional=True)
# For each asset: rounding to float32 can push an eigenvalue of 0 down by this much.
_ROUNDING = 3e-8


def _matrix(correlation: Array, assets: int) -> Array:
    """Symmetric with a unit diagonal, so each of a pair's two entries carries half of its derivative."""
    xp = jnp if is_traced(correlation) else np
    full = xp.broadcast_to(correlation, (assets, assets))
    return xp.where(np.eye(assets, dtype=bool), 1.0, (full + full.T) / 2)


def check_correlation(name: str, correlation: Array | None, assets: int) -> None:
    if correlation is None:
        if assets > 1:
            raise refuse(
                name, None, f"{assets} assets need one: a matrix, or one number for every pair (0 if independent)"
            )
        return
    if np.ndim(correlation) and np.shape(correlation) != (assets, assets):
        raise refuse(name, correlation, f"it must be {assets} by {assets}, with a row for each spot")
    if is_traced(correlation):
        return
    matrix = _matrix(correlation, assets)
    if np.ndim(correlation):
        for row, column in np.argwhere(np.abs(matrix - correlation) > 1e-6).tolist():
            fix = "the diagonal must be 1" if row == column else f"it must equal entry [{column}, {row}]"
            raise refuse(f"{name}[{row}, {column}]", correlation[row, column], fix)
    lowest = np.linalg.eigvalsh(matrix)[0]
    if lowest < -_ROUNDING * assets:
        fix = f"scaling the off-diagonal entries by {np.floor(1e4 / (1 - lowest)) / 1e4:g} would mend it"
        raise refuse(name, correlation, f"it is not positive semi-definite (an eigenvalue is {lowest:.3g}): {fix}")


def mixing_matrix(correlation: Array, assets: int) -> Array:
    """The lower triangle that turns independent normals into correlated ones."""
    # Shrinking by a rounding's worth lets a singular matrix factor, as one with a correlation of 1 is.
    shrink = 1.5 * _ROUNDING * assets
    return jnp.linalg.cholesky((1 - shrink) * _matrix(correlation, assets) + shrink * np.eye(assets))


def common_factor(mixing: Array) -> tuple[Array, Array]:
    """The unit weights on independent normals whose sum moves every correlated normal equally, and by how much."""
    direction = solve_triangular(mixing, jnp.ones(len(mixing)), lower=True)
    loading = 1 / jnp.linalg.norm(direction)
    return loading * direction, loading


def with_room(correlation: Array, assets: int, size: float) -> Array | None:
    """`correlation` shrunk until any bump leaves it positive semi-definite, or None if it has that room."""
    matrix = _matrix(correlation, assets)
    lowest = np.linalg.eigvalsh(matrix)[0]
    room = min(size * (assets - 1 if np.ndim(correlation) == 0 and correlation < 0 else 1), 1.0)
    if lowest >= room:
        return None
    kept = (1 - room) / (1 - lowest)
    return kept * matrix + (1 - kept) * np.eye(assets) if np.ndim(correlation) else kept * correlation


def by_pair(gradient: Array) -> Array:
    """The derivative when both entries of a pair move together."""
    return gradient + gradient.T if gradient.ndim else gradient
