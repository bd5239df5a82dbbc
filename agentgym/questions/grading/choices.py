"""Multiple choice: a question's options, also where they are in its text, and which one a reply picks."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from string import ascii_uppercase

from agentgym.questions.grading.replies import LONGEST_ANSWER, final_answers, without_reasoning
from agentgym.questions.records import Question

LETTERS = ascii_uppercase

SameValue = Callable[[str, str], bool]  # of an option and some other text

# \textbf, the delimiters of a formula, bold marks and braces
_MARKUP = re.compile(r"\\(?:(?:text|math)[a-z]{0,6}|mbox)(?= ?\{)|\\[()\[\]!]|\*\*|[${}`]")
_SPACING = re.compile(r"\\(?:[ ,;:]|q?quad\b)|~")
_LEAD = r"(?:(?:i (?:choose|pick|select)|it is|it's) )?(?:(?:option|choice|letter):? )?"
_IS_RIGHT = r"(?: is (?:correct|the (?:(?:correct|right|best) )?(?:answer|option|choice))\.?)"
# B, (b) or "Option B is correct."
_LETTER_ALONE = re.compile(rf"{_LEAD}[(\[\"'*]*+([a-z])[)\]\"'*.:!]*+{_IS_RIGHT}?", re.IGNORECASE)
# Markup may stand on either side of a letter. It stays in the text, where a brace may be a fraction's.
_OPENING = r"(?:\\(?:(?:text|math)[a-z]{0,6}|mbox) ?\{|\\[(\[]|[$*\s])*+"
_CLOSING = r"(?: ?\}|\*\*|\$(?=\s))*+"
# "B. 12 kg" or "\textbf{(B)} 12 kg". The gap is the bracket, punctuation or space after the letter.
_LETTER_THEN_TEXT = re.compile(
    rf"{_OPENING}(?i:{_LEAD}){_OPENING}[(\[]?{_OPENING}(?P<letter>[A-Z]|[a-z](?= ?\)|[.:] )){_CLOSING}"
    rf"(?P<gap> ?[)\]][.:,]?|[.:,](?=[\s*}}])|[.:](?=[-\d$\\])| [-\u2013\u2014=] |\n| )"
    rf"{_CLOSING}\s*+(?P<text>.+)",
    re.DOTALL,
)
# "12 kg (B)" or "12 kg, option B"
_TEXT_THEN_LETTER = re.compile(
    r"(?P<text>.+?)[\s,;$*-]{0,4}(?:\\text[a-z]{0,2}\{ ?)?(?:[(\[]|(?:i\.e\.,? )?(?=(?i:option|choice) ))"
    r"(?i:(?:option|choice|answer|letter):? )?\(?(?P<letter>[A-Z])[)\]}$*.\s]*+",
    re.DOTALL,
)
# A letter that is named as an option: "(C)", "C." or "or C".
_MENTION = re.compile(
    r"\(([A-Z])\)|(?:^|\s)([A-Z])(?:[).:,/]|$)|\b(?i:or|and|maybe|perhaps|option|choice) ([A-Z])\b", re.M
)
_JOINER = re.compile(r"[,;/&\n]|\band\b")
# What may stand between the letters of "(A) and (C)" or "C -> A".
_BETWEEN_LETTERS = re.compile(r"\b(?:and|then|[oO]ptions?)\b|\\(?:to|rightarrow)\b|[-\s,;&()\[\].>\u2192]")
_CLAUSE_END = re.compile(r"\.\s|\n|because|since")

# (A), [A], A), A. and A: in either case, perhaps inside \textbf{...} or **...**.
_LABEL = re.compile(
    r"(?:\\(?:text|math)[a-z]{0,6} ?\{ ?|\*\*|(?<![^\s$}\]:?])(?<![-+*/=] ))"
    r"(?P<opening>[(\[]?)(?P<letter>[A-Za-z])(?P<closing> ?\)|[\].:](?=[\s*}]))(?: ?\}|\*\*)?"
)
# Spacing, and the comma, line break or "or" that parts an option from the next.
_AROUND_OPTION = re.compile(r"^(?:\s|\\[ ,;]|~)+|(?:\s|\\q?quad\b|\\\\|[,;]|\bor$)+$")
_LETTERS_ALONE = re.compile(r"[(\[]?([A-Za-z]|[A-Z](?:,? ?[A-Z]){1,9})[)\].]?")  # (b), ACD or A, C
_LABELLED = re.compile(r"\(?[A-Z][).:] ?\S")  # B. 12 kg


def options_of(question: Question) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The options and the right letters, or None if the question is not multiple choice.

    Options in the text count if the gold is a letter among them, or several, such as ACD.
    """
    if question.options:
        return question.options, question.answers
    right = []
    for gold in question.answers:
        if len(gold) > LONGEST_ANSWER:
            return None
        text = without_markup(gold)
        if found := _LETTERS_ALONE.fullmatch(text):
            right.append(re.sub("[, ]", "", found[1]).upper())
        elif _LABELLED.match(text):
            right.append(chosen_option(gold, listed_options(question.text)))
        else:
            return None
    options = listed_options(question.text)
    is_choice = right and all(letters and set(letters) <= set(LETTERS[: len(options)]) for letters in right)
    return (options, tuple(right)) if is_choice else None


