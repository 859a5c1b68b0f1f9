"""The error of every quote under the fitted vols, those left out of the fit included."""

import numpy as np

from aadmc.calibration.local_vol.targets import FAR, Targets
from aadmc.core.types import Array

_POINTS = (np.arange(64) + 0.5) / 64


def residuals(targets: Targets, spot: float, rows: list[tuple[Array, Array]]) -> Array:
    """The model's vol less the quote. `rows` holds the knots and vols that lead up to each of the expiries."""
    dupire, values, found = targets.dupire, targets.dupire.today(), np.zeros(len(targets.quotes))
    for number, (steps, row) in enumerate(zip(dupire.steps, rows, strict=True)):
        values, chosen = dupire.march(values, steps, *row)[0], targets.expiry == number
        found[chosen] = dupire.mesh.reader(targets.options.levels[chosen]) @ values
    deviations = targets.options.deviations(found)
    errors = (deviations - targets.deviations) / targets.slopes

    left_out = np.flatnonzero(~targets.is_fitted)
    limits = _far_wing_vols(targets, left_out, spot, rows)
    is_far = np.abs(targets.options.moneyness[left_out]) > FAR * limits * np.sqrt(targets.maturities[left_out])
    errors[left_out] = np.where(
        is_far | ~(deviations[left_out] > 0), limits - targets.quotes.vols[left_out], errors[left_out]
    )
    return errors


def _far_wing_vols(targets: Targets, chosen: Array, spot: float, rows: list[tuple[Array, Array]]) -> Array:
    """Far out, a price is too small to solve for. Its vol is near the harmonic mean on the way to the strike."""
    way = np.log(spot) + np.log(targets.quotes.strikes[chosen] / spot)[:, None] * _POINTS
    variances = np.zeros(len(chosen))
    for number, (length, row) in enumerate(zip(np.diff(targets.expiries, prepend=0.0), rows, strict=True)):
        variances += (targets.expiry[chosen] >= number) * length / (1 / np.interp(way, *row)).mean(axis=1) ** 2
    return np.sqrt(variances / targets.maturities[chosen])
