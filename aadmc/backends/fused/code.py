"""Writes one LLVM function: structured control flow around expression graphs.

An expression is written once, in the outermost scope that has its operands. That removes repeats and
hoists loop invariants, so LLVM has little left to do and compiles quickly. It may also run where its
branch does not, so no expression may trap: divisors are never 0, and positions are always in range.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from aadmc.backends.fused.graph import I32, Node, Operand, constant, in_order, make, symbol
from aadmc.backends.fused.instructions import INTRINSICS, POINTER, instruction, literal, mangled, scalar_type


class Variable(NamedTuple):
    """A mutable value. LLVM turns it into registers."""

    code: "Code"
    pointer: Node
    dtype: np.dtype
    varying: bool

    def get(self) -> Node:
        type_ = self.code.type_of(self.dtype, self.varying)
        return self.code.result(f"load {type_}, ptr {self.code.name(self.pointer)}", self.dtype, self.varying)

    def set(self, value: Node) -> None:
        stored = self.code.typed(self.code.spread(value) if self.varying else value)
        self.code.line(f"store {stored}, ptr {self.code.name(self.pointer)}")


def address(pointer: Node, position: Node, dtype: np.dtype) -> Node:
    """The address of entry `position` in an array of `dtype`."""
    return make("address", POINTER, pointer, position, detail=dtype)


def whole(value: Operand) -> Node:
    return value if isinstance(value, Node) else constant(value, I32)


class Code:
    """A function in the writing. A varying value is a vector of `width` lanes, or a scalar if that is None."""

    def __init__(self, width: int | None, pointer_type: str, special: Callable[[Node], Node | str | None]) -> None:
        """`special` may give an equal node to write in place of one, or the instruction for it."""
        self.width, self.pointer_type, self._special = width, pointer_type, special
        self._scopes: list[list[str]] = [[]]
        self._defined: list[list[Node]] = [[]]
        self._placed: dict[Node, tuple[str, int]] = {}
        self._floor = 0
        self._destination: int | None = None
        self._allocations: list[str] = []
        self._declarations: dict[str, None] = {}
        self._numbers = itertools.count()

    def body(self) -> str:
        return "\n".join([*self._allocations, *self._scopes[0], "ret void"])

    def declarations(self) -> str:
        return "\n".join(self._declarations)

    def type_of(self, dtype: np.dtype, varying: bool) -> str:
        scalar = self.pointer_type if dtype == POINTER else scalar_type(dtype)
        return f"<{self.width} x {scalar}>" if varying and self.width else scalar

    def spread(self, node: Node) -> Node:
        """The node in every lane."""
        return node if node.varying else make("spread", node.dtype, node)

    def name(self, node: Node) -> str:
        """The node's name in the text, written first if need be."""
        for each in in_order([node], self._placed):
            if each not in self._placed:
                self._write(each)
        return self._placed[node][0]

    def typed(self, node: Node) -> str:
        return f"{self.type_of(node.dtype, node.varying)} {self.name(node)}"

    def line(self, text: str) -> None:
        self._scopes[-1 if self._destination is None else self._destination].append(text)

    def temporary(self, text: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.line(f"{name} = {text}")
        return name

    def result(self, text: str, dtype: np.dtype, varying: bool) -> Node:
        """Write an instruction here and now, and return a symbol for its value."""
        return self.known(self.temporary(text), dtype, varying, len(self._scopes) - 1)

    def known(self, name: str, dtype: np.dtype, varying: bool = False, depth: int = 0) -> Node:
        """A symbol for a value that already has a name."""
        node = symbol(dtype, varying)
        self._place(node, name, depth)
        return node

    def call(self, result_type: str, function: str, *typed: str) -> str:
        """The instruction for a call, with the function declared."""
        types = ", ".join(each[: each.index(">") + 1] if each[0] == "<" else each.rsplit(" ", 1)[0] for each in typed)
        self._declarations[f"declare {result_type} @{function}({types})"] = None
        return f"call {result_type} @{function}({', '.join(typed)})"

    def allocate(self, type_: str) -> Node:
        name = f"%v{next(self._numbers)}"
        self._allocations.append(f"{name} = alloca {type_}")
        return self.known(name, POINTER)

    def variable(self, dtype: np.dtype, varying: bool = True, initial: Operand | None = None) -> Variable:
        variable = Variable(self, self.allocate(self.type_of(dtype, varying)), dtype, varying)
        if initial is not None:
            variable.set(initial if isinstance(initial, Node) else constant(initial, dtype))
        return variable

    def assign(self, variables: Sequence[Variable], values: Sequence[Node]) -> None:
        for variable, value in zip(variables, values, strict=True):
            variable.set(value)

    def load(self, at: Node, dtype: np.dtype, lanes: bool = False) -> Node:
        """The value at an address, or with `lanes` the vector that starts there."""
        varying = lanes or at.varying
        text = f"load {self.type_of(dtype, varying)}, {self.typed(at)}, align {dtype.itemsize}"
        return self.result(text, dtype, varying)

    def store(self, at: Node, value: Node) -> None:
        self.line(f"store {self.typed(value)}, {self.typed(at)}, align {value.dtype.itemsize}")

    @contextmanager
    def region(self) -> Iterator[None]:
        """Nothing is hoisted out of a region, so its constants hold no registers elsewhere."""
        with self._scope():
            outer, self._floor = self._floor, len(self._scopes) - 1
            yield
            self._floor = outer

    @contextmanager
    def when(self, condition: Node | None) -> Iterator[None]:
        """Run the body if the condition holds, or is None."""
        if condition is None or condition.is_constant(True):
            yield
            return
        label, test = next(self._numbers), self.typed(condition)
        with self._scope():
            self.line(f"br {test}, label %then{label}, label %after{label}\nthen{label}:")
            yield
            self.line(f"br label %after{label}\nafter{label}:")

    @contextmanager
    def while_(self, condition: Callable[[], Node]) -> Iterator[None]:
        label = next(self._numbers)
        with self._scope():
            self.line(f"br label %test{label}\ntest{label}:")
            self.line(f"br {self.typed(condition())}, label %body{label}, label %after{label}\nbody{label}:")
            yield
            self.line(f"br label %test{label}\nafter{label}:")

    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Node]:
        """A loop in the kernel. The Python loop over this runs once, with a symbol for the counter."""
        counter = self.variable(I32, False, whole(start))
        with self.while_(lambda: counter.get() < stop):
            current = counter.get()
            yield current
            counter.set(current + step)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes.append([])
        self._defined.append([])
        yield
        for node in self._defined.pop():
            del self._placed[node]
        inner = self._scopes.pop()
        self._scopes[-1].extend(inner)

    def _place(self, node: Node, name: str, depth: int) -> None:
        self._placed[node] = (name, depth)
        self._defined[depth].append(node)

    def _write(self, node: Node) -> None:
        if node.op == "constant":
            return self._place(node, literal(node), 0)
        if node.op == "symbol":
            raise AssertionError("a symbol is used outside its scope")
        depth = max(self._floor, *(self._placed[arg][1] for arg in node.args))
        outer, self._destination = self._destination, depth
        written = self._special(node) or self._generic(node)
        if isinstance(written, Node):
            name = self.name(written)
            depth = self._placed[written][1]
        else:
            name = written if written.startswith("splat") else self.temporary(written)
        self._destination = outer
        self._place(node, name, depth)

    def _generic(self, node: Node) -> Node | str:
        result_type = self.type_of(node.dtype, node.varying)
        if node.op == "spread":
            scalar = self.typed(node.args[0])
            if not self.width:
                return node.args[0]
            if node.args[0].is_constant():
                return f"splat ({scalar})"
            first = self.temporary(f"insertelement {result_type} poison, {scalar}, i32 0")
            return f"shufflevector {result_type} {first}, {result_type} poison, <{self.width} x i32> zeroinitializer"
        args = [self.spread(arg) if node.varying else arg for arg in node.args]
        if node.op in ("select", "address"):
            args[0] = node.args[0]
        if node.op in INTRINSICS:
            return self.call(result_type, f"llvm.{INTRINSICS[node.op]}.{mangled(result_type)}", self.typed(args[0]))
        types = [self.type_of(arg.dtype, arg.varying) for arg in args]
        text = instruction(node, result_type, types, [self.name(arg) for arg in args])
        # A NaN or a huge float converts to poison, which would pass through a bounds check.
        return f"freeze {result_type} {self.temporary(text)}" if text.startswith("fpto") else text
