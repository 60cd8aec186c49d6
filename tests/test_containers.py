"""Recordings as phones, browsers, cameras and failing recorders leave them."""

import io
import logging
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import soundfile

from asrlab import AsrlabError
from asrlab.audio import ffmpeg, ffmpeg_decoding, mp3_frames
from asrlab.audio.endings import select_recordings
from asrlab.audio.files import ByteRanges
from asrlab.audio.loading import count_channels, decode_audio, from_array, load_audio, stream_audio
from asrlab.audio.piped import read_pipe
from asrlab.core.console import log
from asrlab.data.clips import load_training_clip
from asrlab.project.corpus import open_corpus
from media_files import KINDS, Kind, write_media

RATE = 16000


def voice(seconds, seed=0):
    """A gliding tone with some hiss, as 16-bit values. No stretch of it is like another."""
    times = np.arange(round(seconds * RATE)) / RATE
    phase = 2 * np.pi * (500 * times + 60 * np.sin(times + seed) + 4 * times**2)
    hiss = np.random.default_rng(seed).normal(0, 0.005, len(times))
    return (np.round((0.3 * np.sin(phase) + hiss) * 2**15) / 2**15).astype(np.float32)


def encode(samples, kind="WAV", subtype=None):
    content = io.BytesIO()
    soundfile.write(content, samples, RATE, subtype, format=kind)
    return content.getvalue()


def patch(content, offset, new):
    return content[:offset] + new + content[offset + len(new) :]


def with_wav_sizes(content, data_bytes):
    content = patch(content, 4, ((data_bytes + 36) % 2**32).to_bytes(4, "little"))
    return patch(content, 40, data_bytes.to_bytes(4, "little"))


def check_corpus(folder):
    corpus = open_corpus(folder, None)
    return corpus.assemble(corpus.read(), corpus.params.text)


def pipe_of(content):
    return io.BufferedReader(io.BytesIO(content))


@pytest.fixture
def read(tmp_path):
    """Reads bytes as a file, and returns its samples and the texts of its flaws."""
    numbers = iter(range(10_000))

    def read_content(content, *extent):
        path = tmp_path / f"{next(numbers)}.wav"
        path.write_bytes(content)
        flaws = []
        samples, _ = decode_audio(path, *extent, flaws=flaws)
        return samples, [flaw.text for flaw in flaws]

    return read_content


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    """A folder with four seconds of `voice` in each kind of file."""
    folder = tmp_path_factory.mktemp("media")
    for name in KINDS:
        write_media(folder / name, voice(4))
    return folder


@pytest.fixture
def short_runs(monkeypatch):
    """Decodes in runs of one second, so that short files have several."""
    monkeypatch.setattr(ffmpeg_decoding, "_RUN_SECONDS", 1)
    ffmpeg._marks_of.cache_clear()
    yield
    ffmpeg._marks_of.cache_clear()


