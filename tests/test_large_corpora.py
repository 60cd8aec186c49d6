"""Corpora of any size: the index, samples, the shuffle buffer, and checking in tasks."""

import gc
import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from asrlab import AsrlabError
from asrlab.audio import shards
from asrlab.core.machine import MachineConfig
from asrlab.core.on_disk import SortedOnDisk
from asrlab.core.parts import Part
from asrlab.data import assembly, manifest_index
from asrlab.data.alignments import Alignment, StoredAlignments, write_alignments
from asrlab.data.config import SamplerConfig
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example
from asrlab.data.manifest import Utterance, read_manifest, write_manifest
from asrlab.data.manifest_index import ManifestIndex, write_index
from asrlab.data.manifest_sample import sample_manifest
from asrlab.data.reading_order import LANES, ReadingOrder
from asrlab.data.source import SourcePosition
from asrlab.stages import checking, manifests, paths, vocab
from asrlab.stages.job import Job
from asrlab.text.vocab import TEXT_FILE, Vocabulary
from asrlab.training.distributed import DistributedContext
from asrlab.training.stream_source import StreamedClips, StreamSource
from corpus_tools import write_noise
from forms import CPU
from shard_files import write_noise_shards
from trainers import RATE, finish, make_trainer, stop_at

SHARD_CLIPS = 40
TRAINING_SHARDS = 9
BUFFERED = SamplerConfig(size=2, unit="utterances", buffer_clips=1)  # so 50 batches: 100 clips


def manifests_job(root, checkpoint_dir):
    params = {"corpus": "custom", "corpora.custom": {}, "text": {}, "sets": {}}
    return Job("manifests", {}, params, "", Path(), root, checkpoint_dir, MachineConfig(threads=1))


