"""Fits one period after another, from today to the last expiry."""

from typing import NamedTuple

import numpy as np

from aadmc.calibration.local_vol.arbitrage import butterflies, calendars, refuse_gross, repeats
from aadmc.calibration.local_vol.knots import place_knots, widened
from aadmc.calibration.local_vol.period import Period
from aadmc.calibration.local_vol.targets import Targets
from aadmc.core.types import Array

# An expiry's quotes settle its smile up to this many deviations beyond its outer strikes.
_SETTLED = 0.5


class Fitted(NamedTuple):
    period: Period
    log_vols: Array
    is_minimum: bool
    #: The rms error, as a share of the vols.
    miss: float


def bootstrap(targets: Targets) -> tuple[Array, list[Fitted], list[str]]:
    """The grid's nodes in log-spot, each period's fit, and a sentence for each slight arbitrage."""
    numbers = np.unique(targets.expiry[targets.is_fitted])
    groups = [np.flatnonzero(targets.is_fitted & (targets.expiry == number)) for number in numbers]
    log_strikes = [np.log(np.unique(targets.quotes.strikes[chosen])) for chosen in groups]
    nodes, all_knots = place_knots(log_strikes, targets.expiries[numbers])
    sentences = refuse_gross(
        [each for chosen in groups for each in repeats(targets, chosen) + butterflies(targets, chosen)]
    )

    fits: list[Fitted] = []
    values, since, done = targets.dupire.today(), 0.0, 0
    for number, chosen, knots in zip(numbers, groups, all_knots, strict=True):
        if fits:
            sentences += refuse_gross(calendars(targets, chosen, fits[-1].period.chosen, values))
        steps = [step for each in targets.dupire.steps[done : number + 1] for step in each]
        period = Period(targets, chosen, knots, steps, values, ceilings=chosen[:0])
        trial, is_minimum = period.fit(since)
        # Where this expiry has no quotes, its smile is a guess, which must not make an arbitrage of later ones.
        if _exceeds(targets, trial.values, later := _later_and_beyond(targets, chosen)):
            period = Period(targets, chosen, widened(knots, nodes), steps, values, ceilings=later)
            trial, is_minimum = period.fit(since)
        fits.append(Fitted(period, trial.log_vols, is_minimum, period.miss(trial)))
        values, since, done = trial.values, period.expiry, number + 1
    return nodes, fits, sentences


def _later_and_beyond(targets: Targets, chosen: Array) -> Array:
    """The quotes of later expiries, at a moneyness that the `chosen` ones do not settle."""
    places, margin = np.log(targets.options.levels), _SETTLED * np.median(targets.deviations[chosen])
    beyond = (places < places[chosen].min() - margin) | (places > places[chosen].max() + margin)
    return np.flatnonzero(targets.is_fitted & beyond & (targets.expiry > targets.expiry[chosen[0]]))


def _exceeds(targets: Targets, values: Array, chosen: Array) -> bool:
    options = targets.options.only(chosen)
    return (targets.dupire.mesh.reader(options.levels) @ values > options.time_values(targets.deviations[chosen])).any()
