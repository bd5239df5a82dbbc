"""minigrid's BabyAI bot, made able to start in the middle of an episode."""

from typing import Any

import numpy as np
from minigrid.core.actions import Actions
from minigrid.envs.babyai.core.verifier import AfterInstr
from minigrid.utils.baby_ai_bot import BabyAIBot, DropSubgoal, GoNextToSubgoal

_MOST_SEARCHES = 200  # for one action


class Bot(BabyAIBot):
    """Plans what is left of the mission in `world`. `seen` marks the cells that have been in view."""

    def __init__(self, world: Any, seen: np.ndarray) -> None:
        super().__init__(world)
        self.vis_mask = seen.copy()
        self.stack.clear()
        clauses = _unfinished(world.instrs)
        for clause in reversed(clauses):
            self._process_instr(clause)
        # minigrid's plans all begin with empty hands.
        if world.carrying and clauses:
            if hasattr(clauses[0], "desc_move") and world.carrying in clauses[0].desc_move.obj_set:
                del self.stack[-2:]  # going to the object, and picking it up
            elif place := self._find_drop_pos():
                self.stack += [DropSubgoal(self), GoNextToSubgoal(self, place)]

    def suggest(self) -> Actions | None:
        """The next action, given that the last one was taken. None if the bot has no plan."""
        self.bfs_counter = 0
        try:
            action = self.replan()
        except (AssertionError, TypeError):  # how it says that it has no goal, or no room to drop
            return None
        return None if action == Actions.done else action

    def _breadth_first_search(self, *args: Any, **kwargs: Any) -> Any:
        if self.bfs_counter > _MOST_SEARCHES:
            raise AssertionError("The bot's subgoals form a circle, so replan() would never return.")
        return super()._breadth_first_search(*args, **kwargs)


def _unfinished(mission: Any) -> list[Any]:
    """The clauses of a mission that are still to be done, in order."""
    if not hasattr(mission, "instr_a"):  # a single clause
        return [mission]
    parts = [(mission.instr_a, mission.a_done), (mission.instr_b, mission.b_done)]
    if isinstance(mission, AfterInstr):
        parts.reverse()
    return [clause for part, status in parts if status != "success" for clause in _unfinished(part)]
