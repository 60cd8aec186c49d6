"""More training corpora: their clips, weights and labels, and that no scored clip leaks in."""

import csv
import re
import shutil
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asrlab import AsrlabError
from asrlab.core.config import merge
from asrlab.core.files import digest_value, read_json, write_json, write_jsonl, write_text
from asrlab.core.parts import Part
from asrlab.core.yaml import read_yaml
from asrlab.data.clips import load_clip
from asrlab.data.labels import Label, read_labels
from asrlab.data.manifest import Utterance, read_manifest
from asrlab.data.mixing import LabelConfig, copies_in_epoch
from asrlab.pipeline import launcher, scan
from asrlab.pipeline.project import Project
from asrlab.project.check import check_corpus
from asrlab.project.recipes import parse_override
from asrlab.runtime import pseudo_labels
from asrlab.stages import label, paths
from asrlab.stages.label_filter import reason_to_drop
from asrlab.stages.loading import load_stage
from asrlab.text.normalize import TextConfig
from corpus_tools import write_noise
from helpers import REPOSITORY, SENTENCES, TINY, either_driver, join_clips, read_rows
from shard_files import write_tar

LONG_TEXT = "the quick brown fox jumps over a dog"
PARAMS = {}  # of the fixture `project`; rewriting a params file would take most of a test's time


@cache
def default_params():
    return read_yaml(REPOSITORY / "params.yaml")


def set_params(*overrides):
    for override in overrides:
        PARAMS.update(merge(PARAMS, parse_override(override)))


