"""Transcribe one set with one decoder, through the bundle, as a user would."""

from collections.abc import Iterable

from asrlab.audio.loading import stream_audio
from asrlab.core.errors import AsrlabError
from asrlab.core.files import write_jsonl
from asrlab.data.manifest import read_manifest
from asrlab.runtime.recognizer import load_engine
from asrlab.runtime.recordings import transcribe_recordings
from asrlab.runtime.stream import Stream, stream_recording
from asrlab.runtime.transcript import Transcript
from asrlab.search.config import DecodingConfig
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.training.distributed import init_distributed


def run(job: Job) -> None:
    name, decoder = job.item["set"], job.item["decoder"]
    config = job.settings("decoding", DecodingConfig)
    distributed = init_distributed(job.param("device"), job.machine.timeout_minutes)
    engine = load_engine(paths.BUNDLE, job.param("device"), decoder)
    clips, rate = distributed.share(read_manifest(paths.manifest(name))), engine.acoustic.rate
    audio = (stream_audio(job.corpus_root / c.audio_filepath, rate, *c.extent) for c in clips)
    results: Iterable[Transcript | AsrlabError]
    if config.stream:  # each clip is one utterance, so no pause ends it
        results = (stream_recording(Stream(engine, rate, config.chunk, None), a) for a in audio)
    else:
        results = transcribe_recordings(engine, audio, config)
    rows = []
    for clip, result in zip(clips, results, strict=True):
        if isinstance(result, AsrlabError):
            raise result
        phones = {} if result.phones is None else {"phones": result.phones}
        rows.append({"id": clip.id, "text": result.text, **phones})
    rows = distributed.collect(rows)
    if distributed.is_rank_zero:
        write_jsonl(paths.hypotheses(name, decoder), rows)
