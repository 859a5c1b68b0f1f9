"""Prices and Greeks of early exercise by QuantLib. A contract's dates are whole days, at 365 to the year."""

from typing import NamedTuple

import numpy as np
import QuantLib as ql

import aadmc as am
from benchmarks.harness import Figures, Job
from benchmarks.terms import Puts

TODAY, DAYS = ql.Date(4, ql.January, 2027), ql.Actual365Fixed()


class Contract(NamedTuple):
    kind: str
    spot: float
    strike: float
    days: int
    vol: float
    rate: float
    dividend_yield: float = 0.0
    #: Pairs of day and amount.
    dividends: tuple = ()
    #: The days of exercise, or None for an American.
    exercise: tuple | None = None

    def inputs(self):
        terms = self.kind, self.strike, self.days / 365
        product = am.American(*terms) if self.exercise is None else am.Bermudan(*terms, np.array(self.exercise) / 365)
        paid = np.reshape(self.dividends, (-1, 2))
        dividends = am.CashDividends(paid[:, 0] / 365, paid[:, 1]) if self.dividends else None
        return product, am.BlackScholes(self.spot, self.vol, self.rate, self.dividend_yield, dividends=dividends)

    def moved(self, name, by):
        return self._replace(**{name: getattr(self, name) + by})


def _option(contract):
    ql.Settings.instance().evaluationDate = TODAY
    curves = [ql.FlatForward(TODAY, rate, DAYS) for rate in (contract.dividend_yield, contract.rate)]
    vol = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(TODAY, ql.NullCalendar(), contract.vol, DAYS))
    spot = ql.QuoteHandle(ql.SimpleQuote(contract.spot))
    process = ql.BlackScholesMertonProcess(spot, *map(ql.YieldTermStructureHandle, curves), vol)
    exercise = ql.AmericanExercise(TODAY, TODAY + contract.days)
    if contract.exercise is not None:
        exercise = ql.BermudanExercise([TODAY + int(day) for day in contract.exercise])
    payoff = ql.PlainVanillaPayoff(ql.Option.Call if contract.kind == "call" else ql.Option.Put, contract.strike)
    return ql.VanillaOption(payoff, exercise), process


def _with_theta(contract, figures):
    """Theta by the Black-Scholes equation, since QuantLib's own is a difference over a day."""
    spot, carry = contract.spot, contract.rate - contract.dividend_yield
    diffusion = (contract.vol * spot) ** 2 / 2 * figures["gamma"]
    return figures | {"theta": contract.rate * figures["price"] - carry * spot * figures["delta"] - diffusion}


def _vega_and_rho(price, contract, vol_step, rate_step):
    steps = {"vega": ("vol", vol_step * contract.vol), "rho": ("rate", rate_step)}
    return {
        greek: (price(contract.moved(name, step)) - price(contract.moved(name, -step))) / (2 * step)
        for greek, (name, step) in steps.items()
    }


def finite_differences(contract, times=400, nodes=800):
    """QuantLib's grid, with the first-order error in time extrapolated away."""

    def solved(contract):
        option, process = _option(contract)
        days, amounts = zip(*contract.dividends, strict=True) if contract.dividends else ((), ())
        dividends = ql.DividendVector([TODAY + int(day) for day in days], list(amounts))
        found = []
        for count in (times, 2 * times):
            scheme = ql.FdmSchemeDesc.TrBDF2()
            option.setPricingEngine(ql.FdBlackScholesVanillaEngine(process, dividends, count, nodes, 0, scheme))
            found.append(np.array([option.NPV(), option.delta(), option.gamma()]))
        return 2 * found[1] - found[0] if contract.exercise is None else found[1]

    figures = dict(zip(("price", "delta", "gamma"), solved(contract), strict=True))
    return _with_theta(contract, figures) | _vega_and_rho(lambda moved: solved(moved)[0], contract, 0.01, 5e-4)


def integral_equation(contract):
    """An American with no cash dividends, by QuantLib's solution for its boundary, which is good to about 1e-6."""

    def price(contract):
        option, process = _option(contract)
        option.setPricingEngine(ql.QdFpAmericanEngine(process, ql.QdFpLegendreTanhSinhScheme(35, 16, 24, 1e-10)))
        return option.NPV()

    sign = 1 if contract.kind == "call" else -1
    step = 2e-3 * contract.spot * contract.vol * (contract.days / 365) ** 0.5
    low, middle, high = (price(contract.moved("spot", by)) for by in (-step, 0, step))
    figures = {"price": middle, "delta": (high - low) / (2 * step), "gamma": (high + low - 2 * middle) / step**2}
    if middle - max(sign * (contract.spot - contract.strike), 0) < 1e-6 * contract.spot < middle:
        return {"price": middle, "delta": sign} | dict.fromkeys(("gamma", "theta", "vega", "rho"), 0.0)
    return _with_theta(contract, figures) | _vega_and_rho(price, contract, 1e-3, 1e-5)


def random_americans(seed, count, kind, reach):
    """From a week to five years, with strikes up to `reach` deviations from the spot. A third have no yield."""
    rng = np.random.default_rng(seed)
    for at in range(count):
        days, vol = int(np.exp(rng.uniform(np.log(7), np.log(1825)))), rng.uniform(0.1, 0.6)
        strike = 100 * np.exp(rng.uniform(-reach, reach) * vol * (days / 365) ** 0.5)
        yield Contract(kind, 100, strike, days, vol, rng.uniform(0.005, 0.1), rng.uniform(0, 0.08) * (at % 3 > 0))


def american_puts(puts: Puts, steps: int, count: int) -> Job:
    """The first `count` of them by QuantLib's binomial engine. Building the options is not timed."""
    options = []
    for strike, days, vol in zip(puts.strikes[:count], puts.days, puts.vols, strict=False):
        option, process = _option(Contract("put", puts.spot, strike, int(days), vol, puts.rate, puts.dividend_yield))
        option.setPricingEngine(ql.BinomialVanillaEngine(process, "crr", steps))
        options.append(option)

    def run() -> Figures:
        for option in options:
            option.recalculate()
        return Figures(np.mean([option.NPV() for option in options]))

    return Job(run, count)


def by_regression(contract: Contract, steps: int, paths: int) -> Job:
    """QuantLib's Longstaff-Schwartz engine, with its default training of 2,048 paths."""
    option, process = _option(contract)
    engine = ql.MCAmericanEngine(
        process, "pseudorandom", timeSteps=steps, requiredSamples=paths, seed=1, polynomOrder=3
    )
    option.setPricingEngine(engine)

    def run() -> Figures:
        option.recalculate()
        return Figures(option.NPV())

    return Job(run, paths)
