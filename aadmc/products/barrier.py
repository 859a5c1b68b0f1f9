"""Single-barrier options, in all eight forms."""

from typing import Any, NamedTuple

from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Now
from aadmc.core.rules import LEVEL, Choice, Schedule
from aadmc.core.types import Array, PyTree
from aadmc.products.monitoring import Continuously, OnDates, Watch, watch
from aadmc.products.option import Option, Vanilla
from aadmc.products.product import Setting


class _Terms(NamedTuple):
    vanilla: Vanilla
    watch: Watch
    rebate: Array


class Barrier(Option):
    """A call or put that a touch of `barrier` cancels ("out") or brings to life ("in").

    A knock-out pays `rebate` at the hit, and a knock-in that is never hit pays it at maturity. Today is
    no monitoring date unless the schedule lists time 0 or is "continuous".

    >>> Barrier("call", 100, 1.0, barrier=95, knock="down-out", monitoring=365).rebate
    0.0
    """

    barrier: Array = field(LEVEL)
    knock: str = field(Choice(("down-out", "down-in", "up-out", "up-in")))
    monitoring: Any = field(Schedule(continuous=True))
    rebate: Array = 0.0

    @property
    def _monitor(self) -> Any:
        side = 1.0 if self.knock.startswith("down") else -1.0
        return Continuously(side) if isinstance(self.monitoring, str) else OnDates(side)

    def prepare(self, setting: Setting) -> _Terms:
        return _Terms(
            self.vanilla(setting), watch(setting, self.monitoring, self._monitor.side, self.barrier), self.rebate
        )

    def events(self) -> tuple[Event, ...]:
        return (Event(self.monitoring, lambda terms, state, now: self._monitor.observe(terms.watch, state, now)),)

    def init(self, terms: _Terms, uniform: Array) -> PyTree:
        return self._monitor.init(terms.watch, uniform)

    def value(self, terms: _Terms, state: PyTree, now: Now) -> Array:
        alive, payoff = self._monitor.alive(terms.watch, state), terms.vanilla.on(now.spot)
        if self.knock.endswith("in"):
            return (1.0 - alive) * payoff + alive * terms.rebate * terms.vanilla.discount
        return alive * payoff + terms.rebate * self._monitor.paid_at_hit(terms.watch, state)

    def settled(self, terms: _Terms, state: PyTree) -> Array | None:
        return self._monitor.dead(terms.watch, state) if self.knock.endswith("out") else None

    def grows_with_spot(self) -> bool:
        return self.kind == "call" and self.knock != "up-out"
