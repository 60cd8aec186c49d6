"""Importing the CMVN statistics of Paddle, WeNet and Kaldi."""

import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.config import FeatureConfig
from asrlab.audio.normalizer import STD_FLOOR, Normalizer
from asrlab.core.errors import AsrlabError
from asrlab.core.files import parse_json_object, read_text

_FORMS = "an .npz with mean and std, JSON with mean_stat, var_stat and frame_num, or Kaldi's text"
_PARSE_ERRORS = (ValueError, TypeError, KeyError, EOFError, ArithmeticError, zipfile.BadZipFile)
_KALDI_BINARY_MARK = b"\0B"
_HEADER_BYTES = 64  # in an archive, a key comes before that mark

Vector = NDArray[np.float64]  # (bins,)


def import_normalizer(path: Path, config: FeatureConfig, rate: int) -> Normalizer:
    """Read CMVN statistics in any of `_FORMS`, and check that their size fits the features."""
    try:
        with np.errstate(all="raise", under="ignore"):
            if zipfile.is_zipfile(path):
                with np.load(path, allow_pickle=False) as arrays:
                    if "format_version" in arrays:  # asrlab wrote it
                        return Normalizer.load(path, config, rate)
                    mean = arrays["mean"].astype(np.float64).ravel()
                    std = arrays["std"].astype(np.float64).ravel()
            else:
                sums, squares, frames = _read_accumulators(path)
                mean = sums / frames
                variance = squares / frames - mean**2
                std = np.sqrt(variance.clip(min=0))
    except _PARSE_ERRORS as error:
        raise AsrlabError(f"{path}: expected {_FORMS} ({error})") from None
    if not mean.shape == std.shape == (config.dimension(rate),):
        raise AsrlabError(
            f"{path}: is for {mean.size} features, but `features` gives {config.dimension(rate)}"
        )
    if not np.isfinite([mean, std]).all():
        raise AsrlabError(f"{path}: has NaN or infinite values")
    return Normalizer(mean, np.maximum(std, STD_FLOOR))


def _read_accumulators(path: Path) -> tuple[Vector, Vector, float]:
    """Read each bin's sum and sum of squares, and the frame count, from JSON or Kaldi's text."""
    with path.open("rb") as file:
        if _KALDI_BINARY_MARK in file.read(_HEADER_BYTES):
            raise AsrlabError(f"{path}: is in Kaldi's binary form; use copy-matrix --binary=false")
    text = read_text(path).strip()
    if text.startswith("{"):
        statistics = parse_json_object(text, path)
        sums = np.array(statistics["mean_stat"], np.float64)
        squares = np.array(statistics["var_stat"], np.float64)
        return sums, squares, float(statistics["frame_num"])
    # Kaldi's matrix has two rows: `[ sums... frames` and `squares... 0 ]`.
    numbers = text[text.index("[") + 1 : text.index("]")].split()
    matrix = np.array(numbers, np.float64).reshape(2, -1)
    if not matrix.size:
        raise ValueError("the matrix is empty")
    return matrix[0, :-1], matrix[1, :-1], matrix[0, -1]
