"""`agentgym play`: one episode, in the terminal or, for a block world, in a window."""

import io
import random
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import gymnasium as gym
import tyro
from rich.console import Console
from rich.text import Text

from agentgym.blocks.actions import parse_minerl, to_text
from agentgym.blocks.env import BlockEnv
from agentgym.errors import InputError, MissingExtra, unknown
from agentgym.video.mp4 import write_mp4
from agentgym.video.records import SAMPLE_RATE, Clip
from trainers.cli.arguments import take_env_args
from trainers.cli.window import Window
from trainers.common.terminal import visible
from trainers.rollout.environments import env_attribute, make_env
from wrappers import Record, Video

Agent = Literal["human", "expert", "random"]
# Gives the next action for an observation, or None to leave.
Player = Callable[[Mapping[str, Any]], Any]

_SLASH_COMMANDS = ("/expert", "/help", "/quit")
_HELP = "Type a command; Tab completes it. /expert suggests one, and /quit leaves."


def play(
    env: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="ENV")],
    env_args: Annotated[Mapping[str, Any] | None, tyro.conf.Suppress] = None,
    *,
    seed: int | None = None,
    task_id: str | None = None,
    record: Path | None = None,
    video: Path | None = None,
    agent: Agent = "human",
    window: bool = True,
) -> bool:
    """Play one episode. Give the environment arguments with --env-arg KEY=VALUE ...

    Args:
        env: A registered id, such as agentgym/Household-v0, or an import path module:factory.
        seed: Fixes the episode. By default one is drawn and shown.
        task_id: The task to play. By default the seed picks one.
        record: A JSON Lines file to add the episode to, if it is finished.
        video: An .mp4 or .gif file for the episode's frames. In VideoQA, an .mp4 file for the clip.
        agent: Who plays.
        window: Whether a person plays a block world in a window, or types its actions.

    Returns:
        Whether the episode was won.
    """
    if seed is None:
        seed = random.SystemRandom().randrange(1_000_000)
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    with ExitStack() as stack:
        game = stack.enter_context(make_env(env, dict(env_args or {})))
        recorded = Record(game, record) if record else game
        filming = Video(recorded, video) if video else None
        if filming:
            recorded = stack.enter_context(filming)
        world, opened = game.unwrapped, None
        if window and agent == "human" and isinstance(world, BlockEnv):
            opened = stack.enter_context(Window(world, title=env))
        player = opened.next_action if opened else _player(agent, game, seed)
        observation, info = recorded.reset(
            seed=seed, options=None if task_id is None else {"task_id": task_id}
        )
        _show(f"{env}, task {info['task_id']}, seed {seed}", "dim")
        if agent == "human" and not opened:
            _show(_HELP, "dim")
        if "frame_times" in observation:
            clip = Clip(observation["images"], observation["frame_times"], observation["audio"])
            _show(f"Frames: {len(clip.frames)}. Sound: {len(clip.audio) / SAMPLE_RATE:.1f} s.", "dim")
            if agent == "human" and clip.nbytes:
                saved = filming and filming.latest_video
                _show(f"To watch the clip, open {saved}" if saved else _preview(clip, stack), "cyan")
        if observation["task"] not in observation["text"]:
            _show(f"\n{observation['task']}", "bold")
        if observation["text"]:
            _show(f"\n{observation['text']}")
        try:
            success = _play_out(recorded, player, observation)
        except KeyboardInterrupt:
            success = None
    if success is None:
        _show(f"\nLeft unfinished{', so not recorded' if record else ''}.", "dim")
    elif record:
        _show(f"Recorded in {record}.", "dim")
    if filming:
        saved = filming.latest_video
        _show(f"The video is in {saved}." if saved else "This task has no picture to film.", "dim")
    return bool(success)


def main(argv: list[str]) -> None:
    env_args, rest = take_env_args(argv)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")  # A stray byte is an invalid command, not a crash.
    tyro.cli(partial(play, env_args=env_args), prog="agentgym play", args=rest)


def _preview(clip: Clip, stack: ExitStack) -> str:
    """Writes the clip to a file that lasts as long as the episode, and says where."""
    path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="agentgym-")), "clip.mp4")
    try:
        write_mp4(path, clip)
    except MissingExtra as error:
        return f"The clip cannot be shown: {error}"
    return f"To watch the clip, open {path}"


