"""Bump-and-revalue: which numbers move, how far, and the differences between the revaluations."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from aadmc.core.inputs import Inputs
from aadmc.core.rules import REAL, Number, refuse
from aadmc.core.types import Array
from aadmc.engines.figures import padded_sums
from aadmc.engines.packing import ravel
from aadmc.engines.progress import with_progress
from aadmc.engines.valuation import Valuation, finite


class Bump(NamedTuple):
    """Moves one number up by `up` and down by `down`."""

    position: int
    up: float
    down: float
    #: All the numbers to bump from, if the given ones leave this bump no room.
    centre: Array | None


def named_fields(name: str, node: Any, rule: Number = REAL) -> Iterator[tuple[str, Array, Number]]:
    """Every leaf in order, with its dotted name and the rule of the field that holds it."""
    if isinstance(node, Inputs):
        for field, inner in node.rules.items():
            if field in node.leaf_fields:
                yield from named_fields(
                    f"{name}.{field}", getattr(node, field), inner if isinstance(inner, Number) else REAL
                )
        return
    for path, leaf in jax.tree.leaves_with_path(node, is_leaf=lambda child: isinstance(child, Inputs)):
        inner_name = name + "".join(f".{jax.tree_util.keystr((key,), simple=True)}" for key in path)
        yield from named_fields(inner_name, leaf, rule) if isinstance(leaf, Inputs) else [(inner_name, leaf, rule)]


def _centres(name: str, node: Any, size: float) -> dict[str, Array]:
    """Every `bump_centres` within `node`, by dotted name."""
    if isinstance(node, Inputs):
        found = {f"{name}.{field}": centre for field, centre in node.bump_centres(size).items()}
        children = [(field, getattr(node, field)) for field in node.leaf_fields]
    else:
        found, children = {}, [(str(at), each) for at, each in enumerate(node)] if isinstance(node, tuple) else []
    for key, child in children:
        found |= _centres(f"{name}.{key}", child, size)
    return found


def named_leaves(product: Inputs, model: Inputs) -> list[tuple[str, Array, Number]]:
    return [*named_fields("product", product, REAL), *named_fields("model", model, REAL)]


def plan_bumps(product: Inputs, model: Inputs, size: float, only: Sequence[str] | str | None) -> list[Bump]:
    """A bump for each number whose name is in `only`, or for every number. None crosses a field's bounds."""
    fields = named_leaves(product, model)
    wanted = [only] if isinstance(only, str) else only
    for each in wanted or ():
        if not any(_matches(name, each) for name, _, _ in fields):
            raise refuse("bump inputs", each, f"the inputs are {', '.join(name for name, _, _ in fields)}")
    bumps, start, centres = [], 0, _centres("product", product, size) | _centres("model", model, size)
    inside = ravel([centres.get(name, leaf) for name, leaf, _ in fields])
    for name, leaf, rule in fields:
        values = np.asarray(centres.get(name, leaf), float)
        if wanted is None or any(_matches(name, each) for each in wanted):
            steps = size * np.maximum(np.abs(values), rule.typical)
            if rule.increasing and values.ndim and values.shape[-1] > 1:
                steps = np.minimum(steps, np.diff(values).min() / 16)
            for at, (value, step) in enumerate(zip(values.flat, steps.flat, strict=True)):
                bumps.append(Bump(start + at, *room_to_bump(value, step, rule), inside if name in centres else None))
        start += values.size
    return bumps


def room_to_bump(value: Array, step: Array, rule: Number) -> tuple[Array, Array]:
    """The moves up and down: `step`, or 0 where that would cross a bound."""
    return step * (value + step <= rule.high), step * (value - step >= rule.low)


def _matches(name: str, wanted: str) -> bool:
    return f".{wanted}." in f".{name}."


def bumped_summary(valuation: Valuation, bumps: Sequence[Bump], rounded_to: np.dtype | None) -> Array:
    """Rows of figures and errors. Every path shares the rounding of the coefficients, so that is added apart."""
    values, packing = valuation.values, valuation.packing

    def summary_of(table: Array) -> Array:
        return valuation.summary_of(padded_sums(packing, table), valuation.section_sizes(adjoint=False))

    def revalue(values: Array) -> Array:
        return finite(valuation.revalue(values, adjoint=False))[:, 0]

    means, errors = summary_of(_differences(values, with_progress(bumps, "Bumping"), revalue))
    if rounded_to is not None:
        shared = valuation.section_sizes(adjoint=False)[:, None] * _rounding(values, bumps, means, rounded_to)
        errors = np.hypot(errors, summary_of(shared)[0])
    return np.stack([means, errors])


def _differences(values: Array, bumps: Iterable[Bump], revalue: Callable[[Array], Array]) -> Array:
    """For each section: the price's sum, then its slope in each of `values`, or NaN if that has no bump."""
    base = revalue(values)
    table = np.full((len(base), 1 + len(values)), np.nan)
    table[:, 0] = base
    for bump in bumps:
        direction = np.arange(len(values)) == bump.position
        centre = values if bump.centre is None else bump.centre
        moves = (bump.up, -bump.down)
        up, down = (revalue(centre + step * direction) if step or centre is not values else base for step in moves)
        table[:, 1 + bump.position] = (up - down) / (bump.up + bump.down)
    return table


def _rounding(values: Array, bumps: Iterable[Bump], figures: Array, dtype: np.dtype) -> Array:
    """About how far rounding to `dtype` moves the price, which is taken as not at all, and each slope."""
    size = abs(figures[0]) + np.nansum(np.abs(values * figures[1 : 1 + len(values)]))
    errors = np.zeros(1 + len(values))
    for bump in bumps:
        errors[1 + bump.position] = np.finfo(dtype).eps / 8 * size / (bump.up + bump.down)
    return errors
