"""Users' own environments: what they may leave out, their splits, their threads and their numbers."""

import copy
import json
import signal
import sqlite3
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest
import user_envs
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agentgym import InputError
from trainers import audit_credit, evaluate, read_groups, resolve, resolve_eval, train
from trainers.cli.main import main
from trainers.common.console import category_table
from trainers.rollout.contract import STEP_CAP, SUCCESS_RULE
from trainers.rollout.environments import make_env, with_split
from trainers.rollout.tasks import training_tasks

DOUBLER = "user_envs:doubler"
SMALL = {
    "updates": 2,
    "rollout": {"tasks": 2, "group_size": 2},
    "sampling": {"max_new_tokens": 4},
    "eval": {"episodes": 2},
}


def scored(env, agent="expert", limit=6, **settings):
    return evaluate(resolve_eval(env=f"user_envs:{env}", agent=agent, limit=limit, **settings))


def played(result):
    return [row["task_id"] for row in result["episodes"]]


@pytest.mark.parametrize(
    "env",
    [
        "Double",
        "TextSpace",
        "TextAlone",
        "Listed",
        "users/Double-v0",
        "SignalsAtStart",
        "ClosesLate",
        "OwnCheck",
    ],
)
def test_a_reward_without_a_success_flag_is_a_success(env):
    result = scored(env)
    assert (result["n"], result["success_rate"], result["mean_return"]) == (6, 1, 1)
    assert result["success_rule"] == SUCCESS_RULE


@pytest.mark.parametrize(("env", "mean_return"), [("NumpyScalars", 1), ("IsSuccess", -1)])
def test_a_success_flag_is_believed(env, mean_return):
    result = scored(env)
    assert (result["success_rate"], result["mean_return"], result["success_rule"]) == (1, mean_return, None)


def test_a_truncated_episode_is_no_success_whatever_it_earned():
    result = scored("PaysButNeverEnds")
    assert (result["success_rate"], result["mean_return"]) == (0, 1)


def test_silence_is_a_loss_in_an_environment_that_reports_its_wins():
    result = scored("ReportsOnlyWins", DOUBLER, 20)
    assert [row["success"] for row in result["episodes"]] == [
        row["replies"] != ["<action>0</action>"] for row in result["episodes"]
    ]
    assert 0 < result["success_rate"] < 1 and result["success_rule"] is None


def test_none_counts_as_left_out():
    result = scored("Nones")
    assert result["success_rate"] == 1 and result["success_rule"] == SUCCESS_RULE
    assert {(row["task"][:6], row["invalid_steps"]) for row in result["episodes"]} == {("Double", 0)}


def test_what_was_returned_does_not_change_with_the_next_step():
    with make_env("user_envs:Reuses", {}) as env:
        env.reset(seed=0)
        steps = [env.step("no") for _ in range(2)]
    seen = [(seen["images"][0].max(), seen["admissible"], info["tries"]) for seen, *_, info in steps]
    assert seen == [(1, ("1",), 1), (2, ("2",), 2)]


@pytest.mark.parametrize("call", ["reset", "step"])
def test_an_env_error_is_counted_and_has_no_score(call):
    result = scored("Failing", limit=20, env_args={"error": "EnvError", "call": call})
    assert 0 < result["errors"] == 20 - result["n"] and (result["success_rate"], result["mean_return"]) == (
        1,
        1,
    )


@pytest.mark.parametrize("call", ["reset", "step"])
@pytest.mark.parametrize("error", ["KeyError", "SystemExit", "BrokenPipeError"])
def test_any_other_exception_stops_the_run_and_names_its_task(error, call, tmp_path):
    command = f"eval --env user_envs:Failing --agent expert --limit 20 --out {tmp_path}/out.json"
    with pytest.raises((KeyError, RuntimeError), match=f" in {call}.* task '.*agentgym.EnvError"):
        main([*command.split(), "--env-arg", f"error={error}", f"call={call}"])
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize("env", ["Unseeded", "GlobalRandom"])
def test_tasks_that_are_drawn_without_the_seed_are_scored_with_a_warning(env):
    with pytest.warns(UserWarning) as warned:
        result = scored(env)
    assert any("cannot be repeated" in str(warning.message) for warning in warned)
    assert len({row["task"] for row in result["episodes"]}) > 1 and result["success_rate"] == 1


