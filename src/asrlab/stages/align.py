"""Find the words and phones in the training clips, if the param `align` asks for that."""

from collections.abc import Iterator

from asrlab.core.errors import AsrlabError
from asrlab.data.manifest import Utterance, iter_manifest
from asrlab.data.manifest_index import ManifestIndex, has_shards
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.stages.vocab import make_phonemizer

SPEC = StageSpec()


class _ClipsWithWords:
    """The training clips that have a word, from disk. Those in shards come in stored order."""

    def __iter__(self) -> Iterator[Utterance]:
        manifest = paths.manifest("train")
        clips = ManifestIndex(manifest) if has_shards(manifest) else iter_manifest(manifest)
        return (clip for clip in clips if clip.text)


def run(job: Job) -> None:
    """Write the alignments. Without `align` the file is empty, and torch is not imported."""
    from asrlab.data.alignments import write_alignments

    if not job.param("align"):
        write_alignments(paths.ALIGNMENTS, [])
        return
    from asrlab.training.corpus_alignment import align_clips

    clips = _ClipsWithWords()
    if next(iter(clips), None) is None:
        raise AsrlabError("align: no training clip has a word")
    rate = job.param("sample_rate")
    threads = job.machine.thread_count()
    alignments = align_clips(job.corpus_root, clips, make_phonemizer(job), rate, threads)
    write_alignments(paths.ALIGNMENTS, alignments)
