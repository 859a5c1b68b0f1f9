"""The Monte Carlo engine."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.rules import Choice, Number, refuse, whole_number
from aadmc.core.types import Array
from aadmc.engines.engine import Engine, Valuation
from aadmc.engines.packing import Packing, ravel
from aadmc.engines.platform import checked_device, checked_dtype, default_device
from aadmc.engines.progress import with_progress
from aadmc.engines.risk import Risk, Run
from aadmc.engines.simulation import Settings, Signature, Simulation, simulation_for
from aadmc.models.model import Model
from aadmc.products.product import Product
from aadmc.program.sections import section_count, section_sizes
from aadmc.program.timeline import Outline, outline, step_density

MAX_PATHS = 2**50
# Starting and finishing a path costs about as much as this many draws.
_DRAWS_A_PATH = 8
_MOST_WAVES = 2**20


@dataclasses.dataclass(frozen=True)
class MonteCarlo(Engine):
    """Prices by simulation. The same settings give the same bits on the same kind of device.

    Args:
        paths: How many paths to run, from 2 to 2**50. Memory does not grow with it.
        seed: From 0 to 2**64 - 1.
        sampler: "pseudo", for Philox draws.
        backend: "fused" compiles one kernel, and "xla" runs plain JAX. "auto" is fused wherever that works.
        dtype: The precision along a path, "float32" or "float64". By default, JAX's default float.
        device: A JAX device, or a platform such as "cpu". By default, JAX's default device. Inside your own
            `jit`, the run takes place on that function's device.
        steps_per_year: Steps a year, where dates leave longer gaps. By default the model chooses.

    >>> import aadmc as am
    >>> risk = am.MonteCarlo(100_000).greeks(am.European("call", 100, 1), am.BlackScholes(100, 0.2, 0.05))
    >>> round(risk.delta, 2)
    0.64
    """

    paths: int
    seed: int = 0
    sampler: str = "pseudo"
    backend: str = "auto"
    dtype: Any = None
    device: Any = None
    steps_per_year: float | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            paths=whole_number("MonteCarlo paths", self.paths, 2, MAX_PATHS),
            seed=whole_number("MonteCarlo seed", self.seed, 0, 2**64 - 1),
            sampler=Choice(("pseudo",)).coerce("MonteCarlo sampler", self.sampler),
            backend=Choice(("auto", "fused", "xla")).coerce("MonteCarlo backend", self.backend),
            dtype=checked_dtype("MonteCarlo dtype", jnp.result_type(float) if self.dtype is None else self.dtype),
            device=checked_device("MonteCarlo device", self.device),
            steps_per_year=Number(positive=True, optional=True).coerce(
                "MonteCarlo steps_per_year", self.steps_per_year
            ),
        )

    def replace(self, **changes: Any) -> "MonteCarlo":
        """A copy with some settings changed."""
        return dataclasses.replace(self, **changes)

    def bump(
        self,
        product: Product,
        model: Model,
        *,
        size: float | None = None,
        inputs: Sequence[str] | str | None = None,
        device: Any = None,
    ) -> Risk:
        """As `Engine.bump`. `device` runs the bumps elsewhere, on the same draws: "cpu" checks a GPU's adjoint."""
        engine = self if device is None else self.replace(device=device)
        return Engine.bump(engine, product, model, size=size, inputs=inputs)

    def _precision(self) -> np.dtype:
        return self.dtype

    def _valuation(self, packing: Packing, leaves: list[Array], platform: str | None) -> Valuation:
        device = self.device or default_device()
        if platform and (platform == "cpu") != (device.platform == "cpu"):
            device = jax.local_devices(backend=platform)[0]
        return _Paths(self, packing, leaves, device, staged=platform is not None)


