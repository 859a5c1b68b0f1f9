"""The Greeks of a daily down-and-out call: one adjoint run beside bump-and-revalue and the true values."""

import time

import aadmc as am

model = am.BlackScholes(spot=100, vol=0.2, rate=0.05)
option = am.Barrier("call", strike=100, maturity=1.0, barrier=95, knock="down-out", monitoring=365)
mc = am.MonteCarlo(paths=50_000, seed=0)

# From numerical integration, good to about 1e-6.
TRUE = {"price": 6.105072, "delta": 1.038554, "vega": 1.714169, "rho": 36.39343}


def timed(method):
    start = time.perf_counter()
    result = method(option, model)
    return result, time.perf_counter() - start


_, first_call = timed(mc.greeks)
adjoint, adjoint_time = timed(mc.greeks)
mc.price(option, model)  # Compiles the kernel that the bumps use.
bumped, bump_time = timed(mc.bump)

print(f"{'':6}{'true':>10}{'adjoint':>22}{'bumps':>22}")
for name, truth in TRUE.items():
    cells = (f"{getattr(risk, name):.5f} +- {getattr(risk.stderr, name):.5f}" for risk in (adjoint, bumped))
    print(f"{name:6}{truth:10.5f}" + "".join(f"{cell:>22}" for cell in cells))
print(f"{'time':16}{adjoint_time:20.3f} s{bump_time:20.3f} s")
print(f"\nBoth give the derivative in all eight inputs. The first call, which compiles, took {first_call:.1f} s.\n")
print(adjoint)
