"""What a model's chat template and tokenizer say about its conversations, found by rendering trial ones."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from jinja2 import TemplateError

from agentgym.common.tool_calls import find_calls
from agentgym.errors import InputError
from trainers.data.records import Tokens
from wrappers.reply_format import GEMMA, HARMONY, MISTRAL, THINK_TAGS, Marks, ReplyFormat


class Turn(NamedTuple):
    """A message's role and the types of its parts, without their content."""

    role: str
    parts: tuple[str, ...] = ("text",)  # in order


USER, ASSISTANT = Turn("user"), Turn("assistant")

_SLOT = "\ue000"  # a private-use character that stands for a text
_PAD = "\u2003"  # a rare space on both sides of it, which a template that trims takes away
_BARRED_TAG = re.compile(r"<[|\uff5c].+[|\uff5c]>")
_HARMONY_END = "<|return|>"
_PROBE: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "probe",
        "description": "A trial tool.",
        "parameters": {"type": "object", "properties": {"text": {"type": "string", "description": "Any."}}},
    },
}
_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}:\n{{ m.content }}"
    "{% if m.role == 'assistant' %}{{ eos_token }}{% endif %}{{ '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)


class Scaffold(NamedTuple):
    """The template's own text before, between and after the texts of some messages."""

    pieces: list[str]
    trims: list[tuple[bool, bool]]  # for each text, whether it loses the white space at its start and end

    def trimmed(self, at: int, text: str) -> str:
        start, end = self.trims[at]
        text = text.lstrip() if start else text
        return text.rstrip() if end else text


