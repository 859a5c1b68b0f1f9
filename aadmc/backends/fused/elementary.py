"""Elementary functions as branch-free arithmetic, for any target and either precision."""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy import special

from aadmc.backends.fused.graph import F32, I32, I64, Node, apply, constant, maximum, minimum, select
from aadmc.core.normal import erfinv_ratio
from aadmc.core.polynomials import fit, horner
from aadmc.core.types import Array

_LN2 = math.log(2)
# The first part has few bits, so its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469057e-4

_FITS: dict[str, tuple[Callable[[Array], Array], float, float]] = {
    "expm1(x)/x": (special.exprel, -_LN2 / 2, _LN2 / 2),
    "log1p(x)/x": (lambda x: np.log1p(x) / x, math.sqrt(0.5) - 1, math.sqrt(2) - 1),
    "atanh(s)/s": (lambda y: np.arctanh(np.sqrt(y)) / np.sqrt(y), 0, 0.0295),
    "erf(x)/x": (lambda y: special.erf(np.sqrt(y)) / np.sqrt(y), 0, 0.25),
    "erfcx": (lambda t: special.erfcx(3 / t - 3) / t, 0.09, 1),
}


@functools.cache
def _coefficients(name: str, dtype: np.dtype) -> tuple[float, list[float]]:
    function, low, high = _FITS[name]
    centre = 0.0 if high - low < 0.8 else (low + high) / 2
    return centre, fit(function, low, high, dtype, centre)


def _polynomial(name: str, x: Node) -> Node:
    centre, coefficients = _coefficients(name, x.dtype)
    return horner(x - centre, coefficients)


def _integer_type(x: Node) -> np.dtype:
    return I32 if x.dtype == F32 else I64


def _exp_parts(x: Node) -> tuple[Node, Node]:
    """A power of two and a small excess, with exp(x) = power * (1 + excess)."""
    info = np.finfo(x.dtype)
    # At these limits the exponent field is all zeros or all ones, which gives 0 and infinity.
    x = minimum(maximum(x, (info.minexp - 1) * _LN2), info.maxexp * _LN2)
    # Adding this rounds to a whole number, and leaves the biased exponent in the lowest bits.
    shifter = 1.5 * 2.0**info.nmant + (info.maxexp - 1)
    shifted = x * (1 / _LN2) + shifter
    exponent = shifted - shifter
    reduced = exponent * -_LN2_LOW + (exponent * -_LN2_HIGH + x)
    power = (shifted.bits_as(_integer_type(x)) << info.nmant).bits_as(x.dtype)
    return power, reduced * _polynomial("expm1(x)/x", reduced)


def exp(x: Node) -> Node:
    power, excess = _exp_parts(x)
    return power * (excess + 1.0)


def expm1(x: Node) -> Node:
    power, excess = _exp_parts(x)
    return select(x > 40.0, exp(x), power * excess + (power - 1.0))


def log_of_positive(x: Node) -> Node:
    """The logarithm of a number known to be positive and finite."""
    mantissa, integer = np.finfo(x.dtype).nmant, _integer_type(x)
    bits = x.bits_as(integer)
    offset = bits - x.dtype.type(math.sqrt(0.5)).view(integer).item()
    excess = (bits - (offset & -(1 << mantissa))).bits_as(x.dtype) - 1.0
    if x.dtype == F32:
        return (offset >> mantissa).to(F32) * _LN2 + excess * _polynomial("log1p(x)/x", excess)
    exponent = apply("shift_right_logical", offset, 32).to(I32) >> (mantissa - 32)
    s = excess / (excess + 2.0)
    return exponent.to(x.dtype) * _LN2 + (s + s) * _polynomial("atanh(s)/s", s * s)


def log(x: Node) -> Node:
    edge = select(apply("eq", x, 0.0), -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), log_of_positive(x), edge)


def log1p(x: Node) -> Node:
    rounded = x + 1.0
    correction = select((rounded > 0.0) & (rounded < 2.0), (x - (rounded - 1.0)) / rounded, 0.0)
    return log(rounded) + correction


def tanh(x: Node) -> Node:
    grown = expm1(minimum(x, 20.0) * 2.0)
    return grown / (grown + 2.0)


def power(x: Node, y: Node) -> Node:
    y = y.to(x.dtype)
    size = select(apply("eq", y, 0.0), 1.0, apply("exp", y * apply("log", abs(x))))
    whole, even = (apply("eq", apply("floor", z), z) for z in (y, y * 0.5))
    return select(x < 0.0, select(whole, select(even, size, -size), math.nan), size)


def integer_power(x: Node, exponent: int) -> Node:
    if exponent < 0:
        return 1.0 / integer_power(x, -exponent)
    if exponent == 0:
        return constant(1, x.dtype)
    half = integer_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def erfc(x: Node) -> Node:
    t = 3.0 / (abs(x) + 3.0)
    # The derivative has this same exponential, which is then computed once.
    tail = apply("exp", -(x * x)) * t * _polynomial("erfcx", t)
    return select(x < 0.0, 2.0 - tail, tail)


def erf(x: Node) -> Node:
    outer = 1.0 - erfc(abs(x))
    return select(abs(x) < 0.5, x * _polynomial("erf(x)/x", x * x), select(x < 0.0, -outer, outer))


def erf_inv(x: Node) -> Node:
    w = -apply("log", (1.0 - x) * (x + 1.0))
    scale = erfinv_ratio(w, select, functools.partial(apply, "sqrt"))
    return x * select(apply("eq", abs(x), 1.0), math.inf, scale)
