"""AVATAR's replay buffer: rollouts in three tiers, by how hard their tasks have lately been."""

import json
import math
import random
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch

from trainers.data import stored_media
from trainers.data.records import Group, Media, Task, Trajectory
from trainers.data.trajectory_files import from_plain, to_plain

TIERS = {"hard": 0.40, "medium": 0.35, "easy": 0.25}  # shares of the tasks, and of the capacity

_MIXING_ORDER = ("hard", "easy", "medium")  # a mixed group takes one of each, the extremes first
_WINDOW = 20  # how many of a task's latest results count


@dataclass
class History:
    """A task's latest results without a hint."""

    rewards: list[float] = field(default_factory=list)
    successes: list[bool] = field(default_factory=list)
    visits: int = 0
    hard_visits: int = 0  # in a row, since the last hint

    @property
    def accuracy(self) -> float:
        return fmean(self.successes)


class _Entry(NamedTuple):
    task_id: str
    reward: float
    packed: bytes  # compressed: as objects, an append-only rollout repeats its history at every step
    media: dict[str, Media]  # by key. All the rollouts that were given an image or a clip refer to one copy


class ReplayBuffer:
    def __init__(self, capacity: int, by_accuracy: bool = False, media_bytes: float = math.inf) -> None:
        """Hold at most `capacity` rollouts and `media_bytes` of their images, video and sound.

        `by_accuracy` ranks tasks by success first, for rewards that a wrong answer can earn too.
        """
        self._by_accuracy = by_accuracy
        self.histories: dict[str, History] = {}
        self._capacity = capacity
        self._entries: list[_Entry] = []  # oldest first
        self._media: WeakValueDictionary[str, Media] = WeakValueDictionary()
        self._media_bytes = media_bytes

    def tiers(self) -> dict[str, str]:
        """Each task's tier, by the rank of its mean reward, or first of its accuracy. Ties go by id."""
        ranked = sorted(self.histories, key=lambda task_id: (self._ease(task_id), task_id))
        hard, medium = TIERS["hard"] * len(ranked), (1 - TIERS["easy"]) * len(ranked)
        return {
            task_id: "hard" if rank < hard else "medium" if rank < medium else "easy"
            for rank, task_id in enumerate(ranked)
        }

    def sizes(self) -> dict[str, int]:
        """How many rollouts each tier holds."""
        tiers = self.tiers()
        counts = Counter(tiers[entry.task_id] for entry in self._entries)
        return {tier: counts[tier] for tier in TIERS}

    def add(self, groups: Sequence[Group]) -> None:
        """Store an update's rollouts, rank the tasks again and evict the oldest of any full tier."""
        visited = {}
        for group in groups:
            task, rollouts = group.task, _usable(group)
            if not rollouts:
                continue
            history = self.histories.setdefault(task.task_id, History())
            history.visits += 1
            if task.hint:
                history.hard_visits = 0
            else:
                history.rewards += [rollout.reward for rollout in rollouts]
                history.successes += [rollout.success for rollout in rollouts]
                del history.rewards[:-_WINDOW], history.successes[:-_WINDOW]
                visited[task.task_id] = history
            self._entries += map(self._entry, rollouts)
        tiers = self.tiers()
        for task_id, history in visited.items():
            history.hard_visits = history.hard_visits + 1 if tiers[task_id] == "hard" else 0
        self._evict(tiers)

    def to_retry(self, visits_per_turn: int) -> list[str]:
        """Hard tasks in the order to retry them. Each gets several visits running, as a hint needs."""

        def priority(task_id: str) -> tuple[bool, int, int, tuple[float, float]]:
            history = self.histories[task_id]
            turns, visits = divmod(history.visits, visits_per_turn)
            return all(history.successes), turns, -visits, self._ease(task_id)

        return sorted((task_id for task_id, tier in self.tiers().items() if tier == "hard"), key=priority)

    def latest(self, task_id: str, count: int) -> list[Trajectory]:
        """A task's last `count` rollouts."""
        return list(map(_unpack, self._entries_of(task_id)[-count:]))

    def draw(
        self, fresh: Sequence[Group], size: int, rng: random.Random
    ) -> list[tuple[list[Trajectory], float]]:
        """As many stored groups as `fresh`, each with its task's mean reward, the fresh results included.

        Tasks that were just played again come first. The others are drawn by the tiers' shares.
        """
        stored = {entry.task_id for entry in self._entries}
        chosen = {group.task.task_id: None for group in fresh if group.task.task_id in stored}
        pools: dict[str, list[str]] = {tier: [] for tier in TIERS}
        for task_id, tier in self.tiers().items():
            if task_id not in chosen:
                pools[tier].append(task_id)
        while len(chosen) < len(fresh) and (left := [tier for tier in TIERS if pools[tier]]):
            pool = pools[rng.choices(left, [TIERS[tier] for tier in left])[0]]
            chosen[pool.pop(rng.randrange(len(pool)))] = None

        drawn = []
        for task_id in chosen:
            # The best is always among them: a Hard task's one success is what replay is for.
            *others, best = sorted(self._entries_of(task_id), key=lambda entry: entry.reward)
            entries = [best, *rng.sample(others, min(size - 1, len(others)))]
            played = [group for group in fresh if group.task.task_id == task_id and not group.task.hint]
            new = [rollout.reward for group in played for rollout in _usable(group)]
            baseline = fmean((self.histories[task_id].rewards + new)[-_WINDOW:])
            drawn.append((list(map(_unpack, entries)), baseline))
        return drawn

    def draw_mixed(self, fresh: Sequence[Group], size: int, rng: random.Random) -> list[list[Trajectory]]:
        """As many stored groups as `fresh`, each with rollouts of several tasks from across the tiers.

        A task that was just played again brings its best stored rollout. If the buffer has rollouts of
        unequal reward, so has every group.
        """
        tiers = self.tiers()
        groups = []
        for group in fresh if self._entries else ():
            pools = {
                tier: [entry for entry in self._entries if tiers[entry.task_id] == tier] for tier in TIERS
            }
            chosen = []
            if same_task := self._entries_of(group.task.task_id):
                chosen.append(max(reversed(same_task), key=lambda entry: entry.reward))
                pools[tiers[group.task.task_id]].remove(chosen[0])
            while len(chosen) < size and (left := [tier for tier in _MIXING_ORDER if pools[tier]]):
                present = {tiers[entry.task_id] for entry in chosen}
                absent = [tier for tier in left if tier not in present]
                pool = pools[absent[0] if absent else rng.choices(left, [TIERS[tier] for tier in left])[0]]
                chosen.append(pool.pop(rng.randrange(len(pool))))
            # Where few tasks are ever solved, even the Easy tier is mostly failures.
            unequal = [entry for entry in self._entries if not math.isclose(entry.reward, chosen[0].reward)]
            if unequal and all(math.isclose(entry.reward, chosen[0].reward) for entry in chosen):
                chosen[-1] = rng.choice(unequal)
            groups.append(list(map(_unpack, chosen)))
        return groups

    def state(self) -> dict[str, Any]:
        packed = bytearray(b"".join(entry.packed for entry in self._entries))
        held = {key: media for entry in self._entries for key, media in entry.media.items()}
        headers, content = stored_media.to_bytes(held.values())
        return {
            "histories": {task_id: asdict(history) for task_id, history in self.histories.items()},
            "entries": [[entry.task_id, entry.reward, len(entry.packed)] for entry in self._entries],
            "rollouts": torch.from_numpy(np.asarray(packed)),
            "media_keys": [list(entry.media) for entry in self._entries],
            "media_headers": headers,
            "media": torch.from_numpy(np.asarray(content)),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.histories = {task_id: History(**values) for task_id, values in state["histories"].items()}
        parts = state["rollouts"].split([length for *_, length in state["entries"]])
        held = state.get("media")
        records = [] if held is None else stored_media.from_bytes(state["media_headers"], held.numpy())
        self._media = WeakValueDictionary({media.key: media for media in records})
        keys = state.get("media_keys", [()] * len(parts))  # an older checkpoint's rollouts hold their images
        self._entries = [
            _Entry(task_id, reward, part.numpy().tobytes(), {key: self._media[key] for key in used})
            for (task_id, reward, _), part, used in zip(state["entries"], parts, keys, strict=True)
        ]

    def _entry(self, rollout: Trajectory) -> _Entry:
        used = stored_media.media_of([rollout])
        shared = {key: self._media.setdefault(key, media) for key, media in used.items()}
        packed = zlib.compress(json.dumps([vars(rollout.task), to_plain(rollout)]).encode(), 1)
        return _Entry(rollout.task.task_id, rollout.reward, packed, shared)

    def _entries_of(self, task_id: str) -> list[_Entry]:
        return [entry for entry in self._entries if entry.task_id == task_id]

    def _ease(self, task_id: str) -> tuple[float, float]:
        history = self.histories[task_id]
        return history.accuracy if self._by_accuracy else 0.0, fmean(history.rewards)

    def _evict(self, tiers: dict[str, str]) -> None:
        """Keep each tier's newest entries, within its share of the capacity and of the memory for media."""
        room = {tier: int(share * self._capacity) for tier, share in TIERS.items()}
        room["hard"] += self._capacity - sum(room.values())
        space = {tier: share * self._media_bytes for tier, share in TIERS.items()}
        kept, counted = [], set[str]()
        for entry in reversed(self._entries):
            tier = tiers[entry.task_id]
            room[tier] -= 1
            if room[tier] < 0 or space[tier] < 0:
                continue
            new = [media for key, media in entry.media.items() if key not in counted]
            space[tier] -= sum(map(stored_media.size_of, new))
            if space[tier] >= 0:
                kept.append(entry)
                counted.update(entry.media)
        self._entries = kept[::-1]
        present = {entry.task_id for entry in kept}
        for task_id in self.histories.keys() - present:
            del self.histories[task_id]


def _usable(group: Group) -> list[Trajectory]:
    return [rollout for rollout in group.completed if math.isfinite(rollout.reward)]


def _unpack(entry: _Entry) -> Trajectory:
    task, rollout = json.loads(zlib.decompress(entry.packed))
    return from_plain(Task(**task), rollout, entry.media)
