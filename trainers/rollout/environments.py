"""Making an environment from its name on the command line, and finding its splits."""

import inspect
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any, Literal

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from agentgym.common.imports import import_object, with_objects
from agentgym.common.splits import SPLIT_ROLES
from agentgym.common.threads import is_thread_error
from agentgym.errors import EnvError, InputError, unknown
from trainers.common.errors import ContractError
from trainers.common.terminal import visible
from trainers.rollout.contract import ROLES, SPLITS_SHAPE, Contract, accepts, layers
from trainers.rollout.env_thread import EnvThread, OwnThread
from trainers.rollout.mix import MIX, Member, Mix, members_of
from trainers.rollout.quick_check import Finding

log = logging.getLogger(__name__)

Role = Literal["train", "validation", "test"]

# A factory may take any name that it does not know for "train", so no third name is tried.
_ASSUMED_SPLITS = {"train": "train", "validation": "test", "test": "test"}

_not_instant: set[str] = set()  # the names whose last environment was not instant
_hides_split: dict[str, bool] = {}  # by name


def make_env(name: str, args: dict[str, Any], own_thread: bool = True) -> gym.Env[Any, Any]:
    """Make a registered id, or call the factory at `module:name` or `path/to/file.py:name`.

    A user's environment is given the full contract. With `own_thread` it also gets a thread, unless it is
    instant.
    """
    factory, args = env_factory(name), with_objects(args)
    if is_built_in(factory):
        _check_arguments(name, factory, args)
        env: gym.Env[Any, Any] = _call(name, factory, args)
        return OwnThread(env, EnvThread()) if own_thread and env.metadata.get("own_thread") else env
    make = partial(_make_with_contract, name, factory, args)
    if not own_thread:
        return make()
    # Only an instance can say whether it is instant. Each is taken to be like the last, or is made again.
    if name not in _not_instant:
        env = make()
        if env.metadata.get("instant"):
            return env
        env.close()
        _not_instant.add(name)
    thread = EnvThread()
    try:
        threaded = OwnThread(thread.run(make), thread)
    except Exception as error:
        if not is_thread_error(error):
            raise
        return OwnThread(make(), thread)  # it sets a signal handler as it starts
    if not threaded.metadata.get("instant"):
        return threaded
    threaded.close()
    _not_instant.discard(name)
    return make()


def is_built_in(factory: Any) -> bool:
    return str(getattr(factory, "__module__", "")).startswith("agentgym.")


def with_split(name: str, args: dict[str, Any], role: Role) -> dict[str, Any]:
    """`args` with the environment's split for this role, unless they name one."""
    if "split" in args:
        return args
    if name == MIX:
        return {**args, "split": role}
    factory = env_factory(name)
    splits = _class_metadata(factory).get("splits")
    if hasattr(factory, "known_splits"):
        splits = factory.known_splits(**with_objects(args))
    if splits is None:
        needs_one = _needs_split(name, factory)
        with make_env(name, {**args, "split": "train"} if needs_one else args, own_thread=False) as env:
            splits = env.metadata.get("splits", {})
    if splits and not isinstance(splits, Mapping):
        raise ContractError(SPLITS_SHAPE)
    if role == "test" and role not in (splits or {}) and not is_built_in(factory):
        warnings.warn(
            f"{name} has no test split, so these are also the tasks that it is trained on. "
            "To hold some out, give it a `split` parameter.",
            stacklevel=1,
        )
    if splits and role == "train" and role not in splits:
        held_out = next(iter(splits.values()))
        raise InputError(f"This data has no train split. To train on it even so: --env-arg split={held_out}")
    return {**args, "split": splits[role]} if splits and role in splits else args


def with_member_splits(args: dict[str, Any]) -> dict[str, Member]:
    """A mix's members, each with its split for the role that the mix's `split` names."""
    role = args.get("split", "train")
    if role not in ROLES:
        raise unknown("split of a mix:", role, ROLES)
    members = members_of(args)
    for member in members.values():
        given = member.args
        # A file that is split by a hash has held-out splits only once one is named.
        if role != "train" and SPLIT_ROLES.get(str(given.get("split"))) == "train":
            with make_env(member.env, given, own_thread=False) as env:
                given = {**given, "split": env.metadata.get("splits", {}).get(role, given["split"])}
        member.args = with_split(member.env, given, role)
    return members


