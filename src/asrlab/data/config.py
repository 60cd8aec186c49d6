"""Settings for batching and filtering training clips, kept free of torch."""

from typing import Literal, Self

from pydantic import model_validator

from asrlab.core.config import Settings, option


class BatchConfig(Settings):
    size: float = option(30, gt=0)
    unit: Literal["seconds", "utterances"] = option("seconds", "seconds (padded), utterances")

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.unit == "utterances" and self.size % 1:
            raise ValueError(f"a size in utterances must be a whole number, not {self.size}")
        return self


class SamplerConfig(BatchConfig):
    sampler: Literal["buckets", "instance_shuffle", "batch_shuffle", "batch_shuffle_clipped"] = (
        option("buckets", "buckets, instance_shuffle, batch_shuffle, batch_shuffle_clipped")
    )
    sortagrad: bool = option(False, "the first epoch goes from shortest to longest")
    drop_last: bool = option(False, "leave out the clips that do not fill a batch")


class FilterConfig(Settings):
    min_seconds: float = option(0.0, ge=0)
    max_seconds: float | None = option(30.0, gt=0)
    min_tokens: int = option(0, ge=0)
    max_tokens: int | None = option(None, ge=1)
    min_tokens_per_second: float = option(0.0, ge=0)
    max_tokens_per_second: float | None = option(None, gt=0)

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for measure in ("seconds", "tokens", "tokens_per_second"):
            low, high = getattr(self, f"min_{measure}"), getattr(self, f"max_{measure}")
            if high is not None and low > high:
                raise ValueError(f"min_{measure} ({low}) is above max_{measure} ({high})")
        return self

    def reason(self, seconds: float, tokens: int) -> str | None:
        """The limit that a clip breaks, if any."""
        measures = {"seconds": seconds, "tokens": tokens, "tokens_per_second": tokens / seconds}
        for measure, value in measures.items():
            if value < getattr(self, f"min_{measure}"):
                return f"below filters.min_{measure}"
            if (high := getattr(self, f"max_{measure}")) is not None and value > high:
                return f"above filters.max_{measure}"
        return None
