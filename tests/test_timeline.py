import functools

import jax
import numpy as np
import pytest
from exotics import EQUITY, times_of

import aadmc as am
from aadmc.core.padding import pad
from aadmc.program.timeline import outline, timeline


def schedules_of(note, model):
    return [event.schedule for event in (*model.events(), *note.events())]


@functools.partial(jax.jit, static_argnums=0)
def build(shape, inputs, density):
    line = timeline(shape, inputs, inputs, density)
    dates = [line.grid.dates(schedule) for schedule in schedules_of(*inputs)]
    return line.steps, line.grid.times, line.grid.dt, line.due, dates


def assert_every_date_is_seen_once(maturity, calls, monitoring, density=None, model=EQUITY):
    note = am.Autocallable(maturity, calls, 1.0, 0.02, 0.8, 0.6, monitoring, 100)
    shape = outline(note, model, 1000, density)[0]
    with jax.enable_x64(True):
        steps, times, dt, due, dates = jax.device_get(build(shape, (pad(note), pad(model)), density))
    label, close = (maturity, calls, monitoring, density), {"abs": 3e-6 * maturity + 1e-14}
    lengths = np.broadcast_to(dt, shape.capacity)[:steps]
    assert 1 <= steps <= shape.capacity, label
    assert lengths.min() >= -1e-15, label
    assert times[steps] == pytest.approx(maturity, rel=1e-12), label
    assert np.cumsum(lengths) == pytest.approx(times[1 : steps + 1], abs=1e-12), label
    assert density is None or lengths.max() <= 1.15 / density, label
    for schedule, flags, seen, always in zip(schedules_of(note, model), due, dates, shape.every_step, strict=True):
        wanted = times_of(schedule, maturity)
        wanted = wanted[wanted <= maturity * (1 + 1e-6)]
        assert times[1 : steps + 1][flags[:steps] | always] == pytest.approx(wanted, **close), label
        assert seen.count == len(wanted), label
        listed = np.arange(1, seen.count + 1) * seen.spacing if seen.table is None else seen.table[1 : seen.count + 1]
        assert listed == pytest.approx(wanted, **close), label


def random_times(rng, maturity):
    """Dates from a coarse grid, so that lists share some, each exact or rounded to float32."""
    times = np.sort(rng.choice(25, rng.integers(0, 13), replace=False)) * maturity / 24
    return np.where(rng.random(len(times)) < 0.5, times, times.astype(np.float32))


@pytest.mark.parametrize("substeps", [False, True])
@pytest.mark.parametrize("forms", ["count count", "count list", "list list"])
def test_random_schedules(forms, substeps):
    rng = np.random.default_rng(0)
    for _ in range(60):
        maturity = rng.choice([1 / 365, 0.7, 3.0, 30.0]) * rng.uniform(0.9, 1)
        pair = [int(rng.integers(1, 25)) if form == "count" else random_times(rng, maturity) for form in forms.split()]
        assert_every_date_is_seen_once(maturity, *pair, rng.uniform(0.5, 300) / maturity if substeps else None)


def test_dividends_merge_with_the_dates_and_late_ones_drop_out():
    rng = np.random.default_rng(1)
    for _ in range(40):
        times = np.union1d(np.round(random_times(rng, 1.4), 5), [1.3])
        times = times[times > 0]
        model = EQUITY.replace(dividends=am.CashDividends(times, np.ones(len(times))))
        assert_every_date_is_seen_once(0.7, random_times(rng, 0.7), random_times(rng, 0.7), model=model)


@pytest.mark.parametrize("density", [None, 10.0])
@pytest.mark.parametrize(
    ("calls", "monitoring"),
    [
        ([0.5, 0.5 + 2e-7], [0.5 + 1e-7]),
        ([0.5, 0.5 + 2e-7], [0.5, 0.5 + 2e-7]),
        ([1 - 1e-7, 1 + 1e-7], [1 - 2e-7, 1, 1 + 2e-7]),
        ([0, 1e-9], [0, 1e-8]),
    ],
    ids=str,
)
def test_dates_of_one_schedule_stay_apart_however_close(calls, monitoring, density):
    assert_every_date_is_seen_once(1.0, calls, monitoring, density)


@pytest.mark.parametrize(("calls", "monitoring"), [(2, 4), (3, 2), (3, [0]), ([0], [0])], ids=str)
def test_at_maturity_every_date_is_today(calls, monitoring):
    assert_every_date_is_seen_once(0.0, calls, monitoring)


@pytest.mark.parametrize("dates", [62, 63, 64])
def test_tables_that_are_full(dates):
    assert_every_date_is_seen_once(1.0, [], np.linspace(0, 0.99, dates))


@pytest.mark.parametrize(("calls", "monitoring", "steps"), [(12, 756, 756), (4, 6, 8), (3, [np.float32(1 / 3)], 3)])
def test_dates_that_coincide_share_a_step(calls, monitoring, steps):
    note = am.Autocallable(1.0, calls, 1.0, 0.02, 0.8, 0.6, monitoring, 100)
    with jax.enable_x64(True):
        assert build(outline(note, EQUITY, 1000, None)[0], (pad(note), pad(EQUITY)), None)[0] == steps
