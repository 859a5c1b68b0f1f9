"""The user's own product."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from aadmc.core.inputs import field
from aadmc.core.protocol import Dates, Event, Now
from aadmc.core.rules import TIME, Function, InputError, Numbers, Schedule, refuse
from aadmc.core.types import Array, PyTree
from aadmc.products.payoff.audit import Audit, audit
from aadmc.products.payoff.conditions import smoothed, with_conditions
from aadmc.products.payoff.widths import Functions, find_widths
from aadmc.products.product import Product, Setting


class _Terms(NamedTuple):
    own: PyTree
    state: PyTree
    widths: Functions


class _State(NamedTuple):
    own: PyTree
    paid: Array


class Payoff(Product):
    """A product written in `jax.numpy` for one path. It gets every Greek, on every back end.

    Args:
        maturity: The last date.
        at_maturity: `(terms, state, now)` to the cash paid at the end.
        dates: A count of dates, or a list of times, on which `on_date` runs.
        on_date: `(terms, state, now)` to `(new state, cash paid now)`.
        state: What the path remembers, as of today: a number, or a dict or tuple of numbers and arrays.
        terms: The contract's numbers, in the same form. Each has a Greek, and changing one does not recompile.
        settled: Optional. `(terms, state)` to whether later dates can no longer change what the path pays.

    `now` has `spot`, `log_spot`, `time` and, on a date, its `index` from 0. Write each
    jump with `above` or `below`. Greeks are refused if a hard comparison such as `>` makes one.

    >>> import aadmc as am
    >>> def pay(terms, state, now):
    ...     return now.spot * am.above(now.spot, terms["strike"])
    >>> asset_or_nothing = am.Payoff(1.0, pay, terms={"strike": 100})
    >>> round(am.MonteCarlo(100_000).greeks(asset_or_nothing, am.BlackScholes(100, 0.2, 0.05)).delta, 1)
    2.5
    """

    maturity: Array = field(TIME)
    at_maturity: Any = field(Function("terms, state, now"), default=None)
    dates: Any = field(Schedule(optional=True), default=None)
    on_date: Any = field(Function("terms, state, now"), default=None)
    state: PyTree = field(Numbers(), default=None)
    terms: PyTree = field(Numbers(), default=None)
    settled: Any = field(Function("terms, state"), default=None)

    many_assets = None

    def check(self) -> None:
        super().check()
        if (self.dates is None) != (self.on_date is None):
            raise refuse("Payoff dates", self.dates, "`dates` and `on_date` go together: give both or neither")
        if self.on_date is None and self.at_maturity is None:
            raise refuse("Payoff at_maturity", None, "the product must pay something: give it or `on_date`")

    def _on_date(self, terms: PyTree, state: PyTree, now: Now) -> tuple[PyTree, Array]:
        result = (state, 0.0) if self.on_date is None else self.on_date(terms, state, now)
        if type(result) is not tuple or len(result) != 2:
            raise refuse("The result of Payoff on_date", result, "it must be a pair: (new state, cash paid now)")
        got, wanted = (str(jax.tree.structure(tree)) for tree in (result[0], state))
        if got != wanted:
            raise InputError(f"Payoff on_date returned a state like {got}, but it must be like `state`: {wanted}")
        return result[0], _cash("on_date", result[1])

    def _at_maturity(self, terms: PyTree, state: PyTree, now: Now) -> Array:
        return _cash("at_maturity", 0.0 if self.at_maturity is None else self.at_maturity(terms, state, now))

    def _settled(self, terms: PyTree, state: PyTree, now: Now | None) -> Array | None:
        return None if self.settled is None else jnp.all(self.settled(terms, state))

    def _audit(self, terms: PyTree, state: PyTree, spot: Array) -> Audit:
        number = jax.ShapeDtypeStruct((), spot.dtype)
        now = Now(spot, spot, number, number, jax.ShapeDtypeStruct((), jnp.int32))
        return audit(self._on_date, self._at_maturity, terms, state, now)

    def prepare(self, setting: Setting) -> _Terms:
        on_path = self._audit(self.terms, self.state, setting.spot).on_path
        dates = Dates(None, self.maturity, None) if self.dates is None else setting.dates(self.dates)
        functions = Functions(self._on_date, self._at_maturity, self._settled)
        widths = find_widths(functions, self.terms, self.state, setting, dates, self.maturity)
        # A condition that the path cannot move, such as one on the time, is exact.
        dated, final = (
            [w if moves else None for w, moves in zip(*pair, strict=True)]
            for pair in zip(widths, on_path, strict=False)
        )
        return _Terms(self.terms, self.state, Functions(dated, final, widths.settled))

    def check_derivatives(self, terms: _Terms, spot: Array) -> None:
        if where := self._audit(terms.own, terms.state, spot).jump:
            raise InputError(
                f"The hard comparison or rounding at {where} can make this Payoff jump, and Greeks would miss the "
                "jump. Use am.above(x, level) or am.below(x, level) as a weight from 0 to 1, or jnp.maximum, "
                "jnp.minimum or jnp.clip where the payoff only bends. `price` and `bump` work as it is"
            )

    def events(self) -> tuple[Event, ...]:
        return () if self.dates is None else (Event(self.dates, self._observe),)

    def init(self, terms: _Terms, uniform: Array) -> _State:
        return _State(terms.state, 0.0)

    def _observe(self, terms: _Terms, state: _State, now: Now) -> _State:
        # Only a listed date can be today, and today is never smoothed.
        ahead = 1.0 if self.dates.values is None else now.time > 0
        own, cash = _smoothly(self._on_date, terms.widths.on_date, ahead, terms.own, state.own, now)
        return _State(own, state.paid + now.discount * cash)

    def value(self, terms: _Terms, state: _State, now: Now) -> Array:
        cash = _smoothly(self._at_maturity, terms.widths.at_maturity, 1.0, terms.own, state.own, now)
        return state.paid + now.discount * cash

    def is_settled(self, terms: _Terms, state: _State) -> Array | None:
        return _smoothly(self._settled, terms.widths.settled, 1.0, terms.own, state.own, None)


def _smoothly(function: Callable[..., PyTree], widths: list[Array], scale: Array, *args: PyTree) -> PyTree:
    def decide(number: int, value: Array, level: Array) -> Array:
        return value > level if widths[number] is None else smoothed(value - level, widths[number] * scale)

    return with_conditions(function, decide, *args)


def _cash(function: str, cash: Array) -> Array:
    if cash is None or isinstance(cash, tuple | list | dict) or jnp.size(cash) != 1:
        raise refuse(
            f"The cash from Payoff {function}", cash, "it must be one number: sum over the assets, or pick one"
        )
    return jnp.asarray(cash, float).reshape(())
