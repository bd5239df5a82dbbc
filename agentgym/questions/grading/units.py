"""Whether two units are the same one. Pint is the dictionary; amounts are never converted."""

import math
import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pint import UnitRegistry

_CURRENCIES = {
    "dollar": ("$", "USD", "buck"),
    "euro": ("\u20ac", "EUR"),
    "pound": ("\xa3", "GBP"),
    "yen": ("\xa5", "JPY", "yuan"),
    "rupee": ("\u20b9", "INR", "Rs"),
    "cent": ("\xa2",),
}
# Spellings that Pint lacks, or reads as something rarer.
_SPELLINGS = {
    **{sign: name for name, signs in _CURRENCIES.items() for sign in signs},
    **{"bucks": "dollar", "amp": "ampere", "amps": "ampere", "kmph": "kph", "kmh": "kph", "gm": "gram"},
    **{"AU": "au", "Nm": "joule", "yrs": "year", "\xb0": "degree", "\xb0C": "degC", "\xb0F": "degF"},
}
# Units in words, rewritten as Pint spells them.
_REWRITES = (
    # degrees Celsius, Fahrenheit and kelvin
    (r"(?i)(?:\xb0|\bdeg(?:rees?)?) ?(?:c|celsius|centigrade)\b|\b(?:celsius|centigrade)\b", "\xb0C"),
    (r"(?i)(?:\xb0|\bdeg(?:rees?)?) ?(?:f|fahrenheit)\b|\bfahrenheit\b", "\xb0F"),
    (r"(?i)(?:\xb0|\bdegrees?) ?(?:k|kelvin)\b", "K"),
    # square feet, metres cubed
    (r"(?i)\b(?:square|sq)\b ?([^\W\d]+)|\b([^\W\d]+) squared\b", r"\1\2^2"),
    (r"(?i)\b(?:cubic|cu)\b ?([^\W\d]+)|\b([^\W\d]+) cubed\b", r"\1\2^3"),
    # miles per hour, miles an hour
    (r"(?i)\bper\b|(?<=\w) (?:an?|each|every)(?= (?:second|minute|hour|day|week|month|year)\b)", "/"),
    # light years, fluid ounces
    (r"(?i)\b(light|fluid|nautical|metric|electron)[ -](?=[a-z]{3})", r"\1_"),
    (r"\bms\^-", "m s^-"),  # a speed, and not milliseconds
)
# A slash, a bracket, or a name with its power: s^-1, cm2.
_TOKEN = re.compile(
    r"[/()]|(?P<name>\xb0[CF]?|[^\W\d]+|[$\xa2\xa3\xa5\u20ac\u20b9])(?:\^?(?P<power>(?<=\^)-?\d|\d))?"
)
_FILLERS = frozenset({"a", "an", "the", "of", "each", "unit", "units"})
_FILLERS |= {"total", "all", "altogether", "left", "remaining", "more"}
_FILLER_PHRASE = re.compile(r"\bin (?:all|total)\b|\b(?:square|sq|cubic) units?\b")
_WORD = re.compile(r"[^\W\d_]+|[$\xa2\xa3\xa5\xb0\u20ac\u20b9]")  # or the sign of a currency or a degree
_NOUN_ENDING = re.compile(r"(?<=..)(?:(?:ie|y|ve|fe?|e)s?|(?<!s)s)$")
_PLURALS = {
    **{"people": "person", "children": "child", "men": "man", "women": "woman"},
    **{"mice": "mouse", "teeth": "tooth", "geese": "goose", "feet": "foot"},
}
# "$18 a day" says how often, where "18 km/h" is another thing than 18 km.
_PERIODS = ("day", "week", "month", "year")
# "Degrees" may be of any scale, and C and F are seldom meant as coulombs and farads beside one.
_LOOSE_DEGREES = {"degree_Celsius": ("degree", "coulomb"), "degree_Fahrenheit": ("degree", "farad")}

