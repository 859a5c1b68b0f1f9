"""A result as a plain-text table."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from aadmc.core.types import Array

# A longer array shows only its largest entries.
_MOST_ROWS = 12


def risk_table(figures: Any, errors: Any, run: Any) -> str:
    """Each figure beside its standard error, then how they were computed."""
    headline = sorted(figures.headline, key=lambda name: (name == "rho", name))
    rows = [("", "value", "stderr"), *_rows("price", figures.price, errors.price)]
    for name in headline:
        rows += _rows(name, figures.headline[name], errors.headline[name])
    rows.append(("", "", ""))
    for side in ("model", "product"):
        values, spreads = (jax.tree.leaves_with_path(getattr(each.gradient, side)) for each in (figures, errors))
        for (path, value), (_, error) in zip(values, spreads, strict=True):
            rows += _rows(f"d/d {side}{jax.tree_util.keystr(path)}", value, error)
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    lines = [f"{name:<{widths[0]}}  {value:>{widths[1]}}  {error:>{widths[2]}}".rstrip() for name, value, error in rows]
    facts = [run.method, *([f"{run.paths:,} paths", f"seed {run.seed}"] if run.paths else [])]
    lines += ["", ", ".join([*facts, f"{run.backend} back end", run.device, run.dtype])]
    return "\n".join(lines + ([f"Ran on XLA because {run.fallback}."] if run.fallback else []))


def _rows(name: str, value: Array, error: Array) -> Iterator[tuple[str, str, str]]:
    values, errors = np.asarray(value), np.asarray(error)
    for flat in np.sort(np.argsort(-np.abs(values), axis=None, kind="stable")[:_MOST_ROWS]):
        at = tuple(map(int, np.unravel_index(flat, values.shape)))
        yield name + (str(list(at)) if at else ""), *_digits(float(values[at]), float(errors[at]))
    if values.size > _MOST_ROWS:
        yield f"{name}: {values.size - _MOST_ROWS:,} smaller entries", "...", "..."


def _digits(value: float, error: float) -> tuple[str, str]:
    """The value to the second digit of its error, or to seven digits if that is fewer."""
    if math.isnan(value):
        return "-", "-"
    if not 1e-7 * abs(value) < error < math.inf or error < 1e-9:
        return f"{value + 0.0:.7g}", f"{error:.2g}"
    decimals = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:.{decimals}f}", f"{error:.{decimals}f}"
