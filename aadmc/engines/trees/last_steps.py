"""The last steps into maturity, by Black's formula, which leaves no kink at the strike."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.types import Array
from aadmc.engines.formulas.black import black_vanilla, log_moneyness

# Nodes are at least 1.4 deviations apart, so no time value is left beyond these.
_NEAR = np.arange(-4, 6)


def expected_payoff(received: Array, paid: Array, nodes: Array, middle: Array, move: Array, deviation: Array) -> Array:
    """The mean of max(received - paid * node, 0) at maturity, from a level whose middle node is exp(middle)."""
    payoff = received - paid * nodes
    strike_at = len(nodes) // 2 + (log_moneyness(jnp.maximum(received, 1e-300), paid) - middle) / (2 * move)
    near = jnp.clip(jnp.floor(lax.stop_gradient(strike_at)), -10, len(nodes) + 10).astype(int) + _NEAR
    inside, near = (near >= 0) & (near < len(nodes)), jnp.clip(near, 0, len(nodes) - 1)
    forwards = jnp.where(inside, paid * nodes[near], 1.0)
    # By parity, the time value is the price of whichever of the call and the put is out of the money.
    sign = jnp.where(payoff[near] > 0, 1.0, -1.0)
    time_value = black_vanilla(sign, forwards, received, log_moneyness(forwards, received), deviation)
    return jnp.where(payoff > 0, payoff, 0.0).at[near].add(jnp.where(inside, time_value, 0.0))
