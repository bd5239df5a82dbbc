"""Reads one `game.tw-pddl` file, whose PDDL problem gives the room and the goal."""

import json
import re
from collections import Counter, defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from agentgym.alfworld import pddl
from agentgym.alfworld.dialect import Dialect, recognise
from agentgym.common.files import file_status, read_text
from agentgym.errors import InputError
from agentgym.household.game import Category, Game, Goal, Item, Receptacle

PARTS = ("pddl_domain", "grammar", "pddl_problem")
CACHED_GAMES = 256
_LARGEST_FILE = 16 * 2**20

_ABILITIES = ("pickupable", "cleanable", "heatable", "coolable", "sliceable", "toggleable")
_TRAITS = {
    **{ability: ability for ability in _ABILITIES},
    "isreceptacleobject": "container",
    "isclean": "clean",
    "ishot": "hot",
    "iscool": "cool",
    "issliced": "sliced",
    "istoggled": "toggled",
}
# The types of each fact's arguments.
_SIGNATURES = {
    "atlocation": ("agent", "location"),
    "receptacleatlocation": ("receptacle", "location"),
    "objectatlocation": ("object", "location"),
    "receptacletype": ("receptacle", "rtype"),
    "objecttype": ("object", "otype"),
    "cancontain": ("rtype", "otype"),
    "inreceptacle": ("object", "receptacle"),
    "inreceptacleobject": ("object", "object"),
    "openable": ("receptacle",),
    "opened": ("receptacle",),
    **dict.fromkeys(_TRAITS, ("object",)),
    # No rule or sentence reads these.
    "wasinreceptacle": ("object", "receptacle"),
    "full": ("receptacle",),
    **dict.fromkeys(("ison", "moveable", "isreceptacleobjectfull"), ("object",)),
}

_TREATED = (
    "(and (exists (?r - receptacle) (exists (?o - object) (and ({} ?o) (objecttype ?o ITEM) "
    "(receptacletype ?r TARGET) ({} ?o) (inreceptacle ?o ?r)))))"
)
_GOAL_SHAPES: dict[Category, str] = {
    "pick": "(and (exists (?r - receptacle) (exists (?o - object) (and (inreceptacle ?o ?r) "
    "(objecttype ?o ITEM) (receptacletype ?r TARGET)))))",
    "look": "(and (exists (?ot - object ?r - receptacle ?a - agent ?l - location) (and "
    "(objecttype ?ot TARGET) (toggleable ?ot) (istoggled ?ot) (receptacleatlocation ?r ?l) "
    "(atlocation ?a ?l) (inreceptacle ?ot ?r))) "
    "(exists (?o - object ?a - agent) (and (objecttype ?o ITEM) (holds ?a ?o))))",
    "clean": _TREATED.format("cleanable", "isclean"),
    "heat": _TREATED.format("heatable", "ishot"),
    "cool": _TREATED.format("coolable", "iscool"),
    "pick_two": "(and (exists (?r - receptacle) (exists (?o1 - object) (and (objecttype ?o1 ITEM) "
    "(receptacletype ?r TARGET) (inreceptacle ?o1 ?r) (exists (?o2 - object) (and (not (= ?o1 ?o2)) "
    "(objecttype ?o2 ITEM) (receptacletype ?r TARGET) (inreceptacle ?o2 ?r)))))))",
}

# predicate -> first argument -> second arguments
Facts = dict[str, dict[str, set[str]]]


def load_game(path: Path) -> Game:
    """The game in a file. Recent games are cached until their file changes."""
    status = file_status(path)
    return _load_game(path, status.st_mtime_ns, status.st_size)


def read_document(path: Path) -> dict[str, Any]:
    """The JSON object in a game file, with each of `PARTS` present as text."""
    text = read_text(path, _LARGEST_FILE)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not an ALFWorld game: it is not valid JSON ({error}).") from error
    for part in PARTS:
        if not isinstance(document, dict) or not isinstance(document.get(part), str):
            raise InputError(f"{path} is not an ALFWorld game: it has no {part!r} text.")
        document[part] = document[part].replace("\r\n", "\n")
    return document


@lru_cache(maxsize=CACHED_GAMES)
def _load_game(path: Path, modified: int, size: int) -> Game:
    document = read_document(path)
    try:
        task, dialect = recognise(document["pddl_domain"], document["grammar"])
        game = read_problem(document["pddl_problem"], task, dialect)
        if not dialect.sinks_clean and any(receptacle.kind == "sink" for receptacle in game.receptacles):
            raise InputError("it has a receptacle of SinkType, in a domain where those do not clean")
    except InputError as error:
        raise InputError(f"{path} is not an ALFWorld game that can be played: {error}.") from error
    return game


