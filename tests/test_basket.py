import numpy as np
import pytest
from exotics import (
    EQUITY,
    MC,
    assert_all_greeks,
    assert_certain,
    assert_jit_of_grad_matches,
    assert_one_compilation,
    final_discount,
    pattern,
    simulate,
)
from scipy.special import ndtr

import aadmc as am

PAIR = am.BlackScholes([100, 95], [0.3, 0.2], 0.06, [0.02, 0.0], correlation=0.4)
TRIO = am.BlackScholes([100, 95, 110], [0.3, 0.2, 0.4], 0.06, 0.01, correlation=-0.2)
SPREAD = am.Basket("call", 0, 1.0, weights=[1, -1.1], payment=1.2)


def by_simulation(option, model):
    spots = simulate(model, [option.maturity], 200_000).reshape(200_000, -1)
    weights = (1 / spots.shape[1] if option.on == "sum" else 1) if option.weights is None else option.weights
    level = {"sum": np.sum, "best": np.max, "worst": np.min}[option.on](weights * spots, axis=1)
    return final_discount(option, model) * np.maximum(option.sign * (level - option.strike), 0)


def margrabe(option, model):
    long, short = np.abs(option.weights) * model.spot * np.exp((model.rate - model.dividend_yield) * option.maturity)
    deviation = np.sqrt((model.vol @ model.vol - 2 * model.correlation * model.vol.prod()) * option.maturity)
    d = np.log(long / short) / deviation + deviation / 2
    return final_discount(option, model) * (long * ndtr(d) - short * ndtr(d - deviation))


@pytest.mark.parametrize(
    ("option", "model"),
    [
        (am.Basket("call", 100, 1.0), TRIO),
        (am.Basket("call", 110, 1.0, "best", [1, 1.1]), PAIR),
        (am.Basket("put", 90, 1.0, "worst"), PAIR),
        (SPREAD.replace(strike=-8), PAIR),
        (am.Basket("put", 100, 1.0), EQUITY),
    ],
    ids=["sum", "best", "worst", "negative strike", "one asset"],
)
def test_every_greek_matches_a_plain_simulation(option, model):
    assert_all_greeks(option, model, by_simulation)


def test_an_exchange_option_matches_its_formula():
    assert_all_greeks(SPREAD, PAIR, margrabe, skip=["strike"])


def test_no_vol_and_no_time():
    option, still = SPREAD.replace(strike=-20), PAIR.replace(vol=[0, 0])
    assert_certain(option, still, by_simulation(option, still)[0])
    risk = assert_certain(option.replace(maturity=0, payment=0), PAIR, 15.5)
    assert risk.delta == pytest.approx([1, -1.1])


def test_a_put_on_a_spread_is_unbounded_so_rare_paths_can_carry_it():
    with pytest.raises(am.InputError, match="rare paths"):
        MC.price(SPREAD.replace(kind="put"), PAIR.replace(vol=[0.3, 6]))


def test_ageing_does_not_recompile(compilations):
    assert_one_compilation(compilations, PAIR, SPREAD, SPREAD.replace(maturity=0.9, weights=[0.5, 0.5]))


def test_jit_of_grad():
    assert_jit_of_grad_matches(SPREAD, PAIR)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": [1, 1, 1]}, ("weights is 3", "number of assets, 2")),
        ({"weights": 1}, ("weights is 1", "a list of numbers")),
        ({"on": "max"}, ("on is 'max'", "'sum', 'best', 'worst'")),
        ({"strike": None}, ("strike is None", "one number")),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(am.InputError, match=pattern(*message)):
        MC.price(SPREAD.replace(**changes), PAIR)
