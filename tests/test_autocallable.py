import numpy as np
import pytest
from exotics import (
    EQUITY,
    MC,
    advance,
    assert_all_greeks,
    assert_certain,
    assert_jit_of_grad_matches,
    assert_one_compilation,
    pattern,
    simulate,
    times_of,
)
from support import assert_figures, assert_within

import aadmc as am

NOTE = am.Autocallable(
    2.0, calls=4, trigger=1.0, coupon=0.04, coupon_barrier=0.8, knock_in=0.6, monitoring=8, initial=102, put_strike=0.95
)
LISTED = NOTE.replace(
    calls=[0.3, 0.8, 1.3, 1.8],
    trigger=[1.05, 1.0, 0.9, 0.85],
    coupon=[0.02, 0.03, 0.04, 0.05],
    coupon_barrier=[0.9, 0.8, 0.75, 0.7],
    monitoring=[0.5, 1.0, 1.5, 1.9],
    missed_coupons=0.03,
    payment=2.1,
)
PAIR = am.BlackScholes([100, 50], [0.3, 0.2], 0.06, [0.02, 0.0], correlation=0.6)
WORST_OF = NOTE.replace(initial=[102, 48])
MANY = am.MonteCarlo(2**19)


def schedule(note):
    """Each date's time, whether it is monitored, and its (trigger, coupon barrier, coupon) if it is a call."""
    calls, watched = (np.round(times_of(each, note.maturity), 12) for each in (note.calls, note.monitoring))
    terms = np.broadcast_arrays(note.trigger, note.coupon_barrier, note.coupon, calls)
    by_date = {time: rest for *rest, time in zip(*terms, strict=True)}
    return [(time, time in watched, by_date.get(time)) for time in sorted({*calls, *watched, round(note.maturity, 12)})]


def settle(note, model, time, worst, watched, call, state):
    """The term sheet on one date. The rows of `state` weigh notes that are safe, knocked in, and coupons owed."""
    safe, knocked, owed = state
    cash = 0.0
    if watched:
        safe, knocked = safe * (worst > note.knock_in), knocked + safe * (worst <= note.knock_in)
    if call:
        trigger, barrier, coupon = call
        called, due = worst >= trigger, owed + (safe + knocked) * coupon
        pays = called | (worst >= barrier)
        cash = due * pays + (safe + knocked) * called
        safe, knocked, owed = safe * ~called, knocked * ~called, due * ~pays * note.memory
    if time == round(note.maturity, 12):
        cash = cash + safe + knocked * np.minimum(worst / note.put_strike, 1)
    value = note.notional * cash * np.exp(-model.rate * (time + note.payment_time - note.maturity))
    return value, np.array([safe, knocked, owed])


def state_today(note):
    return np.array([[not note.knocked_in], [note.knocked_in], [note.missed_coupons * note.memory]], float)


def by_quadrature(note, model):
    points, state, before, total = np.zeros(1), state_today(note), 0.0, 0.0
    for time, watched, call in schedule(note):
        if time > 0:
            levels = note.initial * np.array([note.knock_in, note.put_strike, *(call or ())[:2]])
            points, state = advance(model, points, state, time - before, time, levels)
        value, state = settle(note, model, time, model.spot * np.exp(points) / note.initial, watched, call, state)
        total, before = total + np.sum(value), time
    return total


def by_simulation(note, model, paths=50_000):
    dates, state, total = schedule(note), state_today(note).repeat(paths, axis=1), 0.0
    for (time, watched, call), spots in zip(dates, simulate(model, [each[0] for each in dates], paths), strict=True):
        value, state = settle(note, model, time, (spots / note.initial).min(axis=1), watched, call, state)
        total = total + value
    return total


COUNTED = {
    "plain": ({}, ()),
    "knocked in": ({"knocked_in": True, "missed_coupons": 0.08, "initial": 130}, ()),
    "trigger at the coupon barrier": ({"coupon_barrier": 1.0, "put_strike": 1.0}, [("trigger", "coupon_barrier")]),
    "trigger below the coupon barrier": ({"trigger": 0.75}, ()),
    "European knock-in": ({"monitoring": 1}, ()),
    "European knock-in, many calls": ({"monitoring": 1, "calls": 24, "trigger": 0.9, "knock_in": 0.85}, ()),
    "every trigger at the knock-in": (
        {"monitoring": 4, "trigger": 0.8, "knock_in": 0.8, "coupon_barrier": 0.7, "initial": 130},
        [("trigger", "knock_in")],
    ),
}
DATED = {
    "step-down": ({}, (), ()),
    "a call tomorrow": ({"calls": [1 / 365, 0.8, 1.3, 1.8], "initial": 95}, (), ()),
    "calls three days apart": ({"calls": [0.3, 0.31, 1.3, 1.8], "trigger": [1.0] * 4}, (), ()),
    "last trigger at the knock-in": (
        {"calls": [0.3, 0.8, 1.3, 2], "monitoring": [2], "trigger": [1.05, 1, 0.9, 0.75], "knock_in": 0.75},
        [("trigger[3]", "knock_in"), ("maturity", "calls[3]", "monitoring[0]")],
        (),
    ),
    "a call and a watch today": (
        {"calls": [0, 0.8, 1.3, 1.8], "monitoring": [0, 1]},
        (),
        ("calls[0]", "monitoring[0]"),
    ),
    "knocked in today, and never watched again": (
        {"calls": [0.3, 0.8, 1.3, 2], "monitoring": [0], "initial": 170},
        [("maturity", "calls[3]")],
        ("monitoring",),
    ),
    "no monitoring left": ({"monitoring": [], "knocked_in": True}, (), ()),
    "no calls left": ({"calls": [], "trigger": [], "coupon": [], "coupon_barrier": []}, (), ()),
}


