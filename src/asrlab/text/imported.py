"""Vocabulary files of Paddle, WeNet and TensorflowASR."""

import re
from pathlib import Path

from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import read_text
from asrlab.text.vocab import BLANK, SPACE, UNKNOWN, Unit, Vocabulary

_MARKS = {BLANK, UNKNOWN, "[unk]", "<s>", "</s>", "<sos>", "<eos>", "<sos/eos>", "<blk>", "<pad>"}
_SPACES = {" ", SPACE, "[space]", "\u2581"}


def import_vocabulary(path: Path, unit: Unit, pieces: Path | None) -> Vocabulary:
    """The tokens keep their order, after our `<blank>` and `<unk>`. Other marks are left out."""
    lines = [line.strip() or " " for line in read_text(path).split("\n") if line]
    numbered = [re.fullmatch(r"(\S+)\s+(\d{1,9})", line) for line in lines if line != " "]
    if numbered and all(numbered):  # WeNet's units.txt
        lines = [match[1] for match in sorted(filter(None, numbered), key=lambda m: int(m[2]))]
    if "<S>" in lines:  # TensorflowASR's has comments
        lines = [line for line in lines if not line.startswith("#")]
    tokens = [line for line in lines if line.lower() not in _MARKS]
    if unit == "char":
        tokens = [SPACE if token.lower() in _SPACES else token for token in tokens]
        if longer := [token for token in tokens if len(token) > 1 and token != SPACE]:
            raise AsrlabError(f"{path}: has {first_few(longer)}, so vocab.unit cannot be char")
    else:
        tokens = [token for token in tokens if token != " "]
    if not tokens:
        raise AsrlabError(f"{path}: has no tokens")
    try:
        return Vocabulary(
            unit, [BLANK, UNKNOWN, *dict.fromkeys(tokens)], pieces.read_bytes() if pieces else None
        )
    except RuntimeError:
        raise AsrlabError(f"{pieces}: not a SentencePiece model") from None
