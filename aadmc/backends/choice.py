"""Picks the back end for a program and a device."""

import threading
from typing import Any

from aadmc.backends.backend import Backend
from aadmc.backends.fused.backend import FusedBackend
from aadmc.backends.fused.cpu import CpuTarget
from aadmc.backends.fused.cuda import CudaTarget, launch_failure
from aadmc.backends.fused.graph import Unsupported
from aadmc.backends.fused.target import Target
from aadmc.backends.xla.backend import XlaBackend
from aadmc.core.rules import refuse
from aadmc.program.path_program import PathProgram

# Expression graphs share one table of nodes.
compiler_lock = threading.Lock()


def choose_backend(
    wanted: str, program: PathProgram, device: Any, sections: int, adjoint: bool
) -> tuple[Backend, str | None]:
    """The back end, and the reason if "auto" had to fall back to XLA."""
    reason = None
    if wanted != "xla":
        try:
            with compiler_lock:
                return FusedBackend(program, _target(device), sections, adjoint), None
        except Unsupported as error:
            reason = f"the fused back end does not support {error}"
        if wanted == "fused":
            raise refuse("MonteCarlo backend", wanted, f'{reason}: use "auto" or "xla"')
    return XlaBackend(program, device.platform, sections, adjoint), reason


def _target(device: Any) -> Target:
    if device.platform == "cpu":
        return CpuTarget()
    if device.platform != "gpu":
        raise Unsupported(f"the platform {device.platform!r}")
    if failure := launch_failure(device):
        raise Unsupported(failure)
    return CudaTarget()