def test_a_plain_observation_is_also_the_task():
    with make_env("user_envs:Double", {}) as env:
        first, info = env.reset(seed=3)
        later, _, _, _, last = env.step("no")
        assert first["task"] == first["text"] == later["task"] and later["text"] == "No."
        assert env.metadata["plain_text"] and type(env.unwrapped) is user_envs.Double
        assert (last["task_id"], last["step"], last["valid"]) == (info["task_id"], 1, True)
        assert env.reset(seed=99, options={"task_id": info["task_id"]})[0] == first


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        ("OldStep", "old Gym API"),
        ("users/OldStep-v0", "old Gym API"),
        ("OldReset", r"must return \(observation, info\)"),
        ("NoSeed", "reset takes no seed"),
        ("NanReward", "finite number, not nan"),
        ("WordReward", "finite number, not '1'"),
        ("NoReward", "finite number, not None"),
        ("WordSuccess", "True or False, not 'False'"),
        ("PartSuccess", "True or False, not 0.5"),
        ("Numeric", "TextAdapter"),
        ("NumericActions", "Actions must be text"),
        ("WrongTask", r'info\["task_id"\] is 3'),
        ("CannotChoose", "takes no options"),
        ("IgnoresIds", "play one task over and over"),
        ("InOrder", "the first few tasks over and over"),
        ("SeededOnce", "the first few tasks over and over"),
        ("WordCommands", "must list strings"),
        ("forgets_split", "Pass it on"),
        ("SplitsAsList", "Declare splits"),
        ("one_instance", "a new one each time"),
        ("other_names", 'metadata = {"splits"'),
        ("random", "a class or a function"),
        ("users/Doubel-v0", "Did you mean 'users/Double-v0'"),
    ],
)
def test_a_broken_contract_is_refused_with_advice(env, advice):
    with pytest.raises(InputError, match=advice):
        scored(env)


@pytest.mark.parametrize(
    "env", ["make", "Listed", "passes_on", "hides_split", "needs_split", "users/Listed-v0", "Declared"]
)
def test_evaluation_plays_the_held_out_split(env):
    assert played(scored(env, limit=None)) == [str(number) for number in range(100, 108)]


@pytest.mark.parametrize(
    ("env", "args"),
    [("fixed_split", {}), ("users/Fixed-v0", {}), ("Listed", {"split": "train"}), ("no_split", {})],
)
def test_a_split_that_was_chosen_stays(env, args):
    result = scored(env, limit=None, env_args=args)
    assert len(played(result)) == 20 and result["env_args"].get("split") != "test"


def test_a_split_is_refused_where_it_would_change_nothing():
    with pytest.raises(InputError, match="cannot be given a split"):
        scored("no_split", env_args={"split": "test"})


@pytest.mark.parametrize("name", ["user_envs:Double", "user_envs:passes_on_in_vain"])
def test_seeds_are_tasks_and_no_two_splits_share_one(name):
    seeds = []
    for role in ("train", "validation", "test"):
        with make_env(name, with_split(name, {}, role)) as env:
            ids = env.get_wrapper_attr("task_ids")
            fresh = [task.task_id for task in training_tasks(env, 0, 0, 20)]
            assert len(ids) >= 500 and not set(fresh) & set(ids)
            for task_id in (*ids[:100], *fresh):
                env.reset(seed=0, options={"task_id": task_id})
                seeds.append(env.unwrapped.np_random_seed)
    assert len(set(seeds)) == 360


