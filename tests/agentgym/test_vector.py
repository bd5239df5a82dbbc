"""Vector environments: async with Gymnasium's defaults, and a task for each lane."""

import os
from contextlib import ExitStack, closing
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from minecraft_kit import rigs, survivors
from prompt_kit import ROWS, asks
from vector_kit import TEXTS, Parrot

from agentgym import InputError
from wrappers import Chat, Pixels, TextAdapter

HOUSEHOLD = "agentgym/Household-v0"
IDS = [name for name in gym.registry if name.startswith("agentgym/")]
KINDS = {
    "sync": SyncVectorEnv,
    "async": AsyncVectorEnv,
    "pipes": partial(AsyncVectorEnv, shared_memory=False),
}
rig = rigs("recorded-minerl")


@pytest.fixture(params=KINDS)
def lanes(request):
    """Builds three lanes of each kind in turn, and closes them."""
    with ExitStack() as stack:
        yield lambda build=Parrot, **options: stack.enter_context(
            closing(KINDS[request.param]([build] * 3, **options))
        )


def same(first, second):
    return data_equivalence(first, second, exact=True)


def play(envs, tasks, *actions):
    with closing(envs):
        results = [envs.reset(seed=11, options={"task_id": tasks})]
        results += [envs.step(batch) for batch in actions]
        return results, psutil.Process().children(recursive=True)


def check_async_is_sync(name, context, tmp_path, monkeypatch, **arguments):
    with gym.make(name, **arguments) as env:
        tasks = [env.unwrapped.task_ids[index] for index in (2, 0, 1)]
    actions = [("look", "<search>é</search>", asks("tea")), ("<answer>\\frac{1}{3}</answer>", "", "中")] * 2
    expected, _ = play(gym.make_vec(name, 3, **arguments), tasks, *actions)
    assert list(expected[0][1]["task_id"]) == tasks

    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", None)
    before = psutil.Process().children(recursive=True)
    results, during = play(gym.make_vec(name, 3, "async", {"context": context}, **arguments), tasks, *actions)
    assert same(results, expected)
    started = set(during) - set(before)
    assert len(started) >= 3 and not os.listdir(temporary)
    assert not survivors([child for child in started if not is_resource_tracker(child)])


def is_resource_tracker(process):
    """Python starts one for the whole program when it first spawns."""
    try:
        return "resource_tracker" in " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("name", "context"), [*((name, "fork") for name in IDS if "Minecraft" not in name), (HOUSEHOLD, "spawn")]
)
def test_async_gives_what_sync_gives_and_leaves_nothing(name, context, request, tmp_path, monkeypatch):
    with ExitStack() as stack:
        arguments = {}
        if "ALFWorld" in name:
            arguments = {"data": request.getfixturevalue("alfworld_data")}
        elif "Prompts" in name:
            arguments = {"data": ROWS, "reward": "prompt_kit:right_total", "tools": "prompt_kit:price"}
        elif "VoxelCraft" in name:
            arguments = {"frame_size": (160, 90)}
        elif "OpenEnv" in name:
            from openenv_kit import serve_command

            arguments = {"url": stack.enter_context(serve_command(HOUSEHOLD)).url}
        check_async_is_sync(name, context, tmp_path, monkeypatch, **arguments)


def test_lanes_of_minecraft_start_their_own_games(rig):
    tasks = ["custom:jump", "craft_item:stick"]
    envs = gym.make_vec("agentgym/Minecraft-v0", 2, "async", data=rig.data, frame_size=(320, 180))
    ((_, info), (observation, *_)), started = play(envs, tasks, ("no_op", "no_op"))
    assert list(info["task_id"]) == tasks and observation["images"][0].shape == (2, 180, 320, 3)
    assert not survivors(rig.processes() & set(started))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_text_and_media_of_any_size_arrive_whole(context):
    tasks, actions = ["long", "odd", "empty"], [("🙂", "stop", ""), ("x", "y", "z" * 70_001)]
    expected, _ = play(SyncVectorEnv([Parrot] * 3), tasks, *actions)
    results, _ = play(AsyncVectorEnv([Parrot] * 3, context=context), tasks, *actions)
    assert same(results, expected)
    assert results[0][0]["text"] == tuple(TEXTS[task] for task in tasks)
    assert list(map(len, results[2][0]["audio"])) == [1_500_002, 3, 70_001]


