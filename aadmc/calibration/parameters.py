"""Which of a model's numbers a fit moves, and the box of coordinates in which it moves them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from aadmc.core.inputs import Inputs
from aadmc.core.rules import Number, refuse
from aadmc.core.types import Array
from aadmc.engines.bumps import named_fields
from aadmc.engines.packing import Form, ravel
from aadmc.market.vols import VolCurve
from aadmc.models.model import Model

Names = str | Iterable[str]
Bounds = Mapping[str, tuple[Any, Any]]

#: The fields that make the forward and the discount.
CARRY = ("spot", "rate", "dividend_yield", "dividends")
_MARKET = (*CARRY, "correlation", "spots")
_LEAST_POSITIVE = 1e-10


class _Pillar(NamedTuple):
    """A vol on a curve. Its coordinate is its share of the way from the least that is allowed to the most."""

    at: int
    #: The share of the vol before it that gives the same total variance, or 0 for the first.
    carried: float
    #: The most that leaves the later pillars room under their own bounds.
    most: float


class Parameters:
    """`numbers` are all those of the model, end to end. A `point` has a coordinate for each that is free.

    Every point from `lower` to `upper` respects the bounds, and gives vol curves with no calendar arbitrage.
    """

    def __init__(self, model: Model, free: Names | None, fixed: Names, bounds: Bounds | None) -> None:
        self.form, self.given = Form.of(model), ravel(jax.tree.leaves(model))
        rules = rules_by_number(model)
        self._names, self.rules = list(rules), list(rules.values())
        self._fields = list(dict.fromkeys(name.partition("[")[0] for name in rules))
        self._low, self._high = self._limits(bounds or {})

        is_time = np.array([".times[" in f".{name}" for name in self._names])
        wanted = ~self._among(_MARKET) if free is None else self._named("free", free)
        moving = wanted & ~is_time & ~self._named("fixed", fixed)
        self._low, self._high = (np.where(moving, each, self.given) for each in (self._low, self._high))
        self.free = np.flatnonzero(self._low < self._high)
        if not len(self.free):
            raise refuse("The number of free parameters", 0, f"a fit needs one: free some of {', '.join(self._fields)}")
        if self.moves("correlation") and np.ndim(getattr(model, "correlation", 0)):
            raise refuse("free", free, "a matrix of correlations cannot be fitted: give one number for all pairs")
        self.names = [self._names[at] for at in self.free]
        self._moving_fields = [name for name in model.leaf_fields if self.moves(name)]

        self._pillars = self._curve_pillars()
        lower, upper, typical = self._low.copy(), self._high.copy(), np.array([rule.typical for rule in self.rules])
        typical = np.where(typical > 0, typical, np.abs(self.given))
        for at, _, most in self._pillars:
            lower[at], upper[at], typical[at] = 0.0, 1.0, 0.1 / max(most - self._low[at], 0.1)
        self.lower, self.upper, self._typical = lower[self.free], upper[self.free], typical[self.free]

    def moves(self, *names: str) -> bool:
        return bool(self._among(names)[self.free].any())

    def sizes(self, point: Array) -> Array:
        """The scale of each coordinate, which is its own size unless that is near 0."""
        return np.maximum(np.abs(point), self._typical)

    def point(self, numbers: Array) -> Array:
        """The coordinates of `numbers`, once they are brought inside their bounds."""
        numbers = np.clip(numbers, self._low, self._high)
        point = numbers.copy()
        for at, carried, most in self._pillars:
            least = max(self._low[at], carried * numbers[at - 1])
            numbers[at] = min(max(numbers[at], least), most)
            point[at] = (numbers[at] - least) / (most - least) if most > least else 0.0
        return point[self.free]

    def numbers(self, point: Array) -> Array:
        return self._placed(point, np.zeros((len(self.given), 0)))

    def slopes(self, point: Array) -> Array:
        """The derivative of each free number in each coordinate."""
        slopes = (np.arange(len(self.given))[:, None] == self.free).astype(float)
        self._placed(point, slopes)
        return slopes[self.free]

    def model(self, numbers: Array) -> Model:
        """The model, which passes the checks of its constructor or raises."""
        model = self.form.unpack(numbers)
        return model.replace(**{name: _checked(getattr(model, name)) for name in self._moving_fields})

    def active_bounds(self, point: Array) -> dict[str, str]:
        """For each parameter that rests on a limit: "lower", "upper" or "calendar"."""
        numbers, active = self.numbers(point), {}
        for at in self.free[(point <= self.lower) | (point >= self.upper)]:
            on_low, on_high = np.isclose(numbers[at], [self._low[at], self._high[at]], rtol=1e-12, atol=0)
            active[self._names[at]] = "lower" if on_low else "upper" if on_high else "calendar"
        return active

    def _placed(self, point: Array, slopes: Array) -> Array:
        """The numbers. The rows of `slopes` go from derivatives of the coordinates to derivatives of those."""
        numbers = self._low.copy()
        numbers[self.free] = point
        for at, carried, most in self._pillars:
            if self._low[at] < self._high[at]:
                share, least = numbers[at], max(self._low[at], carried * numbers[at - 1])
                pushed = (least > self._low[at]) * carried * slopes[at - 1]
                numbers[at] = min(least + share * (most - least), most)
                slopes[at] = (most - least) * slopes[at] + (1 - share) * pushed
        return numbers

    def _among(self, names: Iterable[str]) -> Array:
        starts = tuple(name + end for name in names for end in ".[")
        return np.array([f"{own}.".startswith(starts) for own in self._names])

    def _named(self, option: str, names: Names) -> Array:
        listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str | Mapping) else [names]
        for name in listed:
            if not isinstance(name, str) or not self._among([name]).any():
                raise refuse(f"A name in {option}", name, f"the model's numbers are {', '.join(self._fields)}")
        return self._among(listed)  # type: ignore[arg-type]

    def _limits(self, bounds: Bounds) -> tuple[Array, Array]:
        """The fields' own limits, narrowed by `bounds`."""
        if not isinstance(bounds, Mapping):
            raise refuse("bounds", bounds, 'it must map names to (low, high), as in {"kappa": (0, 5)}')
        low = np.array([max(rule.low, _LEAST_POSITIVE) if rule.positive else rule.low for rule in self.rules], float)
        high = np.array([rule.high for rule in self.rules], float)
        for name, pair in bounds.items():
            chosen, label = self._named("bounds", name), f"bounds[{name!r}]"
            chosen &= ~self._among([f"{name}.times"])
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise refuse(label, pair, "it must be (low, high), with None for no bound")
            for limits, side, tighter in ((low, pair[0], np.maximum), (high, pair[1], np.minimum)):
                if side is None or (isinstance(side, float) and side == (-np.inf if limits is low else np.inf)):
                    continue
                values = np.ravel(Number(ndims=(0, 1, 2, 3)).coerce(label, side))
                if len(values) not in (1, chosen.sum()):
                    raise refuse(label, side, f"each side must be one number, or have {chosen.sum()} entries")
                limits[chosen] = tighter(limits[chosen], values)
            for at in np.flatnonzero(low > high):
                fix = f"that asks {self._names[at]} to be at least {low[at]:g} and at most {high[at]:g}"
                raise refuse(label, pair, fix)
        return low, high

    def _curve_pillars(self) -> list[_Pillar]:
        places = self.form.unpack(np.arange(len(self.given)))
        pillars: list[_Pillar] = []
        for curve in jax.tree.leaves(places, is_leaf=lambda node: isinstance(node, VolCurve)):
            if isinstance(curve, VolCurve) and np.isin(curve.vols, self.free).any():
                roots = np.sqrt(self.given[curve.times])
                most = np.minimum.accumulate((self._high[curve.vols] * roots)[::-1])[::-1] / roots
                for at in curve.vols[self._low[curve.vols] > most * (1 + 1e-6)]:
                    fix = "the bounds of a later pillar then force a calendar arbitrage: widen them"
                    raise refuse(f"The least allowed for {self._names[at]}", self._low[at], fix)
                pillars += map(_Pillar, curve.vols, np.append(0.0, roots[:-1] / roots[1:]), most)
        return pillars


def rules_by_number(model: Model) -> dict[str, Number]:
    """The rule of each of the model's numbers in order, under names such as "kappa" and "vol.vols[2]"."""
    return {
        name.removeprefix(".") + (str(list(at)) if at else ""): rule
        for name, leaf, rule in named_fields("", model)
        for at in np.ndindex(np.shape(leaf))
    }


def _checked(node: Any) -> Any:
    if isinstance(node, Inputs):
        return node.replace(**{name: _checked(getattr(node, name)) for name in node.leaf_fields})
    return tuple(map(_checked, node)) if type(node) is tuple else node
