"""The fast engine: ALFWorld's rules in plain Python."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from agentgym.household import feedback
from agentgym.household.catalogue import TREATMENTS
from agentgym.household.game import Game

_VERB_AT = {kind: verb for verb, treatment in TREATMENTS.items() for kind in treatment.stations}
_KNIVES = ("knife", "butterknife")


class Turn(NamedTuple):
    text: str
    admissible: tuple[str, ...]
    won: bool


class Engine(Protocol):
    """A game in progress."""

    turn: Turn  # what the agent sees now

    def step(self, command: str) -> None:
        """Play a command that has no white space around it."""


class State:
    """What commands change. Each method is a rule: it makes its change, and returns the game's reply."""

    def __init__(self, game: Game) -> None:
        self.location = game.start
        self.held: int | None = None
        self.closed = {at for at, piece in enumerate(game.receptacles) if piece.openable and not piece.opened}
        self.contents = [frozenset[int]()] * len(game.receptacles)
        for index, item in enumerate(game.items):
            for place in item.inside:
                self.contents[place] |= {index}
        self.traits = [item.traits for item in game.items]
        # Kept apart from `contents` because the two can disagree, and `slice` and `look` read this one.
        self.locations = [frozenset(item.locations) for item in game.items]
        self.taken: set[tuple[int, int]] = set()  # (item, receptacle that it left and has not returned to)

    def go(self, game: Game, place: int) -> str:
        self.location = game.receptacles[place].location
        name = game.location_names[self.location] if game.location_names else game.receptacles[place].name
        return f"You arrive at {name}. {self.view(game, place)}"

    def open(self, game: Game, place: int) -> str:
        self.closed.remove(place)
        return f"You open the {game.receptacles[place].name}. {self.view(game, place)}"

    def close(self, game: Game, place: int) -> str:
        self.closed.add(place)
        return f"You close the {game.receptacles[place].name}."

    def take(self, game: Game, item: int, place: int) -> str:
        self.held = item
        self.contents[place] -= {item}
        self.locations[item] -= {self.location}
        self.taken.add((item, place))
        return f"You pick up the {game.items[item].name} from the {game.receptacles[place].name}."

    def put(self, game: Game, item: int, place: int) -> str:
        self.held = None
        self.contents[place] |= {item}
        self.locations[item] |= {self.location}
        self.taken.discard((item, place))
        return feedback.PUT_FEEDBACK[game.wording].format(game.items[item].name, game.receptacles[place].name)

    def treat(self, game: Game, item: int, place: int) -> str:
        station = game.receptacles[place]
        verb = _VERB_AT[station.kind]
        self.traits[item] = self.traits[item] - {TREATMENTS[verb].removes} | {TREATMENTS[verb].gives}
        return f"You {verb} the {game.items[item].name} using the {station.name}."

    def use(self, game: Game, item: int) -> str:
        # ALFWorld remembers that a lamp was ever switched, so a second use does not turn it off.
        self.traits[item] |= {"toggled"}
        return f"You turn on the {game.items[item].name}."

    def slice(self, game: Game, item: int, knife: int) -> str:
        self.traits[item] |= {"sliced"}
        return f"You sliced the {game.items[item].name} with the {game.items[knife].name}."

    def view(self, game: Game, place: int) -> str:
        receptacle = game.receptacles[place]
        if place in self.closed:
            return f"The {receptacle.name} is closed."
        contents = feedback.listing(game.items[item].name for item in sorted(self.contents[place]))
        if receptacle.openable:
            return f"The {receptacle.name} is open. In it, you see {contents}."
        return f"On the {receptacle.name}, you see {contents}."

    def examine(self, game: Game, item: int) -> str:
        contents = (game.items[inner].name for inner in game.items[item].contents)
        return feedback.describe_item(game.items[item].name, self.traits[item], contents)

    def inventory(self, game: Game) -> str:
        if self.held is None:
            return "You are not carrying anything."
        return f"You are carrying: a {game.items[self.held].name}."

    def help(self, game: Game) -> str:
        return feedback.HELP

    def look(self, game: Game) -> str:
        facing = [receptacle.name for receptacle in game.receptacles if receptacle.location == self.location]
        if not facing:
            return feedback.survey(())  # only the introduction lists the room
        # An item is named once for each receptacle here that it was taken from.
        beside = feedback.listing(
            game.items[item].name
            for item, place in sorted(self.taken)
            if game.receptacles[place].location == self.location and self.location in self.locations[item]
        )
        return f"You are facing the {feedback.join(facing)}. Next to it, you see {beside}."


