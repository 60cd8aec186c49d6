"""Normalisation, vocabularies and phones."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlab import AsrlabError
from asrlab.text.estimate import VocabConfig, estimate_vocabulary
from asrlab.text.normalize import TextConfig, normalize, split_words
from asrlab.text.phones import PhoneConfig, Phonemizer, read_lexicon
from asrlab.text.vocab import Vocabulary

TEXTS = ["don't stop the music", "打开wifi和灯", "o'clock café", "the stop light", "नमस्ते दुनिया"]


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("  Hello,\tWORLD! ", "hello world"),
        ("Don’t say 'no'", "don't say no"),
        ("cafe\u0301 ＡＢ", "café ab"),
        ("नमस्ते।", "नमस्ते"),
        ("打开 wifi 和 灯。", "打开wifi和灯"),
        ("soft\u00adware 5% R&D", "software 5% r&d"),
    ],
)
def test_normalize(written, wanted):
    assert normalize(written, TextConfig()) == wanted


@given(st.text("aB'’ .-\u0301\u00a0\u200b中文İß"))
def test_normalizing_twice_changes_nothing(text):
    once = normalize(text, TextConfig())
    assert normalize(once, TextConfig()) == once


@pytest.mark.parametrize(
    ("language", "written", "wanted"),
    [
        (None, "Well [laughs] <NOISE> 2 <UNK> a<b", "well 2 <unk> a<b"),
        (
            "en",
            "21 of 1,200, the 3rd, 2.5.",
            "twenty one of one thousand two hundred the third two point five",
        ),
        ("en", "007, 1.2.3, 3.10", "zero zero seven one two three three point one zero"),
        ("de", "1.200 und 2,5", "eintausendzweihundert und zwei komma fünf"),
    ],
)
def test_tags_and_numbers(language, written, wanted):
    assert normalize(written, TextConfig(numbers=language)) == wanted


def test_han_counts_by_character_and_latin_by_word():
    assert split_words("打开wifi和the灯") == ["打", "开", "wifi", "和", "the", "灯"]


@pytest.mark.parametrize(
    ("unit", "size"), [("char", None), ("word", None), ("bpe", 48), ("unigram", 38)]
)
def test_text_survives_a_saved_vocabulary(tmp_path, unit, size):
    estimate_vocabulary(TEXTS, VocabConfig(unit=unit, size=size)).save(tmp_path / "vocab.txt")
    vocabulary = Vocabulary.load(tmp_path / "vocab.txt", unit)
    assert len(vocabulary) == (size or len(vocabulary))
    for text in TEXTS:
        assert min(vocabulary.encode(text)) > 1
        assert vocabulary.decode(vocabulary.encode(text)) == text
    assert vocabulary.unknown("the ж") == ["ж"]
    assert vocabulary.encode("the ж")[-1] == 1


@pytest.mark.parametrize("unit", ["bpe", "unigram"])
@pytest.mark.parametrize("size", [5, 5000])
def test_an_impossible_size_is_answered_with_one_that_works(unit, size):
    with pytest.raises(AsrlabError, match=r"use at (least|most) \d+") as error:
        estimate_vocabulary(TEXTS, VocabConfig(unit=unit, size=size))
    limit = int(str(error.value).split()[-1])
    assert len(estimate_vocabulary(TEXTS, VocabConfig(unit=unit, size=limit))) == limit


def test_empty_text_is_reported_as_such():
    with pytest.raises(AsrlabError, match="all empty"):
        estimate_vocabulary(["", ""], VocabConfig(unit="bpe", size=50))


def test_a_cap_keeps_the_frequent_tokens_and_an_alphabet_keeps_its_order():
    capped = estimate_vocabulary(["c b b a a a"], VocabConfig(unit="word", size=4))
    assert capped.tokens == ["<blank>", "<unk>", "a", "b"]
    fixed = estimate_vocabulary(["abc"], VocabConfig(alphabet="b a"))
    assert fixed.tokens == ["<blank>", "b", "<space>", "a"]
    assert fixed.encode("a cb") == [3, 2, 1]


def test_pinyin_reads_characters_in_context():
    phones = Phonemizer(PhoneConfig(source="pinyin"), TextConfig())
    assert phones("银行") == "y in2 h ang2"
    assert phones("行走二") == "x ing2 z ou3 er4"


def test_espeak_phones():
    assert Phonemizer(PhoneConfig(), TextConfig())("sun son灯") == "s ʌ n s ʌ n d eng1"
    with pytest.raises(AsrlabError, match="no voice 'xx-yy'"):
        Phonemizer(PhoneConfig(language="xx-yy"), TextConfig())("sun")


def test_espeak_leaves_nothing_behind_a_process_that_ends_as_stages_do(tmp_path):
    code = "import os, asrlab.text.espeak as e; os._exit(len(e.espeak().phones('go', 'en-us')))"
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])


def test_lexicon_formats(tmp_path):
    path = tmp_path / "words.dic"
    path.write_text(";;; note\nA.  EY\nA  AH\nA(2) EY\nread\t0.7 R IY D # verb\n")
    phones = Phonemizer(PhoneConfig(source="lexicon", lexicon_file="x"), TextConfig(), path)
    assert phones("read a") == "R IY D AH"
    assert phones.missing(["read a book"]) == ["book"]
    path.write_text("a AH\nbook\n")
    with pytest.raises(AsrlabError, match="line 2"):
        read_lexicon(path, TextConfig())
