"""A result as a plain-text table."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from aadmc.core.types import Array

# A longer array shows only its largest entries.
_MOST_ROWS = 12
_ORDER = ("delta", "gamma", "vega", "vanna", "volga", "rho", "theta")


def risk_table(risk: Any) -> str:
    """Each figure beside its standard error, then how they were computed."""
    run, rows = risk.run, [("", "value", "stderr"), *_headline_rows(risk), ("", "", "")]
    for side in ("model", "product"):
        values, errors = (jax.tree.leaves_with_path(getattr(each.gradient, side)) for each in (risk, risk.stderr))
        for (path, value), (_, error) in zip(values, errors, strict=True):
            rows += _rows(f"d/d {side}{jax.tree_util.keystr(path)}", value, error)
    lines = [*aligned(rows), "", run_line(run)]
    if run.tolerance_met is not None:
        lines.append("The tolerance was met." if run.tolerance_met else "The tolerance was NOT met: allow more paths.")
    return "\n".join(lines + ([f"Ran on XLA because {run.fallback}."] if run.fallback else []))


def run_line(run: Any) -> str:
    facts = [run.method, *([f"{run.paths:,} paths", run.sampler, f"seed {run.seed}"] if run.paths else [])]
    facts += ["conditioning"] * run.conditioning + ["control variates"] * run.control_variates
    return ", ".join([*facts, f"{run.backend} back end", run.device, run.dtype])


def bias_table(risk: Any, smoothing: Any, time_step: Any) -> str:
    """The headline figures beside each source of error."""
    rows = [("", "value", "sampling error", "smoothing bias", "time-step bias")]
    columns = (_headline_rows(each, most=math.inf) for each in (risk, smoothing, time_step))
    for figure, *biases in zip(*columns, strict=True):
        rows.append((*figure, *(f"{value} +- {error}" for _, value, error in biases)))  # type: ignore[arg-type]
    return "\n".join(aligned(rows))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]


def _headline_rows(risk: Any, most: float = _MOST_ROWS) -> Iterator[tuple[str, str, str]]:
    names = ["price", *sorted(risk.headline, key=lambda name: [*_ORDER, name].index(name))]
    for name in names:
        yield from _rows(name, getattr(risk, name), getattr(risk.stderr, name), most)


def _rows(name: str, value: Array, error: Array, most: float = _MOST_ROWS) -> Iterator[tuple[str, str, str]]:
    values, errors = np.asarray(value), np.asarray(error)
    for flat in np.sort(np.argsort(-np.abs(values), axis=None, kind="stable")[: int(min(most, values.size))]):
        at = tuple(map(int, np.unravel_index(flat, values.shape)))
        yield name + (str(list(at)) if at else ""), *digits(float(values[at]), float(errors[at]))
    if values.size > most:
        yield f"{name}: {values.size - _MOST_ROWS:,} smaller entries", "...", "..."


def digits(value: float, error: float) -> tuple[str, str]:
    """The value to the second digit of its error, or to seven digits if that is fewer."""
    if math.isnan(value):
        return "-", "-"
    if not 1e-7 * abs(value) < error < math.inf or error < 1e-9:
        return f"{value + 0.0:.7g}", f"{error:.2g}"
    decimals = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:.{decimals}f}", f"{error:.{decimals}f}"
