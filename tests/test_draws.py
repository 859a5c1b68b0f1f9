import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from aadmc.random.draws import Source, uniform
from aadmc.random.philox import philox, round_keys
from aadmc.random.samplers import Sampler

# Known answers for Philox4x32-10, from the Random123 library: counter, key, result.
KNOWN_ANSWERS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.fixture(autouse=True)
def wide_integers():
    with jax.enable_x64(True):
        yield


def draws(kind, dtype, paths, group=0, seed=0, wide=True):
    source = Source(np.dtype(dtype), wide_words=wide, hardware_angles=not wide, sampler=Sampler())
    keys = source.keys(jnp.uint64(seed))
    return np.array(jax.jit(getattr(source, kind))(keys, jnp.asarray(paths, np.uint64), np.int32(group)))


@pytest.mark.parametrize("word", [np.uint32, np.uint64])
@pytest.mark.parametrize(("counter", "key", "answer"), KNOWN_ANSWERS)
def test_philox_known_answers(word, counter, key, answer):
    keys = round_keys(jnp.uint64(key[0] + (key[1] << 32))).astype(word)
    assert tuple(map(int, philox([jnp.asarray(x, word) for x in counter], keys))) == answer


def test_draws_have_their_distributions_and_are_uncorrelated():
    paths = np.arange(200_000)
    normals, uniforms = draws("normals", "float32", paths), draws("uniforms", "float32", paths)
    assert stats.kstest(normals.ravel(), "norm").pvalue > 1e-3
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 1e-3
    others = [
        draws("normals", "float32", paths + shift, *rest) for shift, *rest in ((1,), (2**32,), (0, 1), (0, 0, 2**32))
    ]
    rows = np.concatenate([normals, uniforms, *others])
    for table in (rows, np.abs(rows)):
        assert np.abs(np.corrcoef(table) - np.eye(len(rows))).max() < 4.5 / len(paths) ** 0.5


def test_every_precision_and_arrangement_makes_the_same_draws():
    paths = np.arange(200_000)
    exact = draws("normals", "float64", paths)
    np.testing.assert_allclose(draws("normals", "float64", paths, wide=False), exact, atol=1e-14)
    assert np.quantile(np.abs(draws("normals", "float32", paths) - exact), 0.999) < 2e-6


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_extreme_words_give_finite_draws_far_in_the_tail(dtype):
    source, words = Source(np.dtype(dtype), True, False, Sampler()), jnp.array([0, 2**32 - 1], np.uint32)
    radius = np.hypot(*source._normal_pair(words, words))
    assert radius == pytest.approx([np.sqrt(66 * np.log(2)), 0], abs=1e-4)
    assert uniform(words, source.dtype).min() > 0 and uniform(words, source.dtype).max() < 1
