"""The `lm` section of `params.yaml`."""

import re
from typing import Literal, Self

from pydantic import NonNegativeInt, model_validator

from asrlab.core.config import Settings, option


class LmConfig(Settings):
    """How the n-gram language model is estimated, or which ARPA file takes its place."""

    unit: Literal["word", "char"] = option("word", "what the n-grams are made of: word, char")
    order: int = option(3, "length of the longest n-grams", ge=2, le=12)
    prune: list[NonNegativeInt] = option(
        [0], "drop 2-grams, 3-grams... seen at most this often", min_length=1
    )
    text_files: list[str] = option(
        [], "text to add to the transcripts, one sentence per line", tracked="file"
    )
    sample_clips: int | None = option(
        None, "most transcripts to count; null: 500,000 from shards, else all", ge=1
    )
    interpolate: bool = option(False, "mix a model of each text, with weights chosen on dev")
    arpa_file: str | None = option(None, "ARPA model to import; null: estimate one", tracked="file")
    download_url: str | None = option(
        None, "ARPA model to download if text_files and arpa_file are empty"
    )
    download_sha256: str | None = option(None, "that download's SHA-256 sum; null: not checked")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.prune != sorted(self.prune):
            raise ValueError(f"prune must not fall from one order to the next: {self.prune}")
        if self.arpa_file and self.text_files:
            raise ValueError("arpa_file is used as it is, so text_files must be empty")
        if self.download_url and not self.download_url.startswith(("http://", "https://")):
            raise ValueError("download_url must start with http:// or https://; or set arpa_file")
        if self.download_sha256 and not re.fullmatch("[0-9a-f]{64}", self.download_sha256):
            raise ValueError("download_sha256 must be 64 hexadecimal digits, in lower case")
        return self

    def threshold(self, order: int) -> int:
        """Return the count at or below which an n-gram of `order`, 2 or more, is pruned.

        `prune` starts with the 2-grams, and its last entry holds for all higher orders.
        """
        return self.prune[min(order - 2, len(self.prune) - 1)]
