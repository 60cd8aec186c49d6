"""Feature statistics from Paddle, WeNet and Kaldi."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from asrlab.audio.config import FeatureConfig
from asrlab.audio.normalizer import STD_FLOOR, Normalizer
from asrlab.core.errors import AsrlabError
from asrlab.core.files import parse_json_object, read_text

_FORMS = "an .npz with mean and std, JSON with mean_stat, var_stat and frame_num, or Kaldi's text"


def import_normalizer(path: Path, config: FeatureConfig, rate: int) -> Normalizer:
    try:
        with np.errstate(all="raise", under="ignore"):
            if not zipfile.is_zipfile(path):
                mean, std = _from_sums(path)
            else:
                with np.load(path, allow_pickle=False) as arrays:
                    if "format_version" in arrays:
                        return Normalizer.load(path, config, rate)
                    mean, std = (
                        arrays[name].astype(np.float64).ravel() for name in ("mean", "std")
                    )
    except (
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        ArithmeticError,
        zipfile.BadZipFile,
    ) as error:
        raise AsrlabError(f"{path}: expected {_FORMS} ({error})") from None
    if not mean.shape == std.shape == (config.dimension(rate),):
        raise AsrlabError(
            f"{path}: is for {mean.size} features, but `features` gives {config.dimension(rate)}"
        )
    if not np.isfinite([mean, std]).all():
        raise AsrlabError(f"{path}: has NaN or infinite values")
    return Normalizer(mean, np.maximum(std, STD_FLOOR))


def _from_sums(path: Path) -> tuple[Any, Any]:
    with path.open("rb") as file:
        if b"\0B" in file.read(64):
            raise AsrlabError(f"{path}: is in Kaldi's binary form; use copy-matrix --binary=false")
    if (text := read_text(path).strip()).startswith("{"):
        found = parse_json_object(text, path)
        sums, squares = (np.array(found[name], np.float64) for name in ("mean_stat", "var_stat"))
        frames = float(found["frame_num"])
    else:
        matrix = np.array(text[text.index("[") + 1 : text.index("]")].split(), np.float64).reshape(
            2, -1
        )
        if not matrix.size:
            raise ValueError("the matrix is empty")
        sums, squares, frames = matrix[0, :-1], matrix[1, :-1], matrix[0, -1]
    return sums / frames, np.sqrt((squares / frames - (sums / frames) ** 2).clip(min=0))
