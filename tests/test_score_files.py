"""`score` on files in every form: how they are told apart, paired and aligned."""

import json
import os
import random
import re
import resource
import shutil
import subprocess

import jiwer
import kaldialign
import openpyxl
import pytest

from asrlab import AsrlabError, Transcript, Word
from asrlab.project.normalizers import choose_normalizer
from asrlab.project.score import evaluate_files
from asrlab.runtime.formats import FORMATS
from asrlab.runtime.inputs import Source
from asrlab.scoring.errors import align_words, score
from transcript_formats import TIMED, srt, table

REFERENCES = ["Yes, shut the window", "play some music"]
HYPOTHESES = ["yes shut a window", "play music"]  # a substitution and a deletion in seven words


@pytest.fixture
def scored(tmp_path, monkeypatch):
    """Writes files by name, and scores the second against the first."""
    monkeypatch.chdir(tmp_path)  # out of the repository's own project

    def run(files, names=None, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        paths = [tmp_path / name for name in names or files]
        normalize = choose_normalizer("default", None).apply
        return evaluate_files(*paths, normalize, {"decoders": ["x"]}, **options)

    return run


def counts(evaluation):
    keys = ("substitutions", "deletions", "insertions", "words")
    return tuple(evaluation.figures[key] for key in keys)


def each(template, texts):
    return "".join(template.format(n=n, text=text) + "\n" for n, text in enumerate(texts, 1))


WITH_IDS = {
    "kaldi.txt": lambda texts: each("u{n} {text}", texts),
    "headed.txt": lambda texts: "id text\n" + each("u{n} {text}", texts),
    "tabs.txt": lambda texts: each("U{n}\t{text}", texts),
    "colons.txt": lambda texts: each("u{n}: {text}", texts),
    "trn.txt": lambda texts: ";; a comment\n" + each("{text} (u{n})", texts),
    "printed.txt": lambda texts: each("/data/my clips/u{n}.wav\t{text}", texts),
    "windows.tsv": lambda texts: "File\tText\n" + each("my clips\\U{n}.WAV\t{text}", texts),
    "header.csv": lambda texts: "Title\n\nText,ID\n" + each('"{text}",u{n}', texts),
    "bare.csv": lambda texts: each('u{n},"{text}"', texts),
    "trailing.csv": lambda texts: each('u{n},"{text}",', texts),
    "semicolons.csv": lambda texts: each('"u{n}";"{text}"', texts),
    "metadata.csv": lambda texts: each("u{n}|{text}|{text}", texts),
    "nemo.json": lambda texts: each('{{"audio_filepath": "u{n}.flac", "text": "{text}"}}', texts),
    "wenet.list": lambda texts: each('{{"key": "u{n}", "wav": "{n}.wav", "txt": "{text}"}}', texts),
    "array.json": lambda texts: json.dumps(
        [{"ID": f"u{n}", "Sentence": text} for n, text in enumerate(texts, 1)], indent=1
    ),
    "all.stm": lambda texts: each("u{n} 1 anna 0.5 2.0 {text}", texts),
}


@pytest.mark.parametrize("name", WITH_IDS)
def test_any_form_is_scored_against_itself_and_against_kaldi_text(scored, name):
    for first, second in ((name, name), (name, "kaldi.txt"), ("kaldi.txt", name)):
        files = {
            f"ref/{first}": WITH_IDS[first](REFERENCES),
            f"hyp/{second}": WITH_IDS[second](HYPOTHESES),
        }
        assert counts(scored(files)) == (1, 1, 0, 7)


def test_a_workbook_and_empty_texts(scored, tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "text"], [1, "go left"], [2], [3, "stop"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    for hypotheses in (
        "1 go left\n2 oh\n3\n",
        "1\tgo left\n2\toh\n3\t\n",
        "1\tgo left\n2\toh\n3\n",
    ):
        assert counts(scored({"h.txt": hypotheses}, ["a.xlsx", "h.txt"])) == (0, 1, 1, 3)


@pytest.mark.parametrize("kind", TIMED)
def test_a_timed_reference_is_scored_against_a_whole_recordings_text(scored, kind):
    files = TIMED[kind]([(0, 1500, REFERENCES[0]), (2000, 3000, REFERENCES[1])])
    names = [next(iter(files)), "hyp.txt"]
    files["hyp.txt"] = f"clips/talk.wav\t{' '.join(HYPOTHESES)}\n"
    assert counts(scored(files, names)) == (1, 1, 0, 7)


@pytest.mark.parametrize("name", FORMATS)
def test_what_transcribe_writes_is_scored(scored, tmp_path, name):
    files = {
        "ref.csv": table(
            [
                ("path", "text"),
                *zip(["a 1.wav", "b.wav", "c.wav"], [*REFERENCES, "no"], strict=True),
            ]
        )
    }
    for stem, text in zip(["a 1", "b", "c"], [*HYPOTHESES, ""], strict=True):
        words = [Word(word, n, n + 0.5, 1.0) for n, word in enumerate(text.split())]
        source = Source(f"clips/{stem}.wav", stem, tmp_path / f"clips/{stem}.wav")
        transcript = Transcript.of(text, words=words, start=0, end=9)
        files[f"out/{stem}{FORMATS[name].ending}"] = FORMATS[name].render([(source, transcript)])
    assert counts(scored(files, ["ref.csv", "out"])) == (1, 2, 0, 8)
    if FORMATS[name].joins:
        files["printed"] = "".join(list(files.values())[1:])
        assert counts(scored(files, ["ref.csv", "printed"])) == (1, 2, 0, 8)


@pytest.mark.parametrize("name", ["text", "json", "ctm"])
def test_separate_channels_are_scored_apart(scored, tmp_path, name):
    result = []
    for channel, text in enumerate(HYPOTHESES):
        words = [Word(word, n, n + 0.5, 1.0) for n, word in enumerate(text.split())]
        source = Source("call.wav", "call", tmp_path / "call.wav", channel=channel)
        result.append((source, Transcript.of(text, words=words, start=0, end=9)))
    stm = f"call A x 0 4 {REFERENCES[0]}\ncall B y 1 4 {REFERENCES[1]}\n"
    assert counts(scored({"a.stm": stm, "hyp": FORMATS[name].render(result)})) == (1, 1, 0, 7)


def test_subtitles_that_are_cut_differently_are_joined(scored):
    reference = srt([(0, 9000, "one two"), (2000, 3000, "three")])  # the first outlasts the next
    for hypothesis in ([(0, 3000, "one two three")], [(0, 900, "one"), (2000, 3000, "two three")]):
        assert counts(scored({"r/a.srt": reference, "h/a.srt": srt(hypothesis)})) == (0, 0, 0, 3)


def test_words_in_a_stretch_that_stm_excludes_do_not_count(scored):
    stm = "a 1 x 0 2 { um / @ } go\na 1 x 2 4 IGNORE_TIME_SEGMENT_IN_SCORING\na 1 x 4 6 left\n"
    ctm = "a 1 0.5 0.5 go\na 1 2.5 0.5 music\na 1 4.5 0.5 lift\n"
    assert counts(scored({"a.stm": stm, "a.ctm": ctm})) == (1, 0, 0, 2)


def test_labels_as_a_spreadsheet_saves_them(scored):
    labels = '"0E-06"\t"1.5"\t"go"\n"\\"\t"80.0"\t"900.0"\n;;\n"2.0"\t"3.0"\t"left"\n'
    assert counts(scored({"a.txt": labels, "h.txt": "go lift"})) == (1, 0, 0, 2)


def test_a_corpus_is_a_reference(scored):
    files = {"c/a.wav": "", "c/a.txt": REFERENCES[0], "c/b.wav": "", "c/b.lab": REFERENCES[1]}
    files["c/untranscribed.wav"] = ""
    files["h"] = f"c/a.wav\t{HYPOTHESES[0]}\nc/b.wav\t{HYPOTHESES[1]}\nc/untranscribed.wav\tx\n"
    assert counts(scored(files, ["c", "h"])) == (1, 1, 0, 7)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "form", "wanted"),
    [
        ("shut the door\nplay on\n", "shut a door\nplay on\n", None, (1, 0, 0, 5)),
        ("shut the door\nplay on\n", "shut a\ndoor\nplay on", None, (1, 0, 0, 5)),
        ("go\nno\nup\n", "go\n\nup no\n", None, (0, 1, 1, 3)),
        ("1984, he said\nno, never\nyes\n", "1984 he said\nno\nyes\n", None, (0, 1, 0, 6)),
        ("1 2 3\n4 5\n", "1 2 3\n4 6\n", None, (1, 0, 0, 5)),
        ("21 pilots\n", "21 pilots\n", "plain", (0, 0, 0, 2)),
        ("anna go\nben up\n", "anna no\nben up\n", "kaldi", (1, 0, 0, 2)),
        ("anna go\nben up\n", "ben up\nanna no\n", None, (1, 0, 0, 2)),
        ("anna go\nben up\n", "no (anna)\nup (ben)\n", None, (1, 0, 0, 2)),
        ("anna\tgo\nben\tup\n", "anna\tno\nben\tup\n", None, (1, 0, 0, 2)),
        ("u1 go, now\nu2\tup\n", "u1 no now\nu2 up\n", None, (1, 0, 0, 3)),
        ("u1 go\nu2 up\n", "u1\nu2\n", None, (0, 2, 0, 2)),
        ("spk-a go\nspk-b up\n", "spk-a no\nspk-b up\n", None, (1, 0, 0, 2)),
        ("u1 go\nu2 up\n", "", None, (0, 2, 0, 2)),
    ],
)
def test_a_first_word_is_an_id_only_where_that_shows(scored, reference, hypothesis, form, wanted):
    assert counts(scored({"r.txt": reference, "h.txt": hypothesis}, form=form)) == wanted


