"""Both directions against the openenv package: its client on our server, and ours on its servers."""

import base64
import importlib
import io
import itertools
import json
import subprocess
import sys
from contextlib import contextmanager
from typing import Any, Literal

import gymnasium as gym
import pydantic
import pytest
from gymnasium.utils.env_checker import check_env
from openenv_kit import CLIENT, VAULT, running, serving
from PIL import Image

from agentgym import EnvError, InputError
from agentgym.common.http_server import HttpServer
from trainers.cli.main import main

pytestmark = pytest.mark.openenv
openenv = pytest.importorskip("openenv")
real = pytest.importorskip("openenv.core.env_server")
mcp = pytest.importorskip("openenv.core.env_server.mcp_types")


class Say(real.Action):
    word: str = pydantic.Field(max_length=12, description="A word to say")

    @pydantic.field_validator("word")
    @classmethod
    def polite(cls, word):
        if word == "rude":
            raise ValueError("Be polite.")
        return word


class Move(real.Action):
    piece: Literal["rook", "pawn"]
    squares: int


class Pick(real.Action):
    number: int


class Seen(real.Observation):
    question: str = ""
    message: str = ""
    correct_answer: str = "swordfish"
    reward_parts: dict = {"format": "swordfish"}  # noqa: RUF012
    legal_actions: list[Any] = []  # noqa: RUF012
    screenshot: str | None = None


