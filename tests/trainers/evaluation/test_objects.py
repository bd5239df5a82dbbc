"""`evaluate` with Python objects in place of names."""

import json
import sys
from functools import partial

import gymnasium as gym
import pytest
from coin_envs import Coin
from prompt_kit import asks

from agentgym import InputError
from trainers import compare, evaluate, resolve_eval

PROMPTS = "agentgym/Prompts-v0"


def says(word):
    return lambda messages, format_reply: format_reply(word)


def stop_after_two(done, total):
    if done >= 2:
        raise KeyboardInterrupt


class Longer(Coin):
    def __init__(self, split="train"):
        super().__init__(split, steps=3)


@pytest.mark.parametrize(
    ("env", "recorded"),
    [
        (Longer, f"{__name__}:Longer"),
        (partial(Coin, steps=3), "<python>:Coin@"),
        (lambda split="train": Coin(split, steps=3), "<python>:lambda@"),
    ],
)
def test_a_class_a_partial_and_a_lambda_are_played(env, recorded, tmp_path):
    result = evaluate(env=env, agent=says("a"), out=tmp_path / "out.json")
    assert (result["n"], result["mean_return"], result["env_args"]) == (5, 3, {"split": "test"})
    assert result["env"].startswith(recorded) and result["agent"].startswith("<python>:lambda@")
    assert (
        type(result["env"]) is str and json.loads((tmp_path / "out.json").read_text())["env"] == result["env"]
    )
    assert evaluate(env=env, agent=says("b"))["mean_return"] == 0


def test_arguments_arrive_as_the_objects_that_they_were(tmp_path):
    given = {"rule": len, "by_name": {"a": lambda: 1, "n": 2}, "keys": {3}, "file": tmp_path, "none": None}
    given |= {"rows": [{"n": n} for n in range(1000)], "mixed": [str.upper, 4], "by_number": {1: 2}}
    received = []

    def make(split="train", **arguments):
        received.append(arguments)
        return Coin(split)

    result = evaluate(env=make, env_args=given, agent="expert", out=tmp_path / "out.json")
    assert received and all(arguments == given for arguments in received)
    assert result["env_args"]["rows"].startswith("<python>:list[1000]@")


@pytest.mark.parametrize("processes", [False, True])
def test_a_mix_takes_rewards_tools_rows_and_a_parser(processes):
    prices = {"jam": 8}

    def price(item):
        return prices[item]

    def agent(messages):
        last = messages[-1]["content"]
        return asks("jam") if last == "Look." else "A!" if "choose" in last else last

    rows = [{"prompt": "Look.", "cost": str(8 + n % 2)} for n in range(200)]
    members = {
        "coin": {"env": partial(Coin, reward=2), "chat": {"reply_format": lambda reply: reply[0].lower()}},
        "shop": {"env": PROMPTS, "data": rows, "tools": [price], "reward": lambda reply, cost: reply == cost},
    }
    hardware = {"env_processes": processes}
    result = evaluate(env="mix", env_args=members, agent=agent, chat={"history": "full"}, hardware=hardware)
    assert {name: own["mean_return"] for name, own in result["by_env"].items()} == {"coin": 2, "shop": 0.5}


def test_the_same_function_resumes_and_a_changed_one_is_refused(tmp_path):
    play = partial(evaluate, env=lambda split: Coin(split), out=tmp_path / "out.json")
    with pytest.raises(KeyboardInterrupt):
        play(agent=says("a"), on_round=stop_after_two)
    kept = (tmp_path / "out.json.progress").read_bytes()
    with pytest.raises(InputError, match=r'agent \(lambda\).*resume="anyway"'):
        play(agent=says("b"), resume=True)
    with pytest.raises(InputError, match="resume is True, False or"):
        play(agent=says("b"), resume="no")
    with pytest.raises(InputError, match=r"differ.*seed"):
        play(agent=says("b"), resume="anyway", seed=1)
    assert (tmp_path / "out.json.progress").read_bytes() == kept
    with pytest.raises(KeyboardInterrupt):
        play(agent=says("a"), resume=True, on_round=stop_after_two)
    with pytest.warns(UserWarning, match="from another agent"):
        result = play(agent=says("b"), resume="anyway")
    assert result["n"] == 5 and 0.4 <= result["success_rate"] < 1


def test_a_variable_that_changes_after_resolving_is_noticed(tmp_path):
    gold = {"word": "a"}
    arguments = {"data": [{"prompt": "Say."}], "reward": lambda reply: reply == gold["word"]}
    config = resolve_eval(env=PROMPTS, env_args=arguments, agent=lambda messages: "a")
    assert evaluate(config, out=tmp_path / "out.json")["success_rate"] == 1
    gold["word"] = "b"
    with pytest.raises(InputError, match=r"env_args\.reward"):
        evaluate(config, out=tmp_path / "out.json", resume=True)
    assert evaluate(config, out=tmp_path / "other.json")["success_rate"] == 0
    assert "env_args.reward" in str(compare(tmp_path / "out.json", tmp_path / "other.json"))


def test_other_rows_are_refused_even_anyway(tmp_path):
    def play(rows, **more):
        make = lambda split, rows: Coin(split)  # noqa: E731
        return evaluate(env=make, env_args={"rows": rows}, agent="expert", out=tmp_path / "out.json", **more)

    play([{"n": n} for n in range(1000)])
    with pytest.raises(InputError, match=r"differ.*env_args\.rows"):
        play([{"n": -n} for n in range(1000)], resume="anyway")


def test_an_edit_to_a_rewards_module_is_said_on_resuming(tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    arguments = {"data": [{"prompt": "Say."}], "reward": "edited_reward:reward"}
    play = partial(evaluate, env=PROMPTS, env_args=arguments, agent=says("a"), out="out.json", resume=True)
    (tmp_path / "edited_reward.py").write_text("def reward(reply): return 1")
    assert list(play()["source_hashes"]) == ["edited_reward"]
    play()
    assert not [warning for warning in recwarn if "edited" in str(warning.message)]
    (tmp_path / "edited_reward.py").write_text("def reward(reply): return 0")
    with pytest.warns(UserWarning, match="edited_reward has been edited"):
        play()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"env": Coin()}, r"each episode needs one of its own.*lambda: Coin"),
        ({"env": lambda: gym.spaces.Discrete(2)}, "must give a subclass of gymnasium.Env"),
        ({"env": "<python>:make@0123456789"}, "object in a Python session"),
        ({"agent": None, "model": says("a")}, "give a function as agent"),
        ({"agent": None, "model": "nano", "tokenizer": object()}, "tokenizer goes with a model object"),
        ({"agent": 3}, "agent cannot be 3"),
    ],
)
def test_a_wrong_object_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(**{"env": Coin, "agent": "expert", **settings})


def test_a_factory_that_always_gives_one_instance_is_refused():
    shared = Coin(steps=2)
    with pytest.raises(InputError, match="make a new one each time"):
        evaluate(env=lambda split: shared, agent="expert")
