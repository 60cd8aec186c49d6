"""The `lm` stage: an n-gram language model, estimated from text or imported from an ARPA file."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.core.files import read_lines, remove, write_bytes
from asrlab.data.manifest import read_manifest
from asrlab.lm.arpa import read_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.matching import match_spelling
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.lm_download import download_arpa
from asrlab.stages.spec import StageSpec
from asrlab.stages.training_clips import training_sample
from asrlab.text.normalize import TextConfig, normalize_lines, split_words
from asrlab.text.vocab import SPACE, split_units

if TYPE_CHECKING:
    from asrlab.lm.sorted_model import SortedModel

SPEC = StageSpec()

_MAX_OUT_OF_VOCABULARY_SHARE = 1 / 2  # of the training text, for an imported model
_SAMPLE_CLIPS = 500_000  # of a set in shards: some 17 million words of read speech
_CHECKED_CLIPS = 100_000  # of a set in shards, that an imported model is checked against
_BLOCK_CHARACTERS = 50_000  # of text that is normalised at once


def run(job: Job) -> None:
    """Write the language model in ARPA format, and in its memory-mapped form."""
    from asrlab.lm.storage import save_estimated

    config = job.settings("lm", LmConfig)
    if config.arpa_file:
        counts = _import_arpa(job, job.input_file(config.arpa_file), config.arpa_file)
    elif config.download_url and not config.text_files:
        counts = _import_download(job, config.download_url, config.download_sha256)
    elif not config.text_files and not _has_training_clips():
        log.info("there is no training text, so there is no language model")
        write_bytes(paths.LM, b"")
        write_bytes(paths.MAPPED_LM, b"")
        return
    else:
        model = _estimate(job, config)
        save_estimated(model, paths.LM, paths.MAPPED_LM)
        counts = model.counts
    sizes = (f"{count:,} {order}-grams" for order, count in enumerate(counts, 1))
    log.info("language model: %s", ", ".join(sizes))


def _estimate(job: Job, config: LmConfig) -> "SortedModel":
    """Estimate a model from the transcripts and `lm.text_files`, pooled or interpolated."""
    from asrlab.lm.estimate import estimate_each
    from asrlab.lm.interpolate import choose_weights, interpolate

    text_config = job.settings("text", TextConfig)
    names = list(config.text_files)
    texts = []
    if _has_training_clips():
        names.insert(0, "the transcripts")
        texts.append(_in_units(_spaced(_training_transcripts(config)), config))
    for name in config.text_files:
        blocks = _read_normalized(job.input_file(name), name, text_config)
        texts.append(_in_units(blocks, config))
    if not config.interpolate or len(texts) == 1:
        (model,) = estimate_each([chain.from_iterable(texts)], config)
        return model
    models = estimate_each(texts, config)
    dev = [line.split() for line in _in_units(_spaced(_transcripts("dev")), config)]
    with blame("lm.interpolate: the dev set"):
        weights = choose_weights(models, dev)
    named_weights = zip(names, weights, strict=True)
    shares = (f"{weight:.3f} for {name}" for name, weight in named_weights)
    log.info("interpolation weights: %s", ", ".join(shares))
    return interpolate(models, weights)


def _has_training_clips() -> bool:
    return paths.has_content(paths.manifest("train"))


def _transcripts(set_name: str) -> list[str]:
    """Return the normalised transcripts of a set."""
    return [clip.text for clip in read_manifest(paths.manifest(set_name))]


def _training_transcripts(config: LmConfig) -> Iterator[str]:
    """Yield the training transcripts, or a sample of them."""
    clips = training_sample("language model", config.sample_clips, _SAMPLE_CLIPS)
    return (clip.text for clip in clips)


def _spaced(transcripts: Iterable[str]) -> Iterator[str]:
    """Yield the transcripts with a space between any two words, also Han ones."""
    return (" ".join(split_words(text)) for text in transcripts)


def _in_units(blocks: Iterable[str], config: LmConfig) -> Iterator[str]:
    """Yield blocks of lines of words as they are, or for a character model spelt out."""
    for block in blocks:
        if config.unit == "word":
            yield block
            continue
        lines = (" ".join(line.split()) for line in block.split("\n"))
        yield "\n".join(" ".join(split_units(line, "char")) for line in lines)


def _read_normalized(path: Path, name: str, config: TextConfig) -> Iterator[str]:
    """Yield the normalised lines of a text file in blocks. The params call the file `name`."""
    has_words = False
    for lines in _read_in_blocks(path):
        block = normalize_lines(lines, config)
        has_words = has_words or bool(block.strip())
        yield block
    if not has_words:
        raise AsrlabError(f"{name}: has no sentences")


def _read_in_blocks(path: Path) -> Iterator[list[str]]:
    """Yield the lines of a text file, in lists of about `_BLOCK_CHARACTERS`."""
    lines = []
    characters = 0
    for _, line in read_lines(path):
        lines.append(line)
        characters += len(line)
        if characters >= _BLOCK_CHARACTERS:
            yield lines
            lines = []
            characters = 0
    if lines:
        yield lines


def _import_download(job: Job, url: str, sha256: str | None) -> list[int]:
    """Download an ARPA file and import it. Return the number of n-grams of each order."""
    path = download_arpa(url, sha256, job.home)
    try:
        return _import_arpa(job, path, url)
    except AsrlabError:
        if not sha256:  # the download may be what is wrong, so the next run repeats it
            remove(path)
        raise


def _import_arpa(job: Job, path: Path, name: str) -> list[int]:
    """Respell an ARPA file like the transcripts, check that it covers them, and write it.

    `name` is the file's in the params. Returns the number of n-grams of each order.
    """
    from asrlab.lm.storage import index_as_written, save_imported

    # They only check the model, so a corpus of only scored sets may lend its own.
    sample = training_sample("the model's coverage", None, _CHECKED_CLIPS)
    transcripts = [clip.text for clip in sample] or _transcripts("dev") or _transcripts("test")
    arpa = read_arpa(path)
    alphabet = set("".join(transcripts))
    with blame(name):
        arpa = match_spelling(arpa, job.settings("text", TextConfig), alphabet)
        lm = index_as_written(arpa)
        _check_coverage(set(lm.words), transcripts, name)
    save_imported(arpa, lm, paths.LM, paths.MAPPED_LM)
    return [len(ngrams.words) for ngrams in arpa.orders]


def _check_coverage(known: set[str], transcripts: list[str], name: str) -> None:
    """Warn if a model's `known` words lack some training text, and refuse if they lack most."""
    is_character_model = SPACE in known
    units = []
    for text in transcripts:
        units += split_units(text, "char" if is_character_model else "word")
    missing = [unit for unit in units if unit not in known]
    if not missing:
        return
    share = len(missing) / len(units)
    examples = first_few(list(dict.fromkeys(missing)))
    message = f"it lacks {share:.1%} of the training text: {examples}"
    if share > _MAX_OUT_OF_VOCABULARY_SHARE:
        raise AsrlabError(f"{message}. Is it in other units, or another language?")
    log.warning("%s: %s", name, message)
