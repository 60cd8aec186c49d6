"""Transcribing the clips of a manifest for scoring, along the same path as a user's recordings."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from asrlab.audio.loading import stream_audio
from asrlab.audio.shards import storage_order
from asrlab.core.errors import AsrlabError
from asrlab.core.progress import progress
from asrlab.data.manifest import Utterance
from asrlab.runtime.engine import Engine
from asrlab.runtime.recordings import Blocks, transcribe_recordings
from asrlab.runtime.stream import Stream, stream_recording
from asrlab.runtime.transcript import Transcript
from asrlab.search.config import DecodingConfig


def decode_set(
    engine: Engine, root: Path, clips: Sequence[Utterance], config: DecodingConfig, name: str
) -> list[dict[str, str]]:
    """Return a row of `hyp.jsonl` for each clip: `id`, `text`, and `phones` if the model has them.

    `root` is the corpus's folder, and `name` names the set in the progress display. A clip that
    cannot be read is an error, since leaving it out would change the WER.
    """
    rate = engine.acoustic.rate
    order = sorted(range(len(clips)), key=lambda index: storage_order(clips[index].audio_filepath))
    stored = [clips[index] for index in order]  # a shard is quickest to read from start to end
    recordings = (stream_audio(root / clip.audio_filepath, rate, *clip.extent) for clip in stored)
    rows = {}
    with progress(f"decoding {name} with {engine.name}", len(clips)) as report:
        report(0)  # results come in bursts, so the speed is measured from the start
        for index, result in zip(order, _transcribe(engine, recordings, config), strict=True):
            if isinstance(result, AsrlabError):
                raise result
            row = {"id": clips[index].id, "text": result.text}
            if result.phones is not None:
                row["phones"] = result.phones
            rows[index] = row
            report(len(rows))
    return [rows[index] for index in range(len(clips))]


def _transcribe(
    engine: Engine, recordings: Iterable[Blocks], config: DecodingConfig
) -> Iterator[Transcript | AsrlabError]:
    """Yield each recording's result: from batches, or with `config.stream` from a stream each."""
    if not config.stream:
        yield from transcribe_recordings(engine, recordings, config)
        return
    for blocks in recordings:
        # Each clip is one utterance, so no pause ends it.
        stream = Stream(engine, engine.acoustic.rate, config.chunk, endpoint_seconds=None)
        yield stream_recording(stream, blocks)
