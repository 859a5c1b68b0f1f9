"""The plain call and put."""

from aadmc.core.batch import batchable
from aadmc.core.inputs import field
from aadmc.core.protocol import Now
from aadmc.core.rules import STRIKE, TIME
from aadmc.core.types import Array, PyTree
from aadmc.products.option import Option, Vanilla
from aadmc.products.product import Setting


class European(Option):
    """Pays max(S - strike, 0) for a call, or max(strike - S, 0) for a put, at maturity.

    >>> European("call", strike=100, maturity=1).strike
    100.0
    """

    strike: Array = field(batchable(STRIKE))
    maturity: Array = field(batchable(TIME))

    def prepare(self, setting: Setting) -> Vanilla:
        return self.vanilla()

    def value(self, terms: Vanilla, state: PyTree, now: Now) -> Array:
        return now.discount * terms.on(now.spot)
