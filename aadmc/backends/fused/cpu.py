"""The host processor, through generic LLVM vectors."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from aadmc.backends.fused import host
from aadmc.backends.fused.code import address
from aadmc.backends.fused.graph import F64, I32, Node
from aadmc.backends.fused.host import Processor
from aadmc.backends.fused.instructions import scalar_type
from aadmc.backends.fused.shuffles import Vector, columns_of, indices, joined, rows_of
from aadmc.backends.fused.target import Target
from aadmc.core.types import Array
from aadmc.random.draws import Source
from aadmc.random.samplers import Sampler

# XLA's threads flush denormals to zero and Python's do not. The kernel always does, so that the bits
# do not depend on which thread takes a job.
_FLUSH_DENORMALS = {
    "x86_64": (
        "%saved = alloca i32\n%wanted = alloca i32\nstore i32 40896, ptr %wanted\n"
        "call void @llvm.x86.sse.stmxcsr(ptr %saved)\ncall void @llvm.x86.sse.ldmxcsr(ptr %wanted)",
        "call void @llvm.x86.sse.ldmxcsr(ptr %saved)",
    ),
    "aarch64": (
        "%saved = call i64 @llvm.aarch64.get.fpcr()\ncall void @llvm.aarch64.set.fpcr(i64 16777216)",
        "call void @llvm.aarch64.set.fpcr(i64 %saved)",
    ),
}


class CpuTarget(Target):
    block_steps = 16
    unrolls = False
    replays = False
    most_taped = 256
    ideal_jobs = 1
    draws_per_wave = 2**28
    pool_bytes = 2**17

    def __init__(self, processor: Processor | None = None) -> None:
        self.processor = processor or Processor.host()
        self.lanes = 32 if "+avx512f" in self.processor.features else 16
        super().__init__(self.lanes, "ptr")

    def special(self, node: Node) -> Node | str | None:
        if node.op == "fetch":
            return self._fetch(node.args[0], node.dtype, node.detail)
        if node.op == "column":
            row = node.args[0]
            columns = self._vector(row)._replace(length=self.lanes * row.detail)
            return columns.picking(range(node.detail * self.lanes, (node.detail + 1) * self.lanes))
        return super().special(node)

    def _vector(self, node: Node) -> Vector:
        return Vector(self.code, self.code.name(self.code.spread(node)), self.lanes, scalar_type(node.dtype))

    def _fetch(self, at: Node, dtype: np.dtype, width: int) -> str:
        """The columns of each lane's row, end to end."""
        code, scalar = self.code, scalar_type(dtype)
        if not at.varying:
            return f"load {scalar}, {code.typed(at)}"
        # Read back from memory, positions reach the integer registers sooner than lane by lane.
        base, positions = code.typed(at.args[0]), code.name(self._spill(at.args[1]))
        rows = []
        for lane in range(self.lanes):
            entry = code.temporary(f"getelementptr i32, ptr {positions}, i64 {lane}")
            position = code.temporary(f"load volatile i32, ptr {entry}")
            pointer = code.temporary(f"getelementptr {scalar}, {base}, i32 {position}")
            row = code.temporary(f"load <{width} x {scalar}>, ptr {pointer}, align {dtype.itemsize}")
            rows.append(Vector(code, row, width, scalar))
        return joined(columns_of(rows)).picking(range(self.lanes * width))

    def source(self, dtype: np.dtype, sampler: Sampler) -> Source:
        return Source(dtype, wide_words=True, hardware_angles=False, sampler=sampler)

    def lane(self) -> Node:
        return self.code.known(indices(range(self.lanes)), I32, varying=True)

    def jobs(self) -> Iterator[tuple[Node, Node]]:
        job = self.code.variable(I32, varying=False)

        def take_next() -> Node:
            job.set(self.code.result("atomicrmw add ptr %next, i32 1 monotonic", I32, False))
            return job.get() < self.code.known("%jobs", I32)

        with self.code.while_(take_next):
            yield job.get(), self.code.known("0", I32)

    def count(self, flags: Node) -> Node:
        code, bits = self.code, f"i{self.lanes}"
        packed = code.temporary(f"bitcast {code.typed(code.spread(flags))} to {bits}")
        wide = code.temporary(f"zext {bits} {packed} to i64")
        ones = code.temporary(code.call("i64", "llvm.ctpop.i64", f"i64 {wide}"))
        return code.result(f"trunc i64 {ones} to i32", I32, False)

    def rank(self, flags: Node) -> Node:
        own = running = self.code.spread(flags.to(I32))
        for shift in (1 << power for power in range(self.lanes.bit_length() - 1)):
            order = [lane - shift if lane >= shift else self.lanes for lane in range(self.lanes)]
            running += self.code.result(self._vector(running).picking(order, "zeroinitializer"), I32, True)
        return running - own

    def total(self, value: Node) -> Node:
        left = self._vector(value)
        while half := left.length // 2:
            low, high = (left.pick(range(start, start + half)) for start in (0, half))
            left = low._replace(name=self.code.temporary(f"fadd {low.type} {low.name}, {high.name}"))
        return self.code.result(f"extractelement {left.type} {left.name}, i32 0", value.dtype, False)

    def load_lanes(self, start: Node, dtype: np.dtype) -> Node:
        return self.code.load(start, dtype, lanes=True)

    def store_lanes(self, start: Node, value: Node) -> None:
        self.code.store(start, self.code.spread(value))

    def _spill(self, value: Node) -> Node:
        area = self.code.allocate(self.code.type_of(value.dtype, True))
        self.code.line(f"store volatile {self.code.typed(self.code.spread(value))}, {self.code.typed(area)}")
        return area

    def scatter(self, position: Node, columns: Sequence[tuple[Node, Node]]) -> None:
        code = self.code
        positions, spilled = self._spill(position), [self._spill(value) for _, value in columns]
        for lane in code.loop(0, self.lanes):
            at = code.load(address(positions, lane, I32), I32)
            for (array, value), area in zip(columns, spilled, strict=True):
                bits = np.dtype(f"i{value.dtype.itemsize}")
                code.store(address(array, at, bits), code.load(address(area, lane, bits), bits))

    def add(self, at: Node, value: Node) -> None:
        self.code.store(at, self.code.load(at, F64) + value)

    def add_rows(self, sums: Node, position: Node, row: Sequence[Node]) -> None:
        code, width, dtype = self.code, len(row), row[0].dtype
        by_lane, order = rows_of([self._vector(value) for value in row])
        scalar, rows = by_lane.scalar, code.allocate(by_lane.type)
        code.line(f"store {by_lane.type} {by_lane.name}, {code.typed(rows)}")
        positions = self._spill(code.result(self._vector(position).picking(order), I32, True))
        for lane in code.loop(0, self.lanes):
            at = address(sums, code.load(address(positions, lane, I32), I32), F64)
            own = code.temporary(f"load <{width} x {scalar}>, {code.typed(address(rows, lane * width, dtype))}")
            if dtype != F64:
                own = code.temporary(f"fpext <{width} x {scalar}> {own} to <{width} x double>")
            self._add_row(at, own, width)

    def synchronised(self) -> AbstractContextManager[None]:
        return nullcontext()

    def text(self) -> str:
        architecture = self.processor.triple.split("-")[0].replace("arm64", "aarch64")
        enter, leave = _FLUSH_DENORMALS.get(architecture, ("", ""))
        parameters = f"{self.parameters}, ptr %next, i32 %jobs"
        return (
            f"define internal void @run({parameters}) noinline nounwind {{\n{self.code.body()}\n}}\n"
            f"define void @kernel({parameters}) nounwind {{\n"
            f"{enter}\ncall void @run({parameters})\n{leave}\nret void\n}}\n{self.code.declarations()}"
        )

    def compile(self, swept_values: int) -> host.Compiled:
        return host.compile_for(self.text(), self.processor)

    def launch(self, compiled: Any, reals: Array, integers: Array, shape: tuple[int, int], scratch: int) -> Array:
        return host.launch(compiled, reals, integers, shape, scratch)
