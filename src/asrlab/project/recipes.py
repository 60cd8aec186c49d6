"""Recipes: named changes to the default params. `based_on` builds one on another."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asrlab.core.config import flatten, merge
from asrlab.core.errors import AsrlabError, blame, nearest
from asrlab.core.files import read_text, write_text
from asrlab.core.yaml import parse_yaml, read_yaml
from asrlab.pipeline.code import INSTALLED
from asrlab.pipeline.locks import lock_project
from asrlab.pipeline.project import PARAMS, require_project
from asrlab.project.params_file import render
from asrlab.stages.params import parse_params

FOLDER = INSTALLED / "recipes"

_PATH_KEYS = ("_dir", "_file", "_from", ".source", ".revision")


def describe_recipes() -> dict[str, str]:
    """Each built-in recipe with its first line. Files that start with `_` are only built on."""
    files = sorted(FOLDER.glob("[!_]*.yaml"), key=lambda file: file.stem)
    return {file.stem: read_text(file).split("\n")[0].removeprefix("# ") for file in files}


def read_recipe(name: str, seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A built-in recipe, or else a file, which in `based_on` is relative to the one naming it."""
    known = describe_recipes()
    path = (
        FOLDER / f"{name}.yaml" if name in known else (seen[-1].parent if seen else Path()) / name
    )
    if not path.is_file():
        raise AsrlabError(
            f"there is no recipe or file '{name}'; did you mean '{nearest(name, known)}'? "
            "`asrlab recipe` lists them."
        )
    if path.resolve() in seen:
        raise AsrlabError(f"{name}: based_on leads back to this recipe")
    values = read_yaml(path)
    if base := values.pop("based_on", None):
        values = merge(read_recipe(str(base), (*seen, path.resolve())), values)
    return values


def parse_override(text: str) -> dict[str, Any]:
    """`a.b=1` as `{"a": {"b": 1}}`. The value is YAML, except that a path is taken as it is."""
    key, equals, written = text.partition("=")
    if not equals or not key:
        raise AsrlabError(f"'{text}' is not KEY=VALUE; only the first argument can name a recipe")
    is_path = key.endswith(_PATH_KEYS) and written not in ("", "null")
    value: Any = written if is_path else parse_yaml(written, key)
    for part in reversed(key.split(".")):
        value = {part: value}
    return dict(value)


def split_arguments(arguments: Sequence[str], usual: str) -> tuple[str, Sequence[str]]:
    """`[NAME] [KEY=VALUE]...` as the recipe and the overrides."""
    return (
        (usual, arguments)
        if not arguments or "=" in arguments[0]
        else (arguments[0], arguments[1:])
    )


def compose(name: str, overrides: Sequence[str]) -> dict[str, Any]:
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
    return {k: (old.get(k), new.get(k)) for k in new | old if old.get(k, ...) != new.get(k, ...)}