def test_sentences_that_start_with_numbers_get_advice_that_works(scored):
    files = {"r.txt": "12 people came\n40 went\n", "h.txt": "twelve people came\nforty went\n"}
    with pytest.raises(AsrlabError, match="give --format plain"):
        scored(files)
    assert counts(scored(files, form="plain")) == (2, 0, 0, 5)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", "<doc>\n<u>go left</u>\n</doc>\n", "its form is unknown"),
        ("a.docx", b"PK\3\4\0\0", "its form is unknown"),
        ("a.txt", "{\\rtf1 go left}", "markup or data"),
        ("a.txt", "0:01 go\n0:05 left\n", "time stamps"),
        ("a.txt", "go left\nstop\n", "plain text without ids"),
        ("a.txt", "u1\tanna\tgo\nu2\tben\tstop\n", "3 columns and no header"),
        ("a.csv", "Datei,Satz\nu1,go\nu2,stop\n", "no path column among Datei, Satz"),
        ("a.csv", "id,text\nu1,go\nu2,#NAME?\n", "line 3: the transcript is a spreadsheet's error"),
        ("a.txt", "go\ta b.wav\nup\tc d.wav\n", "no path column"),
        ("a.txt", "u1 go\nu1 up\n", "'u1' is used twice"),
        ("a.txt", "x/u1.wav\tgo\ny/u1.wav\tup\n", "could be any of"),
        ("a.trn", "{ go / no (u1)\n(u2)\n", "u1: has a { without a }"),
        ("a.wav", "RIFF", "is a recording"),
    ],
)
def test_what_cannot_be_scored_is_named(scored, name, content, message):
    with pytest.raises(AsrlabError, match=re.escape(message)):
        scored({name: content, "hyp.txt": "u1 go\nu2 stop\n"})


