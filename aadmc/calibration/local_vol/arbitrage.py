"""Finds calendar and butterfly arbitrage among quotes, and names them."""

from typing import NamedTuple

import numpy as np

from aadmc.calibration.local_vol.targets import Targets
from aadmc.core.rules import InputError
from aadmc.core.types import Array

# A gross arbitrage survives a move of every vol by this share of itself. Close strikes make butterflies of mere noise.
_GROSS_CALENDAR, _GROSS_BUTTERFLY = 0.02, 0.05
# It also earns this share of the spot's standard deviation, which noise far in a wing does not.
_GROSS_PROFIT = 0.002
# A smaller move is within the error of the forward equation.
_LEAST_MOVE = 1e-5
_MOST_NAMED = 5


class Arbitrage(NamedTuple):
    sentence: str
    is_gross: bool = False


def refuse_gross(found: list[Arbitrage]) -> list[str]:
    """The sentences for slight arbitrage, which a fit passes through."""
    if gross := [each.sentence for each in found if each.is_gross]:
        more = f" There are {len(gross) - _MOST_NAMED} more." * (len(gross) > _MOST_NAMED)
        fix = "No local vol comes close: correct these quotes, drop them, or give them a weight of 0."
        raise InputError(f"{' '.join(gross[:_MOST_NAMED])}{more} {fix}")
    return [each.sentence for each in found]


def repeats(targets: Targets, chosen: Array) -> list[Arbitrage]:
    """Two vols for one option, such as a bid and an offer. The fit takes their mean."""
    quotes = targets.quotes
    ordered = chosen[np.lexsort((quotes.vols[chosen], quotes.strikes[chosen]))]
    clashes = (np.diff(quotes.strikes[ordered]) == 0) & (np.diff(quotes.vols[ordered]) > 0)
    return [
        Arbitrage(
            f"One option has two vols: {quotes.vols[low]:g} in {quotes.name_of(low)},"
            f" and {quotes.vols[high]:g} in {quotes.name_of(high)}."
        )
        for low, high in zip(ordered[:-1][clashes], ordered[1:][clashes], strict=True)
    ]


def butterflies(targets: Targets, chosen: Array) -> list[Arbitrage]:
    """Among the quotes of one expiry, prices must be convex in the strike. At each end, that makes a spread."""
    quoted, deviations = targets.by_strike(chosen)
    if len(quoted) < 2:
        return []
    options, names = targets.options.only(quoted), [targets.quotes.name_of(at) for at in quoted]
    # Nothing has time value at a strike of 0, or at one out of all reach.
    strikes = np.concatenate([[0.0], options.strikes, [1e30]])
    values = np.pad(options.time_values(deviations), 1)
    exposures = np.pad(options.vegas(deviations) * deviations, 1)
    low, middle, high, forward = strikes[:-2], strikes[1:-1], strikes[2:], options.forwards
    lower, upper = (high - middle) / (high - low), (middle - low) / (high - low)
    intrinsic = np.maximum(np.minimum(lower * (forward - low), upper * (high - forward)), 0)
    profits = values[1:-1] - lower * values[:-2] - upper * values[2:] - intrinsic
    moves = profits / (exposures[1:-1] + lower * exposures[:-2] + upper * exposures[2:])

    found = []
    for at in np.flatnonzero(moves > _LEAST_MOVE):
        beside = " and ".join(names[other] for other in (at - 1, at + 1) if 0 <= other < len(names))
        kind = "butterfly" if 0 < at < len(names) - 1 else "butterfly or spread"
        sentence = f"There is a {kind} arbitrage: {names[at]} is too dear beside {beside}"
        found.append(_sized(sentence, moves[at], _GROSS_BUTTERFLY, profits[at] / np.median(deviations)))
    return found


def calendars(targets: Targets, chosen: Array, before: Array, values: Array) -> list[Arbitrage]:
    """At a fixed moneyness, no option may be worth less than the time `values` fitted to the quotes `before`."""
    quoted, deviations = targets.by_strike(chosen)
    earlier, earlier_deviations = targets.by_strike(before)
    options, earlier_options = targets.options.only(quoted), targets.options.only(earlier)

    def smile(levels: Array) -> Array:
        return targets.dupire.mesh.reader(levels) @ values

    # The smile is bent through its own quotes, so that an error of the fit neither makes nor hides an arbitrage.
    misses = earlier_deviations - earlier_options.deviations(smile(earlier_options.levels))
    accrued = options.deviations(smile(options.levels)) + np.interp(options.levels, earlier_options.levels, misses)
    moves, profits = (accrued - deviations) / (accrued + deviations), (accrued - deviations) * options.vegas(deviations)

    found = []
    for at in np.flatnonzero(moves > _LEAST_MOVE):
        nearest = earlier[np.abs(earlier_options.levels - options.levels[at]).argmin()]
        quotes, excess = targets.quotes, accrued[at] - deviations[at]
        sentence = (
            f"There is a calendar arbitrage: {quotes.name_of(quoted[at])} has vol {quotes.vols[quoted[at]]:g}, but the"
            f" earlier smile through {quotes.name_of(nearest)}, at vol {quotes.vols[nearest]:g}, needs at least"
            f" {quotes.vols[quoted[at]] + excess / targets.slopes[quoted[at]]:.4f}"
        )
        found.append(_sized(sentence, moves[at], _GROSS_CALENDAR, profits[at] / np.median(deviations)))
    return found


def _sized(sentence: str, move: float, gross_move: float, profit: float) -> Arbitrage:
    size = f"It takes a move of {100 * move:.2g}% of each vol to remove."
    return Arbitrage(f"{sentence}. {size}", bool(move > gross_move and profit > _GROSS_PROFIT))
