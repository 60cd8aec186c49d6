"""Writing params as the text of `params.yaml`, with each param's comment from the schema."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from asrlab.core.config import Settings
from asrlab.core.errors import AsrlabError
from asrlab.core.yaml import parse_yaml
from asrlab.stages.params import Params, parse_entries

_HEADER = (
    "# Everything that decides a run. `asrlab recipe` rewrites it; docs/params.md explains it."
)
_INDENT = "  "
_COMMENT_COLUMN = 30
_LINE_WIDTH = 100


@dataclass(frozen=True)
class Entry:
    """One key of `params.yaml`: a param, or a section of further entries."""

    name: str
    value: Any
    comment: str

    def children(self) -> list["Entry"]:
        """Return the entries of a section, in the schema's order. A param has none."""
        if isinstance(self.value, Settings):
            fields = type(self.value).model_fields
            return [Entry(name, item, fields[name].description or "") for name, item in self.value]
        if isinstance(self.value, Mapping):
            return [Entry(name, item, "") for name, item in self.value.items()]
        return []


def top_level_entries(params: Params) -> list[Entry]:
    """Check all params, and return them as entries with every default filled in."""
    complete = params.model_copy(update=parse_entries(params))
    return Entry("", complete, "").children()


def render(params: Params) -> str:
    """Check all params, and return the text of a `params.yaml` that has every key."""
    lines = [_HEADER]
    for entry in top_level_entries(params):
        lines.extend(format_entry(entry, indent=""))
    return "\n".join(lines) + "\n"


def format_entry(entry: Entry, indent: str) -> Iterator[str]:
    """Yield the YAML lines of a param or a section, with its comments.

    A section is an indented block, a list of sections has one `- {...}` line for each, and any
    other value is inline.
    """
    is_top_level = indent == ""
    key = f"{indent}{format_inline(entry.name)}:"
    children = entry.children()
    is_list_of_sections = (
        isinstance(entry.value, list) and entry.value and isinstance(entry.value[0], Settings)
    )
    if children and is_top_level:  # its comment is a heading
        yield ""
        if entry.comment:
            yield f"# {entry.comment}"
        yield key
    elif children or is_list_of_sections:
        yield from _with_comment(key, entry.comment, indent)
    else:
        yield from _with_comment(f"{key} {format_inline(entry.value)}", entry.comment, indent)
    for child in children:
        yield from format_entry(child, indent + _INDENT)
    if is_list_of_sections:
        for section in entry.value:
            yield f"{indent}{_INDENT}- {format_inline(section)}"


def _with_comment(line: str, comment: str, indent: str) -> list[str]:
    """Put a comment at the end of a line, or above the line if the two are too long together."""
    if not comment:
        return [line]
    joined = f"{line}  ".ljust(_COMMENT_COLUMN) + f"# {comment}"
    if len(joined) <= _LINE_WIDTH:
        return [joined]
    return [f"{indent}# {comment}", line]


def format_inline(value: Any) -> str:
    """Return a value as YAML in flow style, on one line, and with quotes only where needed."""
    if isinstance(value, Settings | Mapping):
        pairs = [f"{format_inline(k)}: {format_inline(v)}" for k, v in dict(value).items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_inline, value)) + "]"
    if isinstance(value, str) and _needs_no_quotes(value):
        return value
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and "." not in text:
        # YAML 1.1 readers take 1e-08 for a string, but agree that 1.0e-08 is a number.
        return text.replace("e", ".0e")
    return text


def _needs_no_quotes(text: str) -> bool:
    """Return whether YAML reads `text` as that string, unlike `true`, `2024` or `a: b`."""
    if text == "-" or not re.fullmatch(r"[\w./-]+", text):
        return False
    with contextlib.suppress(AsrlabError):
        return bool(parse_yaml(text, "") == text)
    return False
