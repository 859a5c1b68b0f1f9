"""One compiled simulation: inputs to path data, through a back end, and back to figures."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.backends.backend import Backend
from aadmc.backends.choice import choose_backend
from aadmc.core.rules import refuse
from aadmc.core.smoothing import WIDTH_EXPONENT
from aadmc.core.types import Array, PyTree
from aadmc.engines.estimators import rounding_of
from aadmc.engines.figures import summarise
from aadmc.engines.packing import Form
from aadmc.engines.platform import jit_quickly
from aadmc.engines.preparation import Preparation
from aadmc.engines.regression.training import Syllabus, training_for
from aadmc.program.estimator import Estimator
from aadmc.program.path_data import Accuracy, slot_arrays, slot_numbers
from aadmc.program.path_functions import PathFunctions
from aadmc.program.path_program import PathProgram, Sums, Work
from aadmc.program.sections import PILOT_PATHS, pilot, section_sizes, slice_of_sections
from aadmc.program.timeline import Outline

# Starting and finishing a path costs about as much as this many draws.
_DRAWS_A_PATH = 8
_COST_OF_CONDITIONING = 4
_MOST_WAVES = 2**20


class Signature(NamedTuple):
    """All that a simulation is compiled for. Everything else reaches it as data."""

    padded: Form
    estimator: Estimator
    outline: Outline
    dtype: np.dtype
    backend: str
    device: Any
    sections: int
    adjoint: bool
    #: How the policy is trained, if there is early exercise.
    syllabus: Syllabus | None


class Settings(NamedTuple):
    """The numbers that end a request, after the inputs, their anchor and the `Accuracy`."""

    seed_low: Array
    seed_high: Array
    paths: Array
    #: How many paths of each section earlier waves ran, and how many this one runs.
    done: Array
    length: Array


class Plan(NamedTuple):
    #: A row of `Settings` for each wave.
    settings: Array
    tile: int


def _plan(
    signature: Signature, backend: Backend, program: PathProgram, paths: int, seed: int, steps: int, half: int | None
) -> Plan:
    """The waves of a run, or of the first (0) or second (1) half of each of its sections."""
    longest = -(-paths // signature.sections)
    start, stop = {None: (0, longest), 0: (0, -(-longest // 2)), 1: (-(-longest // 2), longest)}[half]
    count = max(stop - start, 1)
    draws = count * signature.sections * (steps * sum(program.factors) + _DRAWS_A_PATH)
    waves = -(-draws * _COST_OF_CONDITIONING**signature.estimator.conditioned // backend.draws_per_wave)
    tile = backend.tile(-(-(count if half is None else -(-longest // 2)) // waves))
    length = -(-count // (tile * waves)) * tile
    if count > _MOST_WAVES * length:
        raise refuse("MonteCarlo paths", paths, f"at {steps:,} steps a path that would take days here: use fewer")
    done = np.arange(start, start + count, length)
    numbers = Settings(seed % 2**32, seed >> 32, paths, done, np.minimum(length, stop - done))
    return Plan(np.stack(np.broadcast_arrays(*numbers), axis=1).astype(np.float64), tile)


class Simulation:
    """`wave(request, sums, tile, policy, with_errors)` adds a slice of every section to `sums`, and gives the result.

    Without errors, all sections are pulled back at once, which is much quicker where there are tables by step.
    A request is one vector, which makes a small call quick. Build and call this in JAX's 64-bit mode.
    """

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        size = signature.padded.size
        estimator = signature.estimator
        policy = signature.syllabus and training_for(signature.syllabus).shapes
        self._preparation = ready = Preparation(
            signature.padded, signature.outline, estimator.variant_of, estimator.sampler, signature.dtype, policy
        )
        self.program = ready.assemble(signature.adjoint, PathFunctions)[0]
        self._baseline = (
            slot_numbers(ready.shapes).baseline if signature.adjoint and ready.model.has_likelihood else None
        )
        self.backend, self.fallback = choose_backend(
            signature.backend, self.program, signature.device, signature.sections, signature.adjoint
        )
        # Around a fused kernel, XLA's own code has little to do.
        self.wave = (jit_quickly if self.backend.name == "fused" else jax.jit)(self._wave, static_argnums=(2, 4))
        #: Whether the sums end in two more columns: the value less its unsmoothed value, and its slope in the
        #: logarithm of the smoothing widths (0 without the adjoint).
        self.checks_smoothing = self.program.outputs > 1
        self.plan = functools.lru_cache(maxsize=256)(functools.partial(_plan, signature, self.backend, self.program))
        self.shape = (signature.sections, 1 + size * signature.adjoint + 2 * self.checks_smoothing)

    @functools.cached_property
    def nothing(self) -> Array:
        """The sums before the first wave. They also place the run on its device."""
        return jax.device_put(np.zeros(self.shape), self.signature.device)

    def slot_data(self, values: Array, anchor: Array, accuracy: Accuracy, policy: PyTree) -> tuple[list[Array], Array]:
        """What the back end takes: an array for each slot in use, and the number of steps."""
        data, steps = self._preparation.path_data(values, anchor, accuracy, policy)
        return self._preparation.slots_of(self.program, data), steps

    def _run(self, data: list[Array], work: Work, tile: int) -> Sums:
        slot = self._baseline
        if slot is None:
            return self.backend.run(data, work, tile)

        def run(last: Sums, work: Work) -> tuple[Sums, None]:
            baseline = (last.outputs[:, 0].sum() / PILOT_PATHS).astype(data[slot].dtype)
            return self.backend.run([*data[:slot], baseline, *data[slot + 1 :]], work, tile), None

        # A small run on other paths comes first, to find the baseline. As a loop, the two share their code.
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: self.backend.run(data, work, tile)))
        both = jax.tree.map(lambda *pair: jnp.stack(pair), pilot(work), work)
        return jax.lax.scan(run, nothing, both, unroll=self.backend.name == "fused")[0]

    def _wave(self, request: Array, sums: Array, tile: int, policy: PyTree, with_errors: bool) -> tuple[Array, Array]:
        signature, size = self.signature, self.signature.padded.size
        request = jnp.asarray(request)
        values, anchor, numbers = request[:size], request[size : 2 * size], list(request[2 * size :])
        accuracy, settings = Accuracy(*numbers[: len(Accuracy._fields)]), Settings(*numbers[len(Accuracy._fields) :])

        data, steps = self.slot_data(values, anchor, accuracy, policy)
        low, high, paths, done, length = (number.astype(np.int64) for number in settings)
        extents = slice_of_sections(paths, signature.sections, signature.estimator.sampler, done, length)
        work = Work((high << 32 | low).astype(np.uint64), steps, *extents)
        outputs, adjoints = self._run(data, work, tile)
        if not signature.adjoint:
            sums += jnp.pad(outputs, ((0, 0), (0, int(self.checks_smoothing))))
            return sums, (sums[:, 0].sum() / settings.paths).astype(signature.dtype)

        def summed_arrays(values: Array, paths: Array) -> dict[int, Array]:
            smoothed_for = accuracy._replace(paths=paths) if self.checks_smoothing else accuracy
            arrays = slot_arrays(self._preparation.path_data(values, anchor, smoothed_for, policy)[0])
            return {at: arrays[at].astype(np.float64) for at in adjoints}

        pull_back = jax.vjp(summed_arrays, values, accuracy.paths)[1]
        if with_errors or self.checks_smoothing:
            gradient, slope = jax.vmap(pull_back, axis_size=signature.sections)(adjoints)
        else:
            total = pull_back({at: each.sum(axis=0) for at, each in adjoints.items()})[0]
            gradient = jnp.pad(total[None], ((0, signature.sections - 1), (0, 0)))
        in_widths = [slope[:, None] * (accuracy.paths / WIDTH_EXPONENT)] if self.checks_smoothing else []
        sums += jnp.concatenate([outputs[:, :1], gradient, outputs[:, 1:], *in_widths], axis=1)
        sizes, rounding = section_sizes(paths, signature.sections), rounding_of(signature.estimator, signature.dtype)
        return sums, summarise(signature.padded, values, sums[:, : 1 + size], sizes, rounding)


# Each holds hundreds to thousands of memory mappings, and XLA crashes at Linux's limit of 65,530.
simulation_for = functools.lru_cache(maxsize=24)(Simulation)