def write_list(path, rows):
    """Write a list of (file, text, speaker), with noise in each file that is not there yet."""
    for file, _, _ in rows:
        if not (path.parent / file).exists():
            write_noise(path.parent / file, seconds=2)
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([("path", "text", "speaker"), *rows])


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project in the working folder, whose main corpus has one clip in each set."""
    write_list(tmp_path / "main/train.csv", [("t.wav", "one", "tom")])
    write_list(tmp_path / "main/dev.csv", [("d.wav", LONG_TEXT, "Dora")])
    write_list(tmp_path / "main/test.csv", [("e.wav", "three", "eve")])
    (tmp_path / "project").mkdir()
    shutil.copy(REPOSITORY / "dvc.yaml", tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    PARAMS.clear()
    PARAMS.update(default_params())
    set_params("corpus=custom", "corpus_dir=../main", "device=cpu")
    return tmp_path


def make_job(stage):
    project = Project(PARAMS)
    key = digest_value(scan.job_params(project, project.graph[stage]))
    return launcher._make_job(project, project.graph[stage], key)


def build(*overrides, stages=("label", "manifests")):
    """Run the stages in this process. Return the training clips, and the reasons for the rest."""
    set_params(*overrides)
    for stage in stages:
        job = make_job(stage)
        load_stage(job.rule).run(job)
    clips = {clip.id: clip for clip in read_manifest(paths.manifest("train"))}
    return clips, {row["id"]: row["reason"] for row in read_rows(paths.REJECTED)}


def test_corpora_of_any_layout_join_the_training_set_alone(project, speech):
    write_list(project / "more/list.csv", [("t.wav", "Two, too!", "ann")])
    build()
    scored = [paths.manifest(name).read_bytes() for name in ("dev", "test")]
    an4 = f"{{corpus_dir: '{speech}', settings: {{dev_speakers: 1}}}}"
    clips, reasons = build(f"mix=[{{corpus_dir: ../more/list.csv}}, {an4}]")

    assert [paths.manifest(name).read_bytes() for name in ("dev", "test")] == scored
    assert (clips["t"].corpus, clips["mix1/t"].corpus) == (None, "mix1")
    assert (clips["mix1/t"].text, clips["mix1/t"].model_labelled) == ("two too", None)
    loaded = load_clip(project / "main", clips["mix1/t"], 8000)
    assert np.array_equal(loaded, soundfile.read(project / "more/t.wav", dtype="float32")[0])
    assert "mix2/f3-0" not in clips
    assert "own dev or test subset" in reasons["mix2/f3-0"]
    assert sum(clip.corpus == "mix2" for clip in clips.values()) == 2 * len(SENTENCES)
    assert str(project) not in paths.manifest("train").read_text()


def test_excluding_a_training_clip_spares_a_scored_one_with_its_id(project):
    write_text(project / "main/train.csv", "id,path,text\ne,t.wav,one\nu,u.wav,two\n")
    write_noise(project / "main/u.wav", seconds=2)
    with pytest.raises(AsrlabError, match="both have a clip e; write train/e or test/e"):
        build("sets.exclude=[e]")
    clips, _ = build("sets.exclude=[train/e]")
    assert list(clips) == ["u"]
    assert [clip.id for clip in read_manifest(paths.manifest("test"))] == ["e"]


def test_check_reads_the_corpora_of_a_mix_as_a_run_does(project):
    (project / "main/train.csv").unlink()
    (project / "main/t.wav").unlink()
    write_list(project / "more/list.csv", [(f"{name}.wav", "caf\xe9", "") for name in "abcdef"])
    listing = project / "more/list.csv"
    listing.write_bytes(listing.read_text("utf-8").encode("cp1252"))
    entry = "{corpus_dir: ../more, settings: {encoding: cp1252}}"
    set_params(f"mix=[{entry}]", "sets.dev=dev", "sets.exclude=[mix1/a, b]")
    write_json(Path("params.yaml"), PARAMS)

    assert check_corpus(Path("../main"), None)["problem"] is None
    report = check_corpus(Path("../more"), None)
    assert (report["problem"], report["utterances"]) == (None, 5)
    assert [record["id"] for record in report["rejected"]] == ["a"]
    assert "`mix1/` in front" in report["advice"][-1]


def test_scored_clips_and_speakers_are_left_out_and_named(project, caplog):
    more = project / "more"
    more.mkdir()
    samples, rate = soundfile.read(project / "main/d.wav", dtype="int16")
    shutil.copy(project / "main/e.wav", more / "renamed.wav")
    shutil.copy(project / "main/t.wav", more / "again.wav")
    soundfile.write(more / "lossless.flac", samples, rate)
    soundfile.write(more / "d.mp3", samples, rate)
    soundfile.write(more / "lossy.ogg", samples, rate)
    rows = [(file.name, "other words", "") for file in more.iterdir() if file.suffix != ".ogg"]
    rows += [("lossy.ogg", LONG_TEXT.replace("fox", "box"), ""), ("new.wav", "hello", "DORA")]
    rows += [("eve/talk.wav", "hello", ""), ("kept/d.wav", LONG_TEXT, "tom")]
    write_list(more / "list.csv", rows)
    clips, reasons = build("mix=[{corpus_dir: ../more}]")

    assert list(clips) == ["t", "mix1/kept/d"]
    assert {key: reason.partition(": ")[2] for key, reason in reasons.items()} == {
        "mix1/renamed": "it has the audio of test clip e",
        "mix1/lossless": "it has the audio of dev clip d",
        "mix1/d": "it is a copy of dev clip d",
        "mix1/lossy": "it is a copy of dev clip d",
        "mix1/new": "its speaker, Dora, is in the dev set",
        "mix1/eve/talk": "its speaker, eve, is in the test set",
        "mix1/again": "the same audio as t",
    }
    assert re.search(r"mix1: 6 clips are left out.* \(it .* clip [de]\)", caplog.text)


def test_a_segment_that_overlaps_a_scored_one_in_a_copy_of_its_file_is_left_out(project):
    write_noise(project / "main/long.wav", seconds=9)
    write_text(project / "main/dev.csv", "id,path,start,end,text\nd,long.wav,2,4,two\n")
    (project / "main/d.wav").unlink()
    write_text(project / "more/a.csv", "id,path,start,end,text\na,x.wav,3,6,hi\nb,x.wav,6,9,ho\n")
    shutil.copy(project / "main/long.wav", project / "more/x.wav")
    clips, reasons = build("mix=[{corpus_dir: ../more}]")
    assert list(clips) == ["t", "mix1/b"]
    assert reasons["mix1/a"].endswith("it overlaps dev clip d")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{weight: 2}", r"mix\.0\.corpus_dir"),
        ("{corpus_dir: ../more, weight: 0}", r"mix\.0\.weight: 0 is not valid"),
        ("{corpus_dir: ../more, wieght: 2}", r"did you mean 'mix\.0\.weight'"),
        ("{corpus_dir: ../absent}", "mix1: corpus_dir: there is no folder or list ../absent"),
        ("{corpus_dir: ..}", "holds the pipeline's own outputs"),
        ("{corpus_dir: ../more, settings: {encodin: gbk}}", "did you mean 'settings.encoding'"),
        ("{corpus_dir: ../more}", "(?s)mix1: .*no transcripts.*label_from"),
        ("{corpus_dir: ../more, label_from: ../absent}", "mix1: label_from: .*no such folder"),
        ("{corpus_dir: ../main/dev.csv}", "mix1: no clip is left to train on: 1 in its corpus's"),
        ("{corpus_dir: ../faulty}", "mix1: 1 of 2 clips are faulty"),
    ],
)
def test_a_mistake_in_an_entry_is_named(project, entry, message):
    write_noise(project / "more/a.wav")
    write_list(project / "faulty/list.csv", [("a.wav", "hi", ""), ("b.wav", "ho", "")])
    write_text(project / "faulty/b.wav", "not audio")
    with pytest.raises(AsrlabError, match=message):
        build(f"mix=[{entry}]")


@pytest.mark.parametrize("weight", [0.1, 0.5, 1, 2.5, 3])
def test_a_clip_is_seen_as_often_as_its_weight(weight):
    clips = [Utterance(f"mix1/{n}", "", "", "", corpus="mix1") for n in range(2000)]
    copies = np.array(
        [[copies_in_epoch(c, {"mix1": weight}, 1, epoch) for c in clips] for epoch in range(10)]
    )
    assert (copies.sum(axis=0) == round(10 * weight)).all()
    assert copies.mean(axis=1) == pytest.approx(weight, abs=0.04)
    assert copies_in_epoch(Utterance("a", "", "", ""), {"mix1": weight}, 1, 0) == 1


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"text": "Go left.", "confidence": 0.9, "second_text": " go LEFT"}, ""),
        ({"text": "go left"}, ""),
        ({"text": "..."}, "the model found no words"),
        ({"text": "go left", "confidence": 0.3}, "below labels.min_confidence: 0.30"),
        ({"text": "stop", "second_text": "step"}, "below labels.min_agreement: 0.75"),
        ({"text": "stop", "second_text": ""}, "below labels.min_agreement: 0.00"),
        ({"text": "call 911"}, "the label has digits, which text.numbers would spell out"),
    ],
)
def test_doubtful_labels_are_dropped(fields, reason):
    assert reason_to_drop(Label("a", "a.wav", **fields), LabelConfig(), TextConfig()) == reason


@pytest.fixture
def unlabelled(project, speech, by_heart):
    """The params that label a folder: eight sentences as one recording, and a file of silence."""
    (project / "raw").mkdir()
    soundfile.write(project / "raw/talk.wav", join_clips(speech, pause=2.5)[0], 16000)
    soundfile.write(project / "raw/quiet.wav", np.zeros(16000), 16000)
    mix = f"mix=[{{corpus_dir: ../raw, label_from: '{by_heart}'}}]"
    return mix, "labels={clip_seconds: 3, min_confidence: 0, min_agreement: 0}"


def test_a_recording_is_cut_and_labelled_for_a_corpus_of_only_scored_sets(
    project, unlabelled, speech
):
    (project / "main/train.csv").unlink()
    clips, reasons = build(*unlabelled)
    assert [clip.text for clip in clips.values()] == SENTENCES
    for clip, (start, end) in zip(clips.values(), join_clips(speech, 2.5)[1], strict=True):
        assert clip.model_labelled
        assert clip.offset < (start + end) / 2 < clip.offset + clip.duration
        assert len(load_clip(project / "main", clip, 16000)) <= 3 * 16000
    assert reasons["mix1/quiet"] == "the model found no words"
    assert [clip.id for clip in read_manifest(paths.manifest("dev"))] == ["d"]

    labels = sorted(read_labels(paths.labels("mix1")), key=lambda each: each.confidence or 2)
    assert [each.second_text is not None for each in labels] == [True] * 2 + [False] * 7
    limit = labels[3].confidence
    fewer, _ = build(f"labels.min_confidence={limit}", stages=["manifests"])
    assert set(fewer) == {f"mix1/{each.id}" for each in labels[:8] if each.confidence >= limit}
    assert len(fewer) < len(clips)


def test_clips_cut_from_a_scored_clip_are_left_out(project, unlabelled, speech):
    samples, rate = soundfile.read(project / "raw/talk.wav", dtype="int16")
    soundfile.write(project / "main/whole.flac", samples, rate)
    write_list(project / "main/test.csv", [("whole.flac", " ".join(SENTENCES), "")])
    shutil.copy(speech / "wav/train/m1/m1-0.wav", project / "raw")
    clips, reasons = build(*unlabelled)
    assert list(clips) == ["t", "mix1/m1-0"]
    assert sum("the audio of test clip whole" in reason for reason in reasons.values()) == 8


def test_parts_and_a_killed_job_label_each_recording_once(project, unlabelled, monkeypatch):
    for number in range(2):
        write_noise(project / f"raw/noise{number}.wav")
    write_text(project / "raw/broken.wav", "not audio")
    monkeypatch.setattr(label, "_TASK_RECORDINGS", 1)
    _, reasons = build(*unlabelled, "sets.max_rejected=0.2")
    assert "cannot be read as audio" in reasons["mix1/broken"]
    expected = paths.labels("mix1").read_bytes()
    shutil.rmtree(".asrlab/checkpoints")

    done = []
    label_recordings = pseudo_labels.label_recordings

    def label_or_die(engine, root, recordings, config):
        if len(done) == 3 and not Path("killed").exists():
            Path("killed").touch()
            raise KeyboardInterrupt
        done.extend(recording.id for recording in recordings)
        return label_recordings(engine, root, recordings, config)

    monkeypatch.setattr(pseudo_labels, "label_recordings", label_or_die)
    job = make_job("label")
    label.run_part(job, Part(1, 2))
    assert done == ["noise0", "quiet"]
    with pytest.raises(KeyboardInterrupt):
        label.run(job)
    label.run(job)
    assert Counter(done) == Counter(["broken", "noise0", "noise1", "quiet", "talk"])
    assert paths.labels("mix1").read_bytes() == expected


def test_a_list_without_texts_gives_its_segments_and_speakers(
    project, unlabelled, speech, by_heart
):
    spans = join_clips(speech, 2.5)[1]
    rows = [
        {"audio_filepath": "../raw/talk.wav", "offset": start, "duration": end - start}
        for start, end in spans[:2]
    ]
    write_jsonl(
        project / "lists/a.jsonl", [rows[0] | {"speaker": "max"}, rows[1] | {"speaker": "eve"}]
    )
    mix = f"mix=[{{corpus_dir: ../lists/a.jsonl, label_from: '{by_heart}'}}]"
    clips, reasons = build(mix, unlabelled[1])
    assert [(clip.text, clip.speaker) for clip in clips.values()][1:] == [(SENTENCES[0], "max")]
    assert [*reasons.values()] == ["shared with a scored set: its speaker, eve, is in the test set"]


def test_shards_without_texts_are_labelled(project, unlabelled, speech, by_heart):
    members = {
        "a.wav": (speech / "wav/train/m1/m1-0.wav").read_bytes(),
        "b.wav": (speech / "wav/train/m1/m1-1.wav").read_bytes(),
        "b.json": b'{"speaker": "eve"}',
    }
    (project / "shards").mkdir()
    write_tar(project / "shards/000.tar", members.items())
    clips, reasons = build(
        f"mix=[{{corpus_dir: ../shards, label_from: '{by_heart}'}}]", unlabelled[1]
    )
    assert clips["mix1/a"].text == SENTENCES[0]
    assert load_clip(project / "main", clips["mix1/a"], 16000).any()
    assert "its speaker, eve" in reasons["mix1/b"]


def test_training_follows_the_weights_and_the_report_gives_the_shares(project, unlabelled):
    mix = unlabelled[0].replace("}]", ", weight: 3}]")
    set_params(*TINY[2:], mix, unlabelled[1], "batching={size: 1, unit: utterances}", "epochs=1")
    clips, _ = build(stages=list(Project(PARAMS).graph)[1:])
    assert read_json(paths.TRAINING_SUMMARY)["steps"] == 1 + 3 * len(SENTENCES)
    with (paths.TABLES / "mix.csv").open() as stream:
        main, mixed = csv.DictReader(stream)
    seconds = sum(clip.duration for clip in clips.values() if clip.corpus)
    share = 100 * 3 * seconds / (3 * seconds + clips["t"].duration)
    assert float(mixed["hours"]) == pytest.approx(seconds / 3600, abs=5e-4)
    assert float(mixed["share_percent"]) == pytest.approx(share, abs=0.05)
    assert float(main["share_percent"]) == pytest.approx(100 - share, abs=0.05)
    assert "model-labelled by bundle" in paths.REPORT.read_text()
    assert str(project.parent) not in paths.RUN_PARAMS.read_text()


def test_a_stage_depends_on_only_its_part_of_the_mix(project):
    write_noise(project / "raw/a.wav")
    write_text(project / "teacher/config.json", "{}")
    write_list(project / "audio/list.csv", [("b.wav", "hi", "")])
    write_text(project / "lists/a.csv", "path,text\n../audio/b.wav,hi\n")

    def set_mix(folder, weight):
        entry = f"{{corpus_dir: ../{folder}, label_from: ../teacher, weight: {weight}}}"
        set_params(f"mix=[{entry}, {{corpus_dir: ../lists/a.csv}}]")

    set_mix("raw", 1)
    scans = [scan.compute(Project(PARAMS), remember=True)]

    def stale():
        scans.append(scan.compute(Project(PARAMS), remember=True))
        return {Path(file).stem for file in scans[-1] if scans[-1][file] != scans[-2][file]}

    (project / "raw").rename(project / "moved")
    set_mix("moved", 2)
    set_params("lr=0.02")
    assert stale() == {"train", "bundle", "score", "report"}  # the card states the weight
    set_params("labels.min_confidence=0.1")
    assert stale() == {"manifests", "score"}
    write_noise(project / "audio/b.wav", seconds=1)
    assert stale() == {"manifests"}
    write_text(project / "teacher/config.json", "{ }")
    assert stale() == {"label"}
    write_noise(project / "moved/a.wav", seconds=1)
    assert stale() == {"label", "manifests"}


@pytest.mark.long
@either_driver
def test_a_driver_labels_in_jobs_and_not_again_for_a_new_lr(fresh, by_heart, speech, driver):
    shutil.copytree(by_heart, fresh / "../teacher")
    (fresh / "../raw").mkdir()
    soundfile.write(fresh / "../raw/talk.wav", join_clips(speech, pause=2.5)[0], 16000)
    (fresh / "params.local.yaml").write_text("threads: 1\njobs_per_stage: 2\n")
    fresh.set("mix=[{corpus_dir: ../raw, label_from: ../teacher}]", "labels.clip_seconds=3")
    assert {"label", "manifests", "train"} <= fresh.executed(f"{driver} train")
    assert any(row.get("model_labelled") for row in read_rows(fresh / paths.manifest("train")))
    fresh.set("lr=0.02")
    assert fresh.executed(f"{driver} train") == {"train"}
