"""An environment in a process of its own, where it can be given deadlines and be started again."""

import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym

from agentgym.common.processes import WorkerLost, WorkerProcess, WorkerRaised
from agentgym.common.worker_main import Parent
from agentgym.errors import EnvError, InputError, MissingExtra
from trainers.common.pickling import Pickled
from trainers.common.terminal import escape_diagnostics
from trainers.rollout.contract import scalars_in
from trainers.rollout.environments import make_env

_RESET_TRIES = 3
_START_SECONDS = 120.0  # on top of the deadline: many interpreters may be starting at once
_GRACE_SECONDS = 3.0  # for the environment to close
_EXPLAINED_ERRORS = (EnvError, InputError, MissingExtra)  # a broken clip is both of the first two


class EnvProcesses:
    """Makes environments of one kind. Only the first starts at once, to learn the spaces and metadata."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._first: ProcessEnv | None = None

    def __call__(self, name: str, args: dict[str, Any]) -> "ProcessEnv":
        env = ProcessEnv(Pickled.of((name, args), name), self._deadline, like=self._first)
        self._first = self._first or env
        return env


class ProcessEnv(gym.Env[Any, Any]):
    """Forwards each call to a worker, which has `deadline` seconds to answer it."""

    def __init__(self, recipe: Pickled, deadline: float, like: "ProcessEnv | None" = None) -> None:
        self._recipe, self._deadline = recipe, deadline
        self._worker: WorkerProcess | None = None
        self._closed = False
        self._kinds: dict[str, str | None] = like._kinds if like else {}
        described = (like.observation_space, like.action_space, like.metadata) if like else self._start()
        self.observation_space, self.action_space, metadata = described
        self.metadata = {**metadata, "instant": False}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Nothing has been played yet, so a process that hangs or dies is replaced."""
        for _ in range(_RESET_TRIES - 1):
            with suppress(WorkerLost):
                return self._ask("reset", seed, options)
        return self._ask("reset", seed, options)

    def step(self, action: Any) -> Any:
        return self._ask("step", action)

    def has_wrapper_attr(self, name: str) -> bool:
        if name not in self._kinds:
            self._kinds[name] = self._ask("kind", name)
        return self._kinds[name] is not None

    def get_wrapper_attr(self, name: str) -> Any:
        if not self.has_wrapper_attr(name):
            raise AttributeError(name)
        return (
            partial(self._ask, "method", name) if self._kinds[name] == "method" else self._ask("value", name)
        )

    def close(self) -> None:
        self._closed = True
        if self._worker:
            self._worker.stop()

    def __deepcopy__(self, memo: dict[int, Any]) -> "ProcessEnv":
        raise InputError(
            "Hindsight blocks and the audit copy the environment, so they cannot go with "
            "hardware.env_processes."
        )

    def _ask(self, name: str, *args: Any) -> Any:
        if not self._worker or self._worker.stopped:
            self._start()
        return self._request(name, *args, seconds=self._deadline)

    def _start(self) -> Any:
        if self._closed:
            raise EnvError("The environment has been closed.")
        self._worker = WorkerProcess("the env", __name__, pickles=True, log="stderr", grace=_GRACE_SECONDS)
        try:
            return self._request("open", self._recipe, seconds=self._deadline + _START_SECONDS)
        except BaseException:
            self._worker.stop()
            raise

    def _request(self, name: str, *args: Any, seconds: float) -> Any:
        assert self._worker
        try:
            return self._worker.request(name, *args, seconds=seconds)
        except WorkerRaised as error:
            raise error.as_one_of(_EXPLAINED_ERRORS) from None
        except WorkerLost as error:
            overran = f"took over {seconds:g} s (hardware.env_deadline)"
            cause = overran if error.timed_out else "ended its process"
            raise WorkerLost(f"The environment's {name} {cause}") from None


class Host:
    """The worker's side of a `ProcessEnv`. Each method answers the request of its name."""

    env: gym.Env[Any, Any]

    def open(self, recipe: Pickled) -> tuple[gym.Space[Any], gym.Space[Any], dict[str, Any]]:
        name, args = recipe.load()
        self.env = make_env(name, args, own_thread=False)
        return self.env.observation_space, self.env.action_space, self.env.metadata

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, scalars_in(info)

    def step(self, action: Any) -> Any:
        *transition, info = self.env.step(action)
        return *transition, scalars_in(info)

    def kind(self, name: str) -> str | None:
        if not self.env.has_wrapper_attr(name):
            return None
        return "method" if callable(self.env.get_wrapper_attr(name)) else "value"

    def value(self, name: str) -> Any:
        return self.env.get_wrapper_attr(name)

    def method(self, name: str, *args: Any) -> Any:
        return self.env.get_wrapper_attr(name)(*args)


def main(parent: Parent) -> None:
    escape_diagnostics()
    host = Host()

    def answer(name: str, *args: Any) -> Any:
        with warnings.catch_warnings(record=True) as warned:
            try:
                return getattr(host, name)(*args)
            finally:
                for warning in warned:
                    parent.send_warning(str(warning.message))

    parent.serve(answer)
    host.env.close()
