"""Decoded clips in one file, so that epochs need not decode and resample them again."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from asrlab.audio.loading import Samples
from asrlab.core.files import atomic, digest_value
from asrlab.core.locks import wait_for_lock
from asrlab.core.progress import map_in_threads
from asrlab.data.manifest import Utterance


class AudioCache:
    """The float32 samples of all clips in a row, then where each ends. Nothing is rounded."""

    def __init__(
        self,
        folder: Path,
        clips: Sequence[Utterance],
        version: object,
        load: Callable[[Utterance], Samples],
        threads: int,
    ) -> None:
        """`version` stands for all that `load` depends on besides the clip."""
        digests = [clip.audio_digest for clip in clips]
        self._rows = {digest: row for row, digest in enumerate(digests)}
        self._path = folder / f"{digest_value([version, digests])}.f32"
        with wait_for_lock(self._path.with_suffix(".lock"), "caching the same audio"):
            if not self._path.exists():
                with atomic(self._path) as partial, partial.open("wb") as file:
                    loaded = map_in_threads(load, clips, threads, "caching audio", 8)
                    sizes = [file.write(samples.tobytes()) for samples in loaded]
                    file.write(np.cumsum([0, *sizes], dtype=np.int64).tobytes())
        table = self._path.stat().st_size - 8 * (len(clips) + 1)
        self._edges = np.fromfile(self._path, np.int64, offset=table)

    def read(self, clip: Utterance, part: slice = slice(None)) -> Samples:
        start, end = self._edges[self._rows[clip.audio_digest] :][:2].tolist()
        wanted = range((end - start) // 4)[part]
        return np.fromfile(self._path, np.float32, len(wanted), offset=start + 4 * wanted.start)