def lake():
    return TextAdapter(
        gym.make("FrozenLake-v1"), task="Cross.", describe=lambda _, at: f"At {at}.", actions=list("ldru")
    )


@pytest.mark.parametrize("build", [lake, lambda: gym.make("agentgym/VideoQA-v0")], ids=["adapter", "video"])
def test_each_lane_of_a_chat_is_the_lone_episode(lanes, build):
    envs, tasks = lanes(lambda: Chat(build())), ["train/9", "train/4", "train/9"]
    replies = ("<action>d</action>", "nothing", "<think>hm</think><action>r</action>")
    openings, _ = envs.reset(seed=[5, 6, 7], options={"task_id": tasks})
    messages, *_, info = envs.step(replies)
    for lane, chat in enumerate(Chat(build()) for _ in tasks):
        assert same(chat.reset(seed=5 + lane, options={"task_id": tasks[lane]})[0], openings[lane])
        alone, *_, own_info = chat.step(replies[lane])
        assert same(alone, messages[lane])
        assert own_info["spans"] == {key: info["spans"][key][lane] for key in own_info["spans"]}


def test_task_ids_in_each_form(lanes):
    envs, tasks = lanes(), ["odd", "empty", "odd"]
    for given, expected in [
        (tasks, tasks),
        (tuple(tasks), tasks),
        (np.array(tasks), tasks),
        (np.array([None, "odd", None]), ["any", "odd", "any"]),
        ("odd", ["odd"] * 3),  # as many letters as lanes
        (np.array("empty"), ["empty"] * 3),
    ]:
        for seed in (None, 3, [4, None, 4]):
            options = {"task_id": given}
            observation, _ = envs.reset(seed=seed, options=options)
            assert list(observation["task"]) == expected and options["task_id"] is given


def test_a_mask_resets_only_its_lanes(lanes):
    envs = lanes()
    envs.reset(options={"task_id": "empty"})
    envs.step(("a", "b", "c"))
    mask = np.array([False, False, True])
    observation, info = envs.reset(options={"task_id": ["any", None, "odd"], "reset_mask": mask})
    assert observation["text"] == ("a", "b", TEXTS["odd"]) and list(info["_task_id"]) == list(mask)


@pytest.mark.parametrize("tasks", [[], ["odd"], ["odd"] * 4])
def test_a_list_of_the_wrong_length_is_refused_and_the_lanes_go_on(lanes, tasks):
    envs = lanes()
    envs.reset(options={"task_id": "empty"})
    with pytest.raises(InputError, match=f"lists {len(tasks)} for 3 lanes"):
        envs.reset(options={"task_id": tasks})
    assert envs.step(("a", "b", "c"))[0]["text"] == ("a", "b", "c")


@pytest.mark.parametrize("build", [lake, partial(gym.make, HOUSEHOLD)], ids=["adapter", "household"])
@pytest.mark.parametrize("tasks", [["train/1"], ("train/1", None), np.array(["train/1", "train/2"])])
def test_a_lone_environment_refuses_a_list(build, tasks):
    with pytest.raises(InputError, match="A list is for a vector environment"):
        build().reset(options={"task_id": tasks})


