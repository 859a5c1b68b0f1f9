"""Fits a model to quotes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from aadmc.calibration.constructed import constructed_fit
from aadmc.calibration.fit import Fit
from aadmc.calibration.implicit import Response
from aadmc.calibration.objective import Objective, Outlook
from aadmc.calibration.parameters import CARRY, Bounds, Names, Parameters, rules_by_number
from aadmc.calibration.price_quotes import Quotes, quoted_values
from aadmc.calibration.pricers.choice import Pricers
from aadmc.calibration.requests import check_request, checked_weights
from aadmc.calibration.searches import by_least_squares, by_optax, check_optimizer
from aadmc.calibration.sections import AnyEngine, check_engine
from aadmc.core.rules import refuse, whole_number
from aadmc.core.types import Array
from aadmc.engines.monte_carlo import MonteCarlo
from aadmc.engines.packing import ravel
from aadmc.engines.trees.binomial import Binomial
from aadmc.market.quotes import VolQuotes
from aadmc.models.local_vol import LocalVol
from aadmc.models.model import Model

# Of sizing a simulation for the latest parameters, and searching again.
_MOST_ROUNDS = 5

Search = Callable[[Objective, Array, int], tuple[Array, int]]


def calibrate(
    model: Model | Fit,
    quotes: Quotes,
    *,
    weights: Array = None,
    fixed: Names = (),
    free: Names | None = None,
    bounds: Bounds | None = None,
    start: Model | Fit | None = None,
    engine: AnyEngine | None = None,
    optimizer: Any = None,
    iterations: int | None = None,
) -> Fit:
    """The model that minimises the weighted sum of squared residuals, searched for in float64 from `model`.

    A `LocalVol` with `VolQuotes` and no `engine` is built on a grid of its own, as by `local_vol`.

    Args:
        model: The market data and the first guess. A `Fit` stands for its model.
        quotes: `VolQuotes` or `PriceQuotes`.
        weights: One for each quote's squared residual. 0 leaves a quote out.
        fixed: Names of more numbers to hold, such as "kappa" or "vol.vols[0]".
        free: Names of the numbers to fit. By default all but the spot, rate, yield, dividends, correlation and grids.
        bounds: Maps names to (low, high), with None for no bound. A field's own limits always hold.
        start: An earlier fit or its model, whose free numbers replace the first guess.
        engine: What values the quotes. By default a formula, or else a tree, or else 131,072 paths.
        optimizer: An optax optimiser. By default, SciPy's least squares.
        iterations: The most to take: by default 200, or 2,000 with an `optimizer`.

    >>> import aadmc as am
    >>> fit = am.calibrate(am.BlackScholes(100, 0.3, 0.05), am.VolQuotes([1, 2], [100, 100], [0.2, 0.22]))
    >>> round(fit.model.vol, 6), fit.residuals.round(6), fit.converged
    (0.21, array([ 0.01, -0.01]), True)
    """
    model = model.model if isinstance(model, Fit) else model
    start = start.model if isinstance(start, Fit) else start
    check_request(model, quotes)
    weights = checked_weights(weights, quotes)
    if engine is not None:
        check_engine(engine)
    elif type(model) is LocalVol and isinstance(quotes, VolQuotes):
        options = {"fixed": fixed or None, "free": free, "bounds": bounds, "optimizer": optimizer}
        for name, value in (options | {"iterations": iterations}).items():
            if value is not None:
                fix = (
                    "a LocalVol is built from vol quotes on a new grid: to fit your own, give engine=MonteCarlo(paths)"
                )
                raise refuse(name, value, fix)
        return constructed_fit(quotes, model, weights)

    search: Search = by_least_squares
    if optimizer is not None:
        check_optimizer(optimizer)
        search = functools.partial(by_optax, optimizer)
    default = 200 if optimizer is None else 2000
    iterations = default if iterations is None else whole_number("iterations", iterations, 0, 10**7)
    parameters = Parameters(model, free, fixed, bounds)
    with jax.enable_x64(True):
        if not isinstance(quotes, VolQuotes):
            quotes.check_bounds(None if np.ndim(model.spot) or parameters.moves(*CARRY) else model, weights)
        elif parameters.moves(*CARRY):
            raise refuse("free", free, "vols are quoted against the forward, so they cannot fit it: use PriceQuotes")
        pricers = Pricers(quotes, model, parameters, engine)
        return _fit(quotes, weights, parameters, pricers, search, _first_point(parameters, start), iterations)


def _first_point(parameters: Parameters, start: Any) -> Array:
    numbers = parameters.given.copy()
    if start is not None:
        if type(start) is not type(parameters.form.unpack(numbers)):
            raise refuse("start", start, "it must be a Fit or a model, of the same class as the model to fit")
        known = dict(zip(rules_by_number(start), ravel(jax.tree.leaves(start)), strict=True))
        for name in (name for name in parameters.names if name not in known):
            raise refuse("start", start, f"it must have every free number of the model, and {name} is missing")
        numbers[parameters.free] = [known[name] for name in parameters.names]
    return parameters.point(numbers)


def _fit(
    quotes: Quotes, weights: Array, parameters: Parameters, pricers: Pricers, search: Search, point: Array, most: int
) -> Fit:
    taken = 0
    for turn in range(_MOST_ROUNDS + 1):
        pricer = pricers.around(parameters.model(parameters.numbers(point)))
        objective = Objective(pricer, parameters, quoted_values(quotes), weights)
        for at in np.flatnonzero(~np.isfinite(objective.valued(point).values)):
            raise refuse(
                f"The model's value for {quotes.name_of(int(at))}", np.nan, "it must be finite: start elsewhere"
            )
        if turn == _MOST_ROUNDS or (turn and (taken >= most or objective.outlook(point).is_enough)):
            break
        point, count = search(objective, point, most - taken)
        taken += count
        if not pricers.simulates or not count:
            break

    outlook = objective.outlook(point)
    if outlook.is_enough and outlook.landing is not None and objective.outlook(outlook.landing).is_enough:
        point = outlook.landing
    failure = _failure(objective, point, outlook, quotes, taken, most)
    numbers, valued = parameters.numbers(point), objective.valued(point)
    return Fit(
        parameters.model(numbers),
        quotes,
        np.where(valued.unresolved, np.nan, valued.values - objective.quoted),
        converged=failure is None,
        reason=failure or f"after {taken:,} iterations, no nearby parameters fit measurably better",
        method=" and ".join(map(_described, pricers.engines)),
        _pull_back=Response(objective, point, pricers.is_exact).pull_back,
        stderr=valued.errors,
        parameters=dict(zip(parameters.names, numbers[parameters.free].tolist(), strict=True)),
        active_bounds=parameters.active_bounds(point),
    )


def _failure(objective: Objective, point: Array, outlook: Outlook, quotes: Quotes, taken: int, most: int) -> str | None:
    """Why `point` is not a minimum, if it is not."""
    if np.isnan(outlook.gain):
        return "the model's derivatives are not finite here: start elsewhere, or set bounds"
    if not outlook.is_enough:
        left = f"one more step should cut the sum of squares by {100 * outlook.gain:.2g}%"
        if taken >= most:
            return f"it reached the limit of {most:,} iterations, and {left}: allow more `iterations`"
        return f"it stalled after {taken:,} iterations, though {left}: start elsewhere, set bounds, or use more paths"
    for at in np.flatnonzero(objective.valued(point).unresolved * objective.roots):
        return (
            f"the model's price for {quotes.name_of(int(at))} is too near a bound to give a vol: start elsewhere, "
            "use more paths, or give that quote a weight of 0"
        )
    for at in objective.stranded(point):
        return f"the model misses {quotes.name_of(int(at))}, which no parameter moves from here: start elsewhere"
    return None


def _described(engine: AnyEngine) -> str:
    if isinstance(engine, MonteCarlo):
        return f"simulation of {engine.paths:,} paths"
    return f"a tree of {engine.steps:,} steps" if isinstance(engine, Binomial) else "closed form"
