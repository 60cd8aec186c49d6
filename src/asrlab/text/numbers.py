"""Reading numbers as a language writes them, to spell them out or to keep their value in digits.

These are part of the normaliser's `rules: 2`: read `TextConfig` before changing one.
"""

import re
from functools import cache

import regex

from asrlab.core.light_install import explain_missing_packages
from asrlab.text.characters import ascii_digits
from asrlab.text.language import primary_language
from asrlab.text.number_words import (
    MINUS_SIGN,
    minus_word,
    num2words_text,
    spell_decimal,
    spell_whole,
)
from asrlab.text.scripts import UNSPACED, is_unspaced

# A number may start with a sign or a point after these. After a letter or a digit, a hyphen joins
# two words or makes a range, and a point ends a sentence.
_BEFORE_NUMBER = r"\s\p{Ps}\p{Pi}\p{Sc}\p{Sm}\x22'"
_MINUS = rf"[-{MINUS_SIGN}](?<![^{_BEFORE_NUMBER},:{UNSPACED}].)(?<!\d{UNSPACED}.)"
_FIRST_POINT = rf"\.(?<![^{_BEFORE_NUMBER}\-].)"

# Digits with any points and commas among them, and perhaps an English ordinal suffix.
_SPELT_NUMBER = regex.compile(
    rf"({_MINUS})?((?:{_FIRST_POINT})?[0-9]+(?:[.,][0-9]+)*)((?i:st|nd|rd|th)\b)?", regex.V1
)
# As a pattern's text: a number with all of the punctuation that may belong to it.
WRITTEN_NUMBER = rf"(?:{_MINUS})?(?:{_FIRST_POINT})?\d+(?:[.,/\u066b]\d+)*"

_ARABIC_DECIMAL_MARK = "\u066b"
# By decimal mark: the whole part, perhaps in groups, and the decimals.
_NOTATIONS = {
    # 1,200.5, and India's 12,00,000
    ".": re.compile(r"((?!0)\d{1,3}(?:,\d{3})+|(?!0)\d\d?(?:,\d\d)+,\d{3}|\d*)(?:\.(\d+))?"),
    ",": re.compile(r"((?!0)\d{1,3}(?:\.\d{3})+|\d*)(?:,(\d+))?"),  # 1.200,5
}
# Thousands that are set apart by spaces, by Swiss apostrophes or by Arabic's own separator.
_GROUPED = regex.compile(
    r"[1-9](?<![\p{LC}\d].|\d[.,:].)\d{0,2}(?:[\p{Zs}'\u2019\u066c]\d{3})+(?!\d)"
)
_NOT_DIGIT = re.compile(r"\D")
_SEPARATOR = re.compile(rf"\d\W\d|{_ARABIC_DECIMAL_MARK}")
# The locale with the notation of a language that CLDR lacks, or knows under another code.
_LOCALES = {"kz": "kk", "tet": "pt"}


@cache
def decimal_mark(language: str | None) -> str:
    """Return the point or the comma, by Unicode's CLDR. A language that it lacks has the point."""
    if not language:
        return "."
    with explain_missing_packages("reading a number with a point, a comma or spaces in it"):
        from babel import Locale, UnknownLocaleError
        from babel.numbers import get_decimal_symbol

    primary = primary_language(language)
    for code in (language, _LOCALES.get(primary, primary)):
        try:
            locale = Locale.parse(code, sep="-")
        except (UnknownLocaleError, ValueError):
            continue
        return "," if get_decimal_symbol(locale) == "," else "."
    return "."


def spell_numbers(text: str, speller: str, language: str) -> str:
    """Replace whole numbers, decimals and English ordinals, with any minus sign, by words.

    `language` says how they are written, and `speller` is num2words' code for the words. The result
    may have several spaces in a row.
    """
    text = ascii_digits(text)
    mark = decimal_mark(language) if _SEPARATOR.search(text) else "."  # which then plays no part
    text = text.replace(_ARABIC_DECIMAL_MARK, mark)
    text = _GROUPED.sub(lambda match: _join_groups(match[0], mark), text)

    def replace(match: regex.Match[str]) -> str:
        minus, written, suffix = match.groups(default="")
        words = _spell_written_number(written, suffix, speller, mark)
        space = "" if is_unspaced(words[0]) else " "
        if minus:
            words = f"{minus_word(speller)}{space}{words}"
        return f"{space}{words}{space}"

    return _SPELT_NUMBER.sub(replace, text)


def _join_groups(grouped: str, mark: str) -> str:
    """Return `10 000` as `10000`, unless it is likelier to be several numbers.

    A language with a decimal point groups by commas. There `page 5 100 times` has two numbers, and
    only a group that starts with 0 shows that spaces are meant as separators.
    """
    groups = grouped.split()
    starts_with_zero = any(group.startswith("0") for group in groups)
    if mark == "." and len(groups) > 1 and not starts_with_zero:
        return grouped
    return _NOT_DIGIT.sub("", grouped)


def _spell_written_number(written: str, suffix: str, speller: str, mark: str) -> str:
    """Spell a number with its separators, such as `1,200.5`. `suffix` is `st`, `nd`... or empty."""
    match = _NOTATIONS["." if written.startswith(".") else mark].fullmatch(written)
    if not match:  # a date, a version or a list
        parts = filter(None, _NOT_DIGIT.split(written))
        words = " ".join(spell_whole(part, speller) for part in parts)
        return f"{words} {suffix}".rstrip()
    whole = _NOT_DIGIT.sub("", match[1])
    decimals = match[2]
    if decimals:
        words = spell_decimal(whole, decimals, speller)
    elif suffix and speller.startswith("en"):
        return num2words_text(whole, speller, "ordinal")
    else:
        words = spell_whole(whole, speller)
    return f"{words} {suffix}".rstrip()


def keep_value(written: str, language: str | None) -> str:
    """Return a `WRITTEN_NUMBER` with only the punctuation that its value depends on.

    That is a minus sign, a decimal mark and a fraction's slash. Separators of thousands, and of the
    parts of a date or a version, become spaces.
    """
    if written.isdecimal():
        return written
    mark = decimal_mark(language)
    unsigned = written.lstrip(f"-{MINUS_SIGN}")
    sign = "-" if unsigned != written else ""
    terms = unsigned.replace(_ARABIC_DECIMAL_MARK, mark).split("/")
    slash = "/" if len(terms) == 2 else " "
    return sign + slash.join(_keep_decimal_mark(term, mark) for term in terms).lstrip()


def _keep_decimal_mark(written: str, usual_mark: str) -> str:
    """Turn all separators but a decimal mark into spaces. `1,200` goes by the `usual_mark`."""
    other_mark = "," if usual_mark == "." else "."
    for mark, separator in ((usual_mark, other_mark), (other_mark, usual_mark)):
        if _NOTATIONS[mark].fullmatch(written):
            return written.replace(separator, " ")
    return _NOT_DIGIT.sub(" ", written)
