"""Progress on standard error: bars on a terminal, and otherwise periodic log lines."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from halfstar.utils.errors import escape_control_characters, logger

DISPLAY_DELAY_SECONDS = 0.3  # a shorter task shows no progress
LOG_INTERVAL_SECONDS = 30.0

_lock = threading.RLock()
_display: Progress | None = None
_last_log_time = 0.0


@contextmanager
def track_progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Track `total` units of work. Yields a thread-safe function that adds completed units."""
    task = _ProgressTask(escape_control_characters(label), total)
    try:
        yield task.advance
    finally:
        task.close()


class _ProgressTask:
    def __init__(self, label: str, total: float) -> None:
        self.label = label
        self.total = total
        self.completed = 0.0
        self.start_time = time.monotonic()
        self.task_id: TaskID | None = None

    def advance(self, amount: float) -> None:
        global _display, _last_log_time
        with _lock:
            self.completed += amount
            now = time.monotonic()
            elapsed = now - self.start_time
            if elapsed < DISPLAY_DELAY_SECONDS or not 0 < self.completed < self.total:
                return
            remaining = format_duration(elapsed * (self.total - self.completed) / self.completed) + " left"
            if sys.stderr is not None and sys.stderr.isatty():
                _display = _display or _start_display()
                if self.task_id is None:
                    self.task_id = _display.add_task(self.label, total=self.total, remaining=remaining)
                _display.update(self.task_id, completed=self.completed, remaining=remaining)
            elif min(elapsed, now - _last_log_time) > LOG_INTERVAL_SECONDS:
                _last_log_time = now
                logger.info("%s: %.0f%%, %s", self.label, 100 * self.completed / self.total, remaining)

    def close(self) -> None:
        global _display
        with _lock:
            if _display is not None and self.task_id is not None:
                _display.remove_task(self.task_id)
                if not _display.tasks:
                    _display.stop()
                    _display = None


def _start_display() -> Progress:
    display = Progress(
        TextColumn("{task.description:.32}", markup=False),
        BarColumn(24),
        TaskProgressColumn(),
        TextColumn("{task.fields[remaining]}"),
        console=Console(file=sys.stderr),
        transient=True,
        redirect_stdout=False,
    )
    display.start()
    return display


def format_duration(seconds: float) -> str:
    """Format a duration, rounded to the largest unit of which it has at least two."""
    for unit, unit_seconds in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
