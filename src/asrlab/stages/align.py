"""Find the words and phones in the training clips, if the param `align` asks for that."""

from asrlab.core.errors import AsrlabError
from asrlab.data.manifest import read_manifest
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.stages.vocab import make_phonemizer

SPEC = StageSpec()


def run(job: Job) -> None:
    """Write the alignments. Without `align` the file is empty, and torch is not imported."""
    from asrlab.data.alignments import write_alignments

    if not job.param("align"):
        write_alignments(paths.ALIGNMENTS, [])
        return
    from asrlab.training.corpus_alignment import align_clips

    clips = [clip for clip in read_manifest(paths.manifest("train")) if clip.text]
    if not clips:
        raise AsrlabError("align: no training clip has a word")
    rate = job.param("sample_rate")
    threads = job.machine.thread_count()
    alignments = align_clips(job.corpus_root, clips, make_phonemizer(job), rate, threads)
    write_alignments(paths.ALIGNMENTS, alignments)
