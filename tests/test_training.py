"""The loop: repeatability, guards, precision, monitoring and the clips it leaves out."""

import logging
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch

from asrlab import AsrlabError
from asrlab.audio.config import FeatureConfig
from asrlab.audio.loading import decode_audio
from asrlab.core.progress import no_progress
from asrlab.data.audio_cache import AudioCache
from asrlab.data.clips import audio_digest, load_clip
from asrlab.data.config import FilterConfig
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example, lattice_size, padded_seconds
from asrlab.data.manifest import Utterance
from asrlab.models.base import TOO_SHORT, build_model
from asrlab.models.config import family_config
from asrlab.nn.frontend import Frontend
from asrlab.text.estimate import VocabConfig, estimate_vocabulary
from asrlab.training.config import ScheduleConfig
from asrlab.training.filtering import select_examples
from asrlab.training.loader import split_into_micro_batches
from asrlab.training.transfer import token_tables, transfer_weights
from forms import FAMILIES, FORMS, build
from helpers import SENTENCES, same_weights
from trainers import (
    first_epoch,
    first_micro_batches,
    make_trainer,
    with_nan_features,
)

VOCAB = estimate_vocabulary(SENTENCES, VocabConfig())
FRONTEND = Frontend(FeatureConfig(), 16000, None)
OPTIMIZERS = ["muon", "novograd", "adam", "adamw", "sgd"]


def example(file, seconds, text):
    clip = Utterance(file, file, text, "m1", "train", seconds)
    return Example(clip, {"text": text}, {"text": VOCAB.encode(text)})


def test_joined_clips_have_both_texts_and_both_sounds(tmp_path):
    run = make_trainer(tmp_path, augment={"join_share": 1.0})
    clips = [example.utterance for example in run.data.source.examples]
    vocabulary = run.data.preparer.context.tokenizers["text"]
    pair_seconds = {a.text + b.text: a.duration + b.duration for a in clips for b in clips}
    rows = []
    for work in first_epoch(run):
        ((batch, _),) = work.batches
        rows += zip(batch.targets["text"].ids.tolist(), batch.lengths.tolist(), strict=True)
    assert len(rows) == len(clips)
    for ids, frames in rows:
        assert pair_seconds[vocabulary.decode(ids)] == pytest.approx(frames / 100, abs=0.04)


def test_cached_audio_is_the_same_audio_without_the_files(speech, tmp_path):
    files = sorted(speech.glob("wav/train/m1/*.wav"))
    clips = [
        Utterance(f.name, f.name, "", "", audio_digest=audio_digest(*decode_audio(f)))
        for f in files
    ]
    load = partial(load_clip, files[0].parent, rate=16000)
    AudioCache(tmp_path, clips, 16000, load, 2)
    reader = AudioReader(tmp_path, 16000, cache=AudioCache(tmp_path, clips, 16000, None, 2))
    for clip in clips:
        assert reader.read_batch([([clip], 0)]).samples[0].tolist() == load(clip).tolist()


def test_the_seed_decides_and_loader_workers_and_logging_do_not(tmp_path):
    others = [{}, {"workers": 2}, {"local": {"log_steps": 1}}, {"seed": 2}]
    runs = [make_trainer(tmp_path / str(i), **settings) for i, settings in enumerate(others)]
    for run in runs:
        run.run()
    assert [same_weights(runs[0], run) for run in runs] == [True, True, True, False]


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("bad_step", [0, 1])
def test_a_bad_batch_changes_nothing(tmp_path, name, bad_step):
    settings = {"form": "conformer_ctc", "optimizer": {"name": name}, "selection": {"ema": 0.9}}
    clean = make_trainer(tmp_path, **settings)
    disturbed = make_trainer(tmp_path, **settings)
    for _ in range(2):
        clean.train_step.step(first_micro_batches(clean), 1)
    for step in range(3):
        work = first_micro_batches(disturbed)
        if step == bad_step:
            work = with_nan_features(work)
        disturbed.train_step.step(work, 1)
    assert disturbed.train_step.counters.skipped == 1
    for group in ("model", "average", "optimizer"):
        states = (run.train_step.state()[group] for run in (clean, disturbed))
        torch.testing.assert_close(*states, rtol=0, atol=0)


def test_persistent_bad_batches_stop_the_run(tmp_path, caplog):
    run = make_trainer(tmp_path, epochs=5)
    step = run.train_step.step
    run.train_step.step = lambda work, factor: step(with_nan_features(work), factor)
    with pytest.raises(AsrlabError, match="diverged: 12 batches in a row"):
        run.run()
    assert "skipped 3 batches" in caplog.text


