"""QuantLib's Monte Carlo engine, with one-sided bumps on the same draws: four prices. It uses one core."""

import QuantLib as ql

from benchmarks.harness import Figures, Job
from benchmarks.terms import OneAsset

_RELATIVE_BUMP = 0.01


def down_and_out_call(terms: OneAsset, paths: int) -> Job:
    today, day_count = ql.Date(4, ql.January, 2027), ql.Actual365Fixed()
    ql.Settings.instance().evaluationDate = today
    spot, vol, rate = quotes = [ql.SimpleQuote(value) for value in (terms.spot, terms.vol, terms.rate)]
    process = ql.BlackScholesProcess(
        ql.QuoteHandle(spot),
        ql.YieldTermStructureHandle(ql.FlatForward(today, ql.QuoteHandle(rate), day_count)),
        ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), ql.QuoteHandle(vol), day_count)),
    )
    payoff = ql.PlainVanillaPayoff(ql.Option.Call, terms.strike)
    exercise = ql.EuropeanExercise(today + round(365 * terms.maturity))
    option = ql.BarrierOption(ql.Barrier.DownOut, terms.barrier, terms.rebate, payoff, exercise)
    # `isBiased` turns off the Brownian bridge, so the barrier is monitored on the steps alone.
    option.setPricingEngine(
        ql.MCBarrierEngine(process, "pseudorandom", timeSteps=terms.steps, requiredSamples=paths, isBiased=True, seed=1)
    )

    def slope(quote: ql.SimpleQuote, price: float) -> float:
        value = quote.value()
        quote.setValue(value * (1 + _RELATIVE_BUMP))
        bumped = option.NPV()
        quote.setValue(value)
        return (bumped - price) / (value * _RELATIVE_BUMP)

    def run() -> Figures:
        price = option.NPV()
        delta, vega, _ = (slope(quote, price) for quote in quotes)
        return Figures(price, delta, vega)

    return Job(run, paths)
