"""Real vLLM, in this process and as a server."""

import json
import os
import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from unittest.mock import Mock

import httpx
import numpy as np
import psutil
import pytest
import torch
from cluster_kit import free_port, is_alive, own_processes, wait_until
from safetensors.torch import load_file, save_file
from trainer_kit import COIN, HOUSEHOLD, metrics_of, naive_logprobs, save_policy, steps_of, tiny_policy
from transformers import AutoConfig
from vision_kit import FAMILIES, LAMPS, save_tiny_vlm

from agentgym.errors import EnvError, InputError
from trainers import TrainingStopped, evaluate, read_groups, resolve, resolve_eval, train
from trainers.common.errors import Interrupted
from trainers.config.settings import HardwareSettings, LoraSettings
from trainers.data.records import Step
from trainers.learner.learner import Learner
from trainers.modeling.models import describe, load_policy
from trainers.modeling.weight_stream import WeightStream
from trainers.samplers.base import Request
from trainers.samplers.vllm_backend import opening, staging
from trainers.samplers.vllm_backend.local import LocalEngine
from trainers.samplers.vllm_backend.model import VllmModel
from trainers.samplers.vllm_backend.sampler import Generation, VllmSampler

pytestmark = pytest.mark.vllm
vllm = pytest.importorskip("vllm")

GAP = 1e-3
LOTTERY = "coin_envs:Lottery"
ON_LOOPBACK = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_CPU_KVCACHE_SPACE": "1"}
# Compiling vLLM's few small functions for a CPU, and waiting on threads, take longer than the tiny models do.
QUICK = (
    {}
    if torch.cuda.is_available()
    else {"TORCHDYNAMO_DISABLE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
)
SYNC = VllmSampler.sync
DIMMED = {"image_std": [0.5, 1.0, 2.0]}  # an option that changes the pixels, and leaves the ids alike

on_request = pytest.mark.skipif(
    not os.environ.get("AGENTGYM_TEST_VLLM_IMAGES"), reason="starts vLLM again: AGENTGYM_TEST_VLLM_IMAGES=1"
)


@pytest.fixture(scope="module", autouse=True)
def on_loopback():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            **ON_LOOPBACK,
            **QUICK,
            "GLOO_SOCKET_IFNAME": "lo",
            "RES_OPTIONS": "attempts:0",
        }.items():
            patch.setenv(name, value)
        yield


def tiny_qwen(folder, tied):
    shape = {"hidden_size": 128, "head_dim": 32, "initializer_range": 0.1, "tie_word_embeddings": tied}
    return save_policy(tiny_policy("qwen2", **shape), folder)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return tiny_qwen(tmp_path_factory.mktemp("qwen"), tied=False)


