"""A progress bar for long runs."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def with_progress(items: Sequence[T], label: str) -> Iterable[T]:
    """`items`, with a bar that appears after a second if standard error is a terminal."""
    if len(items) < 2 or sys.stderr is None or not sys.stderr.isatty():
        return items
    return tqdm(items, label, delay=1.0, leave=False, bar_format="{l_bar}{bar}| {elapsed}<{remaining}")