def test_autoreset_follows_an_end_unless_the_lane_was_reset(lanes):
    envs = lanes()
    assert envs.metadata["autoreset_mode"] == envs.autoreset_mode == AutoresetMode.NEXT_STEP
    envs.reset(options={"task_id": "empty"})
    assert list(envs.step(("stop", "stop", "a"))[1]) == [1, 1, 0]
    envs.reset(options={"task_id": ["empty", None, None], "reset_mask": np.array([True, False, False])})
    observation, rewards, terminated, _, _ = envs.step(("b", "stop", "c"))
    assert observation["text"] == ("b", "any", "ac") and not rewards.any() and not terminated.any()
    assert envs.get_attr("resets") == (2, 2, 1)
    assert envs.step(("d", "e", "f"))[0]["text"] == ("bd", "anye", "acf")


def test_the_other_autoreset_modes(lanes):
    envs = lanes(autoreset_mode=AutoresetMode.SAME_STEP)
    envs.reset(options={"task_id": ["odd", "empty", "empty"]})
    observation, *_, info = envs.step(("stop", "a", "stop"))
    assert observation["task"] == ("any", "empty", "any")
    assert list(info["final_info"]["task_id"]) == ["odd", None, "empty"]
    assert [last and last["text"] for last in info["final_obs"]] == [TEXTS["odd"] + "stop", None, "stop"]

    envs = lanes(autoreset_mode=AutoresetMode.DISABLED)
    envs.reset()
    envs.step(("stop", "a", "b"))
    assert envs.get_attr("resets") == (1, 1, 1) and envs.metadata["autoreset_mode"] == AutoresetMode.DISABLED


def test_info_keeps_every_value_when_keys_and_types_differ(lanes):
    infos = {
        "empty": {
            "score": 0,
            "gold": 1.5,
            "path": np.arange(2),
            "tool": {"calls": {"n": 1}},
            "parts": {"n": True},
        },
        "odd": {"score": 0.5, "gold": None, "path": np.arange(3), "tool": "none", "late": 7},
        "any": {"score": 2, "gold": "four", "tool": {"calls": 2}, "parts": {"n": 3, "m": 0.25}},
    }
    _, info = lanes(partial(Parrot, infos)).reset(options={"task_id": list(infos)})
    assert info["score"].tolist() == [0, 0.5, 2] and info["score"].dtype == float
    assert info["gold"].tolist() == [1.5, None, "four"]
    assert same(info["path"].tolist(), [np.arange(2), np.arange(3), None])
    assert info["tool"].tolist() == [{"calls": {"n": 1}}, "none", {"calls": 2}]
    assert info["parts"]["n"].tolist() == [1, 0, 3] and info["parts"]["_m"].tolist() == [False, False, True]
    assert info["_late"].tolist() == [False, True, False] and info["_path"].tolist() == [True, True, False]


def test_attributes_reach_the_environments(lanes):
    envs = lanes()
    envs.set_attr("text", ["a", "b", "c"])
    envs.set_attr("task", "set")
    assert [seen["text"] for seen in envs.call("observation")] == ["a", "b", "c"]


def test_frames_alone_still_use_shared_memory():
    small = {"frame_size": (160, 90), "action_format": "minerl", "wrappers": [Pixels]}
    envs = gym.make_vec("agentgym/VoxelCraft-v0", 2, "async", **small)
    tasks = list(envs.get_attr("task_ids")[0][:2])
    ((frames, info),), _ = play(envs, tasks)
    assert envs.shared_memory and list(info["task_id"]) == tasks and frames.std() > 0


class Plain(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    built = 0

    def __init__(self):
        Plain.built += 1

    def reset(self, *, seed=None, options=None):
        return 1, {"options": repr(options)}


@pytest.mark.parametrize(("kind", "built"), [(SyncVectorEnv, 2), (AsyncVectorEnv, 1)])
def test_other_peoples_environments_are_left_alone(kind, built, monkeypatch):
    monkeypatch.setattr(Plain, "built", 0)
    with closing(kind([Plain, Plain])) as envs:
        _, info = envs.reset(options={"task_id": [1, 2, 3]})
        assert list(info["options"]) == ["{'task_id': [1, 2, 3]}"] * 2
        assert (
            getattr(envs, "shared_memory", True) and envs.env_fns == [Plain, Plain] and Plain.built == built
        )
