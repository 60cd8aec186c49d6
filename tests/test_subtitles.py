"""Grouping words into subtitles of two balanced lines."""

import pysubs2
from hypothesis import given
from hypothesis import strategies as st

from asrlab import Transcript, Word
from asrlab.runtime.formats import FORMATS
from asrlab.runtime.inputs import Source
from asrlab.runtime.subtitles import make_subtitles


def timed(texts, seconds=0.25):
    return [Word(text, n * seconds, (n + 1) * seconds, 1) for n, text in enumerate(texts)]


def lines_of(words):
    return [subtitle.lines for subtitle in make_subtitles(words)]


@given(st.lists(st.integers(1, 12), min_size=2, max_size=80), st.sampled_from([0.1, 0.3, 1.0]))
def test_lines_are_balanced_and_no_word_is_alone(lengths, seconds):
    texts = ["x" * length for length in lengths]
    subtitles = list(make_subtitles(timed(texts, seconds)))
    assert [word for cue in subtitles for line in cue.lines for word in line.split()] == texts
    for start, end, lines in subtitles:
        assert end - start <= 6
        assert all(len(line) <= 42 and " " in line for line in lines)
        words = " ".join(lines).split()
        assert len(lines) == (1 if len(" ".join(words)) <= 42 else 2)
        if len(lines) == 2:
            splits = [(words[:n], words[n:]) for n in range(2, len(words) - 1)]
            best = min(max(len(" ".join(line)) for line in split) for split in splits)
            assert max(map(len, lines)) == best


def test_one_word_too_many_makes_two_even_subtitles():
    assert lines_of(timed(["word"] * 17)) in (
        [["word " * 7 + "word"], ["word " * 3 + "word", "word " * 4 + "word"]],
        [["word " * 3 + "word", "word " * 4 + "word"], ["word " * 7 + "word"]],
    )


def test_cuts_favour_punctuation_and_pauses():
    words = timed(["word"] * 6 + ["end."] + ["word"] * 13)
    assert lines_of(words)[0][-1].endswith("end.")
    words = timed(["word"] * 20)
    words[13:] = [word.later(0.6) for word in words[13:]]
    assert [cue.start for cue in make_subtitles(words)] == [0, words[13].start]


def test_han_takes_two_columns_and_a_long_word_stays_whole():
    assert lines_of(timed("\u4e2d" * 30, 0.1)) == [["\u4e2d" * 15] * 2]
    assert lines_of(timed(["x" * 100])) == [["x" * 100]]
    assert lines_of([]) == []


def test_another_reader_finds_both_lines():
    transcript = Transcript.of("", words=timed(["word"] * 12), end=3)
    for name in ("srt", "vtt"):
        content = FORMATS[name].render([(Source("a", "a", None), transcript)])
        (cue,) = pysubs2.SSAFile.from_string(content)
        assert cue.plaintext.split("\n") == ["word " * 5 + "word"] * 2
