"""Fuzz the readers of transcripts: `python tests/fuzz_transcripts.py SECONDS [FORMAT...]`.

Each format gets SECONDS of damaged files. A reader may give records or an `AsrlabError`. Any other
exception, or a file that takes over five seconds, is printed with its seed, and the status is 1.
`score` and `trn` fuzz the scoring of two files, and `sources` the lists that `transcribe` takes.
"""

import contextlib
import gzip
import logging
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from functools import cache, partial
from itertools import count
from pathlib import Path

from asrlab import AsrlabError
from asrlab.core.files import read_text
from asrlab.data.manifest import Utterance
from asrlab.project.score import evaluate_files
from asrlab.project.sources import read_sources
from transcript_formats import SCORED, TIMED, UNTIMED, read_files

FORMATS = TIMED | UNTIMED
CUES = [(0, 1300, ">> ANNA: Yes, (sighs) now"), (1300, 2600, 'a "b" é'), (3000, 3700, "1984")]
PIECES = [
    *'\n\r\t,;|"[](){}<>:\\/ \0-#&=@*09²٣♪\ufeff\x1c\u2028',
    *["", "\n\n", "null", "true", "1e999", "NaN", "-1", "[]", "{}", "-->", "\\ud800", "&#0;"],
    *["00:00:01,000", "<v ", "<rt>", ">>", "NOTE", "a: ", "a1", "ts1", "talk.wav", "../", "1.5"],
]
MAX_SECONDS = 5


class Hang(BaseException):
    """Raised by the alarm. It is no `Exception`, so that no reader can catch it."""


def damage(content, draw):
    """Replace, repeat, swap or drop a few tokens, lines or bytes of a file."""
    for _ in range(draw.randint(1, 4)):
        parts = re.split(draw.choice([rb'("[^"]*"|[\w.]+)', rb"(\n)", rb"(\W)"]), content)
        index = draw.randrange(len(parts))
        piece = draw.choice(PIECES).encode()
        replacements = [piece, piece, parts[index] + piece, draw.choice(parts), draw.randbytes(2)]
        if len(content) < 20_000:  # long runs find patterns that take quadratic time
            replacements.append(draw.choice([piece, parts[index][:9]]) * draw.choice([50, 30_000]))
        parts[index] = draw.choice(replacements)
        content = b"".join(parts)
    if draw.random() < 0.05:
        content = gzip.compress(content, mtime=0)
    if draw.random() < 0.1:
        content = content[: draw.randint(0, len(content))]
    return content


def read_damaged(files, seed):
    """Read `files` with one of them damaged, and check that the utterances are well formed."""
    draw = random.Random(seed)
    name = draw.choice(sorted(files))
    damaged = files | {name: damage(files[name].encode(), draw)}
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(AsrlabError):
        for item in read_files(Path(folder), damaged, named=draw.choice(["", "", name])):
            if isinstance(item, Utterance):
                assert isinstance(item.text, str) and isinstance(item.speaker, str)
                assert item.offset is None or (item.offset >= 0 and item.duration > 0)


@cache
def _files_of(name):
    return (FORMATS | SCORED)[name](CUES)


def _write_damaged(folder, names, draw):
    """Write the files of one of the formats `names`, one of them damaged. Return the first."""
    files = _files_of(draw.choice(names))
    damaged = draw.choice(sorted(files))
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        content = damage(text.encode(), draw) if name == damaged else text.encode()
        (folder / name).write_bytes(content)
    return folder / next(iter(files))


def score_damaged(names, seed):
    """Score a damaged file against itself or a sound one, on either side."""
    draw = random.Random(seed)
    names = [draw.choice(names)]
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(AsrlabError):
        damaged = _write_damaged(Path(folder, "damaged"), names, draw)
        for name, text in _files_of(names[0]).items():
            Path(folder, name).write_text(text, encoding="utf-8")
        sound = Path(folder, damaged.name)
        sides = draw.choice([(damaged, sound), (sound, damaged), (damaged, damaged)])
        scored = evaluate_files(*sides, str.lower, {"decoders": ["x"]})
        # An unscored stretch that overlaps a segment rightly takes words from the hypothesis.
        may_drop_words = "ignore_time_segment" in read_text(damaged)
        assert sides[0] != sides[1] or may_drop_words or scored.figures["wer"] == 0


def list_damaged(seed):
    """List the clips of a damaged file, for transcribing or for aligning."""
    draw = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(AsrlabError):
        Path(folder, "talk.wav").touch()
        path = _write_damaged(Path(folder), [*FORMATS, *SCORED], draw)
        for source in read_sources(path, None, None, needs_text=draw.random() < 0.5) or ():
            assert source.error or (source.name and source.offset >= 0)


TARGETS = {
    **{name: partial(read_damaged, _files_of(name)) for name in FORMATS},
    "score": partial(score_damaged, [*FORMATS, *SCORED]),
    "trn": partial(score_damaged, ["trn", "stm-alternatives"]),
    "sources": list_damaged,
}


def _raise_hang(*_):
    raise Hang


def main(seconds, names):
    signal.signal(signal.SIGVTALRM, _raise_hang)
    failures = 0
    logging.disable(logging.WARNING)
    for name in names or TARGETS:
        end = time.monotonic() + seconds
        for seed in count():
            signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SECONDS)
            try:
                TARGETS[name](seed)
            except (Exception, Hang):
                failures += 1
                print(f"{name}, seed {seed}:\n{traceback.format_exc(limit=-3)}")
            if time.monotonic() > end:
                break
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        print(f"{name}: {seed + 1:,} files", flush=True)
    print(f"{failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    with contextlib.chdir(tempfile.gettempdir()):  # out of the repository's own project
        sys.exit(main(float(sys.argv[1]), sys.argv[2:]))
