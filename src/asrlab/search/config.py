"""The section `decoding` of the params, and the settings that all beam searches share."""

from typing import Literal, Self

from pydantic import model_validator

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError
from asrlab.core.limits import MAX_SEARCH_WEIGHT
from asrlab.data.config import BatchConfig
from asrlab.search.interface.windows import NO_SPEECH_THRESHOLD

UNTUNED_LM_WEIGHT = 0.5  # for a search that the `tune` stage did not see
MAX_CHUNK = 250  # encoder frames

DecodingPrecision = Literal["auto", "fp32", "bf16", "fp16"]


class BeamConfig(Settings):
    """The settings of every search that takes a language model and hotwords."""

    size: int = option(16, "beam size: hypotheses kept at each step", ge=1, le=4096)
    margin: float = option(
        15.0, "skip tokens this far below the likeliest one, in nats", gt=0, unlimited=True
    )
    lm_weight: float | None = option(
        None, "weight of the LM's score; null: tuned on dev", ge=0, le=MAX_SEARCH_WEIGHT
    )
    word_bonus: float | None = option(
        None,
        "score added for each word; null: tuned on dev",
        ge=-MAX_SEARCH_WEIGHT,
        le=MAX_SEARCH_WEIGHT,
    )
    known_words: bool = option(False, "allow only the language model's words, and hotwords")
    hotword_bonus: float = option(
        1.5, "score added per character of a matched hotword", ge=0, le=MAX_SEARCH_WEIGHT
    )


def refuse_lm_settings(config: BeamConfig) -> None:
    """Refuse the settings for an n-gram, in the beam search of a multitask decoder."""
    for key in ("lm_weight", "word_bonus", "known_words"):
        if getattr(config, key):
            raise AsrlabError(
                f"searches.beam.{key}: this model's decoder is its own language model, and its "
                "search takes no other. Leave the setting out; hotwords can favour names."
            )


class CtcBeamConfig(BeamConfig):
    """The settings of a beam search that may read a CTC head."""

    blank_penalty: float | None = option(
        None,
        "CTC: taken off the blank's score; null: tuned with a null weight or bonus",
        ge=-MAX_SEARCH_WEIGHT,
        le=MAX_SEARCH_WEIGHT,
    )


class GreedyConfig(Settings):
    """The settings of a greedy search that may read a CTC head."""

    blank_penalty: float | None = option(
        0.0,
        "CTC: taken off the blank's score; null: tuned on dev",
        ge=-MAX_SEARCH_WEIGHT,
        le=MAX_SEARCH_WEIGHT,
    )


class WindowConfig(Settings):
    """The settings of a search that may run on a multitask decoder, such as Whisper's."""

    time_tokens: Literal["long", "always", "never"] = option(
        "long", "Whisper: long (in recordings over 30 s), always, never"
    )
    no_speech_threshold: float | None = option(
        NO_SPEECH_THRESHOLD, "Whisper: drop a doubtful text above this; null: never", ge=0, le=1
    )
    loop_guard: bool = option(True, "Whisper: cut a text that repeats itself without end")


class DecodingConfig(BatchConfig):
    """How the `tune` and `decode` stages run the model."""

    size: float = option(120, "size of a decoding batch, counted in `unit`", gt=0)
    stream: bool = option(False, "tune and score the model as it streams")
    chunk: int | None = option(
        None, "encoder frames per streamed chunk; null: the model's default", ge=1, le=MAX_CHUNK
    )
    piece_seconds: float | None = option(
        None, "long audio is cut into pieces this long; null: as in training", ge=1, le=150
    )
    vad: bool | None = option(None, "voice detector; null: on, unless it misses dev's speech")
    precision: DecodingPrecision = option(
        "fp32", "of the encoder on a GPU: fp32, bf16, fp16; auto: bf16 if the GPU has it"
    )
    tune_clips: int = option(500, "most dev clips that the `tune` stage decodes", ge=1)

    @model_validator(mode="after")
    def _check_chunk(self) -> Self:
        if self.chunk and not self.stream:
            raise ValueError("chunk is that of a stream, so stream must be true")
        return self
