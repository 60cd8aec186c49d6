"""The `lexicon` stage: pronunciations of the language model's words, for the lexicon search."""

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import atomic
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import ScanContext, StageSpec
from asrlab.stages.vocab import make_phonemizer
from asrlab.text.vocab import SPACE


def _need_for_lexicon(context: ScanContext) -> dict[str, bool]:
    """Return whether the run needs a lexicon. No other change of `decoders` reruns the stage."""
    params = context.params
    return {"needs_lexicon": "lexicon" in params.decoders or params.vocab.unit == "phone"}


SPEC = StageSpec(derived_params=_need_for_lexicon)


def run(job: Job) -> None:
    """Fill the stage's folder, or leave it empty if the run needs no lexicon."""
    with atomic(paths.LEXICON) as folder:
        folder.mkdir()
        if not job.param("needs_lexicon"):
            return
        from asrlab.text.lexicon import write_lexicon

        words = _language_model_words()
        write_lexicon(folder, make_phonemizer(job), words)
        log.info("lexicon: %s words of the language model", f"{len(words):,}")


def _language_model_words() -> list[str]:
    """Return the language model's words, without special tokens such as `<s>`."""
    from asrlab.lm.arpa import is_special, read_arpa

    if not paths.has_content(paths.LM):
        raise AsrlabError("a lexicon needs a language model; set lm.text_files or lm.arpa_file")
    words = read_arpa(paths.LM, highest=1).words
    if SPACE in words:
        raise AsrlabError(
            "a lexicon needs a language model over words, and this one is over characters. "
            "Set lm.unit to word, or import another model."
        )
    return [word for word in words if not is_special(word)]