def test_a_wrapper_around_a_built_in_is_the_users():
    result = scored("wrapped_built_in")
    assert result["success_rate"] == 1 and played(result)[0] == "test/0"


@pytest.mark.parametrize(("env", "first"), [("built_in_without_split", "train/0"), ("swallows_split", "0")])
def test_tasks_that_are_not_held_out_are_not_called_test_tasks(env, first):
    with pytest.warns(UserWarning, match="also the tasks that it is trained on"):
        result = scored(env)
    assert played(result)[0] == first and "split" not in result["env_args"]


@pytest.mark.parametrize("env", ["FewRows", "FewRowsAnySplit", "ignores_split"])
def test_test_tasks_that_are_also_trained_on_are_said_to_be(env):
    with pytest.warns(UserWarning, match="tasks are also trained on"):
        scored(env)


@pytest.mark.parametrize("env", ["Double", "Listed", "Declared", "Secret"])
def test_held_out_tasks_need_no_warning(env, recwarn):
    scored(env)
    assert not recwarn


def test_a_string_called_hint_and_a_32_bit_generator_do_no_harm():
    with make_env("user_envs:Oldish", {}) as env:
        first, second = (env.reset(seed=2**40 + n, options={"task_id": "3"})[0] for n in (1, 2))
        assert first != second and not env.has_wrapper_attr("hint") and env.has_wrapper_attr("expert_action")


def test_an_environment_is_found_by_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my-task.py").write_text("from user_envs import Double as make")
    (tmp_path / "json.py").touch()
    assert evaluate(resolve_eval(env=f"{tmp_path}/my-task.py:make", agent="expert", limit=2))["n"] == 2
    for file, advice in (("json.py", "Rename the file"), ("absent.py", "no such file")):
        with pytest.raises(InputError, match=advice):
            make_env(f"{tmp_path}/{file}:make", {})


def test_an_episode_that_never_ends_is_truncated():
    settings = {"agent": DOUBLER, "chat": {"history": "none", "max_invalid_streak": 0}}
    with pytest.warns(UserWarning, match="max_steps=N"):
        assert max(row["steps"] for row in scored("Endless", limit=3, **settings)["episodes"]) == STEP_CAP
    result = scored("Endless", env_args={"max_steps": 7}, **settings)
    assert {row["steps"] for row in result["episodes"]} == {1, 7} and result["max_steps"] == 7


@pytest.mark.parametrize("args", [{}, {"opens_in_reset": True}, {"instant": True}])
def test_a_database_gives_the_same_episodes_at_any_concurrency(args):
    user_envs.Database.threads.clear()
    results = [scored("Database", DOUBLER, 24, env_args=args, concurrency=count) for count in (1, 8)]
    assert results[0]["episodes"] == results[1]["episodes"] and 0 < results[0]["success_rate"] < 1
    assert scored("Database", env_args=args)["success_rate"] == 1
    assert {len(threads) for threads in user_envs.Database.threads} == {1}


@pytest.mark.parametrize(
    "command",
    [
        "play {env} --agent expert --seed 1",
        "train sft --env {env} --model nano --out {out} --updates 1 --rollout.tasks 8 --eval.episodes 2 "
        "--sampling.max-new-tokens 4 --algorithm.noise 0.3 --algorithm.blocks 1",
    ],
    ids=["play", "demonstrations"],
)
def test_each_command_keeps_an_instance_on_one_thread(command, tmp_path):
    user_envs.Database.threads.clear()
    assert main(command.format(env="user_envs:Database", out=tmp_path / "out").split()) == 0
    assert {len(threads) for threads in user_envs.Database.threads} == {1}
    assert set.union(*user_envs.Database.threads) != {threading.main_thread()}


def test_the_audit_keeps_each_copy_on_one_thread():
    user_envs.Database.threads.clear()
    sizes = {"tasks": 4, "group_size": 4, "branches": 2, "sampling": {"constrained": True, "temperature": 50}}
    assert audit_credit(env="user_envs:Database", model="nano", methods=("grpo",), **sizes)["steps"]
    assert {len(threads) for threads in user_envs.Database.threads} == {1}


