"""The files behind augmentation: Paddle's JSON, and manifests of noises and room responses."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from asrlab.audio.augment import Augmentation, Sound
from asrlab.audio.config import AugmentConfig
from asrlab.audio.loading import measure_seconds
from asrlab.core.config import parse
from asrlab.core.errors import AsrlabError, blame, suggest
from asrlab.core.files import parse_json, read_jsonl, read_text

Find = Callable[[str], Path]

_CHANGES = {
    "volume": "gain",
    "shift": "shift",
    "speed": "speed",
    "resample": "resample",
    "bayesian_normal": "level",
    "noise": "noise",
    "impulse": "impulse",
    "specaug": "spectrum",
}


def load_augmentation(config: AugmentConfig, find: Find) -> Augmentation:
    config = _with_paddle_file(config, find)
    noises, impulses = (
        [_measure(sound) for sound in _read_sounds(name, find)]
        for name in (config.noise_file, config.impulse_file)
    )
    return Augmentation(config, noises, impulses)


def files_behind(config: AugmentConfig, find: Find) -> list[Path]:
    """Each manifest and its sounds, for the scan to digest."""
    config = _with_paddle_file(config, find)
    names = list(filter(None, (config.noise_file, config.impulse_file)))
    return [*map(find, names), *(sound.path for n in names for sound in _read_sounds(n, find))]


def _read_sounds(name: str | None, find: Find) -> list[Sound]:
    """Paths are relative to the manifest, or else to the project or the corpus."""
    sounds = []
    for number, row in read_jsonl(manifest := find(name)) if name else ():
        with blame(f"{name}, line {number}"):
            file, offset = row.get("audio_filepath"), row.get("offset", 0)
            duration = row.get("duration", 1e8) if "offset" in row else 1e8
            if not isinstance(file, str) or not all(
                isinstance(time, int | float) and 0 <= time < 1e9 for time in (offset, duration)
            ):
                raise AsrlabError("expected `audio_filepath`, and perhaps `offset` and `duration`")
            beside = manifest.parent / file
            sounds.append(Sound(beside if os.path.isfile(beside) else find(file), offset, duration))
    if name and not sounds:
        raise AsrlabError(f"{name}: lists no sounds")
    return sounds


def _measure(sound: Sound) -> Sound:
    if not (seconds := measure_seconds(*sound)):
        raise AsrlabError(f"{sound.path}: has no samples")
    return sound._replace(duration=seconds)


def _with_paddle_file(config: AugmentConfig, find: Find) -> AugmentConfig:
    if not config.paddle_file:
        return config
    path = find(config.paddle_file)
    entries = parse_json(read_text(path), path) or []
    chances: dict[str, Any] = {}
    values = {key: value for key, value in config if key.startswith(("join_", "splice_"))}
    with blame(config.paddle_file):
        if not isinstance(entries, list):
            raise AsrlabError("expected a list of objects with `type`, `params` and `prob`")
        for number, entry in enumerate(entries, 1):
            try:
                if (kind := entry["type"]) not in _CHANGES:
                    raise AsrlabError(f"type {kind!r} is not valid; {suggest(kind, [*_CHANGES])}")
                if _CHANGES[kind] in chances:
                    raise AsrlabError(f"{kind} is listed twice, but can be applied only once")
                chances[_CHANGES[kind]] = entry.get("prob", 1.0)
                values |= _translate(kind, entry["params"])
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                problem = (
                    f"has no {error}" if isinstance(error, KeyError) else f"is not valid ({error})"
                )
                raise AsrlabError(f"entry {number} {problem}") from None
        off = dict.fromkeys(_CHANGES.values(), 0.0)
        return parse(AugmentConfig, {"speeds": [1.0], **values, "chances": off | chances})


def _translate(kind: str, given: dict[str, Any]) -> dict[str, Any]:
    def limits(name: str) -> list[Any]:
        return [given[f"min_{name}"], given[f"max_{name}"]]

    match kind:
        case "volume":
            low, high = limits("gain_dBFS")
            return {"gain_db": (high - low) / 2, "gain_centre_db": (high + low) / 2}
        case "shift":
            return {"shift_ms": limits("shift_ms")}
        case "speed":
            (low, high), count = limits("speed_rate"), given.get("num_rates", 0)
            return {
                "speeds": np.linspace(low, high, count if 0 < count < 100 else 11).round(4).tolist()
            }
        case "resample":
            return {"resample_rates": [given["new_sample_rate"]]}
        case "bayesian_normal":
            prior = {f"level_{name}": given[name] for name in ("prior_db", "prior_samples")}
            return {"level_db": given["target_db"], **prior}
        case "noise":
            return {"noise_snr_db": limits("snr_dB"), "noise_file": given["noise_manifest_path"]}
        case "impulse":
            return {"impulse_file": given["impulse_manifest_path"]}
    per_frame, share = given.get("adaptive_number_ratio"), given.get("adaptive_size_ratio")
    return {
        "freq_masks": given["n_freq_masks"],
        "freq_mask_bins": given["F"],
        "time_masks": given.get("max_n_time_masks", 20) if per_frame else given["n_time_masks"],
        "time_masks_per_frame": per_frame or None,
        "time_mask_frames": 10**6 if share else given["T"],
        "time_mask_share": min(share or 1, given.get("p", 1)),
        "time_warp_frames": given.get("W", 0),
    }
