"""Fields whose arrays broadcast into a batch of separate valuations."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from aadmc.core.inputs import Inputs
from aadmc.core.rules import REAL, Number, refuse
from aadmc.core.types import Array

MAX_ENTRIES = 10**7


@dataclass(frozen=True)
class Batchable(Number):
    """A number of which an array may be a batch."""

    #: What the field accepts where there is no batch.
    single: Number = REAL

    def holds_assets(self) -> bool:
        return self.single.holds_assets()


def batchable(single: Number) -> Batchable:
    return Batchable(**vars(single), single=single).but(ndims=(0, 1, 2, 3), most=MAX_ENTRIES)


def arrays_of(inputs: Inputs) -> Iterator[tuple[str, Array]]:
    """The batchable fields that hold an array, by name."""
    for name, rule in inputs.rules.items():
        if isinstance(rule, Batchable) and len(getattr(value := getattr(inputs, name), "shape", ())):
            yield name, value


def batch_shape(*inputs: Inputs) -> tuple[int, ...]:
    """The shape to which the arrays broadcast."""
    shape: tuple[int, ...] = ()
    for each in inputs:
        for name, value in arrays_of(each):
            try:
                shape = np.broadcast_shapes(shape, value.shape)
            except ValueError:
                fix = f"it must broadcast with the arrays before it, of shape {shape}"
                raise refuse(f"The shape of {type(each).__name__} {name}", value.shape, fix) from None
    return shape


def check_single(inputs: Any) -> None:
    """Refuse arrays that only a batch could hold."""
    for name, value in arrays_of(inputs):
        rule = inputs.rules[name].single
        if value.ndim not in rule.ndims or value.size > rule.most:
            rule.coerce(f"{type(inputs).__name__} {name}", value)
