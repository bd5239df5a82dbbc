import copy
import pickle
import random
import re
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import wrappers
from agentgym import EnvError, InputError
from agentgym.errors import MissingExtra
from agentgym.reasoning import env as module
from agentgym.reasoning.env import MIX
from agentgym.sandbox import CodeFailed

REASONING = "agentgym/Reasoning-v0"


def start(name, number=0, split="train", **arguments):
    env = gym.make(REASONING, data=name, split=split, **arguments).unwrapped
    return env, env.reset(options={"task_id": f"{split}/{name}/{number}"})[0]["task"]


def reward(env, answer):
    return copy.deepcopy(env).step(answer)[1]


def test_gymnasiums_checker_passes():
    check_env(gym.make(REASONING, render_mode="ansi").unwrapped)


@pytest.mark.parametrize(("mode", "options"), [("sync", {}), ("async", {"shared_memory": False})])
def test_lanes_of_a_vector_environment_play_their_own_tasks(mode, options):
    lanes = gym.make_vec(REASONING, 2, mode, vector_kwargs=options)
    lanes.reset(options={"task_id": ["train/maze/0", "train/basic_arithmetic/0"]})
    rewards = lanes.step((start("maze")[0].reference(), "no idea"))[1]
    lanes.close()
    assert list(rewards) == [1, 0]


def test_the_default_mix_lists_each_generator_equally_and_draws_fresh_tasks():
    env = gym.make(REASONING, data=None).unwrapped
    names = [task_id.split("/")[1] for task_id in set(env.task_ids)]
    assert [names.count(name) for name in MIX] == [125] * 8
    env = gym.make(REASONING, data="gcd, lcm").unwrapped
    drawn = [env.reset(seed=seed)[1] for seed in range(8)]
    assert len({info["task_id"] for info in drawn} - set(env.task_ids)) == 8
    assert {info["category"] for info in drawn} == {"gcd", "lcm"}


@pytest.mark.parametrize(
    "name",
    [
        *MIX,
        *("graph_color", "propositional_logic", "rubiks_cube", "puzzle24", "coin_flip", "complex_arithmetic"),
        *("simple_integration", "intermediate_integration", "polynomial_multiplication", "n_queens"),
    ],
)
def test_the_reference_wins_and_junk_does_not(name):
    env, _ = start(name)
    assert (reward(env, env.reference()), reward(env, "banana")) == (1, 0)


def test_an_integral_that_the_library_leaves_undone_is_done_in_the_reference():
    env, _ = start("intermediate_integration", 23)
    theirs = pickle.loads(bytes.fromhex(env._attempt.question.entry))["answer"]
    assert "Integral" in theirs and (reward(env, theirs), reward(env, env.reference())) == (0, 1)


def test_an_answer_worked_out_from_the_question_wins_through_chat():
    chat = wrappers.Chat(gym.make(REASONING, data="gcd"))
    messages, info = chat.reset(seed=0)
    answer = np.gcd.reduce([int(number) for number in re.findall(r"\d+", messages[-1]["content"])])
    assert (info["score"], info["success"]) == (0, False)
    *_, won, ended, _, info = chat.step(f"<think><answer>0</answer></think><answer> {answer} </answer>")
    assert (won, ended, info["success"], info["score"], info["answer"]) == (1, True, True, 1, str(answer))


def test_partial_credit_is_reported_and_not_paid():
    env, _ = start("basic_arithmetic")
    _, paid, ended, _, info = env.step(f"{env.reference()} or so")
    assert (paid, ended, info["success"]) == (0, True, False) and 0 < info["score"] < 1
    assert env.step(env.reference())[1] == 0


def test_only_an_empty_reply_may_be_tried_again():
    env, _ = start("gcd", max_steps=2)
    _, _, ended, truncated, info = env.step("<answer> </answer>")
    assert (ended, truncated, info["valid"]) == (False, False, False)
    assert pickle.loads(pickle.dumps(env)).step(env.reference())[1] == 1


def test_ids_keep_their_meaning():
    """It fails if a release of reasoning-gym changes the default mix's puzzles."""
    assert gym.make(REASONING, split="test").unwrapped.data_hash()[:12] == "01e137d868b6"
    mixed = gym.make(REASONING, data=["maze", "gcd"]).reset(options={"task_id": "train/gcd/7"}, seed=3)
    assert mixed[0]["task"] == start("gcd", 7)[1] != start("gcd", 8)[1]


