"""Theta: the price's rate of change as time passes, while contract dates and market quotes stay."""

import jax
import numpy as np

from aadmc.core.rules import Schedule
from aadmc.core.types import Array
from aadmc.engines.bumps import named_leaves
from aadmc.models.model import Model
from aadmc.products.product import Product


def with_listed_dates(product: Product) -> Product:
    """The same contract with each count of dates as a list, so that the dates do not stretch with the maturity."""
    counts = {name: getattr(product, name) for name, rule in product.rules.items() if isinstance(rule, Schedule)}
    listed = {
        name: np.arange(1, count + 1) / count * product.maturity
        for name, count in counts.items()
        if isinstance(count, int) and count > 1 and product.maturity > 0
    }
    return product.replace(**listed) if listed else product


def time_passing(product: Product, model: Model) -> Array:
    """How fast each number of the inputs changes: -1 for a date, and 0 for the rest."""
    leaves = named_leaves(product, model)
    return np.concatenate([np.full(np.size(leaf), -float(rule.is_date)) for _, leaf, rule in leaves])


def as_counted(gradient: tuple[Product, Model], product: Product, listed: Product) -> list[Array]:
    """The leaves of the gradient in `product`, from that in `listed`, its `with_listed_dates`."""
    fields = {name: getattr(gradient[0], name) for name in listed.leaf_fields}
    for name in [name for name in fields if name not in product.leaf_fields]:
        fields["maturity"] = fields["maturity"] + fields.pop(name) @ getattr(listed, name) / product.maturity
    return jax.tree.leaves((product.with_leaves(fields), gradient[1]))
