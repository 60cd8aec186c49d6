"""Checking the fields that a client sends against a schema."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from asrlab.server.errors import invalid


class Fields(BaseModel):
    """The base of each schema. Other servers' clients send more fields, which are ignored."""

    model_config = ConfigDict(extra="ignore", allow_inf_nan=False)


Schema = TypeVar("Schema", bound=Fields)


def parse_fields(schema: type[Schema], given: dict[str, object] | str | bytes) -> Schema:
    """Return values or JSON as a `schema`, or refuse the first field that does not fit it."""
    try:
        if isinstance(given, dict):
            return schema.model_validate(given)
        return schema.model_validate_json(given)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(part for part in first["loc"] if isinstance(part, str))
        raise invalid(name or None, f"{name or 'message'}: {first['msg']}") from None
