"""The derivative of the fitted vols in the quotes, by the implicit function theorem."""

import numpy as np

from aadmc.calibration.local_vol.period import Period
from aadmc.core.types import Array


class Sensitivity:
    """Each period's loss has no gradient in its own log-vols, and depends on no later period."""

    def __init__(self, periods: list[Period], log_vols: list[Array]) -> None:
        self.periods = periods
        #: For each period, the gradient's derivatives: in its own log-vols, in all earlier ones, and in its quotes.
        self.blocks: list[tuple[Array, Array, Array]] = []
        tangents = np.zeros((len(periods[0].start), 0))
        for period, fitted in zip(periods, log_vols, strict=True):
            around, by_quote = period.linearised(fitted, tangents)
            own, earlier = np.hsplit(around.hessian, [len(fitted)])
            self.blocks.append((own, earlier, by_quote))
            tangents = np.roll(around.tangents, -len(fitted), axis=1)

    def pull_back(self, gradients: Array) -> Array:
        """From [row, knot] in the log-vols of all periods, to [row, quote]."""
        by_quote = np.zeros((len(gradients), len(self.periods[0].targets.quotes)))
        for period, (own, earlier, quoted) in zip(reversed(self.periods), reversed(self.blocks), strict=True):
            gradients, last = np.hsplit(gradients, [earlier.shape[1]])
            adjoints = -np.linalg.solve(own.T, last.T).T
            by_quote[:, period.chosen] = adjoints @ quoted
            gradients = gradients + adjoints @ earlier
        return by_quote
