"""The `report` section of the params."""

from asrlab.core.config import Settings, option


class ReportConfig(Settings):
    audio: bool | None = option(
        None, "embed speech and spectrograms; null: unless corpus is custom"
    )
    audio_clips: int = option(10, "the worst dev clips that get them", ge=0, le=100)
    rows: int = option(20, "of each list on the page; the CSV files have all", ge=1, le=1000)

    def clips_to_embed(self, corpus: str) -> int:
        """Users' own speech may be private, and a report gets passed around."""
        allowed = corpus != "custom" if self.audio is None else self.audio
        return self.audio_clips if allowed else 0
