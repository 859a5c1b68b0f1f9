"""Scalar expression graphs. Equal expressions are one node, and constants fold as they are built."""

import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

BOOL, I32, U32, I64, U64, F32, F64 = map(np.dtype, ("?", "i4", "u4", "i8", "u8", "f4", "f8"))


class Unsupported(Exception):
    """The program uses something that the fused back end cannot compile."""


class Node:
    """One value of one path. It is `varying` if it may differ between paths that run side by side."""

    __slots__ = ("__weakref__", "args", "detail", "dtype", "op", "varying")
    op: str
    dtype: np.dtype
    args: tuple["Node", ...]
    detail: Any
    varying: bool

    def is_constant(self, value: float | None = None) -> bool:
        return self.op == "constant" and (value is None or self.detail == value)

    def to(self, dtype: np.dtype) -> "Node":
        if dtype == BOOL and self.dtype != BOOL:
            return apply("ne", self, 0)
        return self if dtype == self.dtype else make("convert", dtype, self)

    def bits_as(self, dtype: np.dtype) -> "Node":
        return self if dtype == self.dtype else make("bitcast", dtype, self)

    def __add__(self, other: "Operand") -> "Node":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Node":
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> "Node":
        return apply("sub", other, self)

    def __mul__(self, other: "Operand") -> "Node":
        return apply("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return apply("div", other, self)

    def __neg__(self) -> "Node":
        return apply("neg", self)

    def __abs__(self) -> "Node":
        return apply("abs", self)

    def __and__(self, other: "Operand") -> "Node":
        return apply("and", self, other)

    def __or__(self, other: "Operand") -> "Node":
        return apply("or", self, other)

    def __invert__(self) -> "Node":
        return apply("xor", self, True if self.dtype == BOOL else -1)

    def __lshift__(self, other: "Operand") -> "Node":
        return apply("shift_left", self, other)

    def __rshift__(self, other: "Operand") -> "Node":
        return apply("shift_right_arithmetic" if self.dtype.kind == "i" else "shift_right_logical", self, other)

    def __lt__(self, other: "Operand") -> "Node":
        return apply("lt", self, other)

    def __gt__(self, other: "Operand") -> "Node":
        return apply("lt", other, self)


Operand = Node | float
COMPARISONS = ("lt", "le", "eq", "ne")
_FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "convert": np.asarray,
}
_nodes: "weakref.WeakValueDictionary[Any, Node]" = weakref.WeakValueDictionary()


def _intern(op: str, dtype: np.dtype, args: tuple[Node, ...], detail: Any, varying: bool, key: Any) -> Node:
    identity = (op, dtype, tuple(map(id, args)), key, varying)
    node = _nodes.get(identity)
    if node is None:
        node = _nodes[identity] = Node()
        node.op, node.dtype, node.args, node.detail, node.varying = op, dtype, args, detail, varying
    return node


def constant(value: Any, dtype: np.dtype) -> Node:
    with np.errstate(all="ignore"):
        scalar = np.asarray(value).astype(dtype)
    return _intern("constant", dtype, (), scalar.item(), False, scalar.tobytes())


def symbol(dtype: np.dtype, varying: bool = True, detail: Any = None) -> Node:
    """A new unknown, distinct from every other."""
    return _intern("symbol", dtype, (), detail, varying, object())


def make(op: str, dtype: np.dtype, *args: Node, detail: Any = None) -> Node:
    """The node for an operation, or a simpler one of the same value."""
    if op in _FOLDS and all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return constant(_FOLDS[op](*(arg.dtype.type(arg.detail) for arg in args)), dtype)
    simpler = _simplify(op, *args) if op in ("add", "sub", "mul", "div", "neg", "select", "and", "or") else None
    return simpler or _intern(op, dtype, args, detail, op == "spread" or any(a.varying for a in args), detail)


def _simplify(op: str, *args: Node) -> Node | None:
    first, last = args[0], args[-1]
    match op:
        case "add" | "or" if first.is_constant(0) or last.is_constant(0):
            return last if first.is_constant(0) else first
        case "sub" if last.is_constant(0):
            return first
        case "sub" if first is last:
            return constant(0, first.dtype)
        case "sub" if first.is_constant(0):
            return -last
        case "mul" | "and" if first.is_constant(0) or last.is_constant(0):
            return constant(0, first.dtype)
        case "mul" if first.is_constant(1) or last.is_constant(1):
            return last if first.is_constant(1) else first
        case "div" if first.is_constant(0) or last.is_constant(1):
            return first
        case "and" | "or" if first.dtype == BOOL and (first.is_constant() or last.is_constant()):
            true, other = (first, last) if first.is_constant() else (last, first)
            return other if op == "and" else true
        case "neg" if first.op == "neg":
            return first.args[0]
        case "select" if first.is_constant():
            return args[1] if first.detail else last
        case "select" if args[1] is last or (args[1].is_constant(0) and last.is_constant(0)):
            return last
    return None


def _alike(operands: Sequence[Operand]) -> list[Node]:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Node))
    return [operand if isinstance(operand, Node) else constant(operand, dtype) for operand in operands]


def apply(op: str, *operands: Operand) -> Node:
    """An operation on nodes and numbers of one type."""
    args = _alike(operands)
    return make(op, BOOL if op in COMPARISONS else args[0].dtype, *args)


def select(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    args = _alike((if_true, if_false))
    return make("select", args[0].dtype, condition, *args)


def minimum(first: Node, second: Operand) -> Node:
    """A NaN in `first` survives."""
    return select(first > second, second, first)


def maximum(first: Node, second: Operand) -> Node:
    return select(first < second, second, first)


def in_order(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The nodes under `roots`, each after its arguments, without those that are `known`."""
    ordered: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            ordered[node] = None
        elif node not in ordered and node not in known:
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return list(ordered)


def rewrite(
    roots: Sequence[Node], replacements: Mapping[Node, Node], rule: Callable[[Node], Node] | None = None
) -> list[Node]:
    """`roots` with some nodes replaced, and with `rule` applied to every other."""
    new = dict(replacements)
    for node in in_order(roots, new):
        args = [new[arg] for arg in node.args]
        same = all(arg is old for arg, old in zip(args, node.args, strict=True))
        rebuilt = node if same else make(node.op, node.dtype, *args, detail=node.detail)
        new[node] = rule(rebuilt) if rule else rebuilt
    return [new[root] for root in roots]


def cost(roots: Iterable[Node]) -> int:
    """About how many instructions each path spends on `roots`."""
    return sum(node.varying and bool(node.args) for node in in_order(roots))
