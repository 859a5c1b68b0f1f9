"""What every way of valuing quotes gives a fit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from aadmc.core.types import Array


class Valued(NamedTuple):
    """A model's value for each quote. Derivatives are in the free numbers, and are found only on demand."""

    values: Array
    #: The standard error of each.
    errors: Array
    #: Gives the derivatives, [quote, free number].
    slopes: Callable[[], Array]
    #: Gives the gradient of a weighted sum of the values, which may cost far less than `slopes`.
    pull_back: Callable[[Array], Array]
    #: Marks each vol whose price is too near a bound to tell it.
    unresolved: Array = False

    @staticmethod
    def of(values: Array, slopes: Array, errors: Array = 0.0) -> "Valued":
        return Valued(values, errors + np.zeros(len(values)), lambda: slopes, lambda weights: weights @ slopes)


#: A function of all the model's numbers.
Pricer = Callable[[Array], Valued]


class Vanillas(NamedTuple):
    """European options, with one entry for each."""

    #: +1 for a call, -1 for a put.
    signs: Array
    strikes: Array
    maturities: Array

    @property
    def kinds(self) -> Array:
        return np.where(self.signs > 0, "call", "put")


def joined(parts: Sequence[tuple[Sequence[int], Pricer]]) -> Pricer:
    """One pricer from several, each with the indices of its own quotes."""
    order = np.argsort(np.concatenate([own for own, _ in parts]))

    def value(numbers: Array) -> Valued:
        found = [pricer(numbers) for _, pricer in parts]
        return Valued(
            np.concatenate([each.values for each in found])[order],
            np.concatenate([each.errors for each in found])[order],
            lambda: np.concatenate([each.slopes() for each in found])[order],
            lambda weights: sum(each.pull_back(weights[own]) for (own, _), each in zip(parts, found, strict=True)),
        )

    return value