def written_files():
    return {file.name: file.read_bytes() for file in paths.MANIFESTS.iterdir()}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with a corpus in shards, and its manifests."""
    folder = tmp_path_factory.mktemp("sharded")
    write_noise_shards(folder / "corpus", "train", TRAINING_SHARDS, SHARD_CLIPS, 0)
    write_noise_shards(folder / "corpus", "dev", 1, 3, 1)
    write_noise_shards(folder / "corpus", "test", 1, 3, 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        manifests.run(manifests_job(folder / "corpus", Path("checkpoints")))
    return folder


@given(st.lists(st.text(st.characters(), max_size=3), max_size=20))
def test_records_on_disk_sort_as_python_sorts(keys):
    records = SortedOnDisk(lambda *values: values)
    for number, key in enumerate(keys):
        records.add(key, (key, number))
    assert list(records) == list(records) == sorted(zip(keys, range(len(keys)), strict=True))


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(1, 50), st.integers())
def test_each_pass_reads_every_clip_once_and_each_lane_forwards(sizes, window, seed):
    bounds = np.cumsum([5, *sizes]).tolist()
    order = ReadingOrder([range(*pair) for pair in pairwise(bounds)], seed)
    total = sum(sizes)
    read = {0: [], 1: []}
    for start in range(0, 2 * total, window):
        for number, runs in order.passes(start, min(start + window, 2 * total)):
            read[number] += [clip for run in runs for clip in run]
    for clips in read.values():
        assert sorted(clips) == list(range(5, 5 + total))
        time_of = {clip: time for time, clip in enumerate(clips)}
        inside_shards = [clip for clip in clips if clip not in bounds]
        assert sum(time_of[clip] < time_of[clip - 1] for clip in inside_shards) <= LANES


def test_the_index_has_the_clips_as_the_shards_hold_them(project, monkeypatch):
    monkeypatch.setattr(manifest_index, "_BLOCK_RECORDS", 50)
    manifest = project / paths.manifest("train")
    clips = read_manifest(manifest)
    index = ManifestIndex(manifest)
    (corpus,) = index.corpora
    assert list(index) == sorted(clips, key=lambda clip: shards.storage_order(clip.audio_filepath))
    assert list(map(len, corpus.shards)) == [SHARD_CLIPS] * TRAINING_SHARDS
    assert corpus.seconds == pytest.approx(sum(clip.duration for clip in clips))
    durations = sorted((clip.duration for clip in clips if clip.duration <= 0.8), reverse=True)
    assert [clip.duration for clip in index.longest(7, 0.8)] == durations[:7]


@pytest.mark.parametrize(("size", "run_length"), [(1, 1), (37, 1), (37, 10), (99, 4), (200, 1)])
def test_a_sample_has_its_size_and_spans_the_manifest(tmp_path, size, run_length):
    clips = [Utterance(f"{number:03}", "a.wav", "é", "") for number in range(100)]
    write_manifest(tmp_path / "train.jsonl", clips)
    numbers = [int(c.id) for c in sample_manifest(tmp_path / "train.jsonl", size, run_length)]
    assert numbers == sorted(set(numbers))
    assert len(numbers) == min(size, 100)
    assert max(np.diff([0, *numbers, 100])) <= 2 * run_length * np.ceil(100 / size)


def test_a_sampled_vocabulary_has_every_character(corpus, caplog):
    texts = ["ab"] * 500 + ["aé"] + ["ab"] * 499
    clips = [Utterance(f"{n:03}", "a.wav", text, "") for n, text in enumerate(texts)]
    write_manifest(paths.manifest("train"), clips)
    params = {"vocab": {"sample_clips": 3}, "phones": {"source": "none"}}
    with caplog.at_level("INFO", "asrlab"):
        vocab.run(Job("vocab", {}, params, "", Path(), corpus, Path(), MachineConfig()))
    assert "from a sample of 3 of the 1,000 training clips" in caplog.text
    assert Vocabulary.load(paths.VOCAB / TEXT_FILE, "char").unknown_share(texts) == 0


def test_stored_alignments_are_those_that_were_written(tmp_path):
    written = {f"é{n}": Alignment([(0.0, n)], np.arange(n + 1, dtype=np.int16)) for n in (2, 0, 1)}
    write_alignments(tmp_path / "a.jsonl", written.items())
    stored = StoredAlignments(tmp_path / "a.jsonl")
    assert (list(stored), stored.get("absent")) == (list(written), None)
    for key, alignment in written.items():
        assert stored[key].words == alignment.words
        assert stored[key].states.tolist() == alignment.states.tolist()


def streaming_trainer(project, folder, manifest=None, **settings):
    """Return a trainer on the project's shards. Its own clips of noise are only its dev set."""

    def make_source(dev, reader, preparer, settings, distributed, checkpoint_dir):
        tokenizers = preparer.context.tokenizers

        def label(clip):
            targets = {head: tokenizer.encode(clip.text) for head, tokenizer in tokenizers.items()}
            return Example(clip, dict.fromkeys(tokenizers, clip.text), targets)

        index = ManifestIndex(manifest or project / paths.manifest("train"))
        clips = StreamedClips(index, select=lambda clips: list(map(label, clips)))
        reader = AudioReader(project / "corpus", RATE, reader.workers)
        return StreamSource(clips, reader, preparer, settings, distributed)

    settings = {"batching": BUFFERED, "make_source": make_source} | settings
    return make_trainer(folder, "conformer_ctc", **settings)


def run_steps(source, epochs, position=SourcePosition()):  # noqa: B008
    """Return the steps that the loop would take, each with the position after it."""
    taken = []
    while position.epoch < epochs:
        for step in source.steps(position):
            epoch, batch = divmod(position.batch + 1, source.steps_in_epoch(position.epoch))
            position = SourcePosition(position.epoch + epoch, batch, step.cursor)
            taken.append((step, position))
    return taken


def ids_of(steps):
    return [item.parts[0].utterance.id for step, _ in steps for item in step.items]


