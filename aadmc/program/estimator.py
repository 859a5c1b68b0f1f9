"""How a product's value is estimated: the draws, and the ways of reducing their noise."""

from typing import NamedTuple

from aadmc.products.exercise.following import Following
from aadmc.products.product import Product
from aadmc.random.samplers import Sampler


class Estimator(NamedTuple):
    """A way is set only if the product and the model allow it."""

    sampler: Sampler
    conditioned: bool = False
    controlled: bool = False

    def variant_of(self, contract: Product) -> Product:
        """What the paths run in place of the contract."""
        if contract.exercises_early:
            return Following(contract)
        product = (self.conditioned and contract.conditioned()) or contract
        return (self.controlled and product.controlled()) or product
