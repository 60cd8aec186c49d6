"""The n-gram model: from training transcripts and the user's text, or the user's own."""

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


def run(job: Job) -> None:
    config = job.settings("lm", LmConfig)
    texts = [clip.text for clip in read_manifest(paths.manifest("train"))]
    if config.arpa_file:
        arpa = _read_own(job, config.arpa_file, texts)
    else:
        sentences = (split_words(text) for text in _all_text(job, config, texts))
        if config.unit == "char":
            sentences = (split_units(" ".join(words), "char") for words in sentences)
        arpa = estimate(sentences, config)
    write_arpa(paths.LM, arpa)
    counts = (f"{len(ngrams.words):,} {n}-grams" for n, ngrams in enumerate(arpa.orders, 1))
    log.info("language model: %s", ", ".join(counts))


def _all_text(job: Job, config: LmConfig, transcripts: list[str]) -> Iterator[str]:
    yield from transcripts
    text = job.settings("text", TextConfig)
    for name in config.text_files:
        lines = (normalize(line, text) for _, line in read_lines(job.input_file(name)))
        if not (first := next(filter(None, lines), None)):
            raise AsrlabError(f"{name}: has no sentences")
        yield first
        yield from lines


def _read_own(job: Job, name: str, texts: list[str]) -> Arpa:
    from asrlab.lm.model import build_language_model  # numba, which estimating does not need

    arpa = read_arpa(job.input_file(name))
    with blame(name):
        arpa = match_spelling(arpa, job.settings("text", TextConfig), {*"".join(texts)})
        known = set(build_language_model(arpa).words)
        units = [
            u for text in texts for u in split_units(text, "char" if SPACE in known else "word")
        ]
        if missing := [unit for unit in units if unit not in known]:
            examples = first_few(list(dict.fromkeys(missing)))
            message = f"it lacks {len(missing) / len(units):.1%} of the training text: {examples}"
            if 2 * len(missing) > len(units):
                raise AsrlabError(f"{message}. Is it in other units, or another language?")
            log.warning("%s: %s", name, message)
    return arpa
