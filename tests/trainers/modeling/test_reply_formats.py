"""The sampler, the parser, the grader and SFT agree on a reply's parts, under each shape of chat template."""

import json
from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from template_kit import FAMILIES, family_policy, family_tokenizer, play, told_agent
from trainer_kit import HOUSEHOLD, save_policy, small_config, steps_of

from trainers import export_chats, read_groups, train
from trainers.chats.dataset import ChatDataset
from trainers.config.settings import ChatSettings, LoraSettings, SamplingSettings, VllmSettings
from trainers.data.records import Step, Task
from trainers.modeling.encoding import Encoder
from trainers.rollout.agents import ModelAgent
from trainers.rollout.demonstrations import Demonstrator
from trainers.samplers.base import Request
from trainers.samplers.torch_backend.sampler import TorchSampler
from trainers.samplers.vllm_backend.sampler import Generation, VllmSampler
from wrappers.replies import parse_tagged

MATH = "agentgym/Math-v0"
FINAL = "<|channel|>final<|message|>"
# With reasoning on: what the model writes before its reasoning, after it, and after its answer.
SPELLING = {
    "r1": ("", "</think>", "<|over|>"),
    "qwen3": ("<think>", "</think>", "<|im_end|>"),
    "qwen3.5": ("", "</think>", "<|im_end|>"),
    "harmony": ("<|channel|>analysis<|message|>", f"<|end|><|start|>assistant{FINAL}", "<|return|>"),
    "gemma2": ("<think>", "</think>", "<end_of_turn>"),
    "gemma4": ("<|channel>thought\n", "<channel|>", "<turn|>"),
    "mistral": ("[THINK]", "[/THINK]", "</s>"),
    "base": ("<think>", "</think>", "<fin>"),
}
every_family = pytest.mark.parametrize("family", FAMILIES)


def spelt(family, reasoning, answer):
    opening, closing, end = SPELLING[family]
    return opening + reasoning + closing + answer + end


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def question(tmp_path):
    path = tmp_path / "sums.jsonl"
    path.write_text(json.dumps({"id": "q", "question": "What is 9 plus 8?", "answer": "17"}))
    return {"task": "q", "data": str(path)}


@every_family
def test_an_answer_in_the_reasoning_neither_stops_the_reply_nor_is_graded(family, question):
    doubt = "é <answer>16</answer>?"
    agent = told_agent(family, [spelt(family, doubt, "<answer>17</answer> and on")])
    rollout = play(agent, MATH, ChatSettings(reasoning=True), **question)
    (step,) = rollout.steps
    assert rollout.success and step.stop_reason == "stop_string"
    assert step.reply == f"<think>{doubt}</think><answer>17</answer>"
    covered = {name: agent.encoder.decode(step.ids[slice(*span)]) for name, span in step.spans.items()}
    assert covered == {"reasoning": doubt, "action": "17"}


@every_family
def test_only_finished_reasoning_gives_an_answer(family, question):
    chat = ChatSettings("boxed", reasoning=True)
    texts = [SPELLING[family][0] + r"\boxed{17}, or", spelt(family, r"\boxed{3}", r"\boxed{17}")]
    cut, whole = (play(told_agent(family, [text]), MATH, chat, **question) for text in texts)
    assert (cut.success, cut.steps[0].stop_reason, cut.steps[0].action) == (False, "length", "")
    assert (whole.success, whole.steps[0].stop_reason, whole.steps[0].action) == (True, "end", r"\boxed{17}")


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gemma4"])
def test_after_an_empty_block_the_reply_is_the_answer(family, question):
    agent = told_agent(family, ["<answer>17</answer> and on"], reasoning=False)
    rollout = play(agent, MATH, ChatSettings(), **question)
    assert rollout.success and rollout.steps[0].reply == "<answer>17</answer>"


