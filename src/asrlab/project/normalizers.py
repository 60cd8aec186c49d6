"""The ways in which `evaluate` and `score` can normalise texts before they count errors."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from asrlab.core.config import flatten
from asrlab.core.errors import AsrlabError, blame, needs_extra
from asrlab.core.files import read_json
from asrlab.core.progress import progress
from asrlab.text.language import check_language, primary_language
from asrlab.text.normalize import AS_WRITTEN, TextConfig, join_words, normalize
from asrlab.text.number_words import find_speller

# Whisper's table of British and American spellings. A commit is read from the cache, once there.
_SPELLINGS_MODEL = "openai/whisper-tiny"
_SPELLINGS_COMMIT = "169d4a4341b33bc18d8881c4b69c2e104e1cc0af"
_SPELLINGS_FILE = "normalizer.json"


class Normalizer(NamedTuple):
    """A function from text to normalised text, and the params that describe it."""

    apply: Callable[[str], str]
    params: dict[str, Any]  # by dotted key


def choose_normalizer(name: str, language: str | None) -> Normalizer:
    """Return the normaliser that `--normalizer` names, for texts in `language`."""
    check_language(language)
    builders: dict[str, Callable[[], Normalizer]] = {
        "default": lambda: _own_normalizer(name, TextConfig(language=language)),
        "numbers": lambda: _own_normalizer(name, _number_rules(language)),
        "whisper": lambda: _whisper_normalizer(primary_language(language or "en") == "en"),
        "exact": lambda: _own_normalizer(name, AS_WRITTEN),
        "project": lambda: _own_normalizer(name, _project_rules()),
    }
    return builders[name]()


def _own_normalizer(name: str, config: TextConfig) -> Normalizer:
    params = {"normalizer": name, **dict(flatten(config.model_dump(), "text."))}
    return Normalizer(partial(normalize, config=config), params)


def _project_rules() -> TextConfig:
    """Return the `text` params of the project in the working folder."""
    from asrlab.pipeline.project import Project

    with blame("--normalizer project"):
        return Project().params.text


def _number_rules(language: str | None) -> TextConfig:
    """Return the default rules, with digits spelt out in `language`."""
    if not language:
        raise AsrlabError("--normalizer numbers spells digits out, so it needs --language")
    with blame("--normalizer numbers"):
        return TextConfig(numbers=find_speller(language), language=language)


def _whisper_normalizer(is_english: bool) -> Normalizer:
    """Return the Whisper paper's normaliser for English, or its basic one for other languages."""
    from asrlab.runtime.hub import download

    with progress("importing transformers", None):
        try:
            from transformers.models.whisper import english_normalizer
        except ImportError:
            raise AsrlabError(f"--normalizer whisper {needs_extra('pretrained')}") from None
    if is_english:
        with blame(f"--normalizer whisper needs {_SPELLINGS_FILE} of {_SPELLINGS_MODEL}"):
            folder = download(_SPELLINGS_MODEL, _SPELLINGS_COMMIT, [_SPELLINGS_FILE])
        rules = english_normalizer.EnglishTextNormalizer(read_json(folder / _SPELLINGS_FILE))
    else:
        rules = english_normalizer.BasicTextNormalizer()
    name = "whisper" if is_english else "whisper (basic)"
    return Normalizer(lambda text: join_words(rules(text).split()), {"normalizer": name})
