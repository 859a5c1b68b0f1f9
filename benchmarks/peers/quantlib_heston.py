"""QuantLib's fit of Heston to the DAX quotes, with the engine and the optimiser of its own test."""

import QuantLib as ql

from benchmarks import dax


def fit_to_dax(v0: float, kappa: float, theta: float, xi: float, rho: float):
    """A function that fits from these parameters, and gives the sum of squared errors in vol points."""
    today = ql.Date(5, ql.July, 2002)
    ql.Settings.instance().evaluationDate = today
    count, dates = ql.Actual365Fixed(), [today + int(day) for day in (0, *dax.DAYS)]
    rate = ql.YieldTermStructureHandle(ql.ZeroCurve(dates, [dax.ZERO_RATES[0], *dax.ZERO_RATES], count))
    dividends = ql.YieldTermStructureHandle(ql.FlatForward(today, 0.0, count))
    process = ql.HestonProcess(rate, dividends, ql.QuoteHandle(ql.SimpleQuote(dax.SPOT)), v0, kappa, theta, xi, rho)
    model = ql.HestonModel(process)
    engine, start, helpers = ql.AnalyticHestonEngine(model, 64), ql.Array(list(model.params())), []
    for strike, vols in zip(dax.STRIKES, dax.VOLS, strict=True):
        for days, vol in zip(dax.days(whole_weeks=True), vols, strict=True):
            terms = ql.Period(int(days), ql.Days), ql.NullCalendar(), dax.SPOT, strike
            quote, error = ql.QuoteHandle(ql.SimpleQuote(vol)), ql.BlackCalibrationHelper.ImpliedVolError
            helpers.append(ql.HestonModelHelper(*terms, quote, rate, dividends, error))
            helpers[-1].setPricingEngine(engine)

    def fit() -> float:
        ql.Settings.instance().evaluationDate = today
        model.setParams(start)
        model.calibrate(helpers, ql.LevenbergMarquardt(1e-8, 1e-8, 1e-8), ql.EndCriteria(400, 40, 1e-8, 1e-8, 1e-8))
        return sum((100 * helper.calibrationError()) ** 2 for helper in helpers)

    return fit
