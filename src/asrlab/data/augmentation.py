"""Loading what augmentation needs from disk: manifests of noises and room impulse responses."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asrlab.audio.augment import Augmentation, Sound
from asrlab.audio.config import AugmentConfig
from asrlab.audio.loading import measure_seconds
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import read_jsonl
from asrlab.data.paddle_augmentation import apply_paddle_file

# Turns a file name from the params into its path, in the project or else in the corpus.
FindFile = Callable[[str], Path]

_TO_END_OF_FILE = 1e8  # seconds: a duration that no recording reaches
_MAX_SECONDS = 1e9  # a larger offset or duration is a mistake


def load_augmentation(config: AugmentConfig, find: FindFile) -> Augmentation:
    """Return the augmentation settings, with the noises and impulse responses that they name."""
    config = apply_paddle_file(config, find)
    noises = _read_sound_manifest(config.noise_file, find)
    noises = [_with_true_duration(noise) for noise in noises]
    impulses = _read_sound_manifest(config.impulse_file, find)
    impulses = [_with_true_duration(impulse) for impulse in impulses]
    return Augmentation(config, noises, impulses)


def files_behind(config: AugmentConfig, find: FindFile) -> list[Path]:
    """List the noise and impulse manifests and their audio files, which training depends on."""
    config = apply_paddle_file(config, find)
    manifests = [name for name in (config.noise_file, config.impulse_file) if name]
    files = [find(name) for name in manifests]
    for name in manifests:
        files += [sound.path for sound in _read_sound_manifest(name, find)]
    return files


def _read_sound_manifest(name: str | None, find: FindFile) -> list[Sound]:
    """Read a JSON-lines manifest of noises or impulse responses. No `name` gives an empty list."""
    if not name:
        return []
    manifest = find(name)
    sounds = []
    for line_number, record in read_jsonl(manifest):
        with blame(f"{name}, line {line_number}"):
            sounds.append(_parse_sound(record, manifest.parent, find))
    if not sounds:
        raise AsrlabError(f"{name}: lists no sounds")
    return sounds


def _parse_sound(record: dict[str, Any], manifest_folder: Path, find: FindFile) -> Sound:
    """Read one manifest line, whose path is relative to the manifest, the project or the corpus.

    A `duration` counts only beside an `offset`. Without one, the whole file is used.
    """
    file_name = record.get("audio_filepath")
    offset = record.get("offset", 0)
    duration = _TO_END_OF_FILE
    if "offset" in record:
        duration = record.get("duration", _TO_END_OF_FILE)
    if not (isinstance(file_name, str) and _is_seconds(offset) and _is_seconds(duration)):
        raise AsrlabError("expected `audio_filepath`, and perhaps `offset` and `duration`")
    path = manifest_folder / file_name
    if not os.path.isfile(path):
        path = find(file_name)
    return Sound(path, offset, duration)


def _is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < _MAX_SECONDS


def _with_true_duration(sound: Sound) -> Sound:
    """Replace the duration that the manifest gave by the seconds that the audio really lasts."""
    seconds = measure_seconds(sound.path, sound.offset, sound.duration)
    if not seconds:
        raise AsrlabError(f"{sound.path}: has no samples")
    return sound._replace(duration=seconds)
