"""`asrlab check --model`: the clips whose transcript does not fit their audio."""

from collections.abc import Sequence
from pathlib import Path

from asrlab.core.console import log
from asrlab.data.manifest import Utterance
from asrlab.runtime.decode_set import decode_set
from asrlab.runtime.engine import Engine
from asrlab.scoring.errors import character_errors
from asrlab.scoring.suspects import HeardClip, Suspect, rank_suspects
from asrlab.search.config import DecodingConfig
from asrlab.text.normalize import TextConfig, normalize

_HOPELESS_CER = 50  # percent


def find_suspects(
    engine: Engine, root: Path, clips: Sequence[Utterance], text: TextConfig
) -> list[Suspect]:
    """Transcribe `clips`, whose texts are normalised by `text`, and rank those that differ."""
    rows = decode_set(engine, root, clips, DecodingConfig(), "the corpus")
    heard = [
        HeardClip(clip.id, clip.audio_filepath, clip.text, normalize(row["text"], text))
        for clip, row in zip(clips, rows, strict=True)
    ]
    errors = character_errors((clip.text, clip.heard) for clip in heard)
    if errors.rate > _HOPELESS_CER:
        log.warning(
            "the model's CER on this corpus is %.0f%%, so its suspects say little. Either it does "
            "not suit this speech, or most transcripts are with the wrong audio.",
            errors.rate,
        )
    return rank_suspects(heard)
