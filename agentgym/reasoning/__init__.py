"""reasoning-gym's generated puzzles."""
