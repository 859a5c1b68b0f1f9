"""Which formula prices which product under which model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aadmc.core.inputs import Inputs
from aadmc.core.rules import refuse
from aadmc.core.types import Array
from aadmc.engines.formulas.barrier import barrier_price
from aadmc.engines.formulas.vanillas import digital_price, european_price, heston_digital_price, heston_european_price
from aadmc.models.black_scholes import BlackScholes
from aadmc.models.heston import Heston
from aadmc.products.barrier import Barrier
from aadmc.products.digital import Digital
from aadmc.products.european import European
from aadmc.products.product import Product

_FIX = "use MonteCarlo(paths)"


class Formula(NamedTuple):
    """A price as a function of (product, model), and the inputs that it holds for."""

    price: Callable[[Any, Any], Array]
    #: The model's fields that must each be one number, rather than a curve.
    single_numbers: tuple[str, ...] = ()
    #: The product's schedules that must be "continuous".
    continuous: tuple[str, ...] = ()


# Types match exactly, since a subclass may change the payoff or the dynamics.
_FORMULAS: dict[tuple[type, type], Formula] = {
    (European, BlackScholes): Formula(european_price),
    (Digital, BlackScholes): Formula(digital_price),
    (Barrier, BlackScholes): Formula(barrier_price, ("vol", "rate", "dividend_yield"), ("monitoring",)),
    (European, Heston): Formula(heston_european_price),
    (Digital, Heston): Formula(heston_digital_price),
}


def formula_for(product: Product, model: Any) -> Formula:
    """The formula for these inputs, or an `InputError` that names the one that has none."""
    formula = _FORMULAS.get((type(product), type(model)))
    if formula is None:
        raise _unknown_pair(type(product), type(model))
    if np.ndim(model.spot):
        fix = f"Analytic has formulas only for one asset, whose spot is one number: for a list of spots, {_FIX}"
        raise refuse(f"{type(model).__name__} spot", model.spot, fix)
    if model.dividends is not None and len(model.dividends.times):
        fix = f"Analytic has no formula for cash dividends: give a dividend_yield instead, or {_FIX}"
        raise refuse(f"{type(model).__name__} dividends.times", model.dividends.times, fix)
    for name in formula.single_numbers:
        value = getattr(model, name)
        if isinstance(value, Inputs):
            fix = f"Analytic's formula for {type(product).__name__} needs one number there: {_FIX}"
            raise refuse(f"{type(model).__name__} {name}", f"a {type(value).__name__}", fix)
    for name in formula.continuous:
        schedule = getattr(product, name)
        if not isinstance(schedule, str):
            fix = f'Analytic has a formula only for "continuous": for dates, {_FIX}'
            raise refuse(f"{type(product).__name__} {name}", schedule, fix)
    return formula


def _unknown_pair(product: type, model: type) -> Exception:
    products = [known for known, under in _FORMULAS if under is model]
    field, given, known = ("product", product, products) if products else ("model", model, [m for _, m in _FORMULAS])
    names = ", ".join(dict.fromkeys(each.__name__ for each in known))
    under = f" under {model.__name__}" if products else ""
    subclass = " (a subclass may price differently)" if issubclass(given, tuple(known)) else ""
    return refuse(field, given.__name__, f"Analytic has formulas{under} only for {names}{subclass}: {_FIX}")
