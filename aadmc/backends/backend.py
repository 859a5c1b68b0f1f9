"""What an engine asks of a back end."""

from collections.abc import Sequence
from typing import Protocol

from aadmc.core.types import Array
from aadmc.program.path_program import Sums, Work


class Backend(Protocol):
    """Runs one path program, with or without its adjoint, inside a jitted function."""

    name: str
    #: About how many draws it makes in a fifth of a second. Long runs are cut into waves of this size.
    draws_per_wave: int

    def tile(self, section_size: int) -> int:
        """How many paths of a section to hold at once. Each new answer costs a compilation."""

    def run(self, data: Sequence[Array], work: Work, tile: int) -> Sums:
        """Sum over the paths of `work`. `data` has an array of the slot's type for each slot in use."""
