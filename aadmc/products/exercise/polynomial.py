"""The polynomials in which a policy is written."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from aadmc.core.types import Array

DEGREE = 5.0


@functools.cache
def exponents(weights: tuple[float, ...], degree: float) -> list[tuple[int, ...]]:
    """The powers of the variables in each term that weighs at most `degree`, lightest first."""
    if not weights:
        return [()]
    powers = range(int(degree / weights[0]) + 1)
    found = [(power, *rest) for power in powers for rest in exponents(weights[1:], degree - power * weights[0])]
    return sorted(found, key=lambda each: np.dot(each, weights))


def policy_exponents(weights: tuple[float, ...], count: int) -> list[tuple[int, ...]]:
    """The first `count` terms of a policy. After the mixed ones come higher powers of the first variable alone."""
    mixed = exponents(weights, DEGREE)
    return [*mixed, *((int(DEGREE) + 1 + more, *[0] * (len(weights) - 1)) for more in range(count - len(mixed)))]


def standardised(variables: Sequence[Array], centres: Array, scales: Array) -> list[Array]:
    """The variables on the range from -1 to 1 that training saw. A fit is not carried beyond it."""
    return [
        jnp.clip((x - centre) * scale, -1.0, 1.0) for x, centre, scale in zip(variables, centres, scales, strict=True)
    ]


def terms(variables: Sequence[Array], powers: Sequence[tuple[int, ...]]) -> list[Array]:
    """Products of Chebyshev polynomials, which stay far enough apart for float32."""
    tables = []
    for x, highest in zip(variables, map(max, zip(*powers, strict=True)), strict=True):
        table = [jnp.ones_like(x), x]
        while len(table) <= highest:
            table.append(2 * x * table[-1] - table[-2])
        tables.append(table)
    return [
        functools.reduce(jnp.multiply, (table[n] for table, n in zip(tables, each, strict=True))) for each in powers
    ]
