"""Spelling out digits, with num2words."""

import re

_NUMBER = re.compile(r"(\d+(?:[.,]\d+)*)((?:st|nd|rd|th)\b)?", re.ASCII | re.IGNORECASE)
_DECIMAL_POINT = {"am", "ar", "bn", "en", "he", "ja", "kn", "ko", "te", "th"}  # others use a comma
_MAX_DIGITS = 12


def number_languages() -> list[str]:
    from num2words import CONVERTER_CLASSES

    return sorted(CONVERTER_CLASSES)


def spell_numbers(text: str, language: str) -> str:
    """Whole numbers, decimals and English ordinals. `007` and very long ones go digit by digit."""
    from num2words import num2words

    point, group = ".," if language.partition("_")[0] in _DECIMAL_POINT else ",."
    plain = re.compile(rf"(\d{{1,3}}(?:\{group}\d{{3}})+|\d+)(?:\{point}(\d{{1,6}}))?")

    def say(digits: str, kind: str = "cardinal") -> str:
        if len(digits) <= _MAX_DIGITS and not re.match(r"0\d", digits):
            try:
                number = float(digits) if "." in digits else int(digits)
                return str(num2words(number, lang=language, to=kind)).replace(",", "")
            except Exception:  # some languages lack large numbers or decimals, each in its own way
                pass
        return " ".join(num2words(int(digit), lang=language) for digit in digits if digit != ".")

    def replace(match: re.Match[str]) -> str:
        if not (parts := plain.fullmatch(match[1])):  # a date, a version or a list
            return f" {' '.join(map(say, re.split('[.,]', match[1])))} {match[2] or ''}"
        digits = parts[1].replace(group, "") + (f".{parts[2]}" if parts[2] else "")
        if match[2] and language.startswith("en") and not parts[2]:
            return f" {say(digits, 'ordinal')} "
        if parts[2] and language.startswith("en"):  # a float would lose the last zeros
            return f" {say(parts[1].replace(group, ''))} point {' '.join(map(say, parts[2]))} "
        return f" {say(digits)} {match[2] or ''}"

    return _NUMBER.sub(replace, text)
