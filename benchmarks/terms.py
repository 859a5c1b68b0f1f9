"""The numbers of each workload, which aadmc and every peer read from here."""

from typing import NamedTuple

import numpy as np


class OneAsset(NamedTuple):
    """An option under Black-Scholes. `dates` lists the monitoring dates; otherwise `steps` are evenly spaced."""

    steps: int
    spot: float = 100.0
    vol: float = 0.2
    rate: float = 0.05
    strike: float = 100.0
    maturity: float = 1.0
    barrier: float = 95.0
    rebate: float = 0.0
    dates: tuple[float, ...] = ()


class HestonAsian(NamedTuple):
    steps: int = 252
    spot: float = 100.0
    rate: float = 0.05
    v0: float = 0.04
    kappa: float = 1.5
    theta: float = 0.04
    xi: float = 0.5
    rho: float = -0.7
    strike: float = 100.0
    maturity: float = 1.0


class LocalVolBarrier(NamedTuple):
    """An up-and-out call, monitored at every step."""

    time_nodes: int
    spot_nodes: int
    steps: int = 156
    spot: float = 100.0
    rate: float = 0.0
    strike: float = 120.0
    maturity: float = 3.0
    barrier: float = 150.0
    typical_vol: float = 0.15

    @property
    def times(self) -> np.ndarray:
        return np.linspace(0, self.maturity, self.time_nodes + 1)[1:]

    @property
    def spots(self) -> np.ndarray:
        return np.linspace(50.0, 200.0, self.spot_nodes)

    @property
    def vols(self) -> np.ndarray:
        """A skewed smile that flattens with time."""
        moneyness = np.log(self.spots / self.spot)
        return self.typical_vol + (0.12 * moneyness**2 - 0.1 * moneyness) / np.sqrt(0.5 + self.times[:, None])


class WorstOfAutocallable(NamedTuple):
    """Levels are relative to today's spots, and the knock-in is monitored at every step."""

    steps: int = 756
    spots: tuple[float, ...] = (100.0, 80.0, 120.0, 45.0, 210.0)
    vols: tuple[float, ...] = (0.2, 0.25, 0.22, 0.3, 0.18)
    rate: float = 0.03
    maturity: float = 3.0
    calls: int = 12
    trigger: float = 1.0
    coupon: float = 0.02
    coupon_barrier: float = 0.8
    knock_in: float = 0.6
    notional: float = 100.0

    @property
    def correlation(self) -> np.ndarray:
        assets = np.arange(len(self.spots))
        return 0.4 + 0.6 * 0.5 ** np.abs(assets[:, None] - assets)


Terms = OneAsset | HestonAsian | LocalVolBarrier | WorstOfAutocallable


class Puts(NamedTuple):
    """American puts on one spot, each with its own strike, maturity and vol."""

    strikes: np.ndarray
    days: np.ndarray
    vols: np.ndarray
    spot: float = 100.0
    rate: float = 0.05
    dividend_yield: float = 0.01

    @staticmethod
    def drawn(count: int) -> "Puts":
        """The first options are the same whatever the count."""
        strikes, days, vols = np.random.default_rng(0).uniform((80, 30, 0.1), (120, 730, 0.5), (count, 3)).T
        return Puts(strikes, days.round(), vols)
