"""The progress bars of downloads and of index building, on standard error."""

from rich import progress
from rich.console import Console


def byte_progress(visible: bool) -> progress.Progress:
    return _bars(progress.DownloadColumn(), visible, speed_seconds=30)


def count_progress(visible: bool) -> progress.Progress:
    """Bars that count passages or shards. Speed is averaged over minutes, which a shard can take."""
    return _bars(progress.MofNCompleteColumn(), visible, speed_seconds=600)


def _bars(amount: progress.ProgressColumn, visible: bool, speed_seconds: float) -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        amount,
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        disable=not visible,
        speed_estimate_period=speed_seconds,
    )
