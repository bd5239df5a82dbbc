"""The role of each column of a row, by the user's choice or else by the column's name."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

from agentgym.errors import InputError, unknown
from agentgym.readers import names
from agentgym.readers.cells import field_name, inner, is_blank

Kind = Literal["search", "math", "video"]
Columns = str | Mapping[str, str | Sequence[str]] | None

EVERY_OTHER = "*"
# Roles that give the answer's column, and say how it points to the right option.
ANSWER_FORMS = {"answer_text": "text", "answer_number": "number", "answer_index": "index"}
_ONE_COLUMN = ("question", "video", "audio", "id", "category", "solution")
_EXAMPLE = "question:Frage,answer:Antwort,context:passage,table"

NESTED = ("question", "reward_model", "metadata", "extra_info")  # columns whose own fields have roles
OPTION_COLUMN = re.compile(
    r"(?P<family>(?:answer_)?(?:option|choice)|(?:possible_)?answer|ans|ending|opt|op(?=[a-j])|)"
    r"_?(?P<label>[a-j]|\d\d?)"
)
NUMBERED_ANSWER = re.compile(r"(?:answer|alias)_?\d+")
_DISTRACTOR = re.compile(
    r"(?:(?:incorrect|wrong)_(?:answer|option|choice)|distractor)s?_?(?:\d*|[a-j])|(?:incorrect|wrong)_?\d+"
)
_NESTED_OPTIONS = [f"question.{name}" for name in names.OPTIONS]
_NESTED_CATEGORY = [f"metadata.{name}" for name in names.CATEGORY]
_NUMBERED_IMAGE = re.compile(r"image_?\d+")


@dataclass(frozen=True)
class Roles:
    """The columns in each role, by normalised name. `metadata.passage` is a field inside a column."""

    question: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    answer: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    distractors: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    video: tuple[str, ...] = ()
    audio: tuple[str, ...] = ()
    id: tuple[str, ...] = ()
    category: tuple[str, ...] = ()
    solution: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    answer_form: str = ""  # one of ANSWER_FORMS' values, or nothing if each row has to tell

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Every column that has a role, `ignore` included."""
        return tuple(name for role in _ROLES for name in getattr(self, role))


_ROLES = tuple(role for role in Roles.__annotations__ if role != "answer_form")
NO_ROLES = Roles()


def chosen_roles(columns: Columns) -> Roles:
    """The roles that a user gave, as a mapping or as text such as `question:Frage,context:passage,table`."""
    if columns is None:
        return NO_ROLES
    if not isinstance(columns, str | Mapping):
        raise InputError(f"columns must be a mapping or text such as {_EXAMPLE}, not {columns!r}.")
    chosen: dict[str, tuple[str, ...]] = {}
    form = ""
    for given_role, given in _pairs(columns) if isinstance(columns, str) else columns.items():
        if (role := field_name(str(given_role))) in ANSWER_FORMS:
            role, form = "answer", ANSWER_FORMS[role]
        if role not in _ROLES:
            raise unknown("role in columns:", given_role, (*_ROLES, *ANSWER_FORMS))
        listed = given if isinstance(given, list | tuple) else [given]
        chosen[role] = (*chosen.get(role, ()), *(_column_name(name, role) for name in listed))
        if role in _ONE_COLUMN and len(chosen[role]) > 1:
            raise InputError(f"columns: {role} takes one column, not {', '.join(chosen[role])}.")
    roles = Roles(**chosen, answer_form=form)
    # An answer that is also shown would give itself away.
    if twice := [name for name in roles.names if roles.names.count(name) > 1]:
        raise InputError(f"columns gives `{twice[0]}` two roles.")
    return roles


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs, role = [], ""
    for item in filter(str.strip, text.split(",")):
        if found := re.fullmatch(r"([^:=]+)[:=](.*)", item):
            role, item = found.groups()
        if not role:
            raise InputError(f"columns takes ROLE:COLUMN pairs, as in {_EXAMPLE}, not {text!r}.")
        pairs.append((role, item))
    return pairs


def _column_name(name: object, role: str) -> str:
    if not isinstance(name, str) or not (field_name(name) or (role, name.strip()) == ("ignore", EVERY_OTHER)):
        raise InputError(f"columns: {role} needs the name of a column, not {name!r}.")
    # The dot of "metadata.passage" leads inside a column, and that of "No. of items" does not.
    steps = re.split(r"(?<=\w)\.(?=\w)", name)
    return ".".join(map(field_name, steps)) or EVERY_OTHER


