"""Typed, frozen settings, and messages that name the key at fault."""

import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from asrlab.core.errors import AsrlabError, nearest, suggest
from asrlab.core.limits import MAX_NUMBER

_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")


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

    @classmethod
    def schema_for(cls, values: object) -> type["Settings"]:
        """Return the class that validates `values`. A section with a `kind` overrides this."""
        return cls

    @field_validator("*")
    @classmethod
    def _refuse_huge_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        """Hold every param to `MAX_NUMBER`, so that a new one cannot go without a limit."""
        for number in value if isinstance(value, list) else [value]:
            is_huge = isinstance(number, int | float) and abs(number) > MAX_NUMBER
            if is_huge and not field_metadata(cls, str(info.field_name)).unlimited:
                raise ValueError(
                    f"{number!r} is not valid; it should be within {MAX_NUMBER:,} of 0"
                )
        return value


S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class FieldMetadata:
    """What the pipeline must know about a param, apart from its type. `option` attaches it."""

    # "file": it names a file, or a list of files, in the project or the corpus.
    # "bundle": it names a bundle or a checkpoint. Stages that read the param depend on the content.
    # "model": likewise, or it is a Hugging Face id, and stages depend on that name.
    tracked: Literal["file", "bundle", "model"] | None = None
    # The value is a location, so `asrlab recipe KEY=VALUE` never reads it as YAML.
    is_path: bool = False
    # A model or feature setting that only steers training, so a checkpoint fits any value of it.
    may_change_on_resume: bool = False
    # A seed, or a threshold that a huge value turns off, so it may be above `MAX_NUMBER`.
    unlimited: bool = False


def option(
    default: Any,
    comment: str = "",
    *,
    tracked: Literal["file", "bundle", "model"] | None = None,
    is_path: bool = False,
    may_change_on_resume: bool = False,
    unlimited: bool = False,
    **limits: Any,
) -> Any:
    """Declare a param: its default, its comment in `params.yaml` and its `FieldMetadata`.

    `limits` are pydantic's, such as `ge`. A tracked param is always a path.
    """
    field = Field(default, description=comment, **limits)
    is_path = is_path or bool(tracked)
    field.metadata.append(FieldMetadata(tracked, is_path, may_change_on_resume, unlimited))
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
    merged = merge(schema().model_dump(), values)
    try:
        return schema.model_validate(merged)
    except ValidationError as error:
        messages = [_explain(schema, merged, key, problem) for problem in error.errors()]
        raise AsrlabError("\n".join(dict.fromkeys(messages))) from None


def merge(base: Any, changes: Any) -> Any:
    """Return `base` with `changes` laid over it. Sections are merged, and lists are replaced."""
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    merged = dict(base)
    for name, value in changes.items():
        merged[name] = merge(base.get(name), value)
    return merged


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of every leaf of nested sections."""
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def unknown_key(prefix: str, name: str, valid_names: Sequence[str]) -> str:
    """Return the message for a key `name` that its section lacks. `prefix` is "SECTION." or ""."""
    message = f"{prefix}{name}: unknown key"
    if not valid_names:
        return f"{message}; this section has no settings"
    similar_name = nearest(name, valid_names)
    if similar_name is None:
        return f"{message}. Valid keys: {', '.join(valid_names)}"
    return f"{message}; did you mean '{prefix}{similar_name}'?"


def _explain(schema: type[Settings], values: object, key: str, problem: ErrorDetails) -> str:
    """Word one problem that pydantic found in `values`, the section under the dotted `key`."""
    location = [str(part) for part in problem["loc"]]
    value = problem["input"]
    # For a union such as `"auto" | PositiveInt`, pydantic appends the alternative that it tried.
    is_word_or_number = bool(location) and location[-1].startswith(("literal[", "constrained-"))
    if is_word_or_number:
        location.pop()
    full_key = ".".join(filter(None, [key, *location]))
    fields = _section_schema(schema, values, location[:-1]).model_fields

    if is_word_or_number:
        literal = typing.get_args(fields[location[-1]].annotation)[0]
        words = ", ".join(typing.get_args(literal))
        return f"{full_key}: {value!r} is not valid; use {words} or a whole number from 1"
    if problem["type"] == "extra_forbidden":
        return unknown_key(full_key.removesuffix(location[-1]), location[-1], list(fields))
    if problem["type"] == "literal_error" and location[-1] in fields:
        choices = [str(choice) for choice in typing.get_args(fields[location[-1]].annotation)]
        return f"{full_key}: {value!r} is not valid; {suggest(value, choices)}"
    if problem["type"] == "value_error":  # raised by one of our validators
        return ": ".join(filter(None, [full_key, str(problem["ctx"]["error"])]))
    if problem["type"] in ("model_type", "dict_type"):
        return f"{full_key}: {value!r} is not valid; it should be a section of `key: value` lines"
    requirement = problem["msg"].replace("Input", "it", 1)
    if value is None:
        return f"{full_key}: has no value; {requirement}"
    if problem["type"] in ("int_type", "float_type") and _is_number_as_text(value):
        return f"{full_key}: {value!r} is text; write the number without quotes"
    return f"{full_key}: {value!r} is not valid; {requirement}"


def _is_number_as_text(value: object) -> bool:
    return isinstance(value, str) and _NUMBER.fullmatch(value) is not None


def _section_schema(schema: type[Settings], values: Any, path: Sequence[str]) -> type[Settings]:
    """Return the class of the section that the keys in `path` lead to, from `schema`'s `values`."""
    for name in path:
        if name not in schema.model_fields:  # an index into a list of sections
            continue
        values = values.get(name) if isinstance(values, Mapping) else None
        annotation = schema.model_fields[name].annotation
        for inner in (annotation, *typing.get_args(annotation)):  # a section, or a list of them
            if isinstance(inner, type) and issubclass(inner, Settings):
                schema = inner.schema_for(values)
    return schema
