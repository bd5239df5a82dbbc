"""The audit, on a game whose true advantages are known."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from ladder_envs import exact_advantage
from trainer_kit import HOUSEHOLD, coin_tosser

from agentgym import InputError
from trainers import audit_credit, write_report
from trainers.algorithms import ALGORITHMS
from trainers.algorithms.base import Algorithm
from trainers.audit.correlations import Steps
from trainers.cli.main import main

LADDER = "ladder_envs:Ladder"
PLAYING = {"chat": {"template": "compact", "history": "none"}, "sampling": {"constrained": True}}


@dataclass
class Exact(Algorithm):
    sign: float = 1.0

    def advantages(self, rollouts):
        grip = self.run.config.env_args.get("grip", 1.0)
        return [
            [self.sign * exact_advantage(s.observation, s.action, grip) for s in r.steps] for r in rollouts
        ]


@dataclass
class Backwards(Exact):
    sign: float = -1.0


EXACT, BACKWARDS = f"{__name__}:Exact", f"{__name__}:Backwards"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return coin_tosser(tmp_path_factory.mktemp("tosser"))


def audit(model, env=LADDER, **settings):
    return audit_credit(
        env=env, model=model, **{**PLAYING, "tasks": 12, "group_size": 4, "episodes": 2, **settings}
    )


@pytest.mark.parametrize("env_args", [{}, {"grip": 0.7}, {"grip": 0.7, "own_generator": True}])
def test_it_recovers_the_exact_advantages(model, env_args):
    result = audit(model, env_args=env_args, methods=(EXACT, BACKWARDS, "grpo"), branches=48, episodes=1)
    found = np.array([step["advantage"] for step in result["steps"]])
    exact = np.array(result["methods"][EXACT]["credit"])
    assert len(found) == 12 * 3 and np.abs(exact).max() > 0.2
    # The standard error of one estimate is at most sqrt(2 * 0.25 / 48) = 0.1.
    assert np.sqrt(np.mean((found - exact) ** 2)) < 0.11
    assert np.polyfit(exact, found, 1)[0] == pytest.approx(1, abs=0.2)
    own, backwards, grpo = result["methods"].values()
    assert own["correlation"] == pytest.approx(np.corrcoef(exact, found)[0, 1], abs=1e-4)
    assert own["correlation"] == pytest.approx(result["ceiling"], abs=0.08)
    assert backwards["correlation"] == pytest.approx(-own["correlation"])
    assert own["shuffled"]["correlation"] < own["ci95"][0] and grpo["correlation"] < own["ci95"][0]
    assert own["within_episodes"]["correlation"] > 0.7 and grpo["within_episodes"]["correlation"] is None
    assert grpo["shuffled"]["correlation"] == pytest.approx(grpo["correlation"])


def test_penalties_are_left_out_of_the_truth_and_a_discount_is_applied(model):
    def last_steps(**settings):
        steps = audit(model, methods=("grpo",), tasks=4, branches=2, **settings)["steps"]
        return [step["advantage"] for step in steps if step["step"] == 2], steps

    plain, steps = last_steps()
    assert last_steps(rollout={"revisit_penalty": 0.5, "invalid_penalty": 0.5})[1] == steps
    same_end, discounted = last_steps(gamma=0.5)
    assert same_end == plain
    assert [s["advantage"] for s in discounted[::3]] == pytest.approx(
        [s["advantage"] / 4 for s in steps[::3]]
    )


def test_every_method_is_audited_and_the_file_is_drawn(tmp_path):
    out, model = tmp_path / "audit.json", coin_tosser(tmp_path / "model", bias=0.1)
    audit(model, out=out, tasks=32, critic_updates=12, learner={"lr": 3e-3})
    result = json.loads(out.read_text())
    assert list(result["methods"]) == [name for name in ALGORITHMS if name not in ("sft", "sdpo", "distill")]
    assert set(result["skipped"]) == {"sdpo", "distill"} and "top_k = 0" in result["skipped"]["sdpo"]
    for name, method in result["methods"].items():
        low, high = method["ci95"]
        assert 0 < low < method["correlation"] < high, name
    for name in ("gigpo", "hgpo", "g2po", "ppo"):
        assert result["methods"][name]["within_episodes"]["ci95"][0] > 0, name
    assert {name for name, each in result["methods"].items() if "shuffled_blocks" in each} == {
        "oppo",
        "stepopsd",
    }
    write_report(out, out=tmp_path / "page.html")
    assert "oppo, shuffled blocks" in (tmp_path / "page.html").read_text()


def test_a_method_that_the_environment_cannot_serve_is_named(model):
    result = audit(model, "ladder_envs:Stateless", tasks=4, branches=2, critic_updates=0)
    assert set(result["skipped"]) == {"gigpo", "hgpo", "g2po", "sdpo", "distill"}
    assert "grow" in result["methods"]
    with pytest.raises(InputError, match=r"hgpo cannot be audited.*state_key"):
        audit(model, "ladder_envs:Stateless", tasks=4, branches=2, methods=("hgpo",))


@pytest.mark.parametrize(
    ("env", "cause"),
    [("WithDatabase", "sqlite3"), ("KeptElsewhere", "did not go on"), ("Restarting", "step fails")],
)
def test_an_environment_that_cannot_be_copied_is_refused(env, cause, model):
    with pytest.raises(InputError, match=f"cannot be copied.*{cause}"):
        audit(model, f"ladder_envs:{env}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_args": {"grip": 0.0}}, "both wins and loses"),
        ({"branches": 3}, "branches"),
        ({"episodes": 5}, "more than the 4"),
        ({"methods": ("sft",)}, "imitates"),
        ({"methods": ("grop",)}, "grpo"),
    ],
)
def test_an_audit_that_could_say_nothing_is_refused(settings, message, model):
    with pytest.raises(InputError, match=message):
        audit(model, **{"tasks": 2, "branches": 2, **settings})


def test_the_command(tmp_path, capsys):
    (tmp_path / "short.toml").write_text(
        "[rollout]\nmax_steps = 8\n[algorithm]\nname = 'grow'\ngamma = 0.5\n"
    )
    command = f"audit --env {HOUSEHOLD} --model nano --tasks 6 --group-size 3 --episodes 1 --branches 4"
    command = [*command.split(), "--methods", "grow", "gigpo", "--config", str(tmp_path / "short.toml")]
    assert main([*command, "--out", str(tmp_path / "a.json")]) == 0
    result = json.loads((tmp_path / "a.json").read_text())
    assert [each["settings"]["gamma"] for each in result["methods"].values()] == [0.5, 0.95]
    assert f"{result['methods']['grow']['correlation']:.2f} (" in capsys.readouterr().out
    assert main([*command, "--out", str(tmp_path / "a.json")]) == 2


def test_intervals_cover_the_true_correlation_when_a_tasks_steps_go_together():
    rng, tasks = np.random.default_rng(0), np.repeat(np.arange(60), 10)
    steps, covered = Steps(tasks, tasks), 0
    for _ in range(100):
        x, noise = (rng.normal(size=60)[tasks] + rng.normal(size=600) for _ in range(2))
        low, high = steps.compare(x, x + noise)["ci95"]
        covered += low < 0.5**0.5 < high
    assert 88 <= covered <= 99


def test_the_shuffled_control_is_the_mean_over_shuffles_inside_episodes():
    rng, episodes = np.random.default_rng(0), np.repeat(np.arange(20), 5)
    truth = rng.normal(size=20)[episodes] + rng.normal(size=100)
    credit = truth + rng.normal(size=100)
    shuffles = (rng.permuted(credit.reshape(20, 5), axis=1).flatten() for _ in range(2000))
    expected = np.mean([np.corrcoef(each, truth)[0, 1] for each in shuffles])
    found = Steps(episodes // 2, episodes).compare(credit, truth)["shuffled"]["correlation"]
    assert found == pytest.approx(expected, abs=0.005)