def test_a_file_in_another_folder_is_another_utterance(scored):
    with pytest.raises(AsrlabError, match=r"no reference: dev/1\.wav"):
        scored({"r.txt": "test/1.wav\tgo\n", "h.txt": "dev/1.wav\tgo\n"})


def test_each_side_has_its_own_encoding(scored):
    files = {"r.csv": "id;text\nu1;café\n".encode("cp1252"), "h.txt": "u1 café\n"}
    assert counts(scored(files, encodings=("cp1252", None))) == (0, 0, 0, 1)
    with pytest.raises(AsrlabError, match="--hyp-encoding"):
        scored(files, ["h.txt", "r.csv"])


def test_a_pipe_is_read(scored):
    reading, writing = os.pipe()
    os.write(writing, b"id,text\nu1,no\n")
    os.close(writing)
    assert counts(scored({"r.txt": "u1 go\n"}, ["r.txt", f"/dev/fd/{reading}"])) == (1, 0, 0, 1)
    os.close(reading)


def random_alternatives(draw, depth=0):
    """Return a text with alternatives, and one way to read it."""
    written, spoken = [], []
    for _ in range(draw.randint(1, 2 if depth else 7)):
        if depth < 2 and draw.random() < 0.3:
            choices = [random_alternatives(draw, depth + 1) for _ in range(2)]
            choices += [("@", "")] * draw.randint(0, 1)
            written.append("{ " + " / ".join(text for text, _ in choices) + " }")
            spoken.append(draw.choice(choices)[1])
        else:
            written.append(f"w{draw.randrange(30)}")
            spoken.append(written[-1])
    return " ".join(written), " ".join(spoken)


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs sclite, from Debian's sctk")
@pytest.mark.parametrize("sides", [("ref", "hyp"), ("hyp", "ref")])
def test_alternatives_match_sclite(scored, tmp_path, sides):
    draw = random.Random(0)
    files = {"ref.trn": "", "hyp.trn": ""}
    for number in range(300):
        written, spoken = random_alternatives(draw)
        edits = ([word] * 12 + ["", "other", f"{word} extra"] for word in spoken.split())
        files[f"{sides[0]}.trn"] += f"{written} (s-{number})\n"
        files[f"{sides[1]}.trn"] += f"{' '.join(map(draw.choice, edits))} (S-{number})\n"
    outcomes = scored(files).outcomes
    command = "sctk sclite -r ref.trn trn -h hyp.trn trn -i rm -o pra stdout"
    report = subprocess.check_output(command.split(), cwd=tmp_path, text=True)
    found = re.findall(r"id: \((\S+)\)\nScores: \(.*\) (\d+) (\d+) (\d+) (\d+)", report)
    wanted = {key: [int(count) for count in rest] for key, *rest in found}
    assert len(wanted) == 300
    for outcome in outcomes:
        correct, substituted, deleted, inserted = wanted[outcome.id.lower()]
        assert outcome.word_errors == substituted + deleted + inserted
        assert outcome.words == correct + substituted + deleted


