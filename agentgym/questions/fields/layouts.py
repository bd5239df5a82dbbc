"""One row of any known layout as a question, the layouts of the audio-video benchmarks included."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from agentgym.errors import InputError
from agentgym.questions.fields.golds import read_gold
from agentgym.questions.fields.pictures import with_pictures
from agentgym.questions.fields.prompts import Prompt, context_text, has_records, read_prompt
from agentgym.questions.fields.reading import Reading
from agentgym.questions.fields.roles import NO_ROLES, Roles, find_roles, with_inner_fields
from agentgym.questions.records import ClipQuestion, Media, Question
from agentgym.readers import names
from agentgym.readers.cells import Row, first, inner, is_blank, text_of, unpacked

_MUSIQUE_HOPS = re.compile(r"\dhop(?=\d?__)")
_TASK = re.compile(r"task_?\d+")
_SLOT = re.compile(r"<\w+>")
_PLACEHOLDERS = re.compile(r"\A(?:\s*<(?:video|image|audio)>)+\s*|\s*(?:<(?:video|image|audio)>\s*)+\Z")
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d*\.?\d+(?:[eE][-+]?\d+)?)s?")


def has_question(fields: Mapping[str, Any], chosen: Roles) -> bool:
    if chosen.question:
        return chosen.question[0] in with_inner_fields(fields, chosen)
    return any(name in fields for name in (*names.QUESTION, *names.CONVERSATION, "instruction"))


def is_unanswerable(fields: Mapping[str, Any]) -> bool:
    """Whether the row is marked as having no answer, as in SQuAD 2.0 and MuSiQue-Full."""
    return (
        fields.get("is_impossible") is True
        or fields.get("answerable") is False
        or (isinstance(fields.get("answers"), dict) and fields["answers"].get("text") == [])
    )


def question_from_fields(fields: Mapping[str, Any], position_id: str, reading: Reading) -> Question:
    """The question in a row that has its inner fields. Its `answers` are empty if the row gives none."""
    roles = find_roles(fields, reading.kind, reading.chosen)
    prompt = _prompt(fields, roles, reading)
    own_id = text_of(first(fields, roles.id), "id").strip()
    # Merged sets number each source from zero.
    prefix = _label(fields.get("data_source")) or reading.set_name
    hops = _MUSIQUE_HOPS.match(own_id)
    options, answers, solution = read_gold(fields, roles, prompt, reading)
    # Context with named fields may hint at the answer, so it is hidden with a warning, unless it is a table.
    found = set(roles.context).difference(reading.chosen.context, ["table"])
    held_back = [name for name in found if has_records(fields[name])]
    question = Question(
        id=f"{prefix}/{own_id or position_id}" if prefix else own_id or position_id,
        text=prompt.text,
        answers=tuple(dict.fromkeys(answers)),
        category=_label(first(fields, roles.category)) or (hops[0] if hops else reading.set_name),
        options=options,
        solution=solution,
        context=_context({name: fields.get(name) for name in roles.context if name not in held_back}, prompt),
    )
    if reading.kind != "video":
        images = {name: fields[name] for name in roles.images if not is_blank(fields.get(name))}
        question = with_pictures(question, list(images.values()), prompt, reading)
        if not question.pictures:
            reading.unshown |= dict.fromkeys(images)
    used = {*roles.names, *(path.partition(".")[0] for path in reading.chosen.names)}.difference(held_back)
    reading.review(fields, used, question)
    return _on_clip(question, fields, roles, reading) if reading.kind == "video" else question


def _prompt(fields: Mapping[str, Any], roles: Roles, reading: Reading) -> Prompt:
    if not roles.question and not has_question(fields, NO_ROLES):
        raise InputError(
            "no question: it needs a field `question`, `problem` or `prompt`, and in a table a header row. "
            f"Its fields are: {', '.join(name[:30] for name in list(fields)[:12]) or 'none'}. "
            "To name the columns, give columns=question:NAME,answer:NAME"
        )
    prompt = read_prompt(first(fields, roles.question))
    if not prompt.text:
        raise InputError("the question is empty.")
    if prompt.text.casefold() in ("total", "totals", "grand total"):
        raise InputError("this is a row of totals, not a question. Delete it.")
    if reading.kind == "math" and "body" not in roles.names and (body := _label(fields.get("body"))):
        prompt.text = f"{body} {prompt.text}"  # SVAMP and ASDiv state the problem apart
    for part in prompt.other_parts:
        if reading.kind != "video" or not re.search("video|audio", part):
            reading.doubt("part", f"a message has a part of type {part[:30]!r}, which is not shown.")
    return prompt


def _context(cells: Mapping[str, Any], prompt: Prompt) -> str:
    texts = [context_text(name, cell) for name, cell in cells.items()]
    # Some sets keep a passage both in its own column and in the prompt.
    said = "\n".join(f" {' '.join(turn.split())} " for turn in (*prompt.earlier, prompt.text))
    texts = [text for text in texts if text and f" {' '.join(text.split())} " not in said]
    return "\n\n".join([*dict.fromkeys(texts), *prompt.earlier])


def _label(value: object) -> str:
    return text_of(value, "label").strip() if isinstance(value, str) else ""


def clip_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """One row a question: WorldSense's rows of several are split, and MUSIC-AVQA's deleted ones dropped."""
    for number, fields in rows:
        if tasks := [name for name in fields if _TASK.fullmatch(name) and inner(fields, name)]:
            video = first(fields, ("video_id", "id"))
            shared = {name: cell for name, cell in fields.items() if not _TASK.fullmatch(name)}
            for name in tasks:
                own = {"video_id": video, "id": f"{video}/{name}" if video else None}
                yield Row(number, shared | own | inner(fields, name))
        elif fields.get("question_deleted") not in ("1", True):
            yield Row(number, fields)


def _on_clip(question: Question, fields: Mapping[str, Any], roles: Roles, reading: Reading) -> ClipQuestion:
    """The question with its media. No caption or clue reaches a prompt, unless it is chosen as context."""
    text = _filled(_PLACEHOLDERS.sub("", question.text), fields.get("templ_values"))
    if not text:
        raise InputError("the question is empty.")
    if isinstance(types := unpacked(first(fields, roles.category)), list):  # MUSIC-AVQA
        question = replace(question, category="/".join(text_of(part, "type") for part in types))
    if not roles.answer and not reading.chosen.solution:  # Video-R1's `solution` is the answer alone
        steps = text_of(fields.get("process"), "process")
        question = replace(question, solution=re.sub(r"</?think>", "", steps).strip())
    picture, sound = (_file_name(first(fields, among)) for among in (roles.video, roles.audio))
    if not picture and not sound:
        raise InputError(
            "no clip: it needs a field `video`, `video_id`, `image` or `audio` that is not empty."
        )
    instructions = None if "instructions" in roles.names else fields.get("instructions")
    return ClipQuestion(
        **asdict(replace(question, text=text)),
        media=Media(reading.folder, picture, sound, _interval(fields.get("query_interval"))),
        instructions=text_of(instructions, "instructions").strip(),
    )


def _filled(template: str, listed: Any) -> str:
    """MUSIC-AVQA's "Is the <Object> playing?" with its values put in."""
    if is_blank(listed):
        return template
    values, slots = unpacked(listed), len(_SLOT.findall(template))
    if not isinstance(values, list) or len(values) < slots:
        raise InputError(f"`templ_values` must be a list with a value for each of the {slots} <slots>.")
    words = (text_of(value, "template value").replace("_", " ") for value in values)
    return _SLOT.sub(lambda _: next(words), template)


def _file_name(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict) and value.get("path"):  # as the `datasets` library stores a file
        value = value["path"]
    return text_of(value, "media file").strip().strip('"')


def _interval(cell: Any) -> tuple[float, float] | None:
    value = unpacked(cell)
    if is_blank(value):
        return None
    parts = value if isinstance(value, list) else re.split(r"\s*[,;]\s*|\s+", str(value).strip("[]() "))
    times = [_seconds(str(part)) for part in parts]
    if times == [0, 0]:
        return None
    if len(times) != 2 or not times[0] < times[1] < math.inf:
        raise InputError(
            f"`query_interval` must be a start and a later end in seconds, as in [5, 12.5], not {cell!s:.60}."
        )
    return times[0], times[1]


def _seconds(text: str) -> float:
    if not (found := len(text) < 40 and _TIME.fullmatch(text.strip())):
        return math.nan
    hours, minutes, seconds = (float(part or 0) for part in found.groups())
    return 3600 * hours + 60 * minutes + seconds
