"""Estimates a run's biases from reruns on the same paths."""

from typing import NamedTuple

import numpy as np

from aadmc.core.types import Array
from aadmc.engines.paths import Paths
from aadmc.engines.risk import Risk
from aadmc.engines.table import bias_table
from aadmc.engines.valuation import finite

_WIDER = 2
_OTHER_STEPS = 4


class BiasCheck(NamedTuple):
    """`risk`, and for each of its figures the estimate of each bias, with its own standard error in `stderr`."""

    risk: Risk
    smoothing: Risk
    time_step: Risk

    def __repr__(self) -> str:
        return bias_table(*self)


def check_bias(paths: Paths, maturity: float) -> BiasCheck:
    def sums_of(run: Paths) -> Array:
        return finite(run.revalue(run.values, adjoint=True))

    base = sums_of(paths)
    # Smoothing's bias goes as the fourth power of the width.
    smoothing = (sums_of(paths.with_smoothing(_WIDER)) - base) / (_WIDER**4 - 1)
    time_step = np.zeros_like(base)
    if paths.outline.subdivided and maturity > 0:
        # Longer steps magnify the bias. Where dates leave no room for them, shorter ones must do.
        steps = paths.step_count()
        other = paths.with_steps(steps / _OTHER_STEPS / maturity)
        if 2 * other.step_count() > steps:
            other = paths.with_steps(steps * _OTHER_STEPS / maturity)
        # Taken as first order in the step, which overstates the bias of a second-order scheme.
        time_step = (sums_of(other) - base) / (steps / other.step_count() - 1)
    return BiasCheck(*(paths.risk_of(sums, paths.run(adjoint=True)) for sums in (base, smoothing, time_step)))
