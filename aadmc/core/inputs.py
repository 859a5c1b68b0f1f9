"""The base of every model, product and curve: an immutable, checked pytree."""

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np

from aadmc.core.rules import REAL, Rule

_Layout = tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]


def field(rule: Rule, *, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a field that `rule` checks. A field declared without one is any finite number."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"rule": rule})


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Inputs:
    """Subclasses are frozen dataclasses and pytrees, whose leaves are their numbers.

    Only the constructor checks values, since JAX rebuilds pytrees with tracers and gradients.
    """

    rules: ClassVar[dict[str, Rule]]
    _layout: ClassVar[_Layout]

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls))  # type: ignore[arg-type]
        cls.rules = {each.name: each.metadata.get("rule", REAL) for each in fields}
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten_with_keys, cls._unflatten, cls._flatten)

    def __post_init__(self) -> None:
        values = vars(self)
        for name, rule in self.rules.items():
            values[name] = rule.coerce(f"{type(self).__name__} {name}", values[name])
        structure = {name: values[name] for name, rule in self.rules.items() if rule.is_structure(values[name])}
        values["_layout"] = (tuple(name for name in self.rules if name not in structure), (*structure.items(),))
        self.check()

    def check(self) -> None:
        """Refuse fields that are each valid but do not fit together. Any number may be a tracer."""

    def bump_centres(self, size: float) -> dict[str, Any]:
        """For fields that a bump of this size could make invalid: values nearby, about which it could not."""
        return {}

    @property
    def leaf_fields(self) -> tuple[str, ...]:
        """The fields that hold numbers rather than structure."""
        return self._layout[0]

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def with_leaves(self, changes: dict[str, Any]) -> Self:
        """An unchecked copy in which the given fields are pytree children."""
        names, structure = self._layout
        names = tuple(name for name in self.rules if name in names or name in changes)
        kept = tuple(item for item in structure if item[0] not in changes)
        return self._unflatten((names, kept), [changes.get(name, getattr(self, name)) for name in names])

    def _structure(self) -> _Layout:
        """The names of the children, and the static fields: all that compiled code is cached by."""
        return self._layout

    def _flatten(self) -> tuple[list[Any], _Layout]:
        values = vars(self)
        return [values[name] for name in self._layout[0]], self._structure()

    def _flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], _Layout]:
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in self._layout[0]], self._structure()

    @classmethod
    def _unflatten(cls, layout: _Layout, children: Iterable[Any]) -> Self:
        rebuilt = object.__new__(cls)
        vars(rebuilt).update(zip(layout[0], children, strict=True), _layout=layout, **dict(layout[1]))
        return rebuilt

    def __eq__(self, other: object) -> bool:
        (mine, shape), (theirs, other_shape) = jax.tree.flatten(self), jax.tree.flatten(other)
        return shape == other_shape and all(map(np.array_equal, mine, theirs))  # type: ignore[operator]

    def __hash__(self) -> int:
        return hash(self._layout)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in inspect.signature(type(self)).parameters)
        return f"{type(self).__name__}({fields})"
