"""A model of your own: a shifted lognormal. It has every product, Greek and back end."""

import jax.numpy as jnp

import aadmc as am


class ShiftedLognormal(am.Model):
    """The discounted spot plus `shift` is lognormal, which gives a skew."""

    spot: float = am.field(am.Number(positive=True))
    rate: float
    vol: float = am.field(am.Number(low=0))
    shift: float

    def factors(self):
        return am.Factors(normals=1)

    def typical_vol(self, horizon):
        return self.vol * (1 + self.shift / self.spot)

    def steps_per_year(self, maturity, paths, continuous):
        # Steps are exact, but a Brownian bridge in log-spot needs short ones.
        return 250 if continuous else None

    def prepare(self, grid):
        return {
            "carry": am.PerStep(am.accrual(self.rate, grid)),
            "deviation": am.PerStep(self.vol * grid.root_dt),
            "shift": self.shift / self.spot,
        }

    def init(self, coefficients):
        return {"shifted": 0.0, "growth": 0.0}

    def step(self, coefficients, state, noise):
        deviation, shift = coefficients["deviation"], coefficients["shift"]
        shifted = state["shifted"] + deviation * (noise.normals[0] - deviation / 2)
        moved = {"shifted": shifted, "growth": state["growth"] + coefficients["carry"]}
        return am.Move(moved, variance=(deviation * (1 + shift / self.discounted(coefficients, state))) ** 2)

    def observe(self, coefficients, state):
        return state["growth"] + jnp.log(self.discounted(coefficients, state))

    @staticmethod
    def discounted(coefficients, state):
        """The discounted spot, as a share of today's."""
        return jnp.maximum((1 + coefficients["shift"]) * jnp.exp(state["shifted"]) - coefficients["shift"], 1e-6)


model = ShiftedLognormal(spot=100, rate=0.03, vol=0.1, shift=100)
option = am.Asian("put", strike=100, maturity=1.0, fixings=12)

if __name__ == "__main__":
    print(am.MonteCarlo(paths=1_000_000).greeks(option, model))
