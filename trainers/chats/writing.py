"""Exporting episodes as conversations. Each is played again, as a run stores tokens and not messages."""

import gzip
import hashlib
import json
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

from agentgym.common.files import atomic_file
from agentgym.errors import InputError
from trainers.chats.episodes import EpisodeSource, StoredEpisode, open_sources
from trainers.chats.layout import CHAT_FORMAT, to_columns
from trainers.config.settings import ChatSettings, validate
from trainers.rollout.collector import make_chat
from trainers.rollout.environments import data_hash
from wrappers import Chat
from wrappers.messages import Message
from wrappers.tool_messages import in_words, since_last_reply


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
    with atomic_file(out) as partial, opener(partial, "wb") as file:
        writer = _Writer(file, failures)
        for source in opened:
            settings = validate(ChatSettings, {**source.chat, **(chat or {})}, "chat.")
            with closing(make_chat(source.env, {**source.env_args, **(env_args or {})}, settings)) as env:
                writer.write(source, env)
        if not writer.lines:
            causes = ", ".join(f"{count} {cause}" for cause, count in writer.left_out.items()) or "none"
            raise InputError(f"There is no episode to export. Left out: {causes}.")
    return ExportResult(writer.episodes, writer.lines, dict(writer.left_out))


class _Writer:
    def __init__(self, file: IO[bytes], failures: bool) -> None:
        self._file, self._failures = file, failures
        self._seen: set[bytes] = set()
        self.episodes = self.lines = 0
        self.left_out: Counter[str] = Counter()

    def write(self, source: EpisodeSource, env: Chat) -> None:
        if source.data_hash and source.data_hash != data_hash(env):
            raise InputError(f"The data has changed since {source.path} was made. --env-arg names its place.")
        for episode in source.episodes:
            if cause := self._write_episode(source, env, episode):
                self.left_out[cause] += 1

    def _write_episode(self, source: EpisodeSource, env: Chat, episode: StoredEpisode) -> str | None:
        """Write the episode, or return why it is left out."""
        if episode.success is None:
            return "ended in an error"
        if not (episode.success or self._failures):
            return "failed"
        identity = (source.env, source.env_args, episode.task.task_id, episode.task.seed, episode.replies)
        if (key := hashlib.sha256(ascii(identity).encode()).digest()) in self._seen:
            return "repeated another"
        self._seen.add(key)
        if not (replayed := _replay(env, episode)):
            return "went otherwise when played again"
        category, conversations = replayed
        if not conversations:
            return "had no valid reply"
        about = {
            "env": source.env,
            "task_id": episode.task.task_id,
            "seed": episode.task.seed,
            "category": category,
            "success": episode.success,
            "update": episode.update,
            "format": CHAT_FORMAT,
        }
        for messages in conversations:
            line = json.dumps({**to_columns(messages), **about}, ensure_ascii=False)
            self._file.write(line.encode(errors="replace") + b"\n")
        self.episodes, self.lines = self.episodes + 1, self.lines + len(conversations)
        return None


def _replay(env: Chat, episode: StoredEpisode) -> tuple[str, list[list[Message]]] | None:
    """Play the replies again, and return the category and conversations, or None if it goes otherwise.

    With full history an episode is one conversation. Otherwise each valid step is one.
    """
    messages, info = env.reset(seed=episode.task.seed, options={"task_id": episode.task.task_id})
    category, ended = str(info.get("category", "")), False
    turns: list[list[Message]] = []
    for at, reply in enumerate(episode.replies):
        if ended or (episode.observations and env.observation["text"] != episode.observations[at]):
            return None
        prompt = in_words(since_last_reply(messages) if env.append_only and turns else messages)
        messages, _, terminated, truncated, info = env.step(reply)
        weight, ended = int(info["valid"] and at not in episode.mistakes), terminated or truncated
        turns.append([*prompt, {"role": "assistant", "content": reply, "weight": weight}])
    if bool(info.get("success")) != episode.success:
        return None
    learnt = [turn for turn in turns if turn[-1]["weight"]]
    return category, [list(chain(*turns))] if env.append_only and learnt else learnt
