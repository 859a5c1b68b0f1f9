"""Prints results as aligned text."""

from collections.abc import Sequence

from benchmarks.harness import Result


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 0.9995 else (seconds * 1e3, "ms")
    return f"{significant(value)} {unit}"


def significant(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A row shorter than the header ends in a remark, which runs across the remaining columns."""
    aligned = [row if len(row) == len(header) else row[:-1] for row in [header, *rows]]
    widths = [max(len(row[column]) for row in aligned if column < len(row)) for column in range(len(header))]
    print(f"\n{title}")
    for name, *cells in [header, ["-" * width for width in widths], *rows]:
        print("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip(), flush=True)


def print_race(title: str, results: Sequence[Result], paths: int, steps: int) -> None:
    """Times are scaled to `paths`, and ratios are to the first contender that ran."""
    reference = next((result for result in results if not result.problem), None)

    def row(result: Result) -> list[str]:
        if result.problem:
            return [result.name, result.problem]
        assert reference and result.job and result.figures
        seconds = result.seconds_for(paths)
        ratio = seconds / reference.seconds_for(paths)
        speed = [duration(seconds), significant(seconds * 1e9 / (paths * steps)), f"{significant(ratio)}x"]
        return [result.name, *speed, *map(figure, result.figures), f"{result.job.paths:,}"]

    header = ["", "time", "ns/path-step", "ratio", "price", "delta", "vega", "paths run"]
    print_table(f"{title}; {paths:,} paths x {steps} steps", header, [row(result) for result in results])
