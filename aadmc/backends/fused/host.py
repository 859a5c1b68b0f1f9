"""Compiles a kernel for this machine, and runs it on a pool of threads inside a jitted function."""

import ctypes
import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import llvmlite.binding as llvm
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from aadmc.backends.fused.graph import F64
from aadmc.backends.fused.target import llvm_target, optimised
from aadmc.core.rules import whole_number
from aadmc.core.types import Array

# Below this many path-steps, waking other threads costs more than it saves.
_THREADED_WORK = 200_000
_ALIGNMENT = 64


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @staticmethod
    @functools.cache
    def host() -> "Processor":
        return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())

    def machine(self) -> Any:
        return llvm_target(self.triple).create_target_machine(self.name, self.features, opt=2, jit=True)


def thread_count() -> int:
    """AADMC_THREADS if it is set, or else the cores that this process may use."""
    if setting := os.environ.get("AADMC_THREADS"):
        return whole_number("AADMC_THREADS", int(setting) if setting.isdigit() else setting, 1, 4096)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Compiled(NamedTuple):
    #: Owns the memory that `function` points into.
    engine: Any
    function: Any


@functools.lru_cache(maxsize=256)
def compile_for(text: str, processor: Processor) -> Compiled:
    machine = processor.machine()
    engine = llvm.create_mcjit_compiler(optimised(text, machine), machine)
    engine.finalize_object()
    return Compiled(
        engine, ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, ctypes.c_int32)(engine.get_function_address("kernel"))
    )


def launch(compiled: Compiled, reals: Array, integers: Array, shape: tuple[int, int], scratch: int) -> Array:
    def run(context: Any, sums: Any, reals: Any, integers: Any) -> None:
        words = np.asarray(integers)
        pointers = [np.asarray(array).__array_interface__["data"][0] for array in (reals, words, sums)]
        next_job = ctypes.c_int32(0)

        def work() -> None:
            compiled.function(*pointers, _scratch_area(scratch), ctypes.addressof(next_job), shape[0])

        # The first word estimates the path-steps in this launch.
        helpers = min(thread_count(), shape[0]) - 1 if words[0] > _THREADED_WORK else 0
        started = [_threads(os.getpid()).submit(work) for _ in range(helpers)]
        try:
            work()
        finally:
            for helper in started:
                helper.result()

    return buffer_callback(run, jax.ShapeDtypeStruct(shape, F64))(reals, integers)


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A pool for each process, since threads do not survive a fork. It starts threads only on demand."""
    return ThreadPoolExecutor(4096, "aadmc")


_local = threading.local()


def _scratch_area(size: int) -> int:
    """The address of this thread's own working memory."""
    if getattr(_local, "size", -1) < size:
        _local.array = np.empty(size + _ALIGNMENT, np.uint8)
        _local.size, _local.address = size, -(-_local.array.ctypes.data // _ALIGNMENT) * _ALIGNMENT
    return _local.address
