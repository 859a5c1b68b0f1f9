"""The coefficients of aadmc's untilted Heston step, so that the peers' own loops take the same step."""

from typing import Any

import jax
import jax.numpy as jnp

from aadmc.core.protocol import PerStep
from aadmc.models import heston_step
from benchmarks.terms import HestonAsian

INPUTS = ("spot", "v0", "rate", "kappa", "theta", "xi", "rho")


def inputs_for(terms: HestonAsian) -> dict[str, float]:
    dimension = heston_step.dimension(terms.kappa, terms.theta, terms.xi)
    if heston_step.is_tilted(terms.v0, dimension, terms.xi, terms.maturity / terms.steps):
        raise ValueError("aadmc tilts its step at these Heston parameters, and the peers have only the untilted step")
    return {name: getattr(terms, name) for name in INPUTS}


def coefficients(terms: HestonAsian, inputs: dict[str, Any]) -> dict[str, jax.Array]:
    """All that a path needs, as numbers that JAX can differentiate in `inputs`."""
    dt, rate = terms.maturity / terms.steps, inputs["rate"]
    step = heston_step.prepare(dt, rate * dt, *(inputs[name] for name in ("v0", "kappa", "theta", "xi", "rho")))
    tables = {name: value.table for name, value in step._asdict().items() if isinstance(value, PerStep)}
    # These give the integrated variance, which only continuous monitoring needs.
    del tables["integral"], tables["half"]
    discount = jnp.exp(-rate * terms.maturity)
    return tables | {"dip_slope": step.dip_slope, "spot": inputs["spot"], "v0": inputs["v0"], "discount": discount}
