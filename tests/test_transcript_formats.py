"""Timed transcripts, what is not speech in a transcript, and text in any encoding."""

import codecs
import gzip
import json
import logging
import tempfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asrlab import AsrlabError
from asrlab.core import files
from asrlab.corpora import commonvoice, custom
from asrlab.corpora.layouts.cells import read_workbook
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.shards.finding import find_named
from asrlab.data import overlaps
from asrlab.data.manifest import Rejected, Utterance
from asrlab.project.check import check_corpus
from asrlab.runtime.inputs import find_sources
from corpus_tools import write_noise
from fuzz_transcripts import CUES, FORMATS, read_damaged
from transcript_formats import TIMED, cues_of, elan, flat_task, praat, read_files, srt

WORDS = st.sampled_from(["go", "Zoë", "it's", "12", "yes,", '"no"', "R&D", "你好", "a;b"])
THREE = [(0, 1000, "red"), (1000, 2500, "dark green"), (3000, 4000, "blue")]


@st.composite
def recordings(draw):
    """Cues in order, with or without gaps, the first at 0. No two have the same text."""
    cues = []
    start = 0
    for index in range(draw(st.integers(1, 4))):
        end = start + 10 * draw(st.integers(20, 900))
        cues.append((start, end, " ".join([f"w{index}", *draw(st.lists(WORDS, max_size=3))])))
        start = end + 10 * draw(st.sampled_from([0, 35, 400_000]))
    return cues


@pytest.mark.parametrize("name", TIMED)
@settings(max_examples=8)
@given(
    recordings(), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["utf-8-sig", "utf-16"])
)
def test_every_timed_format_gives_its_cues_back(name, cues, line_end, encoding):
    if name == "elan":  # XML declares its encoding
        encoding = "utf-8"
    written = TIMED[name](cues).items()
    content = {file: text.replace("\n", line_end).encode(encoding) for file, text in written}
    with tempfile.TemporaryDirectory() as folder:
        items = read_files(Path(folder), content)
    assert cues_of(items) == cues
    assert len({item.id for item in items}) == len(items) == len(cues)


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_files_give_records_or_our_own_error(name):
    content = FORMATS[name](CUES)
    for seed in range(12):
        read_damaged(content, seed)


def screens(*texts):
    return [(1000 * index, 1000 * index + 1000, text) for index, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("shown", "spoken"),
    [
        (screens("a b", "a b\nc", "a b\nc\nd", "c\nd\ne"), screens("a b", "c", "d", "e")),
        (screens("a", "a b", "a b c", "d"), [(0, 3000, "a b c"), (3000, 4000, "d")]),
        (screens("no", "no", "no"), screens("no", "no", "no")),
        (
            screens("ええ、\nそれは\nいい", "ฉันชอบ\nกาแฟ ดำ"),
            screens("ええ、それはいい", "ฉันชอบกาแฟ ดำ"),
        ),
        (screens("え", "ええ", "ええと", "はい"), [(0, 3000, "ええと"), (3000, 4000, "はい")]),
        (screens("no", "no way"), screens("no", "no way")),
        ([(1000, 3000, "b"), (0, 2000, "a")], [(0, 1000, "a"), (1000, 3000, "b")]),
        ([(0, 900, "top"), (0, 1000, "bottom")], [(0, 1000, "top bottom")]),
        ([(0, 9000, "long"), (2000, 3000, "yes")], [(2000, 3000, "yes")]),
        ([(0, 2000, "on"), (500, 900, "(music)"), (900, 950, "♪♪")], [(0, 2000, "on")]),
    ],
)
def test_captions_that_roll_or_overlap(tmp_path, shown, spoken):
    items = read_files(tmp_path, {"talk.srt": srt(shown)})
    assert cues_of(items) == spoken
    assert all(item.spare for item in items if isinstance(item, Rejected))


@pytest.mark.parametrize(
    ("shown", "spoken"),
    [
        ("&gt;&gt; Dr. Lee: Hello. &gt;&gt; BOB: HI.", "Hello. HI."),
        ("- MAN 2: Stop!\n- Why?", "Stop! Why?"),
        ("(door\nslams)\\Ncome\\hin", "[door slams] come in"),
        ("# la la #\n♫ la ♫", "la la la"),
        ("Listen: it is 10:30", "Listen: it is 10:30"),
        ("HE SAID: GO", "HE SAID: GO"),
        ('<font color="red"><ruby>東<rt>ひがし</rt></ruby></font> -5', "東 -5"),
        ("It was\n1984", "It was 1984"),
    ],
)
def test_marks_in_a_cue_are_not_words(tmp_path, shown, spoken):
    items = read_files(tmp_path, {"talk.srt": srt(screens("one", "two", shown))})
    assert [(item.text, item.speaker) for item in items][2] == (spoken, "")


