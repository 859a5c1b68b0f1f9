"""Table look-ups for the local-vol peers."""

from typing import NamedTuple

import numpy as np

from benchmarks.terms import LocalVolBarrier


class Grid(NamedTuple):
    """Finds a log-spot's cell without a search: no bucket of the even mesh holds more than one node."""

    #: `time_weights @ vols` holds the vols that each step uses.
    time_weights: np.ndarray
    #: log(node / today's spot).
    nodes: np.ndarray
    buckets_per_unit: float
    #: The cell in which each bucket starts.
    first_cells: np.ndarray


def grid_for(terms: LocalVolBarrier, into_step: float) -> Grid:
    """Each step takes its vols from the fraction `into_step` of the way through it."""
    times = (np.arange(terms.steps) + into_step) * terms.maturity / terms.steps
    time_weights = np.stack([np.interp(times, terms.times, unit) for unit in np.eye(terms.time_nodes)], axis=1)
    nodes = np.log(terms.spots / terms.spot)
    bucket = float(np.diff(nodes).min()) / 2
    bucket_starts = nodes[0] + bucket * np.arange((nodes[-1] - nodes[0]) // bucket + 2)
    first_cells = np.minimum(np.searchsorted(nodes, bucket_starts, side="right") - 1, len(nodes) - 2)
    return Grid(time_weights, nodes, 1 / bucket, first_cells.astype(np.int32))
