"""What a run of equal binomial steps needs, for a batch of options.

Each move is up or down with probability one half, and values are already discounted to today, so a step is a
plain average. Every level keeps the same window of nodes. An even level's node j has children j and j + 1,
and an odd level's has j - 1 and j.
"""

import math
from typing import NamedTuple

import numpy as np

from aadmc.core.types import Array

#: The window reaches this many standard deviations each way. Beyond it, values are linear in the spot.
REACH = 5
#: `Rights.nodes` runs this far past each end of the window.
MARGIN = 8


class Rights(NamedTuple):
    """Exercise at node j of level i pays received[i] - paid[i] * nodes[j]."""

    received: Array
    paid: Array
    nodes: Array
    #: The mean of a node's children over the node itself, for an even level and for an odd one.
    growth: Array
    #: The share of the full width over which `exercise.premium` smooths.
    taper: Array


class Levels(NamedTuple):
    """The fields have the options as their first axis."""

    steps: Array
    #: The gap to a node just outside the window over the gap just inside it: below, then above.
    edges: Array
    #: None if there is no exercise between dates.
    rights: Rights | None


def half_width(steps: int, reach: float = REACH) -> int:
    """The nodes on each side of the centre."""
    return math.ceil(reach * math.sqrt(steps) / 2) + 1


def cone(steps: int) -> Array:
    """The nodes on each side of the centre that matter at each level, for a run that starts from one spot."""
    levels = np.arange(steps + 1)
    return np.clip(np.ceil(REACH * np.sqrt(levels) / 2), 1, np.maximum((levels + 1) // 2, 1)).astype(np.int32)
