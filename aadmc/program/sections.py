"""Sections: fixed slices of the paths, whose spread gives the standard error of every figure."""

import jax.numpy as jnp
import numpy as np

from aadmc.core.types import Array
from aadmc.program.path_program import Work
from aadmc.random.samplers import Sampler

MAX_PATHS = 2**50
MANY_PATHS = 2**15
PILOT_PATHS = 256
SCRAMBLES = 64
# With early exercise each section has a policy of its own, and more would leave each too few training paths.
POLICIES = 16


def section_count(paths: int, inputs: int, sampler: Sampler) -> int:
    """256 sections know a standard error to 4%, and 64 to 9%.

    Small runs take 64 to keep vector lanes full, as do large gradients, which are pulled back for each, and
    Sobol points, which gain from long sequences.
    """
    return 256 if paths >= MANY_PATHS and inputs <= 1000 and not sampler.bits else SCRAMBLES


def section_sizes(paths: Array, sections: int) -> Array:
    return paths // sections + (np.arange(sections) < paths % sections)


def slice_of_sections(paths: Array, sections: int, sampler: Sampler, done: Array, length: Array) -> tuple[Array, Array]:
    """The first and the count of the next `length` paths of every section, after its first `done`."""
    number = jnp.arange(sections)
    if sampler.links_paths:
        first = number * MAX_PATHS
    else:
        first = number * (paths // sections) + jnp.minimum(number, paths % sections)
    count = jnp.clip(section_sizes(paths, sections) - done, 0, length)
    return (first + done).astype(np.uint64), count.astype(np.int32)


def pilot(work: Work) -> Work:
    """`PILOT_PATHS` paths that no run counts."""
    number = np.arange(len(work.count))
    count = np.where(number < PILOT_PATHS // 32, 32, 0).astype(np.int32)
    return work._replace(first=(2**62 + 32 * number).astype(np.uint64), count=count)


def mean_and_error(sums: Array, sizes: Array) -> Array:
    """Rows of means and of standard errors, from `sums[section, figure]` over `sizes[section]` paths."""
    paths = sizes.sum()
    mean = sums.sum(axis=0) / paths
    weights = sizes[:, None]
    scatter = ((sums - weights * mean) ** 2 / jnp.maximum(weights, 1)).sum(axis=0)
    # Two sections fewer than for the variance give the spread of Student's t, so that intervals cover as a normal's.
    error = jnp.sqrt(scatter / jnp.maximum((sizes > 0).sum() - 3, 1) / paths)
    # Identical paths leave only the rounding of the sums, which is no sampling error.
    return jnp.stack([mean, jnp.where(error <= 1e-15 * jnp.abs(mean), 0.0, error)])
