"""Transcribe one set with one decoder, through the bundle, as a user would."""

from asrlab.core.files import write_jsonl
from asrlab.data.batching import sorted_batches
from asrlab.data.config import BatchConfig
from asrlab.data.dataset import load_clip
from asrlab.data.manifest import read_manifest
from asrlab.inference.recognizer import Recognizer, transcribe_batch
from asrlab.stages import paths
from asrlab.stages.job import Job


def run(job: Job) -> None:
    name, decoder = job.item["set"], job.item["decoder"]
    recognizer = Recognizer.load(paths.BUNDLE, device=job.param("device"), decoder=decoder)
    clips = read_manifest(paths.manifest(name))
    rows = [{"id": clip.id} for clip in clips]
    for indices in sorted_batches(
        [c.duration for c in clips], job.settings("decoding", BatchConfig)
    ):
        samples = [load_clip(job.corpus_root, clips[i], recognizer.sample_rate) for i in indices]
        for index, transcript in zip(indices, transcribe_batch(recognizer, samples), strict=True):
            rows[index]["text"] = transcript.text
            if transcript.phones is not None:
                rows[index]["phones"] = transcript.phones
    write_jsonl(paths.hypotheses(name, decoder), rows)
