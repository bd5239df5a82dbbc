"""Gymnasium wrappers for language agents: chat prompts, penalties, recording and an adapter."""

from typing import TYPE_CHECKING

from agentgym.common.clashes import claim, refuse_missing
from wrappers.adapter import TextAdapter
from wrappers.blank import BlankImages
from wrappers.chat import Chat
from wrappers.episodes import Episode, EpisodeStep, read_episodes
from wrappers.messages import Message
from wrappers.penalty import InvalidActionPenalty, RevisitPenalty
from wrappers.pixels import Pixels
from wrappers.record import Record
from wrappers.streak import InvalidStreakLimit
from wrappers.templates import Template, load_template
from wrappers.video import Video

__all__ = [
    "BlankImages",
    "Chat",
    "Episode",
    "EpisodeStep",
    "InvalidActionPenalty",
    "InvalidStreakLimit",
    "Message",
    "Pixels",
    "Record",
    "RevisitPenalty",
    "Template",
    "TextAdapter",
    "Video",
    "load_template",
    "read_episodes",
]

claim("wrappers")

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> None:
        refuse_missing("wrappers", name)
        raise AttributeError(f"module 'wrappers' has no attribute {name!r}")