@lru_cache(maxsize=1024)
def listed_options(text: str) -> tuple[str, ...]:
    """The texts of the last run of labels A, B, C and so on, all written alike. Empty if there is none."""
    runs: dict[tuple[str, str, bool], list[re.Match[str]]] = {}
    best: list[re.Match[str]] = []
    for label in _LABEL.finditer(text):
        style = (label["opening"], label["closing"].strip(), label["letter"].isupper())
        place = LETTERS.index(label["letter"].upper())
        run = runs.setdefault(style, [])
        # An option on a line of its own may mention other labels.
        if len(run) > 1 and _starts_line(run[-1]) and not _starts_line(label) and _starts_line(run[0]):
            continue
        if place == 0:
            run = runs[style] = [label]
        elif place == len(run):
            run.append(label)
        has_grown = len(run) > 1 and run[-1] is label
        if has_grown and (len(run) >= len(best) or run[0].start() > best[-1].start()):  # longer, or later
            best = run
    if not best:
        return ()
    ends = [label.start() for label in best[1:]]
    options = [text[label.end() : end] for label, end in zip(best, ends, strict=False)]
    last = text[best[-1].end() :].lstrip().partition("\n")[0]  # instructions may follow it
    return tuple(_AROUND_OPTION.sub("", option[:2000]) for option in (*options, last))


def _starts_line(label: re.Match[str]) -> bool:
    return not label.string[: label.start()].rpartition("\n")[2].strip(" \t$")


def chosen_option(reply: str, options: Sequence[str], same_value: SameValue | None = None) -> str:
    """The letter of the one option that the reply picks, by letter, by text or by both. Else nothing.

    With `same_value`, an option may also be named in another spelling, such as 0.5 for 1/2.
    """
    whole = without_reasoning(reply)
    # The option's own words come first: they may hold "the answer is".
    picks = {_pick(whole, options, alone=True)}
    if picks == {""}:
        picks = {_pick(answer, options, same_value) for answer in final_answers(reply) or [whole]}
    return picks.pop() if len(picks) == 1 else ""


def chosen_options(reply: str, options: Sequence[str]) -> str:
    """The letters of a reply that picks several options, in its order. Empty unless it is letters alone."""
    text = without_markup(", ".join(final_answers(reply) or [without_reasoning(reply)]))
    letters = _BETWEEN_LETTERS.sub("", text).upper()
    return letters if set(letters) <= set(LETTERS[: len(options)]) else ""


def without_markup(text: str) -> str:
    return " ".join(_MARKUP.sub("", _SPACING.sub(" ", text)).split())


def options_with_text(text: str, options: Sequence[str], same_value: SameValue | None = None) -> list[str]:
    """The letters of the options that read as `text`. Case counts only if it tells two apart (Co, CO)."""
    lettered = list(zip(LETTERS, options, strict=False))
    for form in (str.strip, _plain, lambda text: _plain(text).casefold()):
        wanted = form(text)
        found = [letter for letter, option in lettered if form(option) == wanted]
        if wanted and found:
            return found
    return [letter for letter, option in lettered if same_value(option, text)] if same_value else []


def _pick(
    answer: str, options: Sequence[str], same_value: SameValue | None = None, alone: bool = False
) -> str:
    """The letter that one answer picks. With `alone`, a letter may come with its option's text only."""
    letters = set(LETTERS[: len(options)])
    if (found := _LETTER_ALONE.fullmatch(without_markup(answer))) and found[1] in letters:
        return found[1]
    if by_text := options_with_text(answer, options):
        return by_text[0] if len(by_text) == 1 else ""
    if found:
        return found[1].upper() if found[1].upper() in letters else ""
    answer = _SPACING.sub(" ", answer).strip()
    for pattern in (_LETTER_THEN_TEXT, _TEXT_THEN_LETTER):
        found = pattern.fullmatch(answer)
        if not found or found["letter"].upper() not in letters:
            continue
        if named := _named(found["text"], options, same_value):
            return found["letter"].upper() if found["letter"].upper() in named else ""
    if alone:
        return ""
    if (found := _LETTER_THEN_TEXT.fullmatch(answer)) and (letter := _explained(found, options)):
        return letter
    by_value = options_with_text(answer, options, same_value)
    return by_value[0] if len(by_value) == 1 else ""


def _named(text: str, options: Sequence[str], same_value: SameValue | None) -> list[str]:
    """The options that the text beside a letter names, with or without brackets around it."""
    bare = text.removesuffix(".").removeprefix("(").removesuffix(")")
    # A brace that closes the letter's own \text{ is no part of the value.
    unbraced = text.removesuffix("}") if text.count("}") > text.count("{") else text
    return (
        options_with_text(text, options)
        or options_with_text(bare, options)
        or options_with_text(unbraced, options, same_value)
    )


def _explained(found: re.Match[str], options: Sequence[str]) -> str:
    """A letter that other words follow, unless they offer a second option."""
    letters = set(LETTERS[: len(options)])
    letter, rest = found["letter"].upper(), _MARKUP.sub("", found["text"])
    if letter not in letters or (found["gap"] == " " and not rest.startswith(("because", "since"))):
        return ""  # "A cat", "I cannot tell"
    others = rest.replace(options[LETTERS.index(letter)], "")  # the option's own text may hold an "or"
    mentioned = {other for groups in _MENTION.findall(others) for other in groups} & letters
    for listed in _JOINER.split(others[:LONGEST_ANSWER]):
        mentioned.update(options_with_text(listed, options))
    is_hedged = re.search(r"\bor\b", _CLAUSE_END.split(others)[0], re.IGNORECASE)
    return letter if mentioned <= {letter} and not is_hedged else ""


def _plain(text: str) -> str:
    return without_markup(text).removesuffix(".").strip("\"'")
