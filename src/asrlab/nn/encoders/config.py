"""The `encoder` section of a family's params, whose `kind` decides what other keys it has.

This module imports no torch.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, SerializeAsAny, field_validator

from asrlab.core import registry
from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError, suggest
from asrlab.nn.config import BlockConfig

DEFAULT_KIND = "conformer"  # also the kind of stored settings that name none
_HEAD_ATTENTION_HEADS = 4
_HEAD_FEED_FORWARD_FACTOR = 3


class EncoderConfig(Settings):
    """The settings that every kind of encoder has. The `Config` of each kind adds its own.

    All kinds read one flat section. A key that only other kinds have is ignored, so changing
    `kind` alone is valid. A key that two kinds share must have the same type and meaning in both.
    """

    streams: ClassVar[bool] = False  # whether this kind's network implements `stream`

    kind: str = option(DEFAULT_KIND, "the encoder's architecture; keys of other kinds are ignored")
    width: int = option(96, "channels of each encoder frame", ge=2)
    causal: bool = option(False, "convolutions see no later frame, as streaming needs")
    dropout: float = option(
        0.1, "dropout probability in the encoder and heads", ge=0, lt=1, may_change_on_resume=True
    )
    middle_weight: float = option(
        0.3, "share of intermediate CTC in the CTC loss", ge=0, lt=1, may_change_on_resume=True
    )

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str) -> str:
        kinds = registry.names("nn.encoders")
        if kind not in kinds:
            raise ValueError(f"{kind!r} is not valid; {suggest(kind, kinds)}")
        return kind

    @classmethod
    def schema_for(cls, values: object) -> type[Settings]:
        """Return the `Config` of the kind that `values` name, or this class if there is none."""
        if not isinstance(values, Mapping):
            return cls
        kind = values.get("kind", DEFAULT_KIND)
        if kind not in registry.names("nn.encoders"):
            return cls
        schema: type[Settings] = registry.load("nn.encoders", kind).Config
        return schema

    def is_causal(self) -> bool:
        """Return whether limiting attention is enough to keep a frame from seeing later chunks."""
        return self.causal

    def require_streaming(self) -> None:
        """Raise, with the reason, if this kind of encoder cannot be run chunk by chunk."""
        if not self.streams:
            raise AsrlabError(f"its {self.kind} encoder has no streaming form")

    def block_config(self) -> BlockConfig:
        """Return the shape of the Conformer or decoder blocks that a head puts on this encoder."""
        return BlockConfig(
            width=self.width,
            heads=math.gcd(self.width, _HEAD_ATTENTION_HEADS),
            feed_forward=_HEAD_FEED_FORWARD_FACTOR * self.width,
            conv_norm="layer",
            causal=self.is_causal(),
            dropout=self.dropout,
        )


def _parse_section(values: Any) -> Any:
    """Validate a section with the `Config` of its kind, leaving out the keys of other kinds."""
    if not isinstance(values, Mapping):
        return values  # parsed already, or invalid in a way that pydantic reports
    schema = EncoderConfig.schema_for(values)
    ignored = values.keys() - schema.model_fields.keys()
    if ignored:
        ignored &= _keys_of_all_kinds()  # a key that no kind has stays, and is reported
    return schema.model_validate({key: values[key] for key in values if key not in ignored})


def _keys_of_all_kinds() -> set[str]:
    """Return each key that at least one kind of encoder has."""
    keys: set[str] = set()
    for kind in registry.names("nn.encoders"):
        keys.update(registry.load("nn.encoders", kind).Config.model_fields)
    return keys


# The type of a family's `encoder` field: `encoder: EncoderSection = default_encoder(...)`.
EncoderSection = Annotated[SerializeAsAny[EncoderConfig], BeforeValidator(_parse_section)]


def default_encoder(**changes: object) -> EncoderConfig:
    """Return a family's default `encoder` section: the default kind's settings, with `changes`.

    When the params choose another kind, that kind inherits the values of the keys that it shares.
    """
    config: EncoderConfig = registry.load("nn.encoders", DEFAULT_KIND).Config(**changes)
    return config