def read_problem(text: str, task: str, dialect: Dialect) -> Game:
    """The game that a PDDL problem describes."""
    problem = pddl.parse(text, "problem")
    groups = re.findall(r"(.+?) - (\S+)", " ".join(map(pddl.unparse, pddl.section(problem, ":objects"))))
    types = {id_: type_ for declared, type_ in groups for id_ in declared.split()}
    facts, mentioned = _read_facts(pddl.section(problem, ":init"), types)
    # What is declared but in no fact takes no part, not even in the numbering.
    ids = sorted(mentioned)
    names = _player_names(ids)
    agents, locations, receptacles, items = (
        {id_: index for index, id_ in enumerate(id_ for id_ in ids if types[id_] == wanted)}
        for wanted in ("agent", "location", "receptacle", "object")
    )
    if len(agents) != 1:
        raise InputError(f"it has {len(agents)} agents, not one")

    def only(predicate: str, id_: str) -> str:
        values = facts[predicate].get(id_, ())
        if len(values) != 1:
            raise InputError(f"{id_} has {len(values)} {predicate} facts, not one")
        return next(iter(values))

    def indices(predicate: str, id_: str, among: dict[str, int]) -> tuple[int, ...]:
        return tuple(sorted(among[other] for other in facts[predicate].get(id_, ())))

    def receptacle(id_: str) -> Receptacle:
        kind, location = _kind(only("receptacletype", id_)), locations[only("receptacleatlocation", id_)]
        return Receptacle(names[id_], kind, location, id_ in facts["openable"], id_ in facts["opened"])

    def item(id_: str) -> Item:
        return Item(
            name=names[id_],
            kind=_kind(only("objecttype", id_)),
            inside=indices("inreceptacle", id_, receptacles),
            locations=indices("objectatlocation", id_, locations),
            traits=_shared(frozenset(trait for fact, trait in _TRAITS.items() if id_ in facts[fact])),
            contents=tuple(
                sorted(items[inner] for inner, outer in facts["inreceptacleobject"].items() if id_ in outer)
            ),
        )

    pairs = (
        (_kind(outer), _kind(inner)) for outer, inners in facts["cancontain"].items() for inner in inners
    )
    return Game(
        task=task,
        goal=_read_goal(pddl.section(problem, ":goal"), types),
        receptacles=tuple(map(receptacle, receptacles)),
        items=tuple(map(item, items)),
        can_contain=_shared(frozenset(pairs)),
        start=locations[only("atlocation", *agents)],
        wording=dialect.wording,
        location_names=tuple(names[id_] for id_ in locations if dialect.names_locations),
        has_help=dialect.has_help,
    )


def _read_facts(initial: pddl.Expression, types: dict[str, str]) -> tuple[Facts, set[str]]:
    facts: Facts = {predicate: defaultdict(set) for predicate in _SIGNATURES}
    mentioned: set[str] = set()
    for fact in initial:
        if fact[:1] == ("=",):  # distances and costs matter only to a planner
            continue
        if not fact or _SIGNATURES.get(fact[0]) != tuple(map(types.get, fact[1:])):
            raise InputError(f"its starting fact {pddl.unparse(fact)} is not one that ALFWorld games have")
        facts[fact[0]][fact[1]].update(fact[2:])
        mentioned.update(fact[1:])
    return facts, mentioned


def _player_names(sorted_ids: list[str]) -> dict[str, str]:
    """Each id's name as the agent sees it, such as "apple 2". The last id of a class is its number 1."""
    names, counts = {}, Counter[str]()
    for id_ in reversed(sorted_ids):
        stem, bar, _ = id_.partition("_bar_")
        if bar:
            stem += "basin" if "basin" in id_ else ""
            counts[stem] += 1
        names[id_] = f"{stem} {counts[stem] if bar else ''}"
    return names


def _read_goal(section: pddl.Expression, types: dict[str, str]) -> Goal:
    text = " ".join(map(pddl.unparse, section))
    for category, shape in _GOAL_SHAPES.items():
        pattern = re.escape(shape)
        for slot in ("item", "target"):  # its first use is a group, and the others must repeat that
            pattern = pattern.replace(slot.upper(), rf"(?P<{slot}>\w+)", 1)
            pattern = pattern.replace(slot.upper(), f"(?P={slot})")
        if match := re.fullmatch(pattern, text):
            for kind in match.groups():
                if kind not in types:
                    raise InputError(f"its goal names {kind}, which it does not declare")
            return Goal(category, _kind(match["item"]), _kind(match["target"]))
    raise InputError("its goal is none of ALFWorld's six kinds")


@lru_cache(maxsize=1024)
def _kind(type_id: str) -> str:
    return type_id.removesuffix("type")


@lru_cache(maxsize=256)
def _shared(values: frozenset) -> frozenset:
    """The cached set that equals `values`, so that games share one copy in memory."""
    return values
