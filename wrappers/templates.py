"""Prompt templates: the built-in ones, TOML files, and rendering."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import jinja2
import jinja2.meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from agentgym.common.formats import read_toml
from agentgym.errors import InputError, unknown

FORMAT_VERSION = 1
_TEXT_ALONE = "{{ text }}"
_JINJA = ImmutableSandboxedEnvironment(
    undefined=jinja2.StrictUndefined, autoescape=False, trim_blocks=True, lstrip_blocks=True
)


class PastStep(NamedTuple):
    """What the agent saw at an earlier step, and the command that it then gave."""

    text: str
    action: str


class Variables(TypedDict):
    """All that a template can refer to."""

    task: str
    text: str
    admissible: tuple[str, ...]
    history: list[PastStep]
    step: int
    valid: bool
    reasoning: bool
    action_tags: tuple[str, ...]
    action_help: str
    append_only: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Template:
    """Jinja sources for the messages of a chat. A mistake in them raises `InputError` at once.

    Args:
        system: The system message, rendered once an episode. Empty for none.
        prompt: The first user message under full history, and the only one under a window.
        turn: The later user messages under full history.
        reply_format: "tagged" if the command comes in tags, "bare" if it is the whole reply.
        media_first: Whether a message's images and sound come before its text, and not after.
        inline_turns: Whether each `turn` goes inside the assistant's one turn, straight after its action.
    """

    system: str = ""
    prompt: str
    turn: str = _TEXT_ALONE
    reply_format: Literal["tagged", "bare"] = "tagged"
    media_first: bool = True
    inline_turns: bool = False

    def __post_init__(self) -> None:
        if self.reply_format not in ("tagged", "bare"):
            raise unknown("reply_format", self.reply_format, ("tagged", "bare"))
        for switch in ("media_first", "inline_turns"):
            if not isinstance(getattr(self, switch), bool):
                raise InputError(f"The template's {switch} is true or false, not {getattr(self, switch)!r}.")
        if self.inline_turns and self.reply_format == "bare":
            raise InputError("inline_turns needs tagged replies: only a closing tag stops a reply mid-turn.")
        for part, steps in (("system", (0,)), ("prompt", (0, 1)), ("turn", (1,))):
            _check_source(part, getattr(self, part))
            # A trial finds wrong attributes and unsafe calls now, and not hours into a run.
            for step in steps:
                for flag in (False, True):
                    self.render(part, _sample_variables(step, flag))

    def render(self, part: str, variables: Variables) -> str:
        """The text of one `part`, which is "system", "prompt" or "turn", with `variables` filled in."""
        source = getattr(self, part)
        if source == _TEXT_ALONE:
            return variables["text"]
        try:
            return _compiled(source)(variables)
        except Exception as error:  # A template's expressions can raise anything.
            raise InputError(f"The template's {part} cannot be rendered: {error}.") from error


def load_template(template: Template | str | os.PathLike[str]) -> Template:
    """The built-in template of that name, or the one in that TOML file. A `Template` is returned as is."""
    if isinstance(template, Template):
        return template
    if isinstance(template, str) and template in BUILT_IN:
        return BUILT_IN[template]
    path = Path(template).expanduser()
    if not path.suffix and len(path.parts) <= 1 and not path.is_file():
        raise InputError(f"{unknown('template', str(template), BUILT_IN)} Or give the path of a TOML file.")
    table = read_toml(path, FORMAT_VERSION)
    try:
        return _from_table(table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


@functools.lru_cache(maxsize=16)
def for_reply_format(template: Template, reply_format: str) -> Template:
    """`template` as it is used with `reply_format`, which is "" for the user's parser."""
    if reply_format == "tagged":
        return dataclasses.replace(template, reply_format="tagged")
    if template.inline_turns:
        raise InputError("This template keeps an episode in one assistant turn, so its replies are tagged.")
    system = (
        _INSTRUCTIONS.get(reply_format, _OPENING + "\n" + _HELP) if template == _DEFAULT else template.system
    )
    return dataclasses.replace(template, system=system, reply_format="bare")


def _from_table(table: dict[str, Any]) -> Template:
    keys = ["format", *(field.name for field in dataclasses.fields(Template))]
    for key in table:
        if key not in keys:
            raise unknown("key", key, keys)
    if "prompt" not in table:
        raise InputError("The key 'prompt' is missing.")
    return Template(**table)


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> Callable[[Variables], str]:
    # Kept out of Template, because compiled code can be neither copied nor pickled.
    compiled = _JINJA.from_string(source)
    # Jinja copies the globals at every rendering, and its own ChainMap is slow to copy.
    compiled.globals = dict(compiled.globals)
    return compiled.render


def _check_source(part: str, source: object) -> None:
    if not isinstance(source, str):
        raise InputError(f"The template's {part} must be a string, not {source!r}.")
    if part != "system" and not source.strip():
        raise InputError(f"The template's {part} is empty.")
    try:
        _compiled(source)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"The template's {part}, line {error.lineno}: {error.message}") from error
    known = Variables.__annotations__
    # Text in the style of str.format is valid Jinja, and would reach the model unfilled.
    if single := re.search(rf"(?<!\{{)\{{({'|'.join(known)})\}}(?!\}})", source):
        raise InputError(f"The template's {part} has {single[0]}. Jinja needs two braces: {{{single[0]}}}.")
    if undefined := jinja2.meta.find_undeclared_variables(_JINJA.parse(source)) - known.keys():
        raise InputError(f"The template's {part}: {unknown('variable', min(undefined), known)}")


