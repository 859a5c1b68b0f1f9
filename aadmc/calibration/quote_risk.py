"""A price's derivative in each of the market's quotes."""

import dataclasses

import numpy as np

from aadmc.calibration.price_quotes import Quotes
from aadmc.calibration.sections import Sections
from aadmc.core.types import Array
from aadmc.engines.risk import Run
from aadmc.engines.table import aligned, digits, run_line
from aadmc.market.quotes import VolQuotes


@dataclasses.dataclass(frozen=True, eq=False)
class QuoteFigures:
    """Derivatives are per unit of a quote, with the model refitted and its fixed numbers held."""

    price: float
    #: In the order of the quotes.
    by_quote: Array
    #: As all the quotes of an expiry move together, in the order of `QuoteRisk.expiries`.
    by_expiry: Array
    #: As all the quotes move together.
    total: float

    @staticmethod
    def split(row: Array, quotes: int) -> tuple[float, Array, Array, float]:
        return float(row[0]), row[1 : 1 + quotes], row[1 + quotes : -1], float(row[-1])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class QuoteRisk(QuoteFigures):
    """Figures, with the standard error of each under the same name in `stderr`. Prints as a table."""

    stderr: QuoteFigures
    quotes: Quotes
    expiries: Array
    run: Run

    @classmethod
    def of(cls, quotes: Quotes, sections: Sections, by_quote: Array) -> "QuoteRisk":
        """From each section's sums of derivatives in the quotes."""
        expiries = np.unique(quotes.maturities)
        by_expiry = by_quote @ (quotes.maturities[:, None] == expiries)
        sums = np.column_stack([sections.prices, by_quote, by_expiry, by_quote.sum(axis=1)])
        means, errors = (cls.split(row, len(quotes)) for row in sections.summary_of(sums))
        return cls(*means, QuoteFigures(*errors), quotes, expiries, sections.run)

    def table(self) -> tuple[Array, Array, Array]:
        """The expiries, the strikes, and the derivatives [expiry, strike]: NaN for no quote, a sum for several."""
        strikes, columns = np.unique(self.quotes.strikes, return_inverse=True)
        places = np.searchsorted(self.expiries, self.quotes.maturities), columns
        table = np.full((len(self.expiries), len(strikes)), np.nan)
        table[places] = 0.0
        np.add.at(table, places, self.by_quote)
        return self.expiries, strikes, table

    def __repr__(self) -> str:
        head = [("", "value", "stderr")]
        head += [(name, *digits(getattr(self, name), getattr(self.stderr, name))) for name in ("price", "total")]
        body = self._grid() if isinstance(self.quotes, VolQuotes) else self._list()
        return "\n".join([*aligned(head), "", *body, "", run_line(self.run)])

    def _list(self) -> list[str]:
        figures = enumerate(zip(self.by_quote, self.stderr.by_quote, strict=True))
        return aligned([(f"d/d {self.quotes.name_of(at)}", *digits(*pair)) for at, pair in figures])

    def _grid(self) -> list[str]:
        expiries, strikes, table = self.table()
        decimals = int(np.clip(3 - np.floor(np.log10(np.nanmax(np.abs(table)) or 1.0)), 0, 12))

        def row(name: str, values: Array) -> list[str]:
            return [name, *("" if np.isnan(each) else f"{round(each, decimals) + 0.0:.{decimals}f}" for each in values)]

        rows = [["strike \\ expiry", *(f"{expiry:.4g}" for expiry in expiries)]]
        rows += [row(f"{strike:g}", values) for strike, values in zip(strikes, table.T, strict=True)]
        rows.append(row("all", self.by_expiry))
        if self.stderr.by_quote.any():
            worst = [self.stderr.by_quote[self.quotes.maturities == expiry].max() for expiry in expiries]
            rows += [row("stderr of all", self.stderr.by_expiry), row("stderr of one, at most", worst)]
        return aligned(rows)
