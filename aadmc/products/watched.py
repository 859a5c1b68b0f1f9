"""The base of products that a barrier knocks in or out."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np

from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Now, OftenZero
from aadmc.core.rules import FLAG, Schedule
from aadmc.core.smoothing import smooth_step
from aadmc.core.types import Array, PyTree
from aadmc.products.bridge import Continuously
from aadmc.products.monitoring import FAR, OnDates, Watch
from aadmc.products.option import Strike
from aadmc.products.product import Product, Setting
from aadmc.products.survival import Surviving

MONITORING = Schedule(continuous=True)
SIDES = {"down": 1.0, "up": -1.0}


class _Terms(NamedTuple):
    own: PyTree
    watch: Watch
    at_hit: Array


class Ending(Protocol):
    """What a path's payment at maturity is made of."""

    def alive(self) -> Array:
        """The weight of having hit no barrier."""

    def unless_hit(self, strike: Strike) -> Array:
        """A call's or put's payoff, times that weight."""

    def regardless(self, strike: Strike) -> Array:
        """The payoff, hit or not."""


class _Smoothed(NamedTuple):
    monitor: Any
    watch: Watch
    state: PyTree
    now: Now

    def alive(self, *also: tuple[float, Array]) -> Array:
        return self.monitor.alive(self.watch, self.state, self.now, *also)

    def unless_hit(self, strike: Strike) -> Array:
        if isinstance(self.monitor, Continuously):
            return strike.vanilla.on(self.now.spot) * self.alive()
        gain, margin = self._past(strike)
        return gain * self.alive((strike.vanilla.sign, margin))

    def regardless(self, strike: Strike) -> Array:
        if isinstance(self.monitor, Continuously):
            return strike.vanilla.on(self.now.spot)
        gain, margin = self._past(strike)
        return gain * smooth_step(margin, self.watch.width)

    def _past(self, strike: Strike) -> tuple[Array, Array]:
        """How far the spot is past the strike, in cash and as a margin to smooth."""
        sign = strike.vanilla.sign
        gain = sign * (self.now.spot - strike.vanilla.strike)
        # A kink inside a barrier's band would bias the Greeks, so a strike there is smoothed along with it.
        near = jnp.abs(self.watch.levels - strike.level).min() < self.watch.width
        return gain, jnp.where(near, sign * (self.now.log_return - strike.level), jnp.where(gain > 0, FAR, -FAR))


class Watched(Product):
    """`breached=True` says that a barrier was hit before today. Cash due at the hit is then paid today."""

    breached: Array = field(FLAG, default=False, kw_only=True)

    if TYPE_CHECKING:

        @property
        def monitoring(self) -> Any: ...

    @abstractmethod
    def sides(self) -> tuple[float, ...]:
        """For each barrier, its entry in `SIDES`."""

    @abstractmethod
    def barriers(self) -> tuple[Array, ...]: ...

    @abstractmethod
    def own_terms(self, setting: Setting) -> tuple[PyTree, Array | None]:
        """The terms that `at_maturity` reads, and the cash paid at a hit, if any."""

    @abstractmethod
    def at_maturity(self, terms: PyTree, ending: Ending) -> Array:
        """What a path pays at maturity, before discounting."""

    @abstractmethod
    def hit_settles(self) -> bool:
        """Whether nothing that is paid after a hit depends on the spot."""

    @property
    def _monitor(self) -> Any:
        return (Continuously if isinstance(self.monitoring, str) else OnDates)(self.sides())

    def prepare(self, setting: Setting) -> _Terms:
        dates, barriers = setting.dates(self.monitoring), jnp.stack(self.barriers())
        continuous, jumps = isinstance(self.monitoring, str), setting.jumps_at_maturity
        today = continuous | (dates.starts_today() & (dates.time(dates.count) > 0))
        breached = (self.breached.count > 0) | (today & (np.array(self.sides()) * (setting.spot - barriers) <= 0).any())
        if continuous:
            width = None if jumps is None else jumps * setting.width(self.maturity / 256)
        else:
            width = setting.width(dates.interval())
        watch = Watch(setting.log_level(barriers), width, dates, setting.rate, today.astype(np.int32), breached)
        own, at_hit = self.own_terms(setting)
        # Timing a continuous hit costs more than all the rest.
        return _Terms(own, watch, OftenZero(at_hit) if continuous and at_hit is not None else at_hit)

    def events(self) -> tuple[Event, ...]:
        return (Event(self.monitoring, lambda terms, state, now: self._monitor.observe(terms.watch, state, now)),)

    def init(self, terms: _Terms, uniform: Array) -> PyTree:
        return self._monitor.init(terms.watch, uniform)

    def value(self, terms: _Terms, state: PyTree, now: Now) -> Array:
        value = now.discount * self.at_maturity(terms.own, _Smoothed(self._monitor, terms.watch, state, now))
        if terms.at_hit is None:
            return value
        paid = self._monitor.paid_at_hit(terms.watch, state, now)
        return value + terms.at_hit * jnp.where(terms.watch.breached, 1.0, paid)

    def is_settled(self, terms: _Terms, state: PyTree) -> Array | None:
        return self._monitor.dead(terms.watch, state) if self.hit_settles() else None

    def smooths_on_dates(self) -> bool:
        return not isinstance(self.monitoring, str)

    def conditioned(self) -> Product | None:
        return None if isinstance(self.monitoring, str) else Surviving(self)

    def conditioning_pays(self, order: int, is_lognormal: bool) -> bool:
        # No path stops early, which at first order only a hedge or Sobol points make up for.
        return order > 1 or is_lognormal
