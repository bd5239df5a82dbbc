"""Presets and the nano policy. Installed as `agentgym_assets`."""
