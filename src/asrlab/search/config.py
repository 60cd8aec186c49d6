"""Settings that searches share, kept free of torch."""

from typing import Self

from pydantic import model_validator

from asrlab.core.config import Settings, option
from asrlab.data.config import BatchConfig

UNTUNED_WEIGHT = 0.5
MAX_CHUNK = 250  # frames


class BeamConfig(Settings):
    size: int = option(16, "texts kept", ge=1, le=4096)
    margin: float = option(15.0, "skip tokens this far below the likeliest, in nats", gt=0)
    lm_weight: float | None = option(None, "null: tuned on dev", ge=0)
    word_bonus: float | None = option(None, "null: tuned on dev")
    known_words: bool = option(False, "give only words of the language model, and hotwords")
    hotword_bonus: float = option(1.5, "per character of a matched hotword", ge=0)


class DecodingConfig(BatchConfig):
    size: float = option(120, "of a batch", gt=0)
    stream: bool = option(False, "score the model as it streams")
    chunk: int | None = option(
        None, "of that stream, in frames; null: the model's own", ge=1, le=MAX_CHUNK
    )
    piece_seconds: float | None = option(
        None, "long audio is cut into these; null: as in training", ge=1, le=150
    )
    tune_clips: int = option(500, "most dev clips that `tune` uses", ge=1)

    @model_validator(mode="after")
    def _check_chunk(self) -> Self:
        if self.chunk and not self.stream:
            raise ValueError("chunk is that of a stream, so stream must be true")
        return self
