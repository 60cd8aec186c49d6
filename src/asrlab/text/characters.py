"""The normaliser's rules for single characters, by their Unicode properties.

These are part of the normaliser's `rules: 2`: read `TextConfig` before changing one.
"""

import re
import unicodedata
from functools import cache

import regex

from asrlab.text.language import primary_language
from asrlab.text.scripts import UNSPACED

# Soft hyphens, direction marks, joiners, variation selectors and other codes that draw nothing.
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
# The same, but for a joiner or non-joiner that changes how Persian or an Indic script is drawn.
_WITHOUT_EFFECT = regex.compile(
    r"[\p{Default_Ignorable_Code_Point}--\p{Join_Control}]"
    r"|\p{Join_Control}(?<![\p{ccc=Virama}\p{Joining_Type=D}]\p{Mn}{0,3}.)(?!\p{ccc=Virama})",
    regex.V1,
)
# Emoji, signs such as the trademark's, a keycap's frame, and the notes that mark a song.
_PICTURE = regex.compile(
    r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u20e3\u2669-\u266c]"
)
_STRETCH = regex.compile(r"[\p{Joining_Type=C}&&\p{Lm}]", regex.V1)  # such as Arabic's tatweel

# Thai and Lao SARA AM as its two parts, which look the same. A tone mark may lie between them.
_SPLIT_SARA_AM = re.compile("\u0e4d([\u0e48-\u0e4b]?)\u0e32|\u0ecd([\u0ec8-\u0ecb]?)\u0eb2")
# Characters whose compatibility form means something else, or is not what anyone types: fractions,
# raised, lowered and circled digits, raised letters, SARA AM, and Korean letters on their own.
_NOT_FOLDED = regex.compile(
    r"[\p{No}\p{dt=Super}\p{dt=Sub}\p{Line_Break=SA}[\p{Hangul}&&\p{L}&&\p{dt=Compat}]]", regex.V1
)
_OTHER_DIGIT = re.compile(r"[^\D0-9]")

# What people type for an apostrophe: accents, a left quote, a prime, and the modifier letter.
_SPACED_LETTER = rf"[[\p{{L}}\p{{M}}]--{UNSPACED}]"
_TYPED_APOSTROPHE = regex.compile(
    rf"[`\u00b4\u2018\u2032\u02bc](?<={_SPACED_LETTER}.)(?={_SPACED_LETTER})", regex.V1
)
_GERESH = "\u05f3"  # Hebrew's apostrophe
# Unicode files these under punctuation, but they stand for words. Its line-break class PO has the
# signs that follow a number, such as per mille.
_SPOKEN_SIGN = regex.compile(r"[%&@#\u00a7\p{Line_Break=PO}]")
# Punctuation that parts no words: Armenian's marks of stress, the quote in a Hebrew abbreviation,
# and any between two characters of a script without spaces.
_INSIDE_WORD = regex.compile(
    r"[\p{P}&&\p{Word_Break=ALetter}]|[\u05f4\x22](?<=\p{Hebrew}.)(?=\p{Hebrew})"
    rf"|(?<={UNSPACED})[\p{{P}}--{_SPOKEN_SIGN.pattern}]+(?={UNSPACED})",
    regex.V1,
)

# The languages for which Unicode's SpecialCasing.txt pairs I with a dotless i.
_DOTLESS_I_LANGUAGES = ("tr", "tur", "az", "aze")
_DOTTED_TWICE = re.compile("i\u0307+")  # what `str.lower` makes of a dotted capital I


def remove_invisible(text: str, keep_spelling: bool) -> str:
    """Delete characters that draw nothing. `keep_spelling` keeps joiners that shape a word."""
    pattern = _WITHOUT_EFFECT if keep_spelling else _INVISIBLE
    return pattern.sub("", text)


def remove_decoration(text: str) -> str:
    """Turn pictures into spaces, and delete the strokes that only stretch a word."""
    return _STRETCH.sub("", _PICTURE.sub(" ", text))


def fold_compatible(text: str) -> str:
    """Replace ligatures, full-width forms and the like as NFKC does, unless a meaning would change.

    The digits of every script become ASCII. The result still needs `compose`.
    """
    if not unicodedata.is_normalized("NFKC", text):
        text = text.translate({ord(character): _fold(character) for character in set(text)})
    return ascii_digits(text)


@cache
def _fold(character: str) -> str:
    """Return a character's compatibility decomposition, as far as that is harmless."""
    decomposition = unicodedata.decomposition(character)  # such as `<compat> 0066 0069`
    if not decomposition.startswith("<") or _NOT_FOLDED.match(character):
        return character
    parts = [chr(int(code, 16)) for code in decomposition.split()[1:]]
    is_lone_accent = parts[0] == " " and len(parts) > 1  # which would split its word in two
    if is_lone_accent:
        return character
    return "".join(map(_fold, parts))


def ascii_digits(text: str) -> str:
    """Write the decimal digits of any script as 0 to 9."""
    if text.isascii():
        return text
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def compose(text: str) -> str:
    """Return a text in NFC, and with SARA AM as one character, which NFC does not ensure."""

    def sara_am(parts: re.Match[str]) -> str:
        thai_tone, lao_tone = parts.groups()
        return f"{thai_tone}\u0e33" if lao_tone is None else f"{lao_tone}\u0eb3"

    return _SPLIT_SARA_AM.sub(sara_am, unicodedata.normalize("NFC", text))


def has_dotless_i(language: str | None) -> bool:
    """Return whether a language changes the case of I and i as Turkish does."""
    return primary_language(language or "") in _DOTLESS_I_LANGUAGES


def lower_case(text: str, language: str | None) -> str:
    """Return a composed text in small letters. A dotted capital I is a plain i in any language."""
    if has_dotless_i(language):
        text = text.replace("I", "\u0131")
    text = text.lower()
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _DOTTED_TWICE.sub("i", text))


def upper_case(text: str, language: str | None) -> str:
    """Return a composed text in capitals."""
    if has_dotless_i(language):
        text = _DOTTED_TWICE.sub("i", text).replace("i", "\u0130")
    return unicodedata.normalize("NFC", text.upper())


def keep_words_whole(text: str) -> str:
    """Rewrite the punctuation inside words, so that removing the rest splits none of them."""
    if text.isascii() and "`" not in text:
        return text
    text = _TYPED_APOSTROPHE.sub("'", text).replace(_GERESH, "'")
    return _INSIDE_WORD.sub("", text)


def is_spoken_sign(character: str) -> bool:
    """Return whether a character stands for a word, as the percent sign does."""
    return _SPOKEN_SIGN.match(character) is not None
