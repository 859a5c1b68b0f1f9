import numpy as np
import pytest
from exotics import (
    EQUITY,
    assert_all_greeks,
    assert_certain,
    assert_jit_of_grad_matches,
    assert_one_compilation,
    corridor_on_dates,
    final_discount,
    log_drift,
    pattern,
)
from scipy.special import ndtr

import aadmc as am

AT_HIT = am.Touch("one-touch", 120, 1.0, "up", "continuous", payout=10, paid="hit")
AT_EXPIRY = AT_HIT.replace(barrier=85, direction="down", paid="expiry", payment=1.3)
NO_TOUCH = AT_EXPIRY.replace(kind="no-touch", monitoring=[0.2, 0.5, 0.9])


def first_passage(touch, model, rate):
    """The mean of exp(-rate * time of the hit), over hits by maturity."""
    side = 1 if touch.direction == "up" else -1
    distance, drift = side * np.log(touch.barrier / model.spot) / model.vol, side * log_drift(model) / model.vol
    speeds = np.array([1, -1]) * np.sqrt(drift**2 + 2 * rate)
    return np.exp(distance * (drift - speeds)) @ ndtr((speeds * touch.maturity - distance) / np.sqrt(touch.maturity))


def truth(touch, model):
    if touch.breached:
        at_hit, chance = 1.0, 1.0
    elif isinstance(touch.monitoring, str):
        at_hit, chance = first_passage(touch, model, model.rate), first_passage(touch, model, 0)
    else:
        corridor = (0, touch.barrier) if touch.direction == "up" else (touch.barrier, np.inf)
        at_hit, _, masses = corridor_on_dates(touch, model, *corridor)
        chance = 1 - masses.sum()
    if touch.paid == "hit":
        return touch.payout * at_hit
    return touch.payout * final_discount(touch, model) * (chance if touch.kind == "one-touch" else 1 - chance)


def label(touch):
    return f"{touch.kind}-{touch.direction}-{touch.paid}-{touch.monitoring}"


@pytest.mark.parametrize("breached", [False, True])
@pytest.mark.parametrize("touch", [AT_HIT, AT_EXPIRY, NO_TOUCH, AT_HIT.replace(monitoring=12)], ids=label)
def test_every_greek(touch, breached):
    assert_all_greeks(touch.replace(breached=breached), EQUITY, truth)


@pytest.mark.slow
@pytest.mark.parametrize("monitoring", ["continuous", 5])
@pytest.mark.parametrize(("direction", "barrier"), [("up", 103), ("down", 60)])
@pytest.mark.parametrize(("kind", "paid"), [("one-touch", "hit"), ("one-touch", "expiry"), ("no-touch", "expiry")])
def test_every_form(kind, paid, direction, barrier, monitoring):
    touch = am.Touch(kind, barrier, 2.0, direction, monitoring, paid=paid)
    assert_all_greeks(touch, EQUITY, truth, am.MonteCarlo(2**20))


def test_dates_that_bunch_together():
    assert_all_greeks(NO_TOUCH.replace(monitoring=[0.5, 0.51, 0.52, 0.9]), EQUITY, truth)


@pytest.mark.parametrize("spot", [120, 130])
def test_a_spot_at_or_past_the_barrier_has_touched(spot):
    assert assert_certain(AT_HIT, EQUITY.replace(spot=spot), 10).delta == 0


def test_no_vol_and_no_time():
    still = EQUITY.replace(vol=0)
    assert_certain(AT_HIT, still, 0)
    assert_certain(AT_HIT.replace(barrier=102), still, 10 * np.exp(-0.06 * np.log(1.02) / 0.04))
    assert_certain(NO_TOUCH, still, 10 * np.exp(-0.06 * 1.3))
    assert_certain(AT_HIT.replace(maturity=0), EQUITY, 0)
    assert_certain(AT_EXPIRY.replace(maturity=0, barrier=100), EQUITY, 10 * np.exp(-0.06 * 1.3))
    assert_certain(NO_TOUCH.replace(maturity=0, monitoring=[0], barrier=100), EQUITY, 0)


def test_ageing_does_not_recompile(compilations):
    assert_one_compilation(compilations, EQUITY, NO_TOUCH, NO_TOUCH.replace(monitoring=[0, 0.4], breached=True))


def test_jit_of_grad():
    assert_jit_of_grad_matches(AT_EXPIRY, EQUITY)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "no-touch"}, ("paid is 'hit'", 'use "expiry"')),
        ({"payment": 1.1}, ("payment is 1.1", "paid at the hit")),
        ({"kind": "onetouch"}, ("kind is 'onetouch'", "did you mean 'one-touch'")),
        ({"direction": "above"}, ("direction is 'above'", "'down', 'up'")),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(am.InputError, match=pattern(*message)):
        AT_HIT.replace(**changes)
