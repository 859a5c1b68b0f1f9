"""Reads a jaxpr for hard steps, which a derivative along a path would miss."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import source_info_util
from jax.extend.core import jaxprs_in_params

from aadmc.core.jaxprs import interpret
from aadmc.core.types import Array

_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "lt_to", "le_to", "eq_to"}
_STEPS = _COMPARISONS | {"sign", "floor", "ceil", "round", "rem", "argmin", "argmax"}
_TRANSPARENT = {"convert_element_type", "broadcast_in_dim", "copy"}
# Continuous functions that compare inside, by their number of operands. More would be values outside a range.
_CONTINUOUS = {"smoothed": 2, "_interp": 3, "interp": 3, "ndtr": 1, "_ndtr": 1, "hypot": 2, "sort": 1, "median": 1}
_ZERO, _ONE = ("constant", 0.0), ("constant", 1.0)


class Value(NamedTuple):
    """What is known of one value."""

    #: Equal for two values that are computed alike.
    name: Any
    #: It has a derivative along the path; a smoothed condition feeds it.
    moves: bool = False
    conditioned: bool = False
    #: Where a hard step feeds it, and the names of the two sides if it is that comparison itself.
    jump: str | None = None
    compares: tuple[Any, ...] | None = None


def unknown(moves: bool = False) -> Value:
    return Value(object(), moves)


class Reader:
    """Follows values through jaxprs. A subclass may treat some equations its own way."""

    def __init__(self) -> None:
        self._names: dict[tuple[Any, ...], int] = {}
        self._recipes: dict[Any, tuple[str, list[Any]]] = {}

    def read(self, jaxpr: Any, arguments: Sequence[Value], call: str = "an unknown line") -> list[Value]:
        return interpret(jaxpr, arguments, functools.partial(self._apply, call), _constant, inline=False)

    def special(self, equation: Any, operands: list[Value], result: Value, where: str) -> Value | None:
        return None

    def _apply(self, call: str, equation: Any, operands: list[Value]) -> list[Value]:
        # An equation inside a library function has no line of its own, so the call's stands in.
        name, where = equation.primitive.name, source_info_util.summarize(equation.source_info) or call
        if name == "jit" and _CONTINUOUS.get(equation.params["name"]) != len(operands):
            return self.read(equation.params["jaxpr"], operands, where)
        inputs = [each.name for each in operands]
        result = Value(
            self._names.setdefault((name, str(equation.params), *inputs), len(self._names)),
            moves=any(each.moves for each in operands),
            conditioned=any(each.conditioned for each in operands),
            jump=next((each.jump for each in operands if each.jump), None),
        )
        self._recipes[result.name] = (name, inputs)
        result = self.special(equation, operands, result, where) or self._general(equation, operands, result, where)
        return [result._replace(name=(result.name, at)) if at else result for at in range(len(equation.outvars))]

    def _general(self, equation: Any, operands: list[Value], result: Value, where: str) -> Value:
        name = equation.primitive.name
        to_integer = name != "is_finite" and any(var.aval.dtype.kind != "f" for var in equation.outvars)
        steps = name in _STEPS or to_integer or (name in ("cond", "scan", "while") and primitives_in(equation) & _STEPS)
        if steps and (result.moves or result.conditioned) and not result.jump:
            return result._replace(
                jump=where, compares=tuple(x.name for x in operands) if name in _COMPARISONS else None
            )
        if name in _TRANSPARENT:
            return operands[0]
        test = next((each for each in operands if each.compares), None)
        if test and name in ("select_n", "mul"):
            others = [each for each in operands if each is not test]
            names, sides = {each.name for each in others}, set(test.compares or ())
            # Where the two sides are equal, so are the choices: the result only bends.
            if all(self._vanishes(each, sides) for each in names) or (name == "select_n" and names == sides):
                return result._replace(jump=next((each.jump for each in others if each.jump), None))
        return result

    def _vanishes(self, name: Any, sides: set[Any]) -> bool:
        """Whether a value is surely 0 wherever the two `sides` are equal."""
        if name == _ZERO or (name in sides and _ZERO in sides):
            return True
        op, inputs = self._recipes.get(name, ("", []))
        quotients = [x for x in inputs if self._recipes.get(x, ("",))[0] == "div" and set(self._recipes[x][1]) == sides]
        if (op == "sub" and set(inputs) == sides) or (quotients and (op == "log" or (op == "sub" and _ONE in inputs))):
            return True
        if op == "mul":
            return any(self._vanishes(each, sides) for each in inputs)
        needed = inputs[:1] if op == "div" else inputs
        return op in ("add", "sub", "neg", "div", "abs", "sqrt", "square") and all(
            self._vanishes(x, sides) for x in needed
        )


def _constant(value: Array) -> Value:
    if getattr(value, "shape", None) != () or isinstance(value, jax.core.Tracer):
        return unknown()
    return Value(("constant", float(value)))


def primitives_in(equation: Any) -> set[str]:
    """The primitives inside an equation's own jaxprs."""
    inner = [each for jaxpr in jaxprs_in_params(equation.params) for each in jaxpr.eqns]
    return {each.primitive.name for each in inner}.union(*map(primitives_in, inner))