@pytest.mark.parametrize(
    ("sampled", "reply"),
    [
        (
            f"<|channel|>analysis<|message|>use </think><action>a</action><|end|><|start|>assistant{FINAL}b",
            "<think>use &lt;/think&gt;<action>a</action></think>b",
        ),
        (
            "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary<|message|>b",
            "<think>a\nb",
        ),
        ("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>fin", "<think>a"),
        (" to=python<|channel|>analysis code<|message|>1", "<think>1"),
        ("<|channel|>final <|constrain|>json<|message|>7<|end|>", "7"),
        (f"{FINAL}<think>a</think>7", "<think>a</think>7"),
    ],
)
def test_only_the_final_channel_is_the_answer(sampled, reply):
    assert Encoder(family_tokenizer("harmony")).format.read(sampled) == reply


def test_a_model_that_opens_the_block_again_gets_no_second_tag():
    assert Encoder(family_tokenizer("r1")).format.read("<think>a</think>b") == "<think>a</think>b"


@every_family
def test_a_demonstration_is_spelt_as_the_model_spells_it(family):
    words = family_tokenizer(family)
    encoder, text = Encoder(words, reasoning=True), "<think>two</think><action>go</action>"
    expected = spelt(family, "two", "<action>go</action>")
    assert encoder.reply(text) == tuple(words.encode(expected, add_special_tokens=False))
    assert encoder.reply_text(encoder.reply(text)) == text


@every_family
def test_a_demonstration_cannot_spell_the_end_of_its_turn(family):
    encoder = Encoder(family_tokenizer(family), reasoning=True)
    text = f"<think>a</think>b{SPELLING[family][2]}c"
    ids = encoder.reply(text)
    assert encoder.stop_ids.isdisjoint(ids[:-1]) and encoder.reply_text(ids) == text


@pytest.mark.parametrize("family", ["r1", "harmony", "gemma4"])
@settings(derandomize=True, deadline=None, max_examples=40)
@given(*[st.text("ab <>/\né猫").map(str.strip).filter(bool)] * 2)
def test_spans_are_the_tokens_of_their_parts(family, reasoning, command):
    encoder = family_policy(family).encoder(reasoning=True)
    ids = encoder.reply(f"<think>{reasoning}</think><action>{command}</action>")
    parsed = parse_tagged(encoder.reply_text(ids))
    spans = (encoder.token_span(ids, span) for span in (parsed.reasoning, parsed.action))
    assert [encoder.decode(ids[start:end]) for start, end in spans] == [reasoning, command]


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"base", "gemma2"}))
@pytest.mark.parametrize("reasoning", [False, True])
def test_a_prompt_is_the_template_s_own(family, reasoning):
    words, messages = family_tokenizer(family), [{"role": "system", "content": " S\n"}, user("\nU ")]
    own = words.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=reasoning)
    assert Encoder(words, reasoning=reasoning).prompt(messages).ids == tuple(own["input_ids"])


def test_without_a_system_role_the_joined_message_is_trimmed_as_one():
    words = family_tokenizer("gemma2")
    ids = Encoder(words).prompt([{"role": "system", "content": " S "}, user(" U\n")]).ids
    assert words.decode(ids) == "<bos><start_of_turn>user\nS \n\n U<end_of_turn>\n<start_of_turn>model\n"


def test_a_system_message_that_the_template_would_drop_opens_the_user_s():
    words = family_tokenizer("base")
    words.chat_template = "{% for m in messages if m.role != 'system' %}({{ m.content }}){% endfor %}"
    assert (
        words.decode(Encoder(words).prompt([{"role": "system", "content": "S"}, user("U")]).ids) == "(S\n\nU)"
    )


def test_a_template_whose_switch_is_named_thinking():
    words = family_tokenizer("base")
    words.chat_template = (
        "{% for m in messages %}({{ m.content }}){% endfor %}{{ '<think>' if thinking else '</think>' }}"
    )
    assert [Encoder(words, reasoning=on).format.start for on in (True, False)] == ["open", "closed"]


