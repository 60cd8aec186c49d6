"""The contract of a model family. It covers each file in `models/`, and those in `forms`."""

import numpy as np
import pytest
import torch

from asrlab import AsrlabError, Recognizer
from asrlab.audio.loading import load_audio
from asrlab.models.batch import pad_targets
from asrlab.models.chunk_conformer.text_only import TextOnlyBatch
from asrlab.models.greedy import ctc_greedy, greedy
from asrlab.models.u2.model import draw_chunk
from asrlab.scoring.errors import character_errors
from asrlab.search.capabilities import Capability
from families import train_bundle
from forms import FORMS, STREAMING, build, random_batch
from helpers import SENTENCES

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("form", FORMS)
def test_it_learns_eight_clips_and_survives_saving(form, device, speech, tmp_path):
    heard = train_bundle(form, speech, tmp_path, device)
    assert character_errors(zip(SENTENCES, heard, strict=True)).errors <= 1
    files = sorted(speech.glob("wav/train/m1/*.wav"))
    recognizer = Recognizer.load(tmp_path / "bundle", device=device, decoder="greedy")
    transcripts = [recognizer.transcribe(file) for file in files]
    assert transcripts == heard
    assert (transcripts[0].phones is not None) == ("phone" in build(form).config.heads())

    recognizer = Recognizer.load(tmp_path / "bundle", device=device, known_words=True)
    transcripts = list(recognizer.transcribe_many(files))
    assert transcripts == SENTENCES
    for transcript in transcripts:
        if form in ("u2-attention", "conformer_ctc-phones"):
            assert transcript.words is None
            continue
        assert [word.text for word in transcript.words] == transcript.split()
        times = [0, *(t for word in transcript.words for t in (word.start, word.end))]
        assert times == sorted(times)
        assert times[-1] <= transcript.end
    if form not in STREAMING:
        with pytest.raises(AsrlabError, match=r"cannot stream: \w+"):
            recognizer.stream()
        return
    for file, offline in zip(files, transcripts, strict=True):
        stream = recognizer.stream(chunk=100 if form.startswith("u2") else None)
        for packet in np.array_split(load_audio(file, 16000), 7):
            stream.feed(packet)
        assert stream.finish()[-1] == offline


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
    if Capability.CTC in model.config.capabilities():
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
    chunks = [draw_chunk(None) for _ in range(2000)]
    assert set(chunks) == {*range(1, 26), None}
    assert chunks.count(None) == pytest.approx(1000, abs=80)


def test_text_without_audio_trains_the_helper_and_not_the_encoder():
    model = build("chunk_conformer")
    batch = random_batch([90, 120], model.config.heads())
    extra = pad_targets([{"text": [4, 4, 2, 7, 1], "phone": [1, 2, 3, 4]}], "cpu")
    loss = model(TextOnlyBatch(**vars(batch), text_only=extra)).parts["text_only_ctc"]
    assert loss != model(batch).parts["text_only_ctc"]
    loss.backward()
    assert all(weight.grad is not None for weight in model.helper.parameters())
    assert all(weight.grad is None for weight in model.encoder.parameters())
