"""Episode bookkeeping that every environment shares."""

import hashlib
from typing import Self, TypeVar

import gymnasium

from agentgym.errors import unknown

Episode = TypeVar("Episode")


class Shared:
    """What the copies of an environment have in common: a deep copy of it is the same object."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def started(episode: Episode | None) -> Episode:
    """`episode`, or ResetNeeded if there is none yet."""
    if episode is None:
        raise gymnasium.error.ResetNeeded("No episode has started. Call reset() first.")
    return episode


def state_key(*seen: str) -> str:
    """A short hash of the texts that the agent sees: equal texts give equal keys."""
    return hashlib.blake2b("\0".join(seen).encode(errors="surrogatepass"), digest_size=8).hexdigest()


def checked_render_mode(mode: str | None, offered: str) -> str | None:
    if mode not in (None, offered):
        raise unknown("render_mode", mode, [offered])
    return mode
