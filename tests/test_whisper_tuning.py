"""Tuning Whisper: its windows, their labels, LoRA, and killed runs."""

import os
import shutil
import signal
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
import transformers
from safetensors.torch import load_file

from asrlab import AsrlabError, Recognizer
from asrlab.audio.augment import draw_speed
from asrlab.audio.config import AugmentConfig
from asrlab.audio.non_speech import generate_non_speech
from asrlab.data.config import FilterConfig, SamplerConfig
from asrlab.data.examples import make_item
from asrlab.data.manifest import read_manifest
from asrlab.models.whisper.preparation import NO_LABEL, decoder_sequence
from asrlab.models.whisper.tuning_config import WindowConfig
from asrlab.models.whisper.windows import Segment, WindowPacker, WindowSize
from asrlab.project.snapshot import bundle_checkpoint
from asrlab.text.normalize import TextConfig, normalize
from asrlab.text.written import written_form
from asrlab.training.filtering import select_examples
from helpers import SENTENCES, SNAKEMAKE, ending, same_weights
from tiny_whisper import load_whisper, write_tiny_whisper, write_whisper_bundle
from trainers import RATE, finish, first_epoch, stop_at
from whisper_trainers import PITCHES, tone_example, whisper_trainer

LORA = {"lora": {"rank": 4, "alpha": 6, "dropout": 0.1}}
TRAIN = "python3 workflow/launch.py train"
SPEEDS = {"speeds": [0.8, 1.0, 1.25]}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_tiny_whisper(
        tmp_path_factory.mktemp("whisper"), seconds=3, init_std=0.1, max_tokens=40
    )


@pytest.fixture(scope="module")
def tokenizer(checkpoint):
    return load_whisper(checkpoint, language="nl").config.tokenizer()


def clips_of(window):
    return [part for part in window.parts if not part.pause]


@pytest.mark.parametrize("most_tokens", [448, 30])
def test_windows_hold_each_clip_once_and_never_overflow(tokenizer, most_tokens):
    augment = AugmentConfig(**SPEEDS)
    lengths = [*np.random.default_rng(0).uniform(1, 6, 3000), 29.9, 30, 37]
    examples = [tone_example(number, tokenizer, seconds) for number, seconds in enumerate(lengths)]
    items = [make_item([example], seed, augment) for seed, example in enumerate(examples[2:])]
    items.append(make_item([examples[0], examples[1]], 0, augment)._replace(seconds=31))
    packer = WindowPacker(WindowSize(30, most_tokens), WindowConfig(), augment)
    windows = packer.pack(items, 1)
    assert windows == packer.pack(items, 1) != packer.pack(items, 2)
    packed = [part.utterance.id for window in windows for part in clips_of(window)]
    assert sorted(packed, key=int) == [example.utterance.id for example in examples]
    filled = []
    for window in windows:
        seconds = sum(part.audio.duration for part in window.parts)
        seconds /= draw_speed(augment, window.seed)
        assert seconds <= 30 + 1e-9
        assert 5 + window.token_count + 2 * len(clips_of(window)) <= most_tokens
        if len(clips_of(window)) > 1:
            filled.append(seconds)
    counts = Counter(len(clips_of(window)) for window in windows)
    assert counts[0] / len(windows) == pytest.approx(0.03, abs=0.02)
    assert counts[1] / len(windows) == pytest.approx(0.1, abs=0.04)
    assert np.mean(filled) > 28 or most_tokens == 30


def test_time_tokens_enclose_each_clip_as_it_sounds_after_speed_perturbation(checkpoint, tmp_path):
    changes = {"windows": {"timed_share": 1, "pause_seconds": 0.4, "no_speech_share": 0}}
    augment = SPEEDS | {"freq_masks": 0, "time_masks": 0}
    trainer = whisper_trainer(tmp_path, checkpoint, changes, clips=40, augment=augment)
    tokenizer = trainer.model.config.tokenizer()
    checked = 0
    for work in first_epoch(trainer):
        ((batch, _),) = work.batches
        for features, length, ids in zip(batch.features, batch.lengths, batch.inputs, strict=True):
            places = (ids >= tokenizer.first_time_id).nonzero().view(-1, 2).tolist()
            loudness = features[:length].max(dim=1).values
            unexplained = loudness > loudness.max() - 0.3
            for first, last in places:
                assert tokenizer.decode(ids[first:last].tolist()) in PITCHES
                start, end = (2 * (ids[[first, last]] - tokenizer.first_time_id)).tolist()
                assert unexplained[start + 4 : end - 3].all()
                unexplained[max(0, start - 3) : end + 4] = False
                checked += 1
            assert not places or not unexplained.any()
    assert checked > 30


