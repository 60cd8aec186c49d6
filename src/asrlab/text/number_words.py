"""The words for numbers, from num2words and, where that is wrong, from the rules of Unicode's CLDR.

A `speller` is one of num2words' language codes, such as `en` or `pt_BR`. These rules are part of
the text normaliser: read `TextConfig` before changing one.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.text.language import primary_language
from asrlab.text.scripts import join_written

MINUS_SIGN = "\u2212"

_LEADING_ZERO = re.compile(r"0\d")
_MAX_DIGITS = 12  # a longer number is read digit by digit
_SPELLERS_BY_LANGUAGE = {"kk": "kz", "nb": "no"}  # where num2words has a code of its own
_RUN_TOGETHER = ("tr",)  # num2words writes a number of these languages as one word
_NAMES_FRACTIONS = ("hu", "ru")  # 3.05 is "three wholes, five hundredths"
_MAX_NAMED_DECIMALS = 6


def number_languages() -> list[str]:
    """Return the codes of the languages whose numbers can be spelt out."""
    from num2words import CONVERTER_CLASSES

    return sorted(CONVERTER_CLASSES)


@cache
def find_speller(language: str) -> str:
    """Return the speller for a code such as `pt-BR`, or raise an `AsrlabError`."""
    known = number_languages()
    primary = primary_language(language)
    for code in (language.replace("-", "_"), _SPELLERS_BY_LANGUAGE.get(primary, primary)):
        if code in known:
            return code
    raise AsrlabError(f"cannot spell numbers in {language}, only in {', '.join(known)}")


def num2words_text(digits: str, speller: str, kind: str = "cardinal") -> str:
    """Spell `12` or `12.5` as a cardinal or ordinal. `007` and long numbers go digit by digit."""
    from num2words import num2words

    if _is_read_whole(digits):
        number = float(digits) if "." in digits else int(digits)
        try:
            return str(num2words(number, lang=speller, to=kind)).replace(",", "")
        except Exception:  # some languages lack large numbers or decimals, each in its own way
            pass
    return " ".join(num2words(int(digit), lang=speller) for digit in digits if digit != ".")


def _is_read_whole(digits: str) -> bool:
    return len(digits) <= _MAX_DIGITS and not _LEADING_ZERO.match(digits)


def spell_whole(digits: str, speller: str) -> str:
    """Spell a whole number without a sign."""
    if speller in _RUN_TOGETHER and _is_read_whole(digits):
        return _cldr_text(digits, speller)
    return num2words_text(digits, speller)


def spell_decimal(whole: str, decimals: str, speller: str) -> str:
    """Spell a decimal, whose `whole` part may be empty. Its decimals are read digit by digit."""
    number = f"{whole or 0}.{decimals}"
    can_be_named = _is_read_whole(number) and len(decimals) <= _MAX_NAMED_DECIMALS
    if speller in _NAMES_FRACTIONS and can_be_named:
        return num2words_text(number, speller)
    words = [spell_whole(whole, speller)] if whole else []
    words.append(_point_word(speller))
    words += [spell_whole(digit, speller) for digit in decimals]
    return join_written(words)


@cache
def minus_word(speller: str) -> str:
    """Return the word before a negative number, or the sign if neither library has one."""
    return _added_word("-3", "", "3", speller) or MINUS_SIGN


@cache
def _point_word(speller: str) -> str:
    """Return the word between the whole part and the decimals."""
    word = _added_word("3.5", "3", "5", speller)
    return word or num2words_text("3.5", speller).split()[1]  # Russian's "wholes"


def _added_word(number: str, before: str, after: str, speller: str) -> str | None:
    """Return what the words for `number` have between those for the digits `before` and `after`.

    Neither library offers these words alone. Each misreads decimals or negative numbers in several
    languages, and its words then do not have this form.
    """
    libraries: list[Callable[[str, str], str]] = [_signed_num2words_text, _cldr_text]
    for spell in libraries:
        try:
            start = spell(before, speller) if before else ""
            end = spell(after, speller)
            words = spell(number, speller)
        except Exception:  # the library lacks the language, or this kind of number
            continue
        between = words.removeprefix(start).removesuffix(end)
        has_both_ends = f"{start}{between}{end}" == words
        if has_both_ends and any(map(str.isalpha, between)):
            return between.strip()
    return None


def _signed_num2words_text(number: str, speller: str) -> str:
    from num2words import num2words

    return str(num2words(float(number) if "." in number else int(number), lang=speller))


def _cldr_text(number: str, speller: str) -> str:
    return str(_cldr_rules(speller).format_number(number).text)


@cache
def _cldr_rules(speller: str) -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(speller.partition("_")[0])