def _sample_variables(step: int, flag: bool) -> Variables:
    return Variables(
        task="Find the key.",
        text="You are in a hall.",
        admissible=("look", "wait"),
        history=[PastStep("You are at a gate.", "enter")] * step,
        step=step,
        valid=flag,
        reasoning=flag,
        action_tags=("answer",) if flag else (),
        action_help="Say a word." if flag else "",
        append_only=flag and step == 0,
    )


_ADMISSIBLE = """\
{% if admissible %}

Admissible commands: {{ admissible | join("; ") }}
{%- endif %}"""

_DEFAULT = Template(
    system="""\
You are an agent that completes a task step by step. At each step, \
{% if reasoning %}first reason inside <think>...</think>, then {% endif %}reply with exactly one \
{% if action_tags %}
of {% for tag in action_tags %}<{{ tag }}>...</{{ tag }}>{{ "." if loop.last else " or " }}{% endfor %}
{% else %}
command inside <action>...</action>.
{%- endif %}
{% if action_help %}


{{ action_help }}
{%- endif %}""",
    prompt="""\
Task: {{ task }}
{% for seen, action in history %}
Observation: {{ seen }}
Action: {{ action }}
{% endfor %}
Observation: {{ text }}"""
    + _ADMISSIBLE,
    turn="Observation: {{ text }}" + _ADMISSIBLE,
)

_HELP = """
{% if action_help %}

{{ action_help }}
{%- endif %}"""
_OPENING = "You are an agent that completes a task step by step."
_REACT_SYSTEM = """ At each step, write two lines and wait for the Observation:
Thought: your reasoning
Action: {% if action_tags %}{{ action_tags | join("[...] or ") }}[...]{% else %}one command{% endif %}
"""
# The default template for each reply format but tags, whose instructions would be wrong.
_INSTRUCTIONS = {
    "react": _OPENING + _REACT_SYSTEM + _HELP,
    "tools": f"{_OPENING} Act by calling your tools.",
    "bare": f"{_OPENING} At each step, reply with one command and nothing else.\n" + _HELP,
}

_COMPACT = Template(
    prompt="""\
{% if not append_only or task not in text %}
{{ task }}
{% endif %}
{% for seen, action in history %}
{{ seen }}
> {{ action }}
{% endfor %}
{{ text }}""",
    reply_format="bare",
)

# Mathematics models are trained to box their answer, and the grader finds it in the whole reply.
_BOXED = Template(
    prompt="{{ task }}\n\nWork step by step, and put the final answer in \\boxed{}.", reply_format="bare"
)

# Code-v0 finds the fenced code in the whole reply. With one message, the last try is shown with its failure.
_CODE = Template(
    prompt="""\
{{ task }}
{% for seen, action in history %}

Your earlier reply:
{{ action }}
{% endfor %}

{{ text }}""",
    reply_format="bare",
)

# The task comes before the frames: it is then run once an episode, and is known while they are read.
_FRAMES = Template(system="{{ task }}", prompt=_TEXT_ALONE, reply_format="bare")

# For a model that is taught the tags by demonstration, and so needs no instructions.
_BRIEF = Template(prompt="{{ text }}\n{{ task }}")

# The prompt that JARVIS-VLA's checkpoints were trained on. Jinja would drop a plain newline at the end.
_JARVIS_FRAME = "\nobservation: {{ '\\n' }}"
_JARVIS = Template(
    prompt="{{ task }}" + _JARVIS_FRAME, turn=_JARVIS_FRAME, reply_format="bare", media_first=False
)

# The wording is Search-R1's (Jin et al., Apache-2.0), slips included, as its models were trained on it.
_SEARCH_R1 = Template(
    prompt="""\
Answer the given question. You must conduct reasoning inside <think> and </think> first every time you get \
new information. After reasoning, if you find you lack some knowledge, you can call a search engine by \
<search> query </search> and it will return the top searched results between <information> and \
</information>. You can search as many times as your want. If you find no further external knowledge needed, \
you can directly provide the answer inside <answer> and </answer>, without detailed illustrations. For \
example, <answer> Beijing </answer>. Question: {% set question = task | trim %}{{ question }}\
{{ "" if question.endswith("?") or "\\n" in question else "?" }}{{ "\\n" }}""",
    turn="""\
{% if valid %}{{ "\\n\\n" + text + "\\n\\n" }}{% else %}{{ "\\n" }}\
My previous action is invalid. If I want to search, I should put the query between <search> and </search>. \
If I want to give the final answer, I should put the answer between <answer> and </answer>. Let me try again.
{% endif %}""",
    inline_turns=True,
)

BUILT_IN = {
    "default": _DEFAULT,
    "compact": _COMPACT,
    "boxed": _BOXED,
    "code": _CODE,
    "frames": _FRAMES,
    "brief": _BRIEF,
    "jarvis": _JARVIS,
    "search-r1": _SEARCH_R1,
}
