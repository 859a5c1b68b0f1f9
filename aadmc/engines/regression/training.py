"""One compiled training: from inputs to a policy for each section.

Each section has training paths and a policy of its own, so the spread between sections holds the noise of the fit.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.protocol import Noise
from aadmc.core.types import Array
from aadmc.engines.packing import Form
from aadmc.engines.platform import jit_quickly
from aadmc.engines.preparation import Preparation
from aadmc.engines.regression.fit import Basis, Fit, fit_backwards
from aadmc.engines.regression.walk import Walk
from aadmc.products.exercise.following import Policy
from aadmc.products.exercise.recording import Recording
from aadmc.program.path_data import Accuracy, PathData
from aadmc.program.path_functions import PathFunctions
from aadmc.program.sections import POLICIES
from aadmc.program.timeline import Outline
from aadmc.random.draws import golden_uniform
from aadmc.random.samplers import Sampler

# The most numbers of history to hold at once. A CPU's are meant to stay in its caches.
_HELD_BY_A_CPU, _HELD_BY_A_GPU = 2**22, 2**29
# Waiting is given up today only if that is clear by this many standard errors.
_CLEAR = 2.0


class Syllabus(NamedTuple):
    """All that a training is compiled for."""

    padded: Form
    outline: Outline
    #: The paths for each policy, and room for today and every exercise date.
    paths: int
    room: int
    device: Any


class _Recorded(PathFunctions):
    #: Of the policy's variables. Tracing `finish` finds them.
    weights: tuple[float, ...]

    def start(self, data: PathData, words: list[Array], noise: Noise, step: Array) -> Any:
        """Odd paths start elsewhere, or an option out of the money would train on the few that reach its boundary."""
        assert isinstance(self.product, Recording)
        state, uniform = super().start(data, words, noise, step), golden_uniform(words[0], words[1], data.spot.dtype)
        displacement = jnp.where(words[0] % 2 == 1, self.product.displacement(data.terms, uniform), 0.0)
        state = state._replace(model=self.model.displaced(state.model, displacement))
        now, factors = self.at_maturity(data, state), self.model.factors().normals
        return state._replace(product=self.product.begin(data.terms, now, factors))

    def finish(self, data: PathData, state: Any, noise: Noise, step: Array) -> list[Array]:
        assert isinstance(self.product, Recording)
        now = self.at_maturity(data, state)
        self.weights = self.product.weights(data.terms, now)
        return jax.tree.leaves(self.product.records(data.terms, state.product, now))


class Training:
    """`fits(request)` gives each policy's regressions. Build and call this in JAX's 64-bit mode."""

    def __init__(self, syllabus: Syllabus) -> None:
        self.syllabus = syllabus
        self._preparation = Preparation(syllabus.padded, syllabus.outline, Recording, Sampler(), np.dtype(np.float32))
        self._program, functions = self._preparation.assemble(adjoint=False, functions=_Recorded)
        self.basis = Basis.for_paths(functions.weights, syllabus.paths)
        self.is_american = self._preparation.contract.is_american
        self.fits = jit_quickly(self._fits)
        self._policy_of = jax.jit(self.basis.policy)

    @functools.cached_property
    def place(self) -> Array:
        """An argument that puts the work on its device."""
        return jax.device_put(np.zeros(()), self.syllabus.device)

    @functools.cached_property
    def shapes(self) -> Policy:
        variables = len(self.basis.weights)
        sizes = variables, variables, self.basis.size
        return Policy(*(jax.ShapeDtypeStruct((POLICIES, self.syllabus.room, size), np.float32) for size in sizes))

    def policy(self, request: Array, place: Array) -> Policy:
        return self._policy_of(self.fits(request, place))

    def walk(self, request: Array) -> tuple[Walk, Array]:
        """The paths' program and their key, for the inputs, the `Accuracy` and the seed's two halves end to end."""
        values, numbers = request[: self.syllabus.padded.size], list(request[self.syllabus.padded.size :])
        data, steps = self._preparation.path_data(values, values, Accuracy(*numbers[:-2]), None)
        dates = jnp.where(data.due[-1].table, data.position[-1].table + 1, 0)
        dates = jnp.where(jnp.arange(len(dates)) < steps, dates, 0)
        key = jax.random.wrap_key_data(jnp.stack(numbers[-2:]).astype(np.uint32), impl="threefry2x32")
        return Walk(self._program, self._preparation.slots_of(self._program, data), steps, dates), key

    def _fits(self, request: Array, place: Array) -> Fit:
        (walk, key), (*_, paths, room, device) = self.walk(request + place), self.syllabus

        def train(key: Array) -> tuple[Fit, Array, Array]:
            history, final = walk.history(paths, room, key)
            fits, excess = fit_backwards(self.basis, history, final, walk.dates.max())
            return fits, excess[::2].mean(), history.value[0, 0]

        on_cpu = device.platform == "cpu"
        # A CPU touches only the rows that dates fill, which are seldom more than this.
        held = paths * (min(room, 128) if on_cpu else room) * 3 * len(self.basis.weights)
        fitting = max((_HELD_BY_A_CPU if on_cpu else _HELD_BY_A_GPU) // held, 1)
        together = min(2 ** int(math.log2(fitting)), POLICIES)
        with jax.default_matmul_precision("highest"):
            fits, premiums, today = lax.map(train, jax.random.split(key, POLICIES), batch_size=together)
        # All policies see the same state today, and together they judge it best.
        clear = (today[0] > 0) & (premiums.mean() + _CLEAR * premiums.std() / np.sqrt(POLICIES - 1) <= 0)
        # A fit that failed must fail the price too, rather than never exercise.
        decision = jnp.where(jnp.isfinite(fits.coefficients).all(), jnp.where(clear, -1, 1), jnp.nan)
        return fits._replace(coefficients=fits.coefficients.at[:, 0, 0, 0].set(decision.astype(np.float32)))


training_for = functools.lru_cache(maxsize=8)(Training)
