"""The local vol between two expiries: constant in time, and fitted to the later one's quotes by Newton's method."""

import math
from typing import NamedTuple

import numpy as np

from aadmc.calibration.local_vol.dupire import Solved, Step
from aadmc.calibration.local_vol.knots import hats
from aadmc.calibration.local_vol.roughness import Penalty, Roughness
from aadmc.calibration.local_vol.targets import Targets
from aadmc.core.rules import VOL
from aadmc.core.types import Array

_MOST_ITERATIONS, _MOST_HALVINGS = 60, 12
# Moves in log-vol: the longest, one short enough to trust the exact Hessian after, and one that ends the search.
_LONGEST_MOVE, _SHORT_MOVE, _LAST_MOVE = 1.0, 0.3, 1e-5
# No trial's option may be further from the forward, in its own deviations, since its price would be lost in rounding.
_FURTHEST = 12.0
# A later quote is a ceiling of this weight. It is lowered by this power of the ratio of expiries, to leave some vol.
_CEILING_WEIGHT, _CEILING_POWER = 0.1, 1 / 8


class Trial(NamedTuple):
    log_vols: Array
    #: The time values at the end of the period.
    values: Array
    record: list[Solved]
    deviations: Array
    penalty: Penalty
    loss: float


class Expansion(NamedTuple):
    """Derivatives around a trial. A direction is a knot's log-vol, or after those a move in the starting values."""

    #: [level, direction], of the time values.
    tangents: Array
    #: [quote, direction], of the errors.
    jacobian: Array
    #: Of the loss: [knot], [knot, knot] with the errors taken as linear, and [knot, direction].
    gradient: Array
    gauss_newton: Array
    hessian: Array


