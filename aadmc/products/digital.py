"""The cash-or-nothing option."""

from typing import NamedTuple

from aadmc.core.protocol import Now
from aadmc.core.smoothing import smooth_step
from aadmc.core.types import Array, PyTree
from aadmc.products.option import Option
from aadmc.products.product import Product, Setting
from aadmc.products.variant import Variant


class _Terms(NamedTuple):
    level: Array
    width: Array
    payout: Array


class Digital(Option):
    """Pays `payout` at maturity if the spot ends above the strike (call) or below it (put).

    >>> Digital("call", strike=100, maturity=1).payout
    1.0
    """

    payout: Array = 1.0

    def prepare(self, setting: Setting) -> _Terms:
        # With a single date the noise is low enough to show the full width's bias in volga.
        return _Terms(setting.log_level(self.strike), setting.width(self.maturity / 2), self.payout)

    def value(self, terms: _Terms, state: PyTree, now: Now) -> Array:
        return now.discount * terms.payout * smooth_step(self.sign * (now.log_return - terms.level), terms.width)

    def grows_with_spot(self) -> bool:
        return False

    def conditioned(self) -> Product:
        return _Integrated(self)


class _Integrated(Variant):
    """Pays the chance of ending in the money, given all but the free normals."""

    uses_free_normal = True
    is_smooth = True

    def prepare(self, setting: Setting) -> _Terms:
        return self.contract.prepare(setting)

    def value(self, terms: _Terms, state: PyTree, now: Now) -> Array:
        assert now.free is not None
        bounds = (terms.level, None) if self.contract.sign > 0 else (None, terms.level)
        return now.discount * terms.payout * now.free.between(*bounds).probability()
