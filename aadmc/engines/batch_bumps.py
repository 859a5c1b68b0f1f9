"""Bump-and-revalue for a batch: each number of a row moves in every entry at once."""

from collections.abc import Callable, Sequence

import numpy as np

from aadmc.core.batch import Batchable
from aadmc.core.rules import InputError
from aadmc.core.types import Array, is_traced
from aadmc.engines.batches import Batch
from aadmc.engines.bumps import named_leaves, plan_bumps, room_to_bump
from aadmc.engines.progress import with_progress


def bumped_sums(batch: Batch, size: float, only: Sequence[str] | str | None, revalue: Callable[..., Array]) -> Array:
    """For each entry: its price, then its slope in each number, or NaN if that has no bump.

    `revalue` takes the moved table, then the table that it moved from.
    """
    if is_traced(batch.leaves):
        raise InputError("`bump` needs plain numbers, but it got tracers: call it outside jit, grad and vmap")
    given = batch.packing.given
    rows = batch.rows(batch.leaves).reshape(-1, given.size)
    product, model = given.unpack(rows[0])
    rules = [rule for _, leaf, rule in named_leaves(product, model) for _ in range(np.size(leaf))]
    batched = np.array([isinstance(rule, Batchable) for rule in rules])

    sums = np.full((len(rows), 1 + given.size), np.nan)
    sums[:, 0] = revalue(rows, rows)
    for position, up, down, centre in with_progress(plan_bumps(product, model, size, only), "Bumping"):
        rule, values = rules[position], rows[:, position]
        if batched[position]:
            up, down = room_to_bump(values, size * np.maximum(np.abs(values), rule.typical), rule)
        about = rows if centre is None else np.where(batched, rows, centre)
        direction = np.arange(given.size) == position
        high, low = (revalue(about + np.reshape(step, (-1, 1)) * direction, about) for step in (up, -down))
        sums[:, 1 + position] = (high - low) / (up + down)
    return sums