class Period:
    """`chosen` are the quotes at its end, and `start` the time values that earlier periods leave.

    `ceilings` are later quotes, which count only while the period ends above them.
    """

    def __init__(
        self, targets: Targets, chosen: Array, knots: Array, steps: list[Step], start: Array, ceilings: Array
    ) -> None:
        self.targets, self.chosen, self.knots, self.steps, self.start = targets, chosen, knots, steps, start
        self.used = np.concatenate([chosen, ceilings])
        self.expiry, self.options = targets.maturities[chosen[0]], targets.options.only(self.used)
        self.reader = targets.dupire.mesh.reader(self.options.levels)
        self.is_own = np.arange(len(self.used)) < len(chosen)
        self.shares = np.maximum((self.expiry / targets.maturities[self.used]) ** _CEILING_POWER, 0.5)
        self.goals = self.shares * targets.deviations[self.used]
        self.weights = np.where(
            self.is_own, targets.weights[self.used] / targets.weights[chosen].mean(), _CEILING_WEIGHT
        )
        self.typical_vol = np.average(targets.quotes.vols[chosen], weights=targets.weights[chosen])
        self.roughness = Roughness(knots, self.expiry)

    def fit(self, since: float) -> tuple[Trial, bool]:
        """The best trial for a period that starts at `since`, and whether it is a minimum."""
        trial, moved = self._first_trial(since), math.inf
        if not math.isfinite(trial.loss):
            return trial, False
        knot_weights = self._hats()
        for _ in range(_MOST_ITERATIONS):
            around = self._expand(trial, knot_weights, np.zeros((len(self.start), 0)))
            exact = moved < _SHORT_MOVE and np.linalg.eigvalsh(around.hessian)[0] > 0
            move = -np.linalg.solve(around.hessian if exact else around.gauss_newton, around.gradient)
            if (moved := np.abs(move).max()) < _LAST_MOVE:
                return self.trial(trial.log_vols + move), True
            if (better := self._descend(trial, move * min(1, _LONGEST_MOVE / moved))) is None:
                break
            trial, moved = better, np.abs(better.log_vols - trial.log_vols).max()
        return trial, False

    def trial(self, log_vols: Array) -> Trial:
        values, record = self.targets.dupire.march(self.start, self.steps, self.knots, np.exp(log_vols))
        deviations = self.options.deviations(self.reader @ values)
        deviations = np.where(self.is_own, deviations, np.maximum(deviations, self.goals))
        penalty = self.roughness.at(log_vols, self.typical_vol)
        loss = self.weights @ self._errors(deviations) ** 2 / 2 + penalty.value
        usable = (_FURTHEST * deviations > np.abs(self.options.moneyness)).all() and log_vols.max() < math.log(VOL.high)
        return Trial(log_vols, values, record, deviations, penalty, loss if usable else math.inf)

    def miss(self, trial: Trial) -> float:
        """The rms error as a share of the vols. Quotes of one option count as their mean, which is all a fit can do."""
        quoted, means = self.targets.by_strike(self.chosen)
        strikes = self.targets.quotes.strikes
        misses = trial.deviations[self.is_own] / means[np.searchsorted(strikes[quoted], strikes[self.chosen])] - 1
        return float(np.average(misses**2, weights=self.weights[self.is_own]) ** 0.5)

    def linearised(self, log_vols: Array, earlier: Array) -> tuple[Expansion, Array]:
        """The expansion with the columns of `earlier` as moves, and the gradient's derivative [knot, used quote]."""
        around = self._expand(self.trial(log_vols), self._hats(), earlier)
        by_error = around.jacobian[:, : len(self.knots)].T * (
            self.shares * self.targets.slopes[self.used] / self.expiry**0.5
        )
        by_penalty = self.roughness.gradient_slope(log_vols, self.typical_vol) / len(self.chosen)
        return around, (np.outer(by_penalty, self.is_own) - by_error) * self.weights

    def _errors(self, deviations: Array) -> Array:
        return (deviations - self.goals) / self.expiry**0.5

    def _hats(self) -> list[Array]:
        return [hats(self.knots, step.log_spots) for step in self.steps]

    def _first_trial(self, since: float) -> Trial:
        """The mean forward vol with twice the quoted skew, or failing that a flat vol that reaches every strike."""
        quoted, deviations = self.targets.by_strike(self.chosen)
        options, log_strikes = self.targets.options.only(quoted), np.log(self.targets.quotes.strikes[quoted])
        money = np.abs(options.moneyness).argmin(keepdims=True)
        accrued = options.only(money).deviations(self.targets.dupire.mesh.reader(options.levels[money]) @ self.start)
        variance = max(deviations[money].item() ** 2 - np.nan_to_num(accrued).item() ** 2, 0)
        vol = max((variance / (self.expiry - since)) ** 0.5, self.typical_vol / 4)
        skewed = vol * np.interp(self.knots, log_strikes, deviations / deviations[money]) ** 2
        flat = np.full(len(self.knots), deviations.max() / (self.expiry - since) ** 0.5)
        first, second = np.log(np.minimum([skewed, flat], 0.9 * VOL.high))
        return trial if math.isfinite((trial := self.trial(first)).loss) else self.trial(second)

    def _descend(self, trial: Trial, move: Array) -> Trial | None:
        for halvings in range(_MOST_HALVINGS):
            # The slack is for rounding, which hides the gain from a last short move.
            if (other := self.trial(trial.log_vols + move / 2**halvings)).loss <= trial.loss * (1 + 1e-8) + 1e-22:
                return other
        return None

    def _expand(self, trial: Trial, knot_weights: list[Array], earlier: Array) -> Expansion:
        own, vols, root_time = len(self.knots), np.exp(trial.log_vols), self.expiry**0.5
        by_value = (self.is_own | (trial.deviations > self.goals)) / (self.options.vegas(trial.deviations) * root_time)
        pulls = self.weights * self._errors(trial.deviations)
        cotangent = self.reader.T @ (pulls * by_value)
        tangents, second = self.targets.dupire.derivatives(trial.record, knot_weights, earlier, cotangent)
        to_logs = np.concatenate([vols, np.ones(earlier.shape[1])])
        tangents *= to_logs

        jacobian = by_value[:, None] * (self.reader @ tangents)
        mine = jacobian[:, :own].T
        gradient, bends = mine @ pulls, pulls * self.options.log_vega_slopes(trial.deviations) * root_time
        hessian = (mine * (self.weights - bends)) @ jacobian + vols[:, None] * second * to_logs
        hessian[:, :own] += np.diag(gradient) + trial.penalty.hessian
        gauss_newton = (mine * self.weights) @ mine.T + trial.penalty.hessian
        return Expansion(tangents, jacobian, gradient + trial.penalty.gradient, gauss_newton, hessian)
