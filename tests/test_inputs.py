import copy
import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import MARKET, W1

import aadmc as am


@pytest.mark.parametrize(
    ("original", "change", "message"),
    [
        (MARKET, {"vol": -0.2}, r"vol is -0.2, but it must be at least 0"),
        (MARKET, {"vol": 20}, r"vol is 20.0, .*write 20% as 0.2"),
        (MARKET, {"vol": "20%"}, r"vol is '20%', .*write 20% as 0.2"),
        (MARKET, {"rate": 5}, r"rate is 5.0, .*write 5% as 0.05"),
        (MARKET, {"spot": float("nan")}, r"spot is nan, but it must be a finite number"),
        (MARKET, {"spot": 0}, r"spot is 0.0, but it must be above 0"),
        (MARKET, {"spot": None}, r"spot is None"),
        (MARKET, {"spot": True}, r"spot is True"),
        (W1, {"knock": "down-ot"}, r"knock is 'down-ot', .*did you mean 'down-out'"),
        (W1, {"kind": 1}, r"kind is 1, but it must be one of 'call', 'put'"),
        (W1, {"maturity": -1}, r"maturity is -1.0"),
        (W1, {"maturity": 365}, r"maturity is 365.0, .*year fractions"),
        (W1, {"barrier": float("inf")}, r"barrier is inf"),
        (W1, {"monitoring": [0.5, 0.25]}, r"monitoring\[1\] is 0.25, .*sort the list"),
        (W1, {"monitoring": [0.5, 1.5]}, r"monitoring\[1\] is 1.5, .*after the maturity, 1"),
        (W1, {"monitoring": [0.5, float("nan")]}, r"monitoring\[1\] is nan"),
        (W1, {"monitoring": [[0.5], [0.6, 0.7]]}, r"monitoring is .*a list of numbers"),
        (W1, {"monitoring": []}, r"monitoring is \[\], but it must hold from 1"),
        (W1, {"monitoring": 0}, r"monitoring is 0, but it must be from 1 to 100,000"),
        (W1, {"monitoring": 10**9}, r"from 1 to 100,000"),
        (W1, {"monitoring": 0.5}, r"monitoring is 0.5, but it must be a count of dates or a list"),
        (W1, {"monitoring": "daily"}, r"monitoring is 'daily', .*\"continuous\""),
        (am.MonteCarlo(10), {"paths": 1}, r"paths is 1, but it must be from 2"),
        (am.MonteCarlo(10), {"paths": 10.5}, r"paths is 10.5, but it must be a whole number"),
        (am.MonteCarlo(10), {"seed": -1}, r"seed is -1"),
        (am.MonteCarlo(10), {"backend": "fuse"}, r"did you mean 'fused'"),
        (am.MonteCarlo(10), {"dtype": "float16"}, r"dtype is 'float16'"),
        (am.MonteCarlo(10), {"device": "tpu"}, r"device is 'tpu'"),
    ],
)
def test_bad_input_names_the_field_the_value_and_the_fix(original, change, message):
    with pytest.raises(am.InputError, match=message):
        original.replace(**change)


def test_swapped_arguments_are_named():
    with pytest.raises(am.InputError, match="first argument must be a product"):
        am.MonteCarlo(10).price(MARKET, W1)


def test_a_run_of_days_is_refused():
    with pytest.raises(am.InputError, match="would take days"):
        am.MonteCarlo(2**50).price(W1, MARKET)


def test_monitoring_has_no_default():
    with pytest.raises(TypeError, match="monitoring"):
        am.Barrier("call", 100, 1, 95, "down-out")


def test_every_way_to_write_a_value_gives_the_same_input():
    assert am.Barrier(" Call", np.int64(100), jnp.asarray(1), np.float32(95), "DOWN-OUT", 365.0) == W1
    assert am.MonteCarlo(1e6, dtype=jnp.float64) == am.MonteCarlo(1_000_000, dtype=np.dtype("float64"))


def test_inputs_are_immutable_and_survive_copies():
    dates = np.array([0.5, 1.0])
    option = W1.replace(monitoring=dates)
    dates[0] = 0.1
    assert option.monitoring[0] == 0.5
    with pytest.raises(dataclasses.FrozenInstanceError):
        option.strike = 1
    assert pickle.loads(pickle.dumps(option)) == copy.deepcopy(option) == option


def test_numbers_are_leaves_and_rebuilding_does_not_check():
    assert jax.tree.leaves(W1) == [100, 1, 95, 0]
    assert jax.tree.map(lambda x: -x, MARKET).vol == -0.2
