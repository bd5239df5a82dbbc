import copy
import runpy
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

from agentgym.errors import EnvError, InputError
from wrappers import Chat, TextAdapter

make_lake = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "frozen_lake.py"))["make"]


def adapt(**changes):
    arguments = {
        "task": "Cross.",
        "describe": lambda env, position: f"At {position}.",
        "actions": ["left", "down", "right", "up"],
    }
    lake = gym.make("FrozenLake-v1", desc=["SFG", "HHH"], is_slippery=False, reward_schedule=(5, 0, -1))
    env = TextAdapter(lake, **arguments | changes)
    env.reset(seed=0)
    return env


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_the_example_passes_check_env_with_and_without_chat():
    env = make_lake(slippery=True)
    check_env(env, skip_render_check=True)
    check_env(Chat(env), skip_render_check=True)
    assert env.metadata["instant"] and env.metadata["endless"]


@pytest.mark.parametrize(("keep_reward", "rewards"), [(False, [0, 1]), (True, [-1, 5])])
def test_winning(keep_reward, rewards):
    env = adapt(keep_reward=keep_reward)
    steps = [env.step("right"), env.step(" right\n")]
    assert [step[1] for step in steps] == rewards
    assert [(step[2], step[4]["success"]) for step in steps] == [(False, False), (True, True)]


def test_losing_ends_the_episode_without_success():
    _, reward, terminated, _, info = adapt().step("down")
    assert (reward, terminated, info["success"]) == (0, True, False)


def test_an_invalid_command_costs_a_step_and_changes_nothing():
    env = adapt(max_steps=2)
    before = env.step("right")[4]
    observation, reward, terminated, truncated, info = env.step("\ud800 jump")
    assert observation["text"] == "Nothing happens.\nAt 1."
    assert (reward, terminated, truncated, info["valid"], info["step"]) == (0, False, True, False, 2)
    assert info["state_key"] == before["state_key"] != env.reset()[1]["state_key"]


def test_commands_success_and_expert_of_ones_own():
    env = adapt(
        actions=lambda env, position: {f"leave {position}": 2},
        success=lambda position, reward, terminated, info: position == 1,
        expert=lambda env, position: f"leave {position}",
    )
    observation, reward, terminated, _, _ = env.step(Chat(env).get_wrapper_attr("expert_action")())
    assert (observation["admissible"], reward, terminated) == (("leave 1",), 1, True)
    assert not Chat(adapt()).has_wrapper_attr("expert_action")


def test_a_task_id_and_a_seed_fix_an_episode_and_a_copy_follows_it():
    def walk(env):
        return [env.step(command) for command in ["right", "down"] * 3]

    first, second = make_lake(slippery=True), make_lake(slippery=True)
    for seed in range(5):
        start = first.reset(seed=seed)
        assert start[1]["task_id"] not in first.task_ids
        assert second.reset(seed=seed, options={"task_id": start[1]["task_id"]}) == start
        assert walk(copy.deepcopy(first)) == walk(first) == walk(second)


def test_held_out_maps_are_never_training_maps():
    def maps(split):
        env = make_lake(split)
        return {env.reset(options={"task_id": task})[0]["text"] for task in env.task_ids[:100]}

    train, test = maps("train"), maps("test")
    assert min(len(train), len(test)) > 50
    assert not train & test


@pytest.mark.parametrize("task_id", ["test/1", "train/-1", "train/01", "train/", 3])
def test_a_foreign_task_id_is_refused(task_id):
    with pytest.raises(
        InputError, match="look like 'train/7'" if isinstance(task_id, str) else "is a string"
    ):
        adapt().reset(options={"task_id": task_id})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"max_steps": 0}, "max_steps"),
        ({"actions": ["left", "right"]}, r"Discrete\(4\)"),
        ({"actions": {"": 0}}, "A command must be"),
    ],
)
def test_wrong_arguments_are_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        adapt(**changes)


def test_a_failure_inside_is_an_error_and_not_a_loss():
    with pytest.raises(EnvError, match="failed on 'fly'"):
        adapt(actions={"fly": 99}).step("fly")


@pytest.mark.parametrize(
    ("described", "shown"),
    [
        ("\x1b[1;38;2;9;9;9mlava\x1b[m\x1b[2K\x1b[?25l ahead", "lava ahead"),
        ("\x1b]0;a title\x07a \x1b]8;;file:///map\x1b\\door\x1b]8;;\x1b\\", "a door"),
        ("\x9b32mmoss\x9b0m\x9d2;title\x9c\x81", "moss"),
        ("\x1b(Bwall\x1bc\x1bPq#0\x1b\\\x00\x07\x7f\u202e\x1b", "wall"),
        ("\x1b]unended\nrow two\x07", "unended\nrow two"),
        ("north\r\nsouth\reast\x0cwest", "north\nsouth\neast\nwest"),
        (
            "caf\u00e9 [31m\t\u2588 \U0001f468\u200d\U0001f680\n",
            "caf\u00e9 [31m\t\u2588 \U0001f468\u200d\U0001f680\n",
        ),
    ],
)
def test_terminal_codes_are_removed_from_the_text_and_the_task(described, shown):
    observation, _ = adapt(task=described, describe=lambda env, position: described).reset()
    assert (observation["task"], observation["text"]) == (shown, shown)


def test_an_ansi_render_and_coloured_commands_reach_the_prompt_as_plain_text():
    names = ["south", "north", "east", "west", "\x1b[32mpick up\x1b[0m", "drop off"]
    taxi = TextAdapter(
        gym.make("Taxi-v4", render_mode="ansi"),
        task="Drive.",
        describe=lambda env, state: env.render(),
        actions=names,
        expert=lambda env, state: names[4],
    )
    chat = Chat(taxi)
    prompt = chat.reset(seed=2)[0][-1]["content"]
    assert "\x1b[" in taxi.inner.render() and "|R: | : :G|" in prompt and "pick up" in prompt
    assert "\x1b" not in prompt and "[0m" not in prompt
    assert taxi.expert_action() == "pick up" and chat.step("<action>pick up</action>")[4]["valid"]


def test_what_only_colour_tells_apart_is_reported():
    env = adapt(describe=lambda env, position: "".join(f"\x1b[{41 * (at == position)}m." for at in range(3)))
    with pytest.warns(UserWarning, match="differ only in terminal codes"):
        env.step("right")
    with pytest.raises(InputError, match="are the same or empty"):
        adapt(actions={"\x1b[31mdoor": 0, "\x1b[34mdoor": 1})


def test_a_command_that_is_not_on_offer_is_impossible_if_it_is_known():
    def actions(env, position):
        return {"back": 0} if position else {"forth": 2}

    env = adapt(actions=actions)
    reasons = [env.step(command)[4]["reason"] for command in ("back", "forth", "forth", "fly")]
    assert reasons == ["malformed", "", "impossible", "malformed"]
    env.reset()
    assert env.step("back")[4]["reason"] == "malformed"
    env = adapt(actions=actions, well_formed=lambda command: command in ("back", "forth"))
    assert [env.step(command)[4]["reason"] for command in ("back", "fly")] == ["impossible", "malformed"]
