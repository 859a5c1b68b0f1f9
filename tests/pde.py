"""Vanillas, digitals and knock-outs with no rebate by finite differences, sharing no numerics with the library."""

import functools
import itertools

import jax
import numpy as np
from scipy import interpolate, linalg, sparse
from scipy.sparse.linalg import splu
from support import all_figures, assert_within

import aadmc as am

_WEIGHT = 1 - 0.5**0.5


def figures(pricer, product, model, only):
    """The price and gradient in the order of `support.all_figures`, with NaN for fields that `only` leaves out."""
    paths, structure = jax.tree.flatten_with_path((product, model))
    leaves, row = [np.array(leaf) for _, leaf in paths], [pricer(product, model)]
    for (path, _), leaf in zip(paths, leaves, strict=True):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        for at in np.ndindex(leaf.shape):
            if not any(name.endswith(f".{each}") for each in only):
                row.append(np.nan)
                continue
            value, prices = leaf[at], []
            step = 2e-4 * max(abs(value), 0.1)
            for move in (1, -1):
                leaf[at] = value + move * step
                prices.append(pricer(*structure.unflatten([each[()] for each in leaves])))
            leaf[at] = value
            row.append((prices[0] - prices[1]) / (2 * step))
    return np.array(row)


def _dates(product):
    schedule = getattr(product, "monitoring", "continuous")
    if isinstance(schedule, str):
        return []
    return list(product.maturity * (np.arange(1, schedule + 1) / schedule) if isinstance(schedule, int) else schedule)


def _axis(product, reach, nodes):
    """Log-spots that crowd around the barrier or else the strike, and the share of each cell that is alive."""
    along = np.linspace(-1, 1, 2 * nodes + 1)
    x = np.log(getattr(product, "barrier", product.strike)) + reach * np.sinh(3 * along) / np.sinh(3)
    if not isinstance(product, am.Barrier):
        return x, np.ones_like(x)
    alive = np.heaviside(along if product.knock == "down-out" else -along, 0.5)
    return (x, alive) if _dates(product) else (x[alive > 0], np.floor(alive[alive > 0]))


def _payoff(product, x):
    """Averaged over each cell, which keeps the second order at a kink or a jump."""
    half, sign = np.gradient(x) / 2, product.sign
    ends = [(np.maximum if sign > 0 else np.minimum)(end, np.log(product.strike)) for end in (x - half, x + half)]
    share = (ends[1] - ends[0]) / (2 * half)
    if isinstance(product, am.Digital):
        return product.payout * share
    return sign * share * (np.exp((ends[0] + ends[1]) / 2) - product.strike)


def _stencils(x):
    """The bands of the first and second derivatives. At the two ends the slope is one-sided and the curvature 0."""
    before, after = np.diff(x)[:-1], np.diff(x)[1:]
    span = before + after
    first = np.array([-after / (before * span), (after - before) / (before * after), before / (after * span)])
    second = 2 * np.array([1 / (before * span), -1 / (before * after), 1 / (after * span)])
    ends = np.array([0, -1, 1]) / (x[1] - x[0]), np.array([-1, 1, 0]) / (x[-1] - x[-2])
    return np.column_stack([ends[0], first, ends[1]]), np.pad(second, ((0, 0), (1, 1)))


def _solve(bands, known):
    return linalg.lapack.dgtsv(bands[0, 1:], 1 + bands[1], bands[2, :-1], known)[3]


def _advance(solve, value):
    """A second-order step whose two stages share one matrix. Unlike Crank-Nicolson, it damps a payoff's jumps."""
    return solve(value + (1 - _WEIGHT) / _WEIGHT * (solve(value) - value))


def _integral(curve, time):
    return time * (np.interp(time, curve.times, curve.rates) if isinstance(curve, am.ZeroCurve) else curve)


def _variance(model, start, end, x):
    if isinstance(model, am.LocalVol):
        row = [np.interp((start + end) / 2, model.times, column) for column in model.vols.T]
        return np.interp(x, np.log(model.spots), row) ** 2 * (end - start)
    if not isinstance(model.vol, am.VolCurve):
        return model.vol**2 * (end - start)
    times, vols = np.r_[0, model.vol.times, 1e3], np.r_[0, model.vol.vols, model.vol.vols[-1]]
    return np.diff(np.interp([start, end], times, vols**2 * times))[0]


