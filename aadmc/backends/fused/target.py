"""All that differs between processors, as the kernel writer sees it."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from aadmc.backends.fused import elementary
from aadmc.backends.fused.code import Code
from aadmc.backends.fused.graph import Node, Unsupported
from aadmc.backends.fused.instructions import POINTER
from aadmc.core.types import Array
from aadmc.random.draws import Source
from aadmc.random.samplers import Sampler

_SOFTWARE = {"exp": elementary.exp, "log": elementary.log, "log_of_positive": elementary.log_of_positive}


class Target(ABC):
    """One kernel for one processor. A job is a run of paths, `lanes` of them at a time."""

    lanes: int
    #: How many steps share one round of draws, and whether they are written out one by one.
    block_steps: int
    unrolls: bool
    #: Whether the reverse sweep reruns each block from a checkpoint, rather than taping every step.
    replays: bool
    #: The most values of one phase that are worth taping. A replayed block's tape is held in registers.
    most_taped: int
    #: How many jobs fill the processor, and how many draws it makes in a fifth of a second.
    ideal_jobs: int
    draws_per_wave: int
    #: The most memory for one job's pool of live paths.
    pool_bytes: int

    def __init__(self, width: int | None, pointer_type: str) -> None:
        self.code = Code(width, pointer_type, self.special)
        names = ("%reals", "%integers", "%sums", "%scratch")
        self.reals, self.integers, self.sums, self.scratch = (self.code.known(name, POINTER) for name in names)
        self.parameters = ", ".join(f"{pointer_type} noalias {name}" for name in names)

    def special(self, node: Node) -> Node | str | None:
        """How to write a node that is no plain instruction. A "fetch" reads a row, and a "column" picks from it."""
        if node.op in ("sin", "cos"):
            raise Unsupported(f"the primitive {node.op!r}")
        return _SOFTWARE[node.op](*node.args) if node.op in _SOFTWARE else None

    @abstractmethod
    def source(self, dtype: np.dtype, sampler: Sampler) -> Source:
        """The draws, arranged as this processor makes them fastest."""

    @abstractmethod
    def lane(self) -> Node:
        """Each lane's number."""

    @abstractmethod
    def jobs(self) -> Iterator[tuple[Node, Node]]:
        """A loop over the jobs that this worker takes: each job's number, and that of its scratch area."""

    @abstractmethod
    def count(self, flags: Node) -> Node:
        """How many lanes have the flag set."""

    @abstractmethod
    def rank(self, flags: Node) -> Node:
        """How many earlier lanes have the flag set."""

    @abstractmethod
    def total(self, value: Node) -> Node:
        """The sum over lanes, in a fixed order."""

    @abstractmethod
    def load_lanes(self, start: Node, dtype: np.dtype) -> Node:
        """Consecutive entries, one to a lane."""

    @abstractmethod
    def store_lanes(self, start: Node, value: Node) -> None: ...

    @abstractmethod
    def scatter(self, position: Node, columns: Sequence[tuple[Node, Node]]) -> None:
        """For each (array, value), store each lane's value at that lane's position."""

    @abstractmethod
    def add(self, at: Node, value: Node) -> None:
        """Add one float64 to the job's own sums."""

    @abstractmethod
    def add_rows(self, sums: Node, position: Node, row: Sequence[Node]) -> None:
        """Add each lane's row to the job's own sums at that lane's position, in a fixed order."""

    def _add_row(self, at: Node, row: str, width: int) -> None:
        """Add a named vector of float64s to memory."""
        code, type_, place = self.code, f"<{width} x double>", f"{self.code.typed(at)}, align {min(8 * width, 16)}"
        total = code.temporary(f"fadd {type_} {code.temporary(f'load {type_}, {place}')}, {row}")
        code.line(f"store {type_} {total}, {place}")

    @abstractmethod
    def synchronised(self) -> AbstractContextManager[None]:
        """Orders the body's memory accesses against those of other lanes before and after it."""

    @abstractmethod
    def compile(self, swept_values: int) -> Any:
        """Machine code or PTX for what has been written to `code`, given the values that its sweep carries."""

    @abstractmethod
    def launch(self, compiled: Any, reals: Array, integers: Array, shape: tuple[int, int], scratch: int) -> Array:
        """Run inside a jitted function, with `scratch` bytes a worker, for float64 sums of (jobs, entries)."""


@functools.cache
def llvm_target(triple: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


def optimised(text: str, machine: Any) -> Any:
    """The module for `text`. It arrives hoisted and free of repeats, so a few passes are enough."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