@pytest.mark.parametrize(
    ("segments", "with_times", "inputs", "labels"),
    [
        (2, True, "S nl T 0.50 go 1.00 2.00 go 2.50", "nl - 0.50 go 1.00 2.00 go 2.50 E"),
        (2, False, "S nl T N go go", "nl - - go go E"),
        (0, True, "S nl T 0.00", "nospeech - 0.00 E"),
        (0, False, "S nl T N", "nospeech - - E"),
    ],
)
def test_the_sequence_of_a_window(tokenizer, segments, with_times, inputs, labels):
    (go,) = tokenizer.encode("go")
    names = {"S": "startoftranscript", "T": "transcribe", "N": "notimestamps", "E": "endoftext"}

    def ids(text):
        plain = {"-": NO_LABEL, "go": go}
        return [
            plain.get(name) or tokenizer.tokens.index(f"<|{names.get(name, name)}|>")
            for name in text.split()
        ]

    spoken = [Segment(0.5, 1, [go]), Segment(2.005, 2.495, [go])][:segments]
    assert decoder_sequence(tokenizer, spoken, with_times) == (ids(inputs), ids(labels))


def test_generated_noise_is_seeded_varied_and_within_full_scale():
    sounds = [generate_non_speech(4000, RATE, seed) for seed in range(60)]
    peaks = np.array([np.abs(sound).max() for sound in sounds])
    assert 0 == peaks.min() < np.median(peaks) < peaks.max() < 1
    assert np.array_equal(sounds[7], generate_non_speech(4000, RATE, 7))


@pytest.mark.parametrize(
    ("raw", "written"),
    [
        (" Wat is  dit [lacht] voor 'n schip? ", "Wat is dit voor 'n schip?"),
        ("你好\uff0c世界。", "你好\uff0c世界。"),
        ("HE SAID IT'S SO", None),
        ("as it is", None),
        ("...", None),
    ],
)
def test_the_written_form_keeps_case_and_punctuation_if_they_say_something(raw, written):
    assert written_form(raw, normalize(raw, TextConfig()), TextConfig()) == written


def test_a_clip_that_no_window_holds_is_left_out_with_the_reason(checkpoint, tokenizer, tmp_path):
    trainer = whisper_trainer(tmp_path, checkpoint)
    fits, long, wordy = (tone_example(0, tokenizer, seconds) for seconds in (3, 3.1, 1))
    wordy = replace(wordy, targets={"text": [1] * 34})
    frontend = trainer.data.preparer.context.frontend
    kept, dropped = select_examples([fits, long, wordy], FilterConfig(), 1, trainer.model, frontend)
    assert kept == [fits]
    assert "window of 3 s" in dropped[0].reason
    assert "33 tokens" in dropped[1].reason


@pytest.mark.parametrize("language", ["nl", None])
def test_only_adapters_learn_and_merged_they_give_the_loss_of_transformers(
    checkpoint, tmp_path, language
):
    changes = {"lora": LORA["lora"] | {"frozen_blocks": 1}, "language": language}
    trainer = finish(whisper_trainer(tmp_path, checkpoint, changes))
    model = trainer.model.eval()
    plain = load_whisper(checkpoint, language=language)
    first = plain.state_dict()
    for name, value in model.state_dict().items():
        assert (
            value.any() if "lora_" in name else value.equal(first[name.replace(".base_layer", "")])
        )
    merged = plain.convert_weights(model.state_dict(), model.config.model_dump())
    changed = {name for name in first if not merged[name].equal(first[name])}
    assert len(changed) == 6 + 2 * 10  # the upper encoder block's layers, and the decoder's

    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(checkpoint)
    theirs.load_state_dict(merged, strict=False)
    ((batch, _),) = next(first_epoch(trainer)).batches
    with torch.no_grad():
        encoded = model.encode_batch(batch)
        plain.load_state_dict(merged)
        torch.testing.assert_close(
            plain.encode_batch(batch).frames, encoded.frames, atol=1e-4, rtol=0
        )
        inputs = batch.inputs.clone()
        if not language:
            english = model.config.tokenizer().language_ids["en"]
            logits = theirs(encoder_outputs=(encoded.frames,), decoder_input_ids=inputs).logits
            inputs[:, 1] = english + logits[:, 0, english : english + 3].argmax(dim=1)
        mean = theirs(
            encoder_outputs=(encoded.frames,), decoder_input_ids=inputs, labels=batch.labels
        )
        wanted = mean.loss * (batch.labels != NO_LABEL).sum() / len(inputs)
        torch.testing.assert_close(model.losses(encoded, batch).total, wanted)


def test_adapters_of_another_shape_are_folded_in_and_like_ones_go_on(checkpoint, tmp_path):
    tuned = finish(whisper_trainer(tmp_path, checkpoint, LORA)).model.eval()
    features = torch.randn(1, 100, 80), torch.tensor([100])
    for lora in ({"rank": 4, "alpha": 6}, {"rank": 4, "alpha": 12}, {"rank": 2, "layers": ["fc1"]}):
        model = load_whisper(checkpoint, lora=lora)
        model.load_state_dict(model.convert_weights(tuned.state_dict(), tuned.config.model_dump()))
        frames = [each.encode(*features).frames for each in (model, tuned)]
        torch.testing.assert_close(*frames, atol=1e-4, rtol=0)
        goes_on = model.model.encoder.layers[0].fc1.lora_B.default.weight.any()
        assert goes_on == (lora.get("alpha") == 6)
    broken = {name: value for name, value in tuned.state_dict().items() if "lora_B" not in name}
    with pytest.raises(AsrlabError, match="does not fit that layer"):
        model.convert_weights(broken, tuned.config.model_dump())


