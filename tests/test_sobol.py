import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc

from aadmc.core.protocol import Noise
from aadmc.program.path_data import is_marked
from aadmc.random import sobol
from aadmc.random.bridge import Bridge
from aadmc.random.draws import Source
from aadmc.random.samplers import Sampler


@pytest.fixture(autouse=True)
def wide_integers():
    with jax.enable_x64(True):
        yield


def points_of(seed, paths, bits):
    source = Source(np.dtype("float32"), True, False, Sampler(bits=bits))
    return sobol.Point(*source.start(source.keys(jnp.uint64(seed)), jnp.asarray(paths, np.uint64)))


@jax.jit(static_argnums=(2, 3))
def words(seed, paths, dimensions, bits=16):
    directions = jnp.asarray(sobol.direction_numbers(dimensions, bits))
    return jax.vmap(lambda point: point.words(directions, 0, dimensions))(points_of(seed, paths, bits))


def test_the_direction_numbers_give_scipys_points():
    digits = sobol.direction_numbers(40, 10).astype(np.uint32)
    directions = sum(((digits >> bit) & 1) * 0.5 ** (bit + 1) for bit in range(32)) * 2**32
    gray = np.arange(1024) ^ (np.arange(1024) >> 1)
    chosen = (gray[:, None, None] >> np.arange(10) & 1) * directions.astype(np.int64)
    np.testing.assert_array_equal(
        np.bitwise_xor.reduce(chosen, axis=2) / 2**32, qmc.Sobol(40, scramble=False).random(1024)
    )


def test_a_scramble_keeps_one_point_in_every_box():
    cube = np.asarray(words(3, np.arange(1024) + 2**50, 20)) / 2**32
    assert (np.arange(1024) == np.sort((cube * 1024).astype(int), axis=0).T).all()
    for across in 2 ** np.arange(11):
        assert len(set(map(tuple, (cube[:, :2] * [across, 1024 // across]).astype(int)))) == 1024


def test_each_point_is_uniform_over_the_scrambles_and_they_are_independent():
    scrambles = np.arange(100_000) << 16
    first, other = (np.asarray(words(0, scrambles + point, 6)) / 2**32 for point in (5, 5 + 2**16))
    assert all(stats.kstest(column, "uniform").pvalue > 1e-3 for column in first.T)
    rows = np.concatenate([first, other], axis=1).T
    for table in (rows, abs(rows - 0.5)):
        assert abs(np.corrcoef(table) - np.eye(len(rows))).max() < 4.5 / len(scrambles) ** 0.5


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_normal_is_finite_and_right_far_into_both_tails(dtype):
    shifts = np.arange(32, dtype=np.uint32)
    some = np.concatenate([np.uint32(2**32 - 1) >> shifts, np.uint32(2**32 - 1) << shifts, np.zeros(1, np.uint32)])
    smaller = (np.minimum(some, ~some) + 0.5) / 2**32
    truth = stats.norm.ppf(smaller) * np.where(some >> 31, -1, 1)
    assert sobol.normal(some, np.dtype(dtype)) == pytest.approx(truth, abs=60 * float(np.finfo(dtype).eps) + 1e-13)


@pytest.mark.slow
def test_float32_normals_are_finite_for_a_hundred_seeds():
    normals = jax.jit(lambda seed: sobol.normal(words(seed, np.arange(2**16), 64), np.dtype("float32")))
    assert all(np.isfinite(normals(seed)).all() for seed in range(100))


def test_the_bridge_gives_independent_normals_for_any_steps():
    bridge, capacity, paths = Bridge.of(2, False, 16, np.dtype("float64")), 64, 2**15

    @jax.jit
    def walk(shares, steps, fresh):
        tables = bridge.prepare(shares, steps, jnp.float64(512))

        def path(point, fresh):
            def step(state, number):
                row = jax.tree.map(lambda x: x.table[number] if is_marked(x) else x, tables, is_leaf=is_marked)
                state = jax.lax.cond(row.starts, lambda: bridge.enter_part(row, state), lambda: state)
                state, noise = bridge.draw(row, state, Noise(fresh[number], jnp.zeros(0)))
                return state, noise.normals

            start = bridge.start(jax.tree.map(jnp.asarray, tables), point)[0]
            return jax.lax.scan(step, start, jnp.arange(capacity))[1]

        return jax.vmap(path)(points_of(1, np.arange(paths) % 512 + (np.arange(paths) // 512 << 16), 16), fresh)

    rng = np.random.default_rng(0)
    for steps in (1, 2, 12, 17, 64):
        # Uneven, and some of no length.
        lengths = rng.exponential(size=steps) ** 3 * (np.arange(steps) % 5 != 1)
        shares = np.pad(np.cumsum([0, *lengths]) / lengths.sum(), (0, capacity - steps), "edge")
        normals = np.asarray(walk(shares, steps, rng.standard_normal((paths, capacity, 2))))[:, :steps]
        flat = normals.reshape(paths, -1)
        assert abs(flat.T @ flat / paths - np.eye(2 * steps)).max() < 6 / paths**0.5
        # The whole path is the first Sobol coordinate, so its mean is far nearer 0 than chance would put it.
        assert abs(np.sqrt(lengths / lengths.sum()) @ normals.mean(axis=0)).max() < 0.2 / paths**0.5
