"""Handing an object to another process of the same run."""

import os
import pickle
import sys
from dataclasses import dataclass
from typing import Any

import cloudpickle
import gymnasium as gym

from agentgym.errors import InputError


@dataclass(frozen=True)
class Pickled:
    """An object with the working folder, import path and environment spec of the process that made it.

    A user's classes, relative paths and registered id then mean the same in the process that loads it.
    """

    folder: str
    import_path: list[str]
    contents: bytes

    @classmethod
    def of(cls, value: Any, env: str) -> "Pickled":
        try:
            return cls(os.getcwd(), list(sys.path), cloudpickle.dumps((value, gym.registry.get(env))))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The settings cannot be sent to another process: {error}. Open such things inside your "
                "environment or function, or run in one process."
            ) from error

    def load(self) -> Any:
        """Take on the sender's folder, import path and environment, and return the object."""
        if os.path.isdir(self.folder):
            os.chdir(self.folder)
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        value, spec = pickle.loads(self.contents)
        if spec:
            gym.registry.setdefault(spec.id, spec)
        return value
