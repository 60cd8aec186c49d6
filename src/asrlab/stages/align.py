"""Where the words and phones of the training clips lie, if the param `align` asks for that."""

from collections.abc import Iterator, Sequence

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.progress import map_in_threads
from asrlab.corpora.base import stable_order
from asrlab.data.alignments import Alignment, write_alignments
from asrlab.data.manifest import Utterance, read_manifest
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.stages.vocab import make_phonemizer
from asrlab.text.normalize import split_words

_FITTED_SECONDS = 2 * 3600  # more would not improve so small a model


SPEC = StageSpec()


def run(job: Job) -> None:
    write_alignments(paths.ALIGNMENTS, _align(job) if job.param("align") else [])


def _align(job: Job) -> Iterator[tuple[str, Alignment]]:
    from asrlab.data.dataset import load_clip
    from asrlab.training.aligner import Aligner, Chain, Features, Listener  # these import torch

    clips = [clip for clip in read_manifest(paths.manifest("train")) if clip.text]
    if not clips:
        raise AsrlabError("align: no training clip has a word")
    phonemizer, listener = make_phonemizer(job), Listener(job.param("sample_rate"))
    words = {word for clip in clips for word in split_words(clip.text)}
    unknown = set(phonemizer.missing(words))  # their letters stand in for phones
    phones = {w: [] if w in unknown else phonemizer(w).split() for w in words}
    phones = {word: own or list(word) for word, own in phones.items()}
    aligner = Aligner(sorted({phone for each in phones.values() for phone in each}))

    def prepare(clip: Utterance) -> tuple[Features, Chain]:
        features = listener.features(load_clip(job.corpus_root, clip, listener.rate))
        return features, aligner.chain([phones[word] for word in split_words(clip.text)])

    threads, failed = job.machine.thread_count(), 0
    aligner.fit([*map_in_threads(prepare, _sample(clips), threads, "fitting the aligner")])
    for clip, pair in zip(clips, map_in_threads(prepare, clips, threads, "aligning"), strict=True):
        if len((frames := aligner.align(*pair)).states):
            yield clip.id, Alignment(listener.word_times(frames), frames.states.astype("int16"))
        else:
            failed += 1
    log.info("aligned %d clips; %d are too short for their text", len(clips) - failed, failed)


def _sample(clips: Sequence[Utterance]) -> list[Utterance]:
    by_id, chosen, seconds = {clip.id: clip for clip in clips}, [], 0.0
    for key in stable_order(by_id, "align"):
        chosen.append(by_id[key])
        if (seconds := seconds + by_id[key].duration) >= _FITTED_SECONDS:
            break
    return chosen
