"""Named sets of evaluations that follow published protocols."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from agentgym.errors import InputError, check_known
from agentgym.questions.folders import stem
from agentgym.questions.hub import find_set
from trainers.config.eval_config import EvalConfig, check_eval, layer_eval
from trainers.config.presets import load_settings
from trainers.config.settings import merge
from trainers.evaluation.agent_loading import open_agent
from trainers.evaluation.evaluating import run_evaluation
from trainers.evaluation.progress import Destination
from trainers.rollout.environments import make_env, with_split
from wrappers import load_template

_QUESTION_SETS = ("nq", "triviaqa", "popqa", "hotpotqa", "2wiki", "musique", "bamboogle")
# Arguments that say where things are, or how they are reached. Any other changes the task.
_LOCATION_ARGS = {
    *("data", "corpus", "retriever", "index", "timeout", "retries", "engine", "python", "client"),
    *("start_deadline", "reset_deadline", "tick_deadline", "restart_every"),
}


@dataclass(frozen=True)
class Suite:
    summary: str
    preset: str  # has the protocol's environment, prompt and sampling
    parts: dict[str, dict[str, Any]]  # the environment's arguments for each
    categories: tuple[str, ...] = ()  # the rows of a part's table. With none, each part is a row
    lacks: Callable[[dict[str, Any]], str] = lambda args: (
        ""
    )  # what the protocol needs and these arguments lack
    settings: dict[str, Any] = field(default_factory=dict)  # those of the protocol that no preset can hold


SUITES = {
    "alfworld": Suite(
        "ALFWorld's seen and unseen games, by task type",
        "alfworld-published",
        {split: {"split": split} for split in ("valid_seen", "valid_unseen")},
        ("pick", "look", "clean", "heat", "cool", "pick_two"),
    ),
    "search-qa": Suite(
        "Search-R1's seven question sets, by exact match",
        "searchqa-published",
        {name: {"data": name} for name in _QUESTION_SETS},
        lacks=lambda args: "a dense retriever" if args.get("retriever", "bm25") == "bm25" else "",
    ),
    "minecraft": Suite(
        "OpenHA's Minecraft tasks, by category",
        "minecraft-published",
        {"tasks": {}},
        ("embodied", "gui", "combat"),
        lacks=lambda args: "" if "data" in args else "OpenHA's task files",
    ),
    "sciknoweval": Suite(
        "SciKnowEval's four subjects, in SDPO's splits",
        "sciknoweval-published",
        {name: {"data": name} for name in ("biology", "chemistry", "material", "physics")},
        settings={"repeats": 16, "sampling": {"top_p": 0.95}},
    ),
}


def evaluate_suite(
    name: str,
    out: str | Path | None = None,
    *,
    parts: Sequence[str] = (),
    resume: bool = False,
    overwrite: bool = False,
    on_round: Callable[[str, int, int], None] = lambda part, done, total: None,
    **settings: Any,
) -> dict[str, dict[str, Any]]:
    """Score an agent on every part of a published benchmark, under its protocol.

    Args:
        name: "alfworld", "search-qa", "minecraft" or "sciknoweval".
        out: A folder, which gets a file PART.json for each part.
        parts: The splits or question sets to play. By default, all of them.
        resume: Keep the episodes that the files have a score for, and play the rest.
        overwrite: Replace the files if they exist.
        on_round: Called with a part's name, the number of its episodes that have ended, and their total.
        **settings: As for `resolve_eval`, such as `model`. They override the protocol's.

    Returns:
        Each part's result, as `evaluate` gives it. Its `suite["departures"]` lists how the settings differ
        from the protocol.
    """
    config, suite = resolve_suite(name, settings), SUITES[name]
    check_eval(config)
    if resume and out is None:
        raise InputError("To resume a suite, give its folder as `out`.")
    configs, files = {}, {}
    for part in parts or suite.parts:
        check_known(f"part of {name}:", part, suite.parts)
        if out is not None:
            files[part] = Destination(Path(out).expanduser() / f"{part}.json", resume, overwrite)
            files[part].check()
        args = with_split(config.env, _part_args(suite.parts[part], config.env_args), "test")
        make_env(config.env, args).close()  # the last part's data must not be found missing hours later
        configs[part] = replace(config, env_args=args)
    about = {"name": name, "departures": _departures(suite, config)}
    with open_agent(config) as loaded:
        return {
            part: run_evaluation(
                own, files.get(part), partial(on_round, part), loaded, suite={**about, "part": part}
            )
            for part, own in configs.items()
        }


def resolve_suite(name: str, settings: dict[str, Any]) -> EvalConfig:
    """The settings that all the parts share. A model that agentgym trained keeps its own prompt."""
    check_known("suite", name, SUITES)
    return layer_eval(_protocol(SUITES[name]), settings)


def _protocol(suite: Suite) -> dict[str, Any]:
    preset = load_settings(suite.preset)
    protocol = {key: value for key, value in preset.items() if key in ("env", "chat", "sampling", "hardware")}
    # Where the data and the search server are is for the user to say.
    args = {key: value for key, value in preset["env_args"].items() if key not in ("data", "retriever")}
    sampling = {key: value for key, value in preset["eval"].items() if key == "temperature"}
    return merge(merge(protocol, {"env_args": args, "sampling": sampling}), suite.settings)


def _part_args(own: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    if "split" in own and "split" in shared:
        raise InputError("This suite's parts are its splits. Choose among them with --parts.")
    if "data" in own and "data" in shared:
        return {**shared, "data": str(_set_in(Path(shared["data"]).expanduser(), own["data"]))}
    if "data" in own and not find_set(own["data"]):
        raise InputError(
            f"This suite's sets cannot be downloaded. Add --env-arg data=DIR, where DIR has {own['data']}."
        )
    return {**shared, **own}


def _set_in(folder: Path, name: str) -> Path:
    """The one file or folder that is named after a question set."""
    if known := find_set(name):
        found = [path for path in sorted(folder.glob("*")) if find_set(stem(path)) == known]
    else:  # only a folder has the published splits: SDPO keeps an unsplit physics.json beside physics/
        found = list(folder.glob(f"{name}/"))
    if len(found) != 1:
        kind = "file or folder" if known else "folder"
        raise InputError(
            f"`data` must be a folder with one {kind} named {name}, and {folder} has {len(found)}. "
            "--parts chooses the sets."
        )
    return found[0]


def _departures(suite: Suite, config: EvalConfig) -> list[str]:
    """The settings that differ from the protocol's, and so make the scores unlike the published ones."""
    protocol, ours = asdict(layer_eval(_protocol(suite), {})), asdict(config)
    fixed = ("env", "limit", *(suite.settings.keys() & {"repeats"}))
    found = [f"{key} = {ours[key]}" for key in fixed if ours[key] != protocol[key]]
    protocol["env_args"] |= dict.fromkeys(
        config.env_args.keys() - protocol["env_args"].keys() - _LOCATION_ARGS
    )
    for section in ("env_args", "chat", "sampling"):
        changed = sorted(key for key, value in protocol[section].items() if ours[section][key] != value)
        found += [f"{section}.{key} = {ours[section][key]}" for key in changed]
    if config.base_url and load_template(config.chat.template).inline_turns:
        found.append("results as user messages, not inside one assistant turn")
    if lacking := suite.lacks(config.env_args):
        found.append(f"without {lacking}")
    return found
