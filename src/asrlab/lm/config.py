"""Settings of the language model."""

from typing import Literal, Self

from pydantic import NonNegativeInt, model_validator

from asrlab.core.config import Settings, option


class LmConfig(Settings):
    unit: Literal["word", "char"] = option("word", "word, char")
    order: int = option(3, ge=2, le=12)
    prune: list[NonNegativeInt] = option(
        [0], "drop 2-grams, 3-grams... seen at most this often", min_length=1
    )
    text_files: list[str] = option([], "more text, one sentence per line", tracked="file")
    arpa_file: str | None = option(None, "use this model instead of estimating one", tracked="file")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.prune != sorted(self.prune):
            raise ValueError(f"prune must not fall from one order to the next: {self.prune}")
        if self.arpa_file and self.text_files:
            raise ValueError("arpa_file is used as it is, so text_files must be empty")
        return self

    def threshold(self, order: int) -> int:
        """Single words always stay, and the last entry of `prune` holds for higher orders."""
        return 0 if order == 1 else self.prune[min(order - 2, len(self.prune) - 1)]
