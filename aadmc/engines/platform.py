"""Precisions, devices and compiler options, as every engine reads them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from aadmc.core.rules import Choice, refuse
from aadmc.core.types import Array


def checked_dtype(name: str, dtype: Any) -> np.dtype:
    word = "float64" if dtype is float else getattr(dtype, "__name__", str(dtype))
    return np.dtype(Choice(("float32", "float64")).coerce(name, word))


def checked_device(name: str, device: Any) -> Any:
    """A JAX device for a device or a platform's name. None stays None."""
    if device is None or isinstance(device, jax.Device):
        return device
    if isinstance(device, list | tuple) and len(device) == 1:
        return checked_device(name, device[0])
    if not isinstance(device, str):
        raise refuse(name, device, 'it must be one JAX device, or a platform such as "cpu"')
    try:
        return jax.local_devices(backend=device.lower())[0]
    except RuntimeError:
        fix = f'JAX has no such platform here, only {jax.default_backend()!r}: for a GPU, install the "cuda" extra'
        raise refuse(name, device, fix) from None


def default_device() -> Any:
    return checked_device("jax_default_device", jax.default_device.value) or jax.local_devices()[0]


def jit_quickly(function: Callable[..., Any], level: int = 1, **settings: Any) -> Callable[..., Any]:
    """`jax.jit` of a function of a vector, with less of a wait. Inside the caller's program, its options hold."""
    nested = jax.jit(function, **settings)

    # Not before the first call: the options start JAX's back ends, which an import must leave to the user.
    @functools.cache
    def alone() -> Callable[..., Any]:
        # Over small arrays, the first `level` of optimisation runs as fast as the last.
        on_cpu = {"xla_backend_optimization_level": level} if jax.default_backend() == "cpu" else {}
        return jax.jit(function, compiler_options=_quick_options() | on_cpu, **settings)

    def call(vector: Array, *rest: Any) -> Any:
        return (alone() if isinstance(vector, np.ndarray) else nested)(vector, *rest)

    return call


@functools.cache
def _quick_options() -> dict[str, Any]:
    """XLA's older CPU code generator takes half the time over small arrays, in the versions that have it."""
    options: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0.0).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options
