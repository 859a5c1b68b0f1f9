"""Markets and comparisons that several test files share."""

import jax
import numpy as np
import pytest

import aadmc as am

MARKET = am.BlackScholes(spot=100, vol=0.2, rate=0.05)
W1 = am.Barrier("call", strike=100, maturity=1.0, barrier=95, knock="down-out", monitoring=365)
MONTHLY = W1.replace(monitoring=12)
# Enough for a standard error to be known well, and one size, so that tests share compilations.
PATHS = 2**17
# Enough for a conditioned run, whose paths are dearer and far quieter.
FEW_PATHS = 2**14


def slow(*values, **details):
    return pytest.param(*values, marks=pytest.mark.slow, **details)


def assert_within(value, truth, stderr, errors=4.0, slack=0.0, label=""):
    """Assert that each value is within some standard errors of the truth, plus slack for rounding."""
    gap, allowed = np.abs(np.asarray(value) - truth), errors * np.asarray(stderr) + slack
    assert np.all(gap <= allowed), f"{label}: {value} +- {stderr}, but the truth is {truth}"


def assert_figures(risk, errors=4.0, slack=0.0, **truths):
    for name, truth in truths.items():
        assert_within(getattr(risk, name), truth, getattr(risk.stderr, name), errors, slack, name)


def all_figures(figures):
    """The price and the whole gradient, as one vector."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves((figures.price, figures.gradient))])


def assert_same_risk(risk, truth, errors=4.0, slack=0.0):
    """Assert that the price and every entry of the gradient agree within their joint standard errors."""
    spread = np.hypot(all_figures(risk.stderr), all_figures(truth.stderr))
    assert_within(all_figures(risk), all_figures(truth), spread, errors, slack * (1 + np.abs(all_figures(truth))))


def assert_same_draws(risk, other, tolerance):
    """Assert that two runs on the same draws differ by a small part of a standard error."""
    slack = tolerance * 1e-2 * (np.abs(all_figures(other)) + 1e-2)
    assert_within(all_figures(risk), all_figures(other), all_figures(other.stderr), tolerance, slack)


def coverage(runs, truths):
    """For each figure, the share of runs whose 95% interval holds the truth."""
    return {
        name: np.mean([abs(getattr(run, name) - truth) <= 1.96 * getattr(run.stderr, name) for run in runs])
        for name, truth in truths.items()
    }
