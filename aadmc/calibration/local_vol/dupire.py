"""Dupire's forward equation for time values, with the exact first and second derivatives of its discrete form."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from aadmc.calibration.local_vol.forwards import Forwards
from aadmc.calibration.local_vol.mesh import Mesh
from aadmc.core.types import Array

# The (1, 2) Padé approximant of exp, in partial fractions: third order, L-stable, and one complex solve a step.
_POLE, _RESIDUE = complex(1 / 3, 18**-0.5), complex(1, -(2**-0.5))
_STEPS_TO_AN_EXPIRY, _STEPS_A_DEVIATION_OF_CARRY, _FEWEST_STEPS, _MOST_STEPS = 24, 12, 4, 200
# Cash dividends can take the spot to 0, where it stays.
_LEAST_SHARE = 1e-8


class Step(NamedTuple):
    """For each level of the mesh, at the middle of the step."""

    log_spots: Array
    #: Half the martingale's variance over the step, at a vol of 1.
    spread: Array


class Solved(NamedTuple):
    """One step taken: (mass · stiffness - pole · bend) change = the calls' bend."""

    vols: Array
    stiffness: Array
    factors: tuple[Array, ...]
    change: Array

    def solve(self, known: Array, transposed: bool = False) -> Array:
        return lapack.zgttrs(*self.factors, known, trans="T" if transposed else "N")[0]


class Dupire:
    """Steps the time values of calls at every level of a mesh, from one expiry to the next."""

    def __init__(self, mesh: Mesh, forwards: Forwards, expiries: Array, least_vol: float) -> None:
        self.mesh = mesh
        self._mass = [mesh.mass.diagonal(offset) for offset in (-1, 0, 1)]
        self._bend = [_POLE * mesh.bend.diagonal(offset) for offset in (-1, 0, 1)]

        stops = np.unique(np.concatenate([[0.0], expiries, forwards.ex_dates[forwards.ex_dates < expiries[-1]]]))
        goals = expiries[np.searchsorted(expiries, stops[1:])]
        carried = np.abs(np.diff(np.log(forwards.gross(stops)))) / (least_vol * np.sqrt(goals))
        shares = np.diff(stops) / goals
        counts = np.ceil(np.maximum(_STEPS_TO_AN_EXPIRY * shares, _STEPS_A_DEVIATION_OF_CARRY * carried) - 1e-6)
        counts = np.clip(counts, _FEWEST_STEPS, _MOST_STEPS).astype(int)
        ends = np.interp(np.arange(counts.sum() + 1), np.append(0, np.cumsum(counts)), stops)
        middles = (ends[:-1] + ends[1:]) / 2

        #: For each expiry: the steps from the one before.
        self.steps: list[list[Step]] = [[] for _ in expiries]
        by_step = np.searchsorted(expiries, np.repeat(goals, counts)), forwards.gross(middles), forwards.paid(middles)
        for expiry, gross, paid, length in zip(*by_step, np.diff(ends), strict=True):
            shares = np.maximum(mesh.levels - paid, _LEAST_SHARE * mesh.levels)
            self.steps[expiry].append(Step(np.log(shares) + math.log(gross), shares**2 * (length / 2)))

    def today(self) -> Array:
        return np.zeros(len(self.mesh.levels))

    def march(self, values: Array, steps: list[Step], knots: Array, vols: Array) -> tuple[Array, list[Solved]]:
        """The time values after `steps`, under `vols` at the log-spots `knots`, and a record for derivatives."""
        record = []
        for step in steps:
            local = np.interp(step.log_spots, knots, vols)
            stiffness = 1 / (step.spread * local**2)
            by_band = zip(self._mass, (stiffness[:-1], stiffness, stiffness[1:]), self._bend, strict=True)
            factors = lapack.zgttrf(*(mass * scale - bend for mass, scale, bend in by_band))[:-1]
            bend = self.mesh.bend @ values
            # That of the intrinsic value.
            bend[self.mesh.centre] += 1
            change = lapack.zgttrs(*factors, bend)[0]
            values = values + (_RESIDUE * change).real
            record.append(Solved(local, stiffness, factors, change))
        return values, record

    def derivatives(
        self, record: list[Solved], hats: list[Array], earlier: Array, cotangent: Array
    ) -> tuple[Array, Array]:
        """Derivatives in the knots' vols, and then along the columns of `earlier`, which move the starting values.

        `hats` holds the weight of each knot at each level, by step. Returns the tangents [level, direction] of the
        final values, and the second derivatives [knot, direction] of `cotangent` · final values.
        """
        mesh, own, adjoints = self.mesh, hats[0].shape[1], []
        mass_transposed = mesh.mass.T
        for solved in reversed(record):
            adjoint = solved.solve(_RESIDUE * cotangent, transposed=True)
            # `bend` is symmetric.
            cotangent = cotangent + mesh.bend @ adjoint.real
            adjoints.append(mass_transposed @ adjoint)

        tangents = np.hstack([np.zeros_like(hats[0]), earlier])
        second = np.zeros((own, tangents.shape[1]))
        for solved, hat, adjoint in zip(record, hats, reversed(adjoints), strict=True):
            softening = 2 * solved.stiffness / solved.vols
            known = (mesh.bend @ tangents).astype(complex)
            known[:, :own] += mesh.mass @ ((softening * solved.change)[:, None] * hat)
            changes = solved.solve(known)
            tangents += (_RESIDUE * changes).real

            crossed = hat.T @ ((adjoint * softening)[:, None] * changes).real
            direct = (adjoint * solved.change).real * (3 * softening / solved.vols)
            second += crossed
            second[:, :own] += crossed[:, :own].T - hat.T @ (direct[:, None] * hat)
        return tangents, second
