"""Mean and standard deviation of features: estimating, storing and loading them."""

import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.config import FeatureConfig
from asrlab.core.errors import AsrlabError, check_version
from asrlab.core.files import atomic

FORMAT_VERSION = 1
STD_FLOOR = 1e-3  # a constant bin would otherwise turn rounding noise into features


@dataclass(frozen=True)
class Normalizer:
    mean: NDArray[np.float64]
    std: NDArray[np.float64]

    @classmethod
    def estimate(cls, clips: Iterable[NDArray[Any]]) -> Self:
        """One pass over (frames, dimension) arrays, merging means and squared deviations."""
        count, mean, deviations = 0, np.zeros(1), np.zeros(1)
        for clip in clips:
            frames = clip.astype(np.float64)
            shift = frames.mean(axis=0) - mean
            share = len(frames) / (count + len(frames))
            deviations = deviations + frames.var(axis=0) * len(frames) + shift**2 * count * share
            mean = mean + shift * share
            count += len(frames)
        if not count:
            raise AsrlabError("there is no training audio to estimate the normalizer from")
        return cls(mean, np.maximum(np.sqrt(deviations / count), STD_FLOOR))

    def save(self, path: Path, config: FeatureConfig, rate: int) -> None:
        arrays = {
            "mean": self.mean,
            "std": self.std,
            "features": np.array(json.dumps(_settings(config, rate))),
            "format_version": np.array(FORMAT_VERSION),
        }
        with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name, array in arrays.items():
                # A bare ZipInfo has a fixed date, so equal statistics give equal bytes.
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                    np.save(member, array, allow_pickle=False)

    @classmethod
    def load(cls, path: Path, config: FeatureConfig, rate: int) -> Self:
        """Refuses statistics that were estimated on other features."""
        try:
            with np.load(path, allow_pickle=False) as arrays:
                check_version(arrays["format_version"].item(), FORMAT_VERSION, path)
                stored = json.loads(str(arrays["features"]))
                normalizer = cls(arrays["mean"], arrays["std"])
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise AsrlabError(f"{path}: not a readable normalizer ({error})") from None
        wanted = _settings(config, rate)
        for name, value in stored.items():
            if wanted.get(name) != value:
                raise AsrlabError(
                    f"{path}: was estimated with {name} = {value}, but the features have "
                    f"{wanted.get(name)}. Run the normalizer stage again."
                )
        return normalizer


def _settings(config: FeatureConfig, rate: int) -> dict[str, Any]:
    return {"sample_rate": rate, **config.model_dump(exclude={"dither"})}
