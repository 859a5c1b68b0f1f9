"""The cores and the device that a run may use. JAX sizes its thread pools once, so these come first."""

import os
import platform
from pathlib import Path


def allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def pin(cores: list[int]) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    elif cores != allowed_cores():
        raise SystemExit(f"This system cannot pin a process to cores: pass --cores {len(allowed_cores())}")


def select_device(device: str) -> None:
    os.environ["JAX_PLATFORMS"] = "cuda,cpu" if device == "gpu" else "cpu"
    # Otherwise JAX takes most of the GPU's memory, and CuPy has no room.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