def test_no_question_is_in_two_splits_even_where_there_are_few():
    splits = [
        {start("tower_of_hanoi", n, split)[1] for n in range(12)} for split in ("train", "valid", "test")
    ]
    assert len(set.union(*splits)) == sum(map(len, splits)) < 36


@pytest.mark.parametrize("name", ["pool_matrix", "list_functions"])  # they use the global generators
def test_global_random_state_is_neither_read_nor_changed(name):
    tasks = []
    for seed in (1, 2):
        module._puzzle.cache_clear()
        random.seed(seed)
        np.random.seed(seed)
        tasks.append(start(name)[1])
        assert random.random() == random.Random(seed).random()
        assert np.random.rand() == np.random.RandomState(seed).rand()
    assert tasks[0] == tasks[1]


@pytest.mark.parametrize("name", ["countdown", "n_queens", "spiral_matrix", "simple_integration"])
@pytest.mark.parametrize("sandbox", [True, False])
def test_an_answer_that_is_a_program_is_not_run(name, sandbox, tmp_path):
    env, _ = start(name, sandbox=sandbox)
    assert reward(env, f"__import__('pathlib').Path({str(tmp_path / 'made')!r}).touch()") == 0
    assert not list(tmp_path.iterdir())


def test_the_scorers_process_cannot_read_the_users_files(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(CodeFailed, match="PermissionError"):
        start("gcd")[0]._sandbox.call("pathlib:Path.read_text", tmp_path / "notes")


def test_an_answer_cannot_read_the_solution_or_have_sympy_find_it():
    assert start("spiral_matrix")[0].step("oracle_answer.split()")[4]["score"] == 0
    env, _ = start("simple_integration")
    metadata = pickle.loads(bytes.fromhex(env._attempt.question.entry))["metadata"]
    assert reward(env, f"integrate({metadata['integrand']}, {metadata['variable']})") == 0
    assert reward(env, f"{env.reference()} + 1.5") == 1


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("puzzle24", "6*4*1*1"),
        ("game_of_life_halting", "x"),
        ("complex_arithmetic", "nan"),
        ("coin_flip", "0"),
    ],
)
def test_a_fixed_answer_that_the_library_accepts_loses(name, answer):
    for number in range(2):
        env, _ = start(name, number)
        assert (reward(env, answer), reward(env, env.reference())) == (0, 1)


def test_an_answer_that_never_finishes_scores_0_and_says_so(monkeypatch):
    monkeypatch.setattr(module, "_SCORING_SECONDS", 0.5)
    _, paid, ended, _, info = start("polynomial_multiplication")[0].step("9**9**9")
    assert (paid, ended, info["timed_out"]) == (0, True, True)


@pytest.mark.parametrize("answer", ["\ud800", "\0", "(" * 100_000, "1/0", "9" * 5000])
def test_no_text_makes_step_raise(answer):
    assert [reward(start(name)[0], answer) for name in ("countdown", "gcd", "coin_flip")] == [0, 0, 0]


def test_a_failure_of_the_library_is_no_score(monkeypatch):
    env, _ = start("gcd")
    monkeypatch.setattr(module, "_LIBRARY", "math")  # which has no such functions
    with pytest.raises(EnvError, match="cannot score gcd"):
        env.step(env.reference())
    with pytest.raises(EnvError, match="cannot generate train/gcd/123456"):
        env.reset(options={"task_id": "train/gcd/123456"})


@pytest.mark.parametrize(
    ("arguments", "task_id", "message"),
    [
        ({"data": "countdwn"}, None, "Did you mean 'countdown'"),
        ({"data": "composite"}, None, "Unknown reasoning-gym generator"),
        ({"data": []}, None, "one generator or several"),
        ({"split": "dev"}, None, "Unknown split"),
        ({"sandbox": "no"}, None, "true or false"),
        ({}, "train/maze/01", "They are like 'train/basic_arithmetic/0'"),
        ({}, "test/maze/1", "Pass split='test'"),
        ({}, "train/gcd/1", "Pass data='gcd'"),
    ],
)
def test_bad_input_is_named(arguments, task_id, message):
    with pytest.raises(InputError, match=message):
        gym.make(REASONING, **arguments).reset(options={"task_id": task_id})


def test_without_the_extra_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "reasoning_gym", None)
    with pytest.raises(MissingExtra, match=r"\[reasoning\]"):
        gym.make(REASONING)


def test_the_library_is_never_imported_outside_the_sandbox():
    source = f"import sys, agentgym, gymnasium; gymnasium.make({REASONING!r}).reset(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout
    assert not {"reasoning_gym", "torch"} & set(loaded.split())
