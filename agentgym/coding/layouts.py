"""A row of HumanEval, MBPP, LiveCodeBench or a file of standard-input problems, as a `CodeTask`."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from agentgym.coding.tasks import Case, CodeTask, cases_in
from agentgym.errors import InputError
from agentgym.readers import names
from agentgym.readers.cells import first, inner, named, text_of, unpacked

Fields = dict[str, Any]

STATEMENT = ("statement", "description", *names.QUESTION, "text")
_STDIN = "Write a Python program that reads standard input and writes standard output."
_MBPP_SECONDS = 20.0  # one reference takes several seconds
# LiveCodeBench's runner imports all of these, in this order, so solutions count on them.
_CONTEST_MODULES = (
    "string re datetime collections heapq bisect copy math random statistics itertools functools operator "
    "io sys json builtins typing"
)
_CONTEST_PRELUDE = "".join(f"from {name} import *\n" for name in _CONTEST_MODULES.split()) + "".join(
    f"import {name}\n" for name in _CONTEST_MODULES.split()
)


def task_of(fields: Fields, position: int) -> CodeTask:
    """The row's task. Its id is `position` if the row has none."""
    layouts = {"entry_point": _humaneval, "test_list": _mbpp, "public_test_cases": _contest, "tests": _stdin}
    if not (marks := [name for name in layouts if name in fields]):
        raise InputError(
            "it has no `entry_point` (HumanEval), `test_list` (MBPP), `public_test_cases` (LiveCodeBench) "
            f"or `tests` (standard input). Its columns are: {', '.join(fields):.300}."
        )
    parts = layouts[marks[0]](fields)
    parts["category"] = _text(fields, "category", "difficulty") or parts["category"]
    task_id = re.sub(r"^(\d+)\.0+$", r"\1", _text(fields, *names.QUESTION_ID).strip())  # as pandas writes it
    task = CodeTask(id=task_id or str(position), **parts)
    cases = task.public + task.hidden_cases()
    if not cases:
        raise InputError("it has no tests.")
    for case in cases if task.style == "json" else ():
        try:
            for line in (*case.input.strip().split("\n"), case.output):
                json.loads(line)
        except (ValueError, RecursionError):
            raise InputError(f"a test has {line!r:.80} where a JSON value should be.") from None
    return task


def _humaneval(fields: Fields) -> Fields:
    prompt, test = _needed(fields, "prompt"), _needed(fields, "test")
    name, body = _needed(fields, "entry_point").strip(), _text(fields, "canonical_solution")
    prompt = prompt.removesuffix("\n") + "\n"
    checks = [node for node in _parsed(test, "test").body if getattr(node, "name", "") == "check"]
    if not (checks and name.isidentifier()):
        raise InputError("`test` must define check(candidate), and `entry_point` must name a function.")
    _parsed(prompt, "prompt")
    return {
        "text": f"Complete this Python function.\n\n```python\n{prompt.strip()}\n```",
        "answers": (prompt + body if body else "",),
        "category": "humaneval",
        "style": "assert",
        "functions": (name,),
        "prelude": prompt,
        "stub": True,
        "setup": prompt,  # some tests use its helpers
        "public": tuple(dict.fromkeys(_shown_in(prompt, name, checks[0]))),
        "hidden": (Case(f"{test}\ncheck({name})"),),
    }


def _shown_in(prompt: str, name: str, check: ast.AST) -> Iterator[Case]:
    """The assertions on calls that the docstring shows. Its own examples are in no one form, and some err."""
    shown = _squeezed(prompt)
    for node in ast.walk(check):
        match node:
            case ast.Assert(ast.Compare(ast.Call(ast.Name("candidate"), given, []), [ast.Eq()], [result])):
                with suppress(ValueError, TypeError):
                    arguments = ", ".join(repr(ast.literal_eval(argument)) for argument in given)
                    call, value = f"{name}({arguments})", repr(ast.literal_eval(result))
                    if re.search(
                        f"{re.escape(_squeezed(call))}.{{0,20}}{re.escape(_squeezed(value))}", shown
                    ):
                        yield Case(f"assert {call} == {value}")