def env_attribute(env: gym.Env[Any, Any], name: str, needed_for: str) -> Any:
    """An attribute of the environment or of any wrapper around it."""
    try:
        return env.get_wrapper_attr(name)
    except AttributeError:
        raise InputError(f"{needed_for} needs `{name}`, which this environment lacks.") from None


def data_hash(env: gym.Env[Any, Any]) -> str | None:
    """The environment's hash of its tasks, if it offers one."""
    return env.get_wrapper_attr("data_hash")() if env.has_wrapper_attr("data_hash") else None


def data_notes(env: gym.Env[Any, Any]) -> list[str]:
    """What the environment's own `check_data` says. A user's method of that name may return anything."""
    notes = env.get_wrapper_attr("check_data")() if env.has_wrapper_attr("check_data") else ()
    return list(map(str, notes)) if isinstance(notes, list | tuple | Iterator) else []


def check_data(env: gym.Env[Any, Any], say: Callable[[str], None] = log.warning, scored: bool = True) -> None:
    """Before a model is loaded, let an environment check its files, and give a user's the quick check.

    `scored` says whether it is to be evaluated on, and not only trained on.
    """
    if isinstance(env, Mix):
        for chat in env.chats.values():
            check_data(chat, say, scored)
        return
    for note in data_notes(env):
        say(f"Note: {visible(note)}")
    findings: list[Finding] = []
    with suppress(EnvError):  # the run counts such errors, and decides whether there are too many
        findings = env.get_wrapper_attr("quick_findings")() if env.has_wrapper_attr("quick_findings") else []
    for finding in findings:
        if scored and finding.spoils_scores:
            raise ContractError(finding.text)
        warnings.warn(f"{finding.text} `agentgym check` tests the environment fully.", stacklevel=1)


def env_factory(name: str) -> Any:
    """The class or function behind a registered id or an import path."""
    if name == MIX:
        raise InputError("A mix of environments is for training and evaluation. Name one of them here.")
    spec = _spec(name)
    if spec is None:
        return import_object(name)
    return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point


def _spec(name: str) -> EnvSpec | None:
    """The registration of an id, or of Gymnasium's `module:Id-v0`. None for the path of a factory."""
    module, _, env_id = name.rpartition(":")
    if module and (env_id.isidentifier() or not re.search(r"[-/]", env_id)):
        return None
    if module:
        import_object(f"{module}:__name__")  # importing it registers the id
    if env_id not in gym.registry:
        known = [known for known in gym.registry if module or known.startswith("agentgym/")]
        raise unknown("environment", env_id, known)
    return gym.registry[env_id]


def _call(name: str, factory: Any, args: dict[str, Any]) -> Any:
    spec = _spec(name)
    return gym.make(spec.id, disable_env_checker=True, **args) if spec else factory(**args)


def _make_with_contract(name: str, factory: Any, args: dict[str, Any]) -> Contract:
    if not callable(factory):
        raise ContractError(f"{name} must be a class or a function that makes a new environment.")
    given, fixed = dict(args), _fixed_split(name, factory)
    max_steps = None if accepts(factory, "max_steps") else given.pop("max_steps", None)
    if not accepts(factory, "split"):  # it may still choose among the seeds
        given.pop("split", None)
    try:
        env = _made(name, factory, given)
    except TypeError as error:  # **kwargs led to a class without one
        if "split" not in given or not re.search("keyword argument 'split'|takes no arguments", str(error)):
            raise
        del given["split"]
        env = _made(name, factory, given)
    takes_split = _shows_split(factory, env) or (
        fixed is None and _split_changes_ids(name, factory, env, given)
    )
    splits = _ASSUMED_SPLITS if takes_split else None
    split = args.get("split", fixed)
    kept = env.get_wrapper_attr("split") if env.has_wrapper_attr("split") else None
    if given.get("split") == "test" and kept == "train":
        raise ContractError(
            f"{name} was given split='test', but made one whose `split` is 'train'. Pass it on."
        )
    splits = splits if fixed is None else dict.fromkeys(ROLES, fixed)
    # A lambda, as copy.deepcopy would copy a partial's arguments.
    contract = Contract(
        env,
        split,
        splits,
        max_steps,
        make_another=lambda **changes: _make_with_contract(name, factory, args | changes),
    )
    if "split" in args and "split" not in given and split not in contract.metadata["splits"].values():
        env.close()
        if contract.seeds_are_tasks:
            raise unknown("split", split, ROLES)
        raise InputError(f"{name} cannot be given a split. Give it a `split` parameter.")
    return contract


