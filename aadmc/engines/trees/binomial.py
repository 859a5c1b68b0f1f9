"""The binomial-tree engine."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from aadmc.core.padding import capacity_for
from aadmc.core.rules import Choice, date_count, refuse, whole_number
from aadmc.core.types import Array
from aadmc.engines.batch_bumps import bumped_sums
from aadmc.engines.batches import Batch
from aadmc.engines.engine import BUMP_SIZE, check_kinds
from aadmc.engines.figures import given_figures
from aadmc.engines.packing import Form
from aadmc.engines.platform import checked_device, default_device
from aadmc.engines.risk import Risk, Run
from aadmc.engines.trees.programs import programs_for
from aadmc.engines.trees.rolling import Settings
from aadmc.engines.trees.valuation import TreeValuation
from aadmc.engines.valuation import finite
from aadmc.models.black_scholes import BlackScholes
from aadmc.models.model import Model
from aadmc.products.american import American, Bermudan
from aadmc.products.european import European
from aadmc.products.product import Product

MAX_STEPS = 50_000
MAX_EXERCISE_DATES = 8192
_SECOND_ORDER = Form.of(dict.fromkeys(("delta", "gamma", "rho", "theta", "vanna", "vega", "volga"), 0.0))
_FIX = "use MonteCarlo(paths)"


@dataclasses.dataclass(frozen=True)
class Binomial:
    """Prices `European`, `American` and `Bermudan` options under one-asset `BlackScholes`, by backward induction.

    Arrays of strikes, maturities, spots, vols, rates and yields broadcast, and each entry has its own Greeks.
    It works in float64 whatever JAX's precision. Every standard error is 0, and the error falls as 1 / steps.

    Args:
        steps: From 2 to 50,000. Dividends and exercise dates add some.
        backend: "fused" is a compiled CPU kernel, and "xla" is plain JAX. "auto" is fused on a CPU.
        device: A JAX device, or a platform such as "cpu". By default, JAX's default device. Inside your own
            `jit`, the run takes place on that function's device.

    >>> import aadmc as am
    >>> risk = am.Binomial(500).greeks(am.American("put", [40, 44], 1), am.BlackScholes(36, 0.2, 0.06))
    >>> risk.price.round(3), risk.delta.round(3)
    (array([4.487, 8.   ]), array([-0.697, -1.   ]))
    """

    steps: int
    backend: str = "auto"
    device: Any = None

    def __post_init__(self) -> None:
        vars(self).update(
            steps=whole_number("Binomial steps", self.steps, 2, MAX_STEPS),
            backend=Choice(("auto", "fused", "xla")).coerce("Binomial backend", self.backend),
            device=checked_device("Binomial device", self.device),
        )

    def replace(self, **changes: Any) -> "Binomial":
        """A copy with some settings changed."""
        return dataclasses.replace(self, **changes)

    def price(self, product: Product, model: Model) -> jax.Array:
        """The prices, as an ordinary JAX function: it works under `jit`, `grad`, `jvp` and `vmap`."""
        batch = tree_batch(product, model)

        def prices(rows: Array, platform: str | None) -> Array:
            return finite(self.valuation(batch, platform).prices(rows))

        def with_slopes(rows: Array, platform: str | None) -> Array:
            return finite(self.valuation(batch, platform).figures(rows)[:, : 1 + rows.shape[1]])

        refusal = (
            "Binomial.price has first derivatives only. "
            "For gamma, vanna, volga and theta, use greeks(product, model, order=2)"
        )
        return batch.differentiable(prices, with_slopes, refusal)

    def greeks(self, product: Product, model: Model, *, order: int = 1) -> Risk:
        """Each price and its derivative in every input, from one adjoint run.

        `order=2` adds `gamma` and `theta` from the same run, and `vanna` and `volga` from two more.
        """
        order, batch = whole_number("order", order, 1, 2), tree_batch(product, model)
        headline = given_figures(batch.packing)[1] if order == 1 else _SECOND_ORDER

        def summary(rows: Array, platform: str | None) -> Array:
            valuation = self.valuation(batch, platform)
            return _without_errors(finite(valuation.figures(rows) if order == 1 else valuation.second_order(rows)))

        shape = (2, 1 + batch.packing.given.size + headline.size)
        found = batch.map(summary, shape, "Differentiate `price`, not `greeks`")
        return Risk(found, batch.packing.given, headline, self._run("adjoint"))

    def bump(
        self, product: Product, model: Model, *, size: float | None = None, inputs: Sequence[str] | str | None = None
    ) -> Risk:
        """The same figures as `greeks`, by central differences on the same steps: two prices for each number.

        `size` is each bump relative to its input, by default 1e-5.
        `inputs` names the fields to bump, such as ("spot", "model.vol"). The other figures are then NaN.
        """
        batch = tree_batch(product, model)
        size, valuation = BUMP_SIZE.coerce("bump size", 1e-5 if size is None else size), self.valuation(batch, None)
        with jax.enable_x64(True):
            sums = bumped_sums(batch, size, inputs, lambda moved, anchors: finite(valuation.prices(moved, anchors)))
            headline = valuation.headline(batch.rows(batch.leaves).reshape(len(sums), -1), sums)
        found = _without_errors(np.column_stack([sums, headline])).reshape(*batch.shape, 2, -1)
        return Risk(found, batch.packing.given, given_figures(batch.packing)[1], self._run("bump and revalue"))

    def valuation(self, batch: Batch, platform: str | None) -> TreeValuation:
        device = self.device or default_device()
        platform = platform or device.platform
        product = batch.packing.given.structure.unflatten(batch.leaves[: len(batch.packing.given.shapes)])[0]
        capacity = capacity_for(date_count(product.exercise)) if isinstance(product, Bermudan) else 0
        settings = Settings(self.steps, self._backend_on(platform))
        return TreeValuation(batch.packing, programs_for(batch.packing.padded, settings, capacity, platform), device)

    def _backend_on(self, platform: str) -> str:
        if self.backend == "fused" and platform != "cpu":
            raise refuse("Binomial backend", self.backend, 'that is a CPU kernel: use "auto" or "xla" on this device')
        return "fused" if platform == "cpu" and self.backend != "xla" else "xla"

    def _run(self, method: str) -> Run:
        device = self.device or default_device()
        method = f"{method} on a tree of {self.steps:,} steps"
        return Run(method, self._backend_on(device.platform), device.device_kind, "float64")


def _without_errors(figures: Array) -> Array:
    return figures[:, None] * np.array([[1.0], [0.0]]) + 0.0


def tree_batch(product: Any, model: Any, *extras: Array) -> Batch:
    """The batch, or an `InputError` that names the input that no tree can price."""
    check_kinds(product, model)
    # Types match exactly, since a subclass may change the payoff or the dynamics.
    if type(product) not in (European, American, Bermudan):
        raise refuse("product", type(product).__name__, f"Binomial prices only European, American and Bermudan: {_FIX}")
    if type(model) is not BlackScholes:
        raise refuse("model", type(model).__name__, f"Binomial prices only under BlackScholes: {_FIX}")
    if model.has_assets and np.ndim(model.spot):
        fix = f"it describes assets, and Binomial prices only one: for a batch give no correlation, or {_FIX}"
        raise refuse("BlackScholes spot", model.spot, fix)
    if getattr(product, "weights", None) is not None:
        raise refuse(f"{type(product).__name__} weights", product.weights, f"Binomial prices only one asset: {_FIX}")
    if isinstance(product, Bermudan) and (count := date_count(product.exercise)) > MAX_EXERCISE_DATES:
        fix = f"Binomial takes at most {MAX_EXERCISE_DATES:,}: use American"
        raise refuse("The number of Bermudan exercise dates", count, fix)
    return Batch(product, model, *extras)
