"""`agentgym check`, and its quick part."""

import random
import sys

import pytest
import user_envs
from minecraft_kit import rigs
from openenv_kit import serving
from prompt_kit import ROWS, price, right_total

from trainers import check_env
from trainers.cli.main import main
from trainers.rollout import checking
from trainers.rollout.environments import check_data, make_env

rig = rigs("recorded-minerl")


@pytest.mark.parametrize(
    "env", ["Double", "TextAlone", "NumpyScalars", "Listed", "Declared", "Secret", "Database", "no_split"]
)
def test_a_sound_environment_passes(env):
    report = check_env(f"user_envs:{env}")
    assert report.ok and not report.skipped, report.faults


@pytest.fixture
def faults_of(monkeypatch):
    monkeypatch.setattr(checking, "_TASKS", 2)
    monkeypatch.setattr(checking, "_COMPARED_TASKS", 10)
    return lambda env, **args: check_env(env, args).faults


@pytest.mark.parametrize(
    "env",
    [
        "examples.frozen_lake:make",
        *(
            f"agentgym/{name}-v0"
            for name in ("Household", "SearchQA", "Math", "VideoQA", "VoxelCraft", "BabyAI", "Reasoning")
        ),
    ],
)
def test_our_own_pass(env, faults_of):
    if "BabyAI" in env:
        pytest.importorskip("minigrid")
    assert faults_of(env) == []


def test_alfworld_passes(faults_of, alfworld_data):
    assert faults_of("agentgym/ALFWorld-v0", data=str(alfworld_data)) == []


def test_prompts_pass(faults_of):
    assert faults_of("agentgym/Prompts-v0", data=ROWS, reward=right_total, tools=[price]) == []


def test_a_served_environment_passes(faults_of):
    with serving("agentgym/Math-v0") as url:
        assert faults_of("agentgym/OpenEnv-v0", url=url) == []


def test_minecraft_passes(faults_of, rig):
    assert faults_of("agentgym/Minecraft-v0", data=rig.data, frame_size=(320, 180), max_steps=5) == []


@pytest.mark.parametrize(
    ("env", "check", "advice"),
    [
        ("OldReset", "reset and tasks", "(observation, info)"),
        ("IgnoresIds", "reset and tasks", 'options["task_id"]'),
        ("Unseeded", "reset and tasks", "self.np_random"),
        ("InOrder", "reset and tasks", "the same sequence of tasks"),
        ("OldStep", "step", "old Gym API"),
        ("NanReward", "step", "finite"),
        ("Brittle", "odd actions", "step('') raised ValueError"),
        ("Dying", "odd actions", "the server is gone"),
        ("Endless", "episodes end", "truncated=True"),
        ("GlobalRandom", "random state", "`random`"),
        ("SeedsGlobally", "random state", "`numpy.random`"),
        ("Leaky", "repeatable", "Have reset set up"),
        ("SharesState", "instances are apart", "Keep state on self"),
        ("one_instance", "instances are apart", "the same object"),
        ("SharedDatabase", "on another thread", 'metadata["instant"]'),
        ("MainOnly", "on another thread", 'metadata["instant"]'),
        ("ignores_split", "splits", "20 of 20 test tasks"),
        ("BadExpert", "expert", "lost 8 of 8"),
        ("Telling", "reference", "an agent can copy it"),
    ],
)
def test_each_fault_is_found_and_has_advice(env, check, advice, monkeypatch):
    monkeypatch.setattr(sys, "gettrace", lambda: None)  # as it is without coverage
    report = check_env(f"user_envs:{env}")
    faults = {name: found[0].text for name, found in report.results.items() if found and found[0].fault}
    assert not report.ok and advice in faults[check]
    if env not in ("Unseeded", "InOrder", "GlobalRandom", "Dying"):
        assert list(faults) == [check]


def test_a_class_or_a_function_is_checked_as_its_name_is():
    assert check_env(user_envs.Double).ok
    assert "old Gym API" in check_env(lambda: user_envs.OldStep()).faults[0]


def test_the_exit_status_says_whether_the_contract_is_kept(capsys):
    assert main(["check", "user_envs:SharedDatabase", "--env-arg", "instant=true"]) == 0
    assert "note    step: The environment gives no" in capsys.readouterr().out
    assert main(["check", "user_envs:OldStep"]) == 1
    shown = capsys.readouterr().out
    assert "FAULT   step: " in shown and "skipped" in shown
    assert main(["check", "user_envs:Absent"]) == 2


def test_the_quick_part_takes_no_step_and_leaves_random_state_alone(monkeypatch):
    monkeypatch.setattr(user_envs.GlobalRandom, "step", lambda self, action: pytest.fail("It stepped."))
    with make_env("user_envs:GlobalRandom", {}) as env:
        before = random.getstate()
        with pytest.warns(UserWarning) as warned:
            check_data(env)
    assert "global state" in str(warned[0].message) and "cannot be repeated" in str(warned[1].message)
    assert random.getstate() == before