def test_names_give_speakers_if_every_cue_has_one(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    items = read_files(tmp_path, {"talk.srt": srt(screens("Ann Lee: a", "Bo: b", "ANN  LEE: c"))})
    assert [(c.speaker, c.text) for c in items] == [("Ann Lee", "a"), ("Bo", "b"), ("Ann Lee", "c")]
    assert "names that are removed from cues: 3" in caplog.text
    assert "differs only in case or spaces: 1" in caplog.text


def test_a_bad_timing_line_costs_only_its_cue(tmp_path):
    items = read_files(
        tmp_path, {"talk.srt": srt(THREE).replace("000 --> 00:00:02", "000 -> 0:0:2")}
    )
    assert cues_of(items) == [THREE[0], THREE[2]]
    assert (items[2].id, items[2].reason) == ("talk.srt, line 6", "expected START --> END")


def test_each_speakers_tier_is_read_and_a_doubtful_one_is_not(tmp_path):
    items = read_files(tmp_path, {"talk.TextGrid": praat({"Ann": THREE[::2], "Bo": THREE[1:2]})})
    assert (cues_of(items), [item.speaker for item in items]) == (THREE, ["Ann", "Bo", "Ann"])
    two_languages = {"talk.TextGrid": praat({"English": THREE, "Dutch": [(0, 1000, "rood")]})}
    (refused,) = read_files(tmp_path, two_languages)
    assert "corpora.custom.tiers" in refused.reason and "'English', 'Dutch'" in refused.reason
    assert cues_of(read_files(tmp_path, two_languages, tiers=["english"])) == THREE


def test_an_aligners_words_are_joined_at_pauses_unless_its_input_is_there(tmp_path):
    grid = {"talk.TextGrid": praat({"ann - words": THREE, "ann - phones": [(0, 300, "R")]})}
    items = read_files(tmp_path, grid)
    assert (cues_of(items), items[0].speaker) == ([(0, 2500, "red dark green"), THREE[2]], "ann")
    assert [item.text for item in read_files(tmp_path, {"talk.lab": "as typed"})] == ["as typed"]


def test_elan_counts_from_the_recordings_time_origin(tmp_path):
    (item,) = read_files(tmp_path, {"talk.eaf": elan(THREE[:1], origin=250)})
    assert (item.offset, item.duration, item.speaker) == (0.25, 1, "Anna")


def test_stm_marks_and_channels(tmp_path):
    stm = (
        "talk A ann 0 1 <o,f0,female> the(2) { ok / okay } (uh) {COUGH} end\n"
        "talk B bo 0 1 <unk> yes\n"
        "talk A ann 1 2 IGNORE_TIME_SEGMENT_IN_SCORING\n"
        "talk A inter_segment_gap 2 3\n"
        "talk A ann 3\n"
    )
    first, second, bad = read_files(tmp_path, {"test.stm": stm})
    assert (first.text, first.channel, first.split) == ("the ok uh [COUGH] end", 0, "test")
    assert (second.text, second.channel, bad.id) == ("<unk> yes", 1, "test.stm, line 5")


def test_a_listed_name_may_be_too_long_for_a_file(tmp_path):
    name = "n" * 300
    (item,) = read_files(tmp_path, {"talk.stm": f"{name} A ann 0 1 yes\n"})
    assert (Path(item.audio_filepath).name, item.text) == ("talk.wav", "yes")
    (tmp_path / "a.tar").touch()
    (tmp_path / "data.list").write_text(f"{name}/a.tar\n")
    assert [shard.name for shard in find_named(CorpusFolder(tmp_path), "data.list")] == ["a.tar"]


def test_label_studio_tasks_that_give_no_clip(tmp_path):
    unlabelled = {"data": {"audio": "talk.wav"}, "annotations": [], "predictions": [{"result": []}]}
    item = read_files(tmp_path, {"p.json": json.dumps([unlabelled])})[0]
    assert (item.reason, item.spare) == ("nobody has transcribed it", True)
    uneven = flat_task(THREE) | {"transcription": ["red", "blue"]}
    assert (
        "3 regions and 2 texts" in read_files(tmp_path, {"p.json": json.dumps([uneven])})[0].reason
    )


@pytest.mark.parametrize(
    ("listed", "found"),
    [
        ("/data/upload/3/1f2e3d4c-my%20take.wav", "more/my take.wav"),
        ("/data/local-files/?d=home/more/talk.wav", "more/talk.wav"),
        ("s3://bucket/more/my%20take.wav?version=2", "more/my take.wav"),
        ("TALK", "talk.wav"),
        ("more/talk", "more/talk.wav"),
    ],
)
def test_a_listed_name_finds_its_file(tmp_path, listed, found):
    content = {"more/talk.wav": "", "more/my take.wav": "", "a.csv": f"path,text\n{listed},yes\n"}
    assert read_files(tmp_path, content)[0].audio_filepath == found


def test_name_and_text_lists_give_way_to_other_lists(tmp_path):
    content = {"b 2.wav": "", "texts.txt": "talk.wav: Yes, he said: go\nb 2 ：好\n"}
    assert [item.text for item in read_files(tmp_path, content)] == ["Yes, he said: go", "好"]
    items = read_files(tmp_path, {"a.csv": "path,text\ntalk,one\nb 2,two\n"})
    assert [item.text for item in items] == ["one", "two"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("0:00\nhello there\n0:03\nagain\n", "time stamps"),
        ("Speaker 1  0:03\nhello\n\nSpeaker 2  0:09\nbye\n", "time stamps"),
        ("talk 1 0.00 0.31 hello\ntalk 1 0.31 0.20 there\n", "time stamps"),
        ("hello (00:00:03) there", "time stamp"),
        ("<|0.00|> hello<|1.20|>", "time stamp"),
        ("{\\rtf1\\ansi hello}", "markup or data"),
        ('{"text": "hello"}', "markup or data"),
        ("#WERT!", "spreadsheet's error"),
        ("#N/A", "spreadsheet's error"),
        ("=CONCAT(A1;B1)", "formula or date"),
        ("2026-01-02 00:00:00", "formula or date"),
    ],
)
def test_what_is_not_speech_is_refused(tmp_path, text, reason):
    (item,) = read_files(tmp_path, {"talk.txt": text})
    assert reason in item.reason and not item.spare


