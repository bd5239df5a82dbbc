"""Programs and scripts written against the release keep working. Additions are allowed."""

import importlib
import inspect
import json
import pkgutil
from inspect import Parameter
from pathlib import Path

import gymnasium as gym
import probes
import pytest

from trainers.presets import load_settings
from trainers.suites import SUITES
from wrappers import load_template

HERE = Path(__file__).parent
SURFACE = json.loads((HERE / "surface.json").read_text(encoding="utf-8"))

# Helpers that no `__all__` and no page of the release named, and that are no longer in their module.
GONE = {
    "agentgym.retrieval.encoder": ("Encoder",),
    "trainers.samplers.caches": ("SequenceCache",),
    "trainers.credit": ("credit_by_step",),
    "trainers.exporting": ("export",),
    "trainers.staged_training": ("train_stages",),
    "trainers.comparison.results": ("last_evaluation",),
    "trainers.report.runs": ("numbered_files",),
    "agentgym.maths.checkers": ("stop_workers",),
    "agentgym.blocks.task_files": ("read_tasks",),
    "agentgym.voxelcraft.expert.sight": ("nearest_first",),
    "agentgym.voxelcraft.species": ("Species", "species"),
    "agentgym.voxelcraft.tools": ("Weapon", "weapon"),
    "agentgym.voxelcraft.view.poses": ("Hand",),
    "agentgym.voxelcraft.view.world": ("Sky",),
    "agentgym.maths.numerals": ("is_unit",),
    "agentgym.questions.clip_layouts": ("clip_question",),
    "agentgym.questions.contents": ("Contents",),
    "agentgym.questions.golds": ("search_answers",),
    "agentgym.questions.limits": ("expands_too_far",),
    "agentgym.questions.passages": ("CarriedPassages",),
    "agentgym.questions.streams": ("too_compressed",),
    "agentgym.household.engine": ("Treatment",),
    "agentgym.video.containers": ("Contents",),
    "agentgym.video.locating": ("File",),
    "agentgym.video.scenes": ("Sound",),
    "agentgym.video.mp4": ("playable_frame",),
    "agentgym.video.sampling": ("sample_scene",),
    "agentgym.alfworld.pddl": ("sections",),
    "agentgym.household.feedback": ("introduction",),
    "agentgym.http_replies": ("read_body",),
    "agentgym.minecraft.process": ("Deadline",),
    "agentgym.minecraft.staging": ("Tick",),
}

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parameters(arguments):
    return inspect.signature(eval(f"lambda {arguments[1:-1]}: None")).parameters


def broken_calls(released, current):
    """The ways in which a call that fits the `released` arguments may not fit the `current` ones."""
    if released is None:
        return []
    if current is None:
        return ["it is not callable"]
    old, new = parameters(released), parameters(current)
    positions = [name for name, parameter in new.items() if parameter.kind in POSITIONAL]
    faults = []
    for position, (name, was) in enumerate(old.items()):
        if was.kind in VARIADIC:
            if was.kind not in {parameter.kind for parameter in new.values()}:
                faults.append(f"{was} is gone")
            elif was.kind is Parameter.VAR_POSITIONAL and len(positions) > position:
                faults.append(f"{was} has moved")
        elif name not in new:
            faults.append(f"{name} is gone")
        elif new[name].kind not in (was.kind, Parameter.POSITIONAL_OR_KEYWORD):
            faults.append(f"{name} is {new[name].kind.description}")
        elif was.kind in POSITIONAL and positions.index(name) != position:
            faults.append(f"{name} has moved")
        elif probes.is_optional(was) and not probes.is_optional(new[name]):
            faults.append(f"{name} is required")
    added = (parameter for name, parameter in new.items() if name not in old)
    required = (p.name for p in added if p.kind not in VARIADIC and not probes.is_optional(p))
    return faults + [f"{name} is new and required" for name in required]


def broken_members(section, find_owner):
    owners = {name: find_owner(name) for name in {path.rpartition(".")[0] for path in SURFACE[section]}}
    faults = {}
    for path, released in SURFACE[section].items():
        name, _, member = path.rpartition(".")
        if member not in probes.members(owners[name]):
            faults[path] = ["it is gone"]
        elif released and (found := broken_calls(released, probes.arguments(getattr(owners[name], member)))):
            faults[path] = found
    return faults


@pytest.mark.parametrize(
    ("released", "current", "faults"),
    [
        ("(a, /, b=..., *, c)", "(a, b=..., c=..., d=..., **more)", []),
        ("(a, b)", "(a)", ["b is gone"]),
        ("(a, b=...)", "(a, c=..., b=...)", ["b has moved"]),
        ("(a, b)", "(a, /, *, b)", ["a is positional-only", "b is keyword-only"]),
        ("(a=...)", "(a, *, b)", ["a is required", "b is new and required"]),
        ("(*rest, **more)", "(a=..., *rest)", ["*rest has moved", "**more is gone"]),
        ("()", None, ["it is not callable"]),
    ],
)
def test_a_change_of_arguments_is_judged_by_the_calls_that_it_breaks(released, current, faults):
    assert broken_calls(released, current) == faults


def test_every_module_imports_and_has_its_functions_and_classes():
    missing = {}
    for path, names in SURFACE["modules"].items():
        try:
            module = importlib.import_module(path)
        except ModuleNotFoundError as error:
            if error.name != "vllm":  # the path was found, but its names can be checked only with vLLM
                raise
            continue
        if lost := {name for name in names.split() if not hasattr(module, name)} - set(GONE.get(path, ())):
            missing[path] = sorted(lost)
    assert missing == {}


@pytest.mark.parametrize("module", SURFACE["exported"])
def test_a_star_import_gives_what_it_gave(module):
    assert set(SURFACE["exported"][module].split()) <= set(importlib.import_module(module).__all__)


@pytest.mark.parametrize("name", SURFACE["names"])
def test_a_public_name_keeps_its_path_and_arguments(name):
    assert broken_calls(SURFACE["names"][name], probes.arguments(pkgutil.resolve_name(name))) == []


def test_classes_keep_their_fields_hooks_and_documented_methods():
    assert broken_members("members", pkgutil.resolve_name) == {}


def test_environments_keep_their_documented_attributes_and_methods():
    assert broken_members("instances", probes.instance) == {}


@pytest.mark.parametrize("name", SURFACE["environments"])
def test_an_environment_keeps_its_id_and_arguments(name):
    factory = pkgutil.resolve_name(gym.spec(name).entry_point)
    assert broken_calls(SURFACE["environments"][name], probes.arguments(factory)) == []


@pytest.mark.parametrize("subcommand", SURFACE["flags"])
def test_a_command_keeps_its_flags_and_their_choices(subcommand):
    shared = SURFACE["flags"][subcommand.split()[0]] if subcommand.startswith("train") else ""
    assert set(f"{shared} {SURFACE['flags'][subcommand]}".split()) - probes.flags(subcommand) == set()


def test_presets_suites_templates_and_routes_keep_their_names():
    assert all(load_settings(preset) for preset in SURFACE["presets"])
    assert {name: list(SUITES[name].parts) for name in SURFACE["suites"]} == SURFACE["suites"]
    assert all(load_template(template).prompt for template in SURFACE["templates"])
    assert set(SURFACE["routes"]) <= set(probes.routes(HERE / "files" / "corpus.jsonl"))