class Game(real.Environment):
    """Echoes its action. Some words pay, end the episode or fail."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    state = real.State()

    def reset(self, seed=None, level=0, **_):
        return Seen(question=f"Riddle {seed}", message=f"Level {level}", legal_actions=["win", "lose"])

    def step(self, action):
        word = getattr(action, "word", "")
        if word == "raise":
            raise ValueError("Illegal move.")
        if word == "bug":
            return Seen(message=7)
        picture = io.BytesIO()
        Image.new("RGB", (3, 2), (9, 8, 7)).save(picture, "PNG")
        return Seen(
            message=action.model_dump_json(exclude={"metadata"}),
            screenshot=base64.b64encode(picture.getvalue()).decode() if word == "look" else None,
            reward={"win": True, "lose": -1, "tip": 0.5, "late": 1}.get(word),
            done=word in ("win", "lose", "late"),
            metadata={"answer": "swordfish", "truncated": word == "late"},
        )


class Listed(Game):
    def list_splits(self):
        return ["train", "eval"]

    def num_tasks(self, split):
        return {"train": 5, "eval": 3}[split]

    def reset(self, split, index):
        return Seen(
            metadata={"prompt": [{"role": "user", "content": f"{split} {index}"}], "answer": "swordfish"}
        )


class Adder(real.MCPEnvironment):
    state = real.State()

    def __init__(self):
        tools = importlib.import_module("fastmcp").FastMCP("adder")

        @tools.tool
        def add(a: int, b: int) -> int:
            """Add two numbers."""
            return a + b

        super().__init__(tools)

    def reset(self, **_):
        return real.Observation()

    def _step_impl(self, action, **_):
        raise NotImplementedError


@contextmanager
def real_server(game=Game, action=Say, observation=Seen, sessions=1):
    app = real.create_app(game, action, observation, max_concurrent_envs=sessions)
    with running(HttpServer("127.0.0.1", 0, "openenv"), app) as url:
        yield url


@pytest.fixture(scope="module")
def url():
    with real_server() as address:
        yield address


@pytest.fixture
def env(url):
    with gym.make(CLIENT, url=url) as made:
        made.reset(seed=0)
        yield made


def test_the_real_client_wins_a_served_game():
    with (
        serving("agentgym/Household-v0") as url,
        openenv.GenericEnvClient(base_url=url).sync() as client,
        gym.make("agentgym/Household-v0", split="test") as local,
    ):
        result = client.reset(seed=3, split="test", task_id="test/7")
        observation, _ = local.reset(seed=3, options={"task_id": "test/7"})
        steps = 0
        while not result.done:
            assert result.observation["text"] == observation["text"]
            action = local.unwrapped.expert_action()
            result, observation, steps = client.step({"action": action}), local.step(action)[0], steps + 1
        assert result.reward == 1 and result.metadata["info"]["success"]
        assert real.State(**client.state()).step_count == steps


def test_the_real_client_raises_for_a_failure_and_for_a_full_server():
    with serving(VAULT, max_sessions=1) as url, openenv.GenericEnvClient(base_url=url).sync() as client:
        client.reset()
        with pytest.raises(RuntimeError, match="the hinge"):
            client.step({"action": "crash"})
        with (
            openenv.GenericEnvClient(base_url=url).sync() as late,
            pytest.raises(RuntimeError, match="CAPACITY"),
        ):
            late.reset()


def test_the_real_validator_passes_our_server():
    with serving(VAULT) as url:
        report = importlib.import_module("openenv.cli._validation").validate_running_environment(url)
    assert report["passed"], report


def test_the_packages_own_example_is_played(tmp_path, monkeypatch):
    subprocess.run(
        [sys.executable, "-m", "openenv.cli", "init", "parrot"], cwd=tmp_path, check=True, env={"PATH": ""}
    )
    monkeypatch.syspath_prepend(tmp_path)
    app = importlib.import_module("parrot.server.app").app
    with (
        running(HttpServer("127.0.0.1", 0, "openenv"), app) as url,
        gym.make(CLIENT, url=url, max_steps=2) as env,
    ):
        assert "Message to echo back" in env.reset()[0]["task"]
        observation, reward, *_ = env.step("hello")
        assert (observation["text"], reward) == ("echoed_message: hello\nmessage_length: 5", 0.5)
        *_, terminated, truncated, info = env.step("42")
        assert truncated and not terminated and not info["success"]


def test_an_observation_has_a_task_and_nothing_meant_for_the_grader(env):
    first, info = env.reset(options={"task_id": "train/4"})
    assert first["task"].startswith("Riddle 12") and (first["text"], info["task_id"]) == (
        "Level 0",
        "train/4",
    )
    assert first["admissible"] == ("win", "lose")
    observation, reward, *_, info = env.step("look")
    assert (observation["text"], observation["task"], reward) == ('{"word":"look"}', first["task"], 0.0)
    assert observation["images"][0].tolist() == [[[9, 8, 7]] * 3] * 2
    assert "swordfish" not in str([first, observation, info])
    assert "correct_answer, reward_parts" in env.unwrapped.check_data()[0]


def test_it_passes_gymnasiums_checker():
    with real_server(sessions=2) as url, gym.make(CLIENT, url=url) as env:
        check_env(env.unwrapped)


def test_fields_and_reset_arguments_can_be_chosen(url):
    with gym.make(CLIENT, url=url, fields="message,correct_answer", reset_args={"level": 3}) as env:
        assert env.reset()[0]["text"] == "message: Level 3\ncorrect_answer: swordfish"
    with pytest.raises(InputError, match="Did you mean 'message'"):
        gym.make(CLIENT, url=url, fields=["mesage"])


@pytest.mark.parametrize(
    ("words", "ending"),
    [
        ("win", (True, False, True)),
        ("tip lose", (True, False, False)),
        ("tip tip tip lose", (True, False, True)),
        ("late", (False, True, False)),
    ],
)
def test_success_is_terminating_with_a_positive_total(env, words, ending):
    *_, (_, _, terminated, truncated, info) = map(env.step, words.split())
    assert (terminated, truncated, info["success"]) == ending


def test_a_rejected_action_is_an_invalid_step(env):
    observation, reward, terminated, truncated, info = env.step("a word that is far too long")
    assert "at most 12 characters" in observation["text"]
    assert (reward, terminated, truncated, info["valid"]) == (0, False, False, False)
    assert env.step("\ud83d")[4]["valid"] and env.step("win")[4]["success"]


def test_a_rejection_that_ends_the_session_is_a_lost_episode(env):
    *_, truncated, info = env.step("rude")
    assert truncated and not info["valid"] and not info["success"]
    env.reset()
    assert env.step("win")[4]["success"]


@pytest.mark.parametrize(("word", "cause"), [("raise", "Illegal move"), ("bug", "valid string")])
def test_the_servers_own_failure_is_an_error(env, word, cause):
    with pytest.raises(EnvError, match=cause):
        env.step(word)


def test_an_exception_can_be_declared_the_agents_mistake(url):
    with gym.make(CLIENT, url=url, invalid_errors="^Illegal") as env:
        env.reset()
        assert not env.step("raise")[4]["valid"] and env.step("win")[4]["success"]


def test_an_action_of_several_fields_is_json():
    with real_server(action=Move) as url, gym.make(CLIENT, url=url) as env:
        assert '"enum": ["rook", "pawn"]' in env.reset()[0]["task"]
        for text, cause in [
            ("rook 2", "one JSON object"),
            ('{"piece": "rook"}', "squares: Field required"),
            ('{"piece": "king", "squares": 1}', "piece: Input should be"),
            ('{"piece": "rook", "squares": 1, "speed": 2}', "speed: Extra"),
        ]:
            observation, *_, info = env.step(text)
            assert cause in observation["text"] and not info["valid"]
        assert (
            env.step('```json\n{"piece": "pawn", "squares": 2}\n```')[0]["text"]
            == '{"piece":"pawn","squares":2}'
        )


def test_a_single_field_need_not_be_text():
    with real_server(action=Pick) as url, gym.make(CLIENT, url=url) as env:
        assert "integer" in env.reset()[0]["task"]
        assert env.step("7")[0]["text"] == env.step('{"number": 7}')[0]["text"] == '{"number":7}'
        assert not env.step("seven")[4]["valid"]


def test_tools_are_listed_and_called():
    with (
        real_server(Adder, mcp.CallToolAction, mcp.CallToolObservation) as url,
        gym.make(CLIENT, url=url) as env,
    ):
        assert "Add two numbers." in env.reset()[0]["task"]
        assert env.step('{"tool_name": "add", "arguments": {"a": 2, "b": 40}}')[0]["text"].endswith(
            "result: 42"
        )
        assert not env.step('{"tool_name": "subtract"}')[4]["valid"]
        assert not env.step('{"arguments": {}}')[4]["valid"]


def test_splits_share_no_seed(url):
    riddles = []
    for split in ("train", "valid", "test"):
        with gym.make(CLIENT, url=url, split=split) as env:
            for task_id in env.unwrapped.task_ids[:5]:
                tasks = {env.reset(seed=seed, options={"task_id": task_id})[0]["task"] for seed in (1, 2**47)}
                riddles += tasks
    assert len(riddles) == len(set(riddles)) == 15


def test_a_server_that_ignores_its_seed_is_pointed_out(env):
    seeds = itertools.count()

    class Unseeded(Game):
        def reset(self):
            return super().reset(next(seeds))

    with real_server(Unseeded) as url, gym.make(CLIENT, url=url) as careless:
        assert "starts differently" in careless.unwrapped.check_data()[0]
    assert "starts differently" not in str(env.unwrapped.check_data())


def test_check_passes_on_a_server_with_one_session(url, capsys):
    assert main(["check", CLIENT, "--env-arg", f"url={url}"]) == 0
    assert "not played at once" in " ".join(capsys.readouterr().out.split())


def test_the_task_api_gives_the_splits_and_tasks():
    with real_server(Listed) as url, gym.make(CLIENT, url=url, split="test") as env:
        assert env.unwrapped.task_ids == ["eval/0", "eval/1", "eval/2"] and not env.metadata["endless"]
        observation, _ = env.reset(options={"task_id": "eval/2"})
        assert observation["task"].startswith("eval 2\n") and "swordfish" not in str(observation)
        with pytest.raises(InputError, match="'eval/0' to 'eval/2'"):
            env.reset(options={"task_id": "eval/3"})


def test_an_evaluation_shares_one_session_and_states_its_rule(url, tmp_path, monkeypatch, capsys):
    def agent(messages):
        return f"<action>{'win' if 'Riddle 2' in str(messages) else 'lose'}</action>"

    monkeypatch.setattr("openenv_kit.agent", agent, raising=False)
    flags = f"--env {CLIENT} --env-arg url={url} --agent openenv_kit:agent --limit 10 --concurrency 8"
    assert main(["eval", *flags.split(), "--out", str(tmp_path / "scores.json")]) == 0
    result = json.loads((tmp_path / "scores.json").read_text())
    assert (result["n"], result["errors"], result["success_rate"]) == (10, 0, 0.5)  # 2, 20, 23, 26 and 29
    assert "positive total reward" in result["success_rule"]
    assert "positive total reward" in " ".join(capsys.readouterr().out.split())
