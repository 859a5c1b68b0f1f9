"""A Monte Carlo valuation: sizes a run, and drives its simulation wave by wave."""

import copy
import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.smoothing import WIDTH_EXPONENT
from aadmc.core.types import Array
from aadmc.engines.estimators import (
    choose_estimator,
    gain_for_smoothing,
    gain_for_steps,
    points_a_scramble,
    rounding_of,
)
from aadmc.engines.narrowing import narrowed, narrowed_in_jit
from aadmc.engines.packing import Packing, ravel
from aadmc.engines.progress import with_progress
from aadmc.engines.regression.sizing import syllabus_for
from aadmc.engines.regression.training import training_for
from aadmc.engines.risk import Run
from aadmc.engines.simulation import Signature, Simulation, simulation_for
from aadmc.engines.tails import check_tails
from aadmc.engines.valuation import Valuation
from aadmc.products.exercise.following import Policy
from aadmc.program.path_data import Accuracy
from aadmc.program.sections import POLICIES, section_count, section_sizes
from aadmc.program.timeline import is_exact, outline, step_density

if TYPE_CHECKING:
    from aadmc.engines.monte_carlo import MonteCarlo

# A step that fewer paths could cross would leave a kink out of the error bar.
_FEWEST_IN_A_STEP = 100