def test_an_epoch_has_each_clip_once_shuffled_and_in_buckets(project, tmp_path):
    clips = read_manifest(project / paths.manifest("train"))
    steps = run_steps(streaming_trainer(project, tmp_path).data.source, 2)
    ids = ids_of(steps)
    first, second = ids[: len(clips)], ids[len(clips) :]
    assert sorted(first) == sorted(second) == [clip.id for clip in clips]
    assert first != second
    assert ids != ids_of(run_steps(streaming_trainer(project, tmp_path, seed=2).data.source, 2))
    padded = sum(len(step.items) * max(item.seconds for item in step.items) for step, _ in steps)
    assert padded < 1.05 * sum(step.global_seconds for step, _ in steps)  # at random: 1.17
    early_clips = [item.parts[0].utterance for step, _ in steps[:20] for item in step.items]
    assert len({shards.containing_file(clip.audio_filepath) for clip in early_clips}) >= 6


def test_any_position_gives_the_rest_of_the_run_on_any_number_of_ranks(project, tmp_path):
    batching = SamplerConfig(size=1.9, buffer_clips=1)  # so epochs and passes end apart
    source = streaming_trainer(project, tmp_path, batching=batching).data.source
    steps = run_steps(source, 2)
    epoch_end = source.steps_in_epoch(0)
    for done in (epoch_end - 1, epoch_end, *random.Random(0).sample(range(1, len(steps)), 4)):
        assert run_steps(source, 2, steps[done - 1][1]) == steps[done:]

    shares = []
    for rank in range(3):
        source._distributed = DistributedContext(CPU, rank, 3)
        shares.append([step for step, _ in run_steps(source, 2)])
    for (whole, _), *of_ranks in zip(steps, *shares, strict=True):
        rows = {
            row: s.items[at] for s in of_ranks if s.item_weight for at, row in enumerate(s.rows)
        }
        assert [rows[row] for row in sorted(rows)] == whole.items


def test_shards_are_read_forwards_once_and_one_buffer_is_held(project, tmp_path, monkeypatch):
    trainer = streaming_trainer(project, tmp_path)
    reads = []
    read_content = shards._read_content
    monkeypatch.setattr(shards, "_read_content", lambda *a: reads.append(a[0]) or read_content(*a))
    gc.collect()  # the members of earlier tests
    steps = trainer.data.source.steps(SourcePosition())
    held = [len(shards._members_in_use) for _ in trainer.loader.read(steps, 0)]
    assert len(set(reads)) == len(reads) == TRAINING_SHARDS * SHARD_CLIPS
    assert 90 <= max(held) <= 100
    time_of = {location: time for time, location in enumerate(reads)}
    neighbours = [pair for pair in pairwise(sorted(reads)) if pair[0].shard == pair[1].shard]
    assert sum(time_of[after] < time_of[before] for before, after in neighbours) <= LANES


def test_a_loader_worker_opens_no_shard(project, tmp_path, monkeypatch):
    trainer = streaming_trainer(project, tmp_path, workers=1)
    read_content = shards._read_content

    def read_in_main_process(*arguments):
        assert torch.utils.data.get_worker_info() is None
        return read_content(*arguments)

    monkeypatch.setattr(shards, "_read_content", read_in_main_process)
    gc.collect()
    steps = trainer.data.source.steps(SourcePosition(0, 170, [3, 35]))
    assert sum(work.clips for work in trainer.loader.read(steps, 0)) == 20


def test_weights_say_how_often_an_epoch_has_each_corpus(project, tmp_path):
    corpora = {None: 120, "mix1": 40, "mix2": 200}
    clips = [
        Utterance(f"{corpus}/{number}", f"{number}.wav", "a", "", duration=0.5, corpus=corpus)
        for corpus, count in corpora.items()
        for number in range(count)
    ]
    write_manifest(tmp_path / "train.jsonl", clips)
    write_index(tmp_path / "train.jsonl")
    weights = {"mix1": 2.5, "mix2": 0.5}
    trainer = streaming_trainer(project, tmp_path, tmp_path / "train.jsonl", corpus_weights=weights)
    steps = run_steps(trainer.data.source, 2)
    assert Counter(ids_of(steps)) == {clip.id: 2 * weights.get(clip.corpus, 1) for clip in clips}
    first_window = Counter(key.split("/")[0] for key in ids_of(steps[:40]))
    assert first_window == {"None": 30, "mix1": 25, "mix2": 25}
    assert len({item.seed for step, _ in steps for item in step.items}) == 2 * 320


