"""OpenEnv-v0 against `agentgym serve`."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from loopback_kit import QuietHandler, loopback_server
from openenv_kit import CLIENT, VAULT, Vault, ask, serve_command, serving, session
from prompt_kit import ROWS, asks

from agentgym import EnvError, InputError
from trainers.cli.main import main
from trainers.rollout.environments import make_env
from wrappers import Chat

HOUSEHOLD = "agentgym/Household-v0"


@pytest.fixture(scope="module")
def url():
    with serving(VAULT, max_message_bytes=1000) as address:
        yield address


def evaluation(tmp_path, name, *flags):
    out = tmp_path / f"{name}.json"
    assert main(["eval", *map(str, flags), "--out", str(out)]) == 0
    return json.loads(out.read_text())


@pytest.mark.parametrize(
    "name", [HOUSEHOLD, *(f"agentgym/{name}-v0" for name in ("BabyAI", "SearchQA", "VideoQA"))]
)
def test_a_served_episode_is_the_local_one(name):
    with (
        serving(name) as url,
        gym.make(CLIENT, url=url, split="test") as remote,
        gym.make(name, split="test") as local,
    ):
        assert remote.unwrapped.task_ids == local.unwrapped.task_ids
        assert remote.unwrapped.data_hash() == local.unwrapped.data_hash()
        assert remote.metadata.get("action_help") == local.metadata.get("action_help")
        assert not remote.has_wrapper_attr("reference") and not remote.has_wrapper_attr("expert_action")
        assert data_equivalence(remote.reset(seed=2**47), local.reset(seed=2**47), exact=True)
        done = False
        while not done:
            action = local.unwrapped.expert_action()
            outcome = local.step(action)
            assert data_equivalence(remote.step(action), outcome, exact=True)
            done = outcome[2] or outcome[3]
        assert outcome[4]["success"]


@pytest.mark.parametrize(("action", "ending"), [("open", (1.0, True, False)), ("leave", (0.0, False, True))])
def test_media_info_and_the_kind_of_ending_survive(url, action, ending):
    with gym.make(CLIENT, url=url) as remote, make_env(VAULT, {}) as local:
        start = {"seed": 5, "options": {"task_id": "train-3"}}
        assert data_equivalence(remote.reset(**start), local.reset(**start), exact=True)
        observation, *outcome, info = remote.step(action)
        assert data_equivalence(observation, local.step(action)[0], exact=True)
        assert tuple(outcome) == ending
        assert (info["noise"], info["where"].tolist(), info["notes"]) == (0.5, [0, 1, 2], {"a": [1, None]})
        again = remote.step("open")
        assert again[1:4] == (0.0, *ending[1:]) and not again[4]["valid"]


def test_it_passes_gymnasiums_checker_without_the_proxy(url, monkeypatch):
    asked = []

    class Proxy(QuietHandler):
        def handle(self):
            asked.append(self.rfile.readline())

    with loopback_server(Proxy) as proxy:
        for name in ("http_proxy", "https_proxy", "all_proxy", "ws_proxy"):
            monkeypatch.setenv(name, proxy.url)
        monkeypatch.setenv("no_proxy", "")
        with gym.make(CLIENT, url=url.replace("http", "ws") + "/ws") as env:
            check_env(env.unwrapped)
    assert not asked


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_each_lane_of_a_vector_has_its_own_episode(url, mode):
    lanes = gym.make_vec(CLIENT, 3, mode, url=url)
    lanes.reset(seed=1)
    observation, rewards, terminated, truncated, _ = lanes.step(("knock", "open", "leave"))
    lanes.close()
    assert tuple(observation["text"]) == ("knock", "open", "leave")
    assert (list(rewards), list(terminated), list(truncated)) == ([0, 1, 0], [0, 1, 0], [0, 0, 1])


def test_an_action_too_large_to_send_is_an_invalid_step(url):
    with gym.make(CLIENT, url=url, max_steps=2) as env:
        env.reset()
        observation, _, _, truncated, info = env.step("x" * 2000)
        assert "at most 1000 bytes" in observation["text"] and not info["valid"] and not truncated
        assert env.step("x" * 2**22)[3]
    with gym.make(CLIENT, url=url) as env:
        env.reset()
        assert [env.step("x" * 2000)[3] for _ in range(50)] == [False] * 49 + [True]


def test_a_failure_and_a_hang_are_errors_and_the_next_episode_is_clean(url, monkeypatch):
    monkeypatch.setattr(Vault, "resume", threading.Event())
    with gym.make(CLIENT, url=url) as env:
        for action, cause in [("crash", "the hinge"), ("hang", "did not answer a step")]:
            env.reset()
            with monkeypatch.context() as patch, pytest.raises(EnvError, match=cause):
                patch.setattr(env.unwrapped, "_timeout", 0.2 if action == "hang" else 30)
                env.step(action)
        Vault.resume.set()
        env.reset()
        assert env.step("knock")[0]["text"] == "knock"


def test_a_server_killed_mid_episode_is_an_error_and_not_a_loss_in_eval(tmp_path, monkeypatch):
    monkeypatch.setattr("openenv_kit.agent", lambda messages: "<action>hello</action>", raising=False)
    with serve_command("openenv_kit:Doomed", "--env-arg", "last_step=6") as server:
        flags = f"--env {CLIENT} --env-arg url={server.url} --agent openenv_kit:agent --limit 3"
        status = main(
            ["eval", *flags.split(), "--hardware.live-episodes", "1", "--out", f"{tmp_path}/e.json"]
        )
    result = json.loads((tmp_path / "e.json").read_text())
    assert (status, result["n"], result["errors"], result["success_rate"]) == (0, 2, 1, 1.0)
    assert "closed the connection" in result["episodes"][-1]["error"]
    with pytest.raises(EnvError, match="Cannot read"):
        gym.make(CLIENT, url=server.url)


def test_a_server_killed_mid_episode_stops_training_before_it_learns_from_it(tmp_path, capsys):
    flags = "--updates 2 --rollout.tasks 2 --rollout.group-size 2 --eval.episodes 0"
    with serve_command("openenv_kit:Doomed", "--env-arg", "last_step=10") as server:
        command = f"train grpo --env {CLIENT} --env-arg url={server.url} --model nano {flags}"
        assert main([*command.split(), "--out", str(tmp_path / "run")]) == 1
    assert "4 of 4 rollouts ended in an error" in capsys.readouterr().err
    rows = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    assert [(row["success_rate"], row["errors"]) for row in rows] == [(1, 0)]


def test_a_served_prompt_is_worded_as_the_local_one_and_its_lack_of_a_test_split_is_noted():
    arguments = {"data": ROWS, "reward": "prompt_kit:right_total", "tools": "prompt_kit:price"}
    with (
        serving("agentgym/Prompts-v0", arguments) as url,
        Chat(gym.make(CLIENT, url=url)) as remote,
        Chat(gym.make("agentgym/Prompts-v0", **arguments)) as local,
    ):
        assert "holds no tasks out" in remote.unwrapped.check_data()[0]
        start = {"seed": 0, "options": {"task_id": "0"}}
        assert remote.reset(**start) == local.reset(**start)
        for reply in (asks(*ROWS[0]["items"]), "11"):
            assert remote.step(reply) == (outcome := local.step(reply))
        assert outcome[1] == 1


def test_a_full_server_is_an_error_that_names_the_settings():
    with serving(VAULT, max_sessions=1) as url, gym.make(CLIENT, url=url, wait=0.3) as env:
        with session(url) as other:
            ask(other, "reset")
            with pytest.raises(EnvError, match=r"is full.*None came free.*--hardware.live-episodes"):
                env.reset()
        with gym.make(CLIENT, url=url) as first:
            first.reset()
            with pytest.raises(EnvError, match="This thread's other environments"):
                env.reset()


def test_episodes_take_turns_on_one_session():
    def play(number):
        with gym.make(CLIENT, url=url) as env:
            env.reset()
            return [env.step(action)[0]["text"] for action in (f"knock {number}", "open")]

    with serving(VAULT, max_sessions=1) as url, ThreadPoolExecutor(6) as threads:
        assert list(threads.map(play, range(6))) == [[f"knock {number}", "open"] for number in range(6)]


def test_an_evaluation_through_two_sessions_is_the_local_one(tmp_path):
    flags = ["--agent", "random", "--limit", 12, "--env-arg", "max_steps=6"]
    local = evaluation(tmp_path, "local", "--env", HOUSEHOLD, *flags)
    with serving(HOUSEHOLD, max_sessions=2) as url:
        remote = evaluation(tmp_path, "remote", "--env", CLIENT, *flags, f"url={url}")
    assert remote["episodes"] == local["episodes"] and remote["data_hash"] == local["data_hash"]


def test_training_on_one_session_frees_it_when_the_trainer_cuts_an_episode_short(tmp_path):
    flags = "--updates 2 --rollout.tasks 2 --rollout.group-size 2 --rollout.max-steps 2 --eval.episodes 2"
    with serving(HOUSEHOLD, {"max_steps": 3}, max_sessions=1) as url:
        command = f"train grpo --env {CLIENT} --env-arg url={url} --model nano {flags}"
        assert main([*command.split(), "--out", str(tmp_path / "run")]) == 0
    rows = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    assert [row["errors"] for row in rows if "loss" in row] == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"url": None}, "url must be"),
        ({"url": "ftp://127.0.0.1"}, "url must be"),
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"timeout": 0}, "timeout must be"),
        ({"fields": "text"}, "do not apply"),
    ],
)
def test_a_bad_argument_is_named(url, arguments, cause):
    with pytest.raises(InputError, match=cause):
        gym.make(CLIENT, **{"url": url, **arguments})


def test_another_kind_of_server_is_named():
    class Missing(QuietHandler):
        def do_GET(self):
            self.send_error(404)

    with loopback_server(Missing) as server, pytest.raises(EnvError, match="not the address of an OpenEnv"):
        gym.make(CLIENT, url=server.url)
