"""Importing the vocabulary files of Paddle, WeNet and TensorflowASR."""

import re
from pathlib import Path

from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import read_text
from asrlab.text.normalize import PIECE_SPACE
from asrlab.text.vocab import BLANK, SPACE, UNKNOWN, Unit, Vocabulary

# How those toolkits spell their special tokens, and a space, in lower case.
_SPECIAL_TOKENS = {
    *(BLANK, "<blk>", "<pad>", UNKNOWN, "[unk]"),
    *("<s>", "</s>", "<sos>", "<eos>", "<sos/eos>"),
}
_SPACE_TOKENS = {" ", SPACE, "[space]", PIECE_SPACE}
_TOKEN_AND_ID = re.compile(r"(\S+)\s+(\d{1,9})")


def import_vocabulary(path: Path, unit: Unit, pieces: Path | None) -> Vocabulary:
    """Read another toolkit's token list. `pieces` is the SentencePiece model of a subword unit.

    The tokens keep their order, after our `<blank>` and `<unk>`. The toolkit's own special tokens
    are left out, so ids may differ from those in the file.
    """
    tokens = [token for token in _read_tokens(path) if token.lower() not in _SPECIAL_TOKENS]
    if unit == "char":
        tokens = [SPACE if token.lower() in _SPACE_TOKENS else token for token in tokens]
        too_long = [token for token in tokens if len(token) > 1 and token != SPACE]
        if too_long:
            raise AsrlabError(f"{path}: has {first_few(too_long)}, so vocab.unit cannot be char")
    else:
        tokens = [token for token in tokens if token != " "]
    if not tokens:
        raise AsrlabError(f"{path}: has no tokens")
    distinct_tokens = dict.fromkeys(tokens)
    model = pieces.read_bytes() if pieces else None
    try:
        return Vocabulary(unit, [BLANK, UNKNOWN, *distinct_tokens], model)
    except RuntimeError:
        raise AsrlabError(f"{pieces}: not a SentencePiece model") from None


def _read_tokens(path: Path) -> list[str]:
    """Return the tokens of a file in id order. A line of only white space is the token " "."""
    lines = [line.strip() or " " for line in read_text(path).split("\n") if line]
    matches = [_TOKEN_AND_ID.fullmatch(line) for line in lines if line != " "]
    if matches and all(matches):  # WeNet's units.txt
        by_id = sorted(filter(None, matches), key=lambda match: int(match[2]))
        lines = [match[1] for match in by_id]
    if "<S>" in lines:  # TensorflowASR's list, which has comments
        lines = [line for line in lines if not line.startswith("#")]
    return lines