@pytest.mark.parametrize(
    ("text", "speech"),
    [
        ("\x1b[32mone\x1b[0m_x000D_two", "one two"),
        ("<p>it&#39;s <b>so</b><br/>R&amp;amp;D</p>", "it's so R&D"),
        *[(same, same) for same in ("#metoo!", "at 10:30", "2.5 3.5 go", "R&D <b>", "[0:00:01] a")],
    ],
)
def test_leftovers_go_and_speech_stays(tmp_path, text, speech):
    assert read_files(tmp_path, {"talk.txt": text})[0].text.strip() == speech


@pytest.mark.parametrize(
    ("name", "content", "named", "message"),
    [
        ("talk.trs", "<Trans/>", "", "the form of talk.trs is unknown"),
        ("other.eaf", "<a/>", "", "no single audio file goes with other.eaf"),
        ("other.srt", srt(THREE), "other.srt", "no audio file of the same name"),
        ("ref.txt", "turn it on, please\nopen the door\n", "ref.txt", "its form is unknown"),
        ("ref.docx", "PK\0", "ref.docx", "its form is unknown"),
    ],
)
def test_a_file_that_is_not_read_is_named(tmp_path, name, content, named, message):
    with pytest.raises(AsrlabError, match=message) as error:
        read_files(tmp_path, {name: content}, named)
    assert name in str(error.value) and "columns" not in str(error.value)


def test_one_timed_transcript_can_be_the_corpus(tmp_path):
    assert cues_of(read_files(tmp_path, {"talk.srt": srt(THREE), "b.wav": ""}, "talk.srt")) == THREE
    assert custom.files_outside(tmp_path / "talk.srt", custom.Config()) == ["talk.srt", "talk.wav"]


