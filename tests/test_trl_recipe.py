"""examples/trl_recipe.py, run by TRL's own GRPOTrainer on Search-QA."""

import json
import runpy
import sys
from collections import Counter
from importlib import resources
from itertools import product
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from agentgym import EnvError, InputError
from agentgym.search.env import SearchQAEnv

RECIPE = str(Path(__file__).parents[1] / "examples/trl_recipe.py")
SEARCH = "agentgym/SearchQA-v0"
QUESTIONS = {"capital": "Capital of Peru?", "largest": "Largest city of Peru?"}
RIGHT, WRONG, LOOK = "<answer>Lima</answer>", "<answer>Cusco</answer>", "<search>city</search>"
FLAGS = (
    "--use_cpu --bf16 false --num_generations 8 --per_device_train_batch_size 16 --max_completion_length 48 "
    "--max_steps 6 --optim sgd --learning_rate 0.15 --logging_steps 1 --save_strategy no --report_to none"
)


def call(command):
    return f"<tool_call>\n{json.dumps({'name': 'act', 'arguments': {'command': command}})}\n</tool_call>"


@pytest.fixture(scope="module")
def rollout():
    return runpy.run_path(RECIPE)["Rollout"]


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    rows = [{"id": name, "question": question, "answer": "Lima"} for name, question in QUESTIONS.items()]
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "corpus.jsonl").write_text(json.dumps({"title": "Cities", "text": "A capital is a city."}))
    return {"data": str(folder / "questions.jsonl"), "corpus": str(folder / "corpus.jsonl")}


@pytest.fixture(scope="module")
def template():
    return (resources.files("trl") / "chat_templates/qwen3_instruct_2507.jinja").read_text()


@pytest.fixture(scope="module")
def conversations(rollout, arguments, template):
    """For each question and answer, the text of a rollout that searches, gives that answer and stops."""
    blank = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), chat_template=template)
    episode, texts = rollout(gym.make(SEARCH, **arguments)), []
    for task, answer in product(QUESTIONS, (RIGHT, WRONG)):
        opening = f"Do the task by calling `act`, one command at a time.\n{episode.reset(task, 0)}"
        messages = [{"role": "user", "content": opening}]
        for command in (LOOK, answer):
            messages += [{"role": "assistant", "content": call(command)}]
            messages += [{"role": "tool", "content": episode.act(command)}]
        messages += [{"role": "assistant", "content": "Done."}]
        texts.append(blank.apply_chat_template(messages, tools=[episode.act], tokenize=False))
    return texts


@pytest.fixture(scope="module")
def guesser(conversations, template, tmp_path_factory):
    """The folder of a tiny model that has learned the conversations, so it is right half the time."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(
        conversations, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    )
    core.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    system = conversations[0].partition("<|im_end|>")[0].removeprefix("<|im_start|>")
    core.add_tokens(
        [AddedToken(text, normalized=False) for text in (system, *map(call, (LOOK, RIGHT, WRONG)))]
    )
    ends = {"eos_token": "<|im_end|>", "pad_token": "<|im_end|>"}
    words = PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **ends)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    model = AutoModelForCausalLM.from_config(Qwen3Config(vocab_size=len(words), **sizes, **heads))
    batch = words(conversations, padding=True, return_tensors="pt")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(200):
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    folder = tmp_path_factory.mktemp("guesser")
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


@pytest.fixture
def run_recipe(guesser, arguments, tmp_path, monkeypatch):
    """Runs the file as a script, which writes to `out` in the test's folder."""
    flags = f"--model {guesser} --env {SEARCH} --output_dir out {FLAGS}"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [RECIPE, *flags.split(), "--env_args", json.dumps(arguments)])
    return lambda: runpy.run_path(RECIPE, run_name="__main__")


@torch.no_grad()
def odds_of_the_right_answer(folder, conversation):
    model, words = (
        AutoModelForCausalLM.from_pretrained(folder),
        PreTrainedTokenizerFast.from_pretrained(folder),
    )
    logits = model(**words(conversation.partition(call(RIGHT))[0], return_tensors="pt")).logits[0, -1]
    right, wrong = logits[words.convert_tokens_to_ids([call(RIGHT), call(WRONG)])]
    return float((right - wrong).exp())


def test_trl_gets_the_environments_rewards_and_learns_from_them(
    run_recipe, guesser, conversations, monkeypatch
):
    paid, step = Counter(), SearchQAEnv.step

    def noted_step(self, action):
        outcome = step(self, action)
        paid[outcome[4]["task_id"]] += outcome[1]
        return outcome

    monkeypatch.setattr(SearchQAEnv, "step", noted_step)
    logged = [row["reward"] for row in run_recipe()["trainer"].state.log_history if "reward" in row]
    assert 16 * sum(logged) == paid.total() and all(paid[task] for task in QUESTIONS)
    odds = [odds_of_the_right_answer(folder, conversations[0]) for folder in (guesser, "out")]
    assert odds[0] < 1.5 and odds[1] > 4


def test_a_failing_environment_stops_trl_and_is_not_a_reward_of_0(run_recipe, monkeypatch):
    def fail(self, action):
        raise EnvError("The retriever is down.")

    monkeypatch.setattr(SearchQAEnv, "step", fail)
    with pytest.raises(EnvError, match="The retriever is down"):
        run_recipe()
    assert not Path("out/model.safetensors").exists()


@pytest.mark.parametrize("name", ["Household", "BabyAI", "Math"])
def test_the_experts_commands_win_and_nothing_counts_after_the_end(rollout, name):
    episode = rollout(gym.make(f"agentgym/{name}-v0"))
    assert episode.env.metadata.get("action_help", "") in episode.reset(episode.env.unwrapped.task_ids[3], 0)
    while not episode.over:
        assert episode.get_reward() == 0
        episode.act(command := episode.env.unwrapped.expert_action())
    assert episode.act(command) == "The episode is over." and episode.get_reward() == 1


def test_an_environment_with_pictures_is_refused(rollout):
    with pytest.raises(InputError, match="images"):
        rollout(gym.make("agentgym/VideoQA-v0"))
