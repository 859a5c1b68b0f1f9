"""The smoothed indicator that every differentiated peer needs: across a hard barrier, Greeks come out wrong.

It integrates the fourth-order kernel 15/32 (3 - 7 u^2) (1 - u^2). The arithmetic suits both JAX and Numba.
"""

from typing import Any

# At this reach the kernel has the bias of the fourth-order Gaussian kernel.
_REACH = 63.0**0.25


def half_width(vol: float, interval: float, paths: int) -> float:
    return _REACH * vol * interval**0.5 * paths**-0.125


def rise(u: Any) -> Any:
    """Goes from 0 to 1 as `u` goes from -1 to 1."""
    return 0.5 + u * (45.0 + u * u * (21.0 * u * u - 50.0)) / 32.0


def rise_slope(u: Any) -> Any:
    return 15.0 / 32.0 * (3.0 - 7.0 * u * u) * (1.0 - u * u)
