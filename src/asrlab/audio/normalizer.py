"""Global CMVN statistics, the mean and standard deviation of features, and their `.npz` file."""

import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.config import FeatureConfig
from asrlab.core.errors import AsrlabError, blame, check_version
from asrlab.core.files import atomic

FORMAT_VERSION = 1
STD_FLOOR = 1e-3  # a constant bin would otherwise turn rounding noise into features

_READ_ERRORS = (OSError, ValueError, TypeError, KeyError, EOFError, MemoryError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Normalizer:
    """The mean and standard deviation of each feature bin over the training set."""

    mean: NDArray[np.float64]  # (bins,)
    std: NDArray[np.float64]  # (bins,)

    @classmethod
    def estimate(cls, clips: Iterable[NDArray[Any]]) -> Self:
        """Estimate the statistics in one pass over the features of `clips`, each (frames, bins).

        Each clip's mean and variance are merged into the running ones (Chan's update), which
        loses less precision than a sum of squares.
        """
        count = 0
        mean = np.zeros(1)
        squared_deviations = np.zeros(1)  # from `mean`, summed over `count` frames
        for clip in clips:
            frames = clip.astype(np.float64)
            mean_gap = frames.mean(axis=0) - mean
            clip_weight = len(frames) / (count + len(frames))
            within_clip = frames.var(axis=0) * len(frames)
            between_means = mean_gap**2 * count * clip_weight
            squared_deviations = squared_deviations + within_clip + between_means
            mean = mean + mean_gap * clip_weight
            count += len(frames)
        if not count:
            raise AsrlabError("there is no training audio to estimate the normalizer from")
        std = np.sqrt(squared_deviations / count)
        return cls(mean, np.maximum(std, STD_FLOOR))

    def save(self, path: Path, config: FeatureConfig, rate: int) -> None:
        """Write the statistics, with the feature settings and sample rate that they are for."""
        arrays = {
            "mean": self.mean,
            "std": self.std,
            "features": np.array(json.dumps(_feature_settings(config, rate))),
            "format_version": np.array(FORMAT_VERSION),
        }
        with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name, array in arrays.items():
                # A bare ZipInfo has a fixed date, so equal statistics give equal bytes.
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as entry:
                    np.save(entry, array, allow_pickle=False)

    @classmethod
    def load(cls, path: Path, config: FeatureConfig, rate: int) -> Self:
        """Read what `save` wrote. Statistics for other features or another rate are refused."""
        try:
            with np.load(path, allow_pickle=False) as arrays:
                check_version(arrays["format_version"].item(), FORMAT_VERSION, path)
                stored = dict(json.loads(str(arrays["features"])))
                normalizer = cls(arrays["mean"].astype(float), arrays["std"].astype(float))
        except _READ_ERRORS as error:
            raise AsrlabError(f"{path}: not a readable normalizer ({error})") from None
        wanted = _feature_settings(config, rate)
        for name, value in stored.items():
            if wanted.get(name) != value:
                raise AsrlabError(
                    f"{path}: was estimated with {name} = {value}, but the features have "
                    f"{wanted.get(name)}. Run the normalizer stage again."
                )
        with blame(path):
            normalizer._check_values(config.dimension(rate))
        return normalizer

    def _check_values(self, dimension: int) -> None:
        """Refuse statistics that cannot normalise features of `dimension` bins."""
        # A run whose checkpoint scales its own features stores this pair.
        changes_nothing = np.array_equal(self.mean, [0]) and np.array_equal(self.std, [1])
        if not changes_nothing and not self.mean.shape == self.std.shape == (dimension,):
            raise AsrlabError(
                f"its mean has shape {self.mean.shape} and its std {self.std.shape}, but the "
                f"features have {dimension} bins. Copy it again, or run the normalizer stage."
            )
        if not (np.isfinite([self.mean, self.std]).all() and (self.std > 0).all()):
            raise AsrlabError("has NaN or infinite values, or a std that is not above 0")


def _feature_settings(config: FeatureConfig, rate: int) -> dict[str, Any]:
    """Return the settings that the statistics depend on. Dither applies only in training."""
    return {"sample_rate": rate, **config.model_dump(exclude={"dither"})}
