"""A short winning plan, from full knowledge of the game."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from agentgym.errors import EnvError
from agentgym.household.catalogue import TREATMENTS
from agentgym.household.feedback import PUT_COMMAND
from agentgym.household.game import Game, Item


class Plan(NamedTuple):
    commands: tuple[str, ...]
    source: int  # the receptacle that the first item comes from


class _Stop(NamedTuple):
    place: int
    command: str
    needs_open: bool = False


def plan(game: Game) -> Plan:
    """The shortest plan that fetches each item, treats it if need be, and delivers it."""
    wanted = [item for item in game.items if item.kind == game.goal.item]
    routes = _lamp_routes(game, wanted) if game.goal.category == "look" else _delivery_routes(game, wanted)
    plans = (Plan(_commands(game, route), route[0].place) for route in routes)
    best = min(plans, key=lambda candidate: len(candidate.commands), default=None)
    if best is None:
        raise EnvError(f"No plan wins the game {game.task!r}.")
    return best


def _commands(game: Game, route: list[_Stop]) -> tuple[str, ...]:
    commands, location, opened = [], game.start, set()
    for place, command, needs_open in route:
        receptacle = game.receptacles[place]
        if receptacle.location != location:
            commands.append(f"go to {receptacle.name}")
            location = receptacle.location
        if needs_open and receptacle.openable and not receptacle.opened and place not in opened:
            commands.append(f"open {receptacle.name}")
            opened.add(place)
        commands.append(command)
    return tuple(commands)


def _pickups(game: Game, item: Item) -> list[_Stop]:
    places = item.inside if "pickupable" in item.traits else ()
    return [_Stop(at, f"take {item.name} from {game.receptacles[at].name}", True) for at in places]


def _lamp_routes(game: Game, wanted: list[Item]) -> Iterator[list[_Stop]]:
    lamps = [item for item in game.items if item.kind == game.goal.target and "toggleable" in item.traits]
    for item, lamp in itertools.product(wanted, lamps):
        for pickup, place in itertools.product(_pickups(game, item), lamp.inside):
            yield [pickup, _Stop(place, f"use {lamp.name}")]


def _delivery_routes(game: Game, wanted: list[Item]) -> Iterator[list[_Stop]]:
    count = 2 if game.goal.category == "pick_two" else 1
    for target, receptacle in enumerate(game.receptacles):
        if receptacle.kind != game.goal.target:
            continue
        deliveries = [list(_deliveries(game, item, target)) for item in wanted]
        for chosen in itertools.permutations(deliveries, count):
            for legs in itertools.product(*chosen):
                # A game that is won from the start still takes one step to say so.
                yield [stop for leg in legs for stop in leg] or [_Stop(target, "look")]


def _deliveries(game: Game, item: Item, target: int) -> Iterator[list[_Stop]]:
    """Every way to have one item in the target, in the state that the goal asks for."""
    receptacle, verb = game.receptacles[target], game.goal.category
    treatment = TREATMENTS.get(verb)
    if treatment and treatment.needs not in item.traits:
        return
    detours: list[list[_Stop]] = [[]]
    if treatment and treatment.gives not in item.traits:
        detours = [
            [_Stop(place, f"{verb} {item.name} with {station.name}")]
            for place, station in enumerate(game.receptacles)
            if station.kind in treatment.stations
        ]
    elif target in item.inside:
        yield []
        return
    put = _Stop(target, PUT_COMMAND[game.wording].format(item.name, receptacle.name), True)
    for pickup, detour in itertools.product(_pickups(game, item), detours):
        if target in item.inside and target != pickup.place:
            # An item that starts in two receptacles stays in the target while it is carried and treated.
            yield [pickup, *detour]
        elif (receptacle.kind, item.kind) in game.can_contain:
            yield [pickup, *detour, put]
