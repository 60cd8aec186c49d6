"""Recipes: named changes to the default params. `based_on` builds one recipe on another."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asrlab.core import registry
from asrlab.core.config import Settings, field_metadata, flatten, merge
from asrlab.core.errors import AsrlabError, blame, did_you_mean
from asrlab.core.files import read_text, write_text
from asrlab.core.yaml import parse_yaml, read_yaml
from asrlab.pipeline.code import INSTALLED
from asrlab.pipeline.locks import lock_project
from asrlab.pipeline.project import PARAMS, require_project
from asrlab.project.params_file import render
from asrlab.stages.params import REGISTRIES, Params, parse_entry, parse_params

FOLDER = INSTALLED / "recipes"

_LIST_OR_SECTION = re.compile(r"\s*(\[[^\]]*\]|\{[^}]*\})\s*")  # in YAML's flow style


def describe_recipes() -> dict[str, str]:
    """Return the first comment of each built-in recipe, by name.

    A file whose name starts with `_` is only a base for others, and is left out.
    """
    descriptions = {}
    for file in sorted(FOLDER.glob("[!_]*.yaml"), key=lambda file: file.stem):
        first_line = read_text(file).split("\n")[0]
        descriptions[file.stem] = first_line.removeprefix("# ")
    return descriptions


def read_recipe(name: str, derived: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the values of a built-in recipe or a YAML file, laid over those of its `based_on`.

    `derived` has the files whose `based_on` led here. A path is relative to the last of them.
    """
    built_in = describe_recipes()
    if name in built_in:
        path = FOLDER / f"{name}.yaml"
    elif derived:
        path = derived[-1].parent / name
    else:
        path = Path(name)
    if not path.is_file():
        raise AsrlabError(
            f"there is no recipe or file '{name}'; {did_you_mean(name, built_in)}"
            "`asrlab recipe` lists them."
        )
    if path.resolve() in derived:
        raise AsrlabError(f"{name}: based_on leads back to this recipe")
    values = read_yaml(path)
    base = values.pop("based_on", None)
    if base:
        values = merge(read_recipe(str(base), (*derived, path.resolve())), values)
    return values


def parse_override(text: str) -> dict[str, Any]:
    """Turn `a.b=1` into `{"a": {"b": 1}}`. The value is YAML, unless the param is a path."""
    key, equals, written = text.partition("=")
    if not equals or not key:
        raise AsrlabError(f"'{text}' is not KEY=VALUE; only the first argument can name a recipe")
    value: Any = written
    if written in ("", "null") or not _is_path(key):
        value = parse_yaml(written, key)
    elif _LIST_OR_SECTION.fullmatch(written) and not os.path.exists(written):
        raise AsrlabError(
            f"{key}: takes one path, and {written} is a list or a section. If that is really its "
            f"name, write ./{written}"
        )
    for part in reversed(key.split(".")):
        value = {part: value}
    return dict(value)


def _is_path(key: str) -> bool:
    """Return whether the dotted `key` is a param that holds one path, not a list of them."""
    *sections, name = key.split(".")
    section: Any = Params()
    if len(sections) >= 2 and sections[0] in REGISTRIES:
        registry_section, entry, *sections = sections
        if entry not in registry.names(REGISTRIES[registry_section]):
            return False
        section = parse_entry(section, registry_section, entry)
    for part in sections:
        section = getattr(section, part, None)
    if not isinstance(section, Settings) or name not in type(section).model_fields:
        return False
    is_list = isinstance(getattr(section, name), list)
    return field_metadata(type(section), name).is_path and not is_list


def split_arguments(arguments: Sequence[str], default_name: str) -> tuple[str, Sequence[str]]:
    """Split `[NAME] [KEY=VALUE]...` into the recipe's name and the overrides."""
    if not arguments or "=" in arguments[0]:
        return default_name, arguments
    return arguments[0], arguments[1:]


def compose(name: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Return the values of the recipe `name`, with each `KEY=VALUE` override laid over them."""
    values = read_recipe(name)
    for override in overrides:
        values = merge(values, parse_override(override))
    return values


def apply_recipe(name: str, overrides: Sequence[str]) -> dict[str, tuple[Any, Any]]:
    """Rewrite `params.yaml`, and return the old and new value of each key that changed."""
    require_project()
    values = compose(name, overrides)
    with blame(f"recipe {name}"):
        text = render(parse_params(values))
    with lock_project():
        old = {}
        with contextlib.suppress(AsrlabError):  # a broken or missing file is what this mends
            old = dict(flatten(read_yaml(PARAMS)))
        write_text(PARAMS, text)
    new = dict(flatten(parse_yaml(text, PARAMS)))
    changes = {}
    for key in new | old:
        if key not in old or key not in new or old[key] != new[key]:
            changes[key] = (old.get(key), new.get(key))
    return changes