class ChatTemplate:
    """A tokenizer's chat template, or a plain one for a base model.

    Attributes:
        start_ids: What a prompt begins with, besides the template's text.
        before_reply: The text from the end of a user's message to the start of the reply.
        format: How replies mark their reasoning.
        closer: The token that closes a reply in the history, if one does.
        end_of_turn: The token that ends a finished reply.
        structure: The tokens that lay out a conversation, by id.
    """

    def __init__(self, tokenizer: Any, reasoning: bool, takes_parts: bool) -> None:
        self._tokenizer, self._takes_parts = tokenizer, takes_parts
        self._switches = {"enable_thinking": reasoning}
        if reasoning and self._padded_pieces((USER,))[-1].rstrip().endswith(THINK_TAGS.closing):
            self._switches["thinking"] = True  # DeepSeek-V3.1's name for it
        self.scaffold = lru_cache(64)(self._scaffold)
        self.around_results = lru_cache(64)(self._around_results)
        self.start_ids: Tokens = () if tokenizer.chat_template else _start_ids(tokenizer)
        exchange = self.scaffold((USER, ASSISTANT, USER)).pieces
        *_, between_turns, self.before_reply = exchange
        layout = "".join(exchange + self.scaffold((Turn("system"), USER)).pieces)
        marks = self._marks(layout)
        self.format = ReplyFormat.after(self.before_reply, marks)

        finished = self._after_last_reply()
        self.structure = self._tokens_in(layout + finished + marks.opening + marks.closing)
        self.closer = self._first_of(between_turns)
        harmony_end = tokenizer.get_added_vocab().get(_HARMONY_END) if marks == HARMONY else None
        ends = (harmony_end, self._first_of(finished), self.closer, tokenizer.eos_token_id)
        if ends == (None,) * len(ends):
            raise InputError("The model's tokenizer has no token that ends a reply.")
        self.end_of_turn: int = next(token for token in ends if token is not None)

    def _marks(self, layout: str) -> Marks:
        if not self._tokenizer.chat_template:
            return THINK_TAGS
        known = "".join((str(self._tokenizer.chat_template), *self._tokenizer.get_added_vocab()))
        if "<|message|>" in layout and "<|channel|>" in known:
            return HARMONY
        return next((marks for marks in (GEMMA, MISTRAL) if marks.closing in known), THINK_TAGS)

    def _after_last_reply(self) -> str:
        """What follows a reply that ends the conversation. It can differ from what closes an earlier one."""
        try:
            _, found, ending = self._render((USER, ASSISTANT), False).rpartition(_SLOT)
        except TemplateError:
            return ""
        return ending.lstrip(_PAD) if found else ""

    def _tokens_in(self, text: str) -> dict[int, str]:
        """DeepSeek's role tokens are not flagged as special, so their shape counts too."""
        return {
            index: token.content
            for index, token in self._tokenizer.added_tokens_decoder.items()
            if token.content in text
            and (token.special or _BARRED_TAG.fullmatch(token.content))
            and token.content not in (THINK_TAGS.opening, THINK_TAGS.closing)
        }

    def _first_of(self, text: str) -> int | None:
        """The token of structure that `text` begins with, after any white space."""
        starts = (index for index, token in self.structure.items() if text.lstrip().startswith(token))
        return max(starts, key=lambda index: len(self.structure[index]), default=None)

    def _scaffold(self, turns: tuple[Turn, ...], tools: str = "") -> Scaffold:
        """`tools` is a JSON list of schemas, as the cache needs a text."""
        return _from_padded(self._padded_pieces(turns, json.loads(tools) if tools else None))

    def _around_results(self, count: int, stops: tuple[str, ...]) -> Scaffold | None:
        """The template's text around `count` tool results, from the token in `stops` that ends the calls.

        None if the template shows no tools, or writes calls in a way that `find_calls` cannot read.
        """
        text = _PAD + _SLOT + _PAD
        function = {"name": "probe", "arguments": {"text": _SLOT}}
        ids = [f"call{index:05}" for index in range(count)]  # Mistral wants nine letters or digits
        results = [{"role": "tool", "name": "probe", "tool_call_id": id_, "content": text} for id_ in ids]
        calls = [{"id": ids[0], "type": "function", "function": function}]
        messages: list[dict[str, Any]] = [
            {"role": "user", "content": text},
            {"role": "assistant", "content": "", "tool_calls": calls},
        ]
        try:
            rendered = self._apply([*messages, *results], True, [_PROBE])
            _, before, after, *rest = rendered.split(_SLOT)
        except (TemplateError, TypeError, ValueError):
            return None
        end = min((after.index(stop) for stop in stops if stop in after), default=None)
        if len(rest) != count or end is None or _PROBE["function"]["description"] not in rendered:
            return None
        written = before.lstrip(_PAD).removeprefix(self.before_reply) + "x" + after[:end]
        if [call[:2] for call in find_calls(written, ["probe"])] != [("probe", {"text": "x"})]:
            return None
        return _from_padded([after[end:], *rest])

    def _padded_pieces(self, turns: tuple[Turn, ...], tools: Any = None) -> list[str]:
        roles = tuple(turn.role for turn in turns)
        try:
            pieces = self._render(turns, True, tools).split(_SLOT)
            if len(pieces) == 1 + sum(turn.parts.count("text") for turn in turns):
                return pieces
            failure = f"drops or repeats one of the messages {roles}."
        except TemplateError as error:
            failure = f"failed: {error}"
        if roles[:2] != ("system", "user"):
            raise InputError(f"The model's chat template {failure}")
        # There is no system role, so that text opens the first user message.
        plain, (opener, *rest) = self._padded_pieces((USER,), tools)[0], self._padded_pieces(turns[1:], tools)
        media = opener.strip(_PAD).removeprefix(plain.strip(_PAD)) if turns[1].parts[0] != "text" else ""
        return [plain if media else opener, f"{_PAD}\n\n{media}{_PAD}", *rest]

    def _render(self, turns: Iterable[Turn], for_a_reply: bool, tools: Any = None) -> str:
        text = _PAD + _SLOT + _PAD

        def content(turn: Turn) -> Any:
            parts = [
                {"type": kind, "text": text} if kind == "text" else {"type": kind} for kind in turn.parts
            ]
            return parts if self._takes_parts else text

        return self._apply(
            [{"role": turn.role, "content": content(turn)} for turn in turns], for_a_reply, tools
        )

    def _apply(self, messages: list[dict[str, Any]], for_a_reply: bool, tools: Any) -> str:
        rendered = self._tokenizer.apply_chat_template(
            messages,
            tools=tools,
            chat_template=None if self._tokenizer.chat_template else _PLAIN_TEMPLATE,
            tokenize=False,
            add_generation_prompt=for_a_reply,
            **self._switches,
        )
        return str(rendered)


def _from_padded(pieces: list[str]) -> Scaffold:
    trims = [(not before.endswith(_PAD), not after.startswith(_PAD)) for before, after in pairwise(pieces)]
    return Scaffold([piece.strip(_PAD) for piece in pieces], trims)


def _start_ids(tokenizer: Any) -> Tokens:
    """What the tokenizer puts before every text. A chat template writes that itself."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    return tuple(encoded["input_ids"][: encoded["special_tokens_mask"].index(0)])
