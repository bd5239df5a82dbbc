"""A program that plays games on the alfworld package. Requests and replies are lines of JSON.

It ends when its input does, so it cannot outlive the process that started it.
"""

import json
import os
import sys
from typing import Any


class Seat:
    """One game at a time. Seats are reused because each holds its own 34 MB copy of the planner."""

    def __init__(self) -> None:
        from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
        from textworld import EnvInfos
        from textworld.envs.pddl import PddlEnv

        self._env = AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))
        self._document: dict[str, str] | None = None

    def serve(self, request: dict[str, Any]) -> list[Any]:
        if "command" in request:
            state, _, _ = self._env.step(request["command"])
        else:
            if request["document"] != self._document:
                self._env.load(request["document"])
                self._document = request["document"]
            state = self._env.reset()
        return [state.feedback, state["admissible_commands"], bool(state["won"])]


def main() -> None:
    # The planner prints from C++, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    seats: dict[int, Seat] = {}
    for line in sys.stdin:
        request = json.loads(line)
        if request["seat"] not in seats:
            seats[request["seat"]] = Seat()
        print(json.dumps(seats[request["seat"]].serve(request)), file=replies, flush=True)


if __name__ == "__main__":
    main()
