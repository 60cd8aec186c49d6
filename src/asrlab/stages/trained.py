"""The trained model, from the files of the stages before `tune`."""

from collections.abc import Mapping
from typing import Any

from asrlab.core.files import read_json
from asrlab.runtime.bundle import Bundle, find_lexicon, parse_bundle_config
from asrlab.stages import paths


def trained_bundle(decoding: Mapping[str, Any]) -> Bundle:
    """Return the model with its files where earlier stages wrote them.

    `decoding` has the keys of the bundle's config that training does not set.
    """
    config = parse_bundle_config({**read_json(paths.MODEL_CONFIG), **decoding})
    return Bundle(
        config,
        paths.WEIGHTS,
        paths.NORMALIZER,
        paths.VOCAB,
        paths.LM if paths.has_content(paths.LM) else None,
        lexicon=find_lexicon(paths.LEXICON),
        pretrained=paths.PRETRAINED,
    )
