"""Ogg files that are cut, lack a page, or have the granule positions that FFmpeg writes."""

import io
import re

import numpy as np
import pytest
import soundfile

from asrlab import AsrlabError
from asrlab.audio.loading import decode_audio, resample

RATE = 16000
SECONDS = 8
either_codec = pytest.mark.parametrize("codec", ["OPUS", "VORBIS"])


def ogg_pages(codec):
    """Return the pages of a rising tone with some hiss."""
    times = np.arange(SECONDS * RATE) / RATE
    hiss = np.random.default_rng(0).normal(0, 0.01, len(times))
    file = io.BytesIO()
    samples = 0.3 * np.sin(2 * np.pi * (200 * times + 20 * times**2)) + hiss
    soundfile.write(file, samples, RATE, codec, format="OGG")
    return re.split(rb"(?=OggS\0)", file.getvalue())[1:]


def with_later_granule(page, samples):
    granule = int.from_bytes(page[6:14], "little") + samples
    page = page[:6] + granule.to_bytes(8, "little") + page[14:22] + bytes(4) + page[26:]
    crc = 0
    for byte in page:
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ (0x1_04C1_1DB7 if crc >> 31 else 0)
    return page[:22] + crc.to_bytes(4, "little") + page[26:]


@pytest.fixture
def read(tmp_path):
    """Reads pages as a file, and returns its samples at `RATE` and the texts of its flaws."""

    def read_pages(pages):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.ogg"
        path.write_bytes(b"".join(pages))
        flaws = []
        samples, rate = decode_audio(path, flaws=flaws)
        return resample(samples, rate, RATE), [flaw.text for flaw in flaws]

    return read_pages


@either_codec
def test_a_sound_file_keeps_the_samples_of_libsndfile(read, codec):
    pages = ogg_pages(codec)
    wanted, _ = soundfile.read(io.BytesIO(b"".join(pages)), dtype="float32")
    for content in (pages, [*pages, b"TAG" + bytes(125)], pages * 2):
        samples, flaws = read(content)
        assert np.array_equal(samples[: len(wanted)], wanted)
        assert not flaws


def test_opus_with_a_granule_position_that_runs_ahead_is_read_whole(read):
    pages = ogg_pages("OPUS")
    wanted, _ = read(pages)
    pages[4] = with_later_granule(pages[4], 489)
    with pytest.raises(soundfile.LibsndfileError):
        soundfile.read(io.BytesIO(b"".join(pages)))
    samples, flaws = read(pages)
    assert (len(samples), flaws) == (len(wanted), [])
    assert np.corrcoef(samples, wanted)[0, 1] > 0.95


@either_codec
def test_a_cut_file_is_read_with_a_warning(read, codec):
    pages = ogg_pages(codec)
    samples, flaws = read([*pages[:5], pages[5][:100]])
    assert RATE < len(samples) < SECONDS * RATE
    assert flaws == ["is cut short: it ends within an Ogg page"]


@either_codec
@pytest.mark.parametrize("damage", ["missing", "zeroed", "one byte"])
def test_a_hole_gets_a_warning_and_shifts_no_later_time(read, codec, damage):
    pages = ogg_pages(codec)
    page = pages[4]
    changed = page[:-1] + bytes([page[-1] ^ 1])
    pages[4] = {"missing": b"", "zeroed": bytes(len(page)), "one byte": changed}[damage]
    samples, flaws = read(pages)
    assert flaws == ["is damaged in places, which are passed over"]
    assert len(samples) / RATE == pytest.approx(SECONDS, abs=0.1)


def test_random_damage_gives_samples_or_a_clear_error(read):
    content = b"".join(ogg_pages("OPUS")[:5])
    rng = np.random.default_rng(0)
    for start, length in rng.integers(0, [len(content), 40], (30, 2)):
        damaged = [content[:start], rng.bytes(length), content[start + length :][: length * 200]]
        try:
            samples, _ = read(damaged)
        except AsrlabError:
            continue
        assert np.isfinite(samples).all()
