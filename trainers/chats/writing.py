"""Exporting episodes as conversations. Each is played again, as a run stores tokens and not messages."""

import gzip
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from agentgym.common.files import atomic_file
from agentgym.errors import InputError
from trainers.chats.layout import CHAT_FORMAT, to_columns
from trainers.config.settings import ChatSettings, validate
from trainers.config.stored_settings import read_run_settings
from trainers.data.records import Task
from trainers.data.trajectory_files import read_groups
from trainers.rollout.collector import make_chat
from trainers.rollout.environments import data_hash, with_split
from trainers.storage.evaluation_files import read_evaluation
from trainers.storage.run_folder import RunFolder
from trainers.storage.stored_runs import StoredRun, StoredUpdate
from wrappers import Chat
from wrappers.messages import Message
from wrappers.tool_messages import in_words, since_last_reply

_WENT_OTHERWISE = "went otherwise when played again"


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


@dataclass(frozen=True)
class ExportResult:
    episodes: int
    lines: int
    left_out: dict[str, int]  # episodes, by cause


def export_chats(
    *sources: str | Path,
    out: str | Path,
    failures: bool = False,
    last: int | None = None,
    env_args: dict[str, Any] | None = None,
    chat: dict[str, Any] | None = None,
) -> ExportResult:
    """Write the successful episodes of runs and evaluations as chat JSON Lines, for supervised training.

    Args:
        *sources: Run folders or evaluation files.
        out: The file to write, which is gzipped if its name ends in .gz.
        failures: Write the failed episodes too.
        last: Use only the last so many stored updates of each run.
        env_args: Arguments that override the stored environment's, such as `data` after it has moved.
        chat: Settings that override the stored ones, such as `template`, to write other prompts.

    Returns:
        The numbers of `episodes` and `lines` written, and of episodes `left_out`, by cause.
    """
    if last is not None and last < 1:
        raise InputError(f"--last is a number of updates, from 1, not {last}.")
    opened = [source for path in sources for source in open_sources(Path(path).expanduser(), last)]
    out = Path(out).expanduser()
    opener: Callable[..., Any] = gzip.open if out.suffix == ".gz" else open
    seen: set[bytes] = set()
    left_out: Counter[str] = Counter()
    episodes = lines = 0
    with atomic_file(out) as partial, opener(partial, "wb") as file:
        for source in opened:
            settings = validate(ChatSettings, {**source.chat, **(chat or {})}, "chat.")
            with closing(make_chat(source.env, {**source.env_args, **(env_args or {})}, settings)) as env:
                if source.data_hash and source.data_hash != data_hash(env):
                    raise InputError(
                        f"The data has changed since {source.path} was made. --env-arg names its place."
                    )
                for episode in source.episodes:
                    outcome = _unwanted(source, episode, failures, seen) or _replay(source, episode, env)
                    if isinstance(outcome, str):
                        left_out[outcome] += 1
                    else:
                        file.writelines(outcome)
                        episodes, lines = episodes + 1, lines + len(outcome)
        if not lines:
            causes = ", ".join(f"{count} {cause}" for cause, count in left_out.items()) or "none"
            raise InputError(f"There is no episode to export. Left out: {causes}.")
    return ExportResult(episodes, lines, dict(left_out))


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


def _unwanted(source: EpisodeSource, episode: StoredEpisode, failures: bool, seen: set[bytes]) -> str | None:
    """Why the episode is left out unplayed, if it is. `seen` gathers the hashes of the others."""
    if episode.success is None:
        return "ended in an error"
    if not (episode.success or failures):
        return "failed"
    identity = (source.env, source.env_args, episode.task.task_id, episode.task.seed, episode.replies)
    if (key := hashlib.sha256(ascii(identity).encode()).digest()) in seen:
        return "repeated another"
    seen.add(key)
    return None


def _replay(source: EpisodeSource, episode: StoredEpisode, env: Chat) -> list[bytes] | str:
    """Play the replies again, and return the episode's lines, or why it is left out.

    With full history an episode is one conversation. Otherwise each valid step is one.
    """
    messages, info = env.reset(seed=episode.task.seed, options={"task_id": episode.task.task_id})
    about = {
        "env": source.env,
        "task_id": episode.task.task_id,
        "seed": episode.task.seed,
        "category": str(info.get("category", "")),
        "success": episode.success,
        "update": episode.update,
        "format": CHAT_FORMAT,
    }
    turns: list[list[Message]] = []
    ended = False
    for at, reply in enumerate(episode.replies):
        if ended or (episode.observations and env.observation["text"] != episode.observations[at]):
            return _WENT_OTHERWISE
        prompt = in_words(since_last_reply(messages) if env.append_only and turns else messages)
        messages, _, terminated, truncated, info = env.step(reply)
        weight, ended = int(info["valid"] and at not in episode.mistakes), terminated or truncated
        turns.append([*prompt, {"role": "assistant", "content": reply, "weight": weight}])
    if bool(info.get("success")) != episode.success:
        return _WENT_OTHERWISE
    if not (learnt := [turn for turn in turns if turn[-1]["weight"]]):
        return "had no valid reply"
    conversations = [list(chain(*turns))] if env.append_only else learnt
    lines = (json.dumps(to_columns(messages) | about, ensure_ascii=False) for messages in conversations)
    return [line.encode(errors="replace") + b"\n" for line in lines]
