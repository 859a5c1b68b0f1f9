"""Reads a payoff's jaxprs for jumps that pathwise derivatives would miss, and for smoothing that would bias."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import source_info_util
from jax.extend.core import jaxprs_in_params

from aadmc.core.jaxprs import interpret
from aadmc.core.protocol import Now
from aadmc.core.rules import InputError
from aadmc.core.types import Array, PyTree
from aadmc.products.payoff.conditions import condition

_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "lt_to", "le_to", "eq_to"}
_STEPS = _COMPARISONS | {"sign", "floor", "ceil", "round", "rem", "argmin", "argmax"}
# These can leave a result where it was although an operand moves.
_FLATTENING = {"max", "min", "clamp", "select_n", "reduce_max", "reduce_min"}
_TRANSPARENT = {"convert_element_type", "broadcast_in_dim", "copy"}
# Continuous functions that compare inside.
_CONTINUOUS = {"smoothed", "_interp", "interp", "ndtr", "_ndtr", "sort", "median"}
# Enough dates for the state to carry a condition's result back into that condition's factors.
_DATES = 3
_ZERO = "zero"


class _Value(NamedTuple):
    """What is known of one value."""

    #: Equal for two values that are computed alike.
    name: Any
    #: It has a derivative along the path; it surely changes with this date's spot; a condition feeds it.
    moves: bool = False
    fresh: bool = False
    conditioned: bool = False
    #: The conditions behind it whose operand can stay the same from one date to the next.
    repeats: frozenset[Any] = frozenset()
    #: Where a hard step feeds it, and the names of the two sides if it is that comparison itself.
    jump: str | None = None
    compares: frozenset[Any] | None = None


class Audit(NamedTuple):
    #: For `on_date` and for `at_maturity`: whether each condition depends on the path.
    on_path: tuple[list[bool], list[bool]]
    #: Where a hard step makes the payoff jump, if one does.
    jump: str | None


def audit(
    on_date: Callable[..., Any], at_maturity: Callable[..., Any], terms: PyTree, state: PyTree, now: Now
) -> Audit:
    """Follow the functions over a few dates. Raises `InputError` for conditions that would bias the price."""
    reader = _Reader()
    on_path: tuple[dict[int, bool], dict[int, bool]] = ({}, {})
    known_terms, known_state = ([_Value(object()) for _ in jax.tree.leaves(tree)] for tree in (terms, state))
    cash = []
    for date in range(_DATES + 1):
        final = date == _DATES
        jaxpr, shapes = jax.make_jaxpr(at_maturity if final else on_date, return_shape=True)(terms, state, now)
        if not final:
            seen = [_Value(object(), True, True), *(_Value(object()) for _ in jax.tree.leaves(now)[1:])]
        carried = [value._replace(fresh=False) for value in known_state]
        reader.start(final, on_path[final])
        *results, paid = reader.read(jaxpr, [*known_terms, *carried, *seen])
        cash.append(paid)
        if not final:
            state, known_state = shapes[0], results
    dated, last = ([flags[number] for number in sorted(flags)] for flags in on_path)
    return Audit((dated, last), next((each.jump for each in cash if each.jump), None))


class _Reader:
    def __init__(self) -> None:
        self._names: dict[Any, int] = {}

    def start(self, final: bool, on_path: dict[int, bool]) -> None:
        self._final, self._on_path, self._conditions = final, on_path, 0

    def read(self, jaxpr: Any, arguments: Sequence[_Value], call: str = "an unknown line") -> list[_Value]:
        return interpret(jaxpr, arguments, functools.partial(self._apply, call), self._constant, inline=False)

    def _constant(self, value: Array) -> _Value:
        if getattr(value, "shape", None) != () or isinstance(value, jax.core.Tracer):
            return _Value(object())
        return _Value(_ZERO if value == 0 else ("constant", float(value)))

    def _name(self, *parts: Any) -> int:
        return self._names.setdefault(parts, len(self._names))

    def _apply(self, call: str, equation: Any, operands: list[_Value]) -> list[_Value]:
        # An equation inside a library function has no line of its own, so the call's stands in.
        name, where = equation.primitive.name, source_info_util.summarize(equation.source_info) or call
        if name == "jit" and equation.params["name"] not in _CONTINUOUS:
            return self.read(equation.params["jaxpr"], operands, where)
        result = _Value(
            self._name(name, str(equation.params) * (name != "sub"), *(each.name for each in operands)),
            moves=any(each.moves for each in operands),
            fresh=any(each.fresh for each in operands) and name not in _FLATTENING,
            conditioned=any(each.conditioned for each in operands),
            repeats=frozenset().union(*(each.repeats for each in operands)),
            jump=next((each.jump for each in operands if each.jump), None),
        )
        on_path = result.moves or result.conditioned
        to_integer = name == "convert_element_type" and equation.outvars[0].aval.dtype.kind != "f"
        inside = _primitives_in(equation)
        if equation.primitive is condition:
            result = self._condition(result, where)
        elif condition.name in inside:
            raise InputError(f"`above` or `below` is inside {name} at {where}: use jnp.where or a Python loop instead")
        elif on_path and not result.jump and (name in _STEPS or to_integer or _loops_over_steps(name, inside)):
            sides = frozenset(each.name for each in operands) if name in _COMPARISONS else None
            result = result._replace(jump=where, compares=sides)
        elif name in _TRANSPARENT:
            result = operands[0]
        elif name in ("select_n", "mul") and self._is_kink(name, operands):
            result = result._replace(
                jump=next((each.jump for each in operands if not each.compares and each.jump), None)
            )
        elif name == "mul" and operands[0].repeats & operands[1].repeats:
            raise InputError(
                f"The product at {where} multiplies a smoothed condition by its own value from an earlier date, which "
                "biases the price. Test the running quantity afresh on each date (alive = below(total, target)), and "
                "keep the condition out of that quantity"
            )
        elif name == "mul" and result.conditioned:
            result = result._replace(fresh=False)
        return [result._replace(name=(result.name, at)) if at else result for at in range(len(equation.outvars))]

    def _condition(self, operand: _Value, where: str) -> _Value:
        number, self._conditions = self._conditions, self._conditions + 1
        self._on_path[number] = self._on_path.get(number, False) or operand.moves
        if operand.conditioned and not operand.moves:
            raise InputError(
                f"The condition at {where} tests a count of other conditions, which has no width of its own. Put the "
                "level half way between two counts, and pass width=0.5"
            )
        repeats = {number} if operand.moves and not operand.fresh and not self._final else set()
        return _Value(operand.name, conditioned=operand.moves, repeats=operand.repeats | repeats, jump=operand.jump)

    def _is_kink(self, name: str, operands: list[_Value]) -> bool:
        """Whether a comparison of a with b only picks a or b, or switches a - b on or off."""
        test = next((each for each in operands if each.compares and len(each.compares) == 2), None)
        if test is None or test.compares is None:
            return False
        first, second = test.compares
        gaps = {self._name("sub", "", first, second), self._name("sub", "", second, first)}
        gaps |= test.compares - {_ZERO} if _ZERO in test.compares else set()
        others = {each.name for each in operands if each is not test}
        return others <= gaps | {_ZERO} or (name == "select_n" and others == test.compares)


def _primitives_in(equation: Any) -> set[str]:
    inner = [each for jaxpr in jaxprs_in_params(equation.params) for each in jaxpr.eqns]
    return {each.primitive.name for each in inner}.union(*map(_primitives_in, inner))


def _loops_over_steps(name: str, inside: set[str]) -> bool:
    return name in ("cond", "scan", "while") and bool(inside & _STEPS)
