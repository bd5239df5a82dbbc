"""Between chat messages and token ids, by the model's own chat template."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from agentgym.errors import InputError
from trainers.data.media import cannot_hear_error
from trainers.data.records import Media, Span, Step, Tokens
from trainers.modeling.chat_template import ASSISTANT, USER, ChatTemplate, Scaffold, Turn
from wrappers.messages import Message, Part, message_text
from wrappers.reply_format import HARMONY, THINK_TAGS
from wrappers.tool_messages import in_words

if TYPE_CHECKING:  # evaluating an endpoint needs no torch
    from trainers.modeling.multimodal.vision import Vision

Block = Literal["hindsight", "answer", "hint"]  # the kinds of tagged text that can be added to a prompt


class Context(NamedTuple):
    ids: Tokens
    media: tuple[Media, ...] = ()


def block_text(kind: Block, text: str) -> str:
    return f"\n<{kind}>\n{text}\n</{kind}>"


class Encoder:
    """Encodes chats for one model. Sampled ids are never tokenised again when the context grows."""

    def __init__(
        self,
        tokenizer: Any,
        stop_ids: Iterable[int] = (),
        reasoning: bool = False,
        vision: "Vision | None" = None,
    ) -> None:
        self._tokenizer = tokenizer
        self._vision = vision
        self._template = template = ChatTemplate(tokenizer, reasoning, takes_parts=bool(vision))
        self.format = template.format
        self.end_of_turn = template.end_of_turn
        self.stop_ids = frozenset({self.end_of_turn, tokenizer.eos_token_id, *stop_ids} - {None})

        banned = vision.banned if vision else ()
        added = tokenizer.added_tokens_decoder
        named = (tokenizer.bos_token_id, tokenizer.pad_token_id, tokenizer.unk_token_id)
        reserved = {*template.structure, *self.stop_ids, *banned, *named} & added.keys()
        specials = {index for index, token in added.items() if token.special}
        self._unflagged = {*template.structure, *banned} - specials
        self._control_text = _any_of(added[index].content for index in specials | reserved)
        self._reserved_text = _any_of(added[index].content for index in reserved)
        self._reply_tokens = _any_of(added[index].content for index in specials - reserved)
        # Replies and observations repeat, so each of these is worth a cache.
        self._encode = lru_cache(8192)(self._encode_uncached)
        self.decode = lru_cache(8192)(self._decode_uncached)
        self.reply = lru_cache(8192)(self._reply_uncached)
        self._before_reply = self._encode(template.before_reply, False)
        self._before_inline_reply = self._encode(self.format.opener, False)

    @cached_property
    def has_own_tool_calls(self) -> bool:
        """Whether the chat template lays out tools and their results. If not, they are put in words."""
        return self._template.around_results(1, self._stop_texts) is not None

    @cached_property
    def _stop_texts(self) -> tuple[str, ...]:
        return tuple(self._tokenizer.decode([index]) for index in sorted(self.stop_ids))

    def prompt(self, messages: list[Message]) -> Context:
        """The context for these messages, up to where the reply begins."""
        tools = messages[0].get("tools")
        if tools and self.has_own_tool_calls and all(message["role"] != "tool" for message in messages):
            ids, media = self._fill((), messages, json.dumps(tools))
        else:
            ids, media = self._fill((), in_words(messages))
        return Context(self._template.start_ids + ids + self._before_reply, media)

    def extend(self, previous: Step, message: Message, *more: Message) -> Context:
        """The previous context and its sampled ids, untouched, then a user message or some tools' results."""
        if message.get("inline"):
            return self._extend_inline(previous, message)
        new = [message, *more]
        are_results = all(one["role"] == "tool" and isinstance(one["content"], str) for one in new)
        if are_results and (scaffold := self._template.around_results(len(new), self._stop_texts)):
            return self._extend_with_results(previous, [result["content"] for result in new], scaffold)
        turn, media = self._fill((USER, ASSISTANT), in_words(new))
        if previous.ids[-1] in self.stop_ids and self._template.closer in turn:
            turn = turn[turn.index(self._template.closer) + 1 :]
        return Context(previous.context + previous.ids + turn + self._before_reply, previous.media + media)

    def with_block(self, context: Tokens, kind: Block, text: str) -> Tokens:
        """`context` with a tagged block at the end of its last user message."""
        in_its_own_turn = context[len(context) - len(self._before_reply) :] == self._before_reply
        cut = len(context) - len(self._before_reply if in_its_own_turn else self._before_inline_reply)
        block = block_text(kind, text)
        ids = self._encode_as_reply(block) if kind == "hindsight" else self._encode(block, True)
        return context[:cut] + ids + context[cut:]

    def reply_text(self, ids: Tokens) -> str:
        """A reply as the parser and the graders take it, with any reasoning in `<think>...</think>`."""
        return self.format.read(self.decode(ids))

    def unended(self, ids: Tokens) -> Tokens:
        """A reply's ids without the stop token at their end, if there is one."""
        return ids[:-1] if ids and ids[-1] in self.stop_ids else ids

    def token_span(self, ids: Tokens, characters: Span) -> Span:
        """The tokens that cover a range of `reply_text(ids)`."""
        text = self.decode(ids)
        first, last = self.format.source_span(text, characters)

        def covered(count: int) -> float:
            # A token may end inside a character, which then decodes to replacement marks.
            prefix = self.decode(ids[:count])
            return len(prefix) if text.startswith(prefix) else len(prefix.rstrip("\ufffd")) + 0.5

        counts = range(len(ids))
        start = bisect_right(counts, float(first), key=covered) - 1
        return start, bisect_left(counts, float(last), key=covered)

    def _extend_inline(self, previous: Step, message: Message) -> Context:
        """Continue the assistant's own turn with the message's text, dropping the reply's stop token."""
        if self.format.marks == HARMONY:
            raise InputError(
                "This model replies in channels, so results cannot go inside its turn. "
                "Choose a chat.template without inline_turns."
            )
        content = message["content"]
        if not isinstance(content, str) and any(part["type"] != "text" for part in content):
            raise InputError("Only text can go inside the assistant's turn, and this observation has media.")
        seen = self._encode(message_text(message), True) + self._before_inline_reply
        return Context(previous.context + self.unended(previous.ids) + seen, previous.media)

    def _extend_with_results(self, previous: Step, results: list[str], scaffold: Scaffold) -> Context:
        *openers, ending = scaffold.pieces
        texts = [scaffold.trimmed(at, result) for at, result in enumerate(results)]
        if openers[0].endswith('"'):  # Llama's template writes a result as a JSON string
            texts = [json.dumps(text, ensure_ascii=False)[1:-1] for text in texts]
        before_reply = self._before_reply if ending.endswith(self._template.before_reply) else ()
        ending = ending.removesuffix(self._template.before_reply)
        turn = self._encode_pairs([*zip(openers, texts, strict=True), (ending, "")])
        # It opens with the token that ends the calls, which the model has written unless it was cut short.
        turn = turn[1:] if previous.ids[-1] in self.stop_ids else turn
        return Context(previous.context + previous.ids + turn + before_reply, previous.media)

    def _encode_pairs(self, pairs: list[tuple[str, str]]) -> Tokens:
        """Pieces of the template, each followed by a message's text."""
        if any(self._control_text.search(text) for _, text in pairs):
            # An observation that spells a control token must stay text.
            return sum((self._encode(opener, False) + self._encode(text, True) for opener, text in pairs), ())
        return self._encode("".join(opener + text for opener, text in pairs), False)

    def _fill(self, before: tuple[Turn, ...], messages: list[Message], tools: str = "") -> Context:
        """The tokens and media of `messages`, as the template writes them after the turns `before`."""
        turns, texts = list(before), []
        media: list[tuple[Media, ...]] = [()]  # those before each text, and after the last
        for message in messages:
            kinds: list[str] = []
            for stretch in self._stretches(message):
                if isinstance(stretch, str):
                    texts.append(stretch)
                    media.append(())
                    kinds.append("text")
                else:
                    media[-1] += stretch
                    kinds += (medium.kind for medium in stretch)
            turns.append(Turn(message["role"], tuple(kinds)))
        scaffold = self._template.scaffold(tuple(turns), tools)
        *openers, ending = scaffold.pieces[len(before) :]
        openers.append(ending.removesuffix(self._template.before_reply) if media[-1] else "")
        if self._vision:
            openers = list(map(self._vision.with_video_text, openers, media))
        texts = [scaffold.trimmed(at, text) for at, text in enumerate(texts, len(before))]
        ids = self._encode_pairs(list(zip(openers, [*texts, ""], strict=True)))
        shown = sum(media, ())
        return Context(self._vision.expand(ids, shown) if self._vision else ids, shown)

    def _stretches(self, message: Message) -> list[str | tuple[Media, ...]]:
        """A message's stretches of text and of media, in order. It has at least one text."""
        content = message["content"]
        if isinstance(content, str):
            return [content]
        stretches = [
            "".join(part["text"] for part in parts) if is_text else self._hold(list(parts))
            for is_text, parts in groupby(content, key=lambda part: part["type"] == "text")
        ]
        return stretches if any(isinstance(stretch, str) for stretch in stretches) else [*stretches, ""]

    def _hold(self, parts: list[Part]) -> tuple[Media, ...]:
        if self._vision:
            return self._vision.hold_parts(parts)
        if all(part["type"] == "audio" for part in parts):
            raise cannot_hear_error()
        raise InputError(
            "This environment shows images, and the model takes text only. Choose one that sees, "
            "such as HuggingFaceTB/SmolVLM-256M-Instruct, or --model scratch."
        )

    def _reply_uncached(self, text: str) -> Tokens:
        """The ids of a written reply, such as a demonstration, with any reasoning marked the model's way."""
        written, marks = self.format.write(text), self.format.marks
        pieces = _any_of((marks.opening, marks.closing, marks.answer_opening)).split(written)
        if not any(map(self._reserved_text.search, pieces[::2])):
            return (*self._encode(written, False), self.end_of_turn)
        if marks == THINK_TAGS:  # they may be ordinary text, which splitting would tokenise differently
            pieces = [written]
        ids = (
            self._encode(piece, False) if at % 2 else self._encode_as_reply(piece)
            for at, piece in enumerate(pieces)
        )
        return (*sum(ids, ()), self.end_of_turn)

    def _encode_as_reply(self, text: str) -> Tokens:
        """Tokens that lay out a conversation stay text. Other special ones, such as actions, stay whole."""
        pieces = self._reply_tokens.split(text)
        return sum((self._encode(piece, at % 2 == 0) for at, piece in enumerate(pieces)), ())

    def _encode_uncached(self, text: str, as_plain_text: bool) -> Tokens:
        text = text.encode(errors="replace").decode()  # tokenizers refuses lone surrogates
        options = {"add_special_tokens": False, "split_special_tokens": as_plain_text, "verbose": False}
        ids = tuple(self._tokenizer.encode(text, **options))
        if as_plain_text and len(text) > 1 and not self._unflagged.isdisjoint(ids):
            # A tokenizer may not count a control token as special, so only splitting it keeps it text.
            middle = len(text) // 2
            return self._encode(text[:middle], True) + self._encode(text[middle:], True)
        return ids

    def _decode_uncached(self, ids: Tokens) -> str:
        return str(self._tokenizer.decode(self.unended(ids), clean_up_tokenization_spaces=False))


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """A pattern for the longest of these texts. Its `split` puts the matches at the odd indices."""
    ordered = sorted(filter(None, texts), key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, ordered)) or '(?!)'})")
