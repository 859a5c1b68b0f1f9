"""Times contenders in turns, so that a machine's drift falls on all of them alike."""

import dataclasses
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

_ROUNDS = 5


class Figures(NamedTuple):
    """What shows that two contenders compute the same thing. A Greek with several entries is summed."""

    price: float
    delta: float | None = None
    vega: float | None = None


class Job(NamedTuple):
    """`run` returns once every figure is on the host. `paths` is how many it really simulates."""

    run: Callable[[], Figures]
    paths: int


class Contender(NamedTuple):
    name: str
    prepare: Callable[[], Job]


@dataclasses.dataclass
class Result:
    name: str
    job: Job | None = None
    figures: Figures | None = None
    times: list[float] = dataclasses.field(default_factory=list)
    problem: str | None = None

    def seconds_for(self, paths: int) -> float:
        """The best time, scaled to `paths`."""
        assert self.job
        return min(self.times) * paths / self.job.paths


@dataclasses.dataclass
class Harness:
    """Gives each contender about `seconds` of timed calls, after one call that compiles it."""

    seconds: float
    clock: Callable[[], float] = time.perf_counter
    only: Sequence[str] = ()
    skip: Sequence[str] = ()
    failed: bool = False

    def race(self, contenders: Sequence[Contender]) -> list[Result]:
        results = [self._warm_up(contender) for contender in contenders if self._wanted(contender.name)]
        for turn in range(1, _ROUNDS + 1):
            for result in results:
                with self._recording_problems(result):
                    while result.job and not result.problem and sum(result.times) < self.seconds * turn / _ROUNDS:
                        start = self.clock()
                        result.job.run()
                        result.times.append(self.clock() - start)
        return results

    def _wanted(self, name: str) -> bool:
        def matches(words: Sequence[str]) -> bool:
            return any(word.lower() in name.lower() for word in words)

        return (not self.only or matches(self.only)) and not matches(self.skip)

    def _warm_up(self, contender: Contender) -> Result:
        result = Result(contender.name)
        with self._recording_problems(result):
            result.job = contender.prepare()
            result.figures = result.job.run()
        return result

    @contextmanager
    def _recording_problems(self, result: Result) -> Iterator[None]:
        try:
            yield
        except ModuleNotFoundError as error:
            result.problem = f"skipped: {error.name} is not installed"
        except Exception as error:
            self.failed = True
            result.problem = f"failed: {type(error).__name__}"
            print(f"{result.name}: {type(error).__name__}: {error}", file=sys.stderr)
