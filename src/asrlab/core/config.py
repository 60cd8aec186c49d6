"""Typed, frozen settings, and messages that name the key at fault."""

import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from asrlab.core.errors import AsrlabError, nearest, suggest


class Settings(BaseModel):
    """Base of every section of `params.yaml`: no unknown keys and no silent conversions."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        defer_build=True,
        protected_namespaces=(),
    )


S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class FieldMetadata:
    """What the pipeline must know about a param, apart from its type. `option` attaches it."""

    # "file": it names a file, or a list of files, in the project or the corpus.
    # "bundle": it names a bundle or a checkpoint. Stages that read the param depend on the content.
    tracked: Literal["file", "bundle"] | None = None
    # Its value is a location, which is never read as YAML and never stored in a result.
    is_path: bool = False
    # A model or feature setting that only steers training, so a checkpoint fits any value of it.
    may_change_on_resume: bool = False


def option(
    default: Any,
    comment: str = "",
    *,
    tracked: Literal["file", "bundle"] | None = None,
    is_path: bool = False,
    may_change_on_resume: bool = False,
    **limits: Any,
) -> Any:
    """Declare a param: its default, its comment in `params.yaml` and its `FieldMetadata`.

    `limits` are pydantic's, such as `ge`. A tracked param is always a path.
    """
    field = Field(default, description=comment, **limits)
    field.metadata.append(FieldMetadata(tracked, is_path or bool(tracked), may_change_on_resume))
    return field


def field_metadata(schema: type[Settings], name: str) -> FieldMetadata:
    """Return what `option` declared about the field `name` of a section."""
    for entry in schema.model_fields[name].metadata:
        if isinstance(entry, FieldMetadata):
            return entry
    return FieldMetadata()


def walk_fields(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any, FieldMetadata]]:
    """Yield the dotted key, the value and the metadata of each param in a section, at any depth."""
    for name, value in settings:
        if isinstance(value, Settings):
            yield from walk_fields(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value, field_metadata(type(settings), name)


def parse(schema: type[S], values: object, key: str = "") -> S:
    """Validate `values`, found under the dotted `key`. Keys left out keep their defaults."""
    try:
        return schema.model_validate(merge(schema().model_dump(), values))
    except ValidationError as error:
        problems = dict.fromkeys(_explain(schema, key, problem) for problem in error.errors())
        raise AsrlabError("\n".join(problems)) from None


def merge(base: Any, changes: Any) -> Any:
    """`base` with `changes` laid over it, section by section."""
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**base, **{name: merge(base.get(name), value) for name, value in changes.items()}}


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every leaf of nested sections, under its dotted key."""
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _explain(schema: type[Settings], key: str, problem: ErrorDetails) -> str:
    location = [str(part) for part in problem["loc"]]
    if location[-1:] and location[-1].startswith(("literal[", "constrained-")):
        name = ".".join(filter(None, [key, *location[:-1]]))  # it takes a word or a number
        words = _words_of(schema, location[:-1])
        return f"{name}: {problem['input']!r} is not valid; use {words} or a whole number from 1"
    full = ".".join(filter(None, [key, *location]))
    owner = schema
    for name in location[:-1]:
        inner = owner.model_fields[name].annotation if name in owner.model_fields else None
        for kind in (inner, *typing.get_args(inner)):  # a section, or a list of sections
            if isinstance(kind, type) and issubclass(kind, Settings):
                owner = kind
    value = problem["input"]
    if problem["type"] == "extra_forbidden":
        if not owner.model_fields:
            return f"{full}: unknown key; this section has no settings"
        valid = full.removesuffix(location[-1]) + nearest(location[-1], owner.model_fields)
        return f"{full}: unknown key; did you mean '{valid}'?"
    if problem["type"] == "literal_error" and location[-1] in owner.model_fields:
        choices = typing.get_args(owner.model_fields[location[-1]].annotation)
        return f"{full}: {value!r} is not valid; {suggest(value, [str(c) for c in choices])}"
    if problem["type"] == "value_error":
        return ": ".join(filter(None, [full, str(problem["ctx"]["error"])]))
    if problem["type"] in ("model_type", "dict_type"):
        return f"{full}: {value!r} is not valid; it should be a section of `key: value` lines"
    return f"{full}: {value!r} is not valid; {problem['msg'].replace('Input', 'it', 1)}"


def _words_of(schema: Any, location: list[str]) -> str:
    for name in location:
        schema = schema.model_fields[name].annotation
    return ", ".join(typing.get_args(typing.get_args(schema)[0]))