@pytest.mark.parametrize("changes", [LORA, {}], ids=["lora", "full"])
def test_a_stopped_run_ends_with_the_same_bytes(checkpoint, tmp_path, changes):
    def trainer(name):
        batching = SamplerConfig(size=3)
        return whisper_trainer(
            tmp_path / name, checkpoint, changes, augment=SPEEDS, batching=batching
        )

    whole = finish(trainer("whole"))
    stop_at(trainer("stopped"), 2)
    stop_at(resumed(trainer("stopped")), whole.state.step - 1)
    last = finish(trainer("stopped"))
    assert same_weights(last, whole)
    assert last.state.curves == whole.state.curves


def resumed(trainer):
    assert trainer.resume()
    return trainer


def test_packed_windows_teach_single_clips_their_written_text(checkpoint, tmp_path):
    settings = {"clips": 300, "epochs": 4, "lr": 0.02, "optimizer": {"name": "muon"}}
    changes = {"windows": {"single_share": 0.3, "no_speech_share": 0.1}}
    augment = {"freq_masks": 0, "time_masks": 0}
    trainer = finish(whisper_trainer(tmp_path, checkpoint, changes, augment=augment, **settings))
    first, *_, last = trainer.state.curves
    assert first["dev_wer"] >= 100
    assert last["dev_wer"] == 0  # against references without case or punctuation
    bundle = write_whisper_bundle(trainer.model, tmp_path / "bundle")
    recognizer = Recognizer.load(bundle, vad=False)  # the clips are tones
    for example in trainer.data.dev[:3]:
        samples = np.pad(trainer.data.dev_reader.load(example.utterance), (0, 4000))
        assert recognizer.transcribe(samples, RATE).text == example.utterance.written


def write_cased_corpus(speech, folder):
    """List the clips of `speech` with case and punctuation, in a new corpus."""
    shutil.copytree(speech / "wav", folder)
    rows = ["path\ttext\tsplit"]
    for file in sorted(folder.glob("*/*/*.wav")):
        text = SENTENCES[int(file.stem[-1])].capitalize()
        split = {"f3": "test", "m3": "dev"}.get(file.parent.name, "train")
        rows.append(f"{file.relative_to(folder)}\t{text}!\t{split}")
    (folder / "list.tsv").write_text("\n".join(rows))


@pytest.mark.slow
def test_the_recipe_survives_a_kill_and_stores_the_frozen_weights_once(fresh, speech, tmp_path):
    write_cased_corpus(speech, tmp_path / "cased")
    source = write_tiny_whisper(fresh / "my whisper", seconds=4, init_std=0.1, max_tokens=40)
    fresh.run("asrlab recipe custom_whisper corpus_dir=../cased language=nl device=cpu epochs=12")
    fresh.set("models.whisper.source=my whisper", "models.whisper.lora.rank=2", "batching.size=4")
    fresh.set("lr=0.01", "selection={metric: loss, evaluate: 1000}")
    fresh.run(SNAKEMAKE)
    assert read_manifest(fresh / "data/manifests/train.jsonl")[0].written == "Go left!"
    wanted = {file: file.read_bytes() for file in (fresh / "results/train").iterdir()}
    assert fresh.json("results/train/summary.json")["chosen_steps"] != [0]
    (run_folder,) = (fresh / ".asrlab/checkpoints").glob("train-*/")
    for file in [*run_folder.glob("*.safetensors"), fresh / "results/model/model.safetensors"]:
        assert all("lora_" in name for name in load_file(file) if "model." in name)
    frozen = (source / "model.safetensors").read_bytes()
    cached = [file.read_bytes() for file in (fresh / ".dvc/cache").rglob("*") if file.is_file()]
    assert [content for content in cached if frozen[-4096:] in content] == [frozen]

    bundle_checkpoint(run_folder, tmp_path / "snapshot", None)
    shutil.copytree(fresh / "results/model", tmp_path / "copy")
    for name in (".asrlab/checkpoints", ".asrlab/shelf", "results"):
        shutil.rmtree(fresh / name, ignore_errors=True)
    (fresh / "params.local.yaml").write_text("threads: 1\ncheckpoint_steps: 3\n")
    with ending(fresh.start(TRAIN)) as process:
        while not any((fresh / ".asrlab/checkpoints").glob("train-*/step-*")):
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)
    assert "resuming from step" in fresh.run(TRAIN)
    assert {file: file.read_bytes() for file in wanted} == wanted

    shutil.rmtree(fresh.path)
    samples, rate = soundfile.read(speech / "wav/test/f3/f3-0.wav", dtype="float32")
    found = [
        Recognizer.load(tmp_path / name).transcribe(samples, rate) for name in ("copy", "snapshot")
    ]
    assert found[0] == found[1]
