"""Polynomial stand-ins for smooth functions, good to the last bits of a float type."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import fft

from aadmc.core.types import Array

_NODES = 64


def fit(function: Callable[[Array], Array], low: float, high: float, dtype: Any, centre: float = 0.0) -> list[float]:
    """Coefficients, lowest first, of a polynomial in (x - centre) that matches `function` on [low, high]."""
    nodes = np.cos(np.pi * (np.arange(_NODES) + 0.5) / _NODES)
    series = fft.dct(function(low + (high - low) * (nodes + 1) / 2)) / _NODES
    series[0] /= 2
    negligible = np.abs(series) < max(np.finfo(dtype).eps, 3e-16) * np.abs(series).max()
    # Two in a row, since an even or odd function has every other term zero.
    degree = int(np.argmax(negligible[:-1] & negligible[1:]))
    fitted = chebyshev.Chebyshev(series[:degree], [low - centre, high - centre])
    return [float(each) for each in np.real(fitted.convert(kind=np.polynomial.Polynomial).coef)]


def horner(x: Any, coefficients: Sequence[Any]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x * total + coefficient
    return total
