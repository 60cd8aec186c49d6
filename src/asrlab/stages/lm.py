"""The `lm` stage: an n-gram language model, estimated from text or imported from an ARPA file."""

from collections.abc import Iterator

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.core.files import read_lines
from asrlab.data.manifest import read_manifest
from asrlab.lm.arpa import Arpa, read_arpa, write_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.lm.matching import match_spelling
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.text.normalize import TextConfig, normalize, split_words
from asrlab.text.vocab import SPACE, split_units

SPEC = StageSpec()

_MAX_OUT_OF_VOCABULARY_SHARE = 1 / 2  # of the training text, for an imported model


def run(job: Job) -> None:
    """Write the language model in ARPA format."""
    config = job.settings("lm", LmConfig)
    transcripts = [clip.text for clip in read_manifest(paths.manifest("train"))]
    if config.arpa_file:
        arpa = _import_arpa(job, config.arpa_file, transcripts)
    else:
        sentences = (split_words(text) for text in _training_text(job, config, transcripts))
        if config.unit == "char":
            sentences = (split_units(" ".join(words), "char") for words in sentences)
        arpa = estimate(sentences, config)
    write_arpa(paths.LM, arpa)
    counts = (f"{len(ngrams.words):,} {n}-grams" for n, ngrams in enumerate(arpa.orders, 1))
    log.info("language model: %s", ", ".join(counts))


def _training_text(job: Job, config: LmConfig, transcripts: list[str]) -> Iterator[str]:
    """Yield the transcripts, and then each normalised line of `lm.text_files`."""
    yield from transcripts
    text_config = job.settings("text", TextConfig)
    for name in config.text_files:
        sentences = (normalize(line, text_config) for _, line in read_lines(job.input_file(name)))
        first_sentence = next((sentence for sentence in sentences if sentence), None)
        if first_sentence is None:
            raise AsrlabError(f"{name}: has no sentences")
        yield first_sentence
        yield from sentences


def _import_arpa(job: Job, name: str, transcripts: list[str]) -> Arpa:
    """Read the user's ARPA file, respell it like the transcripts, and check that it covers them."""
    from asrlab.lm.model import build_language_model  # imports numba, which estimating can spare

    arpa = read_arpa(job.input_file(name))
    alphabet = set("".join(transcripts))
    with blame(name):
        arpa = match_spelling(arpa, job.settings("text", TextConfig), alphabet)
        known = set(build_language_model(arpa).words)
        is_character_model = SPACE in known
        units = []
        for text in transcripts:
            units += split_units(text, "char" if is_character_model else "word")
        missing = [unit for unit in units if unit not in known]
        if missing:
            share = len(missing) / len(units)
            examples = first_few(list(dict.fromkeys(missing)))
            message = f"it lacks {share:.1%} of the training text: {examples}"
            if share > _MAX_OUT_OF_VOCABULARY_SHARE:
                raise AsrlabError(f"{message}. Is it in other units, or another language?")
            log.warning("%s: %s", name, message)
    return arpa
