"""Shards that `datasets`, `webdataset` and `lhotse` write give what their plain files give."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from asrlab.audio.loading import decode_audio
from asrlab.audio.shards import locate
from asrlab.core.errors import AsrlabError
from asrlab.corpora import custom
from asrlab.data.clip_checks import measure_clip
from asrlab.data.clips import load_training_clip
from asrlab.data.manifest import Rejected, Utterance
from corpus_tools import build
from shard_files import WRITERS, write_cuts, write_tar

SIZES = {"train": 9, "dev": 2, "test": 2}
SHARD_SIZE = 3
FUZZ_ROUNDS = 30


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """A folder with one corpus as `files`, and in each kind of shard."""
    root = tmp_path_factory.mktemp("shards")
    draw = np.random.default_rng(0)
    for subset, count in SIZES.items():
        folder = root / "files" / subset
        folder.mkdir(parents=True)
        clips = []
        for number in draw.permutation(count):
            path = folder / f"{subset}{number}.flac"
            soundfile.write(path, draw.integers(-999, 999, draw.integers(4000, 8000), "i2"), 8000)
            text = f"Één {subset} {'abcdefghi'[number]}"
            clips.append({"id": path.stem, "text": text, "speaker": f"s{number}", "path": path})
        rows = [json.dumps(clip | {"path": clip["path"].name}) for clip in clips]
        (folder / "list.jsonl").write_text("\n".join(rows))
        for kind, write in WRITERS.items():
            write(root / kind, subset, clips, SHARD_SIZE)
    return root


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sound(corpora):
    return (corpora / "files/dev/dev0.flac").read_bytes()


def read(path, **settings):
    """The utterances by id, and the reason for each rejection."""
    items = list(custom.read(path, custom.Config(**settings)))
    clips = {item.id: item for item in items if isinstance(item, Utterance)}
    return clips, {item.id: item.reason for item in items if isinstance(item, Rejected)}


def texts(path, **settings):
    clips, rejected = read(path, **settings)
    assert not rejected
    return {name: clip.text for name, clip in clips.items()}


def write_table(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns), path, **options)


@pytest.mark.parametrize("kind", WRITERS)
def test_shards_give_the_manifests_and_samples_of_the_files(corpora, kind):
    expected, _ = build("custom", corpora / "files")
    found, rejected = build("custom", corpora / kind)
    assert not rejected
    assert {name: len(clips) for name, clips in found.items()} == SIZES
    for name, clips in found.items():
        for clip in clips.values():
            plain = expected[name][clip.id]
            speaker = "" if kind == "wenet" else plain.speaker
            assert clip == replace(plain, audio_filepath=clip.audio_filepath, speaker=speaker)
            samples = load_training_clip(corpora / kind, clip, 8000)
            assert np.array_equal(
                samples, soundfile.read(corpora / "files" / plain.audio_filepath)[0]
            )


@pytest.mark.parametrize("kind", WRITERS)
def test_each_shard_is_read_alone_in_its_stored_order(corpora, kind):
    config = custom.Config()
    shards = custom.list_shards(corpora / kind, config)
    assert sorted(shard.subset for shard in shards) == ["dev", "test", "train", "train", "train"]
    assert custom.list_shards(corpora / "files", config) == []
    listed = (corpora / "files/train/list.jsonl").read_text().splitlines()
    clips = []
    for shard in shards:
        if shard.subset == "train":
            clips += custom.read_shard(corpora / kind, shard, config)
    assert [clip.id for clip in clips] == [json.loads(line)["id"] for line in listed]
    places = [locate(clip.audio_filepath) for clip in clips]
    assert places == sorted(places)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("damage", ["cut", "empty", "zeros", "noise"])
def test_a_damaged_shard_is_named_once_and_costs_only_its_own_clips(
    corpora, tmp_path, kind, damage
):
    root = shutil.copytree(corpora / kind, tmp_path / "corpus")
    whole, _ = read(root)
    name = locate(whole["train4"].audio_filepath).shard
    content = (root / name).read_bytes()
    half = len(content) // 2
    damaged = {
        "cut": content[:half],
        "empty": b"",
        "zeros": bytes(len(content)),
        "noise": np.random.default_rng(0).bytes(len(content)),
    }
    (root / name).write_bytes(damaged[damage])
    clips, rejected = read(root)
    assert list(rejected) == [name]
    assert clips.items() < whole.items()
    assert all(whole[lost].audio_filepath.startswith(name) for lost in whole.keys() - clips.keys())
    if damage == "cut" and kind != "parquet":  # its footer is at its end
        assert len(whole) - len(clips) < SHARD_SIZE
    for clip in clips.values():
        decode_audio(root / clip.audio_filepath)


def test_a_tar_is_read_past_a_damaged_header_and_no_cut_goes_unnoticed(tmp_path):
    members = [(f"{key}.{end}", key * 600) for key in "abc" for end in ("txt", "wav")]
    write_tar(tmp_path / "a.tar", members)
    content = (tmp_path / "a.tar").read_bytes()
    member_bytes = 3 * 512
    for index, (name, _) in enumerate(members):
        start = index * member_bytes
        (tmp_path / "a.tar").write_bytes(content[:start] + b"?" + content[start + 1 :])
        clips, rejected = read(tmp_path)
        assert set(clips) == set("abc") - {name[0]}
        assert f"damaged from byte {start:,} to" in rejected["a.tar"]
    for length in range(0, len(members) * member_bytes + 1, 256):
        (tmp_path / "a.tar").write_bytes(content[:length])
        assert list(read(tmp_path)[1]) == ["a.tar"]


def test_a_damaged_row_group_costs_only_its_rows(tmp_path, sound):
    path = tmp_path / "a.parquet"
    write_table(path, {"audio": [sound] * 6, "text": list("abcdef")}, row_group_size=2)
    metadata = pyarrow.parquet.read_metadata(path)
    content = bytearray(path.read_bytes())
    for group, column in ((0, 1), (1, 0)):  # the first group's texts, and the second's audio
        start = metadata.row_group(group).column(column).dictionary_page_offset
        content[start : start + 8] = b"\xff" * 8
    path.write_bytes(content)
    clips, rejected = read(tmp_path)
    assert [clip.text for clip in clips.values()] == list("cdef")
    assert rejected["a.parquet"].endswith("rows lost: 2")
    with pytest.raises(AsrlabError, match=r"a\.parquet/.*damaged"):
        decode_audio(tmp_path / clips["a-000002"].audio_filepath)
    assert decode_audio(tmp_path / clips["a-000004"].audio_filepath)[1] == 8000


@pytest.mark.parametrize("lost", ["cuts.000001.jsonl.gz", "recording.000001.tar"])
def test_a_shar_shard_that_lacks_one_of_its_files_is_named(corpora, tmp_path, lost):
    root = shutil.copytree(corpora / "shar/train", tmp_path / "corpus")
    (root / lost).unlink()
    clips, rejected = read(root)
    assert len(clips) == 6
    assert list(rejected) == ["recording.000001.tar"]
    assert rejected["recording.000001.tar"].endswith("cuts lost: 3")


@pytest.mark.parametrize("audio_format", ["wav", "original"])
def test_a_shar_supervision_has_the_samples_that_lhotse_gives_it(tmp_path, audio_format):
    from lhotse import Recording, SupervisionSegment

    samples = np.random.default_rng(0).integers(-999, 999, (24000, 3), "i2")
    soundfile.write(tmp_path / "call.wav", samples, 8000)
    cut = Recording.from_file(tmp_path / "call.wav").to_cut().with_channels([1, 2])
    cut.supervisions = [
        SupervisionSegment("early", "call", 0.5, 1, channel=1, text="half is cut off"),
        SupervisionSegment("anna", "call", 1.25, 0.5, channel=2, text="yes"),
        SupervisionSegment("ben", "call", 2, 1, channel=1, text="no"),
    ]
    cut = cut.truncate(offset=1)
    write_cuts(tmp_path / "shar", [cut], None, audio_format)
    clips, rejected = read(tmp_path / "shar")
    assert list(rejected) == ["early"]
    for name, wanted in {"anna": samples[10000:14000, 2], "ben": samples[16000:, 1]}.items():
        found, _ = decode_audio(tmp_path / "shar" / clips[name].audio_filepath, *clips[name].extent)
        assert np.array_equal(found * 32768, wanted)


class _MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_pickles_are_never_loaded(tmp_path, sound):
    payload = pickle.dumps(_MakesAFolder(tmp_path / "unpickled"))
    write_tar(tmp_path / "a.tar", [("a.data", payload)])
    write_tar(tmp_path / "b.tar", [("b.pyd", payload), ("b.flac", sound), ("b.txt", "yes")])
    clips, rejected = read(tmp_path)
    assert list(clips) == ["b"]
    assert "pickles" in rejected["a.tar"]
    assert not (tmp_path / "unpickled").exists()


def test_the_files_of_a_clip_are_paired_however_they_are_named_and_ordered(tmp_path, sound):
    members = {
        "./late.txt": "far apart\r\n".encode("utf-16"),
        "talk.1.wav": sound,
        "talk.2.wav": sound,
        "talk.2.txt": "second",
        "talk.1.txt": "\ufefffirst",
        "v1.0/x.audio.FLAC": sound,
        "v1.0/x.speaker.txt": "anna",
        "v1.0/x.transcript.txt": "named fields",
        "both.json": '{"sentence": "raw", "client_id": 7}',
        "both.txt": "the file counts",
        "both.mp3": sound,
        "._both.mp3": "macOS",
        f"{'long' * 40}é.ogg": sound,
        f"{'long' * 40}é.lab": "long name",
        "./late.wav": sound,
    }
    write_tar(tmp_path / "a.tar", members.items())
    assert texts(tmp_path) == {
        "talk.1": "first",
        "talk.2": "second",
        "v1.0/x": "named fields",
        "both": "the file counts",
        f"{'long' * 40}é": "long name",
        "late": "far apart",
    }
    assert {clip.speaker for clip in read(tmp_path)[0].values()} == {"", "anna", "7"}


def test_a_bad_clip_in_a_tar_costs_only_itself(tmp_path, sound):
    members = [("a.wav", sound), ("b.txt", "alone"), ("c.wav", sound), ("c.json", "{")]
    members += [("d.wav", sound), ("d.txt", "café".encode("cp1252"))]
    members += [("e.wav", sound), ("e.json", '{"zin": "hallo"}')]
    write_tar(tmp_path / "a.tar", members)
    clips, rejected = read(tmp_path)
    assert not clips
    assert rejected["a"] == "no transcript"
    assert rejected["a.tar, b.txt"] == "no audio file"
    assert "not valid JSON" in rejected["c"]
    assert "--encoding" in rejected["d"]
    assert "among zin; name it in corpora.custom.columns.text" in rejected["e"]
    assert read(tmp_path, encoding="cp1252")[0]["d"].text == "café"
    assert read(tmp_path, columns={"text": "zin"})[0]["e"].text == "hallo"


def test_joined_tars_keep_each_text_with_its_audio(tmp_path):
    content = b""
    for word in ("one", "two"):
        write_tar(tmp_path / "a.tar", [("0.wav", word), ("0.txt", word)])
        content += (tmp_path / "a.tar").read_bytes()
    (tmp_path / "a.tar").write_bytes(content)
    clips = list(custom.read(tmp_path, custom.Config()))
    assert [clip.text for clip in clips] == ["one", "two"]
    for clip in clips:
        assert content[locate(clip.audio_filepath).position :].startswith(clip.text.encode())


@pytest.mark.parametrize(
    ("ids", "paths", "expected"),
    [
        ([5, 6], ["x.wav", "y.wav"], ["5", "6"]),
        ([5, 5], ["d/x.wav", "d/y.wav"], ["x", "y"]),
        ([5, None], ["audio.wav", "audio.wav"], ["a-000000", "a-000001"]),
        ([None, None], [None, None], ["a-000000", "a-000001"]),
    ],
)
def test_a_parquet_row_gets_the_first_id_that_is_its_own(tmp_path, sound, ids, paths, expected):
    audio = [{"bytes": sound, "path": path} for path in paths]
    columns = {"id": ids, "Geluid/1": audio, "sentence": ["a", "b"], "begin_time": [9, 20]}
    write_table(tmp_path / "a.parquet", columns)
    clips, _ = read(tmp_path)
    assert list(clips) == expected
    for clip in clips.values():
        assert len(decode_audio(tmp_path / clip.audio_filepath, *clip.extent)[0]) >= 4000


@pytest.mark.parametrize("has_statistics", [True, False])
def test_a_parquet_row_without_bytes_names_a_file_which_is_tracked(tmp_path, sound, has_statistics):
    (tmp_path / "b.flac").write_bytes(sound)
    audio = [{"bytes": sound, "path": "a.flac"}, {"bytes": None, "path": "../b.flac"}, None]
    columns = {"id": list("abc"), "audio": audio, "text": list("xyz")}
    write_table(tmp_path / "corpus/a.parquet", columns, write_statistics=has_statistics)
    clips, rejected = read(tmp_path / "corpus")
    assert [clip.audio_filepath for clip in clips.values()] == [
        "a.parquet/@audio:0/a.flac",
        "../b.flac",
    ]
    assert rejected == {"a.parquet, row 2": "has no audio"}
    assert custom.files_outside(tmp_path / "corpus", custom.Config()) == ["../b.flac"]


def test_parquet_columns_that_are_unclear_are_named(tmp_path, sound):
    write_table(tmp_path / "a.parquet", {"noisy": [sound], "clean": [sound], "zin": ["ja"]})
    assert "among noisy, clean, zin; name it in" in read(tmp_path)[1]["a.parquet"]
    assert "columns.text" in read(tmp_path, columns={"path": "clean"})[1]["a-000000"]
    assert "no column 'zn'" in read(tmp_path, columns={"path": 2, "text": "zn"})[1]["a.parquet"]
    assert texts(tmp_path, columns={"path": "clean", "text": "zin"}) == {"a-000000": "ja"}
    write_table(tmp_path / "a.parquet", {"audio": [{"array": [0.0]}], "text": ["ja"]})
    assert "Arrays of samples are not read" in read(tmp_path)[1]["a.parquet"]


def test_subsets_come_from_names_folders_and_lists_of_shards(tmp_path, sound):
    subsets = {
        "train-clean-100-000007.tar": "train-clean-100",
        "data/validation.other-00001-of-00002-5f3a9c.tar": "validation_other",
        "test_1.tar": "test",
        "clean/train.360/0000.tar": "train_360",
        "shards/shards_000.tar": "dev",
        "shards/shards_001.tar": None,
    }
    for number, name in enumerate(subsets):
        write_tar(tmp_path / name, [(f"{number}.wav", sound), (f"{number}.txt", "a")])
    (tmp_path / "dev.list").write_text("/elsewhere/shards/shards_000.tar\r\n")

    def found(path, **settings):
        clips = read(path, **settings)[0].values()
        return {locate(clip.audio_filepath).shard: clip.split for clip in clips}

    assert found(tmp_path) == subsets
    assert found(tmp_path / "dev.list") == {"shards/shards_000.tar": "dev"}
    assert found(tmp_path / "test_1.tar") == {"test_1.tar": "test"}
    assert found(tmp_path, lists={"A": "clean", "B": "shards/*1.tar", "C": "dev.list"}) == {
        "clean/train.360/0000.tar": "A",
        "shards/shards_001.tar": "B",
        "shards/shards_000.tar": "C",
    }
    with pytest.raises(AsrlabError, match=r"nothing-\*\.tar: no shard"):
        read(tmp_path, lists={"train": "nothing-*.tar"})


def test_a_shard_in_a_list_of_scored_shards_is_not_trained_on(tmp_path, sound):
    names = ["train-0.tar", "train-1.tar", "test-0.tar", "more-0.tar"]
    for name in names:
        write_tar(tmp_path / name, [(f"{name[:-4]}.wav", sound), (f"{name[:-4]}.txt", "a")])
    (tmp_path / "train.list").write_text("\n".join(names))
    (tmp_path / "dev.list").write_text("train-1.tar\nmore-0.tar\n")
    subsets = {name: clip.split for name, clip in read(tmp_path)[0].items()}
    assert subsets == {"train-0": "train", "train-1": "dev", "test-0": "test", "more-0": "dev"}


def test_shards_of_no_subset_beside_training_shards_are_named(tmp_path, sound, caplog):
    write_tar(tmp_path / "invalidated-0.tar", [("a.wav", sound), ("a.txt", "a")])
    custom.list_shards(tmp_path, custom.Config())
    assert "training data" not in caplog.text
    write_tar(tmp_path / "train-0.tar", [("b.wav", sound), ("b.txt", "b")])
    custom.list_shards(tmp_path, custom.Config())
    assert "count as training data: invalidated-0.tar." in caplog.text


def test_an_archive_beside_a_corpus_of_files_is_not_taken_for_a_shard(corpora, tmp_path, sound):
    root = shutil.copytree(corpora / "files", tmp_path / "corpus")
    write_tar(root / "backup.tar.gz", [("old.wav", sound), ("old.txt", "old")])
    assert texts(root) == texts(corpora / "files")
    assert texts(root, format="shards") == {"old": "old"}
    both = {"train": "backup.tar.gz", "dev": "dev/list.jsonl"}
    assert set(texts(root, lists=both)) == {"old", "dev0", "dev1"}
    with pytest.raises(AsrlabError, match="has no parquet, tar or Shar shards"):
        read(corpora / "files", format="shards")


def test_a_sample_and_a_table_beside_shards_do_not_hide_them(corpora, tmp_path, sound):
    root = shutil.copytree(corpora / "webdataset", tmp_path / "corpus")
    (root / "sample.flac").write_bytes(sound)
    (root / "metadata.csv").write_text("path,text\ntrain0.flac,a\n")
    assert texts(root) == texts(corpora / "files")


def test_packing_clips_into_other_shards_moves_none_to_another_set(corpora, tmp_path):
    paths = sorted((corpora / "files").rglob("*.flac"))
    clips = [{"id": path.stem, "text": "a", "path": path} for path in paths]
    sets = []
    for size in (2, 5):
        WRITERS["wenet"](tmp_path / f"by{size}", "all", clips, size)
        found, _ = build("custom", tmp_path / f"by{size}", {"dev_share": 0.3, "test_share": 0.3})
        sets.append({name: set(members) for name, members in found.items()})
    assert sets[0] == sets[1]


def test_shards_that_each_number_their_clips_from_0_lose_none(tmp_path, sound):
    for shard in ("a", "b"):
        members = {"0.wav": sound, "0.txt": shard, "1.wav": sound, "1.txt": shard * 2}
        write_tar(tmp_path / f"train/{shard}.tar", members.items())
    expected = {"train/a-0": "a", "train/a-1": "aa", "train/b-0": "b", "train/b-1": "bb"}
    assert texts(tmp_path) == expected
    last = custom.list_shards(tmp_path, custom.Config())[-1]
    assert [c.id for c in custom.read_shard(tmp_path, last, custom.Config())] == list(expected)[2:]


def test_a_git_lfs_pointer_is_named_as_one(tmp_path):
    (tmp_path / "a.parquet").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    assert "git lfs pull" in read(tmp_path)[1]["a.parquet"]


@pytest.mark.parametrize("kind", ["parquet", "shar"])
def test_a_manifest_of_clips_in_shards_is_a_list_that_depends_on_them(corpora, tmp_path, kind):
    root = shutil.copytree(corpora / kind, tmp_path / "corpus")
    expected = build("custom", root)[0]["dev"]
    manifest = shutil.copyfile("data/manifests/dev.jsonl", root / "dev.jsonl")
    found = build("custom", manifest)[0]["dev"]
    assert found == {name: replace(clip, written=None) for name, clip in expected.items()}
    assert locate(expected["dev0"].audio_filepath).shard in custom.files_outside(
        manifest, custom.Config()
    )
    assert len(texts(root)) == sum(SIZES.values())


@pytest.mark.parametrize("kind", WRITERS)
def test_random_damage_to_a_shard_raises_nothing_but_the_loaders_error(corpora, tmp_path, kind):
    root = shutil.copytree(corpora / kind, tmp_path / "corpus")
    shard = custom.list_shards(root, custom.Config())[0]
    draw = np.random.default_rng(0)
    faults = 0
    for _ in range(FUZZ_ROUNDS):
        name = draw.choice(shard.files)
        content = bytearray((corpora / kind / name).read_bytes())
        # Headers and footers are near the ends.
        start = int(draw.integers(-2000, 2000)) % len(content)
        size = int(draw.choice([1, 1, 4, 100]))
        content[start : start + size] = draw.bytes(size)
        (root / name).write_bytes(content)
        for item in custom.read_shard(root, shard, custom.Config()):
            faults += isinstance(item, Rejected) or bool(measure_clip(root, item).fault)
        shutil.copyfile(corpora / kind / name, root / name)
    assert faults
