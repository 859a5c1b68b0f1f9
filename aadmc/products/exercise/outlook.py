"""What exercise pays on one path, and the few numbers by which a policy judges whether to wait."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from aadmc.core.guarded import root
from aadmc.core.protocol import Dates
from aadmc.core.types import Array, PyTree
from aadmc.market.curves import discount
from aadmc.products.basket import combined, weights_of
from aadmc.products.option import Vanilla
from aadmc.products.product import Setting

# The more that a variable weighs, the fewer terms of a polynomial it is in. The moneyness weighs 1.
_MAJOR, _MINOR, _SLIGHT = 1.25, 2.0, 3.0


class Terms(NamedTuple):
    vanilla: Vanilla
    weights: Array
    spot: Array
    vol: Array
    dates: Dates
    maturity: Array
    rate: PyTree
    #: By step: each asset's carry, and the rate's accrual. None for a Bermudan.
    drifts: tuple[Array, Array] | None


class Outlook(NamedTuple):
    """One path on one date. Date 0 is today."""

    option: Any
    terms: Terms
    number: Array
    log_return: Array

    @staticmethod
    def terms_of(option: Any, setting: Setting) -> Terms:
        drifts = setting.drifts() if option.is_american else None
        if drifts is not None and setting.jumps is not None:
            # Exercise on an ex-date waited for that date, so it could not have come sooner.
            drifts = jnp.where(setting.jumps[:, None], 0.0, drifts[0]), jnp.where(setting.jumps, 0.0, drifts[1])
        weights, vol = weights_of(option, setting), lax.stop_gradient(setting.vol)
        dates = setting.dates(option.looks().schedule)
        return Terms(option.vanilla(), weights, setting.spot, vol, dates, option.maturity, setting.rate, drifts)

    @property
    def _parts(self) -> Array:
        return self.terms.weights * self.terms.spot * jnp.exp(self.log_return)

    @property
    def gain(self) -> Array:
        """The payoff, or out of the money a negative number."""
        return self.terms.vanilla.sign * (combined(self.option.on, self._parts) - self.terms.vanilla.strike)

    def value(self) -> Array:
        """What exercise is worth today.

        Between two steps an American could have been exercised sooner. To first order that would have gained a
        quarter of a step's carry, the mean square overshoot of a random walk about its shifted boundary.
        """
        terms, paid = self.terms, jnp.maximum(self.gain, 0.0)
        if terms.drifts is not None:
            carry, accrual = (each[jnp.clip(self.number - 1, 0, len(each) - 1)] for each in terms.drifts)
            on_assets = (self._ranks()[0] * self._parts * (accrual - carry)).sum()
            lost = jnp.maximum(terms.vanilla.sign * (on_assets - accrual * terms.vanilla.strike), 0.0)
            paid += jnp.where((self.number > 0) & (self.number < terms.dates.count) & (paid > 0), lost / 4, 0.0)
        return discount(terms.rate, terms.dates.time(self.number)) * paid

    def _leaders(self) -> list[Array]:
        """The three parts that lead a best or a worst, in order, and with a worst's negated."""
        leaders: list[Array] = []
        for part in self._parts * (1.0 if self.option.on == "best" else -1.0):
            for at, leader in enumerate(leaders):
                leaders[at], part = jnp.maximum(leader, part), jnp.minimum(leader, part)
            leaders = [*leaders, part][:3]
        return leaders

    def _has_ranks(self) -> bool:
        return self.option.on != "sum" and len(self.terms.spot) > 1

    def _ranks(self) -> list[Array]:
        """Flags for the assets that set the payoff, then for the runner-up, then for the rest."""
        if not self._has_ranks():
            return [jnp.ones_like(self._parts)]
        signed = self._parts * (1.0 if self.option.on == "best" else -1.0)
        first, second = (signed >= leader for leader in self._leaders()[:2])
        return [1.0 * each for each in (first, second & ~first, ~second)][: len(signed)]

    def exposures(self) -> Array:
        """For each hedge, what it holds of each asset for each unit of growth since today."""
        return jnp.stack(self._ranks()) * self.terms.weights * self.terms.spot

    def variables(self, hidden: Array) -> list[tuple[Array, float]]:
        """Each variable of the policy, and its weight. `hidden` is the model's state beyond its spots."""
        terms, parts = self.terms, self._parts
        # Midway between today's spot and the path's, so that distances go about as those of the logarithm.
        sizes = jnp.abs(terms.weights * terms.spot) * jnp.exp(self.log_return / 2) * terms.vol
        life = root(terms.maturity - terms.dates.time(self.number))
        # The boundary lies about this far from the strike, however near the maturity is.
        scale = life * (sizes.mean() if self._has_ranks() else root((sizes**2).sum()) * 1.5) + 1e-12

        def squashed(distance: Array) -> Array:
            return distance / (distance + scale)

        found = [(squashed(jnp.abs(self.gain)), 1.0)]
        found += [(each, _MAJOR if at == 0 else _SLIGHT) for at, each in enumerate(hidden)]
        if len(parts) == 1:
            return found
        spread = (self._ranks()[0] * jnp.abs(parts) * terms.vol).sum()
        if not self._has_ranks():
            return [*found, (spread, _MAJOR), *((each, _SLIGHT) for each in parts[: len(parts) - 2][:8])]
        first, *others = self._leaders()
        found += [(squashed(first - other), weight) for other, weight in zip(others, (_MAJOR, _MINOR), strict=False)]
        # Which asset leads matters if they differ, in vol or in anything else.
        found += [(flag, _SLIGHT + 1) for flag in self._ranks()[0][1:8]]
        return [*found, (parts.mean(), _SLIGHT)] if len(parts) > 3 else found
