"""The progress bars of index building."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


def count_progress(visible: bool) -> Progress:
    """Bars on standard error that count passages or shards."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        disable=not visible,
        speed_estimate_period=600,  # a shard can take minutes
    )
