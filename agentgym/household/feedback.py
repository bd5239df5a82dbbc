"""ALFWorld's language: the sentences that need more than a format string, and the forms of commands."""

import re
from collections.abc import Iterable, Sequence, Set

INTRODUCTION = "-= Welcome to TextWorld, ALFRED! =-\n\n{view}\n\nYour task is to: {task}"
NOTHING_HAPPENS = "Nothing happens."
PUT_COMMAND = {"move": "move {} to {}", "put": "put {} in/on {}"}
PUT_FEEDBACK = {"move": "You move the {} to the {}.", "put": "You put the {} in/on the {}."}
HELP = """\
Available commands:
  look:                             look around your current location
  inventory:                        check your current inventory
  go to (receptacle):               move to a receptacle
  open (receptacle):                open a receptacle
  close (receptacle):               close a receptacle
  take (object) from (receptacle):  take an object from a receptacle
  move (object) to (receptacle):  place an object in or on a receptacle
  examine (something):              examine a receptacle or an object
  use (object):                     use an object
  heat (object) with (receptacle):  heat an object using a receptacle
  clean (object) with (receptacle): clean an object using a receptacle
  cool (object) with (receptacle):  cool an object using a receptacle
  slice (object) with (object):     slice an object using a sharp object
"""

# The first row whose traits all hold is the one said. Only an item that is cool and no more is "cold".
_DESCRIPTIONS = (
    ({"clean", "hot", "sliced"}, "This is a hot and clean sliced {}."),
    ({"clean", "cool", "sliced"}, "This is a cool and clean sliced {}."),
    ({"clean", "sliced"}, "This is a clean sliced {}."),
    ({"hot", "sliced"}, "This is a hot sliced {}."),
    ({"cool", "sliced"}, "This is a cool sliced {}."),
    ({"clean", "hot"}, "This is a hot and clean {}."),
    ({"clean", "cool"}, "This is a cool and clean {}."),
    ({"hot"}, "This is a hot {}."),
    ({"clean"}, "This is a clean {}."),
    ({"cool"}, "This is a cold {}."),
    ({"toggleable", "toggled"}, "This {} is on."),
    ({"sliceable", "sliced"}, "This is a sliced {}."),
)
_EITHER_PUT = re.compile(r"move (\w+ \d+) to (\w+ \d+)|put (\w+ \d+) (?:in/on|in|on) (\w+ \d+)")
# The commands that name something. The others are admissible in every state, if the game has them.
_COMMAND_FORMS = (
    "(?:go to|open|close|examine|use) {}",
    "take {} from {}",
    "(?:clean|heat|cool|slice) {} with {}",
)
_WELL_FORMED = {
    wording: re.compile("|".join((*_COMMAND_FORMS, put)).replace("{}", "[a-z]+ [0-9]+"))
    for wording, put in PUT_COMMAND.items()
}


def survey(names: Iterable[str]) -> str:
    return f"You are in the middle of a room. Looking quickly around you, you see {listing(names)}."


def join(phrases: Sequence[str]) -> str:
    """A list in prose. The comma before "and" is there even in a list of two."""
    if len(phrases) < 2:
        return phrases[0] if phrases else "nothing"
    return f"{', '.join(phrases[:-1])}, and {phrases[-1]}"


def listing(names: Iterable[str]) -> str:
    return join([f"a {name}" for name in names])


def describe_item(name: str, traits: Set[str], contents: Iterable[str]) -> str:
    if "container" in traits:
        return f"This is a normal {name}. In it, you see {listing(contents)}."
    for needed, sentence in _DESCRIPTIONS:
        if needed <= traits:
            return sentence.format(name)
    return f"There's nothing special about {name}."


def translate_put(command: str, wording: str) -> str:
    """A put command of either wording in the given one. Any other command is unchanged."""
    match = _EITHER_PUT.fullmatch(command)
    return PUT_COMMAND[wording].format(*filter(None, match.groups())) if match else command


def is_well_formed(command: str, wording: str) -> bool:
    """Whether it is a verb of a game in this wording, with names such as "desk 1" in their places."""
    return _WELL_FORMED[wording].fullmatch(command) is not None
