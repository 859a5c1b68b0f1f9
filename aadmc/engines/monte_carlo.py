"""The Monte Carlo engine."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.rules import Choice, InputError, Number, refuse, whole_number
from aadmc.core.types import Array, is_traced
from aadmc.engines.bias import BiasCheck, check_bias
from aadmc.engines.engine import Engine, check_kinds, flatten_inputs
from aadmc.engines.estimators import SAMPLER, choose_estimator, conditions
from aadmc.engines.packing import Packing
from aadmc.engines.paths import Paths
from aadmc.engines.platform import checked_device, checked_dtype, default_device
from aadmc.engines.regression.dual import Bounds, bounds_of
from aadmc.engines.risk import Risk
from aadmc.engines.strips import is_strip, one_by_one, strip_prices
from aadmc.engines.tails import paths_for_tails
from aadmc.engines.tolerance import run_to_tolerance
from aadmc.models.model import Model
from aadmc.products.product import Product
from aadmc.program.sections import MANY_PATHS, MAX_PATHS, POLICIES
from aadmc.program.timeline import is_exact

_SWITCH = Choice((True, False, None))
# Of the inner paths of one policy, which are held at once.
_MOST_INNER = 2**22
_FEWEST_FOR_THETA = 2**13


@dataclasses.dataclass(frozen=True)
class MonteCarlo(Engine):
    """Prices by simulation. The same settings give the same bits on the same kind of device.

    Args:
        paths: How many paths to run, from 2 to 2**50. Memory does not grow with it.
        seed: From 0 to 2**64 - 1.
        sampler: "sobol", "antithetic" or "pseudo". "auto" is Sobol for most products under Black-Scholes. Asking for
            "pseudo" also turns the next two off by default at first order, which leaves the textbook estimator.
        conditioning: Whether to integrate a payoff's jumps where that is possible, rather than smooth them.
            By default, wherever it reaches a given error sooner.
        control_variates: Whether to use those that the product has. By default, yes.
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
    sampler: str = "auto"
    backend: str = "auto"
    dtype: Any = None
    device: Any = None
    steps_per_year: float | None = None
    conditioning: bool | None = None
    control_variates: bool | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            paths=whole_number("MonteCarlo paths", self.paths, 2, MAX_PATHS),
            seed=whole_number("MonteCarlo seed", self.seed, 0, 2**64 - 1),
            sampler=SAMPLER.coerce("MonteCarlo sampler", self.sampler),
            backend=Choice(("auto", "fused", "xla")).coerce("MonteCarlo backend", self.backend),
            conditioning=_SWITCH.coerce("MonteCarlo conditioning", self.conditioning),
            control_variates=_SWITCH.coerce("MonteCarlo control_variates", self.control_variates),
            dtype=checked_dtype("MonteCarlo dtype", jnp.result_type(float) if self.dtype is None else self.dtype),
            device=checked_device("MonteCarlo device", self.device),
            steps_per_year=Number(positive=True, optional=True).coerce(
                "MonteCarlo steps_per_year", self.steps_per_year
            ),
        )

    def replace(self, **changes: Any) -> "MonteCarlo":
        """A copy with some settings changed."""
        return dataclasses.replace(self, **changes)

    def price(self, product: Product, model: Model) -> jax.Array:
        """As `Engine.price`. A batch of `European` gives an array from one run, with a reverse-mode derivative."""
        if not is_strip(product):
            return Engine.price(self, product, model)
        check_kinds(product, model)
        return strip_prices(self, product, model)

    def greeks(
        self, product: Product, model: Model, *, order: int = 1, tolerance: Mapping[str, float] | None = None
    ) -> Risk:
        """As `Engine.greeks`.

        `tolerance` maps figures to the standard errors wanted, as in {"price": 0.01, "gradient.model.vol": 0.5}.
        `paths` is then the budget: the run uses as few as it can, and `risk.tolerance_met` says if they were enough.
        """
        if is_strip(product):
            return one_by_one(lambda option: self.greeks(option, model, order=order, tolerance=tolerance), product)
        if tolerance is None:
            return Engine.greeks(self._for_order(product, model, order), product, model, order=order)
        if is_traced(product, model):
            raise refuse("tolerance", tolerance, "that needs plain numbers: call it outside jit, grad and vmap")
        flatten_inputs(product, model)
        sampler = choose_estimator(
            self._for_order(product, model, order), product, model, is_exact(product, model)
        ).sampler
        # Other draws change their sections, and so compile again, on passing MANY_PATHS.
        fewest = math.ceil(min(max(paths_for_tails(product, model), 0 if sampler.bits else MANY_PATHS), self.paths))
        return run_to_tolerance(
            lambda paths: self.replace(paths=paths).greeks(product, model, order=order), tolerance, self.paths, fewest
        )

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
        if is_strip(product):
            return one_by_one(lambda option: engine.bump(option, model, size=size, inputs=inputs), product)
        return Engine.bump(engine, product, model, size=size, inputs=inputs)

    def check_bias(self, product: Product, model: Model) -> BiasCheck:
        """The figures of `greeks`, with their sampling error, smoothing bias and time-step bias apart.

        It takes two more runs: one with wider smoothing, and one with other steps.
        """
        packing, leaves = flatten_inputs(product, model)
        if is_traced(leaves):
            raise InputError("`check_bias` needs plain numbers: call it outside jit, grad and vmap")
        with jax.enable_x64(True):
            return check_bias(self._valuation(packing, leaves, None), product.maturity)

    def bounds(self, product: Product, model: Model, *, outer: int = 512, inner: int = 64) -> Bounds:
        """For an `American` or `Bermudan`: the price, which errs low, and an upper bound by duality.

        On every date, each of `outer` paths starts `inner` more. Too few of those loosen the bound.
        """
        packing, leaves = flatten_inputs(product, model)
        if not product.exercises_early:
            raise refuse("product", type(product).__name__, "only an American or a Bermudan has bounds: use `greeks`")
        if is_traced(leaves):
            raise InputError("`bounds` needs plain numbers: call it outside jit, grad and vmap")
        each = math.ceil(whole_number("outer", outer, POLICIES, 2**20) / POLICIES)
        inner = whole_number("inner", inner, 1, _MOST_INNER // each)
        with jax.enable_x64(True):
            return bounds_of(self._valuation(packing, leaves, None), each, inner)

    def _for_order(self, product: Product, model: Model, order: int) -> "MonteCarlo":
        if order != 2:
            return self
        flatten_inputs(product, model)
        return self.replace(conditioning=conditions(self, product, model, order))

    def _for_theta(self, product: Product, model: Model) -> "MonteCarlo":
        # Listed dates cost a GPU three times as much. A quarter of the paths leaves theta about as sure as gamma.
        fewest = max(_FEWEST_FOR_THETA, paths_for_tails(product, model))
        return self.replace(paths=math.ceil(min(max(self.paths / 4, fewest), self.paths)))

    def _precision(self) -> np.dtype:
        return self.dtype

    def _valuation(self, packing: Packing, leaves: list[Array], platform: str | None) -> Paths:
        device = self.device or default_device()
        if platform and (platform == "cpu") != (device.platform == "cpu"):
            device = jax.local_devices(backend=platform)[0]
        return Paths(self, packing, leaves, device, staged=platform is not None)
