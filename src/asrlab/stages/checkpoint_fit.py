"""Warnings for a fetched checkpoint whose alphabet or language is not the corpus's."""

from collections.abc import Sequence
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.files import read_json
from asrlab.data.manifest import SPLITS
from asrlab.data.manifest_sample import sample_manifest
from asrlab.models.config import CheckpointConfig, ModelConfig
from asrlab.models.fetching import RECORD_FILE
from asrlab.runtime.model_card import warn_of_other_language
from asrlab.stages import paths
from asrlab.text.coverage import english_share, warn_of_missing_characters

_MIN_ENGLISH_SHARE = 0.8  # of the words
_SAMPLE_CLIPS = 100_000
_ADVICE = "Prefer a checkpoint of the corpus's language, or a multilingual one."


def warn_about_checkpoint(config: ModelConfig, language: str | None) -> None:
    """Hold the run's fetched checkpoint, if any, against its training set, or else a scored one."""
    if not isinstance(config, CheckpointConfig):
        return
    filled = [path for path in map(paths.manifest, SPLITS) if paths.has_content(path)]
    clips = list(sample_manifest(filled[0], _SAMPLE_CLIPS)) if filled else []
    warn_of_poor_fit(config, paths.PRETRAINED, language, [clip.text for clip in clips])


def warn_of_poor_fit(
    config: CheckpointConfig, folder: Path, language: str | None, texts: Sequence[str]
) -> None:
    """Hold the checkpoint in `folder` against the param `language` and normalised transcripts."""
    alphabet = config.alphabet(folder)
    if alphabet:
        warn_of_missing_characters(texts, alphabet, "the checkpoint", _ADVICE)
    stated = read_json(folder / RECORD_FILE).get("languages", [])
    if language:
        warn_of_other_language(language, stated, "the checkpoint")
    elif stated == ["en"]:
        share = english_share(texts)
        if share < _MIN_ENGLISH_SHARE:
            log.warning(
                "the checkpoint is for English, but only %.0f%% of the corpus's words are in an "
                "English dictionary. %s",
                100 * share,
                _ADVICE,
            )
