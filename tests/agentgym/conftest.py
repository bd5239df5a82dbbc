"""Fixtures for tests that need an ALFWorld game file of their own."""

import json

import pytest

MUG_TASK = "pick_and_place_simple-Mug-None-Desk-308/trial_T20190908_125200_737896"


@pytest.fixture
def mug_game(alfworld_data):
    """The JSON object of a small real game, "put a mug in desk", to change at will."""
    return json.loads((alfworld_data / "valid_unseen" / MUG_TASK / "game.tw-pddl").read_text())


@pytest.fixture
def write_game(tmp_path):
    """Writes a JSON object, or bytes, as a training game under `tmp_path`, and returns the file."""

    def write(content, task_id="task/trial"):
        file = tmp_path / "json_2.1.1" / "train" / task_id / "game.tw-pddl"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return file

    return write


@pytest.fixture(scope="session")
def to_older_wording():
    """Undoes the changes that ALFWorld's release 2.1.2 made to each game file."""

    def convert(game):
        domain, grammar = game["pddl_domain"], game["grammar"]
        grammar = (
            grammar[: grammar.index("\naction help")]
            .replace("You arrive at {r.name}.", "You arrive at {lend.name}.")
            .replace("move {o} to {r}", "put {o} in/on {r}")
            .replace("You move the {o.name} to the {r.name}.", "You put the {o.name} in/on the {r.name}.")
        )
        return {**game, "pddl_domain": domain[: domain.index("(:action help")] + ")\n", "grammar": grammar}

    return convert
