import jax
import numpy as np
import pytest

from aadmc.core.smoothing import smooth_step


def test_the_kernel_is_of_fourth_order():
    nodes, weights = np.polynomial.legendre.leggauss(20)
    with jax.enable_x64(True):
        density = np.asarray(jax.vmap(jax.grad(smooth_step), (0, None))(nodes, 1.0))
    moments = [weights @ (density * nodes**power) for power in range(5)]
    assert moments == pytest.approx([1, 0, 0, 0, -3 / 143], abs=1e-12)


@pytest.mark.parametrize(
    ("distance", "width", "value"), [(1.0, 1.0, 1), (-1.0, 1.0, 0), (-1e30, 1e-9, 0), (1e-9, 0.0, 1), (0.0, 0.0, 0)]
)
def test_the_step_is_exactly_flat_outside_its_band(distance, width, value):
    assert jax.value_and_grad(smooth_step, (0, 1))(distance, width) == (value, (0, 0))
