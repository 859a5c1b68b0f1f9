"""Time aadmc beside its peers. With no arguments, run every part on one core, in about a quarter of an hour."""

import argparse
import sys

from benchmarks import machine

_CPU_PARTS = (
    "workloads",
    "accuracy",
    "payoff",
    "first-call",
    "small-call",
    "scaling",
    "memory",
    "sweep",
    "trees",
    "exercise",
    "calibration",
    "strips",
)
_GPU_PARTS = ("workloads", "accuracy", "payoff", "first-call", "small-call", "sweep", "trees", "exercise", "strips")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="workload", help="such as W1 or W3-dense (default: all)")
    add("--parts", nargs="+", choices=_CPU_PARTS, help="default: all, or only 'workloads' if you name any")
    add("--device", choices=("cpu", "gpu"), default="cpu")
    add("--cores", type=int, help="how many cores to pin the process to (default: 1, or all beside a GPU)")
    add("--only", nargs="+", default=(), metavar="TEXT", help="run only contenders whose name contains one of these")
    add("--skip", nargs="+", default=(), metavar="TEXT", help="leave out contenders whose name contains one of these")
    add("--every-route", action="store_true", help="time aadmc by every call, back end and precision")
    add("--paths", type=int, help="replace each workload's count of paths")
    add("--seconds", type=float, default=0.6, help="time spent timing each contender (default: %(default)s)")
    add("--clock", choices=("wall", "cpu"), default="wall", help="'cpu' is steadier on one shared core")
    add("--full-memory", action="store_true", help="measure memory with W1's 365 dates, not 12")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    on_gpu, allowed = options.device == "gpu", machine.allowed_cores()
    count = (len(allowed) if on_gpu else 1) if options.cores is None else options.cores
    if not 1 <= count <= len(allowed):
        parser.error(f"--cores must be from 1 to {len(allowed)}, the cores that this process may use")
    if options.seconds <= 0 or (options.paths is not None and options.paths < 2):
        parser.error("--seconds must be positive, and --paths at least 2")
    machine.pin(allowed[:count])
    machine.select_device(options.device)

    from benchmarks.report import print_report
    from benchmarks.workloads import WORKLOADS

    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}: choose from {', '.join(WORKLOADS)}")
    options.parts = options.parts or (["workloads"] if options.workloads else _GPU_PARTS if on_gpu else _CPU_PARTS)
    options.workloads = options.workloads or list(WORKLOADS)
    return 0 if print_report(options, allowed[:count], allowed) else 1


if __name__ == "__main__":
    sys.exit(main())
