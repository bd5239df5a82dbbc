"""Small chat templates in the shapes of well-known ones, and a model that says what it is told to."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from trainers.config.settings import SamplingSettings
from trainers.data.records import Task
from trainers.modeling.policy import Policy
from trainers.rollout.agents import ModelAgent
from trainers.rollout.collector import Collector, make_chat
from trainers.samplers.torch_backend.sampler import TorchSampler

_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ (m.content.split('</think>')[-1] if m.role == 'assistant' else m.content) TRIM }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{{ 'ON' if enable_thinking else '<think>\n\n</think>\n\n' }}{% endif %}"
)

# For each: its template, its special tokens (the last ends a text), and added tokens that are not special.
FAMILIES = {
    "r1": (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}<|Bot|>"
        "{{ m.content.split('</think>')[-1] + eos_token }}"
        "{% else %}{{ '<|Person|>' if m.role == 'user' }}{{ m.content }}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|Bot|><think>\n' }}{% endif %}",
        ["<|over|>"],
        ["<|Person|>", "<|Bot|>", "<think>", "</think>"],
    ),
    "qwen3": (
        _CHATML.replace("TRIM", "").replace("ON", ""),
        ["<|im_start|>", "<|im_end|>"],
        ["<think>", "</think>"],
    ),
    "qwen3.5": (
        _CHATML.replace("TRIM", "| trim").replace("ON", "<think>\n"),
        ["<think>", "</think>", "<|im_start|>", "<|im_end|>"],
        [],
    ),
    "harmony": (
        "{% for m in messages %}<|start|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' }}"
        "<|message|>{{ m.content }}"
        "{{ eos_token if loop.last and not add_generation_prompt else '<|end|>' }}{% endfor %}"
        "{{ '<|start|>assistant' if add_generation_prompt }}",
        ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>"],
        [],
    ),
    "gemma2": (
        "{{ bos_token }}{% for m in messages %}{{ raise_exception('No such role') if m.role == 'system' }}"
        "<start_of_turn>{{ m.role | replace('assistant', 'model') }}\n{{ m.content | trim }}<end_of_turn>\n"
        "{% endfor %}{{ '<start_of_turn>model\n' if add_generation_prompt }}",
        ["<start_of_turn>", "<end_of_turn>", "<eos>"],
        [],
    ),
    "gemma4": (
        "{{ bos_token }}{% for m in messages %}<|turn>{{ m.role | replace('assistant', 'model') }}\n"
        "{{ m.content | trim }}<turn|>\n{% endfor %}{% if add_generation_prompt %}<|turn>model\n"
        "{{ '<|channel>thought\n<channel|>' if not enable_thinking }}{% endif %}",
        ["<|turn>", "<turn|>", "<|channel>", "<channel|>", "<eos>"],
        [],
    ),
    "mistral": (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content }} {{ eos_token }}"
        "{% else %}[INST]{{ m.content }}[/INST]{% endif %}{% endfor %}",
        ["[INST]", "[/INST]", "[THINK]", "[/THINK]", "</s>"],
        [],
    ),
    "base": (None, ["<fin>"], []),
}


def family_tokenizer(family, *more_specials):
    """A token for each byte, and a start token before every text."""
    template, specials, others = FAMILIES[family]
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE(dict(zip(alphabet, range(256), strict=True)), []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    core.add_special_tokens(["<bos>", *specials, *more_specials])
    core.add_tokens(others)
    core.post_processor = processors.TemplateProcessing("<bos> $0", special_tokens=[("<bos>", 256)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<bos>", eos_token=specials[-1], chat_template=template
    )


@cache
def family_policy(family):
    words = family_tokenizer(family)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = {"bos_token_id": words.bos_token_id, "eos_token_id": words.eos_token_id}
    torch.manual_seed(1)
    config = AutoConfig.for_model(
        "llama", vocab_size=len(words), max_position_embeddings=8192, **shape, **ends
    )
    return Policy(AutoModelForCausalLM.from_config(config), words)


class ToldSampler(TorchSampler):
    """The real sampler, allowed only the next of these texts. It still decides where each reply stops."""

    def __init__(self, policy, texts):
        super().__init__(policy)
        self._scripts = (tuple(policy.tokenizer.encode(text, add_special_tokens=False)) for text in texts)

    def submit(self, request):
        script = next(self._scripts)
        return super().submit(replace(request, choices=(script,), max_new_tokens=len(script)))


def play(agent, env, chat, task="train/0", **env_args):
    with closing(Collector(lambda: make_chat(env, env_args, chat), 1)) as collector:
        (group,) = collector.collect(agent, [Task(task, 0)])
    return group.trajectories[0]


def told_agent(family, texts, reasoning=True):
    policy = family_policy(family)
    return ModelAgent(ToldSampler(policy, texts), policy.encoder(reasoning), SamplingSettings())
