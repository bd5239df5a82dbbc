"""A row's gold answers and worked solution. An answer with two readings is refused or warned of."""

import json
import re
from collections.abc import Mapping
from typing import Any

from agentgym.errors import InputError
from agentgym.questions.fields.options import points_to_one, read_options
from agentgym.questions.fields.prompts import Prompt
from agentgym.questions.fields.reading import Reading
from agentgym.questions.fields.roles import Roles
from agentgym.questions.grading.replies import final_answers, last_boxed
from agentgym.readers import cells, names
from agentgym.readers.cells import first, inner, is_blank, named, text_of, unpacked

_INSIDE = ("target", "ground_truth", "value", "text", "answer")
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*>>")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = re.compile(rf"\d\d?-{_MONTH}|{_MONTH}-\d\d")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!)")
_MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>")
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_NUMBERED = re.compile(r"answer_?(\d+)")
_CLAIMS_TO_BE_RIGHT = re.compile(r"(?:correct|right|gold|golden|expected)(?:_answer)?|ground_truth")


def read_gold(
    fields: Mapping[str, Any], roles: Roles, prompt: Prompt, reading: Reading
) -> tuple[tuple[str, ...], list[str], str]:
    """The options, the right answers and the worked solution."""
    kind = reading.kind
    values = gold_values(fields, kind == "math", roles)
    solution = solution_of(fields, roles.solution)
    if not values and not reading.chosen.answer:
        solution = solution or prompt.reply
        values = answer_in_solution(solution) if kind != "search" or roles.options else []
        if prompt.reply and kind == "search":
            values, solution = final_answers(prompt.reply) or [prompt.reply], ""
    if not values:
        return (), [], solution
    if choice := read_options(fields, prompt.text, values[0], kind == "video", roles):
        if len(set(map(str, values))) > 1:
            raise InputError("it has several right options, and multiple choice takes one.")
        return choice[0], [choice[1]], solution
    if not reading.chosen.answer:
        _check_answer_columns(fields, roles, reading)
    if kind == "search":
        values = _whole_numbers(values)
    else:
        _check_numbers(values, reading)
    if kind == "math" and not reading.chosen.answer:
        _check_list(values, roles, reading)
    answers = [text_of(value, "answer").strip() for value in values]
    if errors := list(filter(_SPREADSHEET_ERROR.fullmatch, answers)):
        raise InputError(f"the answer is the spreadsheet error {errors[0]}.")
    if kind == "math":
        answers, solution = maths_answers(answers, solution)
    yes_or_no = ["yes" if value else "no" for value in values if isinstance(value, bool)]
    return (), answers + yes_or_no, solution


def gold_values(fields: Mapping[str, Any], is_maths: bool, roles: Roles) -> list[Any]:
    """Every right answer in the row. In mathematics, [1, 2] is one answer, as text or as a JSON list."""
    has_vectors = is_maths and first(fields, roles.options) is None  # beside options, numbers are indices
    values = []
    for name in roles.answer:
        cell, plural = fields.get(name), name in (*names.ANSWER_LISTS, *names.ALIASES)
        if has_vectors and isinstance(cell, list):
            cell = list(map(_vector_as_text, cell)) if plural else _vector_as_text(cell)
        values += _flattened(cell, plural, is_maths)
    return values


def _whole_numbers(values: list[Any]) -> list[Any]:
    """The values with 1945.0 read as 1945. Exact match drops punctuation, and would take it for 19450."""
    result = []
    for value in values:
        found = re.fullmatch(r"(-?(\d+))\.(0+)", value.strip()) if isinstance(value, str) else None
        if found and len(found[2]) > 2 and found[3] == "0":
            result.append(found[1])
        elif found and isinstance(value, cells.Numeral | cells.WholeFloat):
            result += (found[1], value)  # a count, or a true 2.0 or 100.00
        else:
            result.append(value)
    return result


def maths_answers(texts: list[str], solution: str) -> tuple[list[str], str]:
    """The final answers and the worked steps. GSM8K keeps both in one field."""
    answers = []
    for text in texts:
        if _DATE.fullmatch(text):
            raise InputError(f"a spreadsheet made the date {text} of this answer. Format the column as text.")
        answer = _after_hashes(text) or last_boxed(text)
        if answer and not re.fullmatch(r"\W*(?:boxed\{.*|[\d,.]+)", text):
            solution = solution or text
        answers.append(answer or text)
    steps = solution.rpartition("#### ")[0] if _after_hashes(solution) else solution
    return answers, _CALCULATOR_NOTE.sub("", steps).strip()


def answer_in_solution(solution: str) -> list[str]:
    """The answer that a `solution` marks or tags, or all of it if it is a single word."""
    if answer := _after_hashes(solution) or last_boxed(solution):
        return [answer]
    if "<answer>" in solution:
        answer = ", ".join(final_answers(solution))
        return [answer] if answer else []
    return [solution] if len(solution.split()) == 1 else []