@pytest.mark.parametrize("form", FORMS)
def test_every_form_takes_finite_steps_in_bf16(tmp_path, form):
    run = make_trainer(tmp_path, form, precision="bf16")
    dtypes = set()
    for layer in run.model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(lambda layer, inputs, output: dtypes.add(output.dtype))
    values = [run.train_step.step(first_micro_batches(run), 0.1) for _ in range(2)]
    assert torch.bfloat16 in dtypes
    assert all(v.isfinite() and v.dtype == torch.float32 for row in values for v in row.values())
    assert run.train_step.counters.steps == 2


def test_fp16_finds_its_scale_and_then_steps_like_fp32(tmp_path):
    settings = {"form": "jasper", "optimizer": {"name": "sgd", "clip_norm": None}}
    half, full = (make_trainer(tmp_path, precision=p, **settings) for p in ("fp16", "fp32"))
    counters = half.train_step.counters
    while not counters.steps:
        values = half.train_step.step(first_micro_batches(half), 1)
    assert 1 < counters.scale < 2**16
    assert not counters.skipped
    torch.testing.assert_close(
        values, full.train_step.step(first_micro_batches(full), 1), rtol=0.05, atol=0
    )


@pytest.mark.parametrize("form", FAMILIES)
def test_recomputing_activations_changes_nothing(tmp_path, form):
    runs = [make_trainer(tmp_path, form, training={"recompute": on}) for on in (False, True)]
    saved = []
    for run in runs:
        sizes = []

        def record_size(tensor, sizes=sizes):
            sizes.append(tensor.numel())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
            run.train_step.step(first_micro_batches(run), 0.1)
        saved.append(sum(sizes))
    torch.testing.assert_close(*(run.model.state_dict() for run in runs))
    assert saved[1] < saved[0] * 0.7


@pytest.mark.slow
@pytest.mark.long
def test_a_compiled_model_takes_the_same_step(tmp_path):
    changes = {"encoder": {"dropout": 0.0}}
    runs = [make_trainer(tmp_path, "u2", changes, training={"compile": c}) for c in (False, True)]
    values = [run.train_step.step(first_micro_batches(run), 0.1) for run in runs]
    torch.testing.assert_close(*values, rtol=1e-4, atol=0)
    assert runs[0].model.state_dict().keys() == runs[1].model.state_dict().keys()
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]


def test_a_micro_batch_stays_within_the_lattice_budget(tmp_path):
    run = make_trainer(tmp_path, "transducer", training={"max_lattice": 7})
    plan = run.data.source.plan(0)
    for items, work in zip(plan, first_epoch(run), strict=True):
        groups = split_into_micro_batches(items, 1, 7)
        assert [len(batch.lengths) for batch, _ in work.batches] == list(map(len, groups))
        assert sorted(i for indices in groups for i in indices) == list(range(len(items)))
        assert all(lattice_size([items[i] for i in indices]) <= 7 for indices in groups)
    assert max(map(lattice_size, plan)) > 7


def test_dev_batches_are_no_larger_than_a_micro_batch(tmp_path):
    run = make_trainer(tmp_path, training={"accumulate": 3})
    sizes = set()
    run.model.encoder.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
    run.run()
    assert sizes == {1}


def test_the_largest_batch_comes_first_and_lack_of_memory_names_the_params(tmp_path):
    run = make_trainer(tmp_path)
    seen = []

    def forward(batch):
        seen.append(batch.features.shape[:2].numel() / 100)
        return torch.empty(10**17)

    run.model.forward = forward
    with pytest.raises(AsrlabError, match=r"out of memory.*batching\.size.*training\.accumulate"):
        run.run()
    largest = max(padded_seconds(rows) for epoch in (0, 1) for rows in run.data.source.plan(epoch))
    assert seen == [pytest.approx(largest, abs=0.1)]


def test_blank_output_and_a_long_warm_up_are_warned_about(tmp_path, caplog):
    run = make_trainer(tmp_path, schedule=ScheduleConfig(warmup_steps=1000))
    run.model.ctc.bias.data[0] = 100
    run.run()
    assert "more than the run's 6 steps" in caplog.text
    assert "only blanks" in caplog.text


