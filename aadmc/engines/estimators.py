"""Chooses the estimator that reaches a given error soonest, and says how much quieter it is than a plain run.

Smoothing and time steps are sized for a plain run's standard error. A quieter estimator needs them sized for more
paths than it takes, or their bias would show. The gains here are upper bounds, fitted to measured coverage.
"""

import functools
from typing import TYPE_CHECKING

import numpy as np

from aadmc.core.rules import Choice, date_count
from aadmc.engines.figures import EXACT, Rounding
from aadmc.models.model import Model
from aadmc.products.product import Product
from aadmc.program.estimator import Estimator
from aadmc.program.sections import SCRAMBLES
from aadmc.random.samplers import Sampler

if TYPE_CHECKING:
    from aadmc.engines.monte_carlo import MonteCarlo

SAMPLER = Choice(("auto", "sobol", "pseudo", "antithetic"))
_SAMPLERS = {"pseudo": Sampler(), "antithetic": Sampler(antithetic=True), "sobol": Sampler(bits=16)}
# Where steps have a bias, short sequences bound the gain, and so the steps that it takes to stay under the error.
_SHORT_SOBOL = Sampler(bits=6)
_CONDITIONING_GAIN = 8


def choose_estimator(engine: "MonteCarlo", product: Product, model: Model, is_exact: bool) -> Estimator:
    """`is_exact` says that the model's steps have no bias."""
    conditioned = conditions(engine, product, model, order=1)
    # Sobol points do little for the few paths in a barrier's band, and those make the noise of its Greeks.
    best = "sobol" if is_exact and (conditioned or not product.smooths_on_dates()) else "pseudo"
    name = best if engine.sampler == "auto" else engine.sampler
    sampler = _SHORT_SOBOL if name == "sobol" and not is_exact else _SAMPLERS[name]
    wanted = engine.sampler != "pseudo" or conditioned if engine.control_variates is None else engine.control_variates
    estimator = Estimator(sampler, conditioned)
    return estimator._replace(
        controlled=wanted and model.is_lognormal() and estimator.variant_of(product).controlled() is not None
    )


def conditions(engine: "MonteCarlo", product: Product, model: Model, order: int) -> bool:
    """Whether a run for Greeks up to this order uses conditioning."""
    wanted = engine.conditioning
    if wanted is None:
        wanted = (order > 1 or engine.sampler != "pseudo") and product.conditioning_pays(order, model.is_lognormal())
    return wanted and model.has_free_normal() and product.conditioned() is not None


def gain_for_steps(estimator: Estimator, model: Model) -> float:
    """How many plain paths each path may be worth, under a model whose steps have a bias."""
    sampler = estimator.sampler
    gain = model.sobol_gain if sampler.bits else model.sobol_gain / 4 if sampler.antithetic else 1.0
    return gain * (_CONDITIONING_GAIN if estimator.conditioned else 1)


def gain_for_smoothing(estimator: Estimator, product: Product, model: Model, paths: int) -> float:
    """How many plain paths each path may be worth. Sobol points gain the more, the fewer numbers a payoff reads."""
    sampler = estimator.sampler
    if not sampler.bits:
        return 4.0 if sampler.antithetic else 1.0
    dates = max((date_count(each) for each, *_ in product.events() if not isinstance(each, str)), default=1)
    points = points_a_scramble(sampler, paths)
    numbers = max(dates, 1) * np.size(model.spot)
    return (64 if numbers == 1 else 8) * points ** (2 / numbers)


def points_a_scramble(sampler: Sampler, paths: int) -> float:
    return min(max(paths / SCRAMBLES, 1.0), 2.0**sampler.bits)


@functools.cache
def rounding_of(estimator: Estimator, dtype: np.dtype) -> Rounding:
    is_plain = estimator == Estimator(Sampler())
    return EXACT if is_plain else Rounding(4 * float(np.finfo(dtype).eps), without_noise=estimator.conditioned)
