"""The protocol that every product follows, ours and yours alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from aadmc.core.batch import batch_shape
from aadmc.core.gaussian import Gaussian
from aadmc.core.guarded import root
from aadmc.core.inputs import Inputs, field
from aadmc.core.protocol import Dates, Event, Factors, Now
from aadmc.core.rules import TIME, Schedule, refuse
from aadmc.core.smoothing import smoothing_width
from aadmc.core.types import Array, PyTree, is_traced


class Setting(NamedTuple):
    """What a product may know of the market and the run when it prepares its terms."""

    spot: Array
    rate: PyTree
    vol: Array
    #: The model's `mixing`.
    mixing: Array | None
    paths: Array
    #: Whether the model jumps at the maturity itself. None if it never jumps.
    jumps_at_maturity: Array | None
    #: Turns one of the product's own schedules into `Dates`.
    dates: Callable[[Any], Dates]
    #: No schedule has more dates than this.
    capacity: int
    #: The model's `log_return`, for a control variate.
    log_return: Callable[[Array], Gaussian]
    #: Gives, by step, each asset's carry and the rate's accrual.
    drifts: Callable[[], tuple[Array, Array]]
    #: Gives the contract and its setting before any bump, for what must stand still. That setting has no dates.
    anchor: Callable[[], tuple[Any, "Setting"]]
    #: When to exercise, once that is trained.
    policy: PyTree
    #: By step: whether the model jumps at its end. None if it never jumps.
    jumps: Array | None

    def for_each_asset(self, name: str, values: Array) -> Array:
        """`values`, checked to be one for all assets or one for each."""
        if np.shape(values) not in ((), np.shape(self.spot)):
            raise refuse(
                f"The length of {name}", len(values), f"it must be the model's number of assets, {len(self.spot)}"
            )
        return values

    def log_level(self, level: Array) -> Array:
        """A level of the spot as a log-return. Zero gives one that no path reaches."""
        return jnp.where(level > 0, jnp.log(jnp.where(level > 0, level, 1.0) / self.spot), -1e4)

    def width(self, interval: Array) -> Array:
        """The smoothing width, in log-return, for a condition tested `interval` after the one before."""
        return smoothing_width(self.vol * root(interval), self.paths)


class Product(Inputs, ABC):
    """A contract. A subclass declares its fields, among them `maturity`.

    `prepare` is ordinary JAX, and runs once. The other methods are written for one path, and run for all
    paths at once. They take every number from the terms, never from `self`.
    """

    #: When what is due at maturity is paid. By default, at maturity.
    payment: Array = field(TIME.but(optional=True), default=None, kw_only=True)

    #: Whether the product sees an array with an entry for each asset, rather than one spot. None takes the model's.
    many_assets: ClassVar[bool | None] = False
    #: Whether the paths follow an exercise policy, which must first be trained.
    exercises_early: ClassVar[bool] = False
    #: Whether `now.free` is wanted.
    uses_free_normal: ClassVar[bool] = False
    #: Whether a path's value has no kink, so that second-order Greeks may take a tiny step.
    is_smooth: ClassVar[bool] = False

    if TYPE_CHECKING:

        @property
        def maturity(self) -> Array: ...

    @property
    def payment_time(self) -> Array:
        return self.maturity if self.payment is None else self.payment

    @abstractmethod
    def prepare(self, setting: Setting) -> PyTree:
        """The terms that a path needs."""

    def events(self) -> tuple[Event, ...]:
        """The dates to observe. Each handler maps (terms, state, now) to a new state."""
        return ()

    def factors(self) -> Factors:
        """The draws that the product's continuous events use at each step."""
        return Factors()

    def init(self, terms: PyTree, uniform: Array) -> PyTree:
        """A path's state today. `uniform` is a draw of the path's own."""
        return ()

    @abstractmethod
    def value(self, terms: PyTree, state: PyTree, now: Now) -> Array:
        """The value today of all that a path pays, given its state at maturity."""

    def unsmoothed_value(self, terms: PyTree, state: PyTree, now: Now) -> Array | None:
        """`value` with hard conditions, if smoothing may bias it. A run that shows a bias is redone, narrower."""
        return None

    def is_settled(self, terms: PyTree, state: PyTree) -> Array | None:
        """Whether later steps can no longer change `value` or its derivatives; None if they always can."""
        return None

    def smooths_on_dates(self) -> bool:
        """Whether it is known to smooth a jump on each of its dates."""
        return False

    def conditioned(self) -> "Product | None":
        """The same value with its jumps integrated over `now.free` rather than smoothed, if there is a way."""
        return None

    def conditioning_pays(self, order: int, is_lognormal: bool) -> bool:
        """Whether `conditioned` reaches a given error sooner, for Greeks up to this order."""
        return True

    def controlled(self) -> "Product | None":
        """The same value less a control variate that needs a lognormal model, if there is one."""
        return None

    def grows_with_spot(self) -> bool:
        """Whether the payoff is unbounded, so that rare high spots can carry its value."""
        return False

    def time_to_first_look(self) -> float:
        """The wait for the first date that can put a sharp edge in the value, from plain numbers."""
        waits = [self.maturity]
        for schedule, *_ in self.events():
            if not isinstance(schedule, str):
                waits += (
                    [self.maturity / schedule] if isinstance(schedule, int) else schedule[schedule > 0][:1].tolist()
                )
        return min(waits)

    def steps_per_year(self, model: Any, paths: int) -> Array | None:
        """The fewest steps a year that the product needs, or None if its dates will do."""
        return None

    def relative_steps(self, times: Array) -> Array:
        """The steps a year up to each of its dates, as a multiple of those for the maturity."""
        return 1.0

    def mean_relative_steps(self) -> Array:
        return 1.0

    def with_constants(self, model: Any) -> "tuple[Product, Any]":
        """Itself and the model, with whatever needs no derivative held constant, which saves its cost."""
        return self, model

    def check_derivatives(self, terms: PyTree, spot: Array) -> None:
        """Refuse if pathwise derivatives would be wrong. The arguments hold shapes in place of numbers."""

    def check(self) -> None:
        last = np.max(self.maturity) if batch_shape(self) and not is_traced(self.maturity) else self.maturity
        if self.payment is not None and not is_traced(self.payment, last) and self.payment < last:
            fix = f"it must not be before the maturity, {last:g}"
            raise refuse(f"{type(self).__name__} payment", self.payment, fix)
        for name, rule in self.rules.items():
            times = getattr(self, name)
            if isinstance(rule, Schedule) and isinstance(times, np.ndarray) and not is_traced(self.maturity):
                late = times > last * (1 + 1e-6)
                if late.any():
                    at = int(late.argmax())
                    fix = f"it must not be after the maturity, {last:g}"
                    raise refuse(f"{type(self).__name__} {name}[{at}]", times[at], fix)
