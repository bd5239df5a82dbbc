"""`agentgym serve`, as a client of the bare protocol sees it."""

import json
import signal
import socket
import threading
from contextlib import ExitStack

import httpx
import pytest
from openenv_kit import VAULT, Vault, ask, serve_command, serving, session
from websockets.exceptions import ConnectionClosed, InvalidStatus

from agentgym.common.tool_calls import write_call
from trainers.cli.main import main


@pytest.fixture(scope="module")
def url():
    with serving(VAULT, max_message_bytes=1000, allowed_hosts=["lab-7"]) as address:
        yield address


def get(url, **options):
    return httpx.get(url, trust_env=False, **options)


def test_it_listens_on_loopback_and_its_action_is_one_required_field(url):
    action = get(f"{url}/schema").json()["action"]
    assert url.startswith("http://127.0.0.1:")
    assert action["required"] == ["action"] and action["title"] != "Action"
    assert get(f"{url}/health").json() == {"status": "healthy"}


def test_info_is_beside_the_observation_and_nothing_privileged_leaves(url):
    with session(url) as client:
        replies = [ask(client, "reset", seed=1), ask(client, "step", action="open"), ask(client, "state")]
        replies += [ask(client, kind) for kind in ("reference", "expert_action")]
    assert (replies[1]["reward"], replies[1]["done"], replies[2]["step_count"]) == (1.0, True, 1)
    assert set(replies[1]["observation"]) == {"task", "text", "images", "audio"}
    pages = [get(url + path).text for path in ("/schema", "/metadata", "/agentgym?tasks=true", "/state")]
    assert "swordfish" not in json.dumps([replies, pages])


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("{oops", "INVALID_JSON"),
        (b"\xff\xfe\xfa", "INVALID_JSON"),
        ("[1]", "UNKNOWN_TYPE"),
        ('{"type": ["step"]}', "UNKNOWN_TYPE"),
        ('{"type": "step", "data": {"text": "open"}}', "VALIDATION_ERROR"),
        ('{"type": "step", "data": "open"}', "VALIDATION_ERROR"),
        (json.dumps({"type": "step", "data": {"action": "x" * 1000}}), "VALIDATION_ERROR"),
        ('{"type": "reset", "data": {"seed": -1}}', "VALIDATION_ERROR"),
        ('{"type": "reset", "data": {"task": "train-1"}}', "VALIDATION_ERROR"),
    ],
)
def test_a_bad_message_is_refused_and_the_episode_goes_on(url, message, code):
    with session(url) as client:
        ask(client, "reset")
        client.send(message)
        assert json.loads(client.recv(30))["data"]["code"] == code
        assert ask(client, "step", action="open")["reward"] == 1


def test_a_far_too_large_message_closes_its_connection_unread(url):
    with session(url) as client, pytest.raises(ConnectionClosed, match="message too big"):
        ask(client, "step", action="x" * 5000)


def test_a_step_needs_an_episode(url):
    with session(url) as client:
        assert "No episode has started" in ask(client, "step", action="open")["message"]
        ask(client, "reset")
        assert ask(client, "step", action="leave")["metadata"]["truncated"]
        assert "The episode is over" in ask(client, "step", action="open")["message"]


def test_a_number_is_an_action_as_verifiers_sends_it(url):
    with session(url) as client:
        ask(client, "reset")
        assert ask(client, "step", action=42)["observation"]["text"] == "42"


@pytest.mark.parametrize(
    ("action", "cause"), [("crash", "the hinge"), ("exit", "SystemExit"), ("nan", "nan")]
)
def test_a_failure_is_an_error_that_ends_only_its_episode(url, action, cause):
    with session(url) as client:
        ask(client, "reset")
        failure = ask(client, "step", action=action)
        assert (
            failure["code"] == "EXECUTION_ERROR" and cause in failure["message"] and "reward" not in failure
        )
        assert "reward" not in ask(client, "step", action="open")
        ask(client, "reset")
        assert ask(client, "step", action="open")["reward"] == 1


def test_a_slow_session_holds_up_no_other(url, monkeypatch):
    monkeypatch.setattr(Vault, "entered", threading.Event())
    monkeypatch.setattr(Vault, "resume", threading.Event())
    with session(url) as slow, session(url) as quick:
        ask(slow, "reset")
        slow.send('{"type": "step", "data": {"action": "hang"}}')
        assert Vault.entered.wait(30)
        ask(quick, "reset")
        assert ask(quick, "step", action="open")["done"]
        Vault.resume.set()
        assert json.loads(slow.recv(30))["data"]["observation"]["text"] == "hang"


