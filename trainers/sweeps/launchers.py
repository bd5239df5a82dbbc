"""Where a sweep's jobs run: in this process, in local ones, or on Ray."""

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

import torch

from agentgym.common.processes import usable_cores
from agentgym.common.writing import NoRoom, writing
from agentgym.errors import InputError
from trainers.common.errors import EXPECTED_ERRORS, Interrupted
from trainers.common.pickling import Pickled
from trainers.config.settings import ClusterSettings
from trainers.sweeps.jobs import Job
from trainers.sweeps.process import JobProcess


class Started(Protocol):
    """A job that has been launched."""

    def has_ended(self) -> bool: ...

    def stop(self) -> None:
        """Ask it to save and end."""

    def failure(self) -> str | None:
        """Wait for its end. Returns why it failed, or None."""


Launch = Callable[[Job, int], Started]  # takes a job and the number of a free slot


class RunHere:
    """Runs the whole job in this process, as it is made."""

    def __init__(self, job: Job, quiet: bool) -> None:
        self._failure = None
        try:
            job.run(quiet)
        except (Interrupted, NoRoom):
            raise
        except Exception as error:  # a bug in one method must not stop the others
            with writing(job.log):
                job.log.write_text(traceback.format_exc(), "utf-8", "backslashreplace")
            self._failure = str(error) if isinstance(error, EXPECTED_ERRORS) else repr(error)

    def has_ended(self) -> bool:
        return True

    def stop(self) -> None:
        pass

    def failure(self) -> str | None:
        return self._failure


def local_share(slot: int, slots: int) -> dict[str, str]:
    """The environment variables that give a slot its share of the cores, and one GPU."""
    if slots == 1:
        return {}
    share = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(usable_cores() // slots, 1))}
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if gpus := listed.split(",") if listed else list(map(str, range(torch.cuda.device_count()))):
        share["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
    return share


@contextmanager
def launcher(jobs: list[Job], slots: int, ray_address: str | None, quiet: bool) -> Iterator[Launch]:
    """Yield the function that starts a job: on Ray, in a process, or here if there are no `slots`."""
    if ray_address is not None and jobs:
        from trainers.distributed.ray_cluster import joined_cluster, place
        from trainers.sweeps.on_ray import RayJob, check_fits

        for job in jobs:
            if job.first.cluster.rollout_workers or job.first.cluster.learner_ranks:
                raise InputError(
                    f"Method {job.method} has Ray place its own workers. Use --jobs, and not --ray."
                )
        with joined_cluster(ClusterSettings(address=ray_address), jobs[0].first.hardware):
            for job in jobs:
                check_fits(job.method, place(job.first.hardware))
            yield lambda job, slot: RayJob(_pickled(job), job.log, place(job.first.hardware))
    elif slots:
        yield lambda job, slot: JobProcess(_pickled(job), job.log, local_share(slot, slots))
    else:
        yield lambda job, slot: RunHere(job, quiet)


def _pickled(job: Job) -> Pickled:
    return Pickled.of(job, job.first.env)
