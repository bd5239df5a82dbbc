"""Prompts-v0: the user's prompts, reward functions and tools."""
