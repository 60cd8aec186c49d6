"""Long recordings, many files, alignment and output formats, through the commands."""

import io
import json
import re
import shutil
import sys

import numpy as np
import pytest
import soundfile

from asrlab import AsrlabError, Recognizer, Transcript, Word
from asrlab.audio.loading import load_audio, stream_audio
from asrlab.audio.pauses import is_silent, sound_end, split_at_pauses
from asrlab.cli import main
from asrlab.core.progress import no_progress
from asrlab.lm.arpa import write_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.runtime.formats import FORMATS
from asrlab.runtime.inputs import Source
from asrlab.runtime.transcript import join
from helpers import SENTENCES, join_clips
from media_files import KINDS, write_media


@pytest.fixture
def asrlab(by_heart, speech, tmp_path, monkeypatch, capsys):
    """Runs a command on the model, in a folder with its eight clips under `clips`."""
    shutil.copytree(speech / "wav/train/m1", tmp_path / "clips")
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, stdin=b""):
        command, *arguments = line.split()
        monkeypatch.setattr(sys, "argv", ["asrlab", command, str(by_heart), *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
        with pytest.raises(SystemExit) as ended, no_progress():
            main()
        output = capsys.readouterr()
        assert ended.value.code == status, output.err
        return output

    return run


def rows(output):
    return [json.loads(line) for line in output.out.splitlines()]


@pytest.mark.parametrize("hiss", [0, 1e-3])
@pytest.mark.parametrize("pause", [0.3, 1.0, 7.0])
def test_cuts_fall_in_pauses_whatever_the_blocks(speech, pause, hiss):
    samples, spans = join_clips(speech, pause)
    noisy = samples + np.random.default_rng(0).normal(0, hiss, len(samples)).astype(np.float32)
    whole, in_blocks = (
        [(first, first + len(piece)) for first, piece in split_at_pauses(blocks, 16000, 2.0)]
        for blocks in ([noisy], np.array_split(noisy, 37))
    )
    assert whole == in_blocks
    assert all(end - start <= 32000 for start, end in whole)
    assert sorted(edges := [edge for piece in whole for edge in piece]) == edges
    for start, end in spans:
        loud = np.flatnonzero(np.abs(samples[int(start * 16000) : int(end * 16000)]) > 0.01)
        first, last = loud[[0, -1]] + int(start * 16000)
        assert any(a <= first and last < b for a, b in whole)


def test_a_faint_speaker_beside_a_loud_one_is_not_taken_for_a_pause(speech):
    loud = join_clips(speech, 0.5)[0][:64000]
    samples = np.concatenate([loud, loud / 100, loud])
    samples += np.random.default_rng(0).normal(0, 1e-4, len(samples))
    kept = np.zeros(len(samples), bool)
    for first, piece in split_at_pauses([samples], 16000, 5.0):
        kept[first : first + len(piece)] = True
    assert kept[np.tile(np.abs(loud) > 0.1, 3)].all()


def test_without_the_detector_sound_with_no_pause_is_cut_and_none_is_lost():
    samples = np.random.default_rng(0).normal(0, 0.1, 16000 * 30).astype(np.float32)
    samples *= np.sin(np.arange(len(samples)) / 700).astype(np.float32)
    pieces = [piece for _, piece in split_at_pauses([samples], 16000, 2.0, vad=False)]
    assert max(map(len, pieces)) <= 32000
    assert np.array_equal(np.concatenate(pieces), samples)


def test_blocks_are_the_samples_of_the_whole_file(tmp_path):
    soundfile.write(
        tmp_path / "a.flac", np.random.default_rng(0).normal(0, 0.1, (1 << 21, 2)), 44100
    )
    for extent in ((), (1.5, 30.0, 1)):
        blocks = np.concatenate([*stream_audio(tmp_path / "a.flac", 16000, *extent)])
        np.testing.assert_allclose(
            blocks, load_audio(tmp_path / "a.flac", 16000, *extent), atol=1e-6
        )


def test_hum_and_a_low_level_hide_no_speech(speech):
    samples = join_clips(speech, 1.0)[0]
    is_loud = np.abs(samples) > 0.01
    samples += np.random.default_rng(0).normal(0, 1e-3, len(samples))
    hum = 0.9 * np.sin(
        np.arange(len(samples), dtype=np.float32) * np.float32(2 * np.pi * 50 / 16000)
    )
    for changed in (samples / 10 + hum, samples / 1000):
        assert not is_silent(changed[:16000], 16000)
        pieces = list(split_at_pauses([changed], 16000, 2.0))
        assert len(pieces) == len(SENTENCES)
        loud_counts = [is_loud[first : first + len(piece)].sum() for first, piece in pieces]
        assert min(loud_counts) > 0
        assert sum(loud_counts) == is_loud.sum()


@pytest.mark.parametrize("ending", ["mp3", "ogg"])
def test_files_are_read_past_the_end_that_a_header_gives(ending, tmp_path):
    draw, file = np.random.default_rng(0), tmp_path / f"a.{ending}"
    parts = []
    for samples in (np.pad(draw.normal(0, 0.2, 16000), (0, 64000)), draw.normal(0, 0.1, 48000)):
        soundfile.write(file, samples, 16000)
        parts.append(file.read_bytes())
    second = load_audio(file, 16000)
    file.write_bytes(b"".join(parts))
    assert len(load_audio(file, 16000)) == 128000
    np.testing.assert_allclose(load_audio(file, 16000, 6.0, 1.0), second[16000:32000], atol=1e-3)
    with pytest.raises(AsrlabError, match="ends before the clip starts"):
        load_audio(file, 16000, 8.5)
    if ending == "mp3":  # without its first frame, the length is guessed from the loud start
        file.write_bytes(parts[0][parts[0].index(parts[0][:2], 100) :])
        assert len(load_audio(file, 16000)) == pytest.approx(80000, abs=2000)


def test_a_long_recording_is_transcribed_and_aligned_with_its_own_times(by_heart, speech):
    samples, spans = join_clips(speech, 0.7)
    seconds, recognizer = len(samples) / 16000, Recognizer.load(by_heart, known_words=True)
    spans = [(start + i * seconds, end + i * seconds) for i in range(3) for start, end in spans]
    aligned = recognizer.align(np.tile(samples, 3), "\n".join(SENTENCES * 3).upper())
    wanted = [(w, span) for t, span in zip(SENTENCES * 3, spans, strict=True) for w in t.split()]
    for word, (text, (start, end)) in zip(aligned.words, wanted, strict=True):
        assert word.text == text
        assert start <= word.start < word.end <= end
    transcript = recognizer.transcribe(np.tile(samples, 3), nbest=3)
    assert (transcript.end, transcript.nbest[0][0]) == (round(3 * seconds, 3), transcript)
    for start, end in spans:
        assert any(start <= word.start < end for word in transcript.words)


def test_the_nbest_of_pieces_combine():
    parts = [
        Transcript.of("a", nbest=[("a", -1), ("b", -3), ("", -9)]),
        Transcript.of("c", nbest=[("c", -1), ("", -2)]),
    ]
    assert join(parts, 1, 3).nbest == [("a c", -2), ("a", -3), ("b c", -4)]


def test_files_folders_and_manifests_keep_their_order_past_bad_items(asrlab, tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "notes.wav").write_text("not audio")
    (tmp_path / "clips/._m1-0.wav").write_text("left by macOS")
    soundfile.write("silence.wav", np.zeros(16000), 16000)
    soundfile.write("hiss.wav", np.random.default_rng(0).normal(0, 0.01, 160000), 16000)
    soundfile.write("none.wav", np.zeros(0), 16000)
    lines = ['{"id": "x", "audio_filepath": "m1-5.wav"}', "{oops", '{"audio_filepath": "m1-1.wav"}']
    (tmp_path / "clips/list.jsonl").write_text("\n".join(lines))
    names = "silence.wav empty.wav clips notes.wav clips/list.jsonl hiss.wav none.wav"
    output = asrlab(f"transcribe {names}", status=2)
    assert output.out.splitlines() == [
        "silence.wav\t",
        *(f"clips/m1-{i}.wav\t{text}" for i, text in enumerate(SENTENCES)),
        *("x\tyes", "m1-1.wav\tstop", "hiss.wav\t", "none.wav\t"),
    ]
    wanted = [
        "empty.wav: the file is empty",
        "notes.wav: cannot be read as",
        "line 2: not valid JSON",
    ]
    assert all(w in line for w, line in zip(wanted, output.err.splitlines(), strict=True))


def test_odd_names_fail_alone_and_linked_folders_are_searched(asrlab, tmp_path):
    (tmp_path / "top").mkdir()
    (tmp_path / "top/link").symlink_to("../clips")
    assert len(asrlab("transcribe top").out.splitlines()) == 8
    assert "would both be called m1-0" in asrlab("transcribe clips top/link --format ctm", 2).err
    odd = [("a", "x" * 300), ("b", "\ud800"), ("x" * 250, "m1-0.wav"), ("\ud800", "m1-1.wav")]
    lines = (json.dumps({"id": key, "audio_filepath": name}) for key, name in odd)
    (tmp_path / "clips/odd.jsonl").write_text("\n".join(lines))
    sys.stderr.reconfigure(errors="backslashreplace")  # as it is outside pytest
    assert len(asrlab("transcribe clips/odd.jsonl --output-dir out", 2).err.splitlines()) == 3
    assert (tmp_path / "out/?.txt").read_text() == "?\tstop\n"


def test_a_language_model_in_another_language_gets_a_warning(asrlab, tmp_path):
    write_arpa(tmp_path / "de.arpa", estimate([["halt", "nein", "hallo"]], LmConfig()))
    assert "or another language?" in asrlab("transcribe clips/m1-0.wav --lm de.arpa").err


def test_each_side_of_a_call_is_transcribed(asrlab):
    right, rate = soundfile.read("clips/m1-3.wav")
    soundfile.write("call.wav", np.stack([0 * right, right], axis=1), rate)
    assert (
        asrlab("transcribe call.wav --channels separate").out
        == "call.wav:1\t\ncall.wav:2\tcall me\n"
    )
    ctm = asrlab("transcribe call.wav --channels separate --format ctm").out
    assert re.fullmatch(r"call 2 [\d.]+ [\d.]+ call [\d.]+\ncall 2 [\d.]+ [\d.]+ me [\d.]+\n", ctm)
    assert (
        "<v Channel 2>call me" in asrlab("transcribe call.wav --channels separate --format vtt").out
    )


def test_json_has_times_confidence_and_alternatives(asrlab):
    (row,) = rows(asrlab("transcribe clips/m1-0.wav --format json --nbest 3 --decoder rescore"))
    assert [word["text"] for word in row["words"]] == ["go", "left"]
    assert all(0 < word["confidence"] <= 1 for word in row["words"])
    assert len({other["text"] for other in row["nbest"]}) == 3
    assert row["nbest"] == sorted(row["nbest"], key=lambda other: -other["score"])


def test_hotwords_change_the_text(asrlab, tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeffStoop!\r\n".encode())
    for hotwords in ("names.txt", "Stoop,hmm"):
        line = f"transcribe clips/m1-1.wav --hotwords {hotwords} --hotword-bonus 4"
        assert "stoop" in asrlab(line).out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("transcribe clips --format srt", "name an --output-dir"),
        ("transcribe clips --hotwords zebra", "lacks parts of 'zebra' (z, b)"),
        ("transcribe clips --hotwords absent.lst", "absent.lst: cannot be read"),
        ("transcribe clips --hotwords go --decoder greedy", "takes no language model and no hot"),
        ("transcribe clips --lm-weight 1 --decoder greedy", "greedy has no setting lm_weight"),
        ("transcribe clips --nbest 2 --decoder greedy", "--nbest needs a beam search"),
        ("transcribe clips --lm clips/m1-0.wav", "m1-0.wav"),
        ("transcribe clips --lm-weight -1", "lm_weight: -1.0 is not valid"),
        ("transcribe - --chunk 4", "needs --stream"),
        ("transcribe clips --stream --chunk 0", "chunk must be 1 to"),
        ("align clips/m1-0.wav", "has no text"),
    ],
)
def test_mistakes_are_explained(asrlab, line, message):
    output = asrlab(line, status=2)
    assert message in output.err
    assert not output.out


def test_standard_input_is_streamed(asrlab, tmp_path):
    samples, rate = soundfile.read("clips/m1-0.wav", dtype="int16")
    line = "transcribe --stream - --chunk 100"
    assert asrlab(f"{line} --rate {rate}", stdin=samples.tobytes()).out == "-\tgo left\n"
    wav = (tmp_path / "clips/m1-0.wav").read_bytes()
    assert asrlab(f"{line} --format srt", stdin=wav).out.endswith("\ngo left\n\n")
    *partial, last = rows(asrlab("transcribe --stream - --chunk 4 --format json", stdin=wav))
    assert ({row["final"] for row in partial}, last["final"]) == ({False}, True)
    assert asrlab(line).out == ""
    assert (
        "standard input: cannot be read as audio" in asrlab(line, status=2, stdin=b"fLaC....").err
    )


def test_one_clip_gives_one_text_in_every_container(asrlab, tmp_path):
    samples = np.pad(load_audio(tmp_path / "clips/m1-0.wav", 16000), 1600)
    (tmp_path / "media").mkdir()
    for number, name in enumerate(KINDS):
        write_media(tmp_path / f"media/{number}{name}", samples, KINDS[name])
    assert [row["text"] for row in rows(asrlab("transcribe media --format json"))] == [
        "go left"
    ] * len(KINDS)
    for file in [*tmp_path.glob("media/*browser.webm"), *tmp_path.glob("media/*a.m4a")]:
        for line in ("transcribe -", "transcribe - --stream --chunk 100"):
            assert asrlab(line, stdin=file.read_bytes()).out == "-\tgo left\n"


def test_a_manifest_is_aligned_past_a_text_that_cannot_fit(asrlab, tmp_path):
    texts = {"../up": "Go left!", "long": "stop " * 100, "odd": "no zo"}
    lines = (
        json.dumps({"id": key, "audio_filepath": f"m1-{i}.wav", "text": text})
        for i, (key, text) in enumerate(texts.items())
    )
    (tmp_path / "list.jsonl").write_text("\n".join(lines))
    command = "align list.jsonl --corpus-dir clips --format textgrid --output-dir out"
    assert "long: the text is too long for the audio" in asrlab(command, status=2).err
    assert {f.relative_to(tmp_path).as_posix() for f in tmp_path.rglob("*.TextGrid")} == {
        "out/_/up.TextGrid",
        "out/odd.TextGrid",
    }
    assert "exists already" in asrlab(command, status=2).err
    (tmp_path / "text.txt").write_text("no zo")
    (row,) = rows(asrlab("align clips/m1-2.wav text.txt --format json"))
    assert [(w["text"], w["confidence"] > 0) for w in row["words"]] == [("no", True), ("zo", False)]


def test_without_the_detector_a_long_sound_that_it_misses_is_aligned(asrlab, tmp_path):
    times = np.arange(6 * 16000) / 16000
    soundfile.write("hummed.wav", 0.1 * np.sin(2700 * times) * (1.1 + np.sin(9 * times)), 16000)
    (tmp_path / "text.txt").write_text("go left")
    assert "--no-vad" in asrlab("align hummed.wav text.txt", status=2).err
    (row,) = rows(asrlab("align hummed.wav text.txt --no-vad --format json"))
    assert [word["text"] for word in row["words"]] == ["go", "left"]


def test_a_table_is_transcribed_and_aligned_and_subtitles_give_their_words(asrlab, tmp_path):
    (tmp_path / "a.csv").write_bytes("File;Text;Note\nclips\\m1-0.wav;Go left;é".encode("cp1252"))
    assert asrlab("transcribe a.csv --encoding cp1252").out == "clips\\m1-0.wav\tgo left\n"
    (tmp_path / "a.srt").write_text("1\n00:00:00,000 --> 00:00:09,000\nGo left\n")
    for arguments in ("a.csv --encoding cp1252", "clips/m1-0.wav a.srt"):
        lines = [line.split() for line in asrlab(f"align {arguments}").out.splitlines()]
        assert [(line[0], line[4]) for line in lines] == [("m1-0", "go"), ("m1-0", "left")]


def render(name):
    words = [
        Word("<unk>", 0.5, 0.75, 0.25),
        Word('a"&b', 0.75, 1, 1),
        Word("end", 3599.9996, 3601, 1),
    ]
    transcript = Transcript.of("", words=words, end=3601.2)
    return FORMATS[name].render([(Source("my file.wav", "my file", None), transcript)])


def test_formats_keep_text_as_text():
    assert render("ctm").splitlines()[0] == "my_file 1 0.500 0.250 <unk> 0.250"
    assert render("srt") == (
        '1\n00:00:00,500 --> 00:00:01,500\n‹unk› a"&b\n\n2\n01:00:00,000 --> 01:00:01,200\nend\n\n'
    )
    assert render("vtt").startswith(
        'WEBVTT\n\n00:00:00.500 --> 00:00:01.500\n&lt;unk&gt; a"&amp;b\n'
    )
    intervals = re.findall(r'xmin = (\S+)\s+xmax = (\S+)\s+text = "(.*)"', render("textgrid"))
    assert [text for *_, text in intervals] == ["", "<unk>", 'a""&b', "", "end", ""]
    assert [row[0] for row in intervals] == ["0.0", *(row[1] for row in intervals[:-1])]
    assert "intervals: size = 6" in render("textgrid")
    with pytest.raises(AsrlabError, match="has no word times"):
        FORMATS["srt"].render([(Source("a", "a", None), Transcript("a"))])


def test_the_tests_for_steady_noise_read_as_far_as_they_must():
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 0.01, 48000).astype(np.float32)
    assert is_silent(noise, 16000)
    for start in range(0, 48000, 3200):
        samples = noise.copy()
        samples[start + 100 : start + 1500] *= 10
        assert not is_silent(samples, 16000)
        # An endpoint needs a second of noise after the burst's frame, and lies two frames into it.
        burst_end = start + 1600
        wanted = burst_end + 3200 if burst_end <= 32000 else None
        assert sound_end(samples, 16000, pause=16000) == wanted
