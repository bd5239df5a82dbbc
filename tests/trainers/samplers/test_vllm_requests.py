"""The vLLM sampler's requests, against a stand-in server that answers when it is told to."""

import json
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from cluster_kit import wait_until
from loopback_kit import QuietHandler, loopback_server

from trainers import TrainingStopped
from trainers.config.settings import HardwareSettings, LoraSettings, VllmSettings
from trainers.samplers.base import Request
from trainers.samplers.vllm_backend.sampler import VllmSampler
from trainers.samplers.vllm_backend.server import ServerEngine

# The prompts that it treats apart. It answers any other at once.
HELD, FAILS, EMPTY, GARBLED = ((token,) for token in range(100, 104))


class Handler(QuietHandler):
    def do_GET(self):
        self.answer({"data": [{"id": "m", "max_model_len": 99}]})

    def do_POST(self):
        if self.path != "/v1/completions":
            return self.answer({"success": True})
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = tuple(body["prompt"])
        self.server.prompts.append(prompt)
        if prompt == HELD:
            self.rfile.read(1)
            return self.server.hung_up.set()
        ids = [] if prompt == EMPTY else (body["allowed_token_ids"] or [9])[-1:] * body["max_tokens"]
        logprobs = None if prompt == GARBLED else {"token_logprobs": [0.0] * len(ids)}
        choice = {"prompt_token_ids": prompt, "token_ids": ids, "logprobs": logprobs}
        self.answer({"choices": [choice]}, 500 if prompt == FAILS else 200)

    def answer(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def server():
    with loopback_server(Handler) as server:
        server.prompts, server.hung_up = [], threading.Event()
        yield server


@pytest.fixture
def sampler(server):
    settings, model = VllmSettings(server.url), SimpleNamespace(tokenizer=None, vision=None, collapsed=list)
    engine = ServerEngine(settings, HardwareSettings("cpu", slots=2), None)
    with closing(VllmSampler(engine, model, settings, LoraSettings())) as sampler:
        yield sampler


def test_replies_end_while_another_runs_and_a_constrained_one_asks_only_at_its_choices(sampler, server):
    held = sampler.submit(Request(0, HELD, 0, 3))
    choices = ((1, 2, 3, 4), (1, 5, 3, 4), (1, 5, 3, 6))
    free, chosen = sampler.generate([Request(1, (7,), 0, 3), Request(2, (8,), 0, 4, choices=choices)])
    assert (free.ids, chosen.ids) == ((9, 9, 9), (1, 5, 3, 6)) and not held.done()
    assert [prompt for prompt in server.prompts if prompt[0] == 8] == [(8, 1), (8, 1, 5, 3)]
    assert sampler.submit(Request(3, (8,), 0, 4, choices=choices[:1])).result(0).ids == choices[0]


def test_a_request_waits_for_a_slot_which_a_release_frees_by_hanging_up(sampler, server):
    first, second, third = (sampler.submit(Request(n, c, 0, 1)) for n, c in enumerate((HELD, HELD, (7,))))
    wait_until(lambda: server.prompts.count(HELD) == 2)
    for _ in range(5):
        sampler.advance()
    assert (7,) not in server.prompts
    sampler.release(0)
    wait_until(lambda: sampler.advance() or third.done())
    assert server.hung_up.wait(60) and first.cancelled() and not second.done() and third.result().ids == (9,)
    sampler.rest()
    assert second.cancelled()


@pytest.mark.parametrize(
    ("prompt", "cause"), [(FAILS, "answered 500"), (EMPTY, "without a token"), (GARBLED, "log-probabilities")]
)
def test_a_failure_is_raised_here_and_ends_the_other_requests(prompt, cause, sampler, server):
    held = sampler.submit(Request(0, HELD, 0, 1))
    wait_until(lambda: HELD in server.prompts)
    with pytest.raises(TrainingStopped, match=cause):
        sampler.generate([Request(1, prompt, 0, 1)])
    assert isinstance(held.exception(0), TrainingStopped) and server.hung_up.wait(60)
    assert sampler.generate([Request(0, (7,), 0, 1)])[0].ids == (9,)
