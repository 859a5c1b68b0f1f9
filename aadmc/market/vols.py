"""Volatility: one number, or a term structure."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.guarded import ratio, root
from aadmc.core.inputs import field
from aadmc.core.protocol import Grid
from aadmc.core.rules import VOL, refuse
from aadmc.core.types import Array, PyTree, is_traced
from aadmc.market.pillars import TIMES, Pillars, ramps

# A forward variance this far below the mean is rounding.
_FLAT = 1e-6


class VolCurve(Pillars):
    """Implied vols by expiry. Total variance is linear between the pillars, and the vol is flat outside.

    >>> round(float(implied_vol(VolCurve(times=[1, 2], vols=[0.2, 0.25]), 2.0)), 6)
    0.25
    """

    times: Array = field(TIMES.but(positive=True))
    vols: Array = field(VOL.but(ndims=(1,)))

    def check(self) -> None:
        self.check_length("vols")
        if is_traced(self):
            return
        variance = self.vols**2 * self.times
        for at in np.flatnonzero(variance[1:] < variance[:-1] * (1 - _FLAT)):
            raise refuse(
                f"VolCurve vols[{at + 1}]",
                self.vols[at + 1],
                f"that is a calendar arbitrage: total variance falls from time {self.times[at]:g} to "
                f"{self.times[at + 1]:g}. It must be at least {(variance[at] / self.times[at + 1]) ** 0.5:.6g}",
            )

    def bump_centres(self, size: float) -> dict[str, Array]:
        variance = np.array(self.vols**2 * self.times)
        if np.all(variance[1:] >= variance[:-1] * (1 + 3 * size)):
            return {}
        for at in range(1, len(variance)):
            variance[at] = max(variance[at], variance[at - 1] * (1 + 3 * size))
        return {"times": self.times, "vols": np.sqrt(variance / self.times)}


def total_variance(vol: PyTree, time: Array) -> Array:
    if not isinstance(vol, VolCurve):
        return vol**2 * time
    rises = jnp.diff(vol.vols**2 * vol.times, prepend=0.0)
    beyond = jnp.where(time > vol.times[-1], time - vol.times[-1], 0.0)
    return (ramps(jnp.pad(vol.times, (1, 0)), time) * rises).sum(-1) + vol.vols[-1] ** 2 * beyond


def implied_vol(vol: PyTree, time: Array) -> Array:
    if not isinstance(vol, VolCurve):
        return vol
    if not is_traced(vol, time):
        inside = min(max(time, vol.times[0]), vol.times[-1])
        return (np.interp(inside, vol.times, vol.vols**2 * vol.times) / inside) ** 0.5
    return root(ratio(total_variance(vol, time), time, vol.vols[0] ** 2))


def step_deviation(vol: PyTree, grid: Grid) -> Array:
    """The standard deviation of the log-return over each step."""
    if not isinstance(vol, VolCurve):
        return vol * grid.root_dt
    variance = jnp.diff(total_variance(vol, grid.times))
    # A step with no variance would drop out of the vegas in silence. With a trace, they are noisy but right.
    least = _FLAT * jnp.max(vol.vols) ** 2 * jnp.diff(grid.times)
    return root(variance + lax.stop_gradient(jnp.maximum(least - variance, 0.0)))
