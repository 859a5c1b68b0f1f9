"""A payoff of your own: a target redemption forward, with every Greek from one run.

Each month the holder buys at the strike: one unit when that gains, and `leverage` units when it loses.
The contract ends with the month in which the gains reach the target, and that month pays in full.
"""

import jax.numpy as jnp

import aadmc as am


def each_month(terms, gains, now):
    alive = am.below(gains, terms["target"])
    gain = jnp.maximum(now.spot - terms["strike"], 0)
    loss = jnp.maximum(terms["strike"] - now.spot, 0)
    return gains + gain, alive * (gain - terms["leverage"] * loss)


forward = am.Payoff(
    maturity=1.0,
    dates=12,
    on_date=each_month,
    state=0.0,
    terms={"strike": 1.08, "target": 0.15, "leverage": 2},
)
market = am.BlackScholes(spot=1.10, vol=0.09, rate=0.04, dividend_yield=0.025)

print(am.MonteCarlo(paths=1_000_000).greeks(forward, market))
