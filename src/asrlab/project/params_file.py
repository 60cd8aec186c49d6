"""Writing `params.yaml`: whole, with the schema's comments, or just a few keys in place."""

import contextlib
import io
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ruamel.yaml import YAML

from asrlab.core.config import Settings
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_text, write_text
from asrlab.core.yaml import parse_yaml
from asrlab.pipeline.project import PARAMS
from asrlab.stages.params import Params, parse_entries

_HEADER = (
    "# Everything that decides a run. `asrlab recipe` rewrites it; docs/params.md explains it."
)
_COMMENT_COLUMN = 30


def render(params: Params) -> str:
    """Every key, after checking them all. A section's comments are given where it first occurs."""
    lines = _section(params, "", parse_entries(params), set())
    return "\n".join([_HEADER, *lines]) + "\n"


def _section(
    settings: Settings, indent: str, entries: Mapping[str, Any], explained: set[type]
) -> Iterator[str]:
    first_time = type(settings) not in explained
    explained.add(type(settings))
    for name, field in type(settings).model_fields.items():
        value = entries.get(name, getattr(settings, name))
        comment = (field.description or "") if first_time else ""
        if isinstance(value, Settings | dict) and not indent:
            yield ""
        yield from _entry(name, value, comment, indent, explained)


def _entry(name: str, value: Any, comment: str, indent: str, explained: set[type]) -> Iterator[str]:
    inner = indent + "  "
    if isinstance(value, Settings) and type(value).model_fields:
        yield _commented(f"{indent}{name}:", comment)
        yield from _section(value, inner, {}, explained)
    elif isinstance(value, dict) and value:
        yield _commented(f"{indent}{name}:", comment)
        for key, entry in value.items():
            yield from _entry(key, entry, "", inner, explained)
    elif isinstance(value, list) and value and isinstance(value[0], Settings):
        yield _commented(f"{indent}{name}:", comment)
        yield from (f"{inner}- {_inline(row)}" for row in value)
    else:
        yield _commented(f"{indent}{name}: {_inline(value)}", comment)


def _commented(line: str, comment: str) -> str:
    return f"{line:<{_COMMENT_COLUMN - 2}}  # {comment}" if comment else line


def _inline(value: Any) -> str:
    if isinstance(value, Settings):
        return "{" + ", ".join(f"{name}: {_inline(item)}" for name, item in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, str) and re.fullmatch(r"[\w./-]+", value) and value != "-":
        with contextlib.suppress(AsrlabError):
            if parse_yaml(value, "") == value:
                return value
    text = json.dumps(value, ensure_ascii=False)
    # YAML 1.1 readers take 1e-08 for a string, but agree that 1.0e-08 is a number.
    return text.replace("e", ".0e") if isinstance(value, float) and "." not in text else text


def set_top_level(changes: Mapping[str, Any]) -> None:
    """Change some keys and keep the user's layout and comments."""
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 1000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    document = yaml.load(read_text(PARAMS))
    document.update(changes)
    text = io.StringIO()
    yaml.dump(document, text)
    write_text(PARAMS, text.getvalue())
