"""examples/trl_recipe.py, run by TRL's own GRPOTrainer on Search-QA."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from importlib import resources
from itertools import product
from pathlib import Path

import gymnasium as gym
import pyarrow.parquet
import pytest
import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from agentgym import EnvError, InputError

trl = pytest.importorskip("trl")

CHECKOUT = Path(__file__).parents[1]
RECIPE = CHECKOUT / "examples/trl_recipe.py"
SEARCH = "agentgym/SearchQA-v0"
CAPITALS = {"Peru": "Lima", "Togo": "Lome"}


def call(command):
    return f"<tool_call>\n{json.dumps({'name': 'act', 'arguments': {'command': command}})}\n</tool_call>"


LOOK, ANSWERS = call("<search>capital</search>"), [call(f"<answer>{c}</answer>") for c in CAPITALS.values()]


@pytest.fixture(scope="module")
def recipe():
    return runpy.run_path(str(RECIPE))


def write_questions(folder):
    rows = [{"id": land, "question": f"Capital of {land}?", "answer": c} for land, c in CAPITALS.items()]
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "corpus.jsonl").write_text(json.dumps({"title": "Cities", "text": "A capital is a city."}))
    return {"data": str(folder / "questions.jsonl"), "corpus": str(folder / "corpus.jsonl")}


def conversation(rollout, land, answer):
    """The text of a rollout that searches, gives that answer and stops."""
    opening = rollout.reset(land, 0)
    messages = [{"role": "user", "content": f"Do the task by calling `act`, one command at a time.\n{opening}"}]
    for command in ("<search>capital</search>", f"<answer>{answer}</answer>"):
        messages += [{"role": "assistant", "content": call(command)}]
        messages += [{"role": "tool", "content": rollout.act(command)}]
    messages += [{"role": "assistant", "content": "Done."}]
    template = (resources.files("trl") / "chat_templates/qwen3_instruct_2507.jinja").read_text()
    blank = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), chat_template=template)
    return blank.apply_chat_template(messages, tools=[rollout.act], tokenize=False), template


def save_guesser(folder, texts, template):
    """A tiny model that has learned the conversations, so it answers each question rightly half the time."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(texts, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    core.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    system = texts[0].partition("<|im_end|>")[0].removeprefix("<|im_start|>")
    core.add_tokens([AddedToken(text, normalized=False) for text in (system, LOOK, *ANSWERS)])
    ends = {"eos_token": "<|im_end|>", "pad_token": "<|im_end|>"}
    words = PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **ends)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    model = AutoModelForCausalLM.from_config(Qwen3Config(vocab_size=len(words), **sizes, **heads))
    batch, optimizer = words(texts, padding=True, return_tensors="pt"), torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        model(**batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return words


@torch.no_grad()
def chance_of_right_answers(folder, words, texts):
    model, chances = AutoModelForCausalLM.from_pretrained(folder), []
    for (land, city), answer in zip(CAPITALS.items(), ANSWERS, strict=True):
        context = words(texts[land, city].partition(answer)[0], return_tensors="pt")
        chances.append(float(model(**context).logits[0, -1].softmax(-1)[words.convert_tokens_to_ids(answer)]))
    return chances


def test_trl_gets_the_environments_rewards_and_learns_from_them(recipe, tmp_path):
    arguments = write_questions(tmp_path)
    env = gym.make(SEARCH, **arguments)
    written = {pair: conversation(recipe["Rollout"](env), *pair) for pair in product(CAPITALS, CAPITALS.values())}
    texts = {pair: text for pair, (text, _) in written.items()}
    words = save_guesser(tmp_path / "guesser", list(texts.values()), written["Peru", "Lima"][1])

    shutil.copy(RECIPE, tmp_path)
    flags = (
        f"--model guesser --env {SEARCH} --output_dir out --use_cpu --bf16 false --gradient_checkpointing false "
        "--num_generations 8 --per_device_train_batch_size 16 --max_completion_length 96 --max_steps 12 "
        "--learning_rate 0.003 --logging_steps 1 --log_completions --num_completions_to_print 0 --save_strategy no"
    )
    command = [sys.executable, RECIPE.name, *flags.split(), "--env_args", json.dumps(arguments)]
    variables = {**os.environ, "PYTHONPATH": str(CHECKOUT), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    rows = pyarrow.parquet.read_table(tmp_path / "out/completions").to_pylist()
    print(rows[0], done.stdout[-1500:])
    print(chance_of_right_answers(tmp_path / "guesser", words, texts), chance_of_right_answers(tmp_path / "out", words, texts))
    assert False
