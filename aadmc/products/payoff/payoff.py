"""The user's own product."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from aadmc.core.inputs import field
from aadmc.core.protocol import Dates, Event, Now
from aadmc.core.rules import TIME, Function, InputError, Numbers, Schedule, refuse
from aadmc.core.types import Array, PyTree
from aadmc.products.payoff.audit import Audit, audit
from aadmc.products.payoff.captured import captured
from aadmc.products.payoff.conditions import smoothed, with_conditions
from aadmc.products.payoff.widths import Functions, find_widths
from aadmc.products.product import Product, Setting


class _Terms(NamedTuple):
    own: PyTree
    state: PyTree
    widths: Functions
    #: 0, or NaN if there are more dates than entries in an array that their index picks from.
    paid: Array
    #: None if nothing is smoothed. Otherwise today's value of each leaf of the state that a condition feeds.
    hard_state: list[Array] | None


class _State(NamedTuple):
    own: PyTree
    paid: Array
    #: The same with hard conditions: the leaves that differ, and the cash. None if nothing is smoothed.
    hard: tuple[list[Array], Array] | None

    def unsmoothed(self) -> "_State":
        assert self.hard is not None
        leaves, structure = jax.tree.flatten(self.own)
        own = [shared if hard is None else hard for shared, hard in zip(leaves, self.hard[0], strict=True)]
        return _State(jax.tree.unflatten(structure, own), self.hard[1], None)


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
    state: PyTree = field(Numbers(infinity=1e30), default=None)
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

    @property
    def _functions(self) -> Functions:
        return Functions(self._on_date, self._at_maturity, self._settled)

    def _structure(self) -> Any:
        names, static = self._layout
        outside = ("_captured", captured((self.on_date, self.at_maturity, self.settled)))
        return names, (*(item for item in static if item[0] != outside[0]), outside)

    def _audit(self, terms: PyTree, state: PyTree, spot: Array) -> Audit:
        number = jax.ShapeDtypeStruct((), spot.dtype)
        return audit(
            self._functions, terms, state, Now(spot, spot, number, number, jax.ShapeDtypeStruct((), jnp.int32))
        )

    def prepare(self, setting: Setting) -> _Terms:
        found = self._audit(self.terms, self.state, setting.spot)
        dates = Dates(None, self.maturity, None) if self.dates is None else setting.dates(self.dates)
        widths = find_widths(self._functions, self.terms, self.state, setting, dates, self.maturity)
        # A condition that the path cannot move, such as one on the time, is exact.
        dated, final = (
            [width if moves else None for width, moves in zip(*pair, strict=True)]
            for pair in zip(widths, found.on_path, strict=False)
        )
        hard = [leaf if fed else None for leaf, fed in zip(jax.tree.leaves(self.state), found.conditioned, strict=True)]
        paid = jnp.where(dates.count > found.most_dates, jnp.nan, 0.0) if found.most_dates < math.inf else None
        smooths = any(map(any, found.on_path))
        return _Terms(self.terms, self.state, Functions(dated, final, widths.settled), paid, hard if smooths else None)

    def check_derivatives(self, terms: _Terms, spot: Array) -> None:
        if refusal := self._audit(terms.own, terms.state, spot).refusal:
            raise InputError(refusal)

    def grows_with_spot(self) -> bool:
        return True

    def events(self) -> tuple[Event, ...]:
        return () if self.dates is None else (Event(self.dates, self._observe),)

    def init(self, terms: _Terms, uniform: Array) -> _State:
        hard = None if terms.hard_state is None else (terms.hard_state, 0.0)
        return _State(terms.state, 0.0 if terms.paid is None else terms.paid, hard)

    def _observe(self, terms: _Terms, state: _State, now: Now) -> _State:
        # Only a listed date can be today, and today is never smoothed.
        ahead = 1.0 if self.dates.values is None else now.time > 0
        own, cash = _evaluate(self._on_date, terms.widths.on_date, ahead, terms.own, state.own, now)
        moved = _State(own, state.paid + now.discount * cash, None)
        if state.hard is None:
            return moved
        own, cash = _evaluate(self._on_date, None, ahead, terms.own, state.unsmoothed().own, now)
        leaves = [None if old is None else new for old, new in zip(state.hard[0], jax.tree.leaves(own), strict=True)]
        return moved._replace(hard=(leaves, state.hard[1] + now.discount * cash))

    def value(self, terms: _Terms, state: _State, now: Now) -> Array:
        return state.paid + now.discount * _evaluate(
            self._at_maturity, terms.widths.at_maturity, 1.0, terms.own, state.own, now
        )

    def unsmoothed_value(self, terms: _Terms, state: _State, now: Now) -> Array | None:
        if state.hard is None:
            return None
        hard = state.unsmoothed()
        return hard.paid + now.discount * _evaluate(self._at_maturity, None, 1.0, terms.own, hard.own, now)

    def is_settled(self, terms: _Terms, state: _State) -> Array | None:
        return _evaluate(self._settled, terms.widths.settled, 1.0, terms.own, state.own, None)


def _evaluate(function: Callable[..., PyTree], widths: list[Array] | None, scale: Array, *args: PyTree) -> PyTree:
    """`function(*args)`, with each condition smoothed that has a width."""

    def decide(number: int, value: Array, level: Array) -> Array:
        width = None if widths is None else widths[number]
        return value > level if width is None else smoothed(value - level, width * scale)

    return with_conditions(function, decide, *args)


def _cash(function: str, cash: Array) -> Array:
    if cash is None or isinstance(cash, tuple | list | dict) or jnp.size(cash) != 1:
        raise refuse(
            f"The cash from Payoff {function}", cash, "it must be one number: sum over the assets, or pick one"
        )
    return jnp.asarray(cash, float).reshape(())
