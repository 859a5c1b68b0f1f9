"""Merges the dates of a product and a model into one sequence of steps."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from aadmc.core.guarded import ratio
from aadmc.core.padding import Padded, capacity_for
from aadmc.core.protocol import EVERY_STEP, Dates, Grid
from aadmc.core.rules import MAX_DATES, date_count, refuse
from aadmc.core.types import Array, is_traced
from aadmc.models.model import Model
from aadmc.products.product import Product

# Dates of different schedules this close, relative to the maturity, are one date. Float32 must pass.
_SAME_DATE = 1e-6
# A step may be this much longer than asked for, so that a near miss does not double the steps.
_SLACK = 0.15


class Outline(NamedTuple):
    """The structure of a timeline: all that compiled code depends on."""

    #: All steps have one length, so constant market data needs no tables.
    even: bool
    #: Whether gaps between dates may be cut into several steps.
    subdivided: bool
    capacity: int
    #: For each event, the model's first: whether it runs after every step.
    every_step: tuple[bool, ...]


class Timeline(NamedTuple):
    grid: Grid
    steps: Array
    #: For each event: whether it is due after each step.
    due: list[Array]
    #: `grid.times` as shares of the maturity, which no bump moves.
    shares: Array


def _schedules(product: Product, model: Model) -> list[Any]:
    return [event.schedule for event in (*model.events(), *product.events())]


def _is_continuous(product: Product, model: Model) -> bool:
    return any(isinstance(each, str) and each != EVERY_STEP for each in _schedules(product, model))


def is_exact(product: Product, model: Model) -> bool:
    """Whether there is no bias from time steps or from an exercise policy."""
    return not product.exercises_early and model.has_exact_steps(_is_continuous(product, model))


def step_density(product: Product, model: Model, paths: Array, requested: Array | None) -> Array | None:
    """Steps a year: the user's or else the model's own choice, but no fewer than the product needs."""
    density = requested
    if requested and not is_traced(product.maturity) and requested * product.maturity > MAX_DATES:
        raise refuse("MonteCarlo steps_per_year", requested, f"it must give at most {MAX_DATES:,} steps in all")
    if requested is None:
        density = model.steps_per_year(product.maturity, paths, _is_continuous(product, model))
    needed = product.steps_per_year(model, paths)
    if needed is None:
        return density
    return needed if density is None else (jnp if is_traced(needed, density) else np).maximum(needed, density)


def outline(product: Product, model: Model, paths: int, density: Array | None) -> tuple[Outline, int]:
    """The outline for inputs as the user gave them, and about how many steps they take."""
    schedules = _schedules(product, model)
    dated = [schedule for schedule in schedules if not isinstance(schedule, str)]
    counts = list(map(date_count, dated))
    finest = max(counts, default=1)
    even = all(isinstance(schedule, int) and finest % schedule == 0 for schedule in dated)
    steps = finest if even else sum(counts) + 1

    if density is None:
        capacity = capacity_for(steps, 512 if even else 64) if dated else 1
    else:
        steps += _added_steps(density * product.mean_relative_steps(), product.maturity, paths)
        capacity = capacity_for(steps, 512)
    every_step = (isinstance(each, str) or (even and density is None and each == finest) for each in schedules)
    return Outline(even, density is not None, capacity, tuple(every_step)), steps


def _added_steps(density: Array, maturity: Array, paths: int) -> int:
    if not is_traced(density, maturity):
        return min(math.ceil(density * maturity), MAX_DATES)
    # The room must be fixed before the number is known. This covers the built-in models' hardest cases.
    return min(max(1000, 5 * math.isqrt(paths), 0 if is_traced(density) else math.ceil(30 * density)), MAX_DATES)


def timeline(
    shape: Outline, inputs: tuple[Product, Model], anchor: tuple[Product, Model], density: Array | None
) -> Timeline:
    """The steps for padded `inputs`.

    Whatever is a whole number (the order of dates, the steps between them) comes from `anchor`, the
    inputs before any bump, so that a bump moves the dates and leaves each step its draws.
    """
    build = _even if shape.even else _uneven
    return build(shape.capacity, inputs, anchor, density if shape.subdivided else None)


def _steps_across(length: Array, density: Array, room: Array, maturity: Array) -> Array:
    affordable = jnp.minimum(density, room / jnp.maximum(maturity, 1e-12))
    return jnp.maximum(jnp.ceil(length * affordable - _SLACK), 1).astype(np.int32)


def _count(schedule: Padded) -> Array:
    return schedule.count.astype(np.int32)


def _even(capacity: int, inputs: Any, anchor: Any, density: Array | None) -> Timeline:
    maturity, schedules = inputs[0].maturity, _schedules(*inputs)
    steps = jnp.max(jnp.stack([np.int32(1), *(_count(each) for each in schedules if isinstance(each, Padded))]))
    if density is not None:
        horizon = anchor[0].maturity
        steps *= _steps_across(horizon / steps, density, capacity - steps, horizon)

    def dates(schedule: Any) -> Dates:
        count = steps if isinstance(schedule, str) else _count(schedule)
        return Dates(None if capacity == 1 else count, maturity / count, None)

    numbers = jnp.arange(capacity + 1, dtype=np.int32)
    dt = maturity / steps
    due = [numbers[1:] % (steps // dates(schedule).count) == 0 for schedule in schedules]
    return Timeline(
        Grid(jnp.minimum(numbers, steps) * dt, dt[None], dates), steps, due, jnp.minimum(numbers / steps, 1)
    )


def _candidates(capacity: int, inputs: Any, anchor: Any) -> list[Padded]:
    """Every schedule's times, and last the maturity."""
    product, model = inputs
    maturity, lists = product.maturity, []
    events = zip((*model.events(), *product.events()), _schedules(*anchor), strict=True)
    for number, (event, anchored) in enumerate(events):
        schedule = event.schedule
        if isinstance(schedule, str):
            continue
        times = schedule if isinstance(schedule, Padded) else Padded(schedule, len(schedule))
        if times.values is None:
            times = times._replace(values=jnp.arange(1, capacity + 1) * (maturity / times.count))
        elif event.in_shares:
            times = times._replace(values=times.values * maturity)
        elif event.handler is None and number < len(model.events()):
            # Times that only shape the steps stretch with the maturity, which keeps its derivative quiet.
            fixed = anchored.values if isinstance(anchored, Padded) else anchored
            times = times._replace(values=ratio(fixed, anchor[0].maturity, 1.0) * maturity)
        lists.append(times)
    return [*lists, Padded(maturity[None], 1)]


