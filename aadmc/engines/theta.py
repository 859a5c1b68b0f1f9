"""Theta: the price's rate of change as time passes, while contract dates and market quotes stay."""

import numpy as np

from aadmc.core.rules import Schedule
from aadmc.core.types import Array
from aadmc.engines.bumps import named_leaves
from aadmc.engines.figures import summarise_sums
from aadmc.engines.valuation import Valuation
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


def theta_of(valuation: Valuation, sums: Array) -> Array:
    """Theta above its error, from each section's sums of price and padded gradient for a product with listed dates."""
    product, model = valuation.packing.given.unpack(valuation.values)
    leaves = named_leaves(product, model)
    passing = np.concatenate([np.full(np.size(leaf), -float(rule.is_date)) for _, leaf, rule in leaves])
    columns = np.stack([sums[:, 1 + valuation.packing.positions] @ passing, sums[:, 0]], axis=1)
    (theta, price), errors = np.asarray(summarise_sums(columns, valuation.section_sizes(adjoint=True)))
    scale = abs(theta) + abs(price) / max(product.time_to_first_look(), 0.01)
    return np.stack([[theta], valuation.rounding.added_to(errors[:1], scale)])
