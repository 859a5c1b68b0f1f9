"""Lists and counts as data of a fixed shape, so that a change of length does not recompile."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from aadmc.core.inputs import Inputs
from aadmc.core.rules import Flag, Number
from aadmc.core.types import Array


class Padded(NamedTuple):
    """What a schedule, a history or a flag holds by the time `prepare` reads it."""

    #: Zeros follow the live entries. None for a schedule that is only a count, and for a flag, which counts 0 or 1.
    values: Array | None
    count: Array

    @property
    def live(self) -> Array:
        """Which entries of `values` are real."""
        assert self.values is not None
        return jnp.arange(len(self.values)) < self.count


def capacity_for(count: int, least: int = 64) -> int:
    """The table length that holds `count` entries: 64, 512, then powers of two."""
    return max(least, 64 if count <= 64 else max(512, 1 << (count - 1).bit_length()))


def pad(inputs: Any) -> Any:
    """`inputs` with every field of varying length turned into a `Padded`."""
    changes: dict[str, Any] = {}
    for name, rule in inputs.rules.items():
        value = getattr(inputs, name)
        if isinstance(value, Inputs):
            changes[name] = pad(value)
        elif isinstance(rule, Flag) or (isinstance(rule, Number) and rule.padded):
            if isinstance(value, int):
                changes[name] = Padded(None, float(value))
            elif isinstance(value, np.ndarray):
                spare = [(0, capacity_for(len(value)) - len(value))] + [(0, 0)] * (value.ndim - 1)
                changes[name] = Padded(np.pad(value, spare), float(len(value)))
    return inputs.with_leaves(changes)
