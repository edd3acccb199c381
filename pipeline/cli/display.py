"""Progress on a terminal, or in a log file."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress import Progress
from rich.progress_bar import ProgressBar
from rich.table import Table

if TYPE_CHECKING:
    from pipeline.campaign.running import Watcher

LOG_INTERVAL = 15  # s

# Users' text is never markup, and paths are never broken across lines.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def headline(summary: Mapping[str, Any]) -> str:
    done, total = (sum(row[key] for row in summary["stages"]) for key in ("done", "total"))
    parts = [f"{summary['state'].capitalize()}: {done} of {total} tasks"]
    parts.append(f"{timedelta(seconds=round(summary['elapsed_seconds']))} elapsed")
    if summary["boxes_per_hour"]:
        parts.append(f"{summary['boxes_per_hour']:,.0f} boxes an hour")
    if summary["seconds_left"] is not None:
        parts.append(f"about {timedelta(seconds=round(summary['seconds_left']))} left")
    return ", ".join(parts)


def overview(summary: Mapping[str, Any]) -> Group:
    table = Table("stage", "for", "", "done", "running", "failed", box=None, pad_edge=False)
    for row in summary["stages"]:
        bar = ProgressBar(row["total"], row["done"], width=20) if console.is_terminal else ""
        counts = f"{row['done']}/{row['total']}", str(row["running"]), str(row["failed"])
        table.add_row(row["stage"], row["suite"], bar, *counts)
    lines = [headline(summary)]
    for name, history in summary["losses"].items():
        for last in history[-1:]:
            held_out = last["validation_loss"]
            lines.append(
                f"The {name} model at step {last['step']}: loss {last['loss']:.3f}"
                + ("" if held_out is None else f", validation {held_out:.3f}")
                + (f", on the {last['device']}" if "device" in last else "")
            )
    lines += [
        f"{one['task']} failed: {one['cause']} (see {one['log']})" for one in summary["failures"]
    ]
    return Group(table, *lines)


@contextmanager
def stepping() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal. A log gets a line whenever what is being done changes."""
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading the headers", total=None)

        def show(doing: str, done: int, total: int) -> None:
            if not console.is_terminal and doing != bar.tasks[0].description:
                console.print(f"{done / total:.0%} {doing}")
            bar.update(task, description=doing, completed=done, total=total)

        yield show


@contextmanager
def watching() -> Iterator["Watcher"]:
    from pipeline.campaign.running import Watcher

    next_line = 0.0

    def log(summary: dict[str, Any]) -> None:
        nonlocal next_line
        if summary["state"] != "running":
            console.print(overview(summary))
        elif time.monotonic() >= next_line:
            console.print(headline(summary))
            next_line = time.monotonic() + max(LOG_INTERVAL, summary["elapsed_seconds"] / 20)

    # They go last, below the progress, where they will be read.
    concerns: list[str] = []
    if console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            yield Watcher(
                console.print, lambda now: live.update(overview(now), refresh=True), concerns.append
            )
    else:
        yield Watcher(console.print, log, concerns.append)
    for line in concerns:
        console.print(f"Warning: {line}", style="bold")
