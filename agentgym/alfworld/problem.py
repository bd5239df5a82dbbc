"""From a game file's PDDL problem to the room and the goal."""

import re
from collections import Counter, defaultdict
from functools import lru_cache

from agentgym.alfworld import pddl
from agentgym.errors import InputError
from agentgym.household.game import Category, Game, Goal, Item, Receptacle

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


def read_problem(text: str, task: str) -> Game:
    """The game that a PDDL problem describes. It has the newer wording, and names for its locations."""
    problem = pddl.parse(text, "problem")
    types = _declared_types(_section(problem, ":objects"))
    facts, mentioned = _read_facts(_section(problem, ":init"), types)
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
        goal=_read_goal(_section(problem, ":goal"), types),
        receptacles=tuple(map(receptacle, receptacles)),
        items=tuple(map(item, items)),
        can_contain=_shared(frozenset(pairs)),
        start=locations[only("atlocation", *agents)],
        location_names=tuple(names[id_] for id_ in locations),
    )


def _section(problem: pddl.Expression, keyword: str) -> pddl.Expression:
    found = pddl.sections(problem, keyword)
    if len(found) != 1:
        raise InputError(f"its problem has {len(found)} {keyword} sections, not one")
    return found[0]


def _declared_types(declarations: pddl.Expression) -> dict[str, str]:
    groups = re.findall(r"(.+?) - (\S+)", " ".join(map(pddl.unparse, declarations)))
    return {id_: type_ for ids, type_ in groups for id_ in ids.split()}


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
        for slot in ("ITEM", "TARGET"):
            pattern = pattern.replace(slot, rf"(?P<{slot.lower()}>\w+)", 1).replace(
                slot, f"(?P={slot.lower()})"
            )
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
