"""Every number that a path may read, prepared in ordinary JAX and laid out in slots."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.guarded import root
from aadmc.core.protocol import OftenZero, PerStep
from aadmc.core.rules import refuse
from aadmc.core.types import Array, PyTree
from aadmc.market.curves import accrual, discount
from aadmc.models.model import Model
from aadmc.products.product import Product, Setting
from aadmc.program.path_program import Slot
from aadmc.program.timeline import Timeline
from aadmc.random.bridge import Bridge, Tables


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
    #: A back end puts the number of the path's section here.
    section: Array
    #: The bridge's tables, for Sobol points.
    bridge: Tables | None
    #: Whether the step before ended on none of the product's dates, and the least deviation to condition on.
    resumes: PyTree
    least_deviation: Array


class Accuracy(NamedTuple):
    """What a run's size decides."""

    #: The plain paths that smoothing is sized for.
    paths: Array
    steps_per_year: Array
    #: Sobol points in one scramble.
    points: Array


def prepare(
    inputs: tuple[Product, Model],
    anchor: tuple[Any, Model],
    timeline: Timeline,
    accuracy: Accuracy,
    bridge: Bridge | None,
    policy: PyTree,
) -> PathData:
    """The data for padded inputs. `anchor` holds the contract and the model before any bump."""
    (product, model), grid, own = inputs, timeline.grid, len(inputs[1].events())
    jumping = [due for event, due in zip(model.events(), timeline.due, strict=False) if event.handler]
    jumps = jnp.stack(jumping).any(axis=0) if jumping else None
    jumps_at_maturity = None if jumps is None else jumps[timeline.steps - 1]

    def setting_of(product: Product, model: Model, anchor: Any) -> Setting:
        market = (model.spot, model.typical_vol(product.maturity))
        spot, vol = (as_seen(product, jnp.broadcast_to(each, jnp.shape(model.spot))) for each in market)

        def drifts() -> tuple[Array, Array]:
            carry = model.carry(grid)
            return carry.reshape(len(carry), -1), accrual(model.rate, grid)

        run = (accuracy.paths, jumps_at_maturity, grid.dates, len(grid.times) - 1)
        return Setting(spot, model.rate, vol, model.mixing(), *run, model.log_return, drifts, anchor, policy, jumps)

    setting = setting_of(product, model, lambda: (anchor[0], setting_of(*anchor, None)))
    on_date = functools.reduce(jnp.logical_or, timeline.due[own:], jnp.zeros(len(grid.times) - 1, bool))
    since_date = grid.times[1:] - lax.cummax(jnp.where(jnp.roll(on_date, 1), lax.stop_gradient(grid.times[:-1]), 0.0))
    # As a Gaussian kernel on the scale of each date's own move, this has a bias well under the standard error.
    least = 0.3 * jnp.tensordot(root(since_date), setting.vol, 0) * accuracy.paths**-0.25
    return PathData(
        coefficients=model.prepare(grid),
        terms=product.prepare(setting),
        spot=setting.spot,
        maturity=product.maturity,
        final_discount=discount(model.rate, product.payment_time),
        baseline=jnp.zeros(()),
        time=PerStep(grid.times[1:]),
        discount=PerStep(discount(model.rate, grid.times[1:])),
        due=[PerStep(due) for due in timeline.due],
        position=[PerStep(jnp.maximum(jnp.cumsum(due, dtype=np.int32) - 1, 0)) for due in timeline.due],
        section=jnp.zeros((), np.int32),
        bridge=bridge and bridge.prepare(timeline.shares, timeline.steps, accuracy.points),
        resumes=PerStep(~jnp.roll(on_date, 1)),
        least_deviation=PerStep(lax.stop_gradient(least)),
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
