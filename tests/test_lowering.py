"""The compiler's primitives, one by one, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from aadmc.backends.fused.code import address, whole
from aadmc.backends.fused.cpu import CpuTarget
from aadmc.backends.fused.graph import Unsupported
from aadmc.backends.fused.scalar_program import lower_function

SIZE = 512
WIDE = np.concatenate([np.linspace(-30, 30, SIZE - 8), [0, 1e-12, -1e-7, 0.5, -0.5, 1.5, 2.5, 80]])
POSITIVE = np.concatenate([np.geomspace(1e-30, 1e30, SIZE // 2), np.linspace(0.5, 2, SIZE // 2)])
UNIT = np.tanh(np.linspace(-8, 8, SIZE))
EDGES = np.resize([0, np.inf, -np.inf, np.nan, -1, 1, 1000, -1000], SIZE)


def compiled(function, x):
    """`function` at each entry of x, through a kernel."""
    target = CpuTarget()
    with jax.enable_x64(x.dtype == np.float64):
        for at in target.code.loop(0, SIZE, target.lanes):
            (result,) = lower_function(function, target.load_lanes(address(target.reals, at, x.dtype), x.dtype))
            target.store_lanes(address(target.sums, at + whole(0), x.dtype), result.to(x.dtype))
    out = np.empty_like(x)
    target.compile(swept_values=0).function(x.ctypes.data, None, out.ctypes.data, None, None, 0)
    return out


def three(x):
    return jnp.stack([x, 1 - x, x * x / 8])


FUNCTIONS = {
    "exp": (jnp.exp, WIDE),
    "expm1": (jnp.expm1, WIDE),
    "log": (jnp.log, POSITIVE),
    "log1p": (jnp.log1p, UNIT),
    "tanh": (jnp.tanh, WIDE),
    "erf": (special.erf, WIDE / 5),
    "erfc": (special.erfc, WIDE / 16),
    "erfinv": (special.erfinv, UNIT),
    "ndtr": (special.ndtr, WIDE / 16),
    "power": (lambda x: jnp.abs(x) ** 1.5 + x**3 + (x * x + 1) ** -2 + 2.0 ** (x / 20), np.abs(WIDE)),
    "sigmoid": (jax.nn.sigmoid, WIDE / 4),
    "softplus": (jax.nn.softplus, WIDE / 4),
    "exp edges": (jnp.exp, EDGES),
    "log edges": (jnp.log, EDGES),
    "rounding": (lambda x: jnp.floor(x) + 2 * jnp.ceil(x) + 4 * jnp.round(x) + 8 * lax.round(x) + jnp.sign(x), WIDE),
    "integers": (lambda x: x.astype(int) // 7 + 10 * (x.astype(int) % -3) + lax.div(5, x.astype(int)), WIDE),
    "logic": (lambda x: jnp.where((x > 1) & ~(x >= 9) | (x == 0), jnp.clip(x, 2, 3), jax.nn.relu(-x)), WIDE),
    "cond": (lambda x: lax.cond(x > 0, jnp.sqrt, jnp.square, x), WIDE),
    "reductions": (
        lambda x: three(x).max() + 3 * three(x).argmin() + jnp.any(three(x) > 9) + three(x)[::-1].cumsum()[1] ** 2,
        WIDE,
    ),
    "products": (lambda x: (jnp.arange(6.0).reshape(2, 3) @ jnp.outer(three(x), three(x)).T).prod(), UNIT / 4 + 0.5),
    "indexing": (
        lambda x: three(x)[x.astype(int) % 3] + jnp.take(jnp.arange(9.0), jnp.array([1, 4]) + (x > 0)).sum(),
        WIDE,
    ),
    "updates": (
        lambda x: jnp.concatenate([three(x).at[1].set(7.0), three(x)[1:]]).at[(x > 0) + 3].add(1.0).mean(),
        np.abs(WIDE),
    ),
    "sorting": (lambda x: jnp.sort(three(x))[1], WIDE),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_primitive_matches_jax(name, dtype):
    function, x = FUNCTIONS[name]
    x = x.astype(dtype)
    with jax.enable_x64(True):
        truth = np.asarray(jax.jit(jax.vmap(function))(x.astype(np.float64)))
    tolerance = 1e-11 if name == "erfinv" and dtype == np.float64 else 60 * np.finfo(dtype).eps
    np.testing.assert_allclose(compiled(function, x), truth, rtol=tolerance, atol=1e-36)


def test_an_unknown_primitive_is_named():
    with pytest.raises(Unsupported, match="lgamma"):
        compiled(special.gammaln, POSITIVE)
