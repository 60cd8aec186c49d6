"""Language codes, as the param `language` and the flag `--language` take them."""

import re

from asrlab.core.errors import AsrlabError

# ISO 639's two or three letters, and perhaps a script or a region, as in BCP 47.
_CODE = re.compile(r"[a-z]{2,3}(-[A-Za-z0-9]{2,8})*")


def check_language(code: str | None) -> None:
    """Raise an `AsrlabError` unless `code` is None or has the form of `nl` or `pt-BR`."""
    if code is None:
        return
    if not isinstance(code, str) or not _CODE.fullmatch(code):
        raise AsrlabError(
            f"language: {code!r} is not a language code; use one such as en, nl or pt-BR"
        )


def primary_language(code: str) -> str:
    """Return a language code without its script and region: `pt` for `pt-BR`."""
    return code.partition("-")[0]
