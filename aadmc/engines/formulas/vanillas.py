"""European and digital options. They see curves only through the discount, the forward and the variance."""

from typing import NamedTuple

import jax.numpy as jnp

from aadmc.core.guarded import root
from aadmc.core.types import Array
from aadmc.engines.formulas.black import black_digital, black_vanilla, log_moneyness
from aadmc.engines.formulas.heston import heston_digital, heston_vanilla
from aadmc.engines.formulas.heston_transform import HestonParameters
from aadmc.market.curves import discount, zero_rate
from aadmc.market.vols import implied_vol
from aadmc.models.black_scholes import BlackScholes
from aadmc.models.equity import Equity
from aadmc.models.heston import Heston
from aadmc.products.digital import Digital
from aadmc.products.option import Option


class Horizon(NamedTuple):
    """The market from today to an option's maturity."""

    #: From the payment date.
    discount: Array
    forward: Array
    #: log(forward / spot).
    carry: Array


def horizon(option: Option, model: Equity) -> Horizon:
    maturity = option.maturity
    carry = (zero_rate(model.rate, maturity) - zero_rate(model.dividend_yield, maturity)) * maturity
    return Horizon(discount(model.rate, option.payment_time), model.spot * jnp.exp(carry), carry)


def deviation_at(maturity: Array, model: BlackScholes) -> Array:
    return jnp.abs(implied_vol(model.vol, maturity)) * root(maturity)


def european_price(option: Option, model: BlackScholes) -> Array:
    market, deviation = horizon(option, model), deviation_at(option.maturity, model)
    moneyness = log_moneyness(model.spot, option.strike) + market.carry
    return market.discount * black_vanilla(option.sign, market.forward, option.strike, moneyness, deviation)


def digital_price(option: Digital, model: BlackScholes) -> Array:
    market, deviation = horizon(option, model), deviation_at(option.maturity, model)
    moneyness = log_moneyness(model.spot, option.strike) + market.carry
    return option.payout * market.discount * black_digital(option.sign, moneyness, deviation)


def _parameters(model: Heston) -> HestonParameters:
    return HestonParameters(model.v0, model.kappa, model.theta, model.xi, model.rho)


def heston_european_price(option: Option, model: Heston) -> Array:
    market = horizon(option, model)
    payoff = heston_vanilla(option.sign, market.forward, option.strike, option.maturity, _parameters(model))
    return market.discount * payoff


def heston_digital_price(option: Digital, model: Heston) -> Array:
    market = horizon(option, model)
    chance = heston_digital(option.sign, market.forward, option.strike, option.maturity, _parameters(model))
    return option.payout * market.discount * chance
