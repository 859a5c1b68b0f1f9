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
    times_of,
)

import aadmc as am

LIMITS = {"local_floor": -0.053, "local_cap": 0.08, "global_floor": 0.01, "global_cap": 0.2}
COUNTED = am.Cliquet(1.0, 4, **LIMITS, notional=100)
SEASONED = COUNTED.replace(resets=[0.1, 0.5, 0.9], past_fixings=[90, 104, 102], payment=1.1)


def by_simulation(note, model):
    past = note.past_fixings if len(note.past_fixings) else [model.spot]
    spots = simulate(model, times_of(note.resets, note.maturity))
    fixings = np.vstack([np.outer(past, np.ones(spots.shape[1])), spots])
    returns = np.clip(fixings[1:] / fixings[:-1] - 1, note.local_floor, note.local_cap)
    return final_discount(note, model) * note.notional * np.clip(returns.sum(0), note.global_floor, note.global_cap)


@pytest.mark.parametrize(
    "note",
    [
        COUNTED,
        COUNTED.replace(past_fixings=[97]),
        SEASONED,
        SEASONED.replace(resets=[]),
        SEASONED.replace(past_fixings=np.linspace(100, 101, 64)),
    ],
    ids=["new", "in its first period", "seasoned", "every reset past", "a history that fills its table"],
)
def test_every_greek_matches_a_plain_simulation(note):
    inner = [f"past_fixings[{at}]" for at in range(3, 62)]
    assert_all_greeks(note, EQUITY, by_simulation, skip=inner)


def test_with_no_limits_each_period_earns_the_carry():
    def truth(note, model):
        period = np.expm1((model.rate - model.dividend_yield) * note.maturity / 4)
        return final_discount(note, model) * note.notional * 4 * period

    assert assert_all_greeks(am.Cliquet(2.0, 4), EQUITY, truth).delta == pytest.approx(0, abs=1e-12)


def test_with_no_cap_rare_paths_can_carry_the_value():
    with pytest.raises(am.InputError, match="rare paths"):
        MC.price(am.Cliquet(2.0, 1), EQUITY.replace(vol=5))


def test_no_vol_and_no_time():
    still = EQUITY.replace(vol=0)
    for note in (COUNTED, SEASONED):
        assert_certain(note, still, by_simulation(note, still)[0])
    last_day = SEASONED.replace(maturity=0, resets=[0], payment=0, past_fixings=[90, 98])
    assert assert_certain(last_day, EQUITY, 8 + 200 / 98).delta == pytest.approx(100 / 98)


def test_ageing_does_not_recompile(compilations):
    later = SEASONED.replace(maturity=0.8, resets=[0.3, 0.7], past_fixings=[90, 104, 102, 99])
    assert_one_compilation(compilations, EQUITY, SEASONED, later, later.replace(past_fixings=[]))


@pytest.mark.slow
def test_jit_of_grad():
    assert_jit_of_grad_matches(SEASONED, EQUITY)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"local_cap": -0.1}, ("local_cap is -0.1", "at least local_floor")),
        ({"global_cap": 0}, ("global_cap is 0", "at least global_floor, 0.01")),
        ({"past_fixings": [100, np.nan]}, ("past_fixings[1] is nan", "no past fixing may be missing")),
        ({"resets": [-0.5, 0.5]}, ("resets[0] is -0.5", "at least 0")),
        ({"resets": [], "past_fixings": [100]}, ("resets is []", "needs a period")),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(am.InputError, match=pattern(*message)):
        COUNTED.replace(**changes)
