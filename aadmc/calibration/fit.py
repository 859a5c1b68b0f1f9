"""The result of a calibration."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from aadmc.calibration.price_quotes import Quotes, quoted_values
from aadmc.calibration.quote_risk import QuoteRisk
from aadmc.calibration.sections import AnyEngine, Revaluation
from aadmc.core.rules import InputError
from aadmc.core.types import Array, is_traced
from aadmc.engines.packing import ravel
from aadmc.engines.table import aligned
from aadmc.market.quotes import VolQuotes
from aadmc.models.model import Model
from aadmc.plots import plot_smiles
from aadmc.products.product import Product

_MOST_LINES = 12


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, and how well it matches its quotes. Prints as a report."""

    model: Model
    quotes: Quotes
    #: The model's value less the quote, in the quotes' units and order. NaN where the model's price gives no vol.
    residuals: Array
    #: Whether the search ended at a minimum. `residuals` say if that is a good one.
    converged: bool
    reason: str
    #: How the model's values were found.
    method: str
    #: Maps derivatives in the model's numbers, [section, number], to those in the quotes.
    _pull_back: Callable[[Array], Array]
    #: The standard error of each residual, which is 0 unless it is simulated.
    stderr: Array
    #: The numbers that were free, by name.
    parameters: dict[str, float] = dataclasses.field(default_factory=dict)
    #: For each parameter that rests on a limit: "lower", "upper" or "calendar".
    active_bounds: dict[str, str] = dataclasses.field(default_factory=dict)
    #: For a local vol built from vol quotes: a sentence for each arbitrage among them.
    arbitrage: tuple[str, ...] = ()

    @property
    def rms(self) -> float:
        """The root of the mean squared residual, with no weights, over those that are known."""
        known = self.residuals[~np.isnan(self.residuals)]
        return float(np.sqrt(np.mean(known**2))) if len(known) else np.nan

    def quote_risk(self, engine: AnyEngine, product: Product) -> QuoteRisk:
        """The product's price and its derivative in each quote, as if refitted, from one adjoint run."""
        if not self.converged:
            raise InputError(f"Risk to the quotes needs a fit that converged, but this did not: {self.reason}")
        if is_traced(product):
            raise InputError("`quote_risk` needs plain numbers: call it outside jit, grad and vmap")
        with jax.enable_x64(True):
            sections = Revaluation(engine, product, self.model).at(ravel(jax.tree.leaves(self.model)))
            return QuoteRisk.of(self.quotes, sections, self._pull_back(sections.of_model))

    def plot(self) -> Any:
        """A matplotlib figure of the quotes and the model's values by strike, with a panel for each expiry."""
        quotes, quoted = self.quotes, quoted_values(self.quotes)
        title = f"{type(self.model).__name__}: rms error {self.rms:.2g}" + ", NOT converged" * (not self.converged)
        fitted, are_vols = quoted + self.residuals, isinstance(quotes, VolQuotes)
        return plot_smiles(quotes.maturities, quotes.strikes, quoted, fitted, title, are_vols)

    def __repr__(self) -> str:
        unit = "vol" if isinstance(self.quotes, VolQuotes) else "price"
        worst = int(np.abs(np.nan_to_num(self.residuals)).argmax())
        noise = f", with standard errors up to {self.stderr.max():.2g}" if self.stderr.any() else ""
        lines = [
            f"{type(self.model).__name__} fitted to {len(self.quotes):,} {unit} quotes by {self.method}",
            f"{'Converged' if self.converged else 'NOT converged'}: {self.reason}",
            f"Residuals: rms {self.rms:.3g}{noise}; worst {self.residuals[worst]:+.3g} at {self.quotes.name_of(worst)}",
        ]
        bounds = {name: f"at its {side} bound" for name, side in self.active_bounds.items()}
        rows = [(name, f"{value:.6g}", bounds.get(name, "")) for name, value in self.parameters.items()]
        if rows:
            lines += ["", *_first_of(aligned(rows), "parameters")]
        if self.arbitrage:
            lines += ["", "Arbitrage in the quotes:", *_first_of(list(self.arbitrage), "arbitrage")]
        return "\n".join(lines)


def _first_of(lines: list[str], field: str) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return lines if rest <= 1 else [*lines[:_MOST_LINES], f"... and {rest:,} more in `{field}`"]
