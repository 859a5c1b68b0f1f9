"""How many paths a policy is trained on."""

import math
from typing import Any

from aadmc.core.padding import capacity_for
from aadmc.core.rules import date_count
from aadmc.engines.packing import Form
from aadmc.engines.regression.fit import FEWEST_PATHS
from aadmc.engines.regression.training import Syllabus
from aadmc.models.model import Model
from aadmc.program.sections import POLICIES
from aadmc.program.timeline import Outline

_FEW_DATES = 16
_PRICED_FOR_EACH = 16
# The most paths times dates for one policy, which bounds the memory.
_MOST_HELD = 2**26


def syllabus_for(padded: Form, outline: Outline, option: Any, model: Model, paths: int, device: Any) -> Syllabus:
    """A policy's loss falls as 1 / its paths. Sizes are powers of four, so that few need compiling."""
    room = 1 + (outline.capacity if option.is_american else capacity_for(date_count(option.exercise)))
    # More variables take more terms, and a hedge takes less noise out of a long wait.
    more = (
        4
        if model.factors().normals > 1 or (not option.is_american and date_count(option.exercise) <= _FEW_DATES)
        else 1
    )
    wanted = max(min(paths / (_PRICED_FOR_EACH * POLICIES), _MOST_HELD / (more * room)) / FEWEST_PATHS, 1)
    return Syllabus(padded, outline, FEWEST_PATHS * more * 4 ** round(math.log(wanted, 4)), room, device)
