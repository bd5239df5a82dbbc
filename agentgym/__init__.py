"""Gymnasium environments for language agents. Importing this package registers them."""

import sys

import gymnasium

from agentgym.common.clashes import ClashFinder
from agentgym.common.old_paths import OldPathFinder
from agentgym.errors import EnvError, InputError
from agentgym.vector import extend_gymnasium

__all__ = ["EnvError", "InputError", "__version__"]
__version__ = "0.1.0"

sys.meta_path.insert(0, ClashFinder())
sys.meta_path.append(OldPathFinder())  # last, so that it is asked only for a file that is not there
extend_gymnasium()

gymnasium.register("agentgym/ALFWorld-v0", entry_point="agentgym.alfworld.env:ALFWorldEnv")
gymnasium.register("agentgym/Household-v0", entry_point="agentgym.household.env:HouseholdEnv")
gymnasium.register("agentgym/BabyAI-v0", entry_point="agentgym.babyai.env:BabyAIEnv")
gymnasium.register("agentgym/SearchQA-v0", entry_point="agentgym.search.env:SearchQAEnv")
gymnasium.register("agentgym/Math-v0", entry_point="agentgym.maths.env:MathEnv")
gymnasium.register("agentgym/Code-v0", entry_point="agentgym.coding.env:CodeEnv")
gymnasium.register("agentgym/Reasoning-v0", entry_point="agentgym.reasoning.env:ReasoningEnv")
gymnasium.register("agentgym/Prompts-v0", entry_point="agentgym.prompts.env:PromptsEnv")
gymnasium.register("agentgym/VideoQA-v0", entry_point="agentgym.video.env:VideoQAEnv")
gymnasium.register("agentgym/VoxelCraft-v0", entry_point="agentgym.voxelcraft.env:VoxelCraftEnv")
gymnasium.register("agentgym/OpenEnv-v0", entry_point="agentgym.openenv.env:OpenEnvClient")
gymnasium.register("agentgym/Minecraft-v0", entry_point="agentgym.minecraft.env:MinecraftEnv")
