"""Fit Heston to a strip of quotes with your own optax loop. Each step is one simulation and one adjoint run."""

import jax
import jax.numpy as jnp
import optax

import aadmc as am

options = am.European("put", strike=[80, 90, 100, 110], maturity=[[0.5], [1.0]])
market = am.Heston(spot=100, rate=0.02, v0=0.04, kappa=2.0, theta=0.06, xi=0.4, rho=-0.6)
quotes, mc = am.Analytic("float32").price(options, market), am.MonteCarlo(20_000)
optimiser = optax.adam(optax.cosine_decay_schedule(0.1, 150))


def model_of(free):
    return market.replace(v0=jnp.exp(free[0]), theta=jnp.exp(free[1]), rho=jnp.tanh(free[2]))


@jax.jit
def step(free, state):
    gradient = jax.grad(lambda free: jnp.mean((mc.price(options, model_of(free)) - quotes) ** 2))(free)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(free, updates), state


free = jnp.array([-2.5, -2.5, 0.0])
state = optimiser.init(free)
for _ in range(150):
    free, state = step(free, state)
print(model_of(free))
