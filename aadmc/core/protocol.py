"""What the engine hands to models and products while it walks a path."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from aadmc.core.gaussian import Gaussian
from aadmc.core.guarded import ratio, root
from aadmc.core.types import Array, PyTree

#: As a schedule, like "continuous", but with no promise to watch between the steps.
EVERY_STEP = "every step"


class Factors(NamedTuple):
    """How many draws of each kind one step uses."""

    normals: int = 0
    uniforms: int = 0


class Noise(NamedTuple):
    """One path's draws for one step: standard normals, and uniforms strictly between 0 and 1."""

    normals: Array
    uniforms: Array


class Event(NamedTuple):
    """Runs `handler` on each date of `schedule`, or after every step if that is "continuous".

    A model's event with no handler only makes steps end on its dates.
    """

    schedule: Any
    handler: Callable[..., PyTree] | None
    #: Whether a product's handler runs before its others on the same date.
    first: bool = False
    #: Whether a handler of every step waits for the model's jumps, as one of dates does.
    after_jumps: bool = False
    #: Whether the times are shares of the maturity.
    in_shares: bool = False


class Dates(NamedTuple):
    """A schedule as a path sees it. Date 0 is today, and dates 1 to `count` are the schedule's."""

    #: None if there is known to be exactly one date, which lets a compiler fold much away.
    live: Array | None
    #: The gap between evenly spaced dates, or None.
    spacing: Array | None
    #: Today and then each date, padded with the last; None if the dates are evenly spaced.
    table: Array | None

    @property
    def count(self) -> Array:
        return 1 if self.live is None else self.live

    def time(self, number: Array) -> Array:
        """The time of a date, or of the last one if `number` is past it."""
        number = jnp.minimum(number, self.count)
        return number * self.spacing if self.table is None else self.table[number]

    def starts_today(self) -> Array:
        return self.time(1) <= 0

    def ends_at(self, maturity: Array) -> Array:
        return (self.count > 0) & (self.time(self.count) >= maturity * (1 - 1e-6))

    def interval(self) -> Array:
        """The typical gap between dates, but no longer than the wait for the first."""
        if self.table is None:
            return self.spacing
        gaps = jnp.diff(self.table)
        mean_log = ratio(jnp.log(jnp.where(gaps > 0, gaps, 1.0)).sum(), (gaps > 0).sum())
        typical = jnp.where(self.table[-1] > 0, jnp.exp(mean_log), 0.0)
        first = jnp.where(gaps[0] > 0, gaps[0], gaps[1])
        return jnp.where(first < typical, first, typical)


class Grid(NamedTuple):
    """The time steps that a model prepares its coefficients for. Padding steps have length 0."""

    #: Today and the end of each step.
    times: Array
    #: Each step's length, or an array of one length if all are equal.
    dt: Array
    #: Turns one of the model's own schedules into `Dates`.
    dates: Callable[[Any], Dates]

    @property
    def root_dt(self) -> Array:
        return root(self.dt)


class PerStep(NamedTuple):
    """Marks a coefficient whose first axis is the step. `step` receives only the current entry.

    A first axis of length 1 means the same entry at every step, and costs no table.
    """

    table: Array


class OftenZero(NamedTuple):
    """Marks a number that is often exactly 0. A fused kernel then has a second version, simplified for that."""

    value: Array


class Move(NamedTuple):
    """What a model's step returns."""

    state: PyTree
    #: The variance of each log-return over the step, for continuous monitoring.
    variance: Array
    #: The log of the probability of any discrete choice in the step, if the model has `has_likelihood`.
    log_likelihood: Array = None
    #: If the model `has_free_normal`: that normal, and by how much it moved each log-return for each unit.
    free: tuple[Array, Array] | None = None


class Now(NamedTuple):
    """What a product sees of one path on one date."""

    #: log(spot now / spot today): a number, or one for each asset.
    log_return: Array
    initial_spot: Array
    time: Array
    #: The value today of one unit paid now or, at maturity, on the payment date.
    discount: Array
    #: This date's position in its schedule, from 0.
    index: Array = None
    #: The model's `hidden` state, and the number of the path's section.
    hidden: Array = None
    section: Array = None
    #: For a continuous event only: the step's starting log-return and variance, the model's draws and the product's.
    previous: Array = None
    variance: Array = None
    normals: Array = None
    noise: Noise | None = None
    #: If the product `uses_free_normal`: the log-return, given all but the free normals since its last date.
    free: Gaussian | None = None

    @property
    def spot(self) -> Array:
        return self.initial_spot * jnp.exp(self.log_return)

    @property
    def log_spot(self) -> Array:
        """Cheaper than `spot`, since models work in logs."""
        return jnp.log(self.initial_spot) + self.log_return
