"""The `report` section of the params."""

from asrlab.core.config import Settings, option


class ReportConfig(Settings):
    """What the report's page shows."""

    audio: bool | None = option(
        None, "embed audio and spectrograms; null: unless the corpus is your own"
    )
    audio_clips: int = option(10, "how many of the worst dev clips get audio", ge=0, le=100)
    rows: int = option(20, "rows of each table on the page; the CSV files have all", ge=1, le=1000)

    def withholds_private_audio(self, corpus: str) -> bool:
        """Return whether audio is left out only because it is the user's own.

        A user's speech may be private, and a report gets passed around.
        """
        return self.audio is None and corpus == "custom"

    def clips_to_embed(self, corpus: str) -> int:
        """Return how many of the worst clips get audio and a spectrogram on the page."""
        if self.audio is False or self.withholds_private_audio(corpus):
            return 0
        return self.audio_clips
