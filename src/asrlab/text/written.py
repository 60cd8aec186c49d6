"""A transcript with its case and punctuation, for a model that learns to write them."""

from asrlab.text.normalize import TextConfig, normalize

# NFKC would turn the full-width punctuation of Chinese and Japanese into Latin.
_KEEP_WRITING = {"case": "keep", "punctuation": "keep", "unicode_form": "NFC"}


def written_form(raw: str, config: TextConfig) -> str | None:
    """Return a raw transcript under the rules of `config` for tags and numbers alone.

    Returns None if that adds nothing to the normalised text. Capitals throughout add nothing: many
    corpora are typed so.
    """
    written = normalize(raw, config.model_copy(update=_KEEP_WRITING))
    plain = normalize(raw, config)
    if not plain or written in (plain, plain.upper()):
        return None
    return written
