"""Bringing a user's `params.yaml` up to date, keeping its values and comments.

A file of an older `format_version` first goes through `STEPS`. Then each key that it lacks is
inserted with its default and its comment. The insertions are made in the text, at positions that
the YAML parser reports, so every line of the user's stays as it was written.
"""

import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode

from asrlab.core.errors import AsrlabError, blame, check_version
from asrlab.core.files import read_text
from asrlab.core.yaml import edit_yaml, parse_yaml, read_yaml
from asrlab.project.params_file import Entry, format_entry, format_inline, top_level_entries
from asrlab.stages.params import FORMAT_VERSION, parse_params

# `STEPS[n]` turns a document of format version n into one of version n + 1, in place. The document
# is ruamel's round-trip dict, which carries the comments. A release needs a step, and a higher
# `FORMAT_VERSION`, when it renames or removes a key, or when a new key's default changes a result.
STEPS: dict[int, Callable[[Any], None]] = {}

_FIRST_VERSION = 1  # assumed for a file that does not say


@dataclass(frozen=True)
class _Insertion:
    """Text to put at `position`, a character index. `depth` counts the sections around it."""

    position: int
    depth: int
    text: str


def migrate_params(path: Path) -> bytes | None:
    """Return the migrated content of a params file, or None if it is up to date.

    Nothing is written. A file with a mistake raises `AsrlabError`, as it would in a run.
    """
    version = read_yaml(path).get("format_version", _FIRST_VERSION)
    check_version(version, FORMAT_VERSION, path)
    original = read_text(path)
    text = original
    with blame(path):
        if version < FORMAT_VERSION:
            text = edit_yaml(text, lambda document: _apply_steps(document, version))
        text = _add_missing_keys(text)
    if text == original:
        return None
    return _encode_like(path.read_bytes(), text)


def _apply_steps(document: Any, old_version: int) -> None:
    for version in range(old_version, FORMAT_VERSION):
        STEPS[version](document)
    document["format_version"] = FORMAT_VERSION


def _encode_like(original: bytes, text: str) -> bytes:
    """Encode `text` as UTF-8, with Windows line endings and a BOM if `original` has them."""
    if b"\r\n" in original:
        text = text.replace("\n", "\r\n")
    if original.startswith(codecs.BOM_UTF8):
        return text.encode("utf-8-sig")
    return text.encode()


def _add_missing_keys(text: str) -> str:
    """Return the text of a params file with every key that it lacks, and no value changed."""
    values = parse_yaml(text, "its text") or {}
    entries = top_level_entries(parse_params(values))
    extended = text
    if text and not text.endswith("\n"):
        extended += "\n"
    root = YAML(typ="safe", pure=True).compose(extended)
    if isinstance(root, MappingNode):
        insertions = list(_plan_section(extended, root, values, entries, 0, set()))
    else:  # the file has only comments
        insertions = [_Insertion(len(extended), 0, _block_text(entries, indent=""))]
    if not insertions:
        return text
    extended = _insert(extended, insertions)
    if not _holds_entries(extended, entries):
        raise AsrlabError(
            "the missing keys cannot be added to this layout without changing a value, as when "
            "sections with different defaults share a YAML anchor. Write such sections out in "
            "full, as `key: value` lines, and run this again."
        )
    return extended


def _plan_section(
    text: str,
    node: MappingNode,
    values: Mapping[str, Any],
    entries: Sequence[Entry],
    depth: int,
    visited: set[int],
) -> Iterator[_Insertion]:
    """Yield the insertions that give one section, and the sections in it, all their keys.

    `node` is the section in the syntax tree of `text`, `values` is what it holds, and `entries` is
    what it should hold. `visited` has the ids of nodes that are done, since an alias repeats one.
    """
    if id(node) in visited:
        return
    visited.add(id(node))
    written = {key.value: (key, value) for key, value in node.value}
    missing: list[Entry] = []  # a run of missing entries, to go before the next written key
    for entry in entries:
        if entry.name not in values:
            missing.append(entry)
        elif entry.name in written:  # otherwise a merge key, `<<`, supplies it
            key_node, value_node = written[entry.name]
            if missing:
                yield _plan_insertion(text, node, key_node.start_mark.index, missing, depth)
                missing = []
            if isinstance(value_node, MappingNode):
                yield from _plan_section(
                    text, value_node, values[entry.name], entry.children(), depth + 1, visited
                )
    if missing:
        yield _plan_insertion(text, node, node.end_mark.index, missing, depth)


def _plan_insertion(
    text: str, node: MappingNode, before: int, entries: Sequence[Entry], depth: int
) -> _Insertion:
    """Place `entries` in the section `node`, above the line with the character index `before`.

    In a section in flow style, `{a: 1}`, they go after the opening brace, and without comments.
    """
    if node.flow_style:
        pairs = ", ".join(f"{entry.name}: {format_inline(entry.value)}" for entry in entries)
        if node.value:
            pairs += ", "
        return _Insertion(text.index("{", node.start_mark.index) + 1, depth, pairs)
    first_key = node.value[0][0]
    indent = " " * first_key.start_mark.column
    return _Insertion(_start_of_paragraph(text, before), depth, _block_text(entries, indent))


def _block_text(entries: Sequence[Entry], indent: str) -> str:
    return "".join(f"{line}\n" for entry in entries for line in format_entry(entry, indent))


def _start_of_paragraph(text: str, index: int) -> int:
    """Return where the line with `index` starts, counting the comments and blanks just above it.

    Such comments describe that line, so nothing may come between. The file's header stays on top.
    """
    line_start = text.rfind("\n", 0, index) + 1
    position = line_start
    for line in reversed(text[:line_start].splitlines(keepends=True)):
        if line.strip() and not line.lstrip().startswith("#"):
            return position
        position -= len(line)
    return line_start


def _insert(text: str, insertions: Sequence[_Insertion]) -> str:
    """Apply insertions. At one position the deeper goes first, since it ends the section above."""
    pieces = []
    copied = 0
    for insertion in sorted(insertions, key=lambda item: (item.position, -item.depth)):
        pieces.append(text[copied : insertion.position])
        pieces.append(insertion.text)
        copied = insertion.position
    pieces.append(text[copied:])
    return "".join(pieces)


def _holds_entries(text: str, entries: Sequence[Entry]) -> bool:
    """Return whether `text` is a valid params file that means exactly `entries`."""
    try:
        return top_level_entries(parse_params(parse_yaml(text, "its text"))) == entries
    except AsrlabError:
        return False
