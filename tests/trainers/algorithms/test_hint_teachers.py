"""Hints from a teacher model, served or local."""

import tomllib
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
import tomli_w
from judge_kit import chat_server
from omni_kit import save_tiny_omni
from provider_kit import PROVIDERS, body_of, error, provider
from trainer_kit import save_policy, tiny_policy
from vision_kit import save_tiny_vlm

from trainers import TrainingStopped, resolve
from trainers.algorithms.run import Run
from trainers.config.resolving import to_toml
from trainers.config.same_run import changed_settings
from trainers.data.records import Task
from trainers.distributed.ranks import ALONE
from trainers.rollout.collector import make_chat
from trainers.samplers.base import Completion
from trainers.samplers.torch_backend.sampler import TorchSampler

MATH, CLIPS = "agentgym/Math-v0", "agentgym/VideoQA-v0"
TASK, HINT = Task("train/3", 0), "Take it slowly."


@contextmanager
def teaching(env=MATH, **options):
    """The source of an AVATAR run's hints, and what the run says."""
    options = {"hints": "model:big", **options}
    config, said = resolve("avatar", env=env, model="none", algorithm=options, hardware={"device": "cpu"}), []
    with closing(make_chat(env, {"split": "train"}, config.chat)) as chat:
        scorer = SimpleNamespace(policy=SimpleNamespace(ranks=ALONE))
        config.algorithm.start(Run(config, chat, None, scorer, said.append))
        yield config.algorithm._memory.hints, said


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_served_teachers_defaults_work(name):
    with provider(name, lambda _: HINT) as (url, answered), teaching(hint_url=url) as (source, _):
        assert [source.hint(TASK), source.hint(TASK), len(answered)] == [HINT, HINT, 1]


@pytest.mark.parametrize(
    "unfinished",
    [
        body_of({"reasoning_content": "Hmm"}, "length"),
        body_of({"content": "First add the"}, "length"),
        body_of({"content": "<think>The student"}),
        body_of({"content": "<think>Hmm.</think> "}),
        body_of({"refusal": "No."}),
    ],
)
def test_an_unfinished_hint_is_warned_of_and_asked_for_again(unfinished):
    replies = iter([unfinished, f"<think>Hmm.</think>\n{HINT}"])
    with (
        chat_server(lambda _: next(replies)) as (url, asked),
        teaching(hint_url=url, hint_tokens=300) as (source, said),
    ):
        assert (source.hint(TASK), source.written) == ("", {})
        assert "Warning" in said[0] and "algorithm.hint_tokens" in said[0]
        assert source.hint(TASK) == HINT and asked[0].body["max_tokens"] == 300


@pytest.mark.parametrize(
    ("reply", "stop_reason", "hint"),
    [(f"the task</think>{HINT}", "end", HINT), ("the task", "end", ""), ("a</think>First", "length", "")],
)
def test_a_local_teacher_whose_template_opens_the_reasoning(reply, stop_reason, hint, tmp_path, monkeypatch):
    template = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}<think>\n"
    policy = tiny_policy(template=template, num_hidden_layers=1)
    ids = tuple(policy.tokenizer.encode(reply, add_special_tokens=False))
    monkeypatch.setattr(TorchSampler, "generate", lambda *_: [Completion(ids, (), None, stop_reason, 0)])
    with teaching(hints=f"model:{save_policy(policy, tmp_path)}") as (source, said):
        assert source.hint(TASK) == hint
    assert bool(said) == (not hint) == (not source.written)


@pytest.mark.parametrize(
    ("save", "kinds", "warning"),
    [
        (save_tiny_omni, {"video"}, ""),
        (lambda folder: save_tiny_vlm("qwen2_vl", folder), {"image"}, "takes no sound"),
        (lambda folder: save_policy(tiny_policy(num_hidden_layers=1), folder), set(), "the text alone"),
    ],
)
def test_a_local_teacher_is_shown_as_much_of_the_clip_as_it_takes(
    save, kinds, warning, tmp_path, monkeypatch
):
    save(tmp_path)
    asked, generate = [], TorchSampler.generate
    monkeypatch.setattr(
        TorchSampler, "generate", lambda self, batch: asked.extend(batch) or generate(self, batch)
    )
    with teaching(CLIPS, hints=f"model:{tmp_path}", hint_tokens=2) as (source, said):
        assert source.hint(TASK) == ""
    (request,), (*about_media, about_length) = asked, said
    assert {media.kind for media in request.media} == kinds and "cut short, at 2 tokens" in about_length
    assert len(about_media) == bool(warning) and warning in "".join(about_media)


