"""The Monte Carlo engine."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.rules import Choice, Number, refuse, whole_number
from aadmc.core.types import Array, is_traced
from aadmc.engines.engine import Engine, Valuation
from aadmc.engines.packing import Packing
from aadmc.engines.progress import with_progress
from aadmc.engines.risk import Risk, Run
from aadmc.engines.simulation import Settings, Signature, Simulation, simulation_for
from aadmc.models.model import Model
from aadmc.products.product import Product
from aadmc.program.sections import section_count, section_sizes
from aadmc.program.timeline import outline

MAX_PATHS = 2**50
# Starting and finishing a path costs about as much as this many draws.
_DRAWS_A_PATH = 8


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
        steps_per_year: The fewest steps a year. By default the model chooses.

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
            dtype=_checked_dtype(self.dtype),
            device=_checked_device(self.device),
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
        device = self.device or _default_device()
        if platform and (platform == "cpu") != (device.platform == "cpu"):
            device = jax.local_devices(backend=platform)[0]
        return _Paths(self, packing, leaves, device, staged=platform is not None)


def _checked_dtype(dtype: Any) -> np.dtype:
    if dtype is None:
        return jax.dtypes.canonicalize_dtype(np.float64)
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
    return np.dtype(Choice(("float32", "float64")).coerce("MonteCarlo dtype", "float64" if dtype is float else name))


def _checked_device(device: Any) -> Any:
    if device is None or isinstance(device, jax.Device):
        return device
    if isinstance(device, list | tuple) and len(device) == 1:
        return _checked_device(device[0])
    if not isinstance(device, str):
        raise refuse("MonteCarlo device", device, 'it must be one JAX device, or a platform such as "cpu"')
    try:
        return jax.local_devices(backend=device.lower())[0]
    except RuntimeError:
        fix = f'JAX has no such platform here, only {jax.default_backend()!r}: for a GPU, install the "cuda" extra'
        raise refuse("MonteCarlo device", device, fix) from None


def _default_device() -> Any:
    return _checked_device(jax.config.jax_default_device) or jax.local_devices()[0]


class _Paths(Valuation):
    """Runs the paths in waves, so that a long run shows progress and stops on Ctrl-C."""

    def __init__(self, engine: MonteCarlo, packing: Packing, leaves: list[Array], device: Any, staged: bool) -> None:
        super().__init__(packing, leaves)
        self.engine, self.device = engine, device
        self.staged = staged or not isinstance(self.values, np.ndarray)
        product, model = packing.given.structure.unflatten(leaves)
        self.outline, self.steps = outline(product, model, engine.paths, engine.steps_per_year)
        self.sections = section_count(engine.paths)
        _check_tails(product, model, engine.paths)

    def price(self) -> Array:
        return self._simulate(self.values, adjoint=False)[1]

    def summary(self) -> Array:
        return self._simulate(self.values, adjoint=True)[1]

    def revalue(self, values: Array) -> Array:
        return np.asarray(self._simulate(values, adjoint=False)[0])[:, 0]

    def section_sizes(self) -> Array:
        return section_sizes(self.engine.paths, self.sections)

    def run(self, adjoint: bool) -> Run:
        simulation, engine = self._simulation(adjoint), self.engine
        device = self.device.device_kind
        return Run(
            "adjoint",
            simulation.backend.name,
            device,
            str(engine.dtype),
            simulation.fallback,
            engine.paths,
            engine.seed,
        )

    def _simulation(self, adjoint: bool) -> Simulation:
        engine = self.engine
        stepped = engine.steps_per_year is not None
        return simulation_for(
            Signature(
                self.packing.padded,
                self.outline,
                engine.dtype,
                engine.backend,
                self.device,
                self.sections,
                stepped,
                adjoint,
            )
        )

    def _simulate(self, values: Array, adjoint: bool) -> tuple[Array, Array]:
        simulation, engine = self._simulation(adjoint), self.engine
        longest = -(-engine.paths // self.sections)
        draws = self.steps * sum(simulation.program.factors) + _DRAWS_A_PATH
        waves = -(-longest * self.sections * draws // simulation.backend.draws_per_wave)
        length = -(-longest // (64 * waves)) * 64
        starts, tile = range(0, longest, length), simulation.backend.tile(length)
        inputs = self.packing.pack(values), self.packing.pack(self.values)

        def wave(done: Array, sums: Array) -> tuple[Array, Array]:
            settings = Settings(
                engine.seed % 2**32, engine.seed >> 32, engine.paths, engine.steps_per_year or 0, done, length
            )
            xp = jnp if self.staged else np
            return simulation.wave(xp.concatenate([*inputs, xp.array(settings, np.float64)]), sums, tile)

        if self.staged:
            sums = jnp.zeros(simulation.shape)
            if len(starts) == 1:
                return wave(0, sums)
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(wave, 0, sums))
            return jax.lax.fori_loop(0, len(starts), lambda turn, last: wave(turn * length, last[0]), blank)
        sums = simulation.nothing
        for done in with_progress(starts, "Simulating"):
            sums, result = wave(done, jax.block_until_ready(sums) if done else sums)
        return sums, result


def _check_tails(product: Product, model: Model, paths: int) -> None:
    """Refuse a run whose value lies in paths too rare to be drawn: its error bar would be far too small."""
    if not product.grows_with_spot() or is_traced(product.maturity, model):
        return
    vol = float(np.max(model.typical_vol(product.maturity)))
    variance = vol**2 * product.maturity
    if variance > max(0.6 * math.log(paths), 3.0):
        needed = math.exp(min(variance / 0.6, 700))
        raise refuse(
            f"vol**2 * maturity (vol {vol:g}, maturity {product.maturity:g})",
            round(variance, 2),
            f"then rare paths carry this payoff's value, and {paths:,} paths would give a wrong price with a small "
            f"error bar: use at least {needed:.1e} paths, Analytic(), or the put and put-call parity",
        )
