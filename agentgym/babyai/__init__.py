"""minigrid's BabyAI levels."""

import os

from agentgym.errors import require

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # minigrid imports pygame, which prints a greeting
require("minigrid", "babyai")
