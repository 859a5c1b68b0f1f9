"""Volatility as a function of time and spot."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Grid, Move, Noise, PerStep
from aadmc.core.rules import LEVEL, VOL, refuse
from aadmc.core.types import Array, is_traced
from aadmc.market.correlation import CORRELATION
from aadmc.market.pillars import TIMES, locate
from aadmc.market.surface import BUCKETS, surface
from aadmc.models.equity import CURVE, CURVES, SPOTS, Coefficients, Correlated, Spots

# All paths start at one point, often a node, and a long step from there would see only one side's slope.
_FIRST_STEP = np.array([1e-3])


class _Around(NamedTuple):
    """Each asset's grid up to a horizon, seen from today's spot. The asset is the first axis."""

    #: The rms vol at the spot.
    vol: Array
    #: For each cell: its start as a log-return, its width, and at each time the vol's rise across it.
    starts: Array
    gaps: Array
    rises: Array
    #: For each time, and the same for all assets: its share in the means.
    weights: Array


class LocalVol(Correlated):
    """dS/S = (rate - dividend_yield) dt + vol(t, S) dW, with `vols[time, spot]` on a grid.

    The vol is linear in time and in log-spot between the nodes, and flat outside. Delta holds the grid
    still. Several assets take a list of spots, a `correlation`, and `vols[asset, time, spot]`, and then
    `spots` is one list for all or a row for each.

    >>> LocalVol(100, 0.05, times=[0, 1], spots=[80, 120], vols=[[0.25, 0.18], [0.24, 0.2]]).vols.shape
    (2, 2)
    """

    spot: Array = field(SPOTS)
    rate: Any = field(CURVE)
    times: Array = field(TIMES)
    spots: Array = field(LEVEL.but(ndims=(1, 2), increasing=True))
    vols: Array = field(VOL.but(ndims=(2, 3)))
    dividend_yield: Any = field(CURVES, default=0.0)
    correlation: Array = field(CORRELATION, default=None)

    is_continuous = True

    def check(self) -> None:
        super().check()
        assets = np.shape(self.spot)
        if self.spots.shape[:-1] not in ((), assets):
            raise refuse("LocalVol spots", self.spots, "it must be one list, or have a row for each asset")
        wanted = (*assets, len(self.times), self.spots.shape[-1])
        if self.vols.shape != wanted:
            axes = "[asset, time, spot]" if assets else "[time, spot]"
            raise refuse("The shape of LocalVol vols", self.vols.shape, f"it must be {wanted}, as vols{axes}")
        if not is_traced(self.spots) and self.spots.shape[-1] > 1:
            gaps = np.diff(np.log(self.spots))
            least = gaps.sum(axis=-1, keepdims=True) / BUCKETS
            for at in np.argwhere(gaps < least).tolist():
                fix = f"the next node is closer than 1/{BUCKETS} of the grid's range in log-spot: drop one of them"
                raise refuse(f"LocalVol spots{at}", self.spots[tuple(at)], fix)

    def _grids(self) -> tuple[Array, Array]:
        """The nodes, as log-returns, and the vols, both with the asset as first axis."""
        xp = jnp if is_traced(self.spots, self.spot) else np
        return xp.log(self.spots / xp.asarray(self.spot).reshape(-1, 1)), self.vols.reshape(-1, *self.vols.shape[-2:])

    def _around_the_spot(self, horizon: Array) -> _Around:
        # This runs on every call, so it keeps to NumPy's cheapest functions.
        nodes, vols = self._grids()
        xp = jnp if is_traced(nodes, vols, self.times, horizon) else np
        used = xp.concatenate([np.ones(1, bool), self.times[:-1] < horizon])
        weights, starts = used / used.sum(), nodes[:, :-1]
        gaps, rises = nodes[:, 1:] - starts, vols[..., 1:] - vols[..., :-1]
        passed = xp.minimum(xp.maximum(-starts / gaps, 0), 1)
        at_spot = vols[..., 0] + (rises @ passed[..., None])[..., 0]
        return _Around(((at_spot * at_spot) @ weights + 1e-30) ** 0.5, starts, gaps, rises, weights)

    def typical_vol(self, horizon: Array) -> Array:
        # The vol may be lower at a barrier, and the density has kinks at the nodes: smooth less.
        return 0.6 * lax.stop_gradient(self._around_the_spot(horizon).vol.reshape(np.shape(self.spot)))

    def tail_variance(self, horizon: float) -> float:
        return self._around_the_spot(horizon).vol.max() ** 2 * horizon

    def has_exact_steps(self, continuous: bool) -> bool:
        return False

    def steps_per_year(self, maturity: Array, paths: Array, continuous: bool) -> Array:
        """Fitted so that the bias of the price and of delta is about half a standard error or less."""
        xp = jnp if is_traced(self, maturity, paths) else np
        vol, starts, gaps, rises, weights = self._around_the_spot(maturity)
        # Within one deviation, and within the three that a strike in the wings may see.
        reach = np.array([1.0, 3.0])[:, None, None] * vol[:, None] * maturity**0.5
        near = (starts < reach) & (starts + gaps > -reach)
        cells, square_slopes = near.sum(axis=-1), weights @ (rises * rises) / (gaps * gaps)
        skew = (((square_slopes * near).sum(axis=-1) / xp.maximum(cells, 1)).max() * maturity) ** 0.5
        steps = (0.2 + 0.6 * continuous) * skew * paths**0.5 + (0.5 + 2 * skew) * paths**0.25
        # A step blurs the node vegas over its own deviation, so up to a point a finer grid takes more steps.
        return xp.maximum(steps, xp.minimum(cells[0].max() + 4, 10) ** 2 / 16 * paths**0.25) / (maturity + 1e-9)

    def events(self) -> tuple[Event, ...]:
        return (*super().events(), Event(self.times, None), Event(_FIRST_STEP, None))

    def prepare(self, grid: Grid) -> Coefficients:
        # No step straddles a node in time, so the vol at its middle stands for all of it.
        by_step = (self.carry(grid), grid.root_dt, *locate(self.times, (grid.times[:-1] + grid.times[1:]) / 2))
        surfaces = [surface(nodes, vols) for nodes, vols in zip(*self._grids(), strict=True)]
        return self.with_dividends((*map(PerStep, by_step), surfaces, self.mixing()))

    def step(self, coefficients: Coefficients, state: Spots, noise: Noise) -> Move:
        """A weak second-order step from three look-ups a standard deviation apart.

        The slope itself jumps at the nodes, so a step that used it would have the wrong pathwise Greeks.
        """
        carry, root_dt, row, weight, surfaces, mixing = coefficients.own

        def deviation(x: Array) -> Array:
            vols = [each.vol(row, weight, own) for each, own in zip(surfaces, x.ravel(), strict=True)]
            return root_dt * jnp.stack(vols).reshape(x.shape)

        here, z = deviation(state.log_return), self.shocks(mixing, noise)
        centre = state.log_return + (carry - here * here)
        up, down = deviation(centre + here), deviation(centre - here)
        linear, curved = here * 0.5 + (up + down) * 0.25, (up - down) * 0.25
        convexity = linear * linear * (0.5 + curved) + curved * curved
        return Move(Spots(state.log_return + (carry - convexity + linear * z + curved * (z * z - 1))), linear * linear)

    def headline(self, gradient: Any) -> dict[str, Array]:
        return super().headline(gradient) | {"vega": gradient.vols.sum(axis=(-2, -1))}
