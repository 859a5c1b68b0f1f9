"""Where each expiry's vol has its knots. They depend on no quoted vol, so the grid moves smoothly with the quotes."""

import numpy as np

from aadmc.core.types import Array
from aadmc.market.surface import BUCKETS

_MOST_KNOTS, _MOST_ADDED = 25, 4
_FINE_GAPS, _MOST_PARTS = 32, 3
# A knot moves by up to this share of the gap beside it, to share a node with an earlier expiry.
_SNAP = 0.2
# Beyond the outer strikes, the smile runs on for about a deviation of this vol.
_WING_VOL = 0.2


def place_knots(log_strikes: list[Array], expiries: Array) -> tuple[Array, list[Array]]:
    """From each expiry's increasing strikes: the grid's nodes in log-spot, and those that are each expiry's knots."""
    wanted = [
        _with_wings(_thinned(each, _MOST_KNOTS), expiry) for each, expiry in zip(log_strikes, expiries, strict=True)
    ]
    closest = 1.01 * np.ptp(np.concatenate(wanted)) / BUCKETS
    nodes, knots = wanted[0][:1], []
    for places in wanted:
        room = np.minimum(np.diff(places, prepend=-np.inf), np.diff(places, append=np.inf))
        own = []
        for place, slack in zip(places, np.maximum(_SNAP * room, closest), strict=True):
            nearest = nodes[np.abs(nodes - place).argmin()]
            own.append(nearest if abs(nearest - place) <= slack else place)
            nodes = np.union1d(nodes, own[-1:])
        knots.append(np.unique(own))
    return nodes, knots


def widened(knots: Array, nodes: Array) -> Array:
    """`knots`, and a few of the nodes beyond them on each side."""
    below, above = nodes[nodes < knots[0]], nodes[nodes > knots[-1]]
    return np.concatenate([_thinned(below, _MOST_ADDED), knots, _thinned(above, _MOST_ADDED)])


def subdivided(nodes: Array) -> Array:
    """With each wide gap cut into parts, which moves no vol.

    A quote's vega is a second difference of node vegas, which long steps blur. A finer grid gets shorter steps.
    """
    parts = np.clip(np.diff(nodes) * _FINE_GAPS // (np.ptp(nodes) or 1), 1, _MOST_PARTS).astype(int)
    return np.interp(np.arange(parts.sum() + 1), np.append(0, np.cumsum(parts)), nodes)


def hats(knots: Array, points: Array) -> Array:
    """The matrix [point, knot] that interpolates linearly, and is flat outside."""
    place: Array = np.interp(points, knots, np.arange(len(knots)))
    return np.maximum(1 - np.abs(place[:, None] - np.arange(len(knots))), 0)


def _thinned(places: Array, most: int) -> Array:
    """Evenly by rank, which keeps the knots dense where the strikes are."""
    ranks = np.linspace(0, len(places) - 1, min(len(places), most))
    return places[np.round(ranks).astype(int)]


def _with_wings(places: Array, expiry: float) -> Array:
    if len(places) == 1:
        return places
    wing = max(_WING_VOL * expiry**0.5, np.ptp(places) / 8)
    return np.concatenate([[places[0] - wing], places, [places[-1] + wing]])