def _squeezed(text: str) -> str:
    return re.sub(r"\s", "", text).replace('"', "'")


def _mbpp(fields: Fields) -> Fields:
    tests, code = _lines(fields, "test_list"), _text(fields, "code")
    imports = "\n".join(_lines(fields, "test_imports") + _lines(fields, "test_setup_code"))
    if not tests:
        raise InputError("it has no tests.")
    tree = _parsed("\n".join([imports, *tests]), "test_list")
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    reference = _parsed(code, "code").body
    defined = (node.name for node in reference if isinstance(node, ast.FunctionDef))
    if not (functions := tuple(dict.fromkeys(name for name in defined if name in used))):
        raise InputError("its tests call no function that `code` defines.")
    # The tests may use the reference's imports, and build arguments from its classes.
    shared = (node for node in reference if isinstance(node, ast.Import | ast.ImportFrom | ast.ClassDef))
    statement = _needed(fields, "prompt", "text").strip()
    return {
        "text": f"{statement}\nYour Python code must pass this test:\n\n{tests[0]}",
        "answers": (code,),
        "category": "mbpp",
        "style": "assert",
        "functions": functions,
        "prelude": "\n".join(_lines(fields, "test_imports")),
        "setup": "\n".join([*map(ast.unparse, shared), imports]),
        "public": (Case(tests[0]),),
        "hidden": tuple(map(Case, tests[1:])),
        "seconds": _MBPP_SECONDS,
    }


def _contest(fields: Fields) -> Fields:
    name, starter = _text(inner(fields, "metadata"), "func_name"), _text(fields, "starter_code")
    if starter and not name:
        raise InputError("it has `starter_code`, and no `func_name` in its `metadata`.")
    if "private_test_cases" not in fields:
        raise InputError("it has no `private_test_cases`.")
    hidden = first(fields, ["private_test_cases"]) or []
    request = f"Complete this Python code.\n\n```python\n{starter or f'def {name}'}\n```" if name else _STDIN
    return {
        "text": f"{_needed(fields, 'question_content').strip()}\n\n{request}",
        "answers": (_text(fields, "solution"),),
        "category": "livecodebench",
        "style": "json" if name else "stdin",
        "functions": (name,) if name else (),
        "prelude": _CONTEST_PRELUDE,
        "public": cases_in(first(fields, ["public_test_cases"]) or []),
        "hidden": hidden if isinstance(hidden, str) else cases_in(hidden),
    }


def _stdin(fields: Fields) -> Fields:
    tests = unpacked(first(fields, ["tests"]) or [])
    if not isinstance(tests, list):
        raise InputError("`tests` must be a list of objects, each with an `input` and an `output`.")
    tests = [named(test) if isinstance(test, dict) else test for test in tests]
    marked = list(zip(cases_in(tests), map(_is_sample, tests), strict=True))
    public = tuple(case for case, is_sample in marked if is_sample)
    examples = (f"Input:\n{case.input.rstrip()}\nOutput:\n{case.output.rstrip()}" for case in public)
    return {
        "text": "\n\n".join([_needed(fields, *STATEMENT).strip(), *examples, _STDIN]),
        "answers": (_text(fields, "solution", "code"),),
        "category": "stdin",
        "style": "stdin",
        "public": public,
        "hidden": tuple(case for case, is_sample in marked if not is_sample),
    }


def _is_sample(test: Fields) -> bool:
    return _text(test, "sample", "public").strip().lower() in ("true", "1", "yes")


def _text(fields: Fields, *columns: str) -> str:
    return text_of(first(fields, columns), f"`{columns[0]}`")


def _needed(fields: Fields, *columns: str) -> str:
    if not (text := _text(fields, *columns)):
        raise InputError(f"it has no `{columns[0]}`.")
    return text


def _lines(fields: Fields, column: str) -> list[str]:
    value = unpacked(first(fields, [column]) or [])
    lines = (text_of(line, f"`{column}`").strip() for line in (value if isinstance(value, list) else [value]))
    return list(filter(None, lines))


def _parsed(source: str, column: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes such as "\d"
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"its `{column}` is not Python: {error}.") from None
