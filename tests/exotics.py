"""Independent values of exotic products under Black-Scholes, and a check of every Greek against them."""

import functools
import itertools
import re

import jax
import numpy as np
from support import all_figures, assert_within

import aadmc as am

MC = am.MonteCarlo(2**17)
PLAIN = am.MonteCarlo(500_000, sampler="pseudo")
EQUITY = am.BlackScholes(spot=100, vol=0.3, rate=0.06, dividend_yield=0.02)


def times_of(schedule, maturity):
    return np.arange(1, schedule + 1) * maturity / schedule if isinstance(schedule, int) else np.asarray(schedule)


def final_discount(product, model):
    return np.exp(-model.rate * product.payment_time)


def log_drift(model):
    return model.rate - model.dividend_yield - model.vol**2 / 2


def simulate(model, times, paths=50_000):
    """Spots by date, path and (if there are several) asset, on the same draws at every call."""
    shape = np.shape(model.spot)
    draws = np.random.default_rng(0).standard_normal((len(times), paths, *shape))
    if np.size(model.spot) > 1:
        draws = draws @ np.linalg.cholesky(np.where(np.eye(*shape), 1.0, model.correlation)).T
    gaps = np.diff(times, prepend=0).reshape(-1, *[1] * (draws.ndim - 1))
    return model.spot * np.exp(np.cumsum(log_drift(model) * gaps + model.vol * np.sqrt(gaps) * draws, axis=0))


gauss_legendre = functools.cache(np.polynomial.legendre.leggauss)


def nodes(edges, count=48):
    """Gauss-Legendre points and weights on each piece between the edges."""
    points, weights = gauss_legendre(count)
    pieces = [((a + b) / 2 + (b - a) / 2 * points, (b - a) / 2 * weights) for a, b in itertools.pairwise(sorted(edges))]
    return map(np.concatenate, zip(*pieces, strict=True))


def advance(model, points, masses, gap, time, levels, next_gap=np.inf):
    """Masses at log-return points, `gap` later, on new points that are split at each of the spot `levels`."""
    centre, reach = log_drift(model) * time, 7 * model.vol * np.sqrt(time)
    splits = np.clip(np.log(np.maximum(levels, 1e-300) / model.spot), centre - reach, centre + reach)
    # A piece's nodes resolve a normal density over about 24 of its deviations.
    pieces = int(np.ceil(14 / 24 * np.sqrt(time / min(gap, next_gap))))
    new, weights = nodes([*np.linspace(centre - reach, centre + reach, pieces + 1), *splits])
    deviation = model.vol * np.sqrt(gap)
    density = np.exp(-(((new - points[:, None] - log_drift(model) * gap) / deviation) ** 2) / 2)
    return new, masses @ density * weights / (deviation * np.sqrt(2 * np.pi))


def corridor_on_dates(product, model, lower, upper, strike=100):
    """The value of one unit paid at the first date outside, and the surviving spots at maturity with their masses."""
    dates = times_of(product.monitoring, product.maturity)
    points, masses, before, at_hit = np.zeros(1), np.ones(1), 0.0, 0.0
    for time, after in itertools.pairwise(sorted({*dates, product.maturity, np.inf})):
        points, masses = advance(model, points, masses, time - before, time, [lower, upper, strike], after - time)
        spots, before = model.spot * np.exp(points), time
        if time in dates:
            outside = (spots <= lower) | (spots >= upper)
            at_hit += np.exp(-model.rate * time) * masses[outside].sum()
            masses = masses * ~outside
    return at_hit, spots, masses


def assert_all_greeks(product, model, truth, engine=MC, size=1e-5, tied=(), skip=(), slack=2e-6):
    """Assert that the price and every derivative match `truth`, which gives a value, or one for each path.

    The inputs in each group of `tied` move as one: apart, each sits on a kink.
    """
    risk = engine.greeks(product, model)
    named, structure = jax.tree.flatten_with_path((product, model))
    shapes = [np.shape(leaf) for _, leaf in named]
    names = [path[-1].name + str(list(at) or "") for path, leaf in named for at in np.ndindex(np.shape(leaf))]
    values = np.concatenate([np.ravel(leaf) for _, leaf in named])
    figures, errors = all_figures(risk), all_figures(risk.stderr)

    def at(vector):
        parts = np.split(vector, np.cumsum([int(np.prod(shape)) for shape in shapes])[:-1])
        return truth(*structure.unflatten(part.reshape(shape)[()] for part, shape in zip(parts, shapes, strict=True)))

    def check(label, figure, error, samples):
        spread = np.hypot(error, np.std(samples) / np.sqrt(np.size(samples)))
        assert_within(figure, np.mean(samples), spread, slack=slack * (1 + abs(figure)), label=label)

    check("price", figures[0], errors[0], at(values))
    taken = {*skip, *itertools.chain(*tied)}
    for group in [*tied, *([name] for name in names if not {name, name.split("[")[0]} & taken)]:
        moves = np.array([name in group or name.split("[")[0] in group for name in names])
        step = size * max(np.abs(values[moves]).max(), 0.1)
        slope = (at(values + step * moves) - at(values - step * moves)) / (2 * step)
        check(" + ".join(group), figures[1:] @ moves, errors[1:] @ moves, slope)
    return risk


def assert_certain(product, model, price):
    """Assert a price that has no sampling error, and finite Greeks."""
    risk = MC.greeks(product, model)
    assert_within(risk.price, price, 0, slack=1e-5 * (1 + abs(price)), label="price")
    assert risk.stderr.price <= 1e-6 * (1 + abs(price))
    return risk


def assert_one_compilation(compilations, model, first, *later):
    MC.greeks(first, model)
    compilations.clear()
    for product in later:
        MC.greeks(product, model)
    assert not compilations


def assert_jit_of_grad_matches(product, model):
    gradient = jax.jit(jax.grad(MC.price, argnums=(0, 1)))(product, model)
    risk = MC.greeks(product, model)
    traced = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(gradient)])
    assert_within(traced, all_figures(risk)[1:], all_figures(risk.stderr)[1:], 0.1, 1e-5 * (1 + np.abs(traced)))


def pattern(*parts):
    """A regular expression for a message that holds these parts in order."""
    return ".*".join(map(re.escape, parts))
