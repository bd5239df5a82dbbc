"""What the terminal shows during training and evaluation."""

from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from trainers.common.terminal import one_line, visible

_LINES_PER_RUN = 50


def success_text(result: dict[str, Any]) -> str:
    """An evaluation's success rate in words, with its interval and its number of episodes."""
    low, high = result["ci95"]
    errors = f"; {result['errors']} more ended in errors and have no score" if result["errors"] else ""
    text = f"{result['success_rate']:.1%} (95% interval {low:.1%} to {high:.1%}, n={result['n']}{errors})"
    if guess := result.get("commonest_letter"):
        text += f"; always answering {guess['letter']} scores {guess['success_rate']:.1%}"
    return text


def letter_text(guess: dict[str, Any] | None) -> str:
    """The score of always answering the commonest letter, for a table's cell."""
    return f"{guess['success_rate']:.1%} ({guess['letter']})" if guess else ""


def with_interval(result: dict[str, Any]) -> str:
    return "{:6.1%} ({:.1%} to {:.1%})".format(result["success_rate"], *result["ci95"])


def category_table(columns: dict[str, dict[str, Any]]) -> Table:
    """Success by task type, with a column for each evaluation."""
    evaluations = list(columns.values())
    table = Table("task type", "n", *(f"{name} (95% interval)" for name in columns))
    categories = list(evaluations[-1]["by_category"])
    if categories in (["all"], [""]):  # its row would repeat the last
        categories = []
    for category in (*categories, None):
        results = [whole if category is None else whole["by_category"].get(category) for whole in evaluations]
        cells = [with_interval(result) if result else "" for result in results]
        if category is None:
            table.add_section()
        table.add_row("all" if category is None else one_line(category), str(results[-1]["n"]), *cells)
    return table


class Display:
    """Live bars in a terminal. In a log or a notebook, a line now and then."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(
            markup=False,
            highlight=False,
            emoji=False,
            soft_wrap=True,
            quiet=quiet,
            force_jupyter=False,  # there each line would be an output of its own, in HTML
            force_terminal=False if Console().is_jupyter else None,
        )
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=300,
            disable=not self.console.is_terminal,
        )
        self._updates = self._bars.add_task("updates", visible=False, note="")
        self._episodes = self._bars.add_task("episodes", visible=False, note="")
        self._bars.start()

    def say(self, text: str) -> None:
        self.console.print(visible(text))

    def episodes(self, activity: str, done: int, total: int) -> None:
        if done < self._bars.tasks[self._episodes].completed:
            self._bars.reset(self._episodes, note="")
        self._bars.update(
            self._episodes, description=one_line(activity), completed=done, total=total, visible=True
        )

    def update(self, update: int, updates: int, metrics: dict[str, float]) -> None:
        note = "loss {loss:.4f}  {seconds:.1f} s".format(**metrics)
        if not metrics.get("demonstrated"):  # a demonstrator's success says nothing about the model
            note = f"success {metrics['success_rate']:.0%}  {note}"
        self._bars.update(self._updates, completed=update, total=updates, note=note, visible=True)
        if self._bars.disable and update % max(1, updates // _LINES_PER_RUN) == 0:
            self.say(f"update {update}/{updates}  {note}")

    def close(self) -> None:
        self._bars.stop()
