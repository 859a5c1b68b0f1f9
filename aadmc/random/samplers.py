"""The kinds of draws that a run may take."""

from typing import NamedTuple


class Sampler(NamedTuple):
    """Pseudo-random draws, unless one of the fields says otherwise."""

    #: Whether each odd path takes the normals of the path before it, negated.
    antithetic: bool = False
    #: For Sobol points: each scramble serves 2^bits paths in a row.
    bits: int = 0

    @property
    def name(self) -> str:
        return "sobol" if self.bits else "antithetic" if self.antithetic else "pseudo"

    @property
    def links_paths(self) -> bool:
        """Whether neighbouring paths depend on each other, so that no section may cut between them."""
        return self.antithetic or self.bits > 0
