"""`agentgym check`, and its quick part."""

import random
import sys

import pytest
import user_envs

from trainers import check_env
from trainers.cli.main import main
from trainers.rollout import checking
from trainers.rollout.environments import check_data, make_env


@pytest.mark.parametrize(
    "env", ["Double", "TextAlone", "NumpyScalars", "Listed", "Declared", "Secret", "Database", "no_split"]
)
def test_a_sound_environment_passes(env):
    report = check_env(f"user_envs:{env}")
    assert report.ok and not report.skipped, report.faults


@pytest.mark.parametrize(
    "env",
    [
        "examples.frozen_lake:make",
        *(f"agentgym/{name}-v0" for name in ("Household", "SearchQA", "Math", "VideoQA")),
    ],
)
def test_our_own_pass(env, monkeypatch):
    monkeypatch.setattr(checking, "_TASKS", 2)
    monkeypatch.setattr(checking, "_COMPARED_TASKS", 10)
    assert check_env(env).faults == []


@pytest.mark.parametrize(
    ("env", "check", "advice"),
    [
        ("OldReset", "reset and tasks", "(observation, info)"),
        ("IgnoresIds", "reset and tasks", 'options["task_id"]'),
        ("Unseeded", "reset and tasks", "self.np_random"),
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
    if env not in ("Unseeded", "GlobalRandom", "Dying"):
        assert list(faults) == [check]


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