def tiny_vlm(family, folder, tied=False):
    """It is keen to say the image's placeholder, and has the names of the published checkpoints."""
    text = {"initializer_range": 0.1, "tie_word_embeddings": tied}
    shape = {"vision_feature_layer": -1} if family == "llava" else {}
    if family != "qwen2_vl":
        text |= {"hidden_size": 128, "head_dim": 32}
    save_tiny_vlm(family, folder, text, tie_word_embeddings=tied, **shape)
    weights = load_file(folder / "model.safetensors")
    head = next(weight for name, weight in weights.items() if ("embed_tokens" if tied else "lm_head") in name)
    head[AutoConfig.from_pretrained(folder).image_token_id] *= 10
    weights = {name.replace("vision_tower.", "vision_tower.vision_model."): w for name, w in weights.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


@pytest.fixture(scope="module")
def vlm(tmp_path_factory):
    return tiny_vlm("idefics3", tmp_path_factory.mktemp("vlm"), tied=True)


@pytest.fixture(scope="module")
def server(qwen, tmp_path_factory):
    with serving(qwen, tmp_path_factory.mktemp("vllm") / "log", "--enable-lora") as url:
        yield url


@pytest.fixture(scope="module")
def engine(vlm):
    """One engine for all the tests with full weights, as a start takes longer than they do."""
    config = on_pixels(vlm, 0)
    settings, hardware = replace(config.vllm, transfer="auto"), replace(config.hardware, slots=3)
    with closing(LocalEngine(described(vlm, config), settings, hardware, 1024, 0, False)) as engine:
        yield engine


@pytest.fixture
def lent_engine(engine, monkeypatch):
    monkeypatch.setattr(opening, "LocalEngine", lambda *_: engine)
    monkeypatch.setattr(engine, "close", lambda: None)
    return engine


@pytest.fixture(params=["engine", "server"])
def synced(request):
    """A sampler, and the policy whose weights it has."""
    if request.param == "engine":
        request.getfixturevalue("lent_engine")
        config = on_pixels(request.getfixturevalue("vlm"), 0)
    else:
        config = large_updates(request.getfixturevalue("qwen"), 0, request.getfixturevalue("server"))
    settings = replace(config.vllm, transfer="auto"), config.hardware, config.lora, config.vision
    policy = load_policy(config.model, config.hardware, config.lora, vision=config.vision)
    with closing(opening.open_vllm(config.model, *settings, 1024, False)[0]) as sampler:
        sampler.sync(0, policy.stream_weights())
        yield sampler, policy


@contextmanager
def serving(model, log, *more):
    port = free_port()
    flags = f"--host 127.0.0.1 --port {port} --dtype float32 --enforce-eager --max-model-len 1024"
    flags += " --logprobs-mode processed_logprobs --gpu-memory-utilization 0.2"
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", model]
    command += [*flags.split(), *more]
    switches = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    url = f"http://127.0.0.1:{port}"

    def is_up():
        assert process.poll() is None, log.read_text()[-5000:]
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    with own_processes(**ON_LOOPBACK, **switches) as environment, log.open("w") as file:
        process = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
        wait_until(is_up, 600, "the server")
        yield url
        process.terminate()
        process.wait(60)


def large_updates(model, rank, url="", **changes):
    """Four collections, so that each of three updates is followed by one."""
    return resolve(
        "trainer_kit:NeverFlat",
        chat={"template": "compact", "history": "full"},
        model=model,
        sampler="vllm",
        updates=4,
        lora={"rank": rank},
        rollout={"tasks": 2, "group_size": 4, "max_steps": 3},
        learner={"lr": 3e-3, "schedule": "constant", "minibatches": 1, "max_logprob_gap": GAP, "kl": 0.01},
        eval={"episodes": 0},
        hardware={"dtype": "float32", "live_episodes": 8},
        save={"tensorboard": False},
        **{
            "env": HOUSEHOLD,
            "sampling": {"temperature": 1.5, "max_context": 1024, "max_new_tokens": 6},
            "vllm": {"url": url},
            **changes,
        },
    )


def on_pixels(model, rank, url="", **vision):
    """Each collection begins with the frames of the last, so features that outlive an update would show."""
    frames = {"sizes": [[48, 32], [32, 64]]}
    return large_updates(model, rank, url, env=LAMPS, env_args=frames, vision={"processor": DIMMED, **vision})


def described(folder, config):
    architecture, tokenizer, _, vision = describe(folder, config.vision)
    return VllmModel(folder, architecture, tokenizer, vision)


def assert_in_step(folder):
    rows = metrics_of(folder)
    assert len(rows) == 4 and all(row["logprob_gap"] < GAP and row["grad_norm"] > 0 for row in rows)
    assert rows[-1]["kl"] > 3 * GAP, "the updates were too small to show a missed sync"
    last = read_groups(folder / "trajectories/000004.jsonl.gz")
    assert {step.version for step in steps_of(last)} == {3} and rows[-1]["episode_steps"] > 1
    print("gaps", [row["logprob_gap"] for row in rows], "kl", rows[-1]["kl"])


def test_an_engine_in_this_process_resumes_a_lora_run_keeps_up_and_is_ended(tmp_path):
    """The torch sampler plays the first update, which spares a start. nano needs the transformers backend."""
    before = set(psutil.Process().children(recursive=True))
    config = large_updates("nano", 4)
    stop_in_update(2, replace(config, sampler="torch"), tmp_path)
    train(config, tmp_path, resume=True, quiet=True)
    assert_in_step(tmp_path)
    typical_change = (2 * metrics_of(tmp_path)[1]["kl"]) ** 0.5  # of a log-probability
    assert typical_change > 10 * GAP, "the stored adapter was too small to be missed"
    started = set(psutil.Process().children(recursive=True)) - before
    assert [
        child for child in started if is_alive(child) and "resource_tracker" not in str(child.cmdline())
    ] == []


@on_request
def test_an_engine_keeps_up_with_a_text_model_whose_output_layer_is_tied(tmp_path):
    train(large_updates(tiny_qwen(tmp_path / "tied", tied=True), 0), tmp_path / "run", quiet=True)
    assert_in_step(tmp_path / "run")


def stop_in_update(number, config, folder):
    def update(self, samples, lr, seed, *rest, real=Learner.update, **options):
        if seed == f"0/{number}":
            raise Interrupted(2)
        return real(self, samples, lr, seed, *rest, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Learner, "update", update)
        train(config, folder, quiet=True)
    assert len(metrics_of(folder)) == number - 1


def context_of(policy):
    return policy.encoder().prompt([{"role": "user", "content": "Your task is to: put a mug in desk."}]).ids


@torch.no_grad()
def logprobs_of(policy, request, reply):
    """From one plain pass, without the image's placeholders where the model has them."""
    if request.choices or not policy.vision:
        step = Step("", request.context, reply.ids, allowed=reply.allowed)
        return naive_logprobs(policy.model, step, request.temperature).tolist()
    logits = policy.model(input_ids=torch.tensor([request.context + reply.ids])).logits[0]
    logits = logits[len(request.context) - 1 : -1].index_fill(1, policy.banned, -torch.inf)
    return (logits / request.temperature).log_softmax(-1)[range(len(reply.ids)), list(reply.ids)].tolist()


def test_replies_are_drawn_from_the_model_whatever_their_batch_and_stop_where_we_do(synced):
    sampler, policy = synced
    encoder, context = policy.encoder(), context_of(policy)
    script = encoder.reply("<think>say </action></think><action>look</action> and more")
    choices = tuple(map(encoder.reply, ("go to desk 1", "go to desk 2", "go to shelf 1", "look")))
    requests = [Request(seed, context, seed, 12, 1.7, stop_ids=encoder.stop_ids) for seed in range(4)]
    requests += [
        Request(n, context, n, 12, 2.0, stop_ids=encoder.stop_ids, choices=choices) for n in range(4, 8)
    ]
    completions = sampler.generate(requests)
    for request, found in zip(requests, completions, strict=True):
        assert logprobs_of(policy, request, found) == pytest.approx(found.logprobs, abs=GAP)
        assert not request.choices or found.ids in choices
        assert sampler.generate([request])[0].ids == found.ids
    assert len({found.ids for found in completions[:4]}) == 4
    (quoting,) = sampler.generate(
        [Request(0, context, 0, 99, stop_strings=("</action>",), choices=(script,))]
    )
    assert encoder.decode(quoting.ids) == "<think>say </action></think><action>look</action>"
    word = encoder.decode(completions[0].ids[:1])
    (cut,) = sampler.generate([Request(0, context, 0, 12, 1.7, stop_strings=(word,))])
    assert (cut.ids, cut.stop_reason) == (completions[0].ids[:1], "stop_string")


def test_short_replies_come_and_go_beside_a_long_one_which_a_release_ends(synced):
    sampler, policy = synced
    context = context_of(policy)
    endless = Request(0, context, 0, 900, stop_ids=frozenset())
    long = sampler.submit(endless)
    for session in (1, 2, 3):
        assert len(sampler.generate([Request(session, context, session, 2)])[0].ids) <= 2
    assert not long.done()
    sampler.release(0)
    assert long.cancelled()
    sampler.advance()  # with nothing to do
    if url := sampler.settings.url:
        wait_until(lambda: served_count(url, "num_requests_running") == 0, 60, "the abort")
        assert served_count(url, "request_success_total", 'finished_reason="length"') > 0
        assert served_count(url, "request_generation_tokens_bucket", 'le="500.0"') == served_count(
            url, "request_generation_tokens_count"
        )
    sampler.sync(1, policy.stream_weights())  # an engine cannot empty its cache while a request runs


def served_count(url, metric, label=""):
    lines = httpx.get(f"{url}/metrics").text.splitlines()
    (line,) = (line for line in lines if line.startswith(f"vllm:{metric}{{") and label in line)
    return float(line.split()[-1])


def test_a_request_that_vllm_refuses_is_an_error_here_and_the_next_is_served(synced):
    sampler, _ = synced
    with pytest.raises(TrainingStopped, match="1024"):
        sampler.generate([Request(0, (5,) * 2000, 0, 2)])
    assert sampler.generate([Request(0, (5, 6), 0, 2)])[0].ids


@pytest.mark.parametrize("transfer", ["auto", "files"])
def test_every_weight_arrives_and_only_files_touch_the_disk(transfer, synced, tmp_path, monkeypatch):
    sampler, policy = synced
    monkeypatch.setattr(staging, "_SHARD_BYTES", 2**16)
    sampler.settings = replace(sampler.settings, transfer=transfer, staging=str(tmp_path))
    request = Request(0, context_of(policy), 0, 8)
    (before,) = sampler.generate([request])
    stored = {name: weight.clone() for name, weight in policy.stream_weights().items()}
    torch.manual_seed(0)
    policy.load_weights({name: weight + 0.05 * torch.randn_like(weight) for name, weight in stored.items()})
    sampler.sync(1, policy.stream_weights())
    (after,) = sampler.generate([request])
    assert logprobs_of(policy, request, after) == pytest.approx(after.logprobs, abs=GAP)
    assert logprobs_of(policy, request, before) != pytest.approx(before.logprobs, abs=10 * GAP)
    shards = len(list(tmp_path.rglob("*.safetensors")))
    assert shards > 2 if transfer == "files" or sampler.settings.url else shards == 0
    sampler.sync(0, stored)  # other tests need the server's own weights


def greedy(model, env=LOTTERY, **settings):
    """Prompts hold no earlier reply's ids, which a random model's text would not be tokenised back into."""
    chat, sampling = {"template": "compact", "history": "none"}, {"temperature": 0, "max_new_tokens": 4}
    return evaluate(resolve_eval(env=env, model=model, chat=chat, sampling=sampling, **settings))


def with_an_adapter(model, folder):
    policy = load_policy(model, HardwareSettings("cpu"), LoraSettings(rank=2))
    torch.manual_seed(0)
    for weight in policy.trainable().values():
        torch.nn.init.normal_(weight, std=0.05)
    policy.model.save_pretrained(folder)
    return str(folder)


def test_greedy_scores_through_the_chat_route_and_the_sampler_equal_the_local_models(qwen, server, tmp_path):
    through_vllm = {"sampler": "vllm", "vllm": {"url": server}}
    adapter = with_an_adapter(qwen, tmp_path)
    adapted, local = greedy(adapter), greedy(qwen)
    assert 0 < local["success_rate"] < 1 and adapted["episodes"] != local["episodes"]
    assert greedy(adapter, **through_vllm)["episodes"] == adapted["episodes"]
    # This also gives the server back the weights that it started with.
    assert greedy(qwen, **through_vllm)["episodes"] == local["episodes"]

    chat_route = {"base_url": f"{server}/v1", "endpoint": {"extra": '{"skip_special_tokens": false}'}}
    served = greedy(qwen, **chat_route)
    for episode in local["episodes"]:  # the chat route drops half a character at a reply's end
        episode["replies"] = [reply.rstrip("\ufffd") for reply in episode["replies"]]
    assert served["success_rate"] == local["success_rate"] and served["episodes"] == local["episodes"]
    with pytest.raises(InputError, match="does not exist"):
        greedy("another-model", **chat_route)
    with pytest.raises(InputError, match="No first prompt fits"):
        greedy(qwen, COIN, env_args={"padding": 2000}, limit=1, **chat_route)
    with pytest.raises(EnvError, match="HTTP 400"):
        greedy(qwen, LAMPS, limit=1, **chat_route)


@on_request
def test_an_engine_of_its_own_evaluates_an_adapter(qwen, tmp_path):
    adapter = with_an_adapter(qwen, tmp_path)
    assert greedy(adapter, sampler="vllm")["episodes"] == greedy(adapter)["episodes"]


@on_request
def test_images_through_the_chat_route_give_the_local_models_replies(tmp_path):
    save_tiny_vlm(
        "idefics3", tmp_path / "model", {"hidden_size": 128, "head_dim": 32, "initializer_range": 0.1}
    )
    model, extra = str(tmp_path / "model"), {"extra": '{"skip_special_tokens": false}'}
    with serving(model, tmp_path / "log") as url:
        served = greedy(model, LAMPS, limit=4, base_url=f"{url}/v1", endpoint=extra)
    assert served["episodes"] == greedy(model, LAMPS, limit=4)["episodes"]
    assert len({reply for episode in served["episodes"] for reply in episode["replies"]}) > 1


def test_a_lora_run_on_a_server_resumes_to_the_same_replies(qwen, server, tmp_path):
    config = large_updates(qwen, 4, server)
    stop_in_update(3, config, tmp_path / "stopped")
    train(config, tmp_path / "stopped", resume=True, quiet=True)
    assert_in_step(tmp_path / "stopped")
    train(config, tmp_path / "whole", quiet=True)
    runs = [read_groups(tmp_path / name / "trajectories/000004.jsonl.gz") for name in ("stopped", "whole")]
    assert [step.ids for step in steps_of(runs[0])] == [step.ids for step in steps_of(runs[1])]


# LoRA comes first: it needs the server's weights to be the base that it started with.
@pytest.mark.parametrize("rank", [4, 0], ids=["lora", "full"])
def test_a_server_keeps_up_and_would_not_without_the_sync(rank, qwen, server, tmp_path, monkeypatch):
    train(large_updates(qwen, rank, server), tmp_path / "synced", quiet=True)
    assert_in_step(tmp_path / "synced")
    assert len(httpx.get(f"{server}/v1/models").json()["data"]) == 1, "an adapter was left loaded"

    monkeypatch.setattr(VllmSampler, "sync", lambda self, version, weights: version or SYNC(self, 0, weights))
    with pytest.raises(TrainingStopped, match="They are not one policy"):
        train(large_updates(qwen, rank, server), tmp_path / "stale", quiet=True)
    assert len(metrics_of(tmp_path / "stale")) == 1


def test_an_engine_sees_the_learners_images_through_its_new_tower(vlm, lent_engine, tmp_path):
    config = on_pixels(vlm, 0)
    train(replace(config, vllm=replace(config.vllm, transfer="auto")), tmp_path, quiet=True)
    assert_in_step(tmp_path)
    steps = steps_of(read_groups(tmp_path / "trajectories/000004.jsonl.gz"))
    assert {len(step.media) for step in steps} == {2, 4, 6}


@on_request
@pytest.mark.parametrize(("family", "rank"), [("llava", 4), ("qwen2_vl", 0)])
def test_an_engine_runs_families_whose_weights_are_renamed(family, rank, tmp_path):
    pytest.importorskip("torchvision")
    model = tiny_vlm(family, tmp_path / "model")
    train(on_pixels(model, rank, frozen=bool(rank)), tmp_path / "run", quiet=True)
    assert_in_step(tmp_path / "run")


@on_request
def test_a_server_sees_and_must_have_the_runs_processor_options(tmp_path):
    model = tiny_vlm("idefics3", tmp_path / "model")
    flags = ["--enable-lora", "--enable-scale-out", "--mm-processor-kwargs", json.dumps(DIMMED)]
    flags.append("--no-mm-device-do-normalize")
    with serving(model, tmp_path / "log", *flags) as url:
        for name, rank, frozen in (("lora", 4, True), ("frozen", 0, True), ("full", 0, False)):
            train(on_pixels(model, rank, url, frozen=frozen), tmp_path / name, quiet=True)
            assert_in_step(tmp_path / name)
        with pytest.raises(InputError, match="--mm-processor-kwargs"):
            train(on_pixels(model, 0, url, processor={"do_normalize": False}), tmp_path / "other", quiet=True)


def test_a_server_that_takes_no_images_is_refused_at_once(vlm, server, tmp_path):
    with pytest.raises(InputError, match="--enable-scale-out"):
        train(on_pixels(vlm, 0, server), tmp_path / "run", quiet=True)


def test_the_scratch_model_that_sees_is_refused(tmp_path):
    with pytest.raises(InputError, match="Use --sampler torch"):
        train(on_pixels("scratch", 0), tmp_path / "run", quiet=True)


def test_an_adapter_on_the_tower_is_refused_before_vllm_starts(vlm, tmp_path):
    with pytest.raises(InputError, match=r"--vision\.frozen"):
        train(on_pixels(vlm, 4), tmp_path / "run", quiet=True)
    config = on_pixels(vlm, 4, frozen=True)
    adapted = load_policy(vlm, config.hardware, config.lora, vision=config.vision).trainable()
    assert all(".text_model." in name for name in adapted)


@pytest.mark.parametrize("family", FAMILIES)
def test_vllm_gets_unexpanded_images_and_a_checkpoints_names(family, tmp_path):
    folder = tiny_vlm(family, tmp_path)
    config = on_pixels(folder, 0)
    model, policy = described(folder, config), load_policy(folder, config.hardware, config.lora)
    stored = load_file(tmp_path / "model.safetensors")
    torch.testing.assert_close(dict(model.as_checkpoint(policy.stream_weights(), {}).items()), stored)

    vision = model.vision
    media = tuple(vision.hold(np.zeros((height, 32, 3), np.uint8)) for height in (32, 64))
    short = [5, vision.marker, vision.marker, 6]
    engine = Mock(**{"start.return_value": Future()})
    engine.start.return_value.set_result(Generation(short, [7], [0.0]))  # it fails to expand them
    request = Request(0, vision.expand(tuple(short), media), 0, 1, media=media)
    with pytest.raises(TrainingStopped, match="not the learner's"):
        VllmSampler(engine, model, config.vllm, config.lora).generate([request])
    prompt, _ = engine.start.call_args.args
    assert (prompt.ids, prompt.media) == (short, media)


def test_a_server_that_is_not_there_is_named(qwen, tmp_path):
    with pytest.raises(InputError, match="does not answer"):
        train(large_updates(qwen, 0, f"http://127.0.0.1:{free_port()}"), tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()


def test_a_weight_that_the_engine_refuses_is_named(lent_engine):
    """This comes last, as it leaves the engine half loaded."""
    weights = {"no.such.weight": torch.ones(2), "more": torch.ones(2**22)}
    with pytest.raises(TrainingStopped, match=r"failed to load the new weights.*'no"):
        lent_engine.send_weights(WeightStream.of(weights))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_weights_reach_a_sleeping_engine_by_ipc(qwen, tmp_path):
    train(large_updates(qwen, 0, vllm={"transfer": "ipc"}), tmp_path, quiet=True)
    assert_in_step(tmp_path)
