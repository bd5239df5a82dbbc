"""The episodes that a run's folder or an evaluation file holds, with what is needed to play them again."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from agentgym.errors import InputError
from trainers.config.stored_settings import read_run_settings
from trainers.data.records import Task
from trainers.data.trajectory_files import read_groups
from trainers.rollout.environments import with_split
from trainers.storage.evaluation_files import read_evaluation
from trainers.storage.run_folder import RunFolder
from trainers.storage.stored_runs import StoredRun, StoredUpdate


@dataclass(frozen=True)
class StoredEpisode:
    task: Task
    success: bool | None  # None after an error
    replies: list[str]
    observations: list[str] = field(default_factory=list)  # before each reply, where they were stored
    mistakes: frozenset[int] = frozenset()  # the replies that were put in as noise
    update: int = 0


@dataclass(frozen=True)
class EpisodeSource:
    path: Path
    env: str
    env_args: dict[str, Any]
    chat: dict[str, Any]
    data_hash: str | None
    episodes: Iterator[StoredEpisode]


def open_sources(path: Path, last: int | None) -> list[EpisodeSource]:
    """One source, or one for each stage of a run. `last` keeps only so many of a run's stored updates."""
    if not path.is_dir():
        return [_evaluation(path)]
    if not RunFolder(path).config.is_file():
        raise InputError(f"{path} is not a run's folder: it has no config.toml.")
    if not (updates := StoredRun(path).stored_updates()):
        raise InputError(f"The run in {path} has stored no trajectories. See save.trajectories_every.")
    by_stage = groupby(updates[-last:] if last else updates, lambda update: update.stage.folder)
    return [_stage(folder, list(stage_updates)) for folder, stage_updates in by_stage]


def _evaluation(path: Path) -> EpisodeSource:
    stored, episodes = read_evaluation(path), []
    try:
        for episode in stored["episodes"]:
            task = Task(str(episode["task_id"]), int(episode["seed"]))
            episodes.append(StoredEpisode(task, episode["success"], [*map(str, episode["replies"])]))
        settings = str(stored["env"]), dict(stored["env_args"]), dict(stored["chat"])
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} lacks what is needed to play its episodes again: {error!r}") from error
    return EpisodeSource(path, *settings, stored.get("data_hash"), iter(episodes))


def _stage(folder: RunFolder, updates: list[StoredUpdate]) -> EpisodeSource:
    config = read_run_settings(folder.config, required=("algorithm", "chat", "env", "env_args"))
    if chats := config["algorithm"].get("chats"):
        raise InputError(f"The run in {folder.path} played no episodes. It learnt from {chats}.")
    arguments = with_split(config["env"], config["env_args"], "train")
    return EpisodeSource(folder.path, config["env"], arguments, config["chat"], None, _rollouts(updates))


def _rollouts(updates: list[StoredUpdate]) -> Iterator[StoredEpisode]:
    for update in updates:
        for rollout in (rollout for group in read_groups(update.path) for rollout in group.trajectories):
            yield StoredEpisode(
                rollout.task,
                None if rollout.error else rollout.success,
                [step.reply for step in rollout.steps],
                [step.observation for step in rollout.steps],
                frozenset(at for at, step in enumerate(rollout.steps) if step.author == "noise"),
                update.own_number,
            )