@pytest.mark.parametrize("takes", [{"text", "image_url", "input_audio"}, {"text", "image_url"}, {"text"}])
def test_a_served_teacher_is_shown_as_much_of_the_clip_as_it_takes(takes):
    def kinds(prompt):
        return {"text"} if isinstance(prompt, str) else {part["type"] for part in prompt}

    def answer(prompt):
        return HINT if kinds(prompt) <= takes else error(400, {"error": "Not this kind of content"})

    with chat_server(answer) as (url, asked), teaching(CLIPS, hint_url=url) as (source, said):
        assert source.hint(TASK) == HINT
    assert kinds(asked[-1].prompt) == takes and len(said) == (len(takes) < 3)


@pytest.mark.parametrize(("words", "hint"), [("image input is not supported", HINT), ("out of memory", "")])
def test_a_server_fault_costs_the_clip_only_if_it_is_about_the_clip(words, hint):
    with (
        chat_server(lambda prompt: HINT if isinstance(prompt, str) else error(500, {"error": words})) as (
            url,
            _,
        ),
        teaching(CLIPS, hint_url=url) as (source, _),
    ):
        assert source.hint(TASK) == hint


def test_a_hint_that_singles_out_the_right_option_is_not_used():
    with chat_server(lambda _: reply) as (url, _), teaching(CLIPS, hint_url=url) as (source, _):
        env = source._run.env
        env.reset(seed=TASK.seed, options={"task_id": TASK.task_id})
        options = dict(line.split(". ") for line in env.observation["task"].splitlines()[1:])
        reply = f"Notice that it is {options[env.unwrapped.reference()]}."
        assert source.hint(TASK) == ""
        source.written.clear()
        reply = f"Weigh these: {', '.join(options.values())}."
        assert source.hint(TASK) == reply


def test_a_teacher_with_no_credit_stops_the_run():
    with chat_server(lambda _: 402) as (url, asked), teaching(hint_url=url, hint_retries=3) as (source, _):
        with pytest.raises(TrainingStopped, match="no credit"):
            source.hint(TASK)
        assert len(asked) == 1


def test_a_checkpoints_empty_and_unfinished_hints_are_asked_for_again():
    with chat_server(lambda _: HINT) as (url, _), teaching(hint_url=url) as (source, _):
        source.load({"train/1": "", "train/2": "<think>So the", "train/3": "Count twice."})
        assert [source.hint(Task(f"train/{number}", 0)) for number in (1, 2, 3)] == [
            HINT,
            HINT,
            "Count twice.",
        ]


def test_a_stored_run_without_the_teachers_settings_keeps_its_meaning(tmp_path):
    new = resolve("avatar", env=MATH, model="none")
    tables = tomllib.loads(to_toml(new))
    for name in ("replay_groups", "hint_tokens", "hint_media"):
        del tables["algorithm"][name]
    (tmp_path / "config.toml").write_text(tomli_w.dumps(tables))
    old = resolve("avatar", tmp_path / "config.toml")
    assert (old.algorithm.replay_groups, old.algorithm.hint_tokens, old.algorithm.hint_media) == (
        "task",
        96,
        False,
    )
    assert (new.algorithm.hint_tokens, new.algorithm.hint_media) == (4096, True)
    assert not changed_settings(old, new)


def test_the_published_preset_mixes_tiers_and_shows_a_teacher_the_clip():
    _, *stages = resolve("avatar", "avatar-published").stages.values()
    for options in (stage.algorithm for stage in stages):
        assert options.replay_groups == "tiers" and options.hint_media and options.hints.startswith("model:")
    assert resolve("grpo", "avatar-published").stages["seen"].algorithm.name == "grpo"
