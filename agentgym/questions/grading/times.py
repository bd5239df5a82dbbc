"""Times of day and dates."""

import re
from datetime import datetime
from typing import NamedTuple

from dateutil import parser

_TIME = re.compile(
    r"(?:at )?(?P<hour>\d\d?)(?:(?: ?: ?|\.(?=\d\d ?[ap]))(?P<minute>[0-5]\d)"  # 7:15, or 7.15 pm
    r"(?: ?: ?(?P<second>[0-5]\d(?:\.\d+)?))?)?"
    r"(?P<clock> o'?clock)? ?\(?(?:(?P<half>[ap])\.? ?m\.?"  # pm or (p.m.)
    r"|in the (?P<part>morning|afternoon|evening)|(?P<noon>noon|midnight))?\)?"
)
_NAMED_TIMES = {"noon": "12 pm", "midday": "12 pm", "midnight": "12 am"}
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
# "Friday, January 2nd, 2026", "the 2nd of Jan" or "January 2026"
_IN_WORDS = re.compile(
    r"(?:on )?(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?:the )?"
    rf"(?P<date>(?:{_MONTH} (?:the )?{_DAY}|{_DAY}(?: of |[ -]){_MONTH})"
    rf"(?:(?:, ?|[ -])\d{{4}})?|{_MONTH},? \d{{4}})"
)
# 2026-01-02, 2.1.2026 or 1/2/26
_IN_DIGITS = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d")
_RAISED_ORDINAL = re.compile(r" ?\^ ?\{? ?(st|nd|rd|th) ?\}?")  # 2^{nd}
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]")  # in either order, before the year
# A field that the text leaves out is one on which these two differ. Both years have a 29 February.
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 2))


class Time(NamedTuple):
    hour: int  # as written
    minute: int
    second: float
    half: str  # "a" or "p" where the text says so, else empty
    hour_of_day: int | None  # where the text settles it, as 7 pm, 07:15 and 19:15 do


class Date(NamedTuple):
    year: int | None
    month: int
    day: int | None


def read_time(text: str, bare_hour: bool = False) -> Time | None:
    """The time in text such as 6:10, 19:15:30, 7 p.m. or noon. With `bare_hour`, 7 is one too."""
    text = text.lower().replace("\u2019", "'")
    found = _TIME.fullmatch(_NAMED_TIMES.get(text, text))
    if not found:
        return None
    said = found["half"] or found["part"] or found["noon"]
    half = said and ("a" if said in ("a", "morning", "midnight") else "p")
    hour = int(found["hour"])
    if not (found["minute"] or found["clock"] or half or bare_hour):
        return None
    is_afternoon_twice = half == "p" and hour < 24 and found["minute"]  # 19:15 pm
    if half and not (1 <= hour <= 12 or is_afternoon_twice):
        return None
    hour_of_day = hour if hour > 12 or found["hour"].startswith("0") else None
    if half:
        hour_of_day = hour % 12 + 12 * (half == "p")
    return Time(hour, int(found["minute"] or 0), float(found["second"] or 0), half or "", hour_of_day)


def same_time(gold: Time, answer: Time) -> bool:
    """a.m. and p.m. count as a unit does: either side may leave it out, and they may not disagree."""
    if (gold.minute, gold.second) != (answer.minute, answer.second):
        return False
    if None not in (gold.hour_of_day, answer.hour_of_day):
        return gold.hour_of_day == answer.hour_of_day
    return gold.hour == answer.hour


def read_date(text: str, day_first: bool = False) -> Date | None:
    """The date in text such as 2026-01-02, 1/2/2026 or January 2nd. 1/2 is in January unless `day_first`."""
    text = _RAISED_ORDINAL.sub(r"\1", text.lower()).replace(" ,", ",")
    if found := _IN_WORDS.fullmatch(text):
        text, day_first = found["date"].replace(" the ", " ").replace(",", ", "), False
    elif not _IN_DIGITS.fullmatch(text):
        return None
    elif text[:4].isdigit():
        day_first = False
    elif "." in text:
        day_first = True
    try:
        first, second = (parser.parse(text, default=default, dayfirst=day_first) for default in _DEFAULTS)
    except (ValueError, OverflowError):
        return None
    year = first.year if first.year == second.year else None
    day = first.day if first.day == second.day else None
    return Date(year, first.month, day)


def same_date(gold: str, answer: str, day_first: bool) -> bool:
    """The answer may add a year that the gold leaves out."""
    true, given = read_date(gold, day_first), read_date(answer, day_first)
    if not true or not given or true.year not in (None, given.year):
        return False
    # Two dates in digits with the year last are in the same order, whichever that is.
    gold_fields, answer_fields = _DAY_AND_MONTH.match(gold), _DAY_AND_MONTH.match(answer)
    if gold_fields and answer_fields:
        return list(map(int, gold_fields.groups())) == list(map(int, answer_fields.groups()))
    return (true.month, true.day) == (given.month, given.day)
