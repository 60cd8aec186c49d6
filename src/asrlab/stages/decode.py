"""Transcribe one set with one decoder, through the bundle, as a user would."""

from collections.abc import Iterable

from asrlab.audio.loading import stream_audio
from asrlab.core.errors import AsrlabError
from asrlab.core.files import write_jsonl
from asrlab.core.team import join_team
from asrlab.data.manifest import read_manifest
from asrlab.decoding.config import DecodingConfig
from asrlab.inference.recognizer import load_engine
from asrlab.inference.recordings import transcribe_recordings
from asrlab.inference.stream import Stream, stream_recording
from asrlab.inference.transcript import Transcript
from asrlab.stages import paths
from asrlab.stages.job import Job


def run(job: Job) -> None:
    name, decoder = job.item["set"], job.item["decoder"]
    config = job.settings("decoding", DecodingConfig)
    team = join_team(job.param("device"), job.runtime.timeout_minutes)
    engine = load_engine(paths.BUNDLE, job.param("device"), decoder)
    clips, rate = team.share(read_manifest(paths.manifest(name))), engine.acoustic.rate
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
    rows = team.collect(rows)
    if team.leads:
        write_jsonl(paths.hypotheses(name, decoder), rows)
