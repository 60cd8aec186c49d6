"""The file `export.json`, which describes the graphs of an export."""

import math
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, NonNegativeInt

from asrlab.core.config import Settings, option, parse
from asrlab.core.errors import blame, check_version
from asrlab.core.files import read_json
from asrlab.core.limits import MAX_FRAMES

FORMAT_VERSION = 1
_MAX_CACHE_VALUES = 10**9


def _require_small(shape: list[int]) -> list[int]:
    if math.prod(max(1, size) for size in shape) > _MAX_CACHE_VALUES:
        raise ValueError(f"{shape} is too large for a cache")
    return shape


# The shape of each `cache_*` input of a graph in a stream's first call, when it is all zeros.
CacheShapes = dict[str, Annotated[list[NonNegativeInt], AfterValidator(_require_small)]]


class ExportConfig(Settings):
    """What running the graphs takes, beyond the bundle's `config.json`."""

    format_version: int = FORMAT_VERSION
    int8: bool = option(False, "whether the weights are quantised")
    frame_samples: int = option(
        1, "samples from one encoder frame to the next", ge=1, le=MAX_FRAMES
    )
    units: dict[str, int] = option({}, "the size of each head's vocabulary")
    chunk: int | None = option(
        None, "a stream's default chunk in frames; null: no streams", ge=1, le=MAX_FRAMES
    )
    caches: CacheShapes = option({}, "the caches of stream.onnx")
    head_caches: CacheShapes = option({}, "the caches of read_chunk.onnx")


def read_export_config(path: Path) -> ExportConfig:
    """Read and validate an `export.json`. One from a newer release is refused."""
    values = read_json(path)
    check_version(values.get("format_version"), FORMAT_VERSION, path)
    with blame(path):
        return parse(ExportConfig, values)
