"""The compiled FLAC decoder against libsndfile, and how training falls back from it."""

import io

import numpy as np
import pytest
import soundfile

from asrlab import AsrlabError
from asrlab.audio.flac import decode_flac
from asrlab.audio.loading import decode_audio
from asrlab.data.clips import audio_digest, load_clip, load_training_clip
from asrlab.data.manifest import Utterance

RNG = np.random.default_rng(0)
TIMES = np.arange(20_001)
TONES = sum(np.sin(TIMES * step) for step in (0.05, 0.31, 0.7, 1.3, 2.1, 2.8)) / 8
# Between them, these make an encoder use each type of subframe.
SIGNALS = {
    "tones": TONES + RNG.normal(0, 1e-3, len(TIMES)),
    "full-scale noise": RNG.uniform(-1, 1, 9000),
    "silence, then a constant": np.repeat([0, -0.3], 8192),
    "unused low bits": np.round(TONES * 64) / 64,
    "clicks": (TIMES % 1500 == 700) * 0.9,
    "over 127 frames": np.sin(np.arange(600_000) / 300) / 2,
    "a short frame": TONES[:100],
    "one sample": TONES[5:6],
}


def encode(samples, rate=16000, subtype="PCM_16", level=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format="FLAC", compression_level=level)
    return file.getvalue()


@pytest.mark.parametrize("name", SIGNALS)
@pytest.mark.parametrize(
    ("rate", "subtype", "level"),
    [
        (16000, "PCM_16", None),
        (11025, "PCM_16", 0),
        (12000, "PCM_S8", 0.5),
        (37800, "PCM_16", 1),
        (48000, "PCM_24", 1),
    ],
)
def test_the_samples_are_those_of_libsndfile(name, rate, subtype, level):
    content = encode(SIGNALS[name], rate, subtype, level)
    samples, found_rate = decode_flac(content)
    assert found_rate == rate
    assert samples.tobytes() == soundfile.read(io.BytesIO(content), dtype="float32")[0].tobytes()


def test_residuals_without_a_rice_code():
    """libFLAC writes none by default, so this frame is written out, and libsndfile confirms it."""

    def checksum(bits, polynomial):
        degree = polynomial.bit_length() - 1
        remainder = int(bits, 2) << degree
        while remainder.bit_length() > degree:
            remainder ^= polynomial << (remainder.bit_length() - degree - 1)
        return f"{remainder:0{degree}b}"

    values = list(range(-8, 8))
    info = f"{16:016b}{16:016b}{0:048b}{16000:020b}000{15:05b}{16:036b}{0:0128b}"
    frame = "1111111111111000" + "0110" + "0101" + "0000" + "1000" + f"{0:08b}{15:08b}"
    frame += checksum(frame, 0x107)
    frame += "00010000" + "00" + "0000" + "1111" + f"{4:05b}"  # order 0; one escaped partition
    frame += "".join(f"{value % 16:04b}" for value in values) + "0"
    frame += checksum(frame, 0x18005)
    content = b"fLaC\x80\x00\x00\x22" + int(info + frame, 2).to_bytes(len(info + frame) // 8)
    assert soundfile.read(io.BytesIO(content), dtype="int16")[0].tolist() == values
    assert (decode_flac(content)[0] * 32768).tolist() == values


def test_other_files_are_declined():
    content = encode(SIGNALS["tones"])
    stereo = encode(np.stack([TONES, -TONES], axis=1))
    for other in (b"", b"fLaC", b"RIFF" + content[4:], content[:60], content[:-500], stereo):
        assert decode_flac(other) is None


def write_clip(folder, content):
    path = folder / "clip.flac"
    path.write_bytes(content)
    return Utterance("take", path.name, "", "", None, 1.0, audio_digest(*decode_audio(path)))


def test_training_needs_libsndfile_only_for_a_file_that_is_declined(tmp_path, monkeypatch):
    stereo = write_clip(tmp_path, encode(np.stack([TONES, TONES / 2], axis=1)))
    wanted = load_clip(tmp_path, stereo, 8000)
    assert np.array_equal(load_training_clip(tmp_path, stereo, 8000), wanted)

    mono = write_clip(tmp_path, encode(TONES))
    wanted = load_clip(tmp_path, mono, 8000)
    monkeypatch.delattr(soundfile, "SoundFile")
    assert np.array_equal(load_training_clip(tmp_path, mono, 8000), wanted)


def test_a_damaged_file_gives_the_recorded_samples_or_an_error(tmp_path):
    content = encode(SIGNALS["tones"][:5000])
    clip = write_clip(tmp_path, content)
    wanted = load_clip(tmp_path, clip, 16000)
    errors = 0
    for place in [*range(200), *range(200, len(content), 50)]:
        damaged = bytearray(content)
        damaged[place] ^= 1 + place % 255
        (tmp_path / "clip.flac").write_bytes(damaged)
        try:
            assert np.array_equal(load_training_clip(tmp_path, clip, 16000), wanted)
        except AsrlabError:
            errors += 1
    assert errors > 150


def test_a_replaced_or_missing_file_is_named(tmp_path):
    clip = write_clip(tmp_path, encode(TONES))
    (tmp_path / "clip.flac").write_bytes(encode(-TONES))
    with pytest.raises(AsrlabError, match="has changed since the manifests"):
        load_training_clip(tmp_path, clip, 16000)
    (tmp_path / "clip.flac").unlink()
    with pytest.raises(AsrlabError, match="no such file"):
        load_training_clip(tmp_path, clip, 16000)
