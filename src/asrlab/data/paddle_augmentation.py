"""Translating PaddleSpeech's augmentation JSON into the `augment` params.

The file is a list of entries such as `{"type": "speed", "params": {...}, "prob": 0.5}`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from asrlab.audio.config import AugmentConfig
from asrlab.core.config import parse
from asrlab.core.errors import AsrlabError, blame, suggest
from asrlab.core.files import parse_json, read_text

# For each of Paddle's types, the key of its probability in `augment.chances`.
_CHANCE_KEYS = {
    "volume": "gain",
    "shift": "shift",
    "speed": "speed",
    "resample": "resample",
    "bayesian_normal": "level",
    "noise": "noise",
    "impulse": "impulse",
    "specaug": "spectrum",
}
_KEPT_PARAM_PREFIXES = ("join_", "cut_", "splice_")  # Paddle has nothing like these

# A range of speeds becomes a list of evenly spaced ones.
_DEFAULT_SPEED_COUNT = 11
_SPEED_COUNT_LIMIT = 100
_SPEED_DECIMALS = 4

_DEFAULT_MAX_TIME_MASKS = 20
_UNLIMITED_FRAMES = 10**6


def apply_paddle_file(config: AugmentConfig, find: Callable[[str], Path]) -> AugmentConfig:
    """Return the settings that `config.paddle_file` describes, or `config` if it names no file.

    The file replaces all settings but those for joining and splicing clips, and an augmentation
    that it does not list is off. `find` turns the file's name into its path.
    """
    if not config.paddle_file:
        return config
    path = find(config.paddle_file)
    entries = parse_json(read_text(path), path) or []
    settings = {key: value for key, value in config if key.startswith(_KEPT_PARAM_PREFIXES)}
    settings["speeds"] = [1.0]
    with blame(config.paddle_file):
        return parse(AugmentConfig, settings | _translate_entries(entries))


def _translate_entries(entries: Any) -> dict[str, Any]:
    """Return the `augment` params, `chances` among them, for the content of a Paddle file."""
    if not isinstance(entries, list):
        raise AsrlabError("expected a list of objects with `type`, `params` and `prob`")
    settings: dict[str, Any] = {}
    chances: dict[str, Any] = {}
    for number, entry in enumerate(entries, 1):
        try:
            kind = entry["type"]
            if kind not in _CHANCE_KEYS:
                raise AsrlabError(f"type {kind!r} is not valid; {suggest(kind, [*_CHANCE_KEYS])}")
            if _CHANCE_KEYS[kind] in chances:
                raise AsrlabError(f"{kind} is listed twice, but can be applied only once")
            chances[_CHANCE_KEYS[kind]] = entry.get("prob", 1.0)
            settings |= _translate_params(kind, entry["params"])
        except KeyError as error:
            raise AsrlabError(f"entry {number} has no {error}") from None
        except (TypeError, ValueError, AttributeError) as error:
            raise AsrlabError(f"entry {number} is not valid ({error})") from None
    all_off = dict.fromkeys(_CHANCE_KEYS.values(), 0.0)
    settings["chances"] = all_off | chances
    return settings


def _translate_params(kind: str, params: dict[str, Any]) -> dict[str, Any]:
    """Return the `augment` params for the `params` of one Paddle entry of type `kind`."""
    match kind:
        case "volume":
            low, high = _min_and_max(params, "gain_dBFS")
            return {"gain_db": (high - low) / 2, "gain_centre_db": (high + low) / 2}
        case "shift":
            return {"shift_ms": _min_and_max(params, "shift_ms")}
        case "speed":
            return {"speeds": _speeds(params)}
        case "resample":
            return {"resample_rates": [params["new_sample_rate"]]}
        case "bayesian_normal":
            return {
                "level_prior_db": params["prior_db"],
                "level_prior_samples": params["prior_samples"],
                "level_db": params["target_db"],
            }
        case "noise":
            return {
                "noise_snr_db": _min_and_max(params, "snr_dB"),
                "noise_file": params["noise_manifest_path"],
            }
        case "impulse":
            return {"impulse_file": params["impulse_manifest_path"]}
        case _:
            return _spec_augment_settings(params)


def _min_and_max(params: dict[str, Any], name: str) -> list[Any]:
    return [params[f"min_{name}"], params[f"max_{name}"]]


def _speeds(params: dict[str, Any]) -> list[float]:
    """Return evenly spaced speed factors over Paddle's range, `num_rates` of them if it says."""
    slowest, fastest = _min_and_max(params, "speed_rate")
    count = params.get("num_rates", 0)
    if not 0 < count < _SPEED_COUNT_LIMIT:
        count = _DEFAULT_SPEED_COUNT
    speeds = np.linspace(slowest, fastest, count).round(_SPEED_DECIMALS)
    return list(speeds.tolist())


def _spec_augment_settings(params: dict[str, Any]) -> dict[str, Any]:
    """Translate a `specaug` entry. F, T, p and W are named as in the SpecAugment paper.

    The two adaptive ratios make the number and the width of time masks follow the clip's length.
    """
    masks_per_frame = params.get("adaptive_number_ratio")
    mask_share = params.get("adaptive_size_ratio")
    settings = {
        "freq_masks": params["n_freq_masks"],
        "freq_mask_bins": params["F"],
        "time_masks_per_frame": masks_per_frame or None,
        "time_warp_frames": params.get("W", 0),
    }
    if masks_per_frame:
        settings["time_masks"] = params.get("max_n_time_masks", _DEFAULT_MAX_TIME_MASKS)
    else:
        settings["time_masks"] = params["n_time_masks"]
    if mask_share:
        settings["time_mask_frames"] = _UNLIMITED_FRAMES
    else:
        settings["time_mask_frames"] = params["T"]
    settings["time_mask_share"] = min(mask_share or 1, params.get("p", 1))
    return settings