def test_a_tool_class_stays_on_its_episodes_thread():
    class Tools:
        def __init__(self):
            self.database = sqlite3.connect(":memory:")

        def ask(self) -> int:
            """The answer."""
            return self.database.execute("SELECT 42").fetchone()[0]

    def agent(messages):
        return messages[-1]["content"] if len(messages) > 2 else '<tool_call>{"name": "ask"}</tool_call>'

    arguments = {
        "data": [{"prompt": f"Question {number}"} for number in range(24)],
        "reward": lambda reply: float("42" in reply and "thread" not in reply),
        "tools": [Tools],
        "threads": True,
    }
    result = evaluate(env="agentgym/Prompts-v0", env_args=arguments, agent=agent, concurrency=8)
    assert (result["success_rate"], result["metrics"]["env/tool_errors"]) == (1, 0)


def test_a_copy_stays_on_its_thread_which_ends_with_the_last_one():
    env = make_env("user_envs:Database", {})
    env.reset(seed=1)
    twin = copy.deepcopy(env)
    (thread,) = env.unwrapped.used_on
    env.close()
    assert twin.step(twin.get_wrapper_attr("reference")())[1] == 1 and twin.unwrapped.used_on == {thread}
    twin.close()
    thread.join(20)
    assert thread is not threading.main_thread() and not thread.is_alive()


def test_slow_environments_step_side_by_side():
    assert scored("Meeting", limit=4)["success_rate"] == 1


def test_an_event_loop_is_missed_only_where_none_is_made(monkeypatch):
    monkeypatch.setattr(sys, "gettrace", lambda: None)
    assert scored("MakesALoop")["success_rate"] == 1
    with pytest.raises(InputError, match="no current event loop"):
        scored("WantsALoop")


@pytest.mark.parametrize("env", ["SharedDatabase", "Alarmed"])
def test_an_environment_that_hides_its_need_of_the_main_thread_is_told(env, monkeypatch):
    monkeypatch.setattr(sys, "gettrace", lambda: None)  # as it is without coverage
    with pytest.raises(InputError, match=r'metadata\["instant"\] = True'):
        scored(env)
    assert scored(env, env_args={"instant": True})["success_rate"] == 1


def test_an_instant_environment_is_told_that_overlap_leaves_the_main_thread(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "gettrace", lambda: None)
    settings = SMALL | {"rollout": {**SMALL["rollout"], "overlap": True}, "env_args": {"instant": True}}
    with pytest.raises(InputError, match=r"without rollout\.overlap"):
        train(resolve("grpo", env="user_envs:SharedDatabase", model="nano", **settings), tmp_path, quiet=True)


def test_an_environment_that_copes_without_signals_runs(monkeypatch):
    monkeypatch.setattr(sys, "gettrace", lambda: None)
    with pytest.warns(UserWarning, match="If it relies on signals"):
        assert scored("CopesWithoutSignals")["success_rate"] == 1


def test_a_process_gives_an_environment_a_main_thread():
    hardware = {"env_processes": True, "live_episodes": 1}
    assert scored("SharedDatabase", hardware=hardware)["success_rate"] == 1


@pytest.mark.parametrize("hardware", [{}, {"env_processes": True, "live_episodes": 1}])
def test_info_may_hold_anything(hardware, tmp_path):
    evaluate(env="user_envs:NotJson", agent="expert", limit=2, hardware=hardware, out=tmp_path / "out.json")
    result = json.loads((tmp_path / "out.json").read_text())
    assert (result["success_rate"], result["metrics"], result["max_steps"]) == (1, {"env/1": 2}, 2)


