"""Loading an ARPA file for shallow fusion: the bundle's own, or one that the user names."""

from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import blame, first_few
from asrlab.lm.arpa import read_arpa
from asrlab.lm.mapped import read_mapped
from asrlab.lm.matching import common_words, match_spelling
from asrlab.lm.model import LanguageModel, build_language_model
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import mapped_lm_path
from asrlab.text.vocab import SPACE


def load_language_model(path: Path) -> LanguageModel:
    """Load an ARPA file that the `lm` stage wrote, and whose spelling is therefore the model's.

    Its memory-mapped form is opened in its place, if that lies beside it and was made from it.
    """
    mapped = open_mapped_form(path)
    if mapped:
        return mapped
    arpa = read_arpa(path)
    with blame(path):
        return build_language_model(arpa)


def open_mapped_form(arpa_path: Path) -> LanguageModel | None:
    """Open the memory-mapped form beside an ARPA file, if there is one that was made from it."""
    path = mapped_lm_path(arpa_path)
    if not path.is_file():
        return None
    lm = read_mapped(path, arpa_path)
    if lm is None:
        log.warning("%s was made from another %s, so it is not used", path, arpa_path.name)
    return lm


def load_external_language_model(
    path: Path, acoustic: AcousticModel, bundled: Path | None
) -> LanguageModel:
    """Load an ARPA file from elsewhere, with its words respelt as the acoustic model spells them.

    Warns if it lacks most of the commonest words of `bundled`, the bundle's own ARPA file.
    """
    model = open_mapped_form(path) or read_arpa(path)
    common = common_words(bundled) if bundled else []
    vocab = acoustic.vocab
    alphabet = {character for token in vocab.tokens for character in vocab.spell(token)}
    if acoustic.config.vocab_unit == "phone":  # its tokens spell nothing, so any script may do
        alphabet = set("".join(common or model.words))
    with blame(path):
        if isinstance(model, LanguageModel):
            lm = match_spelling(model, acoustic.config.text, alphabet)
        else:
            lm = build_language_model(match_spelling(model, acoustic.config.text, alphabet))
    if SPACE in lm.words:  # a model of characters has no words to compare
        return lm
    known = set(lm.words)
    missing = [word for word in common if word not in known]
    # Only a warning, since a small model for a few commands can be meant that way.
    if 2 * len(missing) > len(common):
        log.warning(
            "%s lacks %d of the recogniser's %d commonest words (%s). Is it in other units, or "
            "another language?",
            path,
            len(missing),
            len(common),
            first_few(missing),
        )
    return lm
