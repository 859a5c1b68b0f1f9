"""The plain call and put."""

from typing import Any

import numpy as np

from aadmc.core.batch import batch_shape, batchable
from aadmc.core.inputs import field
from aadmc.core.protocol import Now
from aadmc.core.rules import KIND, STRIKE, TIME, Choice, refuse
from aadmc.core.types import Array, PyTree
from aadmc.products.option import Option, Vanilla
from aadmc.products.product import Setting


class _Kinds(Choice):
    """One word, or a list of them."""

    def coerce(self, name: str, value: Any) -> Any:
        if np.ndim(value) != 1:
            return super().coerce(name, value)
        return tuple(Choice.coerce(self, f"{name}[{at}]", each) for at, each in enumerate(value))


class European(Option):
    """Pays max(S - strike, 0) for a call, or max(strike - S, 0) for a put, at maturity.

    >>> European("call", strike=100, maturity=1).strike
    100.0
    """

    kind: Any = field(_Kinds(KIND.options))
    strike: Array = field(batchable(STRIKE))
    maturity: Array = field(batchable(TIME))

    def check(self) -> None:
        super().check()
        if isinstance(self.kind, tuple) and batch_shape(self)[-1:] != (len(self.kind),):
            raise refuse("European kind", self.kind, "a list of kinds must have an entry for each strike or maturity")

    @property
    def sign(self) -> Any:
        return super().sign if isinstance(self.kind, str) else np.where(np.array(self.kind) == "call", 1.0, -1.0)

    def prepare(self, setting: Setting) -> Vanilla:
        return self.vanilla()

    def value(self, terms: Vanilla, state: PyTree, now: Now) -> Array:
        return now.discount * terms.on(now.spot)