@pytest.mark.parametrize(("changes", "tied"), COUNTED.values(), ids=COUNTED)
def test_counted_dates_match_quadrature(changes, tied):
    assert_all_greeks(NOTE.replace(**changes), EQUITY, by_quadrature, MANY, tied=tied)


@pytest.mark.parametrize(("changes", "tied", "skip"), DATED.values(), ids=DATED)
def test_listed_dates_match_quadrature(changes, tied, skip):
    assert_all_greeks(LISTED.replace(**changes), EQUITY, by_quadrature, MANY, tied=tied, skip=skip)


def test_a_put_struck_at_a_european_knock_in_does_not_feel_it_move():
    note = NOTE.replace(monitoring=1, knock_in=0.75, put_strike=0.75)
    risk = assert_all_greeks(note, EQUITY, by_quadrature, MANY, tied=[("knock_in", "put_strike")])
    assert abs(risk.gradient.product.knock_in) <= 4 * risk.stderr.gradient.product.knock_in


def test_without_memory_and_with_counts_that_do_not_divide():
    assert_all_greeks(NOTE.replace(memory=False, monitoring=7, missed_coupons=0.1), EQUITY, by_quadrature, MANY)


@pytest.mark.slow
@pytest.mark.parametrize(("changes", "tied"), COUNTED.values(), ids=COUNTED)
@pytest.mark.parametrize(("sampler", "paths"), [("auto", 2**22), ("pseudo", 20_000_000)])
def test_smoothing_bias_stays_hidden_in_a_long_run(changes, tied, sampler, paths):
    assert_all_greeks(NOTE.replace(**changes), EQUITY, by_quadrature, am.MonteCarlo(paths, 1, sampler), tied=tied)


def test_the_worst_of_two_matches_a_plain_simulation():
    assert_all_greeks(WORST_OF, PAIR, by_simulation, size=0.02)


@pytest.mark.slow
def test_the_worst_of_two_has_no_bias_at_equal_levels():
    note = WORST_OF.replace(trigger=0.8, knock_in=0.8, initial=[125, 60], put_strike=1.0)
    values = by_simulation(note, PAIR, 2_000_000)
    risk = am.MonteCarlo(1_000_000).greeks(note, PAIR)
    assert abs(risk.price - values.mean()) < 4 * np.hypot(risk.stderr.price, values.std() / np.sqrt(len(values)))


@pytest.mark.parametrize("correlation", [-0.99, -0.9999])
def test_assets_that_move_against_each_other(correlation):
    # The worst then ends at the trigger or below, so a band of the usual width would call too many notes.
    note, model = WORST_OF.replace(initial=[100, 50]), PAIR.replace(rate=0.03, correlation=correlation)
    coupons = (by_simulation(note.replace(coupon=1), model, 200_000) - by_simulation(note, model, 200_000)) / 0.96
    risk = MC.greeks(note, model)
    spread = np.hypot(risk.stderr.gradient.product.coupon, coupons.std() / np.sqrt(len(coupons)))
    assert_within(risk.gradient.product.coupon, coupons.mean(), spread)


def test_an_asset_with_no_vol_that_stays_above_every_level_drops_out():
    risk = MANY.greeks(WORST_OF, PAIR.replace(vol=[0.3, 0]))
    assert_figures(risk, price=by_quadrature(NOTE, EQUITY))
    assert risk.delta[1] == risk.vega[1] == 0


@pytest.mark.parametrize("initial", [[90, 40], [106.5, 40], [128, 40], [100, 90]], ids=str)
def test_no_vol_follows_the_forward(initial):
    note, model = WORST_OF.replace(initial=initial), PAIR.replace(vol=[0, 0])
    assert_certain(note, model, by_simulation(note, model, 1)[0])


@pytest.mark.parametrize(("spot", "price"), [(102, 104), (90, 104), (70, 100), (51, 100 * 0.5 / 0.95)])
def test_at_maturity(spot, price):
    assert_certain(NOTE.replace(maturity=0, calls=1, monitoring=1), EQUITY.replace(spot=spot), price)


def test_a_call_today_is_decided_exactly():
    note = LISTED.replace(calls=[0, 0.8, 1.3, 1.8], initial=100)
    assert assert_certain(note, EQUITY.replace(spot=105), 105 * np.exp(-0.06 * 0.1)).delta == 0
    below = EQUITY.replace(spot=104.999)
    assert_figures(MC.greeks(note, below), price=by_quadrature(note, below))


def test_ageing_does_not_recompile(compilations):
    shorter = {name: getattr(LISTED, name)[1:] for name in ("calls", "trigger", "coupon", "coupon_barrier")}
    later = LISTED.replace(**shorter, monitoring=[0, 1.0], maturity=1.9, knocked_in=True, missed_coupons=0.05)
    assert_one_compilation(compilations, EQUITY, LISTED, later)


def test_jit_of_grad():
    assert_jit_of_grad_matches(LISTED, EQUITY)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trigger": 100}, ("trigger is 100", "write 80% as 0.8")),
        ({"coupon": 4}, ("coupon is 4", "write 2% as 0.02")),
        ({"trigger": [1, 0.9]}, ("trigger is [1.0, 0.9]", "each of the 4 calls")),
        ({"coupon": []}, ("coupon is []", "each of the 4 calls")),
        ({"calls": [1, 3]}, ("calls[1] is 3", "after the maturity")),
        ({"monitoring": "continuous"}, ("monitoring is 'continuous'", "a count of dates")),
        ({"payment": 1}, ("payment is 1", "before the maturity")),
        ({"initial": [1, 2, 3]}, ("initial is 3", "number of assets, 2")),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(am.InputError, match=pattern(*message)):
        MC.price(NOTE.replace(**changes), PAIR)
