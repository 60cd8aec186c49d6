"""Spelling out numbers under the normaliser's `rules: 1`, which older bundles were trained with.

Its mistakes must stay. A `language` is one of num2words' codes, such as `en` or `pt_BR`.
"""

import re

from asrlab.text.number_words import num2words_text as _spell

# Digits with any points and commas among them, and perhaps an English ordinal suffix.
_NUMBER = re.compile(r"(\d+(?:[.,]\d+)*)((?:st|nd|rd|th)\b)?", re.ASCII | re.IGNORECASE)
# The whole part, perhaps in groups of thousands, and up to six decimals.
_WITH_DECIMAL_POINT = re.compile(r"(\d{1,3}(?:,\d{3})+|\d+)(?:\.(\d{1,6}))?")  # 1,200.5
_WITH_DECIMAL_COMMA = re.compile(r"(\d{1,3}(?:\.\d{3})+|\d+)(?:,(\d{1,6}))?")  # 1.200,5
_SEPARATOR = re.compile("[.,]")
_DECIMAL_POINT_LANGUAGES = {"am", "ar", "bn", "en", "he", "ja", "kn", "ko", "te", "th"}


def spell_numbers(text: str, language: str) -> str:
    """Replace the whole numbers, decimals and English ordinals in a text with words.

    The words get a space on each side, so the result may have several spaces in a row.
    """

    def replace(match: re.Match[str]) -> str:
        written, suffix = match.groups(default="")
        return _spell_written_number(written, suffix, language)

    return _NUMBER.sub(replace, text)


def _spell_written_number(written: str, suffix: str, language: str) -> str:
    """Spell a number with its separators, such as `1,200.5`. `suffix` is `st`, `nd`... or empty."""
    base_language = language.partition("_")[0]
    if base_language in _DECIMAL_POINT_LANGUAGES:
        match = _WITH_DECIMAL_POINT.fullmatch(written)
    else:
        match = _WITH_DECIMAL_COMMA.fullmatch(written)
    if not match:  # a date, a version or a list
        words = " ".join(_spell(part, language) for part in _SEPARATOR.split(written))
        return f" {words} {suffix}"
    whole = _SEPARATOR.sub("", match[1])
    decimals = match[2]
    is_english = language.startswith("en")
    if decimals and is_english:  # digit by digit, since a float would lose the last zeros
        decimal_words = " ".join(_spell(digit, language) for digit in decimals)
        return f" {_spell(whole, language)} point {decimal_words} "
    if decimals:
        words = _spell(f"{whole}.{decimals}", language)
        return f" {words} {suffix}"
    if suffix and is_english:
        return f" {_spell(whole, language, 'ordinal')} "
    return f" {_spell(whole, language)} {suffix}"