def one_factor(product, model, nodes=400, steps=80):
    """Under `BlackScholes` or `LocalVol`, with curves, and cash dividends after today."""
    x, alive = _axis(product, 2.5, nodes)
    (first, second), dates = _stencils(x), _dates(product)
    cash = dict(zip(model.dividends.times, model.dividends.amounts, strict=True)) if model.dividends else {}
    stops = sorted({0.0, product.maturity, *dates, *(time for time in cash if time <= product.maturity)})
    absorbs = isinstance(product, am.Barrier) and not dates
    value = _payoff(product, x)
    for start, end in reversed(list(itertools.pairwise(stops))):
        if absorbs or end in dates:
            value = value * alive
        if end in cash:
            after = np.log(np.maximum(np.exp(x) - cash[end], 1e-9))
            value = interpolate.CubicSpline(x, value)(np.maximum(after, x[0])) * (alive if absorbs else 1)
        times = end - (end - start) * np.linspace(0, 1, max(steps // (len(stops) - 1), 16) + 1) ** 2
        for late, early in itertools.pairwise(times):
            rate, paid = (_integral(each, late) - _integral(each, early) for each in (model.rate, model.dividend_yield))
            variance = _variance(model, early, late, x)
            bands = (variance / 2 * second + (rate - paid - variance / 2) * first) * (alive if absorbs else 1)
            value = np.exp(-rate) * _advance(functools.partial(_solve, -_WEIGHT * bands), value)
    return float(interpolate.CubicSpline(x, value)(np.log(model.spot)))


def _heston(product, model, fineness):
    x, alive = _axis(product, 2.0, 30 * fineness)
    v = 2.5 * np.sinh(np.linspace(0, 6, 15 * fineness + 1)) / np.sinh(6)
    (dx, dxx), (dv, dvv) = (
        [sparse.diags([low[1:], middle, high[:-1]], [-1, 0, 1], format="lil") for low, middle, high in _stencils(axis)]
        for axis in (x, v)
    )
    dv[0, :3] = np.linalg.inv(np.vander(v[:3], increasing=True))[1]
    same_x, same_v, times_v = sparse.identity(len(x)), sparse.identity(len(v)), sparse.diags(v)
    operator = (
        sparse.kron(dxx - dx, times_v / 2)
        + sparse.kron((model.rate - model.dividend_yield) * dx, same_v)
        + sparse.kron(dx, model.rho * model.xi * times_v @ dv)
        + sparse.kron(same_x, model.xi**2 / 2 * times_v @ dvv + sparse.diags(model.kappa * (model.theta - v)) @ dv)
    )
    alive, periods = np.repeat(alive, len(v)), len(_dates(product))
    if not periods:
        operator = sparse.diags(alive) @ operator
    periods = max(periods, 1)
    steps = fineness * max(12 // periods, 2)
    matrix = sparse.identity(len(alive)) - _WEIGHT * product.maturity / (periods * steps) * operator
    solve = splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01).solve
    value = np.repeat(_payoff(product, x), len(v))
    for _ in range(periods):
        value = value * alive
        for _ in range(steps):
            value = _advance(solve, value)
    spline = interpolate.RectBivariateSpline(x, v, value.reshape(len(x), len(v)), kx=5, ky=5)
    return np.exp(-model.rate * product.maturity) * spline(np.log(model.spot), model.v0).item()


def heston(product, model, fineness=2):
    """Two grids in spot and variance, extrapolated. Monitoring dates must be evenly spaced."""
    return (4 * _heston(product, model, 2 * fineness) - _heston(product, model, fineness)) / 3


def assert_matches(engine, product, model, only, pricer=one_factor):
    """Assert that the price, and the gradient in the fields named by `only`, are those of the grid."""
    risk, truth = engine.greeks(product, model), figures(pricer, product, model, only)
    known = np.isfinite(truth)
    # The slack is for figures that no path reaches, whose standard error is 0.
    assert_within(all_figures(risk)[known], truth[known], all_figures(risk.stderr)[known], slack=1e-5)
