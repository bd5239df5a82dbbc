"""Joining a Ray cluster, and what a worker or a learner rank asks of it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from agentgym.errors import InputError, require
from trainers.config.settings import ClusterSettings, HardwareSettings

ray = require("ray", "ray")


@contextmanager
def joined_cluster(cluster: ClusterSettings, hardware: HardwareSettings) -> Iterator[None]:
    """Connect to Ray unless already connected. Disconnecting ends the actors started in the block."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            try:
                ray.init(cluster.address, logging_level="ERROR")
            except (ConnectionError, ValueError) as error:
                raise InputError(
                    f"No Ray cluster answers at cluster.address = {cluster.address!r}. "
                    "Start one with `ray start --head`."
                ) from error
            stack.callback(ray.shutdown)
        actors, options = cluster.rollout_workers + cluster.learner_ranks, place(hardware)
        for resource, option in (("CPU", "num_cpus"), ("GPU", "num_gpus")):
            needed, present = actors * options[option], ray.cluster_resources().get(resource, 0)
            if needed > present:
                raise InputError(
                    f"{actors} rollout workers and learner ranks need {needed} {resource}s, "
                    f"and the Ray cluster has {present:g}."
                )
        yield


def place(hardware: HardwareSettings) -> dict[str, Any]:
    """Ray's options for an actor of this run: a CPU for each thread, and one GPU if the run uses any."""
    on_gpus = hardware.device != "cpu" and "GPU" in ray.cluster_resources()
    return {"num_cpus": hardware.threads or 1, "num_gpus": int(on_gpus)}


def result_of(reference: Any) -> Any:
    """What a remote call returned, or else its own error, without Ray's wrapper."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
