"""One-touch and no-touch options."""

from typing import Any

from aadmc.core.inputs import field
from aadmc.core.rules import LEVEL, TIME, Choice, refuse
from aadmc.core.types import Array
from aadmc.products.product import Setting
from aadmc.products.watched import MONITORING, SIDES, Ending, Watched


class Touch(Watched):
    """Pays `payout` if the spot reaches `barrier` ("one-touch"), or if it never does ("no-touch").

    `direction` is "up" or "down". A one-touch is `paid` at "expiry" or at the "hit".

    >>> Touch("one-touch", barrier=120, maturity=1, direction="up", monitoring="continuous").paid
    'expiry'
    """

    kind: str = field(Choice(("one-touch", "no-touch")))
    barrier: Array = field(LEVEL)
    maturity: Array = field(TIME)
    direction: str = field(Choice(tuple(SIDES)))
    monitoring: Any = field(MONITORING)
    payout: Array = 1.0
    paid: str = field(Choice(("expiry", "hit")), default="expiry")

    def check(self) -> None:
        super().check()
        if self.paid == "hit" and self.kind == "no-touch":
            raise refuse("Touch paid", self.paid, 'a no-touch pays only if there is no hit: use "expiry"')
        if self.paid == "hit" and self.payment is not None:
            raise refuse("Touch payment", self.payment, 'this touch is paid at the hit: drop it, or use paid="expiry"')

    def sides(self) -> tuple[float, ...]:
        return (SIDES[self.direction],)

    def barriers(self) -> tuple[Array, ...]:
        return (self.barrier,)

    def hit_settles(self) -> bool:
        return True

    def own_terms(self, setting: Setting) -> tuple[Array, Array | None]:
        return self.payout, self.payout if self.paid == "hit" else None

    def at_maturity(self, terms: Array, ending: Ending) -> Array:
        if self.paid == "hit":
            return 0.0
        return terms * (1.0 - ending.alive() if self.kind == "one-touch" else ending.alive())
