"""The protocol that every model follows, ours and yours alike."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.gaussian import Gaussian
from aadmc.core.inputs import Inputs
from aadmc.core.protocol import Event, Factors, Grid, Move, Noise
from aadmc.core.types import Array, PyTree
from aadmc.market.curves import accrual, parallel


class Model(Inputs, ABC):
    """How spots move. A subclass declares its fields, among them `spot` and `rate`.

    `prepare` is ordinary JAX, and runs once. `init`, `step` and `observe` are written for one path, and
    run for all paths at once. They take every number from the coefficients, never from `self`.
    """

    #: Whether `step` makes a discrete choice, and returns its log-likelihood so that Greeks account for it.
    has_likelihood: ClassVar[bool] = False
    #: Whether `step` is known to be continuous although it compares or rounds. Otherwise Greeks are refused.
    is_continuous: ClassVar[bool] = False

    #: If steps have a bias: the most plain paths that one of a short Sobol sequence is worth. Steps are sized for that.
    sobol_gain: ClassVar[float] = 64.0

    if TYPE_CHECKING:

        @property
        def spot(self) -> Array: ...
        @property
        def rate(self) -> Array: ...

    @abstractmethod
    def factors(self) -> Factors:
        """The draws that one step uses."""

    @abstractmethod
    def typical_vol(self, horizon: Array) -> Array:
        """Roughly the volatility of each asset up to `horizon`. It sizes the smoothing of payoffs."""

    @abstractmethod
    def prepare(self, grid: Grid) -> PyTree:
        """The coefficients that a path needs, with those that vary by step wrapped in `PerStep`."""

    @abstractmethod
    def init(self, coefficients: PyTree) -> PyTree:
        """A path's state today."""

    @abstractmethod
    def step(self, coefficients: PyTree, state: PyTree, noise: Noise) -> Move:
        """Move a path on by one step."""

    @abstractmethod
    def observe(self, coefficients: PyTree, state: PyTree) -> Array:
        """log(spot now / spot today), in the shape of `spot`."""

    @abstractmethod
    def steps_per_year(self, maturity: Array, paths: Array, continuous: bool) -> Array | None:
        """How finely to step for no visible bias, or None if a step of any length is exact.

        `continuous` says whether the product monitors continuously. Any number here may be a tracer.
        """

    def has_exact_steps(self, continuous: bool) -> bool:
        """Whether `steps_per_year` is None. Override it where that is slow to find out."""
        return self.steps_per_year(1.0, 1, continuous) is None

    def mixing(self) -> Array | None:
        """A matrix that turns independent normals into ones correlated as the assets are. None for no correlation."""
        return None

    def carry(self, grid: Grid) -> Array:
        """The log of each asset's expected growth over each step, before any jump. Early exercise needs it."""
        return accrual(self.rate, grid) - accrual(getattr(self, "dividend_yield", 0.0), grid)

    def hidden(self, state: PyTree) -> Array:
        """The numbers beyond the spots on which the decision to exercise may depend."""
        numbers = jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(state)]).astype(float)
        return numbers if len(numbers) > np.size(self.spot) else numbers[:0]

    def displaced(self, state: PyTree, log_return: Array) -> PyTree:
        """Today's state with the spots moved, if that can be. It spreads the paths that train a policy."""
        return state

    def has_free_normal(self) -> bool:
        """Whether `Move.free` is given: a normal that shifts every later log-return alike, and moves nothing else."""
        return False

    def is_lognormal(self) -> bool:
        """Whether there is one asset, and `log_return` is known."""
        return False

    def log_return(self, time: Array) -> Gaussian:
        """The mean and deviation of the log-return at each time. Its increments are independent."""
        raise NotImplementedError

    def tail_variance(self, horizon: float) -> float:
        """The largest variance of an asset's log-return, from plain numbers. It decides if a run is too short."""
        return np.max(self.typical_vol(horizon)) ** 2 * horizon

    def events(self) -> tuple[Event, ...]:
        """Jumps on known dates. Each handler maps (coefficients, state, date index) to a new state."""
        return ()

    def headline(self, gradient: "Model") -> dict[str, Array]:
        """The Greeks that a report leads with, as linear functions of the gradient in this model."""
        return {"delta": gradient.spot, "rho": parallel(gradient.rate)}
