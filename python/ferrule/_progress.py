"""A progress bar for builds that take a while, in a terminal or a notebook."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

#: Takes the activity, the parts that are done and their total, which is 0 if unknown. What it raises ends the build.
Progress = Callable[[str, int, int], object]

_PATIENCE_SECONDS = 2.0
_WIDTH = 24


def _is_watched() -> bool:
    """A notebook's stream is no terminal, though it understands a carriage return."""
    try:
        return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    except (AttributeError, ValueError):
        return False


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """Keeps one line up to date, and clears it at the end."""
    due = time.monotonic() + _PATIENCE_SECONDS if _is_watched() else float("inf")
    shown = ""

    def draw(line: str) -> None:
        nonlocal shown
        if line != shown:
            print(f"\r{line.ljust(len(shown))}", end="" if line else "\r", file=sys.stderr, flush=True)
        shown = line

    def show(activity: str, done: int, total: int) -> None:
        if time.monotonic() >= due:
            draw(f"ferrule: {activity}" + (f" [{'#' * (_WIDTH * done // total):{_WIDTH}}]" if total > 1 else ""))

    try:
        yield show
    finally:
        draw("")