def test_role_tokens_that_are_not_flagged_as_special_stay_text_in_an_observation():
    words = family_tokenizer("r1")
    ids = Encoder(words).prompt([user("a<|Bot|>b")]).ids
    assert ids.count(words.convert_tokens_to_ids("<|Bot|>")) == 1 and "a<|Bot|>b" in words.decode(ids)


@pytest.mark.parametrize(
    ("family", "after_the_end", "after_a_stop"),
    [
        ("r1", "<|Person|>V<|Bot|><think>\n", "<|over|>"),
        ("harmony", "<|start|>user<|message|>V<|end|><|start|>assistant", "<|end|>"),
        ("gemma2", "\n<start_of_turn>user\nV<end_of_turn>\n<start_of_turn>model\n", "<end_of_turn>"),
        ("mistral", "[INST]V[/INST]", " </s>"),
        ("base", "\n\nUser:\nV\n\nAssistant:\n", "<fin>"),
    ],
)
def test_a_reply_is_closed_once_before_the_next_message(family, after_the_end, after_a_stop):
    words = family_tokenizer(family)
    encoder = Encoder(words, reasoning=True)
    context, ids = encoder.prompt([user("U")]).ids, encoder.reply("<think>a</think>b")
    for sampled, expected in ((ids, after_the_end), (ids[:-1], after_a_stop + after_the_end)):
        extended = encoder.extend(Step("", context, sampled), user("V")).ids
        assert extended == context + sampled + tuple(words.encode(expected, add_special_tokens=False))


@every_family
@pytest.mark.parametrize("history", ["full", 1])
def test_every_turn_starts_in_the_same_place_and_with_one_start_token(family, history):
    commands = ("look", "inventory", "look")
    agent = told_agent(
        family, [spelt(family, "<action>x</action>", f"<action>{c}</action>") for c in commands]
    )
    steps = play(agent, HOUSEHOLD, ChatSettings("brief", history, True), max_steps=3).steps
    assert [(step.action, step.valid) for step in steps] == [(command, True) for command in commands]
    start = family_policy(family).tokenizer.bos_token_id
    wanted = int(family not in ("qwen3", "qwen3.5", "harmony"))  # whose templates write none
    assert all(step.context.count(start) == (step.context[0] == start) == wanted for step in steps)


@pytest.mark.parametrize("family", ["r1", "qwen3", "harmony", "gemma4"])
def test_a_constrained_reply_is_a_valid_command(family):
    policy = family_policy(family)
    agent = ModelAgent(TorchSampler(policy), policy.encoder(), SamplingSettings(constrained=True))
    (step,) = play(agent, HOUSEHOLD, ChatSettings("compact"), max_steps=1).steps
    lead = {"r1": "\n</think>\n\n", "harmony": FINAL}.get(family, "")
    assert step.valid and agent.encoder.decode(step.ids) == lead + step.action


@pytest.mark.parametrize("family", ["r1", "harmony", "gemma4"])
def test_a_teacher_s_block_lies_in_the_user_s_message(family):
    encoder = Encoder(family_tokenizer(family), reasoning=True)
    informed = encoder.with_block(encoder.prompt([user("Go.")]).ids, "answer", "left")
    assert informed == encoder.prompt([user("Go.\n<answer>\nleft\n</answer>")]).ids


@pytest.mark.parametrize("reasoning", [False, True])
def test_the_expert_s_target_closes_the_block_that_the_prompt_opened(reasoning):
    policy = family_policy("r1")
    rollout = play(Demonstrator(policy.encoder(reasoning), 4096), MATH, ChatSettings("brief", 0, reasoning))
    whole = policy.tokenizer.decode(rollout.steps[0].context + rollout.steps[0].ids)
    assert rollout.success and (whole.count("<think>"), whole.count("</think>")) == (1, 1)
    assert ("reasoning" in rollout.steps[0].spans) == reasoning


