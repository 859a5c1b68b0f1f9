"""The derivative of the fitted vols in the quotes, by the implicit function theorem."""

import numpy as np

from aadmc.calibration.local_vol.bootstrap import Fitted
from aadmc.core.types import Array


class Sensitivity:
    """Each period's loss has no gradient in its own log-vols, and depends on no later period's."""

    def __init__(self, fits: list[Fitted]) -> None:
        self.periods = [each.period for each in fits]
        #: For each period, the gradient's derivatives: in its own log-vols, in all earlier ones, and in its quotes.
        self.blocks: list[tuple[Array, Array, Array]] = []
        tangents = np.zeros((len(self.periods[0].start), 0))
        for each in fits:
            around, by_quote = each.period.linearised(each.log_vols, tangents)
            own, earlier = np.hsplit(around.hessian, [len(each.log_vols)])
            self.blocks.append((own, earlier, by_quote))
            tangents = np.roll(around.tangents, -len(each.log_vols), axis=1)

    def pull_back(self, gradients: Array) -> Array:
        """From [row, knot] in the log-vols of all periods, to [row, quote]."""
        by_quote = np.zeros((len(gradients), len(self.periods[0].targets.quotes)))
        for period, (own, earlier, quoted) in zip(reversed(self.periods), reversed(self.blocks), strict=True):
            gradients, last = np.hsplit(gradients, [earlier.shape[1]])
            adjoints = -np.linalg.solve(own.T, last.T).T
            by_quote[:, period.used] += adjoints @ quoted
            gradients = gradients + adjoints @ earlier
        return by_quote