# A rule of `State`, and the indices that it takes after the game.
Move = tuple[Callable[..., str], tuple[int, ...]]


class FastEngine:
    """Plays a `Game`."""

    def __init__(self, game: Game) -> None:
        self._game, self._state = game, State(game)
        self._journeys: dict[str, Move] = {}
        self._within_reach: dict[int, list[int]] = {}
        for place, receptacle in enumerate(game.receptacles):
            self._journeys[f"go to {receptacle.name}"] = (State.go, (place,))
            self._within_reach.setdefault(receptacle.location, []).append(place)
        self._targets = [
            place for place, piece in enumerate(game.receptacles) if piece.kind == game.goal.target
        ]
        if game.start in self._within_reach:
            view = self._state.look(game)
        else:
            view = feedback.survey(receptacle.name for receptacle in game.receptacles)
        self.turn: Turn
        self._begin_turn(feedback.INTRODUCTION.format(view=view, task=game.task))

    def step(self, command: str) -> None:
        if command in self._moves:
            rule, indices = self._moves[command]
            self._begin_turn(rule(self._state, self._game, *indices))
        else:
            self.turn = self.turn._replace(text=feedback.NOTHING_HAPPENS)

    def __deepcopy__(self, memo: dict[int, Any]) -> "FastEngine":
        """Only the state's own lists and sets are changed in place, so the copy shares all else."""
        twin = copy.copy(self)
        twin._state = copy.copy(self._state)
        twin._state.__dict__ = {name: copy.copy(value) for name, value in vars(self._state).items()}
        return twin

    def _begin_turn(self, text: str) -> None:
        here = self._within_reach.get(self._state.location, [])
        self._moves: dict[str, Move] = dict(self._journeys)
        self._moves.update(look=(State.look, ()), inventory=(State.inventory, ()))
        if self._game.has_help:
            self._moves["help"] = (State.help, ())
        for place in here:
            self._add_receptacle_moves(place)
        if self._state.held is not None:
            self._add_held_moves(self._state.held, here)
        self.turn = Turn(text, tuple(sorted(self._moves)), self._is_won(here))

    def _add_receptacle_moves(self, place: int) -> None:
        game, state, moves = self._game, self._state, self._moves
        name, closed = game.receptacles[place].name, place in state.closed
        del moves[f"go to {name}"]
        moves[f"examine {name}"] = (State.view, (place,))
        if closed:
            moves[f"open {name}"] = (State.open, (place,))
        elif game.receptacles[place].openable:
            moves[f"close {name}"] = (State.close, (place,))
        for item in state.contents[place]:
            if state.held is None and not closed and "pickupable" in state.traits[item]:
                moves[f"take {game.items[item].name} from {name}"] = (State.take, (item, place))
            if "toggleable" in state.traits[item]:
                moves[f"use {game.items[item].name}"] = (State.use, (item,))

    def _add_held_moves(self, held: int, here: list[int]) -> None:
        game, state, moves = self._game, self._state, self._moves
        item = game.items[held]
        moves[f"examine {item.name}"] = (State.examine, (held,))
        for place in here:
            receptacle = game.receptacles[place]
            if place not in state.closed and (receptacle.kind, item.kind) in game.can_contain:
                command = feedback.PUT_COMMAND[game.wording].format(item.name, receptacle.name)
                moves[command] = (State.put, (held, place))
            verb = _VERB_AT.get(receptacle.kind)
            if verb and TREATMENTS[verb].needs in item.traits:
                moves[f"{verb} {item.name} with {receptacle.name}"] = (State.treat, (held, place))
        if item.kind in _KNIVES:
            for index, other in enumerate(game.items):
                if "sliceable" in other.traits and state.location in state.locations[index]:
                    moves[f"slice {other.name} with {item.name}"] = (State.slice, (index, held))

    def _is_won(self, here: list[int]) -> bool:
        state, items, goal = self._state, self._game.items, self._game.goal
        if goal.category == "look":
            if state.held is None or items[state.held].kind != goal.item:
                return False
            return any(
                items[lamp].kind == goal.target and {"toggleable", "toggled"} <= state.traits[lamp]
                for place in here
                for lamp in state.contents[place]
            )
        treatment = TREATMENTS.get(goal.category)
        traits = {treatment.needs, treatment.gives} if treatment else set()
        for place in self._targets:
            missing = 2 if goal.category == "pick_two" else 1
            for item in state.contents[place]:
                missing -= items[item].kind == goal.item and traits <= state.traits[item]
            if missing <= 0:
                return True
        return False
