import pickle

import numpy as np
import pytest
from support import MARKET, MONTHLY, PATHS, assert_same_draws, slow

import aadmc as am

MC = am.MonteCarlo(PATHS, seed=7)


def test_the_table_shows_each_figure_its_error_and_the_run():
    risk = MC.greeks(MONTHLY, MARKET)
    rows = {line.split()[0]: line.split()[1:] for line in str(risk).splitlines() if line}
    assert [float(x) for x in rows["delta"]] == pytest.approx(
        [risk.delta, risk.stderr.delta], abs=risk.stderr.delta / 10
    )
    for part in ("product.barrier", "model.vol", "seed 7", "131,072 paths", "fused", "float32", risk.device):
        assert part in str(risk)


def test_the_gradient_has_the_shape_of_the_inputs():
    risk = MC.greeks(MONTHLY.replace(monitoring=[0.3, 0.6, 0.9]), MARKET)
    assert isinstance(risk.gradient.product, am.Barrier)
    assert risk.stderr.gradient.product.monitoring.shape == (3,)
    assert (risk.vega, risk.stderr.vega) == (risk.gradient.model.vol, risk.stderr.gradient.model.vol)


def test_a_missing_figure_is_named():
    with pytest.raises(AttributeError, match="no figure 'vaga'"):
        _ = MC.greeks(MONTHLY, MARKET).vaga


def test_a_result_survives_pickling():
    risk = MC.greeks(MONTHLY, MARKET)
    assert str(pickle.loads(pickle.dumps(risk))) == str(risk)


def test_bumps_agree_with_the_adjoint_on_the_same_draws():
    option = MONTHLY.replace(rebate=2)
    assert_same_draws(MC.bump(option, MARKET, device="cpu"), MC.greeks(option, MARKET), 0.2)


@pytest.mark.parametrize("sampler", ["pseudo", slow("auto")])
def test_bumps_of_listed_dates_agree_in_float64(sampler):
    mc, option = MC.replace(sampler=sampler, dtype="float64"), MONTHLY.replace(monitoring=[0.25, 0.26, 1.0], rebate=2)
    assert_same_draws(mc.bump(option, MARKET), mc.greeks(option, MARKET), 0.01)


def test_bumps_stay_inside_a_fields_bounds():
    risk = MC.bump(MONTHLY.replace(maturity=0, strike=90), MARKET.replace(vol=0), size=0.1, inputs="maturity")
    assert risk.gradient.product.maturity == pytest.approx(0.05 * 90, rel=0.01)


def test_bumping_chosen_inputs_leaves_the_others_unknown():
    risk = MC.bump(MONTHLY, MARKET, inputs=["spot"])
    assert np.isfinite(risk.delta) and np.isnan(risk.vega) and np.isnan(risk.stderr.vega)
    with pytest.raises(am.InputError, match=r"'sport'.*model\.spot"):
        MC.bump(MONTHLY, MARKET, inputs=["sport"])