def with_inner_fields(fields: Mapping[str, Any], chosen: Roles) -> dict[str, Any]:
    """`fields` without the ignored ones, plus nested fields under dotted names such as `metadata.type`."""
    result = {name: value for name, value in fields.items() if name not in chosen.ignore}
    for column in NESTED:
        if column in result:
            result |= {f"{column}.{name}": value for name, value in inner(result, column).items()}
    for path in chosen.names:
        if "." in path and path not in result:
            *outer, last = path.split(".")
            holder = fields
            for step in outer:
                holder = inner(holder, step)
            if last in holder:
                result[path] = holder[last]
            elif field_name(path) in result:  # a table's header may have the dot itself
                result[path] = result.pop(field_name(path))
    for name in chosen.ignore:
        result.pop(name, None)
    return result


def find_roles(fields: Mapping[str, Any], kind: Kind, chosen: Roles) -> Roles:
    """The roles in one row. Of the usual names for a role, the first that holds something counts."""
    filled = tuple(name for name, value in fields.items() if not is_blank(value))
    return _roles(tuple(fields), filled, kind, chosen)


@lru_cache(maxsize=1024)
def _roles(header: tuple[str, ...], filled: tuple[str, ...], kind: Kind, chosen: Roles) -> Roles:
    header, filled = (tuple(name for name in row if name not in chosen.names) for row in (header, filled))

    def first(*candidates: str) -> tuple[str, ...]:
        return tuple(name for name in candidates if name in filled)[:1]

    video = kind == "video"
    question = chosen.question or first(*names.QUESTION, *names.CONVERSATION, "instruction")
    options = chosen.options or first(*names.OPTIONS, *["choice"] * video, *_NESTED_OPTIONS)
    options = options or _option_columns(header, filled, bool(chosen.answer))
    aliases = [name for name in filled if name in names.ALIASES or NUMBERED_ANSWER.fullmatch(name)]
    answer = first("reward_model.ground_truth", *names.ANSWER, *names.OPTION_KEY * bool(options))
    if kind == "math" and not options:  # SciBench and MGSM. Beside options, it would be an option's number
        answer = answer or first("answer_number")
    distractors = () if chosen.options else tuple(filter(_DISTRACTOR.fullmatch, filled))
    context = {"math": names.CONTEXT, "search": names.INSTRUCTIONS, "video": ()}[kind]
    images = first(*names.IMAGES) or tuple(filter(_NUMBERED_IMAGE.fullmatch, filled))
    category = ("data_source", *names.CLIP_CATEGORY * video, *names.CATEGORY)
    return replace(
        chosen,
        question=question,
        context=(*(name for name in context if name in filled and name not in question), *chosen.context),
        answer=chosen.answer or (*answer, *(name for name in aliases if name not in options)),
        options=() if distractors else options,
        distractors=chosen.distractors or distractors,
        images=chosen.images or (images if kind == "math" else ()),
        video=chosen.video or first(*names.PICTURE * video),
        audio=chosen.audio or first(*names.SOUND * video),
        id=chosen.id or first(*names.QUESTION_ID, *["index"] * video),
        category=chosen.category or first(*category, *_NESTED_CATEGORY),
        solution=chosen.solution or first(*names.SOLUTION, "extra_info.solution"),
    )


def _option_columns(header: Collection[str], filled: Collection[str], has_key: bool) -> tuple[str, ...]:
    """The columns of a run such as `Option 1`, `Option 2`... or `A`, `B`, `C`..., in order."""
    families: dict[str, dict[str, str]] = {}
    for found in filter(None, map(OPTION_COLUMN.fullmatch, header)):
        families.setdefault(found["family"], {})[found["label"]] = found[0]
    # Beside `Correct answer`, the columns `Answer 1`... are options. Alone, they are all right.
    has_key = has_key or any(
        name in header for name in (*names.ANSWER, *names.OPTION_KEY) if name != "answer"
    )
    for family, columns in sorted(families.items(), reverse=True):
        count = len(columns)
        runs = (list("abcdefghij"[:count]), *([str(start + n) for n in range(count)] for start in (0, 1)))
        run = next((run for run in runs if set(run) == columns.keys()), [])
        ordered = tuple(columns[label] for label in run)
        if count < 2 or not any(name in filled for name in ordered):
            continue
        if family == "answer" and run[0].isdigit() and not has_key:
            continue
        # Columns a and b alone are as likely the operands of a sum.
        if family or (run[0] == "a" and count > 2 and sum(name in filled for name in ordered) > 1):
            return ordered
    return ()