@pytest.mark.parametrize("name", KINDS)
def test_a_container_gives_the_sound_that_was_put_in(media, name, short_runs):
    flaws = []
    decode_audio(media / name, flaws=flaws)
    assert not flaws
    assert count_channels(media / name) == KINDS[name].channels
    found = load_audio(media / name, RATE)
    assert len(found) == pytest.approx(4 * RATE, abs=0.06 * RATE)
    wanted = voice(4)[RATE // 2 : -RATE // 2]
    # Some containers do not note the encoder's delay.
    starts = range(RATE // 2 - 800, RATE // 2 + 800)
    start = max(starts, key=lambda start: found[start : start + len(wanted)] @ wanted)
    assert np.std(found[start : start + len(wanted)] - wanted) < 0.15 * np.std(wanted)


@pytest.mark.parametrize("name", KINDS)
def test_clips_in_any_order_are_slices_of_the_whole(media, name, short_runs):
    offsets = [3.2, 0.5, 1.9, 3.9, 2.25, 0.0, 1.0]
    with ThreadPoolExecutor(3) as pool:
        clips = list(pool.map(lambda offset: decode_audio(media / name, offset, 0.7)[0], offsets))
    whole, rate = decode_audio(media / name)
    for offset, clip in zip(offsets, clips, strict=True):
        wanted = whole[round(offset * rate) :][: round(0.7 * rate)]
        np.testing.assert_array_equal(clip, wanted)
        np.testing.assert_array_equal(decode_audio(media / name, offset, 0.7)[0], wanted)
    with pytest.raises(AsrlabError, match="ends before the clip starts"):
        decode_audio(media / name, 4.5)
    with av.open(str(media / name)) as container:
        assert len(whole) == sum(frame.samples for frame in container.decode(audio=0))


@pytest.mark.parametrize("name", ["a.m4a", "a.aac", "browser.webm", "a.mp3"])
def test_a_late_clip_does_not_read_all_before_it(name, tmp_path, short_runs, monkeypatch):
    monkeypatch.setattr(mp3_frames, "MIN_SECONDS", 1)
    monkeypatch.setattr(mp3_frames, "_STEP_FRAMES", 32)
    kind = KINDS.get(name, Kind("mp3", "libmp3lame"))._replace(rate=RATE)
    path = write_media(tmp_path / name, voice(24), kind)
    first = decode_audio(path, 19.0, 1.0)[0]
    counts = []
    readinto = ByteRanges.readinto

    def count_bytes(ranges, buffer):
        counts.append(readinto(ranges, buffer))
        return counts[-1]

    monkeypatch.setattr(ByteRanges, "readinto", count_bytes)
    np.testing.assert_array_equal(decode_audio(path, 19.0, 1.0)[0], first)
    assert 0 < sum(counts) < path.stat().st_size / 3
    if name == "a.mp3":  # released manifests have the digests of libsndfile's own seeking
        with soundfile.SoundFile(path) as file:
            file.seek(19 * RATE)
            np.testing.assert_array_equal(first, file.read(RATE, "float32"))


def test_a_file_is_known_by_its_content(media, read, tmp_path):
    for name in ("browser.webm", "a.m4a", "a.aac"):
        samples, _ = read((media / name).read_bytes())
        np.testing.assert_array_equal(samples, decode_audio(media / name)[0])
    (tmp_path / "a.g722").write_bytes(encode(voice(1)))
    np.testing.assert_array_equal(load_audio(tmp_path / "a.g722", RATE), voice(1))
    # AMR at 12.2 kbit/s has frames of 20 ms: a byte for the mode, and 31 of speech.
    draw = np.random.default_rng(0)
    samples, flaws = read(b"#!AMR\n" + b"".join(b"\x3c" + draw.bytes(31) for _ in range(50)))
    assert (len(samples), flaws) == (8000, [])


def test_a_rewritten_file_is_not_read_from_memory(tmp_path, short_runs):
    for seed in (0, 1):
        path = write_media(tmp_path / "lossless.m4a", voice(3 + seed, seed))
        clip = load_audio(path, RATE, 2.0, 0.5)
        np.testing.assert_allclose(clip, voice(3 + seed, seed)[32000:40000], atol=1e-4)


@pytest.mark.parametrize("gap", [(0, 0.6), (1.2, 2.1)])
def test_times_are_a_players_where_the_sound_starts_late_or_drops_out(gap, tmp_path, short_runs):
    kind = Kind("matroska", "pcm_s16le", RATE, video="mpeg4")
    path = write_media(tmp_path / "a.mkv", voice(4), kind, [gap])
    assert not load_audio(path, RATE, gap[0] + 0.1, 0.4).any()
    np.testing.assert_array_equal(load_audio(path, RATE, 3.0), voice(4)[3 * RATE :])


def test_a_film_with_no_sound_is_named_as_such(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as output:
        video = output.add_stream("mpeg4", 5, width=32, height=32)
        output.mux(video.encode(av.VideoFrame(32, 32, "yuv420p")) + video.encode(None))
    with pytest.raises(AsrlabError, match=r"a\.mp4: has no sound track"):
        load_audio(tmp_path / "a.mp4", RATE)


def test_a_playlist_opens_no_file_and_no_address(media, tmp_path, monkeypatch):
    (tmp_path / "a.ts").write_bytes((media / "a.ts").read_bytes())
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{}\n#EXT-X-ENDLIST\n"
        lists = {
            "near.m3u8": hls.format("a.ts"),
            "far.m3u8": hls.format(address),
            "script.mp4": "ffconcat version 1.0\nfile a.ts\n",
        }
        for name, text in lists.items():
            (tmp_path / name).write_text(text)
            with pytest.raises(AsrlabError, match="not playlists"):
                load_audio(tmp_path / name, RATE)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    for name in ("near.m3u8", "script.mp4"):  # left to itself, FFmpeg would follow them
        with av.open(name) as container:
            assert container.streams.audio


@pytest.mark.parametrize("declared", [0, 20000, 0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_is_read_whole_whatever_length_its_recorder_left(declared, read):
    content = with_wav_sizes(encode(voice(3)), declared)
    samples, flaws = read(content)
    np.testing.assert_array_equal(samples, voice(3))
    assert not flaws
    np.testing.assert_array_equal(read(content, 2.0, 0.5)[0], voice(3)[32000:40000])


def test_a_wav_whose_size_has_wrapped_at_4_gib_is_not_ended_there(tmp_path):
    with (tmp_path / "a.wav").open("wb") as file:
        file.write(with_wav_sizes(encode(np.zeros(0)), 2 * RATE))
        file.seek(2**32, os.SEEK_CUR)  # a hole, which takes no room
        file.write(encode(voice(1))[44:])
    np.testing.assert_array_equal(load_audio(tmp_path / "a.wav", RATE, 2**31 / RATE), voice(1))


@pytest.mark.parametrize(
    "tail",
    [bytes(9000), b"ID3\3\0" + b"x" * 9000, b"iXML" + (9000).to_bytes(4, "little") + b"x" * 9000],
    ids=["padding", "tag", "chunk"],
)
def test_what_follows_the_samples_of_a_wav_is_not_sound(tail, read):
    np.testing.assert_array_equal(read(encode(voice(1)) + tail)[0], voice(1))


@pytest.mark.parametrize("kind", ["FLAC", "WAV"])
@pytest.mark.parametrize("lengths", [(2, 2, 1), (2.5, 2.5), (5, 0.1)])
def test_joined_lossless_files_are_read_as_one(kind, lengths, read):
    parts = [voice(seconds, seed) for seed, seconds in enumerate(lengths)]
    content = b"".join(encode(part, kind) for part in parts)
    whole = np.concatenate(parts)
    np.testing.assert_array_equal(read(content)[0], whole)
    for start in (8000, 24000, 72000):
        np.testing.assert_array_equal(read(content, start / RATE, 1.0)[0], whole[start:][:RATE])


def test_an_mp3_file_whose_length_is_guessed_too_short_has_no_seam(read):
    loud_start = np.random.default_rng(0).normal(0, 0.2, RATE)
    content = encode(np.concatenate([loud_start, np.zeros(4 * RATE), voice(3)]), "MP3")
    content = content[content.index(content[:2], 100) :]  # without the frame that has its length
    assert soundfile.info(io.BytesIO(content)).duration < 7
    with av.open(io.BytesIO(content)) as container:
        wanted = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    np.testing.assert_allclose(read(content)[0], wanted, atol=1e-5)
    np.testing.assert_allclose(read(content, 6.0, 1.0)[0], wanted[6 * RATE : 7 * RATE], atol=1e-5)


def test_a_tag_between_joined_mp3_files_is_passed_over(read):
    content = encode(voice(2), "MP3")
    assert len(read(content + b"APETAGEX" + bytes(56) + content)[0]) == 4 * RATE


@pytest.mark.parametrize("declared", [0, 10000])
def test_a_flac_file_is_read_whole_whatever_length_it_states(declared, read):
    samples, flaws = read(patch(encode(voice(3), "FLAC"), 22, declared.to_bytes(4)))
    np.testing.assert_array_equal(samples, voice(3))
    assert not flaws


@pytest.mark.parametrize("kind", ["WAV", "AIFF", "FLAC", "MP3", "M4A"])
def test_a_file_that_was_cut_gives_what_is_there_and_both_lengths(kind, read, tmp_path):
    if kind == "M4A":
        index_first = Kind("ipod", "aac", RATE, options=(("movflags", "faststart"),))
        content = write_media(tmp_path / "a", voice(4), index_first).read_bytes()
    else:
        content = encode(voice(4), kind)
    samples, flaws = read(content[: len(content) // 2])
    seconds = len(samples) / RATE
    assert 1.5 < seconds < 2.1
    assert flaws[0] == f"is cut short: its header says 4.0 s, but it has {seconds:.1f} s"


def test_a_flaw_is_a_warning_for_one_who_transcribes(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    (tmp_path / "a.wav").write_bytes(encode(voice(4))[:32044])
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            assert sum(map(len, stream_audio(tmp_path / "a.wav", RATE))) == RATE
    (message,) = caplog.messages
    assert message.endswith("a.wav: is cut short: its header says 4.0 s, but it has 1.0 s")


def test_damaged_packets_are_named_and_later_times_hold(tmp_path, read):
    content = write_media(tmp_path / "a", voice(4), Kind("ipod", "alac", RATE)).read_bytes()
    third = len(content) // 3
    samples, flaws = read(patch(content, third, b"\xaa" * (third // 2)))
    assert flaws == ["is damaged in places, which are passed over"]
    np.testing.assert_array_equal(samples[3 * RATE :], voice(4)[3 * RATE :])


def test_channels_that_cancel_give_one_of_them(read):
    left = voice(1)
    hiss = np.random.default_rng(1).normal(0, 0.003, RATE).astype(np.float32)
    inverted = np.stack([left, hiss - 0.9 * left], axis=1)
    samples, flaws = read(encode(inverted, subtype="FLOAT"))
    np.testing.assert_array_equal(samples, left)
    assert "cancel" in flaws[0]
    np.testing.assert_array_equal(from_array(inverted), left)
    for others in ([0 * left], [voice(1, 2)], [-0.5 * left], [0 * left] * 15):
        channels = np.stack([left, *others], axis=1)
        samples, flaws = read(encode(channels, subtype="FLOAT"))
        np.testing.assert_array_equal(samples, channels.mean(axis=1))
        assert not flaws


@pytest.mark.parametrize("bits", [16, 24, 32])
def test_floats_on_an_integer_scale_are_scaled_in_a_file_and_refused_in_an_array(bits, read):
    wanted = np.concatenate([voice(1), voice(1) / 2**12])
    scaled = wanted * 2 ** (bits - 1)
    samples, flaws = read(encode(scaled, subtype="FLOAT"))
    np.testing.assert_array_equal(samples, wanted)
    assert f"scale of {bits}-bit integers" in flaws[0]
    np.testing.assert_array_equal(read(encode(scaled, subtype="FLOAT"), 1.0)[0], wanted[RATE:])
    with pytest.raises(AsrlabError, match=f"scale of {bits}-bit .* by {2 ** (bits - 1)}"):
        from_array(scaled)


def test_loud_floats_and_a_wild_sample_are_left_as_they_are(read):
    spike = voice(1)
    spike[99] = 5000
    for samples in (voice(1) * 10, spike):
        np.testing.assert_array_equal(read(encode(samples, subtype="FLOAT"))[0], samples)
        np.testing.assert_array_equal(from_array(samples), samples)


def test_16_bit_samples_as_int32_are_refused():
    with pytest.raises(AsrlabError, match="scale of 16-bit integers"):
        from_array((voice(1) * 2**15).astype(np.int32))
    assert not from_array(np.zeros(99, np.int32)).any()


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("name", [name for name in KINDS if name != "a.g722"])
def test_a_pipe_gives_the_samples_of_the_file(media, name, live):
    audio = read_pipe(pipe_of((media / name).read_bytes()), 1234, live)
    wanted, rate = decode_audio(media / name)
    assert audio.rate == rate
    np.testing.assert_array_equal(np.concatenate(list(audio.blocks)), wanted)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT", "ULAW"])
def test_any_wav_can_come_live(subtype, read):
    content = encode(np.stack([voice(1, 0), voice(1, 2)], axis=1), subtype=subtype)
    audio = read_pipe(pipe_of(content), 1234, live=True)
    assert audio.rate == RATE
    np.testing.assert_array_equal(np.concatenate(list(audio.blocks)), read(content)[0])


@pytest.mark.parametrize("start", [b"", b"\xff\xfb", b"\xff\xf1", b"\x0b\x77", b"\x47\x40"])
def test_bare_pcm_that_starts_like_a_frame_is_still_pcm(start):
    content = start + encode(voice(1))[44:]
    audio = read_pipe(pipe_of(content), 1234, live=True)
    assert audio.rate == 1234
    found = np.concatenate(list(audio.blocks))
    np.testing.assert_array_equal(found * 2**15, np.frombuffer(content, "<i2"))


class SlowPipe(io.RawIOBase):
    """Gives 320 bytes at a time, and ends with Ctrl-C."""

    def __init__(self, content):
        self.content = io.BytesIO(content)

    def readable(self):
        return True

    def readinto(self, buffer):
        count = self.content.readinto(memoryview(buffer)[:320])
        if not count:
            raise KeyboardInterrupt
        return count


@pytest.mark.parametrize("name", ["wav", "browser.webm"])
def test_live_audio_is_passed_on_as_it_arrives_and_up_to_ctrl_c(media, name):
    content = with_wav_sizes(encode(voice(4)), 0) if name == "wav" else (media / name).read_bytes()
    pipe = SlowPipe(content)
    audio = read_pipe(io.BufferedReader(pipe), RATE, live=True)
    seconds = 0
    for block in audio.blocks:
        assert 4 * pipe.content.tell() / len(content) - seconds < 0.4
        seconds += len(block) / audio.rate
    assert seconds == pytest.approx(4)


def test_damage_anywhere_gives_samples_or_a_clear_error(media, read):
    draw = np.random.default_rng(0)
    contents = [(media / name).read_bytes()[:20000] for name in KINDS]
    contents += [encode(voice(0.5), kind) for kind in ("WAV", "FLAC", "AIFF", "MP3", "OGG")]
    outcomes = set()
    for content in contents * 4:
        damaged = patch(content, int(draw.integers(200)), draw.bytes(3))
        try:
            outcomes.add(bool(np.isfinite(read(damaged, 0.1, 1.0)[0]).all()))
        except AsrlabError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_a_corpus_of_videos_with_subtitles_gives_the_clips_that_training_loads(
    tmp_path, short_runs
):
    cues = "1\n00:00:00,500 --> 00:00:01,500\ngo left\n\n2\n00:00:02,250 --> 00:00:03,500\nstop\n"
    for seed, name in enumerate(["a.mp4", "a.mov", "a.mkv", "browser.webm"]):
        path = write_media(tmp_path / f"{seed}{name}", voice(4, seed), KINDS[name])
        path.with_suffix(".srt").write_text(cues)
    clips = check_corpus(tmp_path).sets["train"]
    assert len(clips) >= 4
    ffmpeg._marks_of.cache_clear()  # as in the process of a later stage
    for clip in reversed(clips):
        found = load_training_clip(tmp_path, clip, RATE)
        wanted = voice(4, int(clip.id[0]))[round(clip.offset * RATE) :][: len(found)]
        assert len(found) == {"go left": 16000, "stop": 20000}[clip.text]
        assert np.std(found - wanted) < 0.15 * np.std(wanted)


def test_a_video_whose_sound_was_extracted_counts_once():
    beside = ["a.mkv", "a.wav", "a.srt", "b.mkv", "b.srt"]
    assert select_recordings(beside) == ["a.wav", "b.mkv"]
    assert select_recordings(["sound/a.wav", "video/a.mov", "text/a.txt"]) == ["sound/a.wav"]
    speakers = ["ann/1.wav", "ann/1.txt", "bob/1.mp4", "bob/1.txt"]
    assert select_recordings(speakers) == ["ann/1.wav", "bob/1.mp4"]


def test_checking_a_corpus_names_the_clips_with_flaws(tmp_path):
    contents = {f"sound{seed}": encode(voice(1, seed)) for seed in range(8)}
    contents["inverted"] = encode(np.stack([voice(1, 8), -voice(1, 8)], axis=1))
    contents["cut"] = encode(voice(4, 9), "FLAC")[:40000]
    for name, content in contents.items():
        (tmp_path / f"{name}.wav").write_bytes(content)
        (tmp_path / f"{name}.txt").write_text("go left")
    corpus = check_corpus(tmp_path)
    (sentence,) = corpus.audio_flaws
    assert "channels that cancel" in sentence
    assert sentence.endswith(": 'inverted'.")
    (record,) = corpus.rejected + corpus.doubtful
    assert record.id == "cut"
    assert record.reason.startswith("the audio is cut short: its header says 4.0 s")


def test_a_host_without_pyav_reads_wav_and_flac_and_is_told_what_else_needs(media, tmp_path):
    for kind in ("WAV", "FLAC"):
        (tmp_path / kind).write_bytes(encode(voice(1), kind))
    script = """
import pathlib, sys
sys.modules["av"] = None
import asrlab.audio.piped
from asrlab.audio.loading import load_audio
for name in sys.argv[1:]:
    print(len(load_audio(pathlib.Path(name), 16000)))
"""
    files = [tmp_path / "WAV", tmp_path / "FLAC", media / "a.m4a"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script, *files]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.stdout.split() == ["16000", "16000"]
    assert "a.m4a: cannot be read as audio without PyAV" in result.stderr
