"""Which set a clip is in."""

import shutil

import pytest

from asrlab import AsrlabError
from asrlab.data.manifest import Utterance
from asrlab.data.splits import SetsConfig, Splitter
from asrlab.data.subsets import subset_in_path
from asrlab.stages import paths
from corpus_tools import build, write_noise
from helpers import read_rows


def clips(count, speakers):
    return [
        Utterance(
            f"u{i}", f"{i // 2}.wav", "", f"s{i // 2 % speakers}" if speakers else "", "train"
        )
        for i in range(count)
    ]


def split(pool, **settings):
    splitter = Splitter(pool, {"train"}, {}, SetsConfig(**settings))
    return {clip: splitter.assign(clip)[0] for clip in pool}


@pytest.mark.parametrize(
    ("speakers", "field"), [(200, "speaker"), (3, "audio_filepath"), (0, "audio_filepath")]
)
def test_groups_stay_whole_and_more_data_moves_no_clip(speakers, field):
    before, after = split(clips(200, speakers)), split(clips(2000, speakers))
    assert before.items() <= after.items()
    groups = {getattr(clip, field) for clip in after}
    assert len({(getattr(clip, field), name) for clip, name in after.items()}) == len(groups)
    for name in ("dev", "test"):
        assert list(after.values()).count(name) == pytest.approx(200, abs=80)
    wider = split(clips(2000, speakers), dev_share=0.3)
    assert all(wider[clip] == name for clip, name in after.items() if name != "train")


@pytest.mark.parametrize("share", [0.01, 0.49])
def test_no_set_is_empty(share):
    for first in range(40):
        for count in (3, 6, 9):
            pool = clips(first + count, 0)[first:]
            assert {*split(pool, dev_share=share, test_share=share).values()} == {
                "train",
                "dev",
                "test",
            }
    with pytest.raises(AsrlabError, match="2 usable clips to share out"):
        split(clips(2, 0))


@pytest.mark.parametrize(
    ("name", "subset"),
    [
        ("data/Validation/anna/1.wav", "validation"),
        ("manifest.dev-other", "manifest_dev-other"),
        ("an4_train.json", "an4_train"),
        ("test/metadata.csv", "test"),
        ("validated.tsv", None),
        ("contest/latest.csv", None),
        ("../test/1.wav", None),
    ],
)
def test_names_that_tell_a_set(name, subset):
    assert subset_in_path(name, is_list=not name.endswith("wav")) == subset


def write_clips(folder, count, first=0):
    for number in range(first, first + count):
        write_noise(folder / f"{number}.wav")
        (folder / f"{number}.txt").write_text("yes")


def folders(found):
    return {name: {key.split("/")[0] for key in kept} for name, kept in found.items()}


def test_given_subsets_are_kept_and_params_choose_among_them(corpus):
    for name in ("train-a", "train-b", "val", "test-near", "test-far"):
        write_clips(corpus / name, 2)
    wanted = {"train": {"train-a", "train-b"}, "dev": {"val"}, "test": {"test-near", "test-far"}}
    assert folders(build("custom", corpus)[0]) == wanted
    found, rejected = build(
        "custom",
        corpus,
        {"train": ["train-b"], "scored": ["dev", "test", "test-far"], "max_rejected": 0},
    )
    assert folders(found) == wanted | {
        "train": {"train-b"},
        "test": {"test-near"},
        "test-far": {"test-far"},
    }
    assert set(rejected) == {"train-a/0", "train-a/1"}
    with pytest.raises(AsrlabError, match=r"sets\.dev: the corpus has no subset 'vall'; did you"):
        build("custom", corpus, {"dev": "vall"})
    shutil.rmtree(corpus / "val")
    found = folders(build("custom", corpus)[0])
    assert (found["test"], found["dev"] <= wanted["train"]) == (wanted["test"], True)


def test_lists_for_each_set(corpus):
    for number, name in enumerate(["train.csv", "dev.csv", "test.csv"]):
        write_noise(corpus / f"{number}.wav")
        (corpus / name).write_text(f"{number}.wav,yes\n")
    (corpus / "all.csv").write_text("0.wav,yes\n1.wav,yes\n2.wav,yes\n")
    found, rejected = build("custom", corpus)
    assert (folders(found), rejected) == ({"train": {"0"}, "dev": {"1"}, "test": {"2"}}, {})
    swapped = {"train": "test.csv", "dev": "dev.csv", "test": "train.csv"}
    assert folders(build("custom", corpus, lists=swapped)[0])["test"] == {"0"}
    (corpus / "test.csv").write_text("datei,satz\n2.wav,yes\n")
    with pytest.raises(AsrlabError, match=r"test\.csv: has no path column"):
        build("custom", corpus)


def test_a_test_list_beside_a_list_of_everything(corpus):
    for number in range(8):
        write_noise(corpus / f"{number}.wav", 1)
    (corpus / "all.csv").write_text("".join(f"{number}.wav,yes\n" for number in range(8)))
    (corpus / "test.csv").write_text(
        "path,text,start,end\n0.wav,yes,,\n1.wav,no,0.2,0.8\n2.wav,,x,\n"
    )
    found, rejected = build("custom", corpus, {"dev_share": 0.01})
    assert list(found["test"]) == ["0", "1-00000200"]
    assert rejected.pop("1") == "it overlaps test clip 1-00000200"
    assert list(rejected) == ["test.csv, line 4"]
    assert read_rows(paths.REJECTED)[-1]["split"] == "test"


def test_freezing_keeps_apart_clips_that_share_an_id(corpus):
    for name in ("train", "dev", "test"):
        write_noise(corpus / f"{name}.wav")
        (corpus / f"{name}.csv").write_text(f"id,path,text\n0,{name}.wav,yes\n")
    (corpus / "ids").write_text("0\n")
    assert build("custom", corpus, {"dev_file": "ids"}) == build("custom", corpus)


def test_frozen_sets_do_not_grow_and_lose_no_clip_silently(corpus):
    write_clips(corpus, 20)
    before, _ = build("custom", corpus)
    shutil.copyfile("data/manifests/test.jsonl", "test.jsonl")
    (corpus.parent / "dev.ids").write_text("\n".join(before["dev"]))
    write_clips(corpus, 60, first=20)
    frozen = {"dev_file": "dev.ids", "test_file": "test.jsonl"}
    after, rejected = build("custom", corpus, frozen)
    assert (after["dev"], after["test"], rejected) == (before["dev"], before["test"], {})
    assert len(after["train"]) == len(before["train"]) + 60
    (corpus.parent / "dev.ids").write_text("\n".join([*before["dev"], "gone"]))
    assert build("custom", corpus, frozen)[1] == {
        "gone": "sets.dev_file lists it, but the corpus does not"
    }


def test_excluded_ids_are_left_out_and_no_other_clip_moves(corpus, caplog):
    write_clips(corpus, 30)
    before, _ = build("custom", corpus)
    ids = [min(before["train"]), min(before["test"])]
    after, rejected = build("custom", corpus, {"exclude": [*ids, "typo"], "max_rejected": 0})
    assert rejected == dict.fromkeys(ids, "sets.exclude lists it")
    for name, kept in before.items():
        assert after[name] == {key: clip for key, clip in kept.items() if key not in ids}
    assert "no clip has the id typo" in caplog.text
    assert f"1 test clips are left out ({ids[1]})" in caplog.text
    with pytest.raises(AsrlabError, match="lists every clip of the dev set"):
        build("custom", corpus, {"exclude": list(before["dev"])})
