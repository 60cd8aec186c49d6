"""What spreadsheets, web pages and other programs leave in a transcript, and nobody said."""

import html
import re

from asrlab.core.errors import AsrlabError

# An error value in any of Excel's languages, such as #NAME? or #WERT!; then those without a final
# mark, LibreOffice's, a column that is too narrow, and the missing value of pandas.
_ERROR_VALUE = re.compile(r"#[¿¡]?[^\W\d][\w/.]{1,20}[!?]|#N/?[ABDV]|Err:\d{3}|#{3,}|NaN|<NA>")
_FORMULA = re.compile(r"=(?:[A-Z][A-Z.]*\(|\$?[A-Z]{1,3}\$?\d).*")
_DATE_CELL = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")  # what a spreadsheet makes of "1/2"
_DOCUMENT_START = re.compile(
    r"\{\\rtf|<\?xml|<!doctype|<html|%PDF-|WEBVTT|File type = \"ooTextFile|\[Script Info\]"
    r"|\[?\s*\{\s*[\"'][^\"']*[\"']\s*:|\[\s*[\"'][^\"']*[\"']\s*[,\]]",
    re.IGNORECASE,
)
# A time with an arrow, with hours that are 0, or with a fraction; and Whisper's time tokens.
_TIME_STAMP = re.compile(
    r"\d\s{0,3}-->\s{0,3}\d|\b00?:\d\d:\d\d\b|\b\d{1,2}:\d\d:\d\d[.,]\d|<\|\d{1,4}\.\d+\|>"
)
_TAG = re.compile(r"\[[^\[\]]{1,60}\]|<[\d:.]{1,30}>")  # which the normaliser removes
_MAY_HAVE_LEFTOVERS = re.compile(r"[#=<>{\[:&_%]|NaN|WEBVTT")  # a quick test that most texts fail

_ESCAPED_CONTROL_CODE = re.compile(r"_x00[01][0-9A-Fa-f]_")  # as XLSX stores a carriage return
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")  # of a terminal
_ENTITY = re.compile(r"&(?:[a-zA-Z][a-zA-Z0-9]{1,30}|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});")
_HTML_BREAK = re.compile(r"</?(?:br|p|div)(?:\s[^<>]*|/)?>", re.IGNORECASE)
_HTML_STYLE = re.compile(r"</?(?:span|font|em|strong)(?:\s[^<>]*)?>|<a\s[^<>]*>|</a>", re.I)
_HTML_PAIR = re.compile(r"<([biu])>([^<>]*)</\1>", re.IGNORECASE)  # alone, `<b>` may be a breath
_CHARACTERS_SHOWN = 30


def is_error_value(text: str) -> bool:
    """Tell whether a cell holds a spreadsheet's error, such as `#N/A`. `#metoo!` is none."""
    if not _ERROR_VALUE.fullmatch(text):
        return False
    return not text.startswith("#") or text == text.upper()


def remove_leftovers(text: str) -> str:
    """Return a transcript without HTML and escape codes, or refuse one that is not speech."""
    if not _MAY_HAVE_LEFTOVERS.search(text):
        return text
    _require_speech(text.strip())
    text = _ESCAPED_CONTROL_CODE.sub(" ", _COLOUR_CODE.sub("", text))
    text = _HTML_STYLE.sub("", _HTML_BREAK.sub(" ", text))
    text = _HTML_PAIR.sub(r"\2", text)
    for _ in range(2):  # a page that was exported again has `&amp;nbsp;`
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return text


def _require_speech(text: str) -> None:
    """Refuse a spreadsheet's error, formula or date, a document's source, and time stamps."""
    shown = repr(text[:_CHARACTERS_SHOWN])
    if is_error_value(text):
        raise AsrlabError(f"the transcript is a spreadsheet's error or missing value, {shown}")
    if _FORMULA.fullmatch(text) or _DATE_CELL.fullmatch(text):
        raise AsrlabError(f"the transcript is a spreadsheet's formula or date, {shown}")
    if _DOCUMENT_START.match(text):
        raise AsrlabError(f"the transcript is markup or data, and not plain text: {shown}")
    stamp = _TIME_STAMP.search(_TAG.sub("", text))
    if stamp:
        around = stamp.string[max(0, stamp.start() - 12) : stamp.end() + 12]
        raise AsrlabError(f"the transcript has a time stamp, in {around!r}")
