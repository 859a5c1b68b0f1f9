"""Reference figures that the tests compare against, each with its source."""

from typing import NamedTuple


class DiscreteBarrier(NamedTuple):
    kind: str
    knock: str
    spot: float
    strike: float
    barrier: float
    maturity: float
    vol: float
    rate: float
    dividend_yield: float
    dates: int
    price: float
    delta: float
    gamma: float
    vega: float
    rho: float


class HaugBarrier(NamedTuple):
    kind: str
    knock: str
    strike: float
    barrier: float
    vol: float
    price: float
    spot: float = 100.0
    maturity: float = 0.5
    rate: float = 0.08
    dividend_yield: float = 0.04
    rebate: float = 3.0


class LewisHeston(NamedTuple):
    strike: float
    put: float
    call: float
    spot: float = 100.0
    maturity: float = 1.0
    rate: float = 0.01
    dividend_yield: float = 0.02
    v0: float = 0.04
    kappa: float = 4.0
    theta: float = 0.25
    xi: float = 1.0
    rho: float = -0.5


class HardHeston(NamedTuple):
    case: str
    spot: float
    strike: float
    rate: float
    maturity: float
    v0: float
    kappa: float
    theta: float
    xi: float
    rho: float
    call: float


# By quadrature from one monitoring date to the next, good to about 1e-6. The same method extrapolates to
# QuantLib's continuous prices within 3e-6.
# fmt: off
DISCRETE_BARRIERS = [
    DiscreteBarrier("call", "down-out", 100, 100, 95, 1, 0.2, 0.05, 0, 365,
                    6.105072, 1.038554, -0.01561222, 1.714169, 36.39343),
    DiscreteBarrier("call", "down-out", 100, 100, 95, 1, 0.2, 0.05, 0, 12,
                    7.830854, 0.8713177, 0.01248081, 15.19098, 44.40989),
    DiscreteBarrier("call", "down-out", 95.5, 100, 95, 1, 0.2, 0.05, 0, 365,
                    1.277826, 1.01131, 0.2423847, 2.94504, 8.935153),
    DiscreteBarrier("call", "up-out", 100, 100, 120, 1, 0.2, 0.05, 0, 365,
                    1.301331, -0.02236757, -0.006053712, -13.72385, 0.9455042),
    DiscreteBarrier("call", "down-out", 100, 100, 80, 1, 0.2, 0.05, 0, 52,
                    10.38919, 0.6466433, 0.01722293, 35.16375, 53.13875),
    DiscreteBarrier("call", "down-out", 100, 100, 95, 1, 0.2, 0.05, -0.05, 365,
                    8.509865, 1.360822, -0.04625289, -7.309037, 45.3704),
    DiscreteBarrier("call", "down-in", 100, 100, 90, 1, 0.2, 0.05, 0.02, 52,
                    1.179123, -0.1268658, 0.01275476, 18.26173, 3.759548),
    DiscreteBarrier("call", "up-in", 100, 100, 115, 1, 0.2, 0.05, 0.02, 52,
                    8.562952, 0.6066989, 0.02245398, 44.84585, 48.97787),
    DiscreteBarrier("put", "down-out", 100, 100, 85, 1, 0.2, 0.05, 0.02, 52,
                    0.9094032, 0.01112575, -0.004921208, -7.734471, -3.166634),
    DiscreteBarrier("put", "down-in", 100, 100, 85, 1, 0.2, 0.05, 0.02, 4,
                    4.882906, -0.3849362, 0.02480741, 45.56276, -40.27086),
    DiscreteBarrier("put", "up-out", 100, 100, 110, 1, 0.2, 0.05, 0.02, 52,
                    5.213903, -0.4993573, 0.01205215, 21.16221, -39.60442),
    DiscreteBarrier("put", "up-in", 100, 100, 110, 1, 0.2, 0.05, 0.02, 12,
                    0.7892678, 0.08004633, 0.005115255, 12.2919, -4.132106),
]
# fmt: on

