"""The base of products that a barrier knocks in or out."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Now, OftenZero
from aadmc.core.rules import FLAG, Schedule
from aadmc.core.types import Array, PyTree
from aadmc.products.bridge import Continuously
from aadmc.products.monitoring import OnDates, Watch
from aadmc.products.product import Product, Setting

MONITORING = Schedule(continuous=True)
SIDES = {"down": 1.0, "up": -1.0}


class _Terms(NamedTuple):
    own: PyTree
    watch: Watch
    at_hit: Array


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
    def own_terms(self, setting: Setting, watch: Watch) -> tuple[PyTree, Array | None]:
        """The terms that `at_maturity` reads, and the cash paid at a hit, if any."""

    @abstractmethod
    def at_maturity(self, terms: PyTree, alive: Callable[..., Array], now: Now) -> Array:
        """What a path pays at maturity, before discounting. `alive()` is its weight of having hit no barrier."""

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
        own, at_hit = self.own_terms(setting, watch)
        # Timing a continuous hit costs more than all the rest.
        return _Terms(own, watch, OftenZero(at_hit) if continuous and at_hit is not None else at_hit)

    def events(self) -> tuple[Event, ...]:
        return (Event(self.monitoring, lambda terms, state, now: self._monitor.observe(terms.watch, state, now)),)

    def init(self, terms: _Terms, uniform: Array) -> PyTree:
        return self._monitor.init(terms.watch, uniform)

    def value(self, terms: _Terms, state: PyTree, now: Now) -> Array:
        alive = functools.partial(self._monitor.alive, terms.watch, state, now)
        value = now.discount * self.at_maturity(terms.own, alive, now)
        if terms.at_hit is None:
            return value
        paid = self._monitor.paid_at_hit(terms.watch, state, now)
        return value + terms.at_hit * jnp.where(terms.watch.breached, 1.0, paid)

    def is_settled(self, terms: _Terms, state: PyTree) -> Array | None:
        return self._monitor.dead(terms.watch, state) if self.hit_settles() else None
