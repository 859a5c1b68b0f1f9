"""European and digital options under Black-Scholes."""

from typing import NamedTuple

import jax.numpy as jnp

from aadmc.core.guarded import root
from aadmc.core.types import Array
from aadmc.engines.formulas.black import black_digital, black_vanilla, log_moneyness
from aadmc.market.curves import discount, zero_rate
from aadmc.models.black_scholes import BlackScholes
from aadmc.products.digital import Digital
from aadmc.products.option import Option


class Horizon(NamedTuple):
    """The market from today to one maturity."""

    discount: Array
    #: The value today of the asset delivered at maturity.
    prepaid_forward: Array
    #: log(forward / spot).
    carry: Array
    deviation: Array


def horizon(model: BlackScholes, maturity: Array) -> Horizon:
    return Horizon(
        discount(model.rate, maturity),
        model.spot * discount(model.dividend_yield, maturity),
        (zero_rate(model.rate, maturity) - zero_rate(model.dividend_yield, maturity)) * maturity,
        jnp.abs(model.vol) * root(maturity),
    )


def european_price(option: Option, model: BlackScholes) -> Array:
    market = horizon(model, option.maturity)
    moneyness = log_moneyness(model.spot, option.strike) + market.carry
    present_strike = option.strike * market.discount
    return black_vanilla(option.sign, market.prepaid_forward, present_strike, moneyness, market.deviation)


def digital_price(option: Digital, model: BlackScholes) -> Array:
    market = horizon(model, option.maturity)
    moneyness = log_moneyness(model.spot, option.strike) + market.carry
    return option.payout * market.discount * black_digital(option.sign, moneyness, market.deviation)