class Paths(Valuation):
    """Runs the paths in waves, so that a long run shows progress and stops on Ctrl-C."""

    def __init__(self, engine: "MonteCarlo", packing: Packing, leaves: list[Array], device: Any, staged: bool) -> None:
        super().__init__(packing, leaves)
        self.engine, self.device = engine, device
        self._widths_fixed, self._with_errors = False, True
        self._simulations: dict[bool, Simulation] = {}
        self.staged = staged or not isinstance(self.values, np.ndarray)
        contract, model = packing.given.structure.unflatten(leaves)
        self.estimator = choose_estimator(engine, contract, model, is_exact(contract, model))
        self._is_smooth = self.estimator.variant_of(contract).is_smooth and model.is_lognormal()
        self.rounding = rounding_of(self.estimator, engine.dtype)
        worth = int(engine.paths * gain_for_steps(self.estimator, model))
        density = step_density(contract, model, worth, engine.steps_per_year)
        self.outline, self.steps = outline(contract, model, worth, density)
        self.accuracy = Accuracy(
            engine.paths * gain_for_smoothing(self.estimator, contract, model, engine.paths),
            0.0 if density is None else density,
            points_a_scramble(self.estimator.sampler, engine.paths),
        )
        self.syllabus = None
        if contract.exercises_early:
            self.syllabus = syllabus_for(packing.padded, self.outline, contract, model, worth, device)
        if isinstance(self.values, np.ndarray):
            check_tails(contract, model, engine.paths)

    def price(self) -> Array:
        return self._simulate(self.values, adjoint=False)[1]

    def summary(self) -> Array:
        return self._simulate(self.values, adjoint=True)[1]

    def derivatives(self, order: int) -> Array:
        # Only inside a caller's jit. Outside, sharing the compiled code of `greeks` saves more.
        self._with_errors = False
        return super().derivatives(order)

    def revalue(self, values: Array, adjoint: bool) -> Array:
        return np.asarray(self._simulate(values, adjoint)[0])[:, : 1 + adjoint * self.packing.padded.size]

    def section_sizes(self, adjoint: bool) -> Array:
        return section_sizes(self.engine.paths, self.simulation(adjoint).signature.sections)

    def revalue_half(self, values: Array, half: int, moves_spot: bool) -> Array:
        # Where to exercise does not depend on the spot. A second derivative in anything else sees the boundary move.
        run = self if moves_spot or not self.syllabus else self._with_policy(self._trained_at(values))
        return np.asarray(run._simulate(values, True, half)[0])[:, : 1 + self.packing.padded.size]

    def _with_policy(self, policy: Policy | None) -> "Paths":
        changed = copy.copy(self)
        changed._policy = policy
        return changed

    def difference_steps(self) -> tuple[float, float]:
        least = float(np.finfo(self.engine.dtype).eps) ** (1 / 3)
        if self._is_smooth:
            return least, least
        # At a kink the noise goes as 1 / sqrt(step * paths), or at best 1 / (step * points), and the bias as step**2.
        step = self.engine.paths**-0.2 / 1.5
        if self.estimator.sampler.bits:
            step = min(step / 1.2, (0.15 / self.accuracy.points) ** (1 / 3))
        return step, max(least, _FEWEST_IN_A_STEP / self.engine.paths)

    def step_count(self) -> int:
        inputs = self.packing.pack(self.values)
        return int(self.simulation(adjoint=True).slot_data(inputs, inputs, self.accuracy, self._policy)[1])

    def with_steps(self, steps_per_year: float) -> "Paths":
        leaves = jax.tree.leaves(self.packing.given.unpack(self.values))
        return Paths(self.engine.replace(steps_per_year=steps_per_year), self.packing, leaves, self.device, self.staged)

    def with_smoothing(self, factor: float) -> "Paths":
        """The same run with every automatic width times `factor`."""
        wider = copy.copy(self)
        wider.accuracy = self._with_widths(factor)
        return wider

    def run(self, adjoint: bool) -> Run:
        engine, simulation, (sampler, *reductions) = self.engine, self.simulation(adjoint), self.estimator
        where = simulation.backend.name, self.device.device_kind, engine.dtype.name, simulation.fallback
        return Run("adjoint", *where, engine.paths, engine.seed, sampler.name, *reductions)

    def simulation(self, adjoint: bool) -> Simulation:
        if adjoint not in self._simulations:
            engine, padded = self.engine, self.packing.padded
            sections = POLICIES if self.syllabus else section_count(engine.paths, padded.size, self.estimator.sampler)
            where = engine.dtype, engine.backend, self.device
            signature = Signature(padded, self.estimator, self.outline, *where, sections, adjoint, self.syllabus)
            self._simulations[adjoint] = simulation_for(signature)
        return self._simulations[adjoint]

    def training_request(self, values: Array) -> Array:
        return ravel([self.packing.pack(values), *self.accuracy, *map(float, divmod(self.engine.seed, 2**32))])

    def _trained_at(self, values: Array) -> Policy | None:
        if self.syllabus is None:
            return None
        training = training_for(self.syllabus)
        return training.policy(self.training_request(values), 0.0 if self.staged else training.place)

    @functools.cached_property
    def _policy(self) -> Policy | None:
        return self._trained_at(self.values)

    def _simulate(self, values: Array, adjoint: bool, half: int | None = None) -> tuple[Array, Array]:
        """The sums by section, and the result. The first run at plain numbers fixes the widths for the rest."""

        def run(factor: Array) -> tuple[Array, Array]:
            return self._run_waves(values, adjoint, self._with_widths(factor), half)

        if self._widths_fixed or not self.simulation(adjoint).checks_smoothing:
            return self._run_waves(values, adjoint, self.accuracy, half)
        sizes = self.section_sizes(adjoint)
        if self.staged:
            return narrowed_in_jit(run, sizes)
        factor, outcome = narrowed(run, sizes if half is None else np.minimum(sizes, -(-sizes.max() // 2)))
        self.accuracy, self._widths_fixed = self._with_widths(factor), True
        return outcome

    def _with_widths(self, factor: Array) -> Accuracy:
        return self.accuracy._replace(paths=self.accuracy.paths * factor ** (1 / WIDTH_EXPONENT))

    def _run_waves(self, values: Array, adjoint: bool, sized: Accuracy, half: int | None) -> tuple[Array, Array]:
        simulation, accuracy = self.simulation(adjoint), ravel(list(sized))
        settings, tile = simulation.plan(self.engine.paths, self.engine.seed, self.steps, half)
        anchor, policy = self.packing.pack(self.values), self._policy
        inputs = anchor if values is self.values else self.packing.pack(values)
        if self.staged:

            def wave(last: tuple[Array, Array], numbers: Array) -> tuple[tuple[Array, Array], None]:
                return simulation.wave(
                    jnp.concatenate([inputs, anchor, accuracy, numbers]), last[0], tile, policy, self._with_errors
                ), None

            first = jnp.zeros(simulation.shape), None
            if len(settings) == 1:
                return wave(first, settings[0])[0]
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(wave, first, settings[0])[0])
            return jax.lax.scan(wave, blank, settings)[0]
        sums = simulation.nothing
        for turn in with_progress(range(len(settings)), "Simulating"):
            request = np.concatenate([inputs, anchor, accuracy, settings[turn]])
            sums, result = simulation.wave(request, jax.block_until_ready(sums) if turn else sums, tile, policy, True)
        return sums, result
