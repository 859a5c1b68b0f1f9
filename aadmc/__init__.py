"""Monte Carlo prices and Greeks by adjoint differentiation, on CPU and GPU."""

from aadmc.core.rules import InputError
from aadmc.engines.analytic import Analytic
from aadmc.engines.monte_carlo import MonteCarlo
from aadmc.engines.risk import Risk
from aadmc.models.black_scholes import BlackScholes
from aadmc.products.barrier import Barrier
from aadmc.products.digital import Digital
from aadmc.products.european import European

__all__ = ["Analytic", "Barrier", "BlackScholes", "Digital", "European", "InputError", "MonteCarlo", "Risk"]
