"""The text vocabulary and the phone vocabulary, from training transcripts only."""

from collections.abc import Callable
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import atomic
from asrlab.data.manifest import read_manifest
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.text.estimate import VocabConfig, estimate_vocabulary
from asrlab.text.imported import import_vocabulary
from asrlab.text.normalize import TextConfig, split_words
from asrlab.text.phones import PhoneConfig, Phonemizer
from asrlab.text.vocab import PHONE_FILE, TEXT_FILE, Vocabulary

SPEC = StageSpec()


def run(job: Job) -> None:
    texts = [clip.text for clip in read_manifest(paths.manifest("train"))]
    with atomic(paths.VOCAB) as folder:
        vocabulary = text_vocabulary(texts, job.settings("vocab", VocabConfig), job.input_file)
        vocabulary.save(folder / TEXT_FILE)
        log.info("text vocabulary: %d units (%s)", len(vocabulary), vocabulary.unit)
        config = job.settings("phones", PhoneConfig)
        if config.source == "none":
            return
        phonemizer = make_phonemizer(job)
        if missing := phonemizer.missing(texts):
            message = f"{len(missing)} training words have no pronunciation: {first_few(missing)}"
            if config.source == "lexicon":
                raise AsrlabError(f"{config.lexicon_file}: {message}. Add them, or use espeak.")
            if 2 * len(missing) > len({word for text in texts for word in split_words(text)}):
                raise AsrlabError(f"phones.source: {config.source} does not suit: {message}")
            log.warning("%s; their phone is <unk>", message)
        phones = estimate_vocabulary([phonemizer(text) for text in texts], VocabConfig(unit="word"))
        phones.save(folder / PHONE_FILE)
        log.info("phone vocabulary: %d units", len(phones))


def text_vocabulary(
    texts: list[str], config: VocabConfig, find: Callable[[str], Path]
) -> Vocabulary:
    if not config.vocab_file:
        return estimate_vocabulary(texts, config)
    pieces = find(config.pieces_file) if config.pieces_file else None
    vocabulary = import_vocabulary(find(config.vocab_file), config.unit, pieces)
    if (share := vocabulary.unknown_share(texts[:: len(texts) // 10_000 + 1])) > 1 / 3:
        raise AsrlabError(
            f"{config.vocab_file}: lacks {share:.0%} of the training text's tokens. Check that "
            "text.case and vocab.unit are those that it was made with."
        )
    return vocabulary


def make_phonemizer(job: Job) -> Phonemizer:
    config = job.settings("phones", PhoneConfig)
    lexicon = job.input_file(config.lexicon_file) if config.lexicon_file else None
    return Phonemizer(config, job.settings("text", TextConfig), lexicon)
