"""One tree engine's work on a table of inputs. It runs in JAX's 64-bit mode, on numbers or tracers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.types import Array, is_traced
from aadmc.engines.batches import in_chunks
from aadmc.engines.figures import given_figures
from aadmc.engines.packing import Packing
from aadmc.engines.trees.programs import Programs
from aadmc.market.vols import VolCurve

# The relative move in vol for vanna and volga. Less would see the nodes, and more the curvature.
_VOL_STEP = 0.01
_LEAST_VOL_STEP = 1e-5
# A first vol below this share of the highest leaves too little of gamma in the Black-Scholes equation.
_QUIET = 0.1


class TreeValuation:
    """Its methods take rows of the numbers as the user gave them."""

    def __init__(self, packing: Packing, programs: Programs, device: Any) -> None:
        self.packing, self.programs, self.device = packing, programs, device
        #: Where each of the inputs lies in a row.
        self.places = packing.given.unpack(np.arange(packing.given.size))

    def prices(self, rows: Array, anchors: Array | None = None) -> Array:
        padded = self.packing.pack(rows)
        return self._map(self.programs.prices, padded, padded if anchors is None else self.packing.pack(anchors))[:, 0]

    def figures(self, rows: Array) -> Array:
        """The price, the gradient, then delta, rho and vega."""
        return self._all_figures(rows)[0]

    def headline(self, rows: Array, sums: Array) -> Array:
        """Delta, rho and vega, from each price and gradient."""
        padded = np.zeros((len(rows), 1 + self.packing.padded.size))
        padded[:, [0, *1 + self.packing.positions]] = sums
        return self._map(self.programs.headline, self.packing.pack(rows), padded)

    def second_order(self, rows: Array) -> Array:
        """The price, the gradient, then delta, gamma, rho, theta, vanna, vega and volga."""
        xp, model = jnp if is_traced(rows) else np, self.places[1]
        first, gamma, theta, exercised = self._all_figures(rows)
        columns = np.ravel(model.vol.vols if isinstance(model.vol, VolCurve) else model.vol)
        vols = rows[:, columns]
        step = xp.maximum(_VOL_STEP * vols.min(axis=1), _LEAST_VOL_STEP)
        by_vol = self._change(rows, columns, step, xp.minimum(step, vols.min(axis=1)), first)
        if isinstance(model.vol, VolCurve):
            quiet = vols[:, 0] < _QUIET * vols.max(axis=1)
            if is_traced(quiet) or quiet.any():
                deviation = vols.max(axis=1) * xp.sqrt(rows[:, self.places[0].maturity])
                step = rows[:, model.spot] * xp.clip(deviation / 30, 1e-6, 0.1)
                gamma = xp.where(quiet, self._change(rows, model.spot, step, step, first)[:, -3], gamma)
        gamma, vanna, volga = (xp.where(exercised, 0.0, each) for each in (gamma, by_vol[:, -3], by_vol[:, -1]))
        return xp.column_stack([first[:, :-2], gamma, first[:, -2], theta, vanna, first[:, -1], volga])

    def _change(self, rows: Array, columns: Array, up: Array, down: Array, centre: Array) -> Array:
        """The slope of the figures as some columns move together. A side that is exercised today is left out."""
        xp, direction = jnp if is_traced(rows) else np, np.isin(np.arange(rows.shape[1]), columns)
        rise = run = 0.0
        for sign, step in ((1, up), (-1, down)):
            figures, _, _, exercised = self._all_figures(rows + sign * step[:, None] * direction)
            rise += xp.where(exercised[:, None], 0.0, sign * (figures - centre))
            run += xp.where(exercised, 0.0, step)[:, None]
        return rise / xp.where(run > 0, run, 1.0)

    def _all_figures(self, rows: Array) -> tuple[Array, Array, Array, Array]:
        table = self._map(self.programs.figures, self.packing.pack(rows))
        return table[:, given_figures(self.packing)[0]], table[:, -3], table[:, -2], table[:, -1] > 0

    def _map(self, function: Callable[..., Array], *tables: Array) -> Array:
        if is_traced(tables):
            return in_chunks(function, self.programs.chunk, *tables)
        with jax.default_device(self.device):
            return in_chunks(function, self.programs.chunk, *tables)
