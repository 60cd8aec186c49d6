"""Error rates against jiwer and sclite, and the transcript files they are read from."""

import random

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlab import AsrlabError
from asrlab.data.manifest import Utterance
from asrlab.project.normalizers import choose_normalizer
from asrlab.project.score import evaluate_files
from asrlab.scoring.errors import score
from asrlab.scoring.outcomes import Outcome, score_set
from asrlab.scoring.transcripts import read_transcripts
from helpers import sclite

WORDS = st.sampled_from(["a", "be", "sea", "bee"])


@given(st.lists(st.tuples(st.lists(WORDS, min_size=1), st.lists(WORDS)), min_size=1))
def test_rates_match_jiwer(pairs):
    references, hypotheses = ([" ".join(pair[side]) for pair in pairs] for side in (0, 1))
    found = score(dict(enumerate(references)), dict(enumerate(hypotheses)))
    assert found["wer"] == pytest.approx(100 * jiwer.wer(references, hypotheses), abs=0.0051)
    assert found["cer"] == pytest.approx(100 * jiwer.cer(references, hypotheses), abs=0.0051)


def test_counts_match_sclite(tmp_path):
    draw, references, hypotheses = random.Random(0), {}, {}
    for number in range(200):
        words = [f"w{i}" for i in draw.sample(range(50), draw.randint(1, 12))]
        edits = ([[w]] * 20 + [[], ["other"], [w, "extra"]] for w in words)
        references[f"s-{number}"] = " ".join(words)
        hypotheses[f"s-{number}"] = " ".join(w for ways in edits for w in draw.choice(ways))
    wanted = sclite(references, hypotheses, tmp_path)
    assert min(wanted.values()) > 20
    assert wanted.items() <= score(references, hypotheses).items()


def test_missing_and_empty_texts_count():
    found = score({"1": "a b c", "2": "d", "3": ""}, {"2": "", "3": "x y"})
    assert (found["deletions"], found["insertions"], found["missing"]) == (4, 2, 1)
    assert found["wer"] == 150


def test_a_set_and_its_utterances_get_the_same_counts():
    clips = [
        Utterance("1", "1.wav", "go left now", "ann", duration=1.5, audio_digest="d1"),
        Utterance("2", "2.wav", "stop", "", duration=0.5, audio_digest="d2"),
    ]
    figures, outcomes = score_set(clips, {"1": "go lift now"}, "dev", "beam")
    assert outcomes == [
        Outcome("dev", "beam", "1", "ann", 1.5, "d1", "go left now", "go lift now", 3, 1, 11, 1),
        Outcome("dev", "beam", "2", "", 0.5, "d2", "stop", "", 1, 1, 4, 4),
    ]
    assert (figures["wer"], figures["cer"], figures["missing"]) == (50, 33.33, 1)


def test_mixed_script():
    found = score({"1": "打开wifi router"}, {"1": "打关wifi rooter"})
    assert (found["words"], found["wer"], found["characters"]) == (4, 50, 13)
    unknown = score({"1": "打开厨房"}, {"1": "打开<unk>房"})
    assert unknown["wer"] == unknown["cer"] == 25


def test_a_hypothesis_without_a_reference_is_refused():
    with pytest.raises(AsrlabError, match="no reference: b"):
        score({"a": "x"}, {"b": "x"})


FORMATS = {
    "kaldi": "u1 café (laughs)\nu2\nu3\tb (laughs)\n",
    "trn": "<s> café (laughs) </s> (u1)\n(u2)\nb (laughs) (u3 -123)\n",
    "json": '{"id": "u1", "text": "café (laughs)"}\n{"id": "u2", "text": ""}\n'
    '{"id": "u3", "text": "b (laughs)"}',
}


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n\r\n", "\r"])
def test_files_as_people_save_them(tmp_path, text, encoding, newline):
    (path := tmp_path / "text").write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_transcripts(path) == {"u1": "café (laughs)", "u2": "", "u3": "b (laughs)"}


@pytest.mark.parametrize(
    "content", [b"a x\nb caf\xe9\n", b"a x\na y\n", b'{"id": "a", "text": ""}\n{"id": "b"}\n']
)
def test_a_bad_line_is_named(tmp_path, content):
    (path := tmp_path / "text").write_bytes(content)
    with pytest.raises(AsrlabError, match="text, line 2"):
        read_transcripts(path)


def test_both_sides_are_normalised_unless_exact(tmp_path):
    (tmp_path / "ref").write_text("u1 Hello, cafe\u0301\n", encoding="utf-8")
    (tmp_path / "hyp").write_text("u1 hello café\n", encoding="utf-8")
    for name, wer in {"default": 0, "exact": 50}.items():
        normalize = choose_normalizer(name, None).apply
        scored = evaluate_files(tmp_path / "ref", tmp_path / "hyp", normalize, {"decoders": ["x"]})
        assert scored.figures["wer"] == wer