def _uneven(capacity: int, inputs: Any, anchor: Any, density: Array | None) -> Timeline:
    maturity, horizon = inputs[0].maturity, anchor[0].maturity
    lists, anchored = (_candidates(capacity, each, anchor) for each in (inputs, anchor))
    sizes = [each.live.size for each in lists]
    owner = np.repeat(np.arange(len(lists)), sizes)
    times, keys = (jnp.concatenate([each.values for each in side]) for side in (lists, anchored))  # type: ignore[misc]
    live = jnp.concatenate([each.live for each in anchored]) & (keys >= 0) & (keys <= horizon * (1 + _SAME_DATE))

    # Today does not move: a step of no length has no pathwise derivative in its length.
    times = jnp.where((keys == 0) & (horizon > 0), 0.0, jnp.where(keys > horizon, maturity, times))
    keys = jnp.where(live, jnp.minimum(keys, horizon), jnp.inf)
    order = jnp.argsort(keys, stable=True)
    apart = jnp.diff(keys[order], prepend=-jnp.inf) > horizon * _SAME_DATE
    # Two dates of one schedule never share a step, even with another schedule's date between them.
    cluster = jnp.zeros(len(keys), np.int32).at[order].set(jnp.cumsum(apart, dtype=np.int32))
    repeats = (jnp.diff(cluster, prepend=0) == 0) & (np.diff(owner, prepend=-1) == 0) & jnp.roll(live, 1)
    opens = live[order] & (apart | repeats[order])
    sorted_interval = jnp.cumsum(opens, dtype=np.int32) - 1
    interval = jnp.where(live, jnp.zeros_like(sorted_interval).at[order].set(sorted_interval), capacity)
    intervals = sorted_interval[-1] + 1

    slots = jnp.arange(capacity, dtype=np.int32)
    # Dates that coincide move with the last of them in the list: the maturity first, then the product's.
    leader = jnp.zeros_like(slots).at[interval].max(jnp.arange(len(interval), dtype=np.int32))
    ends, anchored_ends = (
        jnp.concatenate([np.zeros(1), jnp.where(slots < intervals - 1, values[leader], last)])
        for values, last in ((times, maturity), (keys, horizon))
    )
    if density is None:
        steps, last_step, step_ends, dt = intervals, slots, ends, jnp.diff(ends)
    else:
        lengths = jnp.diff(anchored_ends) * anchor[0].relative_steps(anchored_ends[1:])
        splits = _steps_across(lengths, density, capacity - intervals, lengths.sum())
        splits = jnp.where(slots < intervals, splits, 0)
        steps, last_step, step_ends, dt = _subdivide(ends, splits)
        anchored_ends = _subdivide(anchored_ends, splits)[2]

    dated = [each for each in _schedules(*inputs) if not isinstance(each, str)]
    intervals_of = dict(zip(map(id, dated), jnp.split(interval, np.cumsum(sizes)[:-1]), strict=False))

    def dates(schedule: Any) -> Dates:
        if isinstance(schedule, str):
            return Dates(steps, None, step_ends)
        own = intervals_of[id(schedule)]
        count = (own < capacity).sum(dtype=np.int32)
        # Dates in the past come first, and are not on the timeline.
        live = jnp.argmax(own < capacity) + jnp.minimum(jnp.arange(len(own)), jnp.maximum(count - 1, 0))
        return Dates(count, None, jnp.concatenate([np.zeros(1), ends.at[own[live] + 1].get(mode="clip")]))

    def due(schedule: Any) -> Array:
        if isinstance(schedule, str):
            return slots >= 0
        at = last_step.at[intervals_of[id(schedule)]].get(mode="fill", fill_value=capacity)
        return jnp.zeros(capacity, bool).at[at].set(True)

    shares = ratio(anchored_ends, horizon, jnp.minimum(jnp.arange(capacity + 1) / steps, 1))
    return Timeline(Grid(step_ends, dt, dates), steps, [due(each) for each in _schedules(*inputs)], shares)


def _subdivide(ends: Array, splits: Array) -> tuple[Array, Array, Array, Array]:
    """Cut each interval into equal steps: their count, each interval's last, their ends and lengths."""
    capacity = len(splits)
    following = jnp.cumsum(splits, dtype=np.int32)
    steps = following[-1]
    lengths = jnp.diff(ends) / jnp.maximum(splits, 1)
    # A running sum of changes repeats each length. Indexing would too, but a GPU adds the adjoints of
    # a repeated index atomically, in an order that differs from run to run.
    first_step = jnp.where(splits > 0, following - splits, capacity)
    changes = jnp.zeros(capacity).at[first_step].add(jnp.diff(lengths, prepend=0.0))
    dt = jnp.where(jnp.arange(capacity) < steps, jnp.cumsum(changes), 0.0)
    return steps, following - 1, jnp.concatenate([np.zeros(1), jnp.cumsum(dt)]), dt