def test_64_sessions_at_once_each_get_their_own_replies(url):
    with ExitStack() as stack:
        clients = [stack.enter_context(session(url)) for _ in range(64)]
        for number, client in enumerate(clients):
            client.send(json.dumps({"type": "reset", "data": {"task_id": f"train-{number}"}}))
            client.send(json.dumps({"type": "step", "data": {"action": f"knock {number}"}}))
        for number, client in enumerate(clients):
            start, step = (json.loads(client.recv(60))["data"] for _ in range(2))
            assert start["metadata"]["info"]["task_id"] == f"train-{number}"
            assert step["observation"]["text"] == f"knock {number}"


def test_a_full_server_says_so_until_a_client_vanishes(monkeypatch):
    monkeypatch.setattr(Vault, "closed", threading.Semaphore(0))
    with serving(VAULT, max_sessions=1) as url, session(url) as first:
        ask(first, "reset")
        with session(url) as second:
            refusal = json.loads(second.recv(30))["data"]
        assert refusal["code"] == "CAPACITY_REACHED" and "--max-sessions" in refusal["message"]
        first.socket.shutdown(socket.SHUT_RDWR)
        assert Vault.closed.acquire(timeout=30)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.example:80"}, 403),
        ({"Host": "[::1"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "LAB-7:9"}, 200),
    ],
)
def test_foreign_hosts_and_origins_are_refused(url, headers, status):
    assert get(f"{url}/schema", headers=headers).status_code == status


def test_a_page_on_another_site_gets_no_session(url):
    with pytest.raises(InvalidStatus) as refused, session(url, origin="https://site.example"):
        pass
    assert refused.value.response.status_code == 403 and b"another site" in refused.value.response.body


def test_the_task_api_lists_what_reset_takes(url):
    (name,) = get(f"{url}/list_environments").json()
    assert [split["name"] for split in get(f"{url}/{name}/splits").json()] == ["train", "test"]
    with httpx.Client(base_url=f"{url}/{name}", trust_env=False) as http, session(url) as client:
        assert http.post("/num_tasks", json={"split": "test"}).json() == {"num_tasks": 6}
        task = http.post("/task", json={"split": "test", "index": 4}).json()["task"]
        assert (
            ask(client, "reset", split="test", index=4)["metadata"]["info"]["task_id"]
            == task["id"]
            == "test-4"
        )
        assert "below 6" in ask(client, "reset", index=6)["message"]
        assert http.post("/tasks", json={"split": "../other"}).status_code == 400
        assert http.post("/tasks", json={"split": "x" * 1000}).status_code == 413


def test_a_named_split_is_the_only_one_served():
    with serving(VAULT, {"split": "train"}) as url, session(url) as client:
        assert "Unknown split" in ask(client, "reset", split="test")["message"]
        assert ask(client, "reset")["metadata"]["info"]["task_id"] == "train-0"


def test_bad_arguments_are_reported_before_serving(url, capsys):
    for words, cause in [
        (f"{VAULT} --port {url.rpartition(':')[2]}", "is in use"),
        (f"{VAULT} --port 0 --max-sessions 0", "max_sessions"),
        (f"{VAULT} --port 0 --env-arg colour=red", "colour"),
        ("openenv_kit:Deaf --port 0", "task_id"),
        ("agentgym/Houshold-v0 --port 0", "Household"),
        ("agentgym/VoxelCraft-v0 --port 0 --env-arg action_format=minerl", "Only text actions"),
    ]:
        assert main(["serve", *words.split()]) == 2
        assert cause in capsys.readouterr().err


def test_ctrl_c_ends_the_server_even_with_a_stuck_environment():
    with serve_command(VAULT) as server, session(server.url) as stuck, session(server.url) as idle:
        ask(stuck, "reset")
        stuck.send('{"type": "step", "data": {"action": "hang"}}')
        ask(idle, "reset")
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 130
        assert "Traceback" not in server.stderr.read()


def test_tools_run_on_the_main_thread_and_ctrl_c_ends_a_stuck_one(tmp_path):
    (data := tmp_path / "sums.jsonl").write_text('{"prompt": "6 * 7?", "answer": "42"}')
    arguments = f"data={data}", "reward=openenv_kit:is_answer", "tools=openenv_kit:query"
    with (
        serve_command("agentgym/Prompts-v0", "--env-arg", *arguments) as server,
        session(server.url) as first,
        session(server.url) as second,
    ):
        assert "42" not in str([ask(client, "reset")["observation"] for client in (first, second)])
        for client, reply, reward in [(first, "42", 1), (second, "41", 0)]:
            result = ask(client, "step", action=write_call("query", {"sql": f"select {reply} + 0"}))
            assert result["observation"]["text"] == reply
            assert ask(client, "step", action=reply)["reward"] == reward
        ask(first, "reset")
        first.send(json.dumps({"type": "step", "data": {"action": write_call("query", {"sql": "hang"})}}))
        assert server.stdout.readline() == "hanging\n"
        assert get(f"{server.url}/health").is_success
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 130
        assert "Traceback" not in server.stderr.read()
