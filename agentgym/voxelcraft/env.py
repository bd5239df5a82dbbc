"""VoxelCraft, the built-in block world."""

from typing import TYPE_CHECKING, Any

from agentgym.blocks.env import ACTIONS_PER_STEP, BlockEnv
from agentgym.blocks.frames import FrameSize
from agentgym.blocks.game import Game
from agentgym.blocks.sources import Data, Patterns
from agentgym.errors import InputError

if TYPE_CHECKING:
    from agentgym.voxelcraft.expert.errands import Expert


class VoxelCraftEnv(BlockEnv):
    """Mining, crafting and combat from pixels, in a built-in world that follows Minecraft's rules.

    It takes the arguments of `BlockEnv`, and one more.

    Args:
        gui_scale: 1, or 2 to draw the screens and the hotbar twice as large, for small frames.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        **BlockEnv.metadata,
        "instant": True,
        "description": "Mining, crafting and combat from pixels in a built-in block world; needs no download",
    }

    def __init__(
        self,
        data: Data = None,
        split: str | None = None,
        max_steps: int | None = None,
        tasks: Patterns = None,
        action_format: str = "text",
        action_repeat: int = 1,
        actions_per_step: int = ACTIONS_PER_STEP,
        frame_size: FrameSize = (640, 360),
        gui_scale: int = 1,
        render_mode: str | None = None,
    ) -> None:
        if type(gui_scale) is not int or gui_scale not in (1, 2):
            raise InputError(f"gui_scale must be 1 or 2, not {gui_scale!r}.")
        super().__init__(
            data,
            split,
            max_steps,
            tasks,
            action_format,
            action_repeat,
            actions_per_step,
            frame_size,
            render_mode,
        )
        self.gui_scale = gui_scale
        self._expert: Expert | None = None

    def expert_action(self) -> Any:
        """Privileged: the scripted expert's next action. It turns only towards targets that are in view."""
        game = self._game
        if self._expert is None or self._expert.world is not game.world:  # each episode has a new world
            from agentgym.voxelcraft.expert.errands import Expert

            self._expert = Expert(game, self._start.task, self.frame_size[0] / self.frame_size[1])
        return self.write_action(self._expert.controls())

    def _open_game(self) -> Game:
        from agentgym.voxelcraft.game import VoxelGame  # listing environments must not need numba

        return VoxelGame(self.frame_size, self.gui_scale)
