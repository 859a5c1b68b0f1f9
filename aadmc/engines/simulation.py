"""One compiled simulation: inputs to path data, through a back end, and back to figures."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.backends.choice import choose_backend
from aadmc.core.smoothing import WIDTH_EXPONENT
from aadmc.core.types import Array
from aadmc.engines.figures import summarise
from aadmc.engines.packing import Form
from aadmc.engines.platform import jit_quickly
from aadmc.program.assembly import assemble
from aadmc.program.path_data import PathData, prepare, slot_arrays, slot_numbers
from aadmc.program.path_program import Sums, Work
from aadmc.program.sections import PILOT_PATHS, pilot, section_sizes, slice_of_sections
from aadmc.program.timeline import Outline, timeline


class Signature(NamedTuple):
    """All that a simulation is compiled for. Everything else reaches it as data."""

    padded: Form
    outline: Outline
    dtype: np.dtype
    backend: str
    device: Any
    sections: int
    adjoint: bool


class Settings(NamedTuple):
    """The numbers that end a request, after the inputs, their anchor and the two numbers of `Paths.accuracy`."""

    seed_low: Array
    seed_high: Array
    paths: Array
    #: How many paths of each section earlier waves ran, and how many this one runs.
    done: Array
    length: Array


class Simulation:
    """`wave(request, sums, tile)` adds a slice of every section to `sums`, and gives the result so far.

    A request is one vector, which makes a small call quick. Build and call this in JAX's 64-bit mode.
    """

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        size = signature.padded.size
        vector, number = jax.ShapeDtypeStruct((size,), np.float64), jax.ShapeDtypeStruct((), np.float64)
        self._prepare = jax.jit(self._path_data)
        data = self._prepare.eval_shape(vector, vector, number, number)[0]
        product, model = signature.padded.structure.unflatten(
            jax.ShapeDtypeStruct(s, np.float64) for s in signature.padded.shapes
        )
        self.program = assemble(product, model, data, signature.outline, signature.dtype, signature.adjoint)
        self._baseline = slot_numbers(data).baseline if signature.adjoint and model.has_likelihood else None
        self.backend, self.fallback = choose_backend(
            signature.backend, self.program, signature.device, signature.sections, signature.adjoint
        )
        # Around a fused kernel, XLA's own code has little to do.
        self.wave = (jit_quickly if self.backend.name == "fused" else jax.jit)(self._wave, static_argnums=2)
        #: Whether the sums end in two more columns: the value less its unsmoothed value, and its slope in the
        #: logarithm of the smoothing widths (0 without the adjoint).
        self.checks_smoothing = self.program.outputs > 1
        self.shape = (signature.sections, 1 + size * signature.adjoint + 2 * self.checks_smoothing)

    @functools.cached_property
    def nothing(self) -> Array:
        """The sums before the first wave. They also place the run on its device."""
        return jax.device_put(np.zeros(self.shape), self.signature.device)

    def _path_data(self, values: Array, anchor: Array, paths: Array, steps_per_year: Array) -> tuple[PathData, Array]:
        inputs, anchored = map(self.signature.padded.unpack, (values, anchor))
        line = timeline(self.signature.outline, inputs, anchored, steps_per_year)
        return prepare(inputs[0], inputs[1], line, paths), line.steps

    def slot_data(self, *inputs: Array) -> tuple[list[Array], Array]:
        """What the back end takes: an array for each slot in use, and the number of steps."""
        data, steps = self._prepare(*inputs)
        pairs = zip(self.program.slots, slot_arrays(data), strict=True)
        return [slot and array.astype(slot.dtype) for slot, array in pairs], steps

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

    def _wave(self, request: Array, sums: Array, tile: int) -> tuple[Array, Array]:
        signature, size = self.signature, self.signature.padded.size
        request = jnp.asarray(request)
        values, anchor, accuracy = request[:size], request[size : 2 * size], request[2 * size : 2 * size + 2]
        settings = Settings(*request[2 * size + 2 :])

        data, steps = self.slot_data(values, anchor, *accuracy)
        low, high, paths, done, length = (number.astype(np.int64) for number in settings)
        work = slice_of_sections((high << 32 | low).astype(np.uint64), steps, paths, signature.sections, done, length)
        outputs, adjoints = self._run(data, work, tile)
        if not signature.adjoint:
            sums += jnp.pad(outputs, ((0, 0), (0, int(self.checks_smoothing))))
            return sums, (sums[:, 0].sum() / settings.paths).astype(signature.dtype)

        def summed_arrays(values: Array, *smoothed_for: Array) -> dict[int, Array]:
            arrays = slot_arrays(self._prepare(values, anchor, *(smoothed_for or accuracy[:1]), accuracy[1])[0])
            return {at: arrays[at].astype(np.float64) for at in adjoints}

        pull_back = jax.vjp(summed_arrays, values, *accuracy[: int(self.checks_smoothing)])[1]
        gradient, *slopes = jax.vmap(pull_back, axis_size=signature.sections)(adjoints)
        in_widths = [slope[:, None] * (accuracy[0] / WIDTH_EXPONENT) for slope in slopes]
        sums += jnp.concatenate([outputs[:, :1], gradient, outputs[:, 1:], *in_widths], axis=1)
        return sums, summarise(signature.padded, values, sums[:, : 1 + size], section_sizes(paths, signature.sections))


# Each holds hundreds to thousands of memory mappings, and XLA crashes at Linux's limit of 65,530.
simulation_for = functools.lru_cache(maxsize=24)(Simulation)
