"""Reading a file of conversations, whether `agentgym export` wrote it or another tool did."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyarrow import parquet

from agentgym.common.formats import check_format
from agentgym.common.tags import END_THINK
from agentgym.errors import InputError
from agentgym.questions.rows import Row, read_rows, row_error, table_suffix
from trainers.chats.layout import CHAT_FORMAT, MEDIA_COLUMNS, parts_of, with_media
from wrappers.messages import Message, Part, message_text

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_WEIGHTS = {"None": True, "1": True, "1.0": True, "True": True, "0": False, "0.0": False, "False": False}


@dataclass(frozen=True)
class Conversation:
    path: Path
    number: int
    stored: list[Message]  # its media stay packed until they are needed
    columns: dict[str, list[Any]]

    def messages(self) -> list[Message]:
        """The messages with their media opened. Each reply's `weight` says whether to learn it."""
        try:
            return with_media(self.stored, self.columns, self.path.parent)
        except (ValueError, OSError) as error:
            raise row_error(self.path, self.number, f"its media cannot be read: {error}.") from error


def read_conversations(path: Path) -> tuple[list[Conversation], int]:
    """The conversations to imitate, and the number left out as failures or for having no reply to learn."""
    conversations, others = [], 0
    for row in read_rows(path):
        if row.number == 1:  # by now the file is known to be sound
            _refuse_json_in_parquet(path)
        if (version := str(row.fields.get("format"))).isdecimal():
            check_format(path, int(version), CHAT_FORMAT)
        try:
            conversation = _conversation(path, row)
        except ValueError as error:
            raise row_error(path, row.number, error) from error
        if row.fields.get("success") is False or not any(turn.get("weight") for turn in conversation.stored):
            others += 1
            continue
        if any(conversation.columns.values()):
            conversation.messages()  # a missing picture must not stop the run an hour in
        conversations.append(conversation)
    if not conversations:
        raise InputError(f"{path} holds no successful conversation with a reply to imitate.")
    return conversations, others


def _refuse_json_in_parquet(path: Path) -> None:
    """`datasets` stores uneven fields as JSON text, which would be learnt with its quotes and braces."""
    if table_suffix(path) == ".parquet" and "arrow.json" in str(parquet.read_schema(path).types):
        raise InputError(f"{path} has JSON inside its cells. Save it as JSON Lines, with Dataset.to_json.")


def _conversation(path: Path, row: Row) -> Conversation:
    listed, prompt, completion = (row.fields.get(name) for name in ("messages", "prompt", "completion"))
    if listed is None and isinstance(prompt, list) and isinstance(completion, list):
        messages = [{**message, "weight": False} for message in map(_message, prompt)]
        messages += map(_message, completion)
    elif isinstance(listed, list):
        messages = list(map(_message, listed))
    else:
        advice = " For a file from wrappers.Record, use algorithm.episodes." if "steps" in row.fields else ""
        raise ValueError(f'it needs "messages", a list of {{"role", "content"}}.{advice}')
    roles = [message["role"] for message in messages]
    if "assistant" in roles and "user" not in roles[: roles.index("assistant")]:
        raise ValueError("a user's message must come before the first reply.")

    kinds = [part["type"] for message in messages for part in parts_of(message)]
    columns = {name: row.fields.get(name) or [] for name in MEDIA_COLUMNS.values()}
    if (image := row.fields.get("image")) and not columns["images"]:
        columns["images"] = [image]
    for kind, name in MEDIA_COLUMNS.items():
        if not isinstance(columns[name], list) or len(columns[name]) != kinds.count(kind):
            raise ValueError(f'"{name}" must list one for each of the {kinds.count(kind)} {kind} parts.')
    return Conversation(path, row.number, messages, columns)


def _message(stored: object) -> Message:
    if not isinstance(stored, dict) or "role" not in stored:
        raise ValueError('each message is an object with "role" and "content".')
    role, content = _ROLES.get(str(stored["role"]).lower()), stored.get("content")
    if not role or stored.get("tool_calls"):
        found = "tool calls" if role else repr(stored["role"])
        raise ValueError(f"only system, user and assistant messages can be learnt from, not {found}.")
    if not isinstance(content, str | list):
        raise ValueError(f"a message's content is text or a list of parts, not {content!r:.40}.")
    if isinstance(content, list):
        content = list(map(_part, content))
    message: Message = {"role": role, "content": content}
    if role != "user" and any(part["type"] != "text" for part in parts_of(message)):
        raise ValueError("only a user's message may hold media.")
    if role == "assistant":
        if str(stored.get("weight")) not in _WEIGHTS:
            raise ValueError(f"a reply's weight is 0 or 1, not {stored['weight']}.")
        message["weight"] = _WEIGHTS[str(stored.get("weight"))]
        reasoning = next(filter(None, map(stored.get, _REASONING_FIELDS)), None)
        if isinstance(reasoning, str) and END_THINK not in message_text(message):
            message["reasoning"] = reasoning
    elif role == "user" and str(stored.get("inline")) == "True":
        message["inline"] = True
    return message


def _part(stored: object) -> Part:
    match stored:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image"}:
            return {"type": "image"}
        case {"type": "video", "times": list(times)} if all(isinstance(time, str | float) for time in times):
            return {"type": "video", "times": tuple(map(float, times))}
        case {"type": "audio", **rest}:
            return {"type": "audio", "in_video": rest.get("in_video") is True}
    raise ValueError(f"a part is text, an image, a video with its times, or audio, not {stored!r:.60}.")