def _made(name: str, factory: Any, args: dict[str, Any]) -> gym.Env[Any, Any]:
    _check_arguments(name, factory, args)
    try:
        env = _call(name, factory, args)
    except (ValueError, LookupError, AssertionError, FileNotFoundError) as error:
        if args.get("split") not in ROLES or _declares_splits(factory) or is_thread_error(error):
            raise
        if isinstance(error, InputError) and "split" not in str(error):
            raise
        raise ContractError(
            f"{name} failed with split={args['split']!r}: {error!r}. Do its splits have other names? "
            f"{SPLITS_SHAPE} Or name one: --env-arg split=NAME."
        ) from error
    if not isinstance(env, gym.Env):
        raise ContractError(f"{name} must give a subclass of gymnasium.Env, not {type(env).__name__}.")
    return env


def _declares_splits(factory: Any) -> bool:
    return hasattr(factory, "known_splits") or "splits" in _class_metadata(factory)


def _class_metadata(factory: Any) -> dict[str, Any]:
    metadata = getattr(factory, "metadata", None)
    return metadata if isinstance(metadata, dict) else {}  # a wrapper's is a property


def _shows_split(factory: Any, env: gym.Env[Any, Any]) -> bool:
    """Whether the factory has a `split` parameter, or **kwargs that lead to one or are searched for one."""
    constructors = (vars(base).get("__init__") for layer in layers(env) for base in type(layer).__mro__)
    if not accepts(factory, "split"):
        return False
    return "splits" in env.metadata or any(
        "split" in inspect.signature(function).parameters
        or "split" in getattr(getattr(function, "__code__", None), "co_consts", ())
        for function in (factory, *filter(None, constructors))
    )


def _split_changes_ids(name: str, factory: Any, env: gym.Env[Any, Any], args: dict[str, Any]) -> bool:
    """Whether **kwargs lead to a `split` out of sight, as they do through a decorator. It is tried once."""
    if not (accepts(factory, "split") and env.has_wrapper_attr("task_ids")):
        return False

    def listed(split: str) -> set[str]:
        with closing(_made(name, factory, {**args, "split": split})) as other:
            return set(map(str, other.get_wrapper_attr("task_ids")))

    if name not in _hides_split:
        try:
            _hides_split[name] = listed("train") != listed("test")
        except TypeError:  # they lead to a function without one
            _hides_split[name] = False
    return _hides_split[name]


def _fixed_split(name: str, factory: Any) -> Any:
    """The split that a registration or a partial has chosen, if any."""
    spec = _spec(name)
    return {**getattr(factory, "keywords", {}), **(spec.kwargs if spec else {})}.get("split")


def _needs_split(name: str, factory: Any) -> bool:
    parameter = inspect.signature(factory).parameters.get("split") if callable(factory) else None
    return parameter is not None and parameter.default is parameter.empty and not _fixed_split(name, factory)


def _check_arguments(name: str, factory: Callable[..., Any], args: dict[str, Any]) -> None:
    parameters, spec = inspect.signature(factory).parameters, _spec(name)
    for key in args:
        if not accepts(factory, key):
            raise unknown(f"argument of {name}:", key, parameters)
    try:
        inspect.signature(factory).bind(**{**(spec.kwargs if spec else {}), **args})
    except TypeError as error:
        raise InputError(f"{name} is {error}. Give it with --env-arg KEY=VALUE.") from None
