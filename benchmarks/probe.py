"""Measures one workload in a fresh process, and prints the result as JSON. `overheads` starts it."""

import json
import resource
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import machine


class Request(NamedTuple):
    workload: str
    paths: int
    cores: list[int]
    #: Replaces the workload's count of steps.
    steps: int | None = None
    warm_calls: int = 0
    sampler: str = "pseudo"


class Report(NamedTuple):
    import_seconds: float
    first_call_seconds: float
    warm_call_seconds: float | None
    peak_megabytes: float


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, `ru_maxrss` starts from the peak of the parent process.
    line = next(line for line in status.read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def measure(request: Request) -> Report:
    machine.pin(request.cores)
    start = time.perf_counter()
    from benchmarks.routes import GREEKS
    from benchmarks.workloads import WORKLOADS

    imported = time.perf_counter()
    workload = WORKLOADS[request.workload]
    terms = workload.terms._replace(steps=request.steps or workload.terms.steps)
    job = GREEKS._replace(sampler=request.sampler).job(workload.trade(terms), request.paths)
    job.run()
    first_call = time.perf_counter() - imported
    warm_calls = []
    for _ in range(request.warm_calls):
        called = time.perf_counter()
        job.run()
        warm_calls.append(time.perf_counter() - called)
    return Report(imported - start, first_call, min(warm_calls, default=None), peak_megabytes())


if __name__ == "__main__":
    print(json.dumps(measure(Request(*json.loads(sys.argv[1])))))
