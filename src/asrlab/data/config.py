"""Settings for batching and filtering training clips, kept free of torch."""

from typing import Literal, Self

from pydantic import model_validator

from asrlab.core.config import Settings, option

Sampler = Literal["buckets", "instance_shuffle", "batch_shuffle", "batch_shuffle_clipped"]


class BatchConfig(Settings):
    """The limit on the size of a batch."""

    size: float = option(30, "largest batch, in `unit`, summed over all processes", gt=0)
    unit: Literal["seconds", "utterances"] = option(
        "seconds", "unit of the batch size: seconds (padding included), utterances"
    )

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.unit == "utterances" and self.size % 1:
            raise ValueError(f"a size in utterances must be a whole number, not {self.size}")
        return self


class SamplerConfig(BatchConfig):
    """The section `batching`: the size of training batches, and how clips are drawn into them."""

    sampler: Sampler = option(
        "buckets", "batch order: buckets, instance_shuffle, batch_shuffle, batch_shuffle_clipped"
    )
    sortagrad: bool = option(False, "the first epoch goes from the shortest clip to the longest")
    drop_last: bool = option(False, "leave out the clips that do not fill a batch")
    stream: Literal["auto"] | bool = option(
        "auto", "read the training set through a shuffle buffer; auto: if it is in shards"
    )
    buffer_clips: int = option(
        2000, "clips in that buffer, which holds at least 50 batches", ge=1, le=1_000_000
    )


class FilterConfig(Settings):
    """The section `filters`: limits outside which a training clip is left out."""

    min_seconds: float = option(0.0, "shortest training clip, in seconds", ge=0)
    max_seconds: float | None = option(
        30.0, "longest training clip, in seconds", gt=0, unlimited=True
    )
    min_tokens: int = option(0, "fewest tokens in a training transcript", ge=0)
    max_tokens: int | None = option(None, "most tokens in a training transcript", ge=1)
    min_tokens_per_second: float = option(0.0, "slowest speech in a training clip", ge=0)
    max_tokens_per_second: float | None = option(
        None, "fastest speech in a training clip", gt=0, unlimited=True
    )

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for measure in ("seconds", "tokens", "tokens_per_second"):
            low, high = self._limits(measure)
            if high is not None and low > high:
                raise ValueError(f"min_{measure} ({low}) is above max_{measure} ({high})")
        return self

    def _limits(self, measure: str) -> tuple[float, float | None]:
        return getattr(self, f"min_{measure}"), getattr(self, f"max_{measure}")

    def reason(self, seconds: float, tokens: int) -> str | None:
        """Name the limit that a clip of this duration and text length breaks, if any."""
        measures = {"seconds": seconds, "tokens": tokens, "tokens_per_second": tokens / seconds}
        for measure, value in measures.items():
            low, high = self._limits(measure)
            if value < low:
                return f"below filters.min_{measure}"
            if high is not None and value > high:
                return f"above filters.max_{measure}"
        return None
