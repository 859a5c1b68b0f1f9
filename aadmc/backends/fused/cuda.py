"""NVIDIA GPUs: PTX in which one warp runs one job, launched by XLA."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from aadmc.backends.fused.code import address
from aadmc.backends.fused.graph import BOOL, F32, F64, I32, I64, U32, Node, apply, constant, make, select
from aadmc.backends.fused.instructions import scalar_type
from aadmc.backends.fused.target import Target, llvm_target, optimised
from aadmc.core.types import Array
from aadmc.random.draws import Source
from aadmc.random.samplers import Sampler

# XLA's own name for its PTX custom call, and the one name here that JAX does not document.
_LAUNCH_TARGET = "__gpu$xla.gpu.ptx"
_WARP = 32
_ALL_LANES = "i32 -1"


def _hardware(name: str, *args: Node) -> Node:
    """One of the float32 approximations that take a single instruction, good to about 2^-22."""
    return make("hardware", F32, *args, detail=f"llvm.nvvm.{name}.approx.ftz.f")


def _factor(value: Node) -> tuple[Node, Node]:
    """A part that varies by lane and a factor that does not, so that columns can share one sum."""
    if value.op == "mul" and value.args[0].varying and not value.args[1].varying:
        return value.args[0], value.args[1]
    return value, constant(1, value.dtype)


class CudaTarget(Target):
    lanes = _WARP
    block_steps = 4
    unrolls = True
    replays = True
    most_taped = 6
    # The same for every card, so that the order of the sums is too.
    ideal_jobs = 4096
    draws_per_wave = 2**36
    # Small enough for all pools to stay in the L2 cache.
    pool_bytes = 2**15

    def __init__(self) -> None:
        super().__init__(None, "ptr addrspace(1)")
        self._lane = self._register("tid.x", varying=True)

    def _register(self, name: str, varying: bool) -> Node:
        return self.code.result(self.code.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}"), I32, varying)

    def special(self, node: Node) -> Node | str | None:
        code, scalar = self.code, scalar_type(node.dtype)
        match node.op:
            case "fetch":
                row = scalar if node.detail == 1 else f"<{node.detail} x {scalar}>"
                return f"load {row}, {code.typed(node.args[0])}, !invariant.load !{{}}"
            case "column":
                return f"extractelement <{node.args[0].detail} x {scalar}> {code.name(node.args[0])}, i32 {node.detail}"
            case "hardware":
                return code.call(scalar, node.detail, *map(code.typed, node.args))
            case "exp" if node.dtype == F32:
                return _hardware("ex2", node.args[0] * math.log2(math.e))
            case "log" | "log_of_positive" if node.dtype == F32:
                return _hardware("lg2", node.args[0]) * math.log(2)
            case "sin" | "cos" | "sqrt" | "div" if node.dtype == F32:
                return _hardware(node.op, *node.args)
        return super().special(node)

    def source(self, dtype: np.dtype, sampler: Sampler) -> Source:
        return Source(dtype, wide_words=False, hardware_angles=dtype == F32, sampler=sampler)

    def lane(self) -> Node:
        return self._lane

    def jobs(self) -> Iterator[tuple[Node, Node]]:
        job = self._register("ctaid.x", varying=False)
        yield job, job

    def _warp_call(self, name: str, dtype: np.dtype, varying: bool, *args: Node) -> Node:
        text = self.code.call(scalar_type(dtype), f"llvm.nvvm.{name}", _ALL_LANES, *map(self.code.typed, args))
        return self.code.result(text, dtype, varying)

    def _ballot(self, flags: Node) -> Node:
        return self._warp_call("vote.ballot.sync", I32, False, flags)

    def _earlier_lanes(self) -> Node:
        return (constant(1, I32) << self._lane) - 1

    def count(self, flags: Node) -> Node:
        return apply("ctpop", self._ballot(flags))

    def rank(self, flags: Node) -> Node:
        return apply("ctpop", self._ballot(flags) & self._earlier_lanes())

    def _shuffle(self, kind: str, value: Node, lane: Node, varying: bool = True) -> Node:
        def word(bits: Node) -> Node:
            return self._warp_call(f"shfl.sync.{kind}.i32", U32, varying, bits, lane, constant(_WARP - 1, I32))

        if value.dtype.itemsize == 4:
            return word(value.bits_as(U32)).bits_as(value.dtype)
        bits = value.bits_as(I64)
        return (word(bits.to(U32)).to(I64) | word((bits >> 32).to(U32)).to(I64) << 32).bits_as(value.dtype)

    def total(self, value: Node) -> Node:
        for distance in (16, 8, 4, 2, 1):
            value += self._shuffle("bfly", value, constant(distance, I32))
        return value

    def load_lanes(self, start: Node, dtype: np.dtype) -> Node:
        return self.code.load(address(start, self._lane, dtype), dtype)

    def store_lanes(self, start: Node, value: Node) -> None:
        self.code.store(address(start, self._lane, value.dtype), value)

    def scatter(self, position: Node, columns: Sequence[tuple[Node, Node]]) -> None:
        for array, value in columns:
            self.code.store(address(array, position, value.dtype), value)

    def add(self, at: Node, value: Node) -> None:
        # Only this lane writes here, so the order is fixed. The atomic form does not wait for memory.
        operands = f"{self.code.typed(at)}, {self.code.typed(value)}"
        with self.code.when(apply("eq", self._lane, 0)):
            self.code.temporary(f'atomicrmw fadd {operands} syncscope("device") monotonic')

    def add_rows(self, sums: Node, position: Node, row: Sequence[Node]) -> None:
        """Lanes that share a position form a chain. Each round, a lane adds its successor's sum and skips it."""
        code = self.code
        peers = self._warp_call("match.any.sync.i32", I32, True, position)
        later = peers & (constant(-2, I32) << self._lane)
        successor = code.variable(I32, initial=apply("ctpop", (later & -later) - 1))
        factored = [_factor(value) for value in row]
        partial = {varying: code.variable(varying.dtype, initial=varying) for varying, _ in factored}
        with code.while_(lambda: self._ballot(successor.get() < _WARP).to(BOOL)):
            source = successor.get()
            for variable in partial.values():
                own = variable.get()
                variable.set(own + select(source < _WARP, self._shuffle("idx", own, source), 0.0))
            successor.set(select(source < _WARP, self._shuffle("idx", source, source), _WARP))
        with self.synchronised(), code.when(apply("eq", peers & self._earlier_lanes(), 0)):
            totals = "poison"
            for column, (varying, common) in enumerate(factored):
                total = code.typed((partial[varying].get() * common).to(F64))
                totals = code.temporary(f"insertelement <{len(row)} x double> {totals}, {total}, i32 {column}")
            self._add_row(address(sums, position, F64), totals, len(row))

    @contextmanager
    def synchronised(self) -> Iterator[None]:
        barrier = self.code.call("void", "llvm.nvvm.bar.warp.sync", _ALL_LANES)
        self.code.line(barrier)
        yield
        self.code.line(barrier)

    def compile(self, swept_values: int) -> str:
        attributes = f'convergent nounwind "nvvm.reqntid"="{_WARP}" "denormal-fp-math-f32"="preserve-sign"'
        if swept_values:
            # Left alone, a reverse sweep takes so many registers that too few warps run to hide its latency.
            attributes += f' "nvvm.maxnreg"="{80 if swept_values <= 32 else 128}"'
        header = f"define ptx_kernel void @kernel({self.parameters}) {attributes}"
        return _ptx(f"{header} {{\n{self.code.body()}\n}}\n{self.code.declarations()}")

    def launch(self, compiled: Any, reals: Array, integers: Array, shape: tuple[int, int], scratch: int) -> Array:
        results = jax.ShapeDtypeStruct(shape, F64), jax.ShapeDtypeStruct((shape[0], scratch), np.uint8)
        sizes = {"grid_x": shape[0], "block_x": _WARP, "shared_mem_bytes": 0}
        sizes |= dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1)
        attributes = {name: np.int32(size) for name, size in sizes.items()}
        call = jax.ffi.ffi_call(_LAUNCH_TARGET, results)
        return call(reals, integers, name="kernel", kernel_type="ptx", kernel_data=compiled, **attributes)[0]


@functools.lru_cache(maxsize=256)
def _ptx(text: str) -> str:
    # The driver compiles PTX for the oldest supported card on to any newer one.
    machine = llvm_target("nvptx64-nvidia-cuda").create_target_machine("sm_75", "+ptx70", opt=2)
    return machine.emit_assembly(optimised(text, machine))


@functools.cache
def launch_failure(device: Any) -> str | None:
    """Why this JAX cannot launch PTX on `device`, or None if it can."""
    target = CudaTarget()
    ptx = target.compile(swept_values=0)
    try:
        # The first question may come while the caller's own function is being traced.
        with jax.core.eval_context():
            nothing = jax.device_put(np.zeros(1, np.int32), device)
            jax.jit(lambda x: target.launch(ptx, x, x, (1, 1), 1))(nothing).block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        return f"this device or JAX version, which cannot launch PTX ({str(error).splitlines()[0]})"
    return None
