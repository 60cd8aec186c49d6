"""Decoded clips in one file, so that epochs need not decode and resample them again."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from asrlab.audio.loading import Samples
from asrlab.core.files import atomic, digest_value
from asrlab.core.locks import wait_for_lock
from asrlab.core.threads import map_in_threads
from asrlab.data.manifest import Utterance

# Part of a cache file's name. Files without it were filled from clips that nobody had checked.
_FORMAT = "checked"
_SAMPLE_BYTES = 4  # float32
_OFFSET_BYTES = 8  # int64
_CLIPS_PER_TASK = 8


class AudioCache:
    """A file with the float32 samples of all clips in a row, then a table of their byte offsets.

    Clips are found by their `audio_digest`, and the file is named after all the digests.
    """

    def __init__(
        self,
        folder: Path,
        clips: Sequence[Utterance],
        rate: int,
        load: Callable[[Utterance], Samples],
        threads: int,
    ) -> None:
        """Open the cache of `clips` at `rate` Hz in `folder`, filling it first if need be.

        `load` must refuse audio that does not match its clip's digest, as `load_clip` does. The
        file appears only once every clip has been loaded.
        """
        digests = [clip.audio_digest for clip in clips]
        self._rows = {digest: row for row, digest in enumerate(digests)}
        self._path = folder / f"{digest_value([_FORMAT, rate, digests])}.f32"
        with wait_for_lock(self._path.with_suffix(".lock"), "caching the same audio"):
            if not self._path.exists():
                unchecked = folder / f"{digest_value([rate, digests])}.f32"
                unchecked.unlink(missing_ok=True)
                self._fill(clips, load, threads)
        table_start = self._path.stat().st_size - _OFFSET_BYTES * (len(clips) + 1)
        self._offsets = np.fromfile(self._path, np.int64, offset=table_start)

    def _fill(
        self, clips: Sequence[Utterance], load: Callable[[Utterance], Samples], threads: int
    ) -> None:
        """Write every clip's samples, and then the table of offsets."""
        offsets = [0]
        with atomic(self._path) as partial, partial.open("wb") as file:
            for samples in map_in_threads(load, clips, threads, "caching audio", _CLIPS_PER_TASK):
                offsets.append(offsets[-1] + file.write(samples.tobytes()))
            file.write(np.array(offsets, np.int64).tobytes())

    def read(self, clip: Utterance, span: slice = slice(None)) -> Samples:
        """Return a clip's samples, or only those in `span`."""
        row = self._rows[clip.audio_digest]
        start, end = self._offsets[row : row + 2].tolist()
        wanted = range((end - start) // _SAMPLE_BYTES)[span]
        offset = start + _SAMPLE_BYTES * wanted.start
        return np.fromfile(self._path, np.float32, len(wanted), offset=offset)
