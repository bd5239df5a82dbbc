"""Which tasks are played. Every choice follows from the seed, so a resumed run needs no saved state."""

import random
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

import gymnasium as gym

from agentgym.errors import InputError
from trainers.data.records import Task
from trainers.rollout.environments import env_attribute
from trainers.rollout.mix import Mix, turns

T = TypeVar("T")


def training_tasks(env: gym.Env[Any, Any], seed: int, start: int, count: int) -> list[Task]:
    """Tasks `start` to `start + count` of a run: fresh ones if they are endless, else shuffled epochs."""
    if isinstance(env, Mix):
        return [
            task
            for name, drawn in islice(turns(env.weights), start, start + count)
            for task in _of_member(name, training_tasks(env.chats[name], seed, drawn, 1))
        ]
    numbers = range(start, start + count)
    seeds = [random.Random(f"task/{seed}/{number}").getrandbits(48) for number in numbers]
    if env.metadata.get("endless"):
        return [Task(env.reset(seed=task_seed)[1]["task_id"], task_seed) for task_seed in seeds]
    return list(map(Task, in_epochs(_task_ids(env), seed, numbers), seeds))


def in_epochs(ids: list[T], seed: int, numbers: range) -> list[T]:
    """The items at `numbers` of an endless sequence that repeats `ids`, reshuffled in each epoch."""
    places = (divmod(number, len(ids)) for number in numbers)
    return [ids[_epoch_order(seed, epoch, len(ids))[index]] for epoch, index in places]


def evaluation_tasks(env: gym.Env[Any, Any], seed: int, limit: int | None, repeats: int = 1) -> list[Task]:
    """Each listed task `repeats` times. Under a limit, the same ones for every model and seed."""
    if isinstance(env, Mix):  # the limit is for each member
        by_member = ((name, evaluation_tasks(chat, seed, limit, repeats)) for name, chat in env.chats.items())
        return [task for name, tasks in by_member for task in _of_member(name, tasks)]
    ids = _task_ids(env)
    if limit is not None and limit < len(ids):
        # Files are often sorted by type, so their first rows would be a biased sample.
        spread = [ids[index * len(ids) // limit] for index in range(limit)]
        ids = ids[:limit] if env.metadata.get("endless") else spread
    return [Task(task_id, seed + repeat) for task_id in ids for repeat in range(repeats)]


def _of_member(name: str, tasks: list[Task]) -> list[Task]:
    return [Task(f"{name}/{task.task_id}", task.seed) for task in tasks]


def _task_ids(env: gym.Env[Any, Any]) -> list[str]:
    ids = list(env_attribute(env, "task_ids", "Choosing tasks"))
    if not ids:
        raise InputError("The environment lists no tasks.")
    return ids


@lru_cache(maxsize=32)
def _epoch_order(seed: int, epoch: int, count: int) -> list[int]:
    return random.Random(f"epoch/{seed}/{epoch}").sample(range(count), count)
