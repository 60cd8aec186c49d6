"""The contract of a model family. It covers each file in `models/`, and the forms listed here."""

import pytest
import torch
from safetensors.torch import save_file

from asrlab import Recognizer
from asrlab.audio.config import AugmentConfig, FeatureConfig
from asrlab.audio.frontend import Frontend
from asrlab.audio.loading import load_audio
from asrlab.audio.normalizer import Normalizer
from asrlab.core import registry
from asrlab.core.config import merge
from asrlab.data.config import SamplerConfig
from asrlab.data.dataset import pad_samples, pad_targets
from asrlab.inference.bundle import BundleConfig, write_bundle
from asrlab.models.base import Batch, Ctc, build_model, family_config
from asrlab.models.search import ctc_greedy, greedy
from asrlab.models.u2 import draw_chunk
from asrlab.scoring.errors import character_errors
from asrlab.text.estimate import VocabConfig, estimate_vocabulary
from asrlab.text.normalize import TextConfig
from asrlab.text.phones import PhoneConfig, Phonemizer
from asrlab.text.vocab import PHONE_FILE, TEXT_FILE
from asrlab.training.config import OptimizerConfig, ScheduleConfig
from asrlab.training.loop import Trainer, TrainingData, TrainingSettings
from helpers import SENTENCES

FORMS = {name: {} for name in registry.names("models")} | {
    "jasper-dense": {
        "residual": "dense",
        "separable": False,
        "body": [{"kernel": 5, "channels": 32}, {"kernel": 4, "channels": 48}],
        "repeats": 2,
        "epilogue": [{"kernel": 5, "channels": 48, "dilation": 2}],
    },
    "deepspeech2-lstm": {"cell": "lstm", "conv_layers": 1, "recurrent_layers": 1},
    "deepspeech2-rnn": {"cell": "rnn", "conv_layers": 3, "width": 64},
    "deepspeech2-forward": {"bidirectional": False, "width": 64},
    "u2-published": {
        "encoder": {"macaron": True, "conv_first": False, "positions": "relative", "kernel": 8}
    },
    "u2-transformer": {"encoder": {"kernel": 0, "positions": "absolute"}, "reverse_blocks": 0},
    "u2-attention": {"ctc_weight": 0, "dynamic_chunks": False, "reverse_blocks": 0},
    "transducer-lstm": {"predictor": "lstm", "ctc_weight": 0},
    "transducer-causal": {"encoder": {"causal": True}, "chunk": 5, "left_chunks": 2},
    "conformer_ctc-phones": {
        "ctc_units": "phone",
        "head_blocks": 1,
        "translator_blocks": 1,
        "encoder": {"conv_expansion": 2},
    },
    "conformer_ctc-blocks": {"stream_frames": 8, "head_blocks": 1},
    "chunk_conformer-published": {"delay": 0, "encoder": {"conv_norm": "batch"}},
}
SMALL = {"encoder": {"width": 48, "feed_forward": 64, "blocks": 2, "middle_block": 1}}
SIZES = {"text": 12, "phone": 9}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def build(form, sizes=SIZES):
    name = form.split("-")[0]
    small = SMALL if "encoder" in registry.load("models", name).Config.model_fields else {}
    return build_model(name, family_config(name, merge(small, FORMS[form])), 40, sizes)


def overfit(model, batch, is_done):
    optimizer, schedule = OptimizerConfig(), ScheduleConfig(warmup_steps=10, decay_share=0.9)
    settings = TrainingSettings(1, 0.02, 0, SamplerConfig(), AugmentConfig(), optimizer, schedule)
    trainer = Trainer(model, None, TrainingData(None, {}, [], []), settings)
    trainer.total_steps = 300
    for step in range(1, trainer.total_steps + 1):
        trainer.step(batch)
        if step % 10 == 0 and is_done():
            return


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("form", FORMS)
def test_it_learns_eight_clips_and_survives_saving(form, device, speech, tmp_path):
    files = sorted(speech.glob("wav/train/m1/*.wav"))
    samples = pad_samples([load_audio(file, 16000) for file in files])
    raw = zip(*Frontend(FeatureConfig(), 16000, None)(*samples), strict=True)
    normalizer = Normalizer.estimate(values[:length].numpy() for values, length in raw)
    features, lengths = (
        x.to(device) for x in Frontend(FeatureConfig(), 16000, normalizer)(*samples)
    )
    texts = {"text": SENTENCES, "phone": [*map(Phonemizer(PhoneConfig(), TextConfig()), SENTENCES)]}
    vocabs = {
        head: estimate_vocabulary(texts[head], VocabConfig(unit=unit))
        for head, unit in {"text": "char", "phone": "word"}.items()
    }
    model = build(form, {head: len(vocab) for head, vocab in vocabs.items()}).to(device)
    heads = model.config.heads()
    rows = [{head: vocabs[head].encode(texts[head][i]) for head in heads} for i in range(8)]

    @torch.no_grad()
    def hear():
        found = greedy(model, model.eval().encode(features, lengths))
        return [vocabs["text"].decode(hypothesis.tokens) for hypothesis in found]

    overfit(model, Batch(features, lengths, pad_targets(rows, device)), lambda: hear() == SENTENCES)
    assert character_errors(zip(SENTENCES, hear(), strict=True)).errors <= 1

    save_file(model.state_dict(), tmp_path / "weights")
    normalizer.save(tmp_path / "normalizer", FeatureConfig(), 16000)
    vocabs["text"].save(tmp_path / "vocab" / TEXT_FILE)
    vocabs["phone"].save(tmp_path / "vocab" / PHONE_FILE)
    config = BundleConfig(
        model=form.split("-")[0], model_settings=model.config.model_dump(), heads=list(heads)
    )
    parts = (tmp_path / name for name in ("weights", "normalizer", "vocab"))
    write_bundle(tmp_path / "bundle", config, *parts)
    recognizer = Recognizer.load(tmp_path / "bundle", device=device)
    transcripts = [recognizer.transcribe(file) for file in files]
    assert transcripts == hear()
    assert (transcripts[0].phones is not None) == ("phone" in heads)