def test_a_recording_and_its_conversion(tmp_path):
    copy, clip = read_files(tmp_path, {"talk.mp3": "", "talk.txt": "yes"})
    assert (copy.audio_filepath, copy.spare, clip.audio_filepath) == ("talk.mp3", True, "talk.wav")
    sources = find_sources([str(tmp_path)], read_list=lambda path: None)
    assert [source.stem for source in sources] == ["talk.mp3", "talk.wav"]
    (tmp_path / "talk.txt").unlink()
    items = read_files(tmp_path, {"talk.mp3.txt": "one", "talk.wav.txt": "two"})
    assert [(item.id, item.text) for item in items] == [("talk", "one"), ("talk.wav", "two")]


def test_a_quote_in_common_voice_stays_in_its_cell(tmp_path):
    (tmp_path / "clips").mkdir()
    rows = 'path\tsentence\tvotes\taccents\na.mp3\t"Go\t2\tsay "posh\nb.mp3\t"Up\t2\tposh"\n'
    for name in ("train", "dev", "test"):
        (tmp_path / f"{name}.tsv").write_text(rows + 'c.mp3\t"""No"" she said"\t2\t\n')
    items = list(commonvoice.read(tmp_path, commonvoice.Config()))
    assert [item.text for item in items[:3]] == ['"Go', '"Up', '"No" she said']


def test_an_empty_cell_in_the_last_column_does_not_widen_its_row(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["talk.wav", "yes"])
    book.active["XFD1"].number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    assert read_workbook(tmp_path / "a.xlsx") == {"Sheet": [(1, ["talk.wav", "yes"])]}


def test_overlaps_are_sought_only_among_nearby_clips(monkeypatch):
    clips = [Utterance(str(n), "a.wav", "x", "", duration=15, offset=10.0 * n) for n in range(2000)]
    scored = overlaps.ScoredAudio()
    for clip in clips[::4]:
        scored.add(clip)
    overlap = overlaps._overlap
    compared = []
    monkeypatch.setattr(overlaps, "_overlap", lambda *pair: compared.append(1) or overlap(*pair))
    kept = [clip for n, clip in enumerate(clips) if n % 4 and not scored.overlapped_by(clip)]
    assert kept == [*clips[2::4], clips[-1]]
    assert len(compared) < 10 * len(clips)


def test_a_gzipped_transcript_of_gigabytes_is_refused(tmp_path):
    (item,) = read_files(tmp_path, {"talk.txt": gzip.compress(b"a " * 10**6) * 2000})
    assert "unpacks to over 300 times its size" in item.reason


@given(
    st.lists(st.text("aé€ \t", max_size=6), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(
        [
            (b"", "cp1252"),
            (codecs.BOM_UTF8, "utf-8"),
            (codecs.BOM_UTF16_LE, "utf-16-le"),
            (codecs.BOM_UTF16_BE, "utf-16-be"),
            (codecs.BOM_UTF32_LE, "utf-32-le"),
            (codecs.BOM_UTF32_BE, "utf-32-be"),
        ]
    ),
    st.sampled_from([bytes, gzip.compress]),
    st.integers(4, 9),  # a block holds the longest mark
)
def test_a_mark_wins_over_the_setting_wherever_blocks_end(lines, line_end, form, pack, block_bytes):
    mark, encoding = form
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK_BYTES", block_bytes)
        path = Path(folder, "a.txt")
        path.write_bytes(pack(mark + line_end.join(lines).encode(encoding)))
        assert files.read_text(path, "cp1252") == "\n".join(lines)
        filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
        assert list(files.read_lines(path, encoding="cp1252")) == filled


def test_check_names_the_encoding_and_takes_it(corpus):
    write_noise(corpus / "a.wav")
    (corpus / "a.csv").write_bytes("path,text\na.wav,café\n/gone/b.wav,thé\n".encode("cp1252"))
    with pytest.raises(AsrlabError, match=r"line 2: .*--encoding or corpora\.custom\.encoding"):
        check_corpus(corpus, None)
    with pytest.raises(AsrlabError, match="--encoding: 'base64' is not an encoding"):
        check_corpus(corpus, None, "base64")
    report = check_corpus(corpus, None, "windows-1252")
    assert "é" in report["rare_characters"]
    assert report["rejected"][0]["reason"].endswith("gone/b.wav")
    with pytest.raises(AsrlabError, match=r"save it as UTF-8$"):
        files.read_text(corpus / "a.csv")
