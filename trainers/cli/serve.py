"""`agentgym serve`: serve an environment by OpenEnv's protocol."""

from contextlib import closing, suppress
from typing import Any, get_args

import tyro

from agentgym.common.splits import roles_of
from agentgym.errors import InputError
from agentgym.openenv.server import MAX_MESSAGE_BYTES, MAX_SESSIONS, OpenEnvServer
from agentgym.openenv.sessions import Served
from trainers.cli.arguments import take_env_args
from trainers.common.terminal import visible
from trainers.rollout.environments import Role, check_data, make_env, with_split


def serve(
    env: str,
    env_args: dict[str, Any] | None = None,
    port: int = 8000,
    host: str = "127.0.0.1",
    max_sessions: int = MAX_SESSIONS,
    max_message_bytes: int = MAX_MESSAGE_BYTES,
    allowed_hosts: tuple[str, ...] = (),
) -> None:
    """Serve an environment by OpenEnv's protocol, until interrupted. The arguments are the command's."""
    with closing(OpenEnvServer(host, port, max_sessions, max_message_bytes, allowed_hosts)) as server:
        offered = served(env, env_args or {})
        app = server.make_app(offered)
        with offered.make(offered.splits.get("test") or offered.split_named(None)) as probe:
            check_data(probe)  # a client cannot, and would report a wrong score
        print(visible(f"Serving {env} at {server.url}"), flush=True)
        server.run(app)


def served(env: str, env_args: dict[str, Any]) -> Served:
    """The environment with all its splits, or with only the one that `env_args` names."""

    def make(split: str | None) -> Any:
        return make_env(
            env, env_args if split is None or "split" in env_args else {**env_args, "split": split}
        )

    if "split" in env_args:
        name = str(env_args["split"])
        with make(name) as probe:
            roles = {role: name for role, split in probe.metadata.get("splits", {}).items() if split == name}
        return Served(env, make, roles or roles_of([name]) or {"validation": name, "test": name})
    splits: dict[str, str] = {}
    for role in get_args(Role):
        with suppress(InputError):  # the data has no train split, or `make` will report what is wrong
            if split := with_split(env, env_args, role).get("split"):
                splits[role] = split
    return Served(env, make, splits)


def main(argv: list[str]) -> None:
    env_args, rest = take_env_args(argv)

    def command(
        env: str,
        /,
        port: int = 8000,
        host: str = "127.0.0.1",
        max_sessions: int = MAX_SESSIONS,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
        allowed_hosts: tuple[str, ...] = (),
    ) -> None:
        """Serve an environment by OpenEnv's protocol. Give its arguments with --env-arg KEY=VALUE.

        Args:
            env: A registered id, or module:factory.
            port: 0 takes any free port.
            host: The address to listen on. Whoever can reach it can play, as there is no authentication.
            max_sessions: How many clients may play at once. Each has an environment of its own.
            max_message_bytes: The largest message that a client may send.
            allowed_hosts: The names by which clients reach this machine. Addresses need no listing.
        """
        serve(env, env_args, port, host, max_sessions, max_message_bytes, allowed_hosts)

    tyro.cli(command, prog="agentgym serve", args=rest)
