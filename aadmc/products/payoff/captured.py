"""What a function reads from outside itself, so that a change to any of it compiles afresh."""

import functools
import inspect
import sysconfig
from collections.abc import Hashable, Iterator
from types import CodeType
from typing import Any

import jax
import numpy as np

from aadmc.core.rules import InputError

_INSTALLED = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), __file__.rsplit("products", 1)[0])
_DEEPEST = 8


def captured(value: Any, names: frozenset[str] = frozenset(), depth: int = 0) -> Hashable:
    """The globals, closure and defaults behind a function, and the attributes of them that its code `names`."""
    if isinstance(value, jax.core.Tracer):
        raise InputError("A Payoff's function uses a number that JAX is tracing: pass that number in `terms`")
    if isinstance(value, float | complex):
        return repr(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.shape, np.asarray(value).tobytes()
    if depth == _DEEPEST:
        return None
    if inspect.isfunction(value):
        if value.__code__.co_filename.startswith(_INSTALLED):
            return value
        names |= _names_in(value.__code__)
    return tuple(captured(part, names, depth + 1) for part in _parts(value, names))


def _parts(value: Any, names: frozenset[str]) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        yield from value.values() if isinstance(value, dict) else value
    elif inspect.isfunction(value):
        yield from (value.__globals__.get(name) for name in sorted(_names_in(value.__code__)))
        yield from (value.__defaults__, value.__kwdefaults__, *(cell.cell_contents for cell in value.__closure__ or ()))
    elif inspect.ismethod(value):
        own = _names_in(value.__func__.__code__) if inspect.isfunction(value.__func__) else ()
        yield from (value.__func__, *(getattr(value.__self__, name, None) for name in sorted(own)))
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif not (inspect.ismodule(value) and getattr(value, "__file__", _INSTALLED[0]).startswith(_INSTALLED)):
        yield from (getattr(value, name, None) for name in sorted(names))
        yield vars(value) if callable(value) and not inspect.isclass(value) and hasattr(value, "__dict__") else None


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))