# Haug (1998), as quoted in QuantLib's tests: continuous monitoring, to four decimals. A third start on the barrier.
HAUG_BARRIERS = [
    HaugBarrier(kind, knock, strike, barrier, vol, price)
    for kind, knock, barrier, vol, prices in [
        ("call", "down-out", 95, 0.25, (9.0246, 6.7924, 4.8759)),
        ("call", "down-out", 100, 0.25, (3.0000, 3.0000, 3.0000)),
        ("call", "up-out", 105, 0.25, (2.6789, 2.3580, 2.3453)),
        ("call", "down-in", 95, 0.25, (7.7627, 4.0109, 2.0576)),
        ("call", "down-in", 100, 0.25, (13.8333, 7.8494, 3.9795)),
        ("call", "up-in", 105, 0.25, (14.1112, 8.4482, 4.5910)),
        ("call", "down-out", 95, 0.3, (8.8334, 7.0285, 5.4137)),
        ("call", "down-out", 100, 0.3, (3.0000, 3.0000, 3.0000)),
        ("call", "up-out", 105, 0.3, (2.6341, 2.4389, 2.4315)),
        ("call", "down-in", 95, 0.3, (9.0093, 5.1370, 2.8517)),
        ("call", "down-in", 100, 0.3, (14.8816, 9.2045, 5.3043)),
        ("call", "up-in", 105, 0.3, (15.2098, 9.7278, 5.8350)),
        ("put", "down-out", 95, 0.25, (2.2798, 2.2947, 2.6252)),
        ("put", "down-out", 100, 0.25, (3.0000, 3.0000, 3.0000)),
        ("put", "up-out", 105, 0.25, (3.7760, 5.4932, 7.5187)),
        ("put", "down-in", 95, 0.25, (2.9586, 6.5677, 11.9752)),
        ("put", "down-in", 100, 0.25, (2.2845, 5.9085, 11.6465)),
        ("put", "up-in", 105, 0.25, (1.4653, 3.3721, 7.0846)),
        ("put", "down-out", 95, 0.3, (2.4170, 2.4258, 2.6246)),
        ("put", "down-out", 100, 0.3, (3.0000, 3.0000, 3.0000)),
        ("put", "up-out", 105, 0.3, (4.2293, 5.8032, 7.5649)),
        ("put", "down-in", 95, 0.3, (3.8769, 7.7989, 13.3078)),
        ("put", "down-in", 100, 0.3, (3.3328, 7.2636, 12.9713)),
        ("put", "up-in", 105, 0.3, (2.0658, 4.4226, 8.3686)),
    ]
    for strike, price in zip((90, 100, 110), prices, strict=True)
]

# Alan Lewis, as quoted in QuantLib's tests.
LEWIS_HESTON = [
    LewisHeston(80, 7.95887811325676, 26.7747587439988),
    LewisHeston(90, 12.0179667073463, 20.9333490005967),
    LewisHeston(100, 17.0552709612701, 16.0701549170288),
    LewisHeston(110, 23.0178258984428, 12.1322115167098),
    LewisHeston(120, 29.8110262026824, 9.02491348345783),
]

# Andersen (2008) and Broadie and Kaya (2006), rerun with QuantLib. Each violates the Feller condition.
HARD_HESTON = [
    HardHeston("Andersen I", 100, 60, 0, 10, 0.04, 0.5, 0.04, 1, -0.9, 44.32997507),
    HardHeston("Andersen I", 100, 70, 0, 10, 0.04, 0.5, 0.04, 1, -0.9, 35.8497697),
    HardHeston("Andersen I", 100, 100, 0, 10, 0.04, 0.5, 0.04, 1, -0.9, 13.08467014),
    HardHeston("Andersen I", 100, 140, 0, 10, 0.04, 0.5, 0.04, 1, -0.9, 0.29577444),
    HardHeston("Andersen II", 100, 100, 0, 15, 0.04, 0.3, 0.04, 0.9, -0.5, 16.64922292),
    HardHeston("Broadie-Kaya 1", 100, 100, 0.0319, 1, 0.010201, 6.21, 0.019, 0.61, -0.7, 6.80611331),
]