def random_batch(lengths, heads):
    clips = [torch.randn(length, 40) for length in lengths]
    rows = [
        {head: [1 + i, 5, 3][: length // 25] for head in heads} for i, length in enumerate(lengths)
    ]
    features = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)
    return Batch(features, torch.tensor(lengths), pad_targets(rows, "cpu"))


@pytest.mark.parametrize("form", FORMS)
@torch.no_grad()
def test_a_clip_gives_the_same_alone_and_beside_a_long_one(form):
    model = build(form)
    batch = random_batch([1, 3, 38, 61, 200], model.config.heads())
    model(batch)  # so that batch norm has statistics, and no longer maps zero to zero
    together = model.eval().encode(batch.features, batch.lengths)
    texts = greedy(model, together)
    assert torch.equal(together.lengths, model.output_lengths(batch.lengths))
    for i, length in enumerate(batch.lengths):
        alone = model.encode(batch.features[i : i + 1, :length], length[None])
        assert alone.lengths[0] >= 1
        for head in ("encoder", *model.config.heads()):
            count = alone.of(head).lengths[0]
            assert together.of(head).lengths[i] == count
            torch.testing.assert_close(
                alone.of(head).frames[0, :count],
                together.of(head).frames[i, :count],
                atol=1e-4,
                rtol=1e-4,
            )
        assert greedy(model, alone) == [texts[i]]
    if Ctc in model.config.capabilities():
        assert len(ctc_greedy(model, together, "text")) == 5


@pytest.mark.parametrize("form", FORMS)
def test_every_weight_learns_even_beside_a_tiny_clip_with_no_text(form):
    model = build(form)
    losses = model(random_batch([1, 90, 120], model.config.heads()))
    losses.total.backward()
    assert losses.total.isfinite()
    assert losses.parts
    for name, weight in model.named_parameters():
        assert weight.grad is not None, name
        assert weight.grad.isfinite().all(), name


@pytest.mark.parametrize(
    ("form", "chunk", "settled"),
    [
        ("u2", 5, 20),
        ("u2-published", 5, 20),
        ("u2-transformer", 5, 20),
        ("transducer-causal", None, 20),
        ("chunk_conformer", None, 21),
        ("chunk_conformer-published", None, 25),
        ("conformer_ctc-blocks", None, 24),
        ("deepspeech2-forward", None, 24),
    ],
)
@torch.no_grad()
def test_streaming_forms_see_only_so_far_ahead(form, chunk, settled):
    """What comes after 100 feature frames leaves the first `settled` outputs as they were."""
    model, features = build(form).eval(), torch.randn(2, 160, 40)
    features[1, :100] = features[0, :100]
    first, second = model.encode(features, torch.tensor([160, 160]), chunk).frames
    differs = (first - second).abs().amax(dim=1) > 1e-5
    assert differs.tolist().index(True) == settled


def test_dynamic_chunks_are_full_context_half_of_the_time():
    chunks = [draw_chunk(200) for _ in range(2000)]
    assert set(chunks) == {*range(1, 26), 200}
    assert chunks.count(200) == pytest.approx(1000, abs=80)


def test_text_without_audio_trains_the_helper_and_not_the_encoder():
    model = build("chunk_conformer")
    batch = random_batch([90, 120], model.config.heads())
    extra = pad_targets([{"text": [4, 4, 2, 7, 1], "phone": [1, 2, 3, 4]}], "cpu")
    loss = model(Batch(batch.features, batch.lengths, batch.targets, extra)).parts["text_only_ctc"]
    assert loss != model(batch).parts["text_only_ctc"]
    loss.backward()
    assert all(weight.grad is not None for weight in model.helper.parameters())
    assert all(weight.grad is None for weight in model.encoder.parameters())
