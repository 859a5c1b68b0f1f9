"""Whether a run has enough paths for the tails of its payoff."""

import math

from aadmc.core.rules import refuse
from aadmc.models.model import Model
from aadmc.products.product import Product
from aadmc.program.sections import MAX_PATHS


def paths_for_tails(product: Product, model: Model) -> float:
    """How many paths it takes to draw the rare high spots that carry an unbounded payoff's value."""
    variance = model.tail_variance(product.maturity) if product.grows_with_spot() else 0.0
    return 0.0 if variance <= 3 else math.exp(min(variance / 0.6, 700))


def check_tails(product: Product, model: Model, paths: int) -> None:
    """Refuse a run that is too short for its tails: its error bar would be far too small."""
    needed = paths_for_tails(product, model)
    if paths < needed:
        variance, more = model.tail_variance(product.maturity), f"at least {needed:.1e} paths, " * (needed < MAX_PATHS)
        raise refuse(
            f"The variance of log-spot under this {type(model).__name__} at maturity {product.maturity:g}",
            round(float(variance), 2) if variance < math.inf else "explosive in the upper tail",
            f"then rare paths carry this payoff's value, and {paths:,} paths would give a wrong price with a small "
            f"error bar: use {more}Analytic(), or the put and put-call parity",
        )