def test_vllm_is_asked_again_when_it_stops_inside_the_reasoning():
    words = family_tokenizer("harmony")
    encoder, wanted = Encoder(words), spelt("harmony", "</action>?", "<action>go</action>")
    script = words.encode(wanted, add_special_tokens=False)

    def start(prompt, adapter):
        """A stand-in for the engine, which stops at the first stop string or token in its output."""
        ids, parameters, _ = prompt
        drawn, future = [], Future()
        for token in script[len(ids) - 1 :]:
            drawn.append(token)
            if token in parameters["stop_token_ids"] or parameters["stop"][0] in words.decode(drawn):
                break
        future.set_result(Generation(ids, drawn, [-1.0] * len(drawn)))
        return future

    engine = SimpleNamespace(max_context=999, start=start, wait=lambda: None)
    model = SimpleNamespace(tokenizer=words, vision=None, collapsed=list)
    stops = {"stop_ids": encoder.stop_ids, "stop_strings": ("</action>",), "reply_format": encoder.format}
    (reply,) = VllmSampler(engine, model, VllmSettings(), LoraSettings()).generate(
        [Request(0, (5,), 0, 99, **stops)]
    )
    assert reply.ids == tuple(script[:-1])


@pytest.mark.parametrize(
    ("family", "reasoning", "reply", "target", "unlearnt"),
    [
        ("r1", True, {"content": "<think>\nhm\n</think>\n\n4"}, "hm\n</think>\n\n4", 0),
        ("r1", True, {"content": "hm</think>4"}, "hm</think>4", 0),
        ("r1", True, {"content": "4", "reasoning_content": "hm"}, "hm</think>4", 0),
        ("gemma4", True, {"content": "4", "thinking": "hm"}, "<|channel>thought\nhm<channel|>4", 0),
        ("harmony", False, {"content": f"{FINAL}4"}, f"{FINAL}4", 0),
        ("harmony", False, {"content": "4", "thinking": "hm"}, f"{FINAL}4", 1),
        ("qwen3", False, {"content": "<think>hm</think>\n\n4"}, "4", 1),
    ],
)
def test_a_chat_file_s_reasoning_is_learnt_once_or_counted(
    tmp_path, family, reasoning, reply, target, unlearnt
):
    path, encoder = tmp_path / "chats.jsonl", family_policy(family).encoder(reasoning)
    path.write_text(json.dumps({"messages": [user("2 + 2?"), {"role": "assistant", **reply}]}))
    lessons = ChatDataset(path, encoder, 999, reasoning)
    (step,) = lessons.group(Task("row 1", 0)).trajectories[0].steps
    assert (encoder.decode(step.ids), lessons.unlearnt_reasoning) == (target, unlearnt)


def test_one_family_s_stored_run_is_exported_and_teaches_another(tmp_path):
    brief = {
        "env": MATH,
        "updates": 1,
        "rollout": {"tasks": 2},
        "chat": {"template": "brief", "reasoning": True},
    }

    def taught(family, **algorithm):
        model = save_policy(family_policy(family), tmp_path / f"{family}-model")
        train(
            small_config("sft", brief, {"model": model, "algorithm": algorithm}),
            tmp_path / family,
            quiet=True,
        )
        steps = steps_of(read_groups(tmp_path / family / "trajectories/000001.jsonl.gz"))
        return {step.reply: family_policy(family).tokenizer.decode(step.ids) for step in steps}

    first = taught("harmony")
    assert export_chats(tmp_path / "harmony", out=tmp_path / "chats.jsonl").episodes == 2
    second = taught("r1", chats=str(tmp_path / "chats.jsonl"))
    assert first.keys() == second.keys()
    for reply in first:
        parts = reply.removeprefix("<think>").split("</think>")
        assert (first[reply], second[reply]) == (spelt("harmony", *parts), spelt("r1", *parts))