def test_ctrl_c_ends_a_run_whose_environment_is_stuck(tmp_path):
    command = (
        f"-m trainers eval --env {Path(user_envs.__file__)}:Stuck --agent expert --out {tmp_path}/o.json"
    )
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    options = {"stdout": subprocess.PIPE, "text": True, "preexec_fn": heed_ctrl_c}
    with subprocess.Popen([sys.executable, *command.split()], **options) as process:
        try:
            assert "stepping" in process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()


def test_an_environments_numbers_reach_the_evaluation(tmp_path, capsys):
    out = tmp_path / "result.json"
    assert main(f"eval --env user_envs:Counting --agent {DOUBLER} --limit 20 --out {out}".split()) == 0
    result, shown = json.loads(out.read_text()), capsys.readouterr().out
    won = result["success_rate"]
    expected = {"tries": 2 - won, "odd": 1 - won, "penalty": 7, "loss": 9, "success_rate": 5}
    assert 0 < won < 1 and result["mean_return"] == pytest.approx(3 * won - (1 - won))
    assert result["metrics"] == pytest.approx({f"env/{name}": value for name, value in expected.items()})
    for line in (SUCCESS_RULE, f"Mean return: {result['mean_return']:.3f}", "Mean env/penalty: 7"):
        assert line in shown


@pytest.mark.parametrize(
    ("categories", "rows"),
    [(["all"], ["all"]), ([""], ["all"]), (["a"], ["a", "all"]), ("ab", [*"ab", "all"])],
)
def test_the_table_has_no_row_that_only_repeats_the_total(categories, rows):
    figures = {"n": 2, "success_rate": 0.5, "ci95": (0, 1)}
    table = category_table({"success": {**figures, "by_category": dict.fromkeys(categories, figures)}})
    assert list(table.columns[0].cells) == rows


def test_an_environments_numbers_reach_the_run(tmp_path, capsys):
    save = {"trajectories_every": 1, "tensorboard": True}
    train(resolve("grpo", env="user_envs:Counting", model="nano", save=save, **SMALL), tmp_path)
    row = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert (row["env/tries"], row["env/success_rate"], row["success_rate"]) == (2, 5, 0)
    rollout = read_groups(tmp_path / "trajectories/000001.jsonl.gz")[0].trajectories[0]
    assert rollout.metrics["env/loss"] == 9 and rollout.success_inferred
    events = EventAccumulator(str(next(tmp_path.rglob("events.out.*")))).Reload()
    assert events.Scalars("train/env/penalty")[0].value == events.Scalars("eval/env/penalty")[0].value == 7
    assert capsys.readouterr().out.count(SUCCESS_RULE) == 1


@pytest.mark.parametrize("instant", [False, True])
def test_a_database_trains_from_scratch_with_overlap(instant, tmp_path):
    user_envs.Database.threads.clear()
    settings = SMALL | {"rollout": {**SMALL["rollout"], "overlap": True}, "env_args": {"instant": instant}}
    train(resolve("grpo", env="user_envs:Database", model="scratch", **settings), tmp_path, quiet=True)
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 2
    assert instant or {len(threads) for threads in user_envs.Database.threads} == {1}


def test_training_evaluates_on_test_where_no_splits_are_declared(tmp_path):
    settings = {"env": "user_envs:Listed", "model": "nano", **SMALL, "updates": 1}
    result = train(resolve("grpo", **settings), tmp_path / "run", quiet=True)
    assert played(result.after) == ["100", "104"]
    with pytest.raises(InputError, match="on the test split"):
        train(resolve("grpo", **settings, save={"keep_best": True}), tmp_path / "best", quiet=True)


def test_ignored_task_ids_stop_training_only_if_it_evaluates(tmp_path):
    settings = {"env": "user_envs:IgnoresIds", "model": "nano", **SMALL, "updates": 1}
    with pytest.warns(UserWarning, match="same task"):
        with pytest.raises(InputError, match="over and over"):
            train(resolve("grpo", **settings), tmp_path / "scored", quiet=True)
        train(resolve("grpo", **settings | {"eval": {"episodes": 0}}), tmp_path / "run", quiet=True)
