"""Runs the chosen parts of the benchmark."""

import argparse
import time

import jax

from benchmarks import machine, overheads
from benchmarks.accuracy import print_accuracy
from benchmarks.calibration import print_calibration
from benchmarks.exercise import print_exercise
from benchmarks.harness import Harness
from benchmarks.payoffs import print_payoffs
from benchmarks.routes import EVERY_ROUTE
from benchmarks.strips import print_strips
from benchmarks.sweep import print_sweep
from benchmarks.tables import print_race
from benchmarks.trees import print_trees
from benchmarks.workloads import WORKLOADS


def _print_workloads(harness: Harness, options: argparse.Namespace) -> None:
    for name in options.workloads:
        workload = WORKLOADS[name]
        if options.every_route:
            workload = workload._replace(routes=EVERY_ROUTE)
        paths = options.paths or workload.paths[options.device]
        results = harness.race(workload.contenders(options.device, paths))
        print_race(f"{name}: {workload.title}", results, paths, workload.terms.steps)


def print_report(options: argparse.Namespace, cores: list[int], allowed_cores: list[int]) -> bool:
    """Returns whether everything that is installed ran."""
    if options.device == "cpu":
        # XLA runs a loop over blocks on one core, so blocked JAX takes a device for each core.
        jax.config.update("jax_num_cpu_devices", len(cores))
    gpu = f"{jax.devices()[0].device_kind}; " if options.device == "gpu" else ""
    print(f"{gpu}{len(cores)} core(s) of {machine.processor_name()}; jax {jax.__version__}")
    print(f"Best {options.clock} time for the price and every first-order risk of the model, draws included.")
    print("A time is scaled up from the paths run. Ratios are to a table's first timed row.", flush=True)
    clock = time.process_time if options.clock == "cpu" else time.perf_counter
    harness = Harness(options.seconds, clock, options.only, options.skip)
    parts = {
        "workloads": lambda: _print_workloads(harness, options),
        "accuracy": lambda: print_accuracy(harness, options.device, options.paths),
        "exercise": lambda: print_exercise(harness, options.device),
        "strips": lambda: print_strips(harness, options.device),
        "payoff": lambda: print_payoffs(harness, options.workloads, options.device, options.paths),
        "first-call": lambda: overheads.print_first_calls(harness, options.workloads, cores),
        "small-call": lambda: overheads.print_small_calls(harness, options.device),
        "scaling": lambda: overheads.print_scaling(allowed_cores),
        "memory": lambda: overheads.print_memory(cores, options.full_memory),
        "sweep": lambda: print_sweep(harness, options.device),
        "calibration": lambda: print_calibration(harness),
        "trees": lambda: print_trees(harness, options.device),
    }
    for part in options.parts:
        try:
            parts[part]()
        except overheads.ProbeError as error:
            harness.failed = True
            print(f"\n{part} failed: {error}")
    return not harness.failed