def _play_out(game: gym.Env[Any, Any], player: Player, observation: Mapping[str, Any]) -> bool | None:
    """Whether the episode was won, or None if the player left."""
    while (command := player(observation)) is not None:
        observation, _, terminated, truncated, info = game.step(command)
        if text := observation["text"] or ("" if info["valid"] else "That is not an action."):
            _show(text, "" if info["valid"] else "yellow")
        if terminated or truncated:
            verdict = "Won" if info["success"] else "Lost" if terminated else "Out of steps"
            steps = f"{info['step']} step{'' if info['step'] == 1 else 's'}"
            _show(f"\n{verdict} after {steps}.", "bold green" if info["success"] else "bold red")
            return bool(info["success"])
    return None


def _player(agent: Agent, game: gym.Env[Any, Any], seed: int) -> Player:
    if agent == "human":
        return lambda observation: _ask(game, observation.get("admissible", ()))
    if agent == "expert":
        expert_action = env_attribute(game, "expert_action", "--agent expert")
        return lambda observation: _announce(expert_action(), observation)
    if agent == "random":
        chance = random.Random(seed)
        if game.has_wrapper_attr("random_action"):
            return lambda seen: _announce(game.get_wrapper_attr("random_action")(chance), seen)
        game.action_space.seed(seed)
        return lambda seen: _announce(
            chance.choice(seen.get("admissible") or [game.action_space.sample()]), seen
        )
    raise unknown("agent", agent, get_args(Agent))


def _announce(action: Any, observation: Mapping[str, Any]) -> Any:
    blank_line = "\n" if observation["text"] else ""
    _show(f"{blank_line}> {_in_words(action)}", "cyan")
    return action if isinstance(action, Mapping) else str(action)  # a user's expert may give a number


def _in_words(action: Any) -> str:
    return "; ".join(map(to_text, parse_minerl(action) or ())) if isinstance(action, Mapping) else str(action)


def _ask(game: gym.Env[Any, Any], admissible: tuple[str, ...]) -> str | None:
    if admissible:
        _show(f"\nCommands: {', '.join(admissible)}", "dim")
    while (line := _read_line((*admissible, *_SLASH_COMMANDS))) not in (None, "/quit"):
        if line == "/expert" and game.has_wrapper_attr("expert_action"):
            _show(f"The expert suggests: {_in_words(game.get_wrapper_attr('expert_action')())}", "cyan")
        elif line == "/expert":
            _show("This environment has no expert.", "yellow")
        elif line in admissible or (line and not line.startswith("/")):
            return line
        elif line:
            _show(_HELP, "dim")
    return None


def _read_line(choices: tuple[str, ...]) -> str | None:
    if sys.stdin.isatty():
        try:
            with tab_completion(choices):
                return input("> ").strip()
        except EOFError:
            return None
    line = sys.stdin.readline()
    if not line:
        return None
    # Piped input is not echoed, and the transcript would make no sense without it.
    line = line.removeprefix("\ufeff").strip()
    _show(f"> {line}", "cyan")
    return line


@contextmanager
def tab_completion(choices: Sequence[str]) -> Iterator[None]:
    """Within the block, Tab completes the line to one of `choices`, where Python has readline."""
    try:
        import readline
    except ImportError:
        yield
        return
    # readline prints a completion as it is, escape codes and all.
    printable = [choice for choice in choices if visible(choice) == choice]

    def complete(typed: str, index: int) -> str | None:
        matches = [choice for choice in printable if choice.startswith(typed.lstrip())]
        return matches[index] if index < len(matches) else None

    completer, delimiters = readline.get_completer(), readline.get_completer_delims()
    readline.set_completer(complete)
    readline.set_completer_delims("")
    is_libedit = "libedit" in (readline.__doc__ or "")
    readline.parse_and_bind("bind ^I rl_complete" if is_libedit else "tab: complete")
    try:
        yield
    finally:
        readline.set_completer(completer)
        readline.set_completer_delims(delimiters)


def _show(text: str, style: str = "") -> None:
    console = Console()
    shown = visible(text).encode(console.encoding, "backslashreplace").decode(console.encoding)
    console.print(Text(shown, style), soft_wrap=not console.is_terminal)
