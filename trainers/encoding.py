"""Between chat messages and token ids, by the model's own chat template."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal

from jinja2 import TemplateError

from agentgym.errors import InputError
from trainers.records import Span, Step, Tokens

Block = Literal["hindsight", "answer", "hint"]
Message = dict[str, Any]

_SLOT = "\ue000"  # a private-use character that stands for a message's content
_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}:\n{{ m.content }}"
    "{% if m.role == 'assistant' %}{{ eos_token }}{% endif %}{{ '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)


def block_text(kind: Block, text: str) -> str:
    return f"\n<{kind}>\n{text}\n</{kind}>"


class Encoder:
    """Builds contexts so that sampled ids are kept as they were, whatever the template does to history."""

    def __init__(self, tokenizer: Any, stop_ids: Iterable[int] = (), reasoning: bool = False) -> None:
        self._tokenizer = tokenizer
        self._reasoning = reasoning
        self._specials = {
            index: token.content for index, token in tokenizer.added_tokens_decoder.items() if token.special
        }
        self._special_text = re.compile("|".join(map(re.escape, self._specials.values())) or "(?!)")
        # Replies and observations repeat, so each of these is worth a cache.
        self._encode = lru_cache(8192)(self._encode_uncached)
        self._frame = lru_cache(8)(self._frame_uncached)
        self.decode = lru_cache(8192)(self._decode_uncached)

        *_, self._between_turns, before_reply = self._frame(("user", "assistant", "user"))
        self._before_reply = self._encode(before_reply, False)
        closer = self._encode(self._between_turns, False)[:1]
        self.end_of_turn: int = (
            closer[0] if closer and closer[0] in self._specials else tokenizer.eos_token_id
        )
        if self.end_of_turn is None:
            raise InputError("The model's tokenizer has no token that ends a reply.")
        self.stop_ids = frozenset({self.end_of_turn, tokenizer.eos_token_id, *stop_ids} - {None})

    def prompt(self, messages: list[Message]) -> Tokens:
        """The context for these messages, up to where the reply begins."""
        *openers, _ = self._frame(tuple(message["role"] for message in messages))
        return self._fill(openers, messages) + self._before_reply

    def extend(self, previous: Step, message: Message) -> Tokens:
        """The previous context and its sampled ids, untouched, followed by one more user message."""
        turn = self._fill([self._between_turns], [message])
        if previous.ids[-1] in self.stop_ids and turn[:1] == (self.end_of_turn,):
            turn = turn[1:]
        return previous.context + previous.ids + turn + self._before_reply

    def with_block(self, context: Tokens, kind: Block, text: str) -> Tokens:
        """`context` with a tagged block at the end of its last user message."""
        cut = len(context) - len(self._before_reply)
        return context[:cut] + self._encode(block_text(kind, text), True) + self._before_reply

    def reply(self, text: str) -> Tokens:
        """The ids of a written reply, such as a demonstration."""
        return (*self._encode(text, True), self.end_of_turn)

    def token_span(self, ids: Tokens, characters: Span) -> Span:
        """The tokens that cover a range of the decoded text."""
        text = self.decode(ids)

        def covered(count: int) -> float:
            # A token may end inside a character, which then decodes to replacement marks.
            prefix = self.decode(ids[:count])
            return len(prefix) if text.startswith(prefix) else len(prefix.rstrip("\ufffd")) + 0.5

        counts = range(len(ids))
        start = bisect_right(counts, float(characters[0]), key=covered) - 1
        return start, bisect_left(counts, float(characters[1]), key=covered)

    def _fill(self, openers: list[str], messages: list[Message]) -> Tokens:
        contents = [message["content"] for message in messages]
        if not all(isinstance(content, str) for content in contents):
            raise InputError("This environment shows images or sound, and the trainers take text only.")
        pairs = list(zip(openers, contents, strict=True))
        if not any(self._special_text.search(content) for content in contents):
            return self._encode("".join(opener + content for opener, content in pairs), False)
        # An observation that spells a control token must stay text.
        pieces = [self._encode(opener, False) + self._encode(content, True) for opener, content in pairs]
        return sum(pieces, ())

    def _frame_uncached(self, roles: tuple[str, ...]) -> list[str]:
        """The template's own text before, between and after messages with these roles."""
        try:
            pieces: list[str] = self._render(roles).split(_SLOT)
        except TemplateError as error:
            if roles[0] != "system":
                raise InputError(f"The model's chat template failed: {error}") from error
            opener, *rest = self._frame(roles[1:])  # no system role: it opens the first user message
            return [opener, "\n\n", *rest]
        if len(pieces) != len(roles) + 1:
            raise InputError(f"The model's chat template drops or repeats one of the messages {roles}.")
        return pieces

    def _render(self, roles: tuple[str, ...]) -> Any:
        return self._tokenizer.apply_chat_template(
            [{"role": role, "content": _SLOT} for role in roles],
            chat_template=None if self._tokenizer.chat_template else _PLAIN_TEMPLATE,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=self._reasoning,
        )

    def _encode_uncached(self, text: str, as_plain_text: bool) -> Tokens:
        text = text.encode(errors="replace").decode()  # tokenizers refuses lone surrogates
        options = {"add_special_tokens": False, "split_special_tokens": as_plain_text, "verbose": False}
        return tuple(self._tokenizer.encode(text, **options))

    def _decode_uncached(self, ids: Tokens) -> str:
        body = ids[:-1] if ids and ids[-1] in self.stop_ids else ids
        return str(self._tokenizer.decode(body, clean_up_tokenization_spaces=False))
