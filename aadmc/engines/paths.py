"""A Monte Carlo valuation: sizes a run, and drives its simulation wave by wave."""

import copy
import functools
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.rules import refuse
from aadmc.core.smoothing import WIDTH_EXPONENT
from aadmc.core.types import Array
from aadmc.engines.narrowing import narrowed, narrowed_in_jit
from aadmc.engines.packing import Packing, ravel
from aadmc.engines.progress import with_progress
from aadmc.engines.risk import Run
from aadmc.engines.simulation import Settings, Signature, Simulation, simulation_for
from aadmc.engines.tails import check_tails
from aadmc.engines.valuation import Valuation
from aadmc.program.sections import section_count, section_sizes
from aadmc.program.timeline import outline, step_density

if TYPE_CHECKING:
    from aadmc.engines.monte_carlo import MonteCarlo

# Starting and finishing a path costs about as much as this many draws.
_DRAWS_A_PATH = 8
_MOST_WAVES = 2**20


class Paths(Valuation):
    """Runs the paths in waves, so that a long run shows progress and stops on Ctrl-C."""

    def __init__(self, engine: "MonteCarlo", packing: Packing, leaves: list[Array], device: Any, staged: bool) -> None:
        super().__init__(packing, leaves)
        self.engine, self.device = engine, device
        self._widths_fixed = False
        self._planned: dict[bool, _Waves] = {}
        self.staged = staged or not isinstance(self.values, np.ndarray)
        product, model = packing.given.structure.unflatten(leaves)
        density = step_density(product, model, engine.paths, engine.steps_per_year)
        self.outline, self.steps = outline(product, model, engine.paths, density)
        #: The number of paths that smoothing is sized for, and the steps a year.
        self.accuracy = ravel([float(engine.paths), 0.0 if density is None else density])
        if isinstance(self.values, np.ndarray):
            check_tails(product, model, engine.paths)

    def price(self) -> Array:
        return self._simulate(self.values, adjoint=False)[1]

    def summary(self) -> Array:
        return self._simulate(self.values, adjoint=True)[1]

    def revalue(self, values: Array, adjoint: bool) -> Array:
        return np.asarray(self._simulate(values, adjoint)[0])[:, : 1 + adjoint * self.packing.padded.size]

    def section_sizes(self, adjoint: bool) -> Array:
        return section_sizes(self.engine.paths, self._waves(adjoint).simulation.signature.sections)

    def difference_step(self) -> float:
        # At a kink the noise goes as 1 / sqrt(step * paths), and the bias as step**2.
        return self.engine.paths**-0.2 / 1.5

    def step_count(self) -> int:
        inputs = self.packing.pack(self.values)
        return int(self._waves(adjoint=True).simulation.slot_data(inputs, inputs, *self.accuracy)[1])

    def with_steps(self, steps_per_year: float) -> "Paths":
        leaves = jax.tree.leaves(self.packing.given.unpack(self.values))
        return Paths(self.engine.replace(steps_per_year=steps_per_year), self.packing, leaves, self.device, self.staged)

    def with_smoothing(self, factor: float) -> "Paths":
        """The same run with every automatic width times `factor`."""
        wider = copy.copy(self)
        wider.accuracy = self._with_widths(factor)
        return wider

    def run(self, adjoint: bool) -> Run:
        return self._waves(adjoint).run

    def _waves(self, adjoint: bool) -> "_Waves":
        if adjoint not in self._planned:
            engine, padded = self.engine, self.packing.padded
            sections = section_count(engine.paths, padded.size)
            simulation = simulation_for(
                Signature(padded, self.outline, engine.dtype, engine.backend, self.device, sections, adjoint)
            )
            plan = _plan_waves(weakref.ref(simulation), engine.paths, engine.seed, self.steps)
            self._planned[adjoint] = _Waves(simulation, *plan)
        return self._planned[adjoint]

    def _simulate(self, values: Array, adjoint: bool) -> tuple[Array, Array]:
        """The sums by section, and the result. The first run at plain numbers fixes the widths for the rest."""

        def run(factor: Array) -> tuple[Array, Array]:
            return self._run_waves(values, adjoint, self._with_widths(factor))

        if self._widths_fixed or not self._waves(adjoint).simulation.checks_smoothing:
            return self._run_waves(values, adjoint, self.accuracy)
        if self.staged:
            return narrowed_in_jit(run, self.section_sizes(adjoint))
        factor, outcome = narrowed(run, self.section_sizes(adjoint))
        self.accuracy, self._widths_fixed = self._with_widths(factor), True
        return outcome

    def _with_widths(self, factor: Array) -> Array:
        return ravel([self.accuracy[0] * factor ** (1 / WIDTH_EXPONENT), self.accuracy[1]])

    def _run_waves(self, values: Array, adjoint: bool, accuracy: Array) -> tuple[Array, Array]:
        simulation, settings, tile, _ = self._waves(adjoint)
        anchor = self.packing.pack(self.values)
        inputs = anchor if values is self.values else self.packing.pack(values)
        if self.staged:

            def wave(last: tuple[Array, Array], numbers: Array) -> tuple[tuple[Array, Array], None]:
                return simulation.wave(jnp.concatenate([inputs, anchor, accuracy, numbers]), last[0], tile), None

            first = jnp.zeros(simulation.shape), None
            if len(settings) == 1:
                return wave(first, settings[0])[0]
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(wave, first, settings[0])[0])
            return jax.lax.scan(wave, blank, settings)[0]
        sums = simulation.nothing
        for turn in with_progress(range(len(settings)), "Simulating"):
            request = np.concatenate([inputs, anchor, accuracy, settings[turn]])
            sums, result = simulation.wave(request, jax.block_until_ready(sums) if turn else sums, tile)
        return sums, result


class _Waves(NamedTuple):
    simulation: Simulation
    #: A row of `Settings` for each wave.
    settings: Array
    tile: int
    run: Run


@functools.lru_cache(maxsize=1024)
def _plan_waves(built: "weakref.ref[Simulation]", paths: int, seed: int, steps: int) -> tuple[Array, int, Run]:
    """The rest of `_Waves`. This cache must not keep a simulation alive."""
    simulation = built()
    assert simulation is not None
    backend, signature = simulation.backend, simulation.signature
    sections = signature.sections

    longest = -(-paths // sections)
    draws = longest * sections * (steps * sum(simulation.program.factors) + _DRAWS_A_PATH)
    waves = -(-draws // backend.draws_per_wave)
    tile = backend.tile(-(-longest // waves))
    length = -(-longest // (tile * waves)) * tile
    if longest > _MOST_WAVES * length:
        raise refuse("MonteCarlo paths", paths, f"at {steps:,} steps a path that would take days here: use fewer")
    done = np.arange(0, longest, length)
    numbers = Settings(seed % 2**32, seed >> 32, paths, done, length)
    run = Run(
        "adjoint", backend.name, signature.device.device_kind, signature.dtype.name, simulation.fallback, paths, seed
    )
    return np.stack(np.broadcast_arrays(*numbers), axis=1).astype(np.float64), tile, run
