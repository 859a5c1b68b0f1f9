"""Hand-written CUDA in float32, compiled by nvcc and launched through CuPy. The sources are in `kernels`."""

import math
from pathlib import Path

import cupy
import numpy as np

from benchmarks.harness import Figures, Job
from benchmarks.peers.local_vol_grid import grid_for
from benchmarks.peers.smoothing import half_width
from benchmarks.terms import LocalVolBarrier, OneAsset

_SOURCES = Path(__file__).parent / "kernels"
_BARRIER_THREADS = 256
_LOCAL_VOL_THREADS = 1024


def _kernel(file: str, name: str, terms: OneAsset | LocalVolBarrier, **constants: float) -> cupy.RawKernel:
    constants |= {
        "STEPS": terms.steps,
        "SPOT": terms.spot,
        "RATE": terms.rate,
        "STRIKE": terms.strike,
        "MATURITY": terms.maturity,
        "ROOT_DT": math.sqrt(terms.maturity / terms.steps),
        "LOG_BARRIER": math.log(terms.barrier / terms.spot),
    }
    declarations = [
        f"constexpr {'int' if isinstance(value, int) else 'float'} {constant} = {value};"
        for constant, value in constants.items()
    ]
    source = "\n".join([*declarations, (_SOURCES / "common.cuh").read_text(), (_SOURCES / file).read_text()])
    return cupy.RawKernel(source, name, options=("--use_fast_math", "--std=c++17"), backend="nvcc")


def _barrier_kernel(name: str, terms: OneAsset, paths: int) -> cupy.RawKernel:
    width = half_width(terms.vol, terms.maturity / terms.steps, paths)
    return _kernel("barrier.cu", name, terms, PATHS=paths, VOL=terms.vol, WIDTH=width)


def _processors() -> int:
    return cupy.cuda.Device().attributes["MultiProcessorCount"]


def _present_means(totals: cupy.ndarray, terms: OneAsset | LocalVolBarrier, paths: int) -> np.ndarray:
    return totals.get() * math.exp(-terms.rate * terms.maturity) / paths


def textbook_barrier(terms: OneAsset, paths: int) -> Job:
    """cuRAND fills an array with every draw, and then a kernel prices the hard barrier."""
    from cupy_backends.cuda.libs import curand

    # cuRAND makes normals in pairs.
    paths += paths % 2
    kernel, blocks = _barrier_kernel("textbook", terms, paths), -(-paths // _BARRIER_THREADS)
    generator = curand.createGenerator(curand.CURAND_RNG_PSEUDO_MTGP32)
    normals, totals = cupy.empty(terms.steps * paths, np.float32), cupy.empty(1)

    def run() -> Figures:
        totals.fill(0)
        curand.generateNormal(generator, normals.data.ptr, normals.size, 0.0, 1.0)
        kernel((blocks,), (_BARRIER_THREADS,), (totals, normals))
        return Figures(*_present_means(totals, terms, paths).tolist())

    return Job(run, paths)


def barrier_by_hand(terms: OneAsset, paths: int, refill: bool) -> Job:
    kernel, totals = _barrier_kernel("with_refill" if refill else "by_hand", terms, paths), cupy.empty(4)
    # Refill wants many paths for each thread, so that the threads of a warp finish together.
    blocks = _processors() * (2 if refill else 8)

    def run() -> Figures:
        totals.fill(0)
        kernel((blocks,), (_BARRIER_THREADS,), (totals,))
        return Figures(*_present_means(totals, terms, paths)[:3].tolist())

    return Job(run, paths)


def local_vol_by_hand(terms: LocalVolBarrier, paths: int) -> Job:
    """Log-Euler with one look-up, at the step's start: a cheaper and coarser step than aadmc's."""
    grid = grid_for(terms, into_step=0.0)
    kernel = _kernel(
        "local_vol.cu",
        "by_hand",
        terms,
        PATHS=paths,
        THREADS=_LOCAL_VOL_THREADS,
        WIDTH=half_width(terms.typical_vol, terms.maturity / terms.steps, paths),
        NODES=len(grid.nodes),
        LOWEST_NODE=grid.nodes[0],
        HIGHEST_NODE=grid.nodes[-1],
        BUCKETS=len(grid.first_cells),
        BUCKETS_PER_UNIT=grid.buckets_per_unit,
    )
    step_vols = cupy.asarray(grid.time_weights @ terms.vols, np.float32)
    tables = step_vols, cupy.asarray(grid.nodes, np.float32), cupy.asarray(grid.first_cells)
    totals, blocks, shared_bytes = cupy.empty(3 + step_vols.size), _processors(), 2 * step_vols.nbytes
    kernel.max_dynamic_shared_size_bytes = shared_bytes

    def run() -> Figures:
        totals.fill(0)
        kernel((blocks,), (_LOCAL_VOL_THREADS,), (totals, *tables), shared_mem=shared_bytes)
        means = _present_means(totals, terms, paths)
        vegas = grid.time_weights.T @ means[3:].reshape(step_vols.shape)
        return Figures(float(means[0]), float(means[1]) / terms.spot, float(vegas.sum()))

    return Job(run, paths)
