"""The loader reads a file in a shard as it reads that file alone."""

import gzip
import pickle
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from asrlab.audio import gzipped, row_groups
from asrlab.audio.loading import decode_audio
from asrlab.audio.shards import Location, fetch_member, locate
from asrlab.audio.versions import FileVersion
from asrlab.core.errors import AsrlabError
from media_files import KINDS, write_media
from shard_files import write_tar

NOISE = np.random.default_rng(0).uniform(-0.2, 0.2, 16000)


def pack(folder, name, content):
    """The paths of one file in a tar, a gzipped tar and a parquet file, between other files."""
    members = [("before", b"fLaC"), (name, content), ("after", b"OggS\x00\x02" * 999)]
    paths = []
    for shard in (folder / "a.tar", folder / "a.tar.gz"):
        write_tar(shard, members)
        with tarfile.open(shard) as tar:
            entry = tar.getmember(name)
        paths.append(Location(shard.name, entry.offset_data, name, entry.size).path)
    table = pyarrow.table({"audio": [{"bytes": content} for _, content in members]})
    pyarrow.parquet.write_table(table, folder / "a.parquet")
    paths.append(Location("a.parquet", 1, name, column="audio").path)
    return [folder / path for path in paths]


def assert_read_alike(path):
    members = pack(path.parent, path.name, path.read_bytes())
    for extent in ((0, None), (0.25, 0.5)):
        wanted_flaws = []
        wanted, rate = decode_audio(path, *extent, flaws=wanted_flaws)
        assert len(wanted)
        for member in members:
            flaws = []
            found, found_rate = decode_audio(member, *extent, flaws=flaws)
            assert np.array_equal(found, wanted)
            assert (found_rate, flaws) == (rate, wanted_flaws)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg", "a.aiff"])
@pytest.mark.parametrize("copies", [1, 2])
def test_a_member_has_the_samples_of_its_file_also_if_that_was_joined(tmp_path, name, copies):
    soundfile.write(tmp_path / name, NOISE, 16000)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes() * copies)
    assert_read_alike(tmp_path / name)


@pytest.mark.parametrize("name", ["a.m4a", "browser.webm", "a.g722", "flac.oga"])
def test_a_member_that_needs_ffmpeg_has_the_samples_of_its_file(tmp_path, name):
    assert_read_alike(write_media(tmp_path / name, NOISE, KINDS[name]))


def test_a_member_has_the_scale_and_the_flaws_of_its_file(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.round(NOISE * 32768), 16000, "FLOAT")
    path.write_bytes(path.read_bytes()[:-8000])
    assert_read_alike(path)


def test_a_fetched_member_is_decoded_without_its_shard_also_in_a_worker(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", NOISE, 16000)
    path = pack(tmp_path, "a.wav", (tmp_path / "a.wav").read_bytes())[0]
    sent = pickle.dumps(fetch_member(path))
    monkeypatch.setattr("asrlab.audio.shards.open_tar", lambda shard: pytest.fail("it was read"))
    member = pickle.loads(sent)
    assert len(decode_audio(path)[0]) == len(NOISE)
    del member
    with pytest.raises(pytest.fail.Exception):
        decode_audio(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("b.tar/@0+5/a.wav", "no such file"),
        ("a.tar/@99999+5/a.wav", "cut short"),
        ("a.tar.gz/@99999+5/a.wav", "cut short"),
        ("a.tar/@999999999999999999+5/a.wav", "cut short|cannot be read"),
        ("a.tar/@0+0/a.wav", "empty"),
        ("a.tar/@0+99999999999/a.wav", "over 1 GiB"),
        ("a.tar/@0+512/a.wav", "cannot be read as audio"),
        ("a.tar/@audio:0/a.wav", "parquet file is damaged"),
        ("a.parquet/@audio:3/a.wav", "only 3 rows"),
        ("a.parquet/@sound:0/a.wav", "no audio in a column 'sound'"),
    ],
)
def test_a_wrong_location_is_an_error_that_names_it(tmp_path, name, message):
    pack(tmp_path, "a.wav", b"RIFF")
    with pytest.raises(AsrlabError, match=message) as error:
        decode_audio(tmp_path / name)
    assert str(error.value).count(name) == 1


def test_any_name_and_column_survive_in_a_path(tmp_path):
    for name in ("..", "", "a/b", "@1+2", "line\nbreak"):
        location = Location("x/@0+1/a.parquet", 7, name, column="a/b:%c")
        found = locate(tmp_path / location.path)
        assert found._replace(name=name) == location._replace(shard=f"{tmp_path}/{location.shard}")


def test_any_part_of_a_gzip_file_is_read_without_starting_again(tmp_path, monkeypatch):
    draw = np.random.default_rng(0)
    parts = [draw.bytes(1_500_000), bytes(900_000), b"", draw.bytes(500_000)]
    content = b"".join(parts)
    path = tmp_path / "a.gz"
    path.write_bytes(b"".join(gzip.compress(part, 1) for part in parts) + bytes(100))
    monkeypatch.setattr(gzipped, "_MARK_BYTES", 1 << 18)
    inflate = gzipped.InflatedFile._inflate
    starts = []

    def record_start(self, mark):
        starts.append(mark.position)
        return inflate(self, mark)

    monkeypatch.setattr(gzipped.InflatedFile, "_inflate", record_start)
    for index, start in enumerate([len(content), *draw.integers(0, len(content), 60).tolist()]):
        size = int(draw.integers(0, 300_000))
        starts.clear()
        with gzipped.open_tar(FileVersion.of(path, path.stat())) as file:
            file.seek(start)
            assert file.read(size) == content[start : start + size]
        assert not index or min(starts) > start - (1 << 19)


def test_row_groups_are_read_once_in_order_and_their_cache_is_bounded(tmp_path, monkeypatch):
    files = [bytes([row]) * 1000 for row in range(40)]
    pyarrow.parquet.write_table(
        pyarrow.table({"a": files}), tmp_path / "a.parquet", row_group_size=4
    )
    monkeypatch.setattr(row_groups, "_CACHE_BYTES", 15_000)
    read_column = row_groups.read_audio_column
    groups = []

    def record_group(parquet, column, group):
        groups.append(group)
        return read_column(parquet, column, group)

    monkeypatch.setattr(row_groups, "read_audio_column", record_group)
    for row in [*range(40), 30, 0]:
        assert fetch_member(tmp_path / f"a.parquet/@a:{row}/x").content == files[row]
    assert groups == [*range(10), 0]
    monkeypatch.setattr(row_groups, "MAX_GROUP_BYTES", 1000)
    with pytest.raises(AsrlabError, match="row_group_size"):
        fetch_member(tmp_path / "a.parquet/@a:20/x")
