"""The `vocab` stage: the text and phone vocabularies, from the training transcripts alone."""

from collections.abc import Callable
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import atomic
from asrlab.data.manifest import iter_manifest
from asrlab.data.manifest_sample import count_clips
from asrlab.models.config import family_config
from asrlab.runtime.public import open_model
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import ScanContext, StageSpec
from asrlab.stages.starting_point import locate_model, untrained_model
from asrlab.stages.training_clips import training_sample
from asrlab.text.estimate import VocabConfig, estimate_vocabulary
from asrlab.text.imported import import_vocabulary
from asrlab.text.normalize import TextConfig, split_words
from asrlab.text.phones import PhoneConfig, Phonemizer
from asrlab.text.vocab import BLANK, PHONE_FILE, TEXT_FILE, Vocabulary

NO_TRAINING_CLIPS = (
    "the corpus has only scored sets, and no clips to train on. Name training subsets in "
    "sets.train. To score a model as it is, use `asrlab evaluate`, or set epochs to 0 with "
    "init_from or a pretrained family."
)

_SAMPLE_CLIPS = 100_000  # of a set in shards
_MAX_CHECKED_TEXTS = 10_000  # an imported vocabulary is checked against a sample of this size
_MAX_UNKNOWN_TOKEN_SHARE = 1 / 3  # of the training text, for an imported vocabulary
_MAX_UNPRONOUNCED_WORD_SHARE = 1 / 2  # of the distinct training words


def _untrained_model(context: ScanContext) -> dict[str, str | None]:
    """Name the model whose vocabulary a run takes if it has no training clips."""
    return {"untrained_model": untrained_model(context.params, context.home)}


def _digest_untrained_model(context: ScanContext) -> dict[str, str | None]:
    name = untrained_model(context.params, context.home)
    model = locate_model(name, context.home) if name else None
    return {"untrained model": context.digest(model)} if isinstance(model, Path) else {}


def _family_module(context: ScanContext) -> list[str]:
    """Name the code that reads that model's vocabulary."""
    if not untrained_model(context.params, context.home):
        return []
    return [f"models.{context.params.model}.config"]


SPEC = StageSpec(
    derived_params=_untrained_model,
    extra_inputs=_digest_untrained_model,
    extra_modules=_family_module,
)


def run(job: Job) -> None:
    """Write the text vocabulary, and the phone vocabulary unless `phones.source` is none."""
    config = job.settings("vocab", VocabConfig)
    texts = _training_texts(config)
    if not texts:
        _adopt_vocabularies(job, config)
        return
    phone_config = job.settings("phones", PhoneConfig)
    with atomic(paths.VOCAB) as folder:
        if config.unit == "phone":
            vocabulary = _phone_vocabulary(texts, make_phonemizer(job), phone_config)
        else:
            vocabulary = text_vocabulary(texts, config, job.input_file)
        vocabulary.save(folder / TEXT_FILE)
        log.info("text vocabulary: %d units (%s)", len(vocabulary), vocabulary.unit)
        if config.unit == "phone":
            vocabulary.save(folder / PHONE_FILE)
        elif phone_config.source != "none":
            phones = _phone_vocabulary(texts, make_phonemizer(job), phone_config)
            phones.save(folder / PHONE_FILE)
            log.info("phone vocabulary: %d units", len(phones))


def _training_texts(config: VocabConfig) -> list[str]:
    """Return the transcripts, or a sample of them that still has every character."""
    manifest = paths.manifest("train")
    sample = training_sample("vocabulary", config.sample_clips, _SAMPLE_CLIPS)
    texts = [clip.text for clip in sample]
    if len(texts) < count_clips(manifest):
        characters = set[str]().union(*texts)
        for clip in iter_manifest(manifest):
            if not characters.issuperset(clip.text):
                characters.update(clip.text)
                texts.append(clip.text)
    return texts


def _adopt_vocabularies(job: Job, config: VocabConfig) -> None:
    """Write the vocabularies of the model that the run only scores."""
    name = job.param("untrained_model")
    if not name:
        raise AsrlabError(NO_TRAINING_CLIPS)
    model = open_model(locate_model(name, job.home))
    unit = model.config.vocab_unit
    if unit != config.unit:
        raise AsrlabError(f"vocab.unit: is {config.unit}, but {name} has {unit}")
    family = family_config(model.config.model, model.config.model_settings)
    tokenizers = family.load_tokenizers(model.vocab, unit)
    with atomic(paths.VOCAB) as folder:
        for head in family.head_specs():
            tokenizer = tokenizers[head.name]
            if not isinstance(tokenizer, Vocabulary):  # its tokens are in the model's settings
                tokenizer = Vocabulary(unit, [BLANK])
            tokenizer.save(folder / head.vocabulary_file)


def text_vocabulary(
    texts: list[str], config: VocabConfig, find: Callable[[str], Path]
) -> Vocabulary:
    """Build a vocabulary from `texts`, or import the one that `config` names and check its fit.

    `find` turns a file's name in the params into its path.
    """
    if not config.vocab_file:
        return estimate_vocabulary(texts, config)
    pieces_file = find(config.pieces_file) if config.pieces_file else None
    vocabulary = import_vocabulary(find(config.vocab_file), config.unit, pieces_file)
    stride = len(texts) // _MAX_CHECKED_TEXTS + 1
    unknown_share = vocabulary.unknown_share(texts[::stride])
    if unknown_share > _MAX_UNKNOWN_TOKEN_SHARE:
        raise AsrlabError(
            f"{config.vocab_file}: lacks {unknown_share:.0%} of the training text's tokens. Check "
            "that text.case and vocab.unit are those that it was made with."
        )
    return vocabulary


def _phone_vocabulary(texts: list[str], phonemizer: Phonemizer, config: PhoneConfig) -> Vocabulary:
    """Collect the phones of `texts`.

    A lexicon must have every word. Any other source may lack some, whose phone is then <unk>.
    """
    missing = phonemizer.missing(texts)
    if missing:
        message = f"{len(missing)} training words have no pronunciation: {first_few(missing)}"
        if config.source == "lexicon":
            raise AsrlabError(
                f"{config.lexicon_file}: {message}. Add them, or set "
                "phones.espeak_fallback to true."
            )
        words = {word for text in texts for word in split_words(text)}
        if len(missing) > _MAX_UNPRONOUNCED_WORD_SHARE * len(words):
            raise AsrlabError(f"phones.source: {config.source} does not suit: {message}")
        log.warning("%s; their phone is <unk>", message)
    pronunciations = [phonemizer(text) for text in texts]
    pronunciations += phonemizer.other_pronunciations(texts)  # which `align` may choose
    return estimate_vocabulary(pronunciations, VocabConfig(unit="phone"))


def make_phonemizer(job: Job) -> Phonemizer:
    """Return the text-to-phones converter for a stage that declares `phones` and `text`."""
    config = job.settings("phones", PhoneConfig)
    lexicon = job.input_file(config.lexicon_file) if config.lexicon_file else None
    return Phonemizer(config, job.settings("text", TextConfig), lexicon)
