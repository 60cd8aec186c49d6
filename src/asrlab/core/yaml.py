"""YAML 1.2, as DVC reads it. PyYAML would take `5e-4` for a string and `no` for false."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_text


def parse_yaml(text: str, source: object) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise AsrlabError(f"{source}{line}: not valid YAML ({error.problem})") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise AsrlabError(f"{source}: not valid YAML ({error})") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """A file of `key: value` lines. An empty file has no keys."""
    values = parse_yaml(read_text(path), path)
    if values is None:
        return {}
    if not isinstance(values, dict):
        raise AsrlabError(f"{path}: expected `key: value` lines")
    return values
