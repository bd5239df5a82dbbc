import copy
import pickle
import random
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from agentgym import InputError
from agentgym.babyai.env import MIX, verifier
from agentgym.babyai.game import COMMANDS, LEVELS

BABYAI = "agentgym/BabyAI-v0"


def start(level, number=0, **arguments):
    env = gym.make(BABYAI, data=level, split="valid", **arguments).unwrapped
    return env, env.reset(options={"task_id": f"valid/{level}/{number}"})[0]


def expert_steps(env):
    steps = [env.step(env.expert_action())]
    while not any(steps[-1][2:4]):
        steps.append(env.step(env.expert_action()))
    return steps


def python(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("view", ["text", "frames"])
def test_gymnasiums_checker_passes(view):
    check_env(gym.make(BABYAI, view=view, render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize(
    ("mode", "options"), [("sync", {}), ("async", {}), ("async", {"shared_memory": False})]
)
def test_lanes_of_a_vector_environment_play_their_own_tasks(mode, options):
    lanes = gym.make_vec(BABYAI, 2, mode, vector_kwargs=options)
    tasks = ["train/OpenDoor/3", "train/GoToLocal/5"]
    seen, first = lanes.reset(options={"task_id": tasks})
    *_, info = lanes.step(("turn left", "fly"))
    lanes.close()
    assert list(first["task_id"]) == tasks and list(info["reason"]) == ["", "malformed"]
    assert [task.split()[0] for task in seen["task"]] == ["open", "go"]


def test_the_default_mix_lists_each_level_equally_and_draws_fresh_tasks():
    env = gym.make(BABYAI).unwrapped
    levels = [task_id.split("/")[1] for task_id in set(env.task_ids)]
    assert [levels.count(level) for level in MIX] == [200] * 5
    drawn = [env.reset(seed=seed)[1] for seed in range(40)]
    assert len({info["task_id"] for info in drawn} - set(env.task_ids)) == 40
    assert {info["category"] for info in drawn} == set(MIX)


@pytest.mark.parametrize(("split", "seed"), [("train", 21), ("valid", 22), ("test", 23)])
def test_a_task_is_minigrids_own_episode_for_a_seed_of_its_split(split, seed):
    ours, theirs = gym.make(BABYAI, split=split, view="frames"), gym.make("BabyAI-PutNextLocal-v0")
    seen, _ = ours.reset(options={"task_id": f"{split}/PutNextLocal/7"})
    assert seen["task"] == theirs.reset(seed=seed)[0]["mission"]
    plan = ours.unwrapped.reference().splitlines()
    for number, command in enumerate(plan, 1):
        seen, reward, ended, _, info = ours.step(command)
        _, their_reward, their_end, _, _ = theirs.step(COMMANDS.index(command))
        assert (reward, ended, info["step"]) == (float(their_reward > 0), their_end, number)
        assert np.array_equal(seen["images"][0], theirs.unwrapped.get_frame(agent_pov=True))
    assert reward == 1.0 and info["success"] is True and seen["text"] == ""


def test_a_task_id_fixes_the_episode_whatever_came_before():
    used = gym.make(BABYAI, data=["GoToObj", "MiniBossLevel"], split="valid").unwrapped
    for number in range(8):
        fresh, seen = start("MiniBossLevel", number)
        assert used.reset(seed=number, options={"task_id": f"valid/MiniBossLevel/{number}"})[0] == seen
        assert used.reference() == fresh.reference()


def test_the_data_hash_follows_the_levels_and_the_split():
    def data_hash(**arguments):
        return gym.make(BABYAI, **{"data": "GoToObj", **arguments}).unwrapped.data_hash()

    assert data_hash() == data_hash(data="BabyAI-GoToObj-v0") == data_hash(data="GoToObj, GoToObj")
    assert len({data_hash(), data_hash(split="test"), data_hash(data="GoToObj,OpenDoor")}) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": "GotoLocal"}, "Did you mean 'GoToLocal'"),
        ({"data": "GoToObj,BossLvl"}, "Did you mean 'BossLevel'"),
        ({"data": "BabyAI-UnlockPickup-v0"}, "played: 'BabyAI-UnlockPickup-v1', not"),
        ({"data": []}, "one BabyAI level or several"),
        ({"data": 3}, "one BabyAI level or several"),
        ({"split": "tests"}, "Did you mean 'test'"),
        ({"view": "frame"}, "Did you mean 'frames'"),
        ({"max_steps": 0}, "max_steps must be"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        gym.make(BABYAI, **arguments)


@pytest.mark.parametrize(
    ("task_id", "message"),
    [
        ("test/GoToObj/1", "Pass split='test'"),
        ("valid/OpenDoor/1", "Pass data='OpenDoor'"),
        ("valid/1", "like 'valid/GoToObj/0'"),
        ("valid/GoToObj/01", "Unknown task id"),
    ],
)
def test_a_wrong_task_id_is_refused_and_ends_the_episode(task_id, message):
    env, _ = start("GoToObj")
    with pytest.raises(InputError, match=message):
        env.reset(options={"task_id": task_id})
    with pytest.raises(gym.error.ResetNeeded):
        env.step("turn left")


def test_minigrids_done_actions_are_refused(monkeypatch):
    monkeypatch.setattr(verifier, "use_done_actions", "1")
    with pytest.raises(InputError, match="BABYAI_DONE_ACTIONS"):
        gym.make(BABYAI)


def test_a_refused_command_only_costs_a_step():
    refusals = {"": "malformed", "done": "malformed", "\ud800\0": "malformed", "drop": "impossible"}
    env, seen = start("GoToLocal", 3, max_steps=4)
    for number, (command, reason) in enumerate(refusals.items(), 1):
        after, reward, ended, truncated, info = env.step(command)
        assert (after, reward, ended, truncated) == (seen, 0.0, False, number == 4)
        assert (info["valid"], info["reason"]) == (False, reason)


def test_a_win_counts_after_the_levels_own_limit_and_on_the_last_step():
    plan = start("GoToObjS4", 2)[0].reference().splitlines()
    env, _ = start("GoToObjS4", 2, max_steps=40 + len(plan))  # its own limit is 16
    away = "turn right" if plan[0] == "turn left" else "turn left"
    back = "turn left" if away == "turn right" else "turn right"
    outcomes = [env.step(command)[1:4] for command in [away, back] * 20 + plan]
    assert outcomes == [(0.0, False, False)] * (len(outcomes) - 1) + [(1.0, True, False)]


def test_a_strict_level_ends_in_a_loss_at_the_wrong_object():
    env, seen = start("PickupDistDebug", 1, max_steps=5000)
    rng, ended = random.Random(1), False
    while not ended:
        right = env.expert_action() == "pick up"
        commands = [c for c in seen["admissible"] if c != "toggle" and not (right and c == "pick up")]
        seen, reward, ended, truncated, info = env.step(rng.choice(commands))
    assert (reward, truncated, info["success"]) == (0.0, False, False) and "You carry" in seen["text"]


@pytest.mark.parametrize("level", ["UnlockLocalDist", "KeyInBox", "PutNextLocalS5N3"])
def test_admissible_commands_are_those_that_change_minigrids_world(level):
    def state(world):
        return world.pprint_grid(), world.grid.encode().tobytes(), bool(world.carrying)

    env, seen = start(level)
    rng = random.Random(level)
    for _ in range(30):
        world, changing = env._game.world, []
        for action, command in enumerate(COMMANDS):
            twin = pickle.loads(pickle.dumps(world))
            twin.step(action)
            changing += [command] * (state(twin) != state(world))
        assert list(seen["admissible"]) == changing
        seen, *_ = env.step(env.expert_action() if rng.random() < 0.7 else rng.choice(changing))


@pytest.mark.parametrize("view", ["text", "frames"])
def test_the_state_key_is_equal_where_the_view_is(view):
    env, _ = start("UnlockLocal", 4, view=view)
    keys = [env.step("turn left")[4]["state_key"] for _ in range(8)]
    assert keys[:4] == keys[4:] and len(set(keys)) == 4


def test_a_copy_plays_on_alone():
    env, _ = start("UnlockPickup", 5)
    for _ in range(6):
        env.step(env.expert_action())
    twin = copy.deepcopy(env)
    steps = expert_steps(twin)
    assert steps[-1][1] == 1.0 and steps[0][4]["step"] == 7
    assert data_equivalence(expert_steps(env), steps)


@pytest.mark.parametrize("level", [*MIX, "PutNextS5N2Carrying", "GoToSeqS5R2", "MiniBossLevel"])
def test_the_expert_wins_from_the_start_and_after_other_commands(level):
    for number in range(4):
        env, _ = start(level, number, max_steps=400)
        plan = env.reference()
        assert len(expert_steps(env)) == len(plan.splitlines()) and env.reference() == plan

        env, seen = start(level, number, max_steps=400)
        rng, won = random.Random(number), False
        for step in range(400):
            command = env.expert_action()
            assert command == env.expert_action() and command in seen["admissible"]
            if step < 30 and step % 3:
                command = rng.choice([other for other in seen["admissible"] if other != "toggle"])
            seen, _, won, _, _ = env.step(command)
            if won:
                break
        assert won


def test_the_expert_opens_a_door_again_that_was_shut_on_its_goal():
    env, seen = start("GoToObjMazeS4R2", 4)
    while "purple ball" not in seen["text"]:
        seen, *_ = env.step(env.expert_action())
    assert "purple ball" not in env.step("toggle")[0]["text"]
    assert expert_steps(env)[-1][1] == 1.0


def test_where_the_bot_has_no_plan_the_expert_loses_and_there_is_no_reference():
    env, _ = start("KeyInBox")
    steps = expert_steps(env)
    assert steps[-1][1:4] == (0.0, False, True) and all(step[4]["valid"] for step in steps)
    assert env.reference() == ""


def test_every_level_starts():
    assert len(LEVELS) > 90
    for level in LEVELS:
        env, seen = start(level)
        assert seen["task"] and env.step(env.expert_action())[4]["valid"]


def test_task_ids_keep_their_meaning():
    assert start("UnlockLocal", 7)[1]["text"] == "You see: yellow key 2 right, wall 5 ahead, wall 3 right."
    assert gym.make(BABYAI, split="test").unwrapped.data_hash().startswith("47129c89da7e")


def test_threads_print_nothing_and_leave_the_global_generators_alone():
    result = python("""
import pickle, random
from concurrent.futures import ThreadPoolExecutor
import gymnasium as gym, numpy as np, agentgym

def play(seed):
    env = gym.make("agentgym/BabyAI-v0", data="PutNextLocalS5N3")  # most seeds reject a layout
    env.reset(seed=seed)
    print(end=".")
    return env.unwrapped.reference()

before = pickle.dumps((random.getstate(), np.random.get_state()))
plans = list(ThreadPoolExecutor(8).map(play, range(24)))
assert plans == list(map(play, range(24)))
assert before == pickle.dumps((random.getstate(), np.random.get_state()))
""")
    assert (result.stdout, result.stderr) == ("." * 48, "")


def test_without_minigrid_the_error_gives_the_install_command():
    result = python(
        f"import sys, gymnasium, agentgym; sys.modules['minigrid'] = None; gymnasium.make({BABYAI!r})"
    )
    assert "MissingExtra" in result.stderr and "pip install '.[babyai]'" in result.stderr
