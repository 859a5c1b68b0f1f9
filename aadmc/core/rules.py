"""What each kind of field accepts, and the error that it gives otherwise."""

import difflib
import inspect
import math
import numbers
import reprlib
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.types import Array, is_traced

MAX_DATES = 100_000
MAX_YEARS = 200.0
_SHAPES = ("one number", "a list of numbers", "a table of numbers", "a list of tables")


class InputError(ValueError):
    """An input that cannot be priced. The message names the field, the value and the fix."""


def refuse(name: str, value: Any, fix: str) -> InputError:
    """The error for one bad field."""
    shown = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return InputError(f"{name} is {reprlib.repr(shown)}, but {fix}")


class Rule:
    """Checks a field's value and returns it in the one form that the library uses."""

    def coerce(self, name: str, value: Any) -> Any:
        return value

    def is_structure(self, value: Any) -> bool:
        """Whether the coerced value shapes the program, rather than being numbers to differentiate."""
        return True


@dataclass(frozen=True)
class Number(Rule):
    """Finite numbers within bounds: a float, or a read-only float64 array."""

    low: float = -math.inf
    high: float = math.inf
    positive: bool = False
    ndims: tuple[int, ...] = (0,)
    increasing: bool = False
    optional: bool = False
    #: The length varies from day to day, so engines pad it and do not recompile.
    padded: bool = False
    #: The size to bump relative to, where the value itself is near zero.
    typical: float = 1.0
    hint: str = ""
    #: Classes that may stand in place of a number, such as a curve for a rate. A list may mix the two.
    alternatives: tuple[type, ...] = ()
    #: A date in a contract, which comes closer as time passes.
    is_date: bool = False
    #: The most numbers that the field may hold.
    most: int = 1_000_000

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def is_structure(self, value: Any) -> bool:
        return value is None

    def holds_assets(self) -> bool:
        """Whether a list may give each asset a number or an alternative of its own."""
        return 1 in self.ndims

    def coerce(self, name: str, value: Any) -> Any:
        if (value is None and self.optional) or isinstance(value, self.alternatives):
            return value
        mixable = self.holds_assets() and isinstance(value, list | tuple)
        if mixable and any(isinstance(each, self.alternatives) for each in value):
            return tuple(self.but(ndims=(0,)).coerce(f"{name}[{at}]", each) for at, each in enumerate(value))
        array = self._to_array(name, value)
        if is_traced(array):
            return array
        self._check_values(name, array)
        array.flags.writeable = False
        return array if array.ndim else float(array)

    def _to_array(self, name: str, value: Any) -> Array:
        forms = [_SHAPES[ndim] for ndim in self.ndims] + [f"a {kind.__name__}" for kind in self.alternatives]
        expected = "it must be " + " or ".join(forms)
        try:
            array = jnp.asarray(value) if is_traced(value) else np.asarray(value)
        except (ValueError, TypeError):
            raise refuse(name, value, f"{expected}, with rows of equal length") from None
        if not jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.kind not in "iu":
            raise refuse(name, value, expected + (f" ({self.hint})" if self.hint else ""))
        if array.ndim not in self.ndims:
            ladder = "; use jax.vmap to price several" if self.ndims == (0,) else ""
            raise refuse(name, value, expected + ladder)
        if array.size == 0 and not self.padded:
            raise refuse(name, value, "it must not be empty")
        if array.size > self.most:
            raise refuse(name, value, f"it must hold at most {self.most:,} numbers")
        if is_traced(array):
            return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)
        return array.astype(np.float64)

    def _check_values(self, name: str, array: Array) -> None:
        hint = f" ({self.hint})" if self.hint else ""
        for bad, fix in (
            (~np.isfinite(array), "it must be a finite number" + hint * self.positive),
            ((array <= 0) & self.positive, "it must be above 0"),
            (array < self.low, f"it must be at least {self.low:g}{hint}"),
            (array > self.high, f"it must be at most {self.high:g}{hint}"),
        ):
            if bad.any():
                where = tuple(np.argwhere(bad)[0].tolist())
                raise refuse(name + (str(list(where)) if where else ""), array[where], fix)
        if self.increasing and array.ndim:
            for *row, at in np.argwhere(np.diff(array) <= 0).tolist():
                fix = f"it must be above the entry before it, {array[*row, at]:g}: sort the list and drop repeats"
                raise refuse(f"{name}{[*row, at + 1]}", array[*row, at + 1], fix)


