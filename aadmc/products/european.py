"""The plain call and put."""

from aadmc.core.protocol import Now
from aadmc.core.types import Array, PyTree
from aadmc.products.option import Option, Vanilla
from aadmc.products.product import Setting


class European(Option):
    """Pays max(S - strike, 0) for a call, or max(strike - S, 0) for a put, at maturity.

    >>> European("call", strike=100, maturity=1).strike
    100.0
    """

    def prepare(self, setting: Setting) -> Vanilla:
        return self.vanilla()

    def value(self, terms: Vanilla, state: PyTree, now: Now) -> Array:
        return now.discount * terms.on(now.spot)