def test_the_memory_probe_has_the_longest_clips(project, tmp_path):
    source = streaming_trainer(project, tmp_path).data.source
    probed = max(step.global_seconds for step in source.largest_steps())
    assert probed >= 0.95 * max(step.global_seconds for step, _ in run_steps(source, 1))
    longest = max(clip.duration for clip in read_manifest(project / paths.manifest("train")))
    assert longest in [item.seconds for step in source.largest_steps() for item in step.items]


def test_training_on_shards_resumes_exactly(project, tmp_path):
    write_manifest(tmp_path / "few.jsonl", read_manifest(project / paths.manifest("train"))[:10])
    write_index(tmp_path / "few.jsonl")
    unbroken = finish(streaming_trainer(project, tmp_path / "unbroken", tmp_path / "few.jsonl"))
    for step in (2, 5, 7):
        trainer = streaming_trainer(project, tmp_path, tmp_path / "few.jsonl")
        trainer.resume()
        stop_at(trainer, step)
    resumed = finish(streaming_trainer(project, tmp_path, tmp_path / "few.jsonl"))
    assert resumed.state == unbroken.state
    torch.testing.assert_close(
        resumed.train_step.state(), unbroken.train_step.state(), rtol=0, atol=0
    )


@pytest.mark.parametrize("layout", ["shards", "files"])
def test_checking_keeps_the_tasks_of_parts_and_of_a_killed_job(corpus, monkeypatch, layout):
    monkeypatch.setattr(checking, "FILES_PER_TASK", 4)
    if layout == "shards":
        write_noise_shards(corpus, "train", 6, 4, 0)
    for number in range(24 if layout == "files" else 0):
        write_noise(corpus / f"{number}.wav")
        (corpus / f"{number}.txt").write_text("yes")
    job = manifests_job(corpus, Path("checkpoints"))
    manifests.run(job)
    wanted = written_files()

    measured = []

    def measure_or_die(root, clip):
        measured.append(clip.id)
        if len(measured) == 14:
            raise KeyboardInterrupt
        return measure_clip(root, clip)

    measure_clip = assembly.measure_clip
    monkeypatch.setattr(assembly, "measure_clip", measure_or_die)
    manifests.run_part(job, Part(1, 3))
    assert len(measured) == 8
    with pytest.raises(KeyboardInterrupt):
        manifests.run(job)
    manifests.run(job)
    assert len(measured) == 24 + 2  # the task that was cut short is all that is done again
    assert written_files() == wanted
    assert not job.checkpoint_dir.exists()


def test_a_misspelt_subset_is_refused(project, corpus):
    job = manifests_job(project / "corpus", Path("checkpoints"))
    with pytest.raises(AsrlabError, match="the corpus has no subset 'dve'"):
        manifests.run(replace(job, params=job.params | {"sets": {"dev": "dve"}}))
    assert not job.checkpoint_dir.exists()  # nothing was decoded


@pytest.mark.parametrize("text", ["0-of-2", "3-of-2", "1/2", "", "1-of-" + "9" * 5000])
def test_a_bad_part_is_refused(text):
    with pytest.raises(AsrlabError, match="is not a part"):
        Part.parse(text)


def test_the_index_of_an_edited_manifest_is_refused(project, tmp_path):
    clips = read_manifest(project / paths.manifest("train"))
    write_manifest(tmp_path / "train.jsonl", clips)
    write_index(tmp_path / "train.jsonl")
    write_manifest(tmp_path / "train.jsonl", clips[1:])
    assert manifest_index.has_shards(tmp_path / "train.jsonl")
    with pytest.raises(AsrlabError, match="has been edited"):
        ManifestIndex(tmp_path / "train.jsonl")