def solution_of(fields: Mapping[str, Any], columns: tuple[str, ...]) -> str:
    value = first(fields, columns)
    if value is None:
        extra = inner(fields, "extra_info")
        value = extra.get("solution") or (extra["answer"] if "####" in str(extra.get("answer")) else None)
    parts = value if isinstance(value, list) else [value]
    return "\n".join(text_of(part, "solution") for part in parts if isinstance(part, str)).strip()


def _vector_as_text(value: Any) -> Any:
    """A list of several numbers, nested or not, as text such as "[1, 2]". Anything else is unchanged."""
    is_vector = _is_numeric(value) and len(_leaves(value)) > 1
    return json.dumps(value).replace('"', "") if is_vector else value


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, list) else isinstance(value, cells.Numeral)


def _flattened(value: Any, plural: bool, intervals: bool) -> list[Any]:
    if isinstance(value, str):
        # A singular cell is a list only if its items are quoted: [1] may be a title, and [0, 1] an interval.
        if re.match(r"""\s*[\[{]\s*["']""", value) or (plural and not intervals) or value.strip() == "[]":
            value = unpacked(value)
        if isinstance(value, str) and plural and not intervals:
            parts = value.split("|") if "|" in value else [value, *value.split(";")]
            return [part for part in parts if not is_blank(part)]
    return _leaves(value)


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [leaf for item in value for leaf in _leaves(item)]
    if isinstance(value, dict):
        fields = named(value)
        if not any(name in fields for name in _INSIDE):
            raise InputError("the answer is an object with no field `text`, `value` or `target`.")
        return _leaves(first(fields, _INSIDE)) + _leaves(fields.get("aliases"))
    return [] if is_blank(value) else [value]


def _after_hashes(text: str) -> str:
    _, hashes, answer = text.rpartition("#### ")
    if not hashes or "\n" in (answer := answer.strip()):
        return ""
    return answer.replace(",", "") if re.fullmatch(r"-?\d{1,3}(,\d{3})+(\.\d+)?", answer) else answer


def _check_answer_columns(fields: Mapping[str, Any], roles: Roles, reading: Reading) -> None:
    """Refuse or warn if the columns read as right answers may be a quiz's options, or somebody's attempt."""
    claims = [name for name in filter(_CLAIMS_TO_BE_RIGHT.fullmatch, fields) if _is_text(fields[name])]
    if len(numbered := list(filter(_NUMBERED.fullmatch, roles.answer))) > 1:
        texts = [str(fields[name]).strip() for name in numbered]
        keys = [name for name in ("answer", "solution") if points_to_one(str(fields.get(name, "")), texts)]
        advice = (
            f"If they are options, give columns=options:{','.join(numbered)},"
            f"answer:{(*claims, *keys, 'NAME')[0]}. "
            f"If all are right, give columns=answer:{','.join(roles.answer)}"
        )
        if claims or (keys and numbered[0][-1] in "01"):
            raise InputError(f"{', '.join(numbered)} may be options or right answers. {advice}")
        if len(numbered) == len(roles.answer) > 2:
            reading.doubt("numbered", f"each of {', '.join(numbered)} counts as right. {advice}")
    for name in claims if roles.answer[:1] == ("answer",) else ():
        if str(fields[name]).strip() not in str(fields["answer"]):
            reading.doubt(
                "two answers",
                f"the answer is read from `answer`, and `{name}` has another. "
                f"Choose with columns=answer:{name} or columns=answer:answer",
            )


def _check_numbers(values: list[Any], reading: Reading) -> None:
    """Refuse or warn about a number whose value depends on the locale of the program that wrote it."""
    for value in values:
        if isinstance(value, cells.UnclearNumber):
            raise InputError(
                f"the answer {value.strip()} has two readings in a spreadsheet. Write negative numbers "
                "as -4, decimals as 1.5 or 1.2500, thousands as 1500 and lists as 1, 5."
            )
        if value in _MISSING:
            reading.doubt("missing", f"the answer {value} may stand for a missing value. It is read as text.")
        if isinstance(value, cells.LikelyThousands | cells.LikelyList):
            role = "separating a list" if isinstance(value, cells.LikelyList) else "marking thousands"
            reading.doubt(
                role,
                f"the comma in the answer {value.strip()} is read as {role}. Write decimals with a point.",
            )


def _check_list(values: list[Any], roles: Roles, reading: Reading) -> None:
    """A list of texts in a mathematics `answer` may be alternatives, or the parts of one answer."""
    if roles.answer == ("answer",) and len(set(map(str, values))) > 1:
        if all(_NUMBER.fullmatch(str(value)) for value in values) and len(set(map(float, values))) > 1:
            raise InputError(
                "the answer is several numbers. If all are needed, write them as one list with no quotes. "
                "If any one is right, give columns=answer:answer"
            )
        reading.doubt(
            "list",
            "the answer is a list, and any one item counts as right. If all are needed, write them as one "
            "text. If not, give columns=answer:answer",
        )


def _is_text(cell: object) -> bool:
    """Whether the cell could be an answer. A `correct` that is true or false only marks the row."""
    return isinstance(cell, str) and cell.strip().lower() not in ("", "true", "false")