def test_figures_and_a_sample_reach_the_log_and_tensorboard(tmp_path, caplog):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    caplog.set_level(logging.DEBUG, "asrlab")
    run = make_trainer(tmp_path, local={"log_steps": 2})
    run.run(tmp_path / "board")
    events = EventAccumulator(str(tmp_path / "board")).Reload()
    wanted = [row["dev_loss"] for row in run.state.curves]
    assert [point.value for point in events.Scalars("epoch/dev_loss")] == pytest.approx(wanted)
    names = "loss ctc attention lr gradient_norm audio_per_second data_wait_percent train_wer"
    for name in names.split():
        assert [point.step for point in events.Scalars(f"step/{name}")] == [2, 4, 6]
        assert f" {name} " in caplog.text
    assert b"prediction:" in events.Tensors("sample/text_summary")[0].tensor_proto.string_val[0]
    assert "reference:" in caplog.text


def test_the_terminal_gets_one_line_for_each_epoch(tmp_path, caplog):
    caplog.set_level(logging.INFO, "asrlab")
    with no_progress():  # whose lines depend on the clock
        make_trainer(tmp_path, epochs=3, local={"log_steps": 1}).run()
    lines = [record.getMessage() for record in caplog.records if record.levelno == logging.INFO]
    assert [line.split("  ")[0] for line in lines] == ["epoch 1/3", "epoch 2/3", "epoch 3/3"]


def test_frozen_parts_keep_their_weights_and_statistics(tmp_path):
    frozen = ["encoder.first", "encoder.blocks.0"]
    run = make_trainer(tmp_path, "conformer_ctc", training={"freeze": frozen})
    start = make_trainer(tmp_path, "conformer_ctc")
    run.run()
    for name, value in start.model.state_dict().items():
        assert torch.equal(value, run.model.state_dict()[name]) == name.startswith((*frozen,)), name
    with pytest.raises(AsrlabError, match=r"did you mean 'encoder\.blocks'"):
        make_trainer(tmp_path, training={"freeze": ["encoder.block"]})


@pytest.mark.parametrize("form", FAMILIES)
def test_a_changed_vocabulary_of_equal_size_keeps_the_rows_of_known_tokens(form, caplog):
    caplog.set_level(logging.INFO, "asrlab")
    source = build(form)
    target = build(form)
    heads = source.config.heads()
    old = {head: {"text": [*"_abcdefghijk"], "phone": [*"_ABCDEFGH"]}[head] for head in heads}
    new = {head: ["_", "new", *tokens[:1:-1]] for head, tokens in old.items()}
    tables = token_tables(partial(build, form), new)
    untouched = {name: value.clone() for name, value in target.state_dict().items()}
    transfer_weights(target, source.state_dict(), tables, old, new)
    assert set(tables.values()) == set(heads)
    for name, value in source.state_dict().items():
        if name in tables:
            value = torch.cat([value[:1], untouched[name][1:2], value[2:].flip(0)])
        assert torch.equal(target.state_dict()[name], value), name
    assert "text units: 11 kept; new: new; dropped: a" in caplog.text


def test_weights_of_another_model_are_refused():
    units = {"text": [*"_abcdefghijk"]}
    with pytest.raises(AsrlabError, match="only 0% of the model's weights"):
        transfer_weights(build("u2"), build("jasper").state_dict(), {}, units, units)


def test_clips_that_cannot_be_aligned_are_dropped_with_a_reason():
    # 0.3 s give 6 frames, and 5 at a speed of 1.1; "hello" needs 6 because of its double letter.
    clips = [example("tight", 0.3, "hello"), example("fine", 1, "yes"), example("long", 31, "no")]

    def reasons(fastest):
        _, dropped = select_examples(clips, FilterConfig(), fastest, build("u2"), FRONTEND)
        return {clip.id: clip.reason for clip in dropped}

    assert reasons(1.0) == {"long": "above filters.max_seconds"}
    assert reasons(1.1) == {"tight": TOO_SHORT, "long": "above filters.max_seconds"}


@pytest.mark.parametrize(
    ("name", "settings"), [("chunk_conformer", {}), ("conformer_ctc", {"ctc_units": "phone"})]
)
def test_text_that_its_phones_cannot_carry_is_dropped_with_a_reason(name, settings):
    model = build_model(name, family_config(name, settings), 40, {"text": 9, "phone": 9})
    clips = [
        replace(example(str(size), 2, ""), targets={"text": [*range(1, size + 1)], "phone": [1, 2]})
        for size in (6, 7)
    ]
    _, dropped = select_examples(clips, FilterConfig(), 1, model, FRONTEND)
    assert [clip.id for clip in dropped] == ["7"]
    assert dropped[0].reason.startswith("too few phones for its text")


def test_models_and_the_loop_import_without_the_drivers_or_soundfile():
    code = """
import sys
sys.modules.update(dict.fromkeys(["dvc", "snakemake", "soundfile", "soxr"]))
import asrlab.training.loop
from asrlab.core import registry
for name in registry.names("models"):
    registry.load_network("models", name)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
