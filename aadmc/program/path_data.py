"""Every number that a path may read, prepared in ordinary JAX and laid out in slots."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.protocol import OftenZero, PerStep
from aadmc.core.rules import refuse
from aadmc.core.types import Array, PyTree
from aadmc.market.curves import discount
from aadmc.models.model import Model
from aadmc.products.product import Product, Setting
from aadmc.program.path_program import Slot
from aadmc.program.timeline import Timeline


class PathData(NamedTuple):
    """Every number that a path may read."""

    coefficients: PyTree
    terms: PyTree
    spot: Array
    maturity: Array
    final_discount: Array
    #: About the price. Taking it off each value quietens the likelihood ratio.
    baseline: Array
    time: PyTree
    discount: PyTree
    #: For each event: whether it is due, and the position of its date in its schedule.
    due: list[PyTree]
    position: list[PyTree]


def prepare(product: Product, model: Model, timeline: Timeline, paths: Array) -> PathData:
    """The data for padded inputs."""
    grid, vol = timeline.grid, model.typical_vol(product.maturity)
    jumps = [due[timeline.steps - 1] for event, due in zip(model.events(), timeline.due, strict=False) if event.handler]
    spot, vol = (as_seen(product, jnp.broadcast_to(each, jnp.shape(model.spot))) for each in (model.spot, vol))
    setting = Setting(
        spot, model.rate, vol, model.mixing(), paths, jnp.any(jnp.stack(jumps)) if jumps else None, grid.dates
    )
    return PathData(
        coefficients=model.prepare(grid),
        terms=product.prepare(setting),
        spot=spot,
        maturity=product.maturity,
        final_discount=discount(model.rate, product.payment_time),
        baseline=jnp.zeros(()),
        time=PerStep(grid.times[1:]),
        discount=PerStep(discount(model.rate, grid.times[1:])),
        due=[PerStep(due) for due in timeline.due],
        position=[PerStep(jnp.maximum(jnp.cumsum(due, dtype=np.int32) - 1, 0)) for due in timeline.due],
    )


def as_seen(product: Product, by_asset: Array) -> Array:
    """Numbers for each of a model's assets, in the shape that the product takes."""
    if product.many_assets is None:
        return by_asset
    if not product.many_assets and by_asset.size > 1:
        fix = f"a {type(product).__name__} is on one asset: give one spot, or use Basket, Autocallable or Payoff"
        raise refuse("The model's number of assets", by_asset.size, fix)
    return by_asset.reshape(-1 if product.many_assets else ())


def is_marked(node: Any) -> bool:
    return isinstance(node, PerStep | OftenZero)


def slot_of(leaf: Any, dtype: np.dtype) -> Slot:
    array = leaf[0] if is_marked(leaf) else leaf
    stored = {"f": dtype, "b": np.dtype(bool)}.get(array.dtype.kind, np.dtype(np.int32))
    if isinstance(leaf, PerStep):
        return Slot(array.shape[1:], stored, per_step=array.shape[0] > 1)
    return Slot(array.shape, stored, often_zero=isinstance(leaf, OftenZero))


def slot_arrays(data: PathData) -> list[Array]:
    """The data as one array for each slot."""
    leaves = jax.tree.leaves(data, is_leaf=is_marked)
    tables = [leaf.table[0] if isinstance(leaf, PerStep) and len(leaf.table) == 1 else leaf for leaf in leaves]
    return [jnp.asarray(array) for array in jax.tree.leaves(tables)]


def slot_numbers(data: PathData) -> PathData:
    """The number of each entry's slot."""
    structure = jax.tree.structure(data, is_leaf=is_marked)
    return jax.tree.unflatten(structure, range(len(jax.tree.leaves(data))))
