"""Pictures, which need matplotlib."""

import math
from typing import Any

import numpy as np

from aadmc.core.types import Array

_COLUMNS = 4
_MOST_PANELS = 24


def plot_smiles(maturities: Array, strikes: Array, quoted: Array, fitted: Array, title: str, are_vols: bool) -> Any:
    """A figure with a panel for each expiry. Where there are many, neighbours share one."""
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('Plots need matplotlib: pip install "aadmc[plot]"', name=error.name) from error

    expiries = np.unique(maturities)
    groups = np.array_split(expiries, min(len(expiries), _MOST_PANELS))
    columns = min(len(groups), _COLUMNS)
    rows = math.ceil(len(groups) / columns)
    figure = pyplot.figure(figsize=(1 + 3 * columns, 1 + 2.4 * rows), layout="constrained")
    has_strikes, scale = not np.isnan(strikes).any(), 100 if are_vols else 1
    places = strikes if has_strikes else np.arange(len(strikes))
    for number, group in enumerate(groups, 1):
        axes = figure.add_subplot(rows, columns, number)
        for expiry in group:
            own = np.flatnonzero(maturities == expiry)
            own = own[np.argsort(places[own])]
            # Prices of different products lie on no one curve.
            style = "-" if are_vols and len(own) > 1 else "x"
            axes.plot(places[own], scale * quoted[own], "o", color="black", fillstyle="none", ms=5, label="quoted")
            axes.plot(places[own], scale * fitted[own], style, color="tab:blue", label="model")
        axes.set_title("expiry " + " to ".join(f"{each:.4g}" for each in np.unique(group[[0, -1]])), fontsize="medium")
        axes.grid(alpha=0.25)
    figure.axes[0].legend(handles=figure.axes[0].lines[:2])
    figure.suptitle(title)
    figure.supxlabel("strike" if has_strikes else "quote")
    figure.supylabel("implied vol, %" if are_vols else "price")
    return figure
