"""How a fit's parameters follow its quotes, by the implicit function theorem."""

import functools

import numpy as np

from aadmc.calibration.objective import Objective
from aadmc.core.rules import InputError
from aadmc.core.types import Array

# A direction that moves the quotes by less than this share of the most that any does is one that they leave open.
_UNSEEN = 1e-7
# Shares of a coordinate's size. Only a formula's slopes are smooth enough for a short step.
_EXACT_STEP = 1e-4
_ROUGH_STEP = 0.02


class Response:
    """At a minimum the gradient of the sum of squares stays 0, in every coordinate that no bound holds."""

    def __init__(self, objective: Objective, point: Array, is_exact: bool) -> None:
        self._objective, self._point, self._step = objective, point, _EXACT_STEP if is_exact else _ROUGH_STEP
        parameters = objective.parameters
        self._loose = np.flatnonzero((point > parameters.lower) & (point < parameters.upper))
        self._sizes = parameters.sizes(point)[self._loose]

    def pull_back(self, gradient: Array) -> Array:
        """From derivatives in the model's numbers, [section, number], to those in the quotes, [section, quote]."""
        parameters = self._objective.parameters
        if not len(self._loose):
            return np.zeros((len(gradient), len(self._objective.quoted)))
        scaled = gradient[:, parameters.free] @ parameters.slopes(self._point)[:, self._loose] * self._sizes
        seen, total = self._seen, scaled.sum(axis=0)
        unseen = total - seen @ (total @ seen)
        if np.linalg.norm(unseen) > 1e-4 * np.linalg.norm(total):
            name = parameters.names[self._loose[np.abs(unseen).argmax()]]
            raise InputError(
                f"The quotes do not determine parameters that this price depends on, such as {name}, so it has no "
                "risk to the quotes alone: add quotes, or name those parameters in `fixed`"
            )
        return scaled @ self._by_quote

    @functools.cached_property
    def _slopes(self) -> Array:
        return self._objective.slopes(self._point)[:, self._loose] * self._sizes

    @functools.cached_property
    def _seen(self) -> Array:
        """Orthonormal columns that span the directions which move the quotes."""
        _, strengths, directions = np.linalg.svd(self._slopes, full_matrices=False)
        return directions[strengths > _UNSEEN * strengths.max()].T

    @functools.cached_property
    def _by_quote(self) -> Array:
        """The derivative of each loose coordinate, over its size, in each quote."""
        seen, slopes = self._seen, self._slopes @ self._seen
        hessian = slopes.T @ slopes + seen.T @ self._curvature() @ seen
        if (np.linalg.eigvalsh(hessian) <= 0).any():
            raise InputError(
                "This fit is not at a strict minimum, so its parameters have no derivative in the quotes: name those "
                "that the quotes hardly see in `fixed`, start elsewhere or, with a simulation, use more paths"
            )
        return seen @ np.linalg.solve(hessian, slopes.T * self._objective.roots)

    def _curvature(self) -> Array:
        """The part of the Hessian that Gauss-Newton drops: each residual times that quote's second derivatives."""
        objective, point, parameters = self._objective, self._point, self._objective.parameters
        residuals, curvature = objective.residuals(point), np.zeros((len(self._loose),) * 2)
        if np.linalg.norm(residuals) <= 1e-9 * objective.size + 0.01 * objective.noise(point):
            return curvature
        for row, (at, size) in enumerate(zip(self._loose, self._sizes, strict=True)):
            move = self._step * size * (np.arange(len(point)) == at)
            up, down = (np.clip(each, parameters.lower, parameters.upper) for each in (point + move, point - move))
            change = objective.pull_back(up, residuals) - objective.pull_back(down, residuals)
            curvature[row] = change[self._loose] * self._sizes * size / (up - down)[at]
        return (curvature + curvature.T) / 2
