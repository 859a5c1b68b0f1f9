"""Reads a payoff's functions for jumps that pathwise derivatives would miss, and for misused conditions."""

import math
from typing import Any, NamedTuple

import jax

from aadmc.core.jumps import Reader, Value, primitives_in, unknown
from aadmc.core.protocol import Now
from aadmc.core.rules import InputError
from aadmc.core.types import PyTree
from aadmc.products.payoff.conditions import condition
from aadmc.products.payoff.widths import Functions


class Audit(NamedTuple):
    #: For `on_date` and for `at_maturity`: whether each condition depends on the path.
    on_path: tuple[list[bool], list[bool]]
    #: For each leaf of the state: whether a condition feeds it.
    conditioned: list[bool]
    #: The length of the shortest array that `now.index` picks from.
    most_dates: float
    #: Why Greeks would be wrong, if they would.
    refusal: str | None


def audit(functions: Functions, terms: PyTree, state: PyTree, now: Now) -> Audit:
    """Follow the functions from date to date. Raises `InputError` for what would spoil the price too."""
    reader, on_path = _PayoffReader(), (_Conditions(), _Conditions())
    known_terms, known_state = ([unknown() for _ in jax.tree.leaves(tree)] for tree in (terms, state))

    def read(function: Any, conditions: "_Conditions", seen: list[Value]) -> tuple[list[Value], PyTree]:
        try:
            jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(terms, state, now)
        except jax.errors.TracerBoolConversionError as error:
            raise InputError(
                "A Payoff cannot use Python's `if`, `and` or `or` on a path: use am.above or am.below"
            ) from error
        reader.start(conditions, index=seen[-1])
        return reader.read(jaxpr, [*known_terms, *known_state, *seen]), shapes

    cash = []
    # Each date can carry a jump one leaf further through the state.
    for _ in range(min(len(known_state), 8) + 1):
        seen = [unknown(moves=True), *(unknown() for _ in jax.tree.leaves(now)[1:])]
        (*known_state, paid), (state, _) = read(functions.on_date, on_path[0], seen)
        cash.append(paid)
    cash += read(functions.at_maturity, on_path[1], seen)[0]
    reader.settling = True
    settled = read(functions.settled, _Conditions(), seen)[0]

    refusal = None
    if where := next((each.jump for each in cash if each.jump), None):
        refusal = (
            f"The hard comparison or rounding at {where} can make this Payoff jump, and Greeks would miss the "
            "jump. Multiply by am.above(x, level) or am.below(x, level), or use jnp.maximum, jnp.minimum or "
            "jnp.clip where the payoff only bends. `price` and `bump` work as it is"
        )
    elif (where := next((each.jump for each in settled if each.jump), None)) and any(map(any, on_path)):
        refusal = (
            f"The test in `settled` at {where} would stop paths inside a smoothed condition's band, and bias the "
            "Greeks. Test that a weight is exactly 0 or 1, as in am.above(low, barrier) == 0"
        )
    return Audit(on_path, [each.conditioned for each in known_state], reader.most_dates, refusal)


class _Conditions(list[bool]):
    """Whether each of one function's conditions has depended on the path, on any date so far."""

    def note(self, number: int, moves: bool) -> None:
        self.extend([False] * (number + 1 - len(self)))
        self[number] |= moves


class _PayoffReader(Reader):
    settling = False
    most_dates = math.inf

    def start(self, conditions: _Conditions, index: Value) -> None:
        self._conditions, self._count, self._index = conditions, 0, index

    def special(self, equation: Any, operands: list[Value], result: Value, where: str) -> Value | None:
        name = equation.primitive.name
        if equation.primitive is condition:
            return self._condition(result, where)
        if condition.name in primitives_in(equation):
            raise InputError(f"`above` or `below` is inside {name} at {where}: use a weight or a Python loop instead")
        if self.settling and name in ("eq", "ne") and result.conditioned and not result.jump:
            return result._replace(moves=False, conditioned=False)
        as_flag = name == "ne" or (name == "convert_element_type" and equation.outvars[0].aval.dtype == bool)
        if as_flag and operands[0].conditioned and not (operands[0].moves or operands[0].jump):
            raise InputError(
                f"A weight from `above` or `below` is used as True or False at {where}. Write w * a + (1 - w) * b to "
                "choose between a and b, a product for `and`, and 1 - w for `not`"
            )
        # JAX's indexing passes an index through a selection, in case it is negative.
        if name == "select_n" and len(operands) == 3 and operands[1] is self._index and not result.moves:
            return self._index
        if name == "dynamic_slice":
            lengths = zip(equation.invars[0].aval.shape, operands[1:], strict=True)
            self.most_dates = min([self.most_dates, *(length for length, start in lengths if start is self._index)])
        return None

    def _condition(self, operand: Value, where: str) -> Value:
        self._conditions.note(self._count, operand.moves)
        self._count += 1
        if operand.conditioned and not operand.moves:
            raise InputError(
                f"The condition at {where} tests a count of other conditions, which has no width of its own. Put the "
                "level half way between two counts, and pass width=0.5"
            )
        return Value(operand.name, conditioned=operand.moves, jump=operand.jump)
