"""Gymnasium wrappers for language agents: chat prompts, penalties, recording and an adapter."""

from wrappers.adapter import TextAdapter
from wrappers.chat import Chat
from wrappers.episodes import Episode, EpisodeStep, read_episodes
from wrappers.messages import Message
from wrappers.penalty import InvalidActionPenalty, RevisitPenalty
from wrappers.record import Record
from wrappers.templates import Template, load_template

__all__ = [
    "Chat",
    "Episode",
    "EpisodeStep",
    "InvalidActionPenalty",
    "Message",
    "Record",
    "RevisitPenalty",
    "Template",
    "TextAdapter",
    "load_template",
    "read_episodes",
]
