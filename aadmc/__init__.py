"""Monte Carlo prices and Greeks by adjoint differentiation, on CPU and GPU."""

from aadmc.calibration.calibrate import calibrate
from aadmc.calibration.constructed import local_vol
from aadmc.calibration.fit import Fit
from aadmc.calibration.price_quotes import PriceQuotes
from aadmc.calibration.quote_risk import QuoteRisk
from aadmc.core.inputs import field
from aadmc.core.protocol import Factors, Grid, Move, Noise, Now, PerStep
from aadmc.core.rules import InputError, Number
from aadmc.engines.analytic import Analytic
from aadmc.engines.implied.implied_vol import implied_vol
from aadmc.engines.monte_carlo import MonteCarlo
from aadmc.engines.risk import Risk
from aadmc.engines.trees.binomial import Binomial
from aadmc.market.curves import ZeroCurve, accrual
from aadmc.market.dividends import CashDividends
from aadmc.market.quotes import VolQuotes
from aadmc.market.vols import VolCurve
from aadmc.models.black_scholes import BlackScholes
from aadmc.models.heston import Heston
from aadmc.models.local_vol import LocalVol
from aadmc.models.model import Model
from aadmc.products.american import American, Bermudan
from aadmc.products.asian import Asian
from aadmc.products.autocallable.note import Autocallable
from aadmc.products.barrier import Barrier, DoubleBarrier
from aadmc.products.basket import Basket
from aadmc.products.cliquet import Cliquet
from aadmc.products.digital import Digital
from aadmc.products.european import European
from aadmc.products.lookback import Lookback
from aadmc.products.payoff.conditions import above, below
from aadmc.products.payoff.payoff import Payoff
from aadmc.products.touch import Touch

__all__ = [
    "American",
    "Analytic",
    "Asian",
    "Autocallable",
    "Barrier",
    "Basket",
    "Bermudan",
    "Binomial",
    "BlackScholes",
    "CashDividends",
    "Cliquet",
    "Digital",
    "DoubleBarrier",
    "European",
    "Factors",
    "Fit",
    "Grid",
    "Heston",
    "InputError",
    "LocalVol",
    "Lookback",
    "Model",
    "MonteCarlo",
    "Move",
    "Noise",
    "Now",
    "Number",
    "Payoff",
    "PerStep",
    "PriceQuotes",
    "QuoteRisk",
    "Risk",
    "Touch",
    "VolCurve",
    "VolQuotes",
    "ZeroCurve",
    "above",
    "accrual",
    "below",
    "calibrate",
    "field",
    "implied_vol",
    "local_vol",
]
