"""A transcript with its case and punctuation, for a model that learns to write them."""

from asrlab.text.normalize import TextConfig, normalize

# NFKC would turn the full-width punctuation of Chinese and Japanese into Latin.
_KEEP_WRITING = {"case": "keep", "punctuation": "keep", "unicode_form": "NFC"}


def written_form(raw: str, normalized: str, config: TextConfig) -> str | None:
    """Return a raw transcript under the rules of `config` for tags and numbers alone.

    Returns None if that adds nothing to its `normalized` form. Capitals throughout add nothing:
    many corpora are typed so.
    """
    plain_forms = (normalized, normalized.upper())
    if not normalized or raw in plain_forms:
        return None
    written = normalize(raw, config.model_copy(update=_KEEP_WRITING))
    return None if written in plain_forms else written
