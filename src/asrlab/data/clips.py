"""Loading the audio of a manifest's clip, checked against the digest in the manifest.

The pipeline stores every result under the digests of its inputs. A stage that read other audio than
its manifest describes would pass a wrong result off as fresh, so every stage reads clips through
here. This module imports no torch.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np

from asrlab.audio.loading import Samples, decode_audio, resample
from asrlab.audio.shards import open_file, storage_order
from asrlab.core.errors import AsrlabError
from asrlab.core.files import digest_bytes
from asrlab.data.manifest import Utterance

# A manifest rounds durations to this many seconds, which above 100 kHz is more than a sample.
_DURATION_STEP = 1e-5


def audio_digest(samples: Samples, rate: int) -> str:
    """Return the digest of mono samples at their file's own `rate`, as a manifest stores it."""
    return digest_bytes(f"{rate}:".encode(), np.ascontiguousarray(samples).data)


def stored_order(clip: Utterance) -> tuple[str, str, int]:
    """Return a key that sorts clips as their shards hold them. A corpus's plain files tie."""
    shard, position = storage_order(clip.audio_filepath)
    return clip.corpus or "", shard, position


def load_clip(root: Path, clip: Utterance, rate: int) -> Samples:
    """Return a clip's mono samples at `rate` Hz. `root` is the corpus's folder.

    Raises an `AsrlabError` that names the clip if its audio is not what the manifest recorded.
    A clip without a digest is not checked.
    """
    path = clip.audio_path(root)
    samples, file_rate = decode_audio(path, *clip.extent)
    if clip.audio_digest and audio_digest(samples, file_rate) != clip.audio_digest:
        samples, file_rate = _find_recorded_samples(path, clip)
    return resample(samples, file_rate, rate)


def load_training_clip(root: Path, clip: Utterance, rate: int) -> Samples:
    """Return what `load_clip` does, but decode a whole FLAC file with asrlab's faster decoder.

    Loading that decoder takes about a second, which pays off for clips that are read many times.
    Its samples count only if they match the clip's digest.
    """
    path = clip.audio_path(root)
    if clip.audio_digest and clip.offset is None and path.suffix.lower() == ".flac":
        from asrlab.audio.flac import decode_flac

        # `load_clip` explains these errors.
        with suppress(OSError, UnicodeError, AsrlabError), open_file(path) as file:
            decoded = decode_flac(file.read())
            if decoded and audio_digest(*decoded) == clip.audio_digest:
                return resample(*decoded, rate)
    return load_clip(root, clip, rate)


def _find_recorded_samples(path: Path, clip: Utterance) -> tuple[Samples, int]:
    """Return the samples that match the clip's digest, and their rate in Hz, or raise an error.

    A segment's stored duration is rounded, so every length that rounds to it is tried.
    """
    if clip.offset is not None:
        samples, rate = decode_audio(
            path, clip.offset, clip.duration + _DURATION_STEP, clip.channel
        )
        shortest = max(0, round((clip.duration - _DURATION_STEP) * rate))
        for length in range(shortest, len(samples) + 1):
            if audio_digest(samples[:length], rate) == clip.audio_digest:
                return samples[:length], rate
    raise AsrlabError(
        f"clip {clip.id}: its audio, {path}, has changed since the manifests were made. Put the "
        "file back and run again to go on, or run again as it is to start from the changed corpus."
    )