@dataclass(frozen=True)
class Schedule(Number):
    """A count n, meaning i*T/n for i = 1..n, or a list of times, or (if allowed) "continuous"."""

    low: float = 0.0
    high: float = MAX_YEARS
    ndims: tuple[int, ...] = (1,)
    increasing: bool = True
    padded: bool = True
    typical: float = 0.01
    hint: str = "times are year fractions from today"
    is_date: bool = True
    continuous: bool = False
    may_be_empty: bool = False

    def is_structure(self, value: Any) -> bool:
        return value is None or isinstance(value, int | str)

    def coerce(self, name: str, value: Any) -> Any:
        if value is None and self.optional:
            return None
        if self.continuous and isinstance(value, str) and value.strip().lower() == "continuous":
            return "continuous"
        if not isinstance(value, list | tuple | range) and np.ndim(value) == 0:
            forms = "a count of dates or a list of times" + (', or "continuous"' if self.continuous else "")
            return whole_number(name, value, 1, MAX_DATES, forms)
        fewest = 0 if self.may_be_empty else 1
        if not fewest <= len(value) <= MAX_DATES:
            raise refuse(name, value, f"it must hold from {fewest} to {MAX_DATES:,} times")
        return super().coerce(name, value)


@dataclass(frozen=True)
class Choice(Rule):
    """One of a few words, in any letter case, or True or False."""

    options: tuple[Any, ...]

    def coerce(self, name: str, value: Any) -> Any:
        word = value.strip().lower() if isinstance(value, str) else value
        if isinstance(word, str | bool | np.bool_ | None) and word in self.options:
            return self.options[self.options.index(word)]
        nearest = difflib.get_close_matches(str(word), list(map(str, self.options)), 1)
        guess = "".join(f"; did you mean {near!r}?" for near in nearest if near in self.options)
        raise refuse(name, value, f"it must be one of {', '.join(map(repr, self.options))}{guess}")


@dataclass(frozen=True)
class Function(Rule):
    """A function with the given parameters, or None."""

    parameters: str

    def coerce(self, name: str, value: Any) -> Any:
        try:
            if value is not None:
                inspect.signature(value).bind(*self.parameters.split(","))
        except TypeError:
            raise refuse(name, value, f"it must be a function of ({self.parameters})") from None
        return value


@dataclass(frozen=True)
class Numbers(Rule):
    """Dicts and tuples of finite numbers and arrays. A list is an array."""

    #: What stands in for an infinite float, as starts a running minimum. By default it is refused.
    infinity: float = math.inf

    def is_structure(self, value: Any) -> bool:
        return False

    def coerce(self, name: str, value: Any) -> Any:
        rule = Number(ndims=(0, 1, 2, 3), typical=0.01, hint="write a flag as 0.0 or 1.0")

        def coerce_leaf(path: Any, leaf: Any) -> Any:
            leaf = math.copysign(self.infinity, leaf) if isinstance(leaf, float) and math.isinf(leaf) else leaf
            return rule.coerce(name + jax.tree_util.keystr(path), leaf)

        return jax.tree.map_with_path(coerce_leaf, value, is_leaf=lambda node: isinstance(node, list))


class Flag(Choice):
    """True or False, which an engine passes as data, so that a change does not recompile."""


def date_count(schedule: Any) -> int:
    """The number of dates in a count or a list."""
    return schedule if isinstance(schedule, int) else len(schedule)


def whole_number(name: str, value: Any, low: int, high: int, form: str = "a whole number") -> int:
    """`value` as an int. A float such as 1e6 counts if it is whole."""
    plain = value.item() if np.ndim(value) == 0 and hasattr(value, "item") and not is_traced(value) else value
    if isinstance(plain, bool) or not isinstance(plain, numbers.Real) or plain % 1 != 0:
        raise refuse(name, value, f"it must be {form}")
    whole = int(plain)  # type: ignore[call-overload]
    if not low <= whole <= high:
        raise refuse(name, value, f"it must be from {low:,} to {high:,}")
    return whole


REAL = Number()
LEVEL = Number(positive=True, typical=0.0)
STRIKE = Number(low=0.0, typical=1e-6)
TIME = Number(is_date=True, low=0.0, high=MAX_YEARS, typical=0.01, hint="times are year fractions from today")
VOL = Number(low=0.0, high=10.0, typical=0.01, hint="write 20% as 0.2")
RATE = Number(low=-2.0, high=2.0, typical=0.1, hint="write 5% as 0.05")
KIND = Choice(("call", "put"))
FLAG = Flag((True, False))
HISTORY = LEVEL.but(ndims=(1,), padded=True, most=MAX_DATES, hint="no past fixing may be missing")
