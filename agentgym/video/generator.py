"""Questions on generated clips, at three levels."""

import itertools
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentgym.questions.records import Question
from agentgym.video.scenes import COLOURS, PLACES, SECONDS, SOUND_SECONDS, VOICES, Scene, SoundEvent, Thing

_SLOTS = 7  # a clip has room for this many sounds
_RUN = 6  # questions on number and order have this many, so the sound alone gives no answer
_TURNS = {"first": 0, "second": 1, "third": 2, "last": -1}
_OPTIONS = {"colour": tuple(COLOURS), "shape": tuple(VOICES), "way": ("up", "down"), "place": PLACES}

LEVELS = ("seen", "both", "where")
_MIX = (*LEVELS, "both", "both", "both")  # that level has the hardest questions
RULES = "A ball beeps, a ring hums, a bar chirps and a pole hisses."
KEYWORDS = (*COLOURS, *VOICES, *VOICES.values(), *PLACES, "up", "down", *_TURNS)
HINTS = {
    "seen": "Find the object, then look at it closely.",
    "both": "Match each sound to its shape, and each shape to its colour.",
    "where": "Match the sound to its shape, then find that shape.",
}


class _Subject(NamedTuple):
    thing: Thing  # what the question is about
    sounding: list[Thing]  # the maker of each sound, in order
    turn: str = ""


class _Kind(NamedTuple):
    draw: Callable[[random.Random, Sequence[Thing]], _Subject]
    text: str  # this and `solution` are templates for the facts that `generate` lists
    asks: str  # the fact that is the answer
    solution: str


def level_of(number: int) -> str:
    return _MIX[number % len(_MIX)]


def task_numbers(levels: Sequence[str], how_many: int) -> list[int]:
    """The numbers of a split's first generated tasks at these levels."""
    numbers = (number for number in itertools.count() if level_of(number) in levels)
    return list(itertools.islice(numbers, how_many))


def generate(split: str, number: int) -> tuple[Question, Scene]:
    level, rng = level_of(number), random.Random(f"video/{split}/{number}")
    things = _things(rng, rng.randint(1 if level == "seen" else 2, len(PLACES)))
    name, kind = rng.choice(list(_KINDS[level].items()))
    thing, sounding, turn = kind.draw(rng, things)
    way = "down" if thing.heights[0] < thing.heights[1] else "up"
    facts = {**vars(thing), "way": way, "turn": turn, "times": str(sounding.count(thing))}
    text, solution = kind.text.format(**facts), kind.solution.format(**facts)
    answer, options = facts[kind.asks], _OPTIONS.get(kind.asks, ())
    gold = chr(ord("A") + options.index(answer)) if options else answer
    question = Question(f"{split}/{number}", text, (gold,), f"{level}/{name}", options, solution)
    return question, Scene(things, _sounds(rng, sounding))


def _things(rng: random.Random, count: int) -> tuple[Thing, ...]:
    shapes, colours, places = (rng.sample(list(pool), count) for pool in (VOICES, COLOURS, PLACES))

    def heights() -> tuple[float, float]:
        high, low = rng.uniform(0.15, 0.35), rng.uniform(0.65, 0.85)
        return (high, low) if rng.random() < 0.5 else (low, high)

    return tuple(Thing(*looks, heights()) for looks in zip(shapes, colours, places, strict=True))


def _sounds(rng: random.Random, sounding: Sequence[Thing]) -> tuple[SoundEvent, ...]:
    room = SECONDS / _SLOTS
    starts = [
        slot * room + rng.uniform(0, (room - SOUND_SECONDS) / 2)
        for slot in sorted(rng.sample(range(_SLOTS), len(sounding)))
    ]
    return tuple(
        SoundEvent(thing, start, rng.randint(90, 110) / 100, rng.uniform(0.3, 0.8))
        for thing, start in zip(sounding, starts, strict=True)
    )


def _any_thing(rng: random.Random, things: Sequence[Thing]) -> _Subject:
    thing = rng.choice(things)
    return _Subject(thing, rng.sample(things, rng.randint(min(2, len(things)), len(things))))


def _heard_alone(rng: random.Random, things: Sequence[Thing]) -> _Subject:
    thing = rng.choice(things)
    return _Subject(thing, [thing] * rng.randint(1, 3))


def _in_turn(rng: random.Random, things: Sequence[Thing]) -> _Subject:
    sounding = rng.sample([*things, *rng.choices(things, k=_RUN - len(things))], _RUN)
    turn = rng.choice(list(_TURNS))
    return _Subject(sounding[_TURNS[turn]], sounding, turn)


def _counted(rng: random.Random, things: Sequence[Thing]) -> _Subject:
    thing, *others = rng.sample(things, len(things))
    times = rng.randint(0, _RUN)
    return _Subject(thing, rng.sample([thing] * times + rng.choices(others, k=_RUN - times), _RUN))


_ITS_COLOUR, _ITS_PLACE = "The {shape} is {colour}.", "The {shape} is at the {place}."
_ITS_SHAPE, _ITS_WAY = "The {colour} one is a {shape}.", "The {colour} one goes {way}."
_ITS_TIMES = _ITS_SHAPE + " Its sounds: {times}."
_HEARD_COLOUR, _HEARD_PLACE = "I hear the {shape}. " + _ITS_COLOUR, "I hear the {shape}. " + _ITS_PLACE

_KINDS = {
    "seen": {
        "colour": _Kind(_any_thing, "What colour is the {shape}?", "colour", _ITS_COLOUR),
        "shape": _Kind(_any_thing, "What shape is the {colour} object?", "shape", _ITS_SHAPE),
        "motion": _Kind(_any_thing, "Which way does the {colour} object move?", "way", _ITS_WAY),
        "place": _Kind(_any_thing, "Where is the {shape}?", "place", _ITS_PLACE),
    },
    "both": {
        "which": _Kind(_heard_alone, "What colour is the object that sounded?", "colour", _HEARD_COLOUR),
        "order": _Kind(_in_turn, "What colour is the object that sounded {turn}?", "colour", _HEARD_COLOUR),
        "count": _Kind(_counted, "How many times did the {colour} object sound?", "times", _ITS_TIMES),
    },
    "where": {"source": _Kind(_heard_alone, "Where did the sound come from?", "place", _HEARD_PLACE)},
}
