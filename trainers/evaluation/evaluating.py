"""Scoring an agent on an environment's tasks, with all that is needed to do it again."""

import platform
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from agentgym.common.objects import names_only
from agentgym.errors import EnvError, InputError
from trainers.config.eval_config import EvalConfig, check_eval, resolve_eval, with_stored_limits
from trainers.config.naming import named_anew
from trainers.config.same_code import Resume, source_hashes
from trainers.data.records import Group, Task
from trainers.evaluation.agent_loading import LoadedAgent, open_agent
from trainers.evaluation.progress import Destination, Progress, kept_progress
from trainers.evaluation.scores import episode_row, figures, success_rule, summarise, with_one_success_rule
from trainers.rollout.collector import OnRound, open_collector
from trainers.rollout.environments import check_data, data_hash, with_split
from trainers.rollout.mix import MIX, chats_in, member_of
from trainers.rollout.tasks import evaluation_tasks
from trainers.storage.evaluation_files import EVALUATION_FORMAT, Episode, write_evaluation
from wrappers import Chat

# Raise it with any change that can give the same replies another score. docs/grading.md lists the versions.
GRADING_VERSION = 2

_VERSIONED = (
    "agentgym-suite",
    "gymnasium",
    "torch",
    "transformers",
    "vllm",
    "alfworld",
    "math-verify",
    "bm25s",
    "reasoning-gym",
)


def evaluate(
    config: EvalConfig | None = None,
    on_round: OnRound = lambda done, total: None,
    *,
    out: str | Path | None = None,
    resume: Resume = False,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Score an agent on an environment's tasks, by default those of its test split.

    Args:
        config: The settings, from `resolve_eval`.
        on_round: Called with the number of episodes that have ended and their total, as they are played.
        out: A JSON file for the result. Episodes are kept beside it as they end, so that it can be resumed.
        resume: Keep the episodes that `out` has a score for, and play the rest. "anyway" does so even if
            a function or a class that was given as an object has changed.
        overwrite: Replace `out` if it exists.
        **settings: In place of `config`, the settings as `resolve_eval` takes them.

    Returns:
        The contents of an evaluation file: `n`, `success_rate`, `ci95`, `errors`, `by_category`, `episodes`,
        and the settings, hashes and versions that are needed to repeat it.
    """
    if config is None:
        config = resolve_eval(**settings)
    elif settings or not isinstance(config, EvalConfig):
        raise InputError(
            "Give either what resolve_eval returned, or settings by name: evaluate(env=..., ...)"
        )
    else:
        config = named_anew(config)
    check_eval(config)
    if resume and out is None:
        raise InputError("To resume an evaluation, give its file as `out`.")
    destination = None if out is None else Destination(Path(out).expanduser(), resume, overwrite)
    if destination:
        destination.check()
        if resume:
            config = with_stored_limits(config, destination.progress, destination.path)
    return run_evaluation(config, destination, on_round)


def run_evaluation(
    config: EvalConfig,
    out: Destination | None,
    on_round: OnRound = lambda done, total: None,
    loaded: LoadedAgent | None = None,
    **notes: Any,
) -> dict[str, Any]:
    """`evaluate` without its checks. An agent that is already `loaded` stays open. `notes` are recorded."""
    config = replace(config, env_args=with_split(config.env, config.env_args, "test"))
    hardware = replace(config.hardware, live_episodes=config.live_episodes)
    with closing(open_collector(config.env, config.env_args, config.chat, hardware)) as collector:
        check_data(collector.env)
        tasks = evaluation_tasks(collector.env, config.seed, config.limit, config.repeats)
        with nullcontext(loaded) if loaded else open_agent(config) as (agent, identity):
            setup = {**_setup(config, collector.env), **identity, **notes}
            with kept_progress(out, setup) if out else nullcontext(Progress()) as progress:
                left = [task for task in tasks if task not in progress.rows]
                collector.collect(
                    agent,
                    left,
                    on_round=lambda done, total: on_round(len(tasks) - total + done, len(tasks)),
                    on_end=progress.add,
                )
                setup["grading"] = progress.grading(GRADING_VERSION if left else None)
                rows = [_with_right_letters(progress.rows[task], collector.env) for task in tasks]
                result = _result(rows, setup, progress.seconds)
                if out:
                    write_evaluation(result, out.path)
                return result


def score(config: EvalConfig, env: Chat, play: Callable[[list[Task]], list[Group]]) -> dict[str, Any]:
    """The contents of an evaluation file, for a caller that plays the episodes itself."""
    progress = Progress()
    groups = play(evaluation_tasks(env, config.seed, config.limit, config.repeats))
    rows = [_with_right_letters(episode_row(group.trajectories[0]), env) for group in groups]
    return _result(rows, _setup(config, env), progress.seconds)


def _with_right_letters(row: Episode, env: Chat) -> Episode:
    """A multiple-choice episode keeps its key, so that guessing can be scored on any part of a file."""
    chats = chats_in(env)
    member, _, task_id = ("", "", row["task_id"]) if "" in chats else row["task_id"].partition("/")
    if row["error"] or not chats[member].has_wrapper_attr("right_letters"):
        return row
    letters = chats[member].get_wrapper_attr("right_letters")(task_id)
    return {**row, "right_letters": list(letters)} if letters else row


def _result(rows: list[Episode], setup: dict[str, Any], seconds: float) -> dict[str, Any]:
    if all(row["error"] for row in rows):
        raise EnvError(f"All {len(rows)} episodes ended in an error. The first: {rows[0]['error']}")
    refuse_if_no_prompt_fits(rows)
    by_env: dict[str, list[Episode]] = {}
    for row in rows:
        by_env.setdefault(member_of(row["task_id"]) if setup["env"] == MIX else "", []).append(row)
    for name, own in by_env.items():
        if all(row["error"] for row in own):  # a score without it would pass for the whole mix's
            raise EnvError(
                f"All {len(own)} episodes of {name} ended in an error. The first: {own[0]['error']}"
            )
        by_env[name] = with_one_success_rule(own)
    rows = [row for own in by_env.values() for row in own]
    summary = figures(rows, setup["repeats"])
    if setup["env"] == MIX:
        summary["by_env"] = {name: summarise(own, setup["repeats"]) for name, own in by_env.items()}
    inferred = any(row.get("success_inferred") and not row["error"] for row in rows)
    setup = {**setup, "success_rule": success_rule(setup["success_rule"], inferred) or None}
    return {"format": EVALUATION_FORMAT, **summary, "seconds": seconds, **setup, "episodes": rows}


def refuse_if_no_prompt_fits(rows: Iterable[Episode]) -> None:
    """Raise if every episode ran out of context before its first reply."""
    if all(row["ending"] == "context_full" and not row["steps"] for row in rows):
        raise InputError(
            "No first prompt fits, with its reply, in sampling.max_context or the model's own limit. "
            "Raise it, or lower sampling.max_new_tokens."
        )


def _setup(config: EvalConfig, env: Chat) -> dict[str, Any]:
    return {
        **names_only(asdict(config)),
        "max_steps": env.get_wrapper_attr("max_steps") if env.has_wrapper_attr("max_steps") else None,
        "data_hash": data_hash(env),
        "source_hashes": source_hashes(asdict(config)),
        "retrieval": env.get_wrapper_attr("retrieval")() if env.has_wrapper_attr("retrieval") else None,
        "success_rule": env.metadata.get("success_rule"),
        "prompt": asdict(env.template),
        "grading": GRADING_VERSION,
        "versions": _versions(),
    }


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _VERSIONED:
        for found in metadata.distributions(name=name):
            versions.setdefault(name, found.version)
    return versions
