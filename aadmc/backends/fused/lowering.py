"""Turns a jaxpr of one path into a scalar graph. Small arrays become NumPy arrays of nodes."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aadmc.backends.fused import elementary, tables
from aadmc.backends.fused.graph import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    Node,
    Unsupported,
    apply,
    constant,
    maximum,
    minimum,
    select,
)
from aadmc.backends.fused.tables import LARGEST_ARRAY, Table, nodes_of
from aadmc.core.jaxprs import interpret
from aadmc.core.polynomials import horner
from aadmc.core.types import Array

_TYPES = (BOOL, I32, U32, I64, U64, F32, F64)


def _select_n(which: Node, *cases: Node) -> Node:
    if which.dtype == BOOL:
        return select(which, cases[1], cases[0])
    chosen = cases[0]
    for number, case in enumerate(cases[1:], start=1):
        chosen = select(apply("eq", which, number), case, chosen)
    return chosen


def _divide(op: str, x: Node, y: Node) -> Node:
    if x.dtype.kind == "f":
        return x / y if op == "div" else x - apply("trunc", x / y) * y
    # A processor traps on these two integer divisors, where JAX gives a value.
    zero, minus_one = apply("eq", y, 0), apply("eq", y, -1) & (y < 0)
    result = apply(op, x, select(zero | minus_one, 1, y))
    return select(zero, -1, select(minus_one, -result, result)) if op == "div" else select(zero, x, result)


def _round(x: Node, rounding_method: int) -> Node:
    if rounding_method:
        return apply("roundeven", x)
    whole = apply("trunc", x)
    return whole + apply("trunc", (x - whole) * 2.0)


_DIRECT = "add sub mul neg and or xor lt le eq ne shift_left shift_right_logical shift_right_arithmetic"
_DIRECT += " floor ceil sqrt exp log sin cos"

#: Each elementwise primitive, for every target.
_ELEMENTWISE: dict[str, Callable[..., Node]] = {
    **{name: functools.partial(apply, name) for name in _DIRECT.split()},
    "add_any": operator.add,
    "div": functools.partial(_divide, "div"),
    "rem": functools.partial(_divide, "rem"),
    "gt": lambda x, y: apply("lt", y, x),
    "ge": lambda x, y: apply("le", y, x),
    "not": operator.invert,
    "abs": lambda x: abs(x) if x.dtype.kind == "f" else maximum(x, -x),
    "sign": lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    "is_finite": lambda x: abs(x) < np.inf,
    "min": minimum,
    "max": maximum,
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "select_n": _select_n,
    "fmuladd": lambda x, y, z: x * y + z,
    "polynomial": lambda x, *coefficients: horner(x, coefficients),
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1.0 / apply("sqrt", x),
    "exp2": lambda x: apply("exp", x * np.log(2).item()),
    "logistic": lambda x: 1.0 / (apply("exp", -x) + 1.0),
    "pow": elementary.power,
    **{name: getattr(elementary, name) for name in ("expm1", "log1p", "tanh", "erf", "erfc", "erf_inv")},
}
#: Elementwise primitives that take one of the equation's parameters.
_WITH_PARAMETER: dict[str, tuple[Callable[..., Node], str]] = {
    "convert_element_type": (Node.to, "new_dtype"),
    "bitcast_convert_type": (Node.bits_as, "new_dtype"),
    "integer_pow": (elementary.integer_power, "y"),
    "round": (_round, "rounding_method"),
}
_COMBINERS: dict[str, Callable[[Node, Node], Node]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": minimum,
    "max": maximum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": functools.partial(apply, "xor"),
}


def _broadcast(x: Array, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: Array, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Array:
    return x[(*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)]


#: Primitives that only rearrange one operand, so they apply to a table's offsets as well as to nodes.
_REARRANGEMENTS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(new_sizes),
    "squeeze": lambda x, dimensions, **_: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, permutation, **_: x.transpose(permutation),
    "rev": lambda x, dimensions, **_: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis, **_: np.split(x, np.cumsum(sizes)[:-1], axis),
    "unstack": lambda x, axis, **_: [np.moveaxis(x, axis, 0)[at, ...] for at in range(x.shape[axis])],
    **dict.fromkeys(("copy", "copy_p", "stop_gradient", "name"), lambda x, **_: x),
}


def _dot(x: Array, y: Array, dimension_numbers: Any, **_: Any) -> Array:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_axes, y_axes = list(range(x.ndim)), list(range(x.ndim, x.ndim + y.ndim))
    for mine, theirs in zip((*x_summed, *x_batch), (*y_summed, *y_batch), strict=True):
        y_axes[theirs] = mine
    free = [axis for axis in x_axes if axis not in (*x_summed, *x_batch)] + [a for a in y_axes if a >= x.ndim]
    order = [*x_batch, *free, *x_summed]

    def aligned(array: Array, axes: list[int]) -> Array:
        shape = [array.shape[axes.index(axis)] if axis in axes else 1 for axis in order]
        return array.transpose(np.argsort([order.index(axis) for axis in axes])).reshape(shape)

    products = np.asarray(aligned(x, x_axes) * aligned(y, y_axes))
    return _reduce(operator.add, products, range(len(order) - len(x_summed), len(order)))


def _reduce(combine: Callable[[Node, Node], Node], x: Array, axes: Sequence[int]) -> Array:
    for axis in sorted(axes, reverse=True):
        if not x.shape[axis]:
            raise Unsupported("a reduction over an empty array")
        x = np.asarray(np.frompyfunc(combine, 2, 1).reduce(x, axis=axis))
    return x


def _scan(combine: Callable[[Node, Node], Node], x: Array, axis: int, reverse: bool) -> Array:
    flips = (axis,) if reverse else ()
    return np.flip(np.frompyfunc(combine, 2, 1).accumulate(np.flip(x, flips), axis=axis), flips)


def _arg_extreme(beats: Callable[[Node, Node], Node], x: Array, axes: Sequence[int], index_dtype: Any) -> Array:
    def position(line: Array) -> Array:
        best, where = line[0], constant(0, index_dtype)
        for at, value in enumerate(line):
            best, where = select(beats(value, best), value, best), select(beats(value, best), at, where)
        return np.asarray(where)

    return np.apply_along_axis(position, axes[0], x)


def _sort(*arrays: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    """A stable sort by exchanges of neighbours, which suits the few assets of a basket."""
    if num_keys > 1 or arrays[0].shape[dimension] > 32:
        raise Unsupported("the primitive 'sort' on several keys or over 32 entries")
    rows = [list(np.moveaxis(array, dimension, 0)) for array in arrays]
    for turn in range(len(rows[0])):
        for at in range(turn % 2, len(rows[0]) - 1, 2):
            swap = _elementwise(operator.lt, [rows[0][at + 1], rows[0][at]])
            for row in rows:
                row[at : at + 2] = [_elementwise(select, [swap, row[at + 1 - k], row[at + k]]) for k in (0, 1)]
    return [np.stack(row, dimension) for row in rows]


def _scatter(
    combine: Callable[[Node, Node], Node], x: Array, index: Array, update: Array, dimension_numbers: Any, **_: Any
) -> Array:
    """`x.at[index]` with a single index along the first axis."""
    if index.size != 1 or tuple(dimension_numbers.inserted_window_dims) != (0,) or update.shape != x.shape[1:]:
        raise Unsupported("the primitive 'scatter' with more than one index")
    hits = np.array([apply("eq", index.item(), at) for at in range(len(x))]).reshape(-1, *[1] * update.ndim)
    return _elementwise(select, [hits, _elementwise(combine, [x, update]), x])


_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "sort": _sort,
    "scatter": functools.partial(_scatter, lambda old, new: new),
    "scatter-add": functools.partial(_scatter, operator.add),
    "concatenate": lambda *xs, dimension, **_: np.concatenate(xs, dimension),
    "stack": lambda *xs, axis, **_: np.stack(xs, axis),
    "dot_general": _dot,
    "argmin": functools.partial(_arg_extreme, operator.lt),
    "argmax": functools.partial(_arg_extreme, operator.gt),
    "iota": lambda dtype, shape, dimension, **_: _constants(np.indices(shape)[dimension].astype(dtype)),
}


def _constants(value: Array) -> Array:
    array = np.asarray(value)
    if array.size > LARGEST_ARRAY:
        raise Unsupported(f"a constant array of {array.size} numbers (pass it as data instead)")
    if array.dtype not in _TYPES:
        raise Unsupported(f"a constant of type {array.dtype}")
    return np.asarray(np.frompyfunc(lambda x: constant(x, array.dtype), 1, 1)(array), object)


def _elementwise(function: Callable[..., Node], operands: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


def _lower_equation(equation: Any, operands: list[Any]) -> Any:
    name, params = equation.primitive.name, equation.params
    if name in _REARRANGEMENTS:
        rearrange = functools.partial(_REARRANGEMENTS[name], **params)
        return operands[0].rearranged(rearrange) if isinstance(operands[0], Table) else rearrange(operands[0])
    if name == "dynamic_slice":
        return tables.window(operands[0], [nodes_of(start).item() for start in operands[1:]], params["slice_sizes"])
    if name == "gather":
        return tables.gather(operands[0], nodes_of(operands[1]), equation.outvars[0].aval.shape, **params)
    if name in ("custom_jvp_call", "custom_vjp_call"):
        return lower(params["call_jaxpr"], operands)
    if name == "cond":
        results = zip(*(lower(branch, operands[1:]) for branch in params["branches"]), strict=True)
        return [_elementwise(_select_n, [nodes_of(operands[0]), *cases]) for cases in results]

    arrays = [nodes_of(operand) for operand in operands]
    if name in _ELEMENTWISE:
        return _elementwise(_ELEMENTWISE[name], arrays)
    if name in _WITH_PARAMETER:
        function, parameter = _WITH_PARAMETER[name]
        return _elementwise(lambda x: function(x, params[parameter]), arrays)
    if name in _ON_ARRAYS:
        return _ON_ARRAYS[name](*arrays, **params)
    if name.startswith("reduce_") and name[7:] in _COMBINERS:
        return _reduce(_COMBINERS[name[7:]], arrays[0], params["axes"])
    if name.startswith("cum") and name[3:] in _COMBINERS:
        return _scan(_COMBINERS[name[3:]], arrays[0], params["axis"], params["reverse"])
    raise Unsupported(f"the primitive {name!r}")


def lower(closed: Any, arguments: Sequence[Array | Table]) -> list[Array]:
    """The results of a closed jaxpr, as arrays of nodes."""

    def step(equation: Any, operands: list[Any]) -> Any:
        for var in equation.outvars:
            if var.aval.dtype not in _TYPES:
                raise Unsupported(f"the primitive {equation.primitive.name!r} with a result of type {var.aval.dtype}")
        results = _lower_equation(equation, operands)
        return results if equation.primitive.multiple_results else [results]

    return [nodes_of(result) for result in interpret(closed, arguments, step, _constants)]