class _Paths(Valuation):
    """Runs the paths in waves, so that a long run shows progress and stops on Ctrl-C."""

    def __init__(self, engine: MonteCarlo, packing: Packing, leaves: list[Array], device: Any, staged: bool) -> None:
        super().__init__(packing, leaves)
        self.engine, self.device = engine, device
        self._planned: dict[bool, _Waves] = {}
        self.staged = staged or not isinstance(self.values, np.ndarray)
        product, model = packing.given.structure.unflatten(leaves)
        density = step_density(product, model, engine.paths, engine.steps_per_year)
        self.outline, self.steps = outline(product, model, engine.paths, density)
        self.density = ravel([0.0 if density is None else density])
        if isinstance(self.values, np.ndarray):
            _check_tails(product, model, engine.paths)

    def price(self) -> Array:
        return self._simulate(self.values, adjoint=False)[1]

    def summary(self) -> Array:
        return self._simulate(self.values, adjoint=True)[1]

    def revalue(self, values: Array) -> Array:
        return np.asarray(self._simulate(values, adjoint=False)[0])[:, 0]

    def section_sizes(self) -> Array:
        return section_sizes(self.engine.paths, self._waves(adjoint=False).simulation.signature.sections)

    def run(self, adjoint: bool) -> Run:
        return self._waves(adjoint).run

    def _waves(self, adjoint: bool) -> "_Waves":
        if adjoint not in self._planned:
            self._planned[adjoint] = _plan_waves(
                self.engine, self.packing, self.outline, self.steps, self.device, adjoint
            )
        return self._planned[adjoint]

    def _simulate(self, values: Array, adjoint: bool) -> tuple[Array, Array]:
        simulation, settings, tile, _ = self._waves(adjoint)
        anchor = self.packing.pack(self.values)
        inputs = anchor if values is self.values else self.packing.pack(values)
        if self.staged:

            def wave(last: tuple[Array, Array], numbers: Array) -> tuple[tuple[Array, Array], None]:
                return simulation.wave(jnp.concatenate([inputs, anchor, self.density, numbers]), last[0], tile), None

            first = jnp.zeros(simulation.shape), None
            if len(settings) == 1:
                return wave(first, settings[0])[0]
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(wave, first, settings[0])[0])
            return jax.lax.scan(wave, blank, settings)[0]
        sums = simulation.nothing
        for turn in with_progress(range(len(settings)), "Simulating"):
            request = np.concatenate([inputs, anchor, self.density, settings[turn]])
            sums, result = simulation.wave(request, jax.block_until_ready(sums) if turn else sums, tile)
        return sums, result


class _Waves(NamedTuple):
    simulation: Simulation
    #: A row of `Settings` for each wave.
    settings: Array
    tile: int
    run: Run


@functools.lru_cache(maxsize=1024)
def _plan_waves(engine: MonteCarlo, packing: Packing, shape: Outline, steps: int, device: Any, adjoint: bool) -> _Waves:
    paths, seed, sections = engine.paths, engine.seed, section_count(engine.paths, packing.padded.size)
    signature = Signature(packing.padded, shape, engine.dtype, engine.backend, device, sections, adjoint)
    simulation = simulation_for(signature)
    backend = simulation.backend

    longest = -(-paths // sections)
    draws = longest * sections * (steps * sum(simulation.program.factors) + _DRAWS_A_PATH)
    waves = -(-draws // backend.draws_per_wave)
    tile = backend.tile(-(-longest // waves))
    length = -(-longest // (tile * waves)) * tile
    if longest > _MOST_WAVES * length:
        raise refuse("MonteCarlo paths", paths, f"at {steps:,} steps a path that would take days here: use fewer")
    done = np.arange(0, longest, length)
    numbers = Settings(seed % 2**32, seed >> 32, paths, done, length)
    run = Run("adjoint", backend.name, device.device_kind, engine.dtype.name, simulation.fallback, paths, seed)
    return _Waves(simulation, np.stack(np.broadcast_arrays(*numbers), axis=1).astype(np.float64), tile, run)


def _check_tails(product: Product, model: Model, paths: int) -> None:
    """Refuse a run whose value lies in paths too rare to be drawn: its error bar would be far too small."""
    if not product.grows_with_spot():
        return
    variance = model.tail_variance(product.maturity)
    if variance > max(0.6 * math.log(paths), 3.0):
        more = f"at least {math.exp(variance / 0.6):.1e} paths, " if variance < 0.6 * math.log(MAX_PATHS) else ""
        raise refuse(
            f"The variance of log-spot under this {type(model).__name__} at maturity {product.maturity:g}",
            round(float(variance), 2) if variance < math.inf else "explosive in the upper tail",
            f"then rare paths carry this payoff's value, and {paths:,} paths would give a wrong price with a small "
            f"error bar: use {more}Analytic(), or the put and put-call parity",
        )