def test_alternatives_on_both_sides(scored):
    files = {"r.trn": "{ a / b c } and/or {x/y} (u1)\n", "h.trn": "{ d / b } c and/or @ y (u1)\n"}
    assert counts(scored(files)) == (0, 0, 0, 5)


def test_a_long_line_is_aligned_in_little_memory():
    draw = random.Random(0)
    words = [f"w{draw.randrange(300)}" for _ in range(4000)]
    edits = ([word] * 20 + ["", "other", f"{word} extra"] for word in words)
    reference = " ".join(words)
    hypothesis = " ".join(" ".join(map(draw.choice, edits)).split())
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = score({"1": reference}, {"1": hypothesis})
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000  # kB
    wanted = kaldialign.edit_distance(words, hypothesis.split())["total"]
    assert found["substitutions"] + found["deletions"] + found["insertions"] == wanted
    assert found["cer"] == pytest.approx(100 * jiwer.cer(reference, hypothesis), abs=0.0051)
    sides = zip(*align_words(reference, hypothesis), strict=True)
    assert [" ".join(filter(None, side)) for side in sides] == [reference, hypothesis]


def test_a_long_utterance_may_have_alternatives_on_one_side_only(scored):
    words = "go " * 7000
    files = {"r.trn": f"{{ a / b }} {words}(u1)\n", "h.trn": f"b {words}(u1)\n"}
    assert counts(scored(files)) == (0, 0, 0, 7001)
    with pytest.raises(AsrlabError, match="alternatives on both sides"):
        scored(files | {"h.trn": "{ b / c } go (u1)\n"})


def test_a_recording_that_is_listed_with_times_and_without_is_refused(scored):
    rows = "path,start,end,text\ntalk.wav,0,1,go\n"
    with pytest.raises(AsrlabError, match="both with times and without"):
        scored({"r.csv": rows + "talk.wav,,,up\n", "h.csv": rows + "talk.wav,1,2,up\n"})
