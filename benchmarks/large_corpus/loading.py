"""The training loader's rate on clips in shards, as a ratio to its rate on the same clips as files.

A run is one epoch: planning, reading, decoding, checking digests and padding. One case adds the
default speed perturbation, as a real run does. That costs both sides alike, so the others leave it
out, to show the whole difference.
"""

import io
import statistics
import tarfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import torch

from asrlab.audio import row_groups
from asrlab.audio.augment import Augmentation
from asrlab.audio.config import AugmentConfig
from asrlab.core.allocator import keep_freed_memory
from asrlab.corpora import custom
from asrlab.data.clip_checks import measure_clip
from asrlab.data.config import SamplerConfig
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import TEXT_HEAD, Example
from asrlab.data.manifest import Utterance, read_manifest, write_manifest
from asrlab.data.manifest_index import ManifestIndex, write_index
from asrlab.data.source import ClipSource, SourcePosition
from asrlab.models.preparation import AudioBatch, BatchPreparer
from asrlab.text.vocab import BLANK, Vocabulary
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import TrainLoader
from asrlab.training.manifest_source import ManifestSource
from asrlab.training.settings import TrainingSettings
from asrlab.training.stream_source import StreamedClips, StreamSource

RATE = 16000
_UNCHANGED = AugmentConfig(speeds=[1.0])
# The augmentation, the number of clips, their least and most seconds, and their format.
CASES = {
    "flac, 4 to 16 s, augmented": (AugmentConfig(), (600, 4, 16, "flac")),
    "flac, 4 to 16 s": (_UNCHANGED, (600, 4, 16, "flac")),
    "wav, 0.3 to 0.5 s": (_UNCHANGED, (5000, 0.3, 0.5, "wav")),
}
_SHARDS = 3
_GROUP_ROWS = 100  # as `datasets` writes audio
_ROUNDS = 5
_CHARACTERS_PER_SECOND = 15
_VOCABULARY = Vocabulary("char", [BLANK, "a"])

Clips = Sequence[tuple[str, str, bytes]]  # each file's name, its transcript and its content


def _generate(count: int, shortest: float, longest: float, ending: str) -> Clips:
    """Return clips of noise that FLAC halves, as it does speech."""
    rng = np.random.default_rng(0)
    clips = []
    for number, seconds in enumerate(rng.uniform(shortest, longest, count)):
        file = io.BytesIO()
        samples = rng.integers(-128, 128, round(seconds * RATE), np.int16)
        soundfile.write(file, samples, RATE, format=ending)
        text = "a" * round(seconds * _CHARACTERS_PER_SECOND)
        clips.append((f"{number:06}.{ending}", text, file.getvalue()))
    return clips


def _write_files(root: Path, number: int, clips: Clips) -> None:
    for name, text, content in clips:
        (root / name).write_bytes(content)
        (root / name).with_suffix(".txt").write_text(text)


def _write_tar(root: Path, number: int, clips: Clips) -> None:
    with tarfile.open(root / f"train-{number}.tar", "w") as tar:
        for name, text, audio in clips:
            for member, content in ((f"{Path(name).stem}.txt", text.encode()), (name, audio)):
                entry = tarfile.TarInfo(member)
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))


def _write_parquet(root: Path, number: int, clips: Clips) -> None:
    rows = [{"audio": {"bytes": audio, "path": name}, "text": text} for name, text, audio in clips]
    pq.write_table(pa.Table.from_pylist(rows), root / f"train-{number}.parquet", _GROUP_ROWS)


_WRITERS = {"files": _write_files, "tar": _write_tar, "parquet": _write_parquet}


class _AudioOnly(BatchPreparer):
    def training_batch(self, audio: AudioBatch) -> Any:
        return None


def _label(clips: Sequence[Utterance]) -> list[Example]:
    return [
        Example(clip, {TEXT_HEAD: clip.text}, {TEXT_HEAD: _VOCABULARY.encode(clip.text)})
        for clip in clips
    ]


def _prepare(root: Path, layout: str, clips: Clips, augment: AugmentConfig) -> Callable[[], float]:
    """Write the clips in a layout, and return a function that loads an epoch and gives its rate."""
    root.mkdir(parents=True, exist_ok=True)
    for number in range(_SHARDS):
        _WRITERS[layout](root, number, clips[number::_SHARDS])
    listed = [item for item in custom.read(root, custom.Config()) if isinstance(item, Utterance)]
    assert len(listed) == len(clips)
    manifest = root.with_suffix(".jsonl")
    write_manifest(manifest, [measure_clip(root, clip).clip for clip in listed])
    write_index(manifest)

    batching = SamplerConfig(buffer_clips=len(clips) // 2)
    settings = TrainingSettings(1, 1, 1, batching, Augmentation(augment))
    distributed = DistributedContext(torch.device("cpu"))
    reader = AudioReader(root, RATE)
    preparer = _AudioOnly(None)  # type: ignore[arg-type]
    source: ClipSource
    if layout == "files":
        examples = _label(read_manifest(manifest))
        source = ManifestSource(examples, reader, preparer, settings, distributed)
    else:
        streamed = StreamedClips(ManifestIndex(manifest), _label)
        source = StreamSource(streamed, reader, preparer, settings, distributed)
    loader = TrainLoader(reader, preparer, settings, distributed)

    def load_epoch() -> float:
        row_groups._cached_groups.clear()  # a large corpus would not be there from the last epoch
        started = time.perf_counter()
        seconds = sum(work.seconds for work in loader.read(source.steps(SourcePosition()), 0))
        return seconds / (time.perf_counter() - started)

    load_epoch()  # loads the decoder, and fills the page cache
    return load_epoch


def measure(folder: Path, case: str) -> dict[str, float]:
    """Return the seconds of audio loaded per second from files, and each kind of shard's ratio."""
    keep_freed_memory(all_sizes=True)  # as the `train` stage does
    augment, sizes = CASES[case]
    clips = _generate(*sizes)
    epochs = {layout: _prepare(folder / layout, layout, clips, augment) for layout in _WRITERS}
    rounds = [{layout: load() for layout, load in epochs.items()} for _ in range(_ROUNDS)]
    figures = {"files": statistics.median(rates["files"] for rates in rounds)}
    for layout in ("tar", "parquet"):
        figures[layout] = statistics.median(rates[layout] / rates["files"] for rates in rounds)
    return figures
