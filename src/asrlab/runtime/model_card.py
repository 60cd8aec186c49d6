"""The languages and the licence that a public model's card states."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import read_text
from asrlab.core.yaml import parse_yaml
from asrlab.text.language import primary_language

CARD_FILE = "README.md"

_FRONT_MATTER = re.compile(r"\s*---\n(.*?)\n---", re.DOTALL)


def _read_front_matter(folder: Path) -> dict[str, Any]:
    """Return the metadata of the card in `folder`. Without a readable card there is none."""
    try:
        match = _FRONT_MATTER.match(read_text(folder / CARD_FILE))
        metadata = parse_yaml(match[1], CARD_FILE) if match else None
    except AsrlabError:
        return {}
    return metadata if isinstance(metadata, dict) else {}


def read_licence(folder: Path) -> str | None:
    """Return the licence that the card in `folder` states, such as `apache-2.0`."""
    metadata = _read_front_matter(folder)
    stated = metadata.get("license_name") or metadata.get("license")  # the first goes with `other`
    names = stated if isinstance(stated, list) else [stated]
    return ", ".join(name for name in names if isinstance(name, str)) or None


def read_languages(folder: Path) -> list[str]:
    """Return the language codes that the card in `folder` states."""
    stated = _read_front_matter(folder).get("language")
    codes = stated if isinstance(stated, list) else [stated]
    return [primary_language(code).lower() for code in codes if isinstance(code, str)]


def warn_of_other_language(language: str, stated: Sequence[str], name: str) -> None:
    """Warn if the model `name`, whose card has the languages `stated`, is not for `language`."""
    code = primary_language(language)
    # A card may write `nld` for `nl`, or only say "multilingual".
    is_comparable = any(len(other) == len(code) for other in stated)
    if is_comparable and code not in stated and "multilingual" not in stated:
        log.warning(
            "the language is %s, but the card of %s lists only %s. Expect many errors, and prefer "
            "a model that has learnt %s.",
            *(language, name, first_few(stated), language),
        )