Factors = tuple[tuple[str, int], ...]  # units by Pint's names, with their powers


def same_unit(first: str, second: str) -> bool:
    """Whether two units, or two names of what was counted, agree. One that is empty agrees with any."""
    if not first or not second or first == second:
        return True
    (first_measure, first_words), (second_measure, second_words) = _read(first), _read(second)
    if first_measure and second_measure:
        return _same_measure(first_measure, second_measure) and _one_within_other(first_words, second_words)
    return _one_within_other(_nouns(first), _nouns(second))


def _one_within_other(first: frozenset[str], second: frozenset[str]) -> bool:
    return first <= second or second <= first


def _nouns(text: str) -> frozenset[str]:
    words = _WORD.findall(_FILLER_PHRASE.sub(" ", text.casefold()))
    return frozenset(_stem(word) for word in words if word not in _FILLERS)


def _stem(word: str) -> str:
    """The same for a noun and its plural: box and boxes, pony and ponies, loaf and loaves."""
    word = _PLURALS.get(word, word)
    return _NOUN_ENDING.sub("", word).removesuffix("s") or word


@lru_cache(maxsize=4096)
def _read(text: str) -> tuple[Factors, frozenset[str]]:
    """The units that `text` starts with, and the words after them: "km/h due east"."""
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    powers: dict[str, int] = {}
    sign, rest = 1, ""
    for token in _TOKEN.finditer(text):
        if token[0] == "/":
            sign = -1  # for all that follows, as in J/mol K
        elif token["name"]:
            is_preposition = bool(powers) and token[0] in ("in", "a", "at", "as") and sign == 1
            if is_preposition or not (name := _pint_name(token["name"])):
                rest = text[token.start() :]
                break
            powers[name] = powers.get(name, 0) + sign * int(token["power"] or 1)
    return tuple(sorted(powers.items())), _nouns(rest)


def _pint_name(word: str) -> str:
    if word.lower() in _FILLERS and word != "A":
        return ""
    # Case counts in mW and MW, and not in Km or Feet.
    for spelling in (word, word.lower()):
        if readings := _registry().parse_unit_name(_SPELLINGS.get(spelling, spelling)):
            prefix, name, _ = readings[0]
            return prefix + name
    return ""


def _same_measure(first: Factors, second: Factors) -> bool:
    if first == second or _is_short_for(first, second) or _is_short_for(second, first):
        return True
    (first_size, first_base), (second_size, second_base) = _in_base_units(first), _in_base_units(second)
    return first_base == second_base and math.isclose(first_size, second_size, rel_tol=1e-9)


def _is_short_for(short: Factors, full: Factors) -> bool:
    """Dollars for dollars per kilogram, miles for miles a day, or degrees for degrees Celsius."""
    is_money = any(name in _CURRENCIES and name != "pound" for name, _ in short)
    kept = tuple((name, power) for name, power in full if power > 0 or not (is_money or name in _PERIODS))
    is_loose_degree = len(full) == len(short) == 1 and short[0][0] in _LOOSE_DEGREES.get(full[0][0], ())
    return short == kept or is_loose_degree


def _in_base_units(factors: Factors) -> tuple[float, Any]:
    """So that cc is mL, and N m is J. The size is NaN where Pint cannot say."""
    from pint import PintError

    try:
        one = _registry().Quantity(1.0, " * ".join(f"{name} ** {power}" for name, power in factors))
        base = one.to_root_units()
    except (PintError, ArithmeticError, LookupError, AssertionError):
        return math.nan, None
    return base.magnitude, base.units


@cache
def _registry() -> "UnitRegistry[Any]":
    """It takes half a second to load, so only units that are spelt differently ask for it."""
    from pint import UnitRegistry

    registry: UnitRegistry[Any] = UnitRegistry()
    for name in _CURRENCIES.keys() - {"pound"}:
        registry.define(f"{name} = [{name}]")
    return registry
