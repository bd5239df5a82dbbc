"""Running every method on every seed."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from agentgym.common.locks import LOCK_FILE, locked
from agentgym.errors import InputError
from trainers.common.errors import Interrupted, TrainingStopped
from trainers.common.signals import Poll, deferred_signals, no_poll
from trainers.common.terminal import visible
from trainers.storage.run_folder import check_free
from trainers.storage.sweep_folder import SweepFolder
from trainers.sweeps.jobs import Job
from trainers.sweeps.launchers import Launch, Started, launcher
from trainers.sweeps.plan import read_plan
from trainers.sweeps.process import NO_ROOM

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class SweepResult:
    """The runs, by name: all of them, those that were due, and why any failed."""

    folders: dict[str, Path]
    due: list[str]
    failed: dict[str, str]


def sweep(
    file: str | Path,
    out: str | Path,
    jobs: int | None = None,
    ray: str | None = None,
    resume: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
) -> SweepResult:
    """Train and evaluate what `file` lists, in the folder `out`. A run that fails does not stop the others.

    `jobs` run at once, each in a process of its own: by default one, or on the cluster at the address
    `ray`, all that fit. With 0, they run in this process. A `dry_run` makes the checks and writes nothing.
    """
    if jobs is not None and jobs < (ray is not None):
        raise InputError(f"--jobs cannot be {jobs}{' on Ray' if ray is not None else ''}.")
    folder = SweepFolder(Path(out).expanduser().absolute())
    plan = read_plan(Path(file).expanduser(), folder)
    check_free(folder.index, "sweep", resume)
    for job in plan.jobs:
        job.check_unchanged()
    plan.check_inputs()
    due = [job for job in plan.jobs if not job.is_done()]
    result = SweepResult({job.name: job.folder for job in plan.jobs}, [job.name for job in due], {})
    slots = min(len(due), jobs if jobs is not None else 1 if ray is None else len(due))

    def say(text: str) -> None:
        if not quiet:
            print(visible(text), flush=True)

    say(f"Runs to do: {len(due)} of {len(plan.jobs)}")
    if dry_run:
        for name in result.due:
            say(f"  {name}")
        return result
    with ExitStack() as stack:
        launch = stack.enter_context(launcher(due, slots, ray, quiet))
        stack.enter_context(locked(folder.path / LOCK_FILE, f"running the sweep in {folder.path}"))
        folder.write(plan.contents)
        # In this process, a run handles signals itself.
        poll = stack.enter_context(deferred_signals()) if slots else no_poll
        try:
            result.failed.update(_run_all(due, max(slots, 1), launch, poll, say))
        except Interrupted:
            say("The sweep has stopped. Add --resume to go on.")
            raise
    return result


def _run_all(
    jobs: list[Job], slots: int, launch: Launch, poll: Poll, say: Callable[[str], None]
) -> dict[str, str]:
    waiting, failed = deque(jobs), {}
    running: dict[int, tuple[Job, Started]] = {}
    try:
        while waiting or running:
            poll()
            for slot in range(slots):
                if waiting and slot not in running:
                    job = waiting.popleft()
                    job.folder.parent.mkdir(exist_ok=True)
                    say(f"Starting {job.name}")
                    running[slot] = job, launch(job, slot)
            ended = [slot for slot, (_, started) in running.items() if started.has_ended()]
            for job, started in map(running.pop, ended):
                count = f"{len(jobs) - len(waiting) - len(running)} of {len(jobs)}"
                if (cause := started.failure()) is None:
                    say(f"Finished {job.name} ({count})")
                elif cause == NO_ROOM:  # the others would only fail in turn
                    raise TrainingStopped(
                        f"There is no room to write in {job.folder}. Make room, then add --resume."
                    )
                else:
                    failed[job.name] = cause
                    say(f"Failed: {job.name} ({count}). {cause} Its log is {job.log}")
            if not ended:
                time.sleep(_POLL_SECONDS)
    finally:
        for _, started in running.values():
            started.stop()
        for _, started in running.values():
            started.failure()
    return failed
