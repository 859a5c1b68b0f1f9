"""What aadmc costs apart from its paths: the first call, a small call, more cores and memory."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import Harness
from benchmarks.probe import Report, Request
from benchmarks.routes import DEFAULT, GREEKS, JITTED_GRAD, PRICE
from benchmarks.tables import duration, print_race, print_table
from benchmarks.workloads import WORKLOADS

_SMALL_PATHS = 1024
_SMALL_STEPS = 12


class ProbeError(Exception):
    """A fresh process failed."""


def _probe(request: Request) -> Report:
    command = [sys.executable, "-m", "benchmarks.probe", json.dumps(request)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    if process.returncode:
        raise ProbeError(process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}")
    return Report(*json.loads(process.stdout.splitlines()[-1]))


def print_first_calls(harness: Harness, names: Sequence[str], cores: list[int]) -> None:
    rows = []
    for name in names:
        try:
            reports = [_probe(Request(name, _SMALL_PATHS, cores, sampler=each)) for each in ("auto", "pseudo")]
            seconds = [*(report.first_call_seconds for report in reports), reports[0].import_seconds]
            rows.append([name, *map(duration, seconds)])
        except ProbeError as error:
            harness.failed = True
            rows.append([name, f"failed: {error}"])
    print_table(
        f"First call of greeks in a fresh process; {_SMALL_PATHS:,} paths", ["", "default", "plain", "import"], rows
    )


def print_small_calls(harness: Harness, device: str) -> None:
    barrier = WORKLOADS["W1"]
    small = barrier._replace(
        terms=barrier.terms._replace(steps=_SMALL_STEPS), peers=(), routes=(GREEKS, PRICE, JITTED_GRAD, DEFAULT)
    )
    print_race("A small warm call", harness.race(small.contenders(device, _SMALL_PATHS)), _SMALL_PATHS, _SMALL_STEPS)


def print_scaling(cores: list[int]) -> None:
    if len(cores) < 2:
        print("\nTwo cores against one: skipped, as this process may use only one")
        return
    paths = 1_000_000
    one, two = (_probe(Request("W1", paths, cores[:count], warm_calls=7)).warm_call_seconds for count in (1, 2))
    assert one and two
    row = ["W1", duration(one), duration(two), f"{one / two:.2f}x"]
    print_table(f"Two cores against one; {paths:,} paths", ["", "one core", "two cores", "speed-up"], [row])


def print_memory(cores: list[int], full_length: bool) -> None:
    steps = WORKLOADS["W1"].terms.steps if full_length else _SMALL_STEPS
    rows = [
        [f"{paths:,} paths", f"{_probe(Request('W1', paths, cores, steps)).peak_megabytes:.0f} MB"]
        for paths in (10**6, 10**8)
    ]
    print_table(f"Peak resident memory of a fresh process; W1 with {steps} dates", ["", "peak"], rows)
