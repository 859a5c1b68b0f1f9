"""The base of other ways to estimate a product's value."""

from typing import Any

from aadmc.core.inputs import field
from aadmc.core.rules import Rule
from aadmc.core.types import Array
from aadmc.products.product import Product


class Variant(Product):
    """Has the mean of its `contract` and the same dates, with less noise. Only an engine builds one."""

    contract: Any = field(Rule())

    def check(self) -> None:
        """The contract is checked already."""

    @property
    def maturity(self) -> Array:
        return self.contract.maturity

    @property
    def payment_time(self) -> Array:
        return self.contract.payment_time
