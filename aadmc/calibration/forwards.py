"""The forwards and discount factors against which quotes are read."""

from aadmc.calibration.local_vol.forwards import Forwards
from aadmc.core.types import Array
from aadmc.models.black_scholes import BlackScholes
from aadmc.models.model import Model


def forwards_of(market: Model, times: Array) -> Array:
    """Net of cash dividends."""
    forwards = Forwards(market)
    return forwards.gross(times) * (1 - forwards.paid(times))


def discounts_of(market: Model, times: Array) -> Array:
    """One over the forward of a unit that pays nothing."""
    return 1 / forwards_of(BlackScholes(1.0, 0.0, market.rate), times)
