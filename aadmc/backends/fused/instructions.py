"""The LLVM text of types, constants and single operations."""

import struct
from collections.abc import Sequence

import numpy as np

from aadmc.backends.fused.graph import BOOL, COMPARISONS, Node

POINTER = np.dtype("V8")

#: By operation: the instruction for floats, for signed integers, and for unsigned ones and flags.
_BINARY = {
    "add": ("fadd contract", "add", "add"),
    "sub": ("fsub contract", "sub", "sub"),
    "mul": ("fmul contract", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    **{name: (name,) * 3 for name in ("and", "or", "xor")},
    "shift_left": ("shl",) * 3,
    "shift_right_logical": ("lshr",) * 3,
    "shift_right_arithmetic": ("ashr",) * 3,
}
#: Operations that are one of LLVM's overloaded intrinsics.
INTRINSICS = {"abs": "fabs", **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "roundeven", "ctpop")}}


def scalar_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def literal(node: Node) -> str:
    if node.dtype.kind == "f":
        return "0x" + struct.pack(">d", node.detail).hex()
    if node.dtype == BOOL:
        return str(node.detail).lower()
    return str(np.array(node.detail, node.dtype).view(f"i{node.dtype.itemsize}"))


def _conversion(source: np.dtype, result: np.dtype) -> str:
    signed = "s" if source.kind == "i" else "u"
    if source.kind == "f":
        if result.kind == "f":
            return "fpext" if result.itemsize > source.itemsize else "fptrunc"
        return "fptosi" if result.kind == "i" else "fptoui"
    if result.kind == "f":
        return f"{signed}itofp"
    if result.itemsize == source.itemsize:
        return "bitcast"
    return "trunc" if result.itemsize < source.itemsize else {"s": "sext", "u": "zext"}[signed]


def instruction(node: Node, result_type: str, types: Sequence[str], names: Sequence[str]) -> str:
    """The right-hand side that computes `node` from operands with the given types and names."""
    typed = [f"{type_} {name}" for type_, name in zip(types, names, strict=True)]
    source = node.args[0].dtype
    if node.op in _BINARY:
        assert node.op in COMPARISONS or source == node.dtype
        return f"{_BINARY[node.op][{'f': 0, 'i': 1}.get(source.kind, 2)]} {typed[0]}, {names[1]}"
    match node.op:
        case "neg":
            return f"fneg {typed[0]}" if source.kind == "f" else f"sub {types[0]} zeroinitializer, {names[0]}"
        case "select":
            return f"select {', '.join(typed)}"
        case "convert":
            return f"{_conversion(source, node.dtype)} {typed[0]} to {result_type}"
        case "bitcast":
            return f"bitcast {typed[0]} to {result_type}"
        case "address":
            return f"getelementptr {scalar_type(node.detail)}, {', '.join(typed)}"
    raise NotImplementedError(node.op)


def mangled(type_: str) -> str:
    """A type as it appears in an intrinsic's name."""
    short = type_.strip("<>").replace("float", "f32").replace("double", "f64").replace("ptr", "p0")
    return "v" + short.replace(" x ", "") if " x " in short else short
