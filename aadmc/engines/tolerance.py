"""Running to a tolerance: grows the number of paths until stated standard errors are met."""

import math
import operator
from collections.abc import Callable, Mapping

import numpy as np

from aadmc.core.rules import Number, refuse
from aadmc.engines.risk import Risk

_FIRST_PATHS = 2**13
# The power of the paths by which an error falls: at worst, where smoothing narrows, and at best, with Sobol points.
_SLOWEST, _FASTEST = 0.42, 1.0
# Aim a little under, since a standard error is itself an estimate.
_MARGIN = 1.1
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 256
_ERROR = Number(positive=True, ndims=(0, 1, 2, 3))


def run_to_tolerance(greeks: Callable[[int], Risk], tolerance: Mapping[str, float], budget: int, fewest: int) -> Risk:
    """The first of a few ever larger runs that meets `tolerance`, or else one of `budget` paths."""
    if not isinstance(tolerance, Mapping) or not tolerance:
        raise refuse("tolerance", tolerance, 'it must map figures to standard errors, such as {"delta": 0.001}')
    wanted = {name: _ERROR.coerce(f"tolerance[{name!r}]", error) for name, error in tolerance.items()}
    paths = min(max(_FIRST_PATHS, fewest), budget)
    last: tuple[int, float] | None = None
    while True:
        risk = greeks(paths)
        errors = {name: _error(risk, name) for name in wanted}
        excess = max(np.max(errors[name] / error) for name, error in wanted.items())
        # No spread at all may only mean that no path has reached the payoff yet.
        blind = risk.stderr.price == 0 and (risk.price == 0 or (risk.control_variates and np.any(risk.delta)))
        if (excess <= 1 and not blind) or paths == budget:
            return risk.with_run(tolerance_met=bool(excess <= 1))
        # A hopeful guess costs one short run more, and a gloomy one a run that is far too long.
        rate = _FASTEST if risk.sampler == "sobol" else 0.5
        if last:
            rate = np.clip(math.log(last[1] / max(excess, 1e-9)) / math.log(paths / last[0]), _SLOWEST, rate)
        growth = _MOST_GROWTH if blind else np.clip((_MARGIN * excess) ** (1 / rate), _LEAST_GROWTH, _MOST_GROWTH)
        paths, last = min(math.ceil(paths * growth), budget), None if blind else (paths, excess)


def _error(risk: Risk, name: str) -> np.ndarray:
    try:
        return np.asarray(operator.attrgetter(name)(risk.stderr), float)
    except (AttributeError, TypeError, ValueError):
        names = ", ".join(["price", *risk.headline])
        raise refuse(
            "A key of tolerance", name, f'it must be {names}, or a path such as "gradient.model.spot"'
        ) from None
