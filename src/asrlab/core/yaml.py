"""Reading and editing YAML 1.2, as DVC reads it.

PyYAML reads YAML 1.1, and so would take `5e-4` for a string and `no` for false.
"""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_text

_NEVER_WRAP = 100_000  # a line width
_TAB_INDENT = re.compile(r" *\t\s*[^\s#]")
_NO_BREAK_SPACE = re.compile(r"( *|[^#:]*:)\xa0")  # in the indentation, or after the key


def parse_yaml(text: str, source: object) -> Any:
    """Return the value that `text` holds. `source` names the text in an error message."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        place = str(source)
        if error.problem_mark:
            place += f", line {error.problem_mark.line + 1}"
        message = f"{place}: not valid YAML ({error.problem})"
        if error.problem_mark:
            message += _white_space_advice(text, error.problem_mark.line + 1)
        raise AsrlabError(message) from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise AsrlabError(f"{source}: not valid YAML ({error})") from None


def _white_space_advice(text: str, error_line: int) -> str:
    """Return advice if white space that looks like a plain space may have caused a parser's error.

    The parser may notice only some lines later, so every line up to `error_line` is searched.
    """
    for number, line in enumerate(text.split("\n")[:error_line], 1):
        if _TAB_INDENT.match(line):
            return f". Line {number} is indented with a tab; use spaces"
        if _NO_BREAK_SPACE.match(line):
            return f". Line {number} has a no-break space; type a plain space there"
    return ""


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a file of `key: value` lines. An empty file has no keys."""
    values = parse_yaml(read_text(path), path)
    if values is None:
        return {}
    if not isinstance(values, dict):
        raise AsrlabError(f"{path}: expected `key: value` lines")
    return values


def edit_yaml(text: str, edit: Callable[[Any], object]) -> str:
    """Return valid YAML `text` after `edit` has changed its document, a dict, in place.

    Comments, quotes and the order of keys are kept. Indentation becomes two spaces.
    """
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = _NEVER_WRAP
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    document = yaml.load(text)
    edit(document)
    edited = io.StringIO()
    yaml.dump(document, edited)
    return edited.getvalue()
