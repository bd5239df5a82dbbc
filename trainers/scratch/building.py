"""A new small model, with a tokenizer fitted to an environment's text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers
from tokenizers.trainers import BpeTrainer
from transformers import PreTrainedTokenizerFast

from agentgym.video.records import SAMPLE_RATE, Clip
from trainers.config.settings import ScratchSettings
from trainers.data.records import Task
from trainers.modeling.encoding import block_text
from trainers.rollout.agents import ScriptedAgent, can_explore, expert_command, expert_reply, random_command
from trainers.rollout.collector import Collector, Episode
from trainers.scratch import hearing, vision
from trainers.scratch.weights import new_model
from wrappers.messages import message_text
from wrappers.tool_messages import in_words, since_last_reply

SAMPLE_EPISODES = 400
_SAMPLE_CLIPS = 200
_CLIP_FRAMES, _CLIP_SECONDS = 2, 4  # only the start of each is kept
_LETTER = r"[^\W\d_]"
_NEARLY_ALL = 0.9

_START, _REPLY, _END = "<|start|>", "<|reply|>", "<|end|>"


@dataclass
class _Sample:
    """What a mix of expert and random play shows of an environment."""

    texts: list[str] = field(default_factory=list)  # each prompt, reply and block
    clips: list[Clip] = field(default_factory=list)
    shown: dict[Episode, str] = field(default_factory=dict)  # all of an episode's prompts
    replied: list[str] = field(default_factory=list)  # all of an episode's replies
    lists_commands: bool = False


def build(
    collector: Collector, tasks: list[Task], settings: ScratchSettings, seed: int, folder: Path
) -> None:
    """Write an untrained model and its tokenizer to `folder`, as `from_pretrained` reads them."""
    sample, metadata = _sample(collector, tasks), collector.env.metadata
    if settings.find_keywords and not (sample.lists_commands or "keywords" in metadata):
        whole = _varying_words(sample.shown.values(), sample.replied)
    else:
        whole = _listed_words(sample.texts, metadata.get("keywords", ()))
    words, clips = _fit_bpe(sample.texts, settings.vocabulary, whole), sample.clips
    words.add_tokens([AddedToken(word, single_word=True) for word in settings.words])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if any(clip.times or len(clip.audio) for clip in clips):
            tokenizer = _tokenizer(words, hearing.MARKS, hearing.TOKENS)
            hearing.save_model(tokenizer, settings, clips, folder)
        elif frames := [frame for clip in clips for frame in clip.frames]:
            tokenizer = _tokenizer(words, vision.MARKS, list(vision.TOKENS))
            vision.save_model(tokenizer, settings, frames, folder)
        else:
            tokenizer = _tokenizer(words, {}, [])
            new_model(tokenizer, settings.layers, settings.width).save_pretrained(folder)
            tokenizer.save_pretrained(folder)


def _tokenizer(
    words: Tokenizer, marks: dict[str, str], media_tokens: list[str] | dict[str, str]
) -> PreTrainedTokenizerFast:
    """The tokenizer with its chat template, which writes `marks[kind]` for each image, video or sound."""
    template = (
        "{{ bos_token }}{% for message in messages %}"
        "{% if message.role == 'assistant' %}<|reply|>{% endif %}"
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        "{{ " + repr(marks) + ".get(part.type) or part.text }}{% endfor %}{% endif %}"
        "{% if message.role == 'assistant' %}{{ eos_token }}{% elif message.role == 'system' %}{{ '\\n\\n' }}"
        "{% endif %}"
        "{% endfor %}{% if add_generation_prompt %}<|reply|>{% endif %}"
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=words,
        bos_token=_START,
        eos_token=_END,
        pad_token=_END,
        extra_special_tokens=media_tokens.copy(),
        chat_template=template,
    )


def _fit_bpe(texts: list[str], vocabulary: int, whole: str) -> Tokenizer:
    """Byte-level BPE, so any text can be encoded, in which stock phrases become single tokens.

    What matches the pattern `whole` never merges with its neighbours. A thing is then the same token
    wherever it appears, and copying it is easy to learn.
    """
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(whole), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    backend.decoder = decoders.ByteLevel()
    trainer = BpeTrainer(
        vocab_size=vocabulary,
        min_frequency=2,
        special_tokens=[_START, _REPLY, _END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return backend


def _varying_words(*sides: Iterable[str]) -> str:
    """A pattern for numbers, and for all words but those that nearly every text of their side has.

    A whole query or tool call would otherwise become one token, and nothing learnt of it would carry over.
    """
    shared, varying = set[str](), set[str]()
    for texts in sides:
        vocabularies = [set(re.findall(f"{_LETTER}+", text)) for text in texts if text.strip()]
        for word, count in Counter(chain.from_iterable(vocabularies)).items():
            (shared if count >= _NEARLY_ALL * len(vocabularies) else varying).add(word)
    stock = "|".join(sorted(shared - varying))
    return rf"\d{{1,2}}|(?<!{_LETTER})(?!(?:{stock})(?!{_LETTER})){_LETTER}+"


def _listed_words(texts: list[str], keywords: Sequence[str | re.Pattern[str]]) -> str:
    """A pattern for `keywords`, numbers and names (words that precede a number)."""
    shapes = [keyword.pattern for keyword in keywords if isinstance(keyword, re.Pattern)]
    words = sorted((keyword for keyword in keywords if isinstance(keyword, str)), key=len, reverse=True)
    return "|".join([*shapes, _names_and_numbers(texts), *map(re.escape, words)])


def _names_and_numbers(texts: list[str]) -> str:
    """A pattern for the numbers and names in `texts`."""
    if any(re.search(r"^\d+$", text, re.MULTILINE) for text in texts):
        return r"\d{1,2}"  # an answer on a line of its own must be the token that it is in a sentence
    names = Counter(name for text in texts for name in re.findall(r"\b[a-z]+(?= \d)", text))
    pattern = r" ?\d{1,2}(?:, a(?= ))?"  # taking in a list's ", a" saves a token for each entry
    if names:
        pattern += rf"| ?\b(?:{'|'.join(sorted(name for name, _ in names.most_common(256)))})\b"
    return pattern


def _sample(collector: Collector, tasks: list[Task]) -> _Sample:
    sample = _Sample()

    def pick(episode: Episode) -> str:
        chat, steps = episode.chat, episode.trajectory.steps
        if not steps:
            sample.texts.extend(_blocks(episode))
            if len(sample.clips) < _SAMPLE_CLIPS:
                sample.clips.append(_start_of(chat.observation))
        if chat.reasoning and chat.has_wrapper_attr("expert_reasoning"):
            sample.texts.append(expert_reply(chat, expert_command(episode)))
        new = since_last_reply(episode.messages) if chat.append_only else episode.messages[-1:]
        shown = list(map(message_text, in_words(new if steps else episode.messages)))
        sample.texts.extend(shown)
        sample.shown[episode] = " ".join([sample.shown.get(episode, ""), *shown])
        sample.lists_commands |= bool(chat.observation.get("admissible"))
        explores = can_explore(chat)
        if chat.has_wrapper_attr("expert_action") and not (explores and episode.rng.random() < 0.15):
            return expert_command(episode)
        return random_command(episode) if explores and episode.rng.random() < 0.9 else ""

    for group in collector.collect(ScriptedAgent(pick), tasks):
        for rollout in group.completed:
            replies = [step.reply for step in rollout.steps]
            sample.texts.extend(replies)
            sample.replied.append(" ".join(replies))
    return sample


def _start_of(observation: Mapping[str, Any]) -> Clip:
    frames = tuple(map(np.array, observation.get("images", ())[:_CLIP_FRAMES]))
    audio = np.array(observation.get("audio", ())[: _CLIP_SECONDS * SAMPLE_RATE], np.float32)
    return Clip(frames, tuple(observation.get("frame_times", ())[:_CLIP_FRAMES]), audio)


def _blocks(episode: Episode) -> Iterator[str]:
    if episode.chat.has_wrapper_attr("reference"):
        reference = episode.chat.get_wrapper_attr("reference")()
        yield block_text("answer", reference)
        yield block_text("hindsight", reference)
    if episode.chat.has_wrapper_attr("hint"):
        yield block_text("hint", episode.chat.get_wrapper_attr("hint")())
