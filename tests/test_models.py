"""The contract of a model family, for each folder in `models/` and each form in `forms.py`.

What a test expects of a form follows from what its `Config` declares, so a new family is covered
without an edit here. The last three tests pin properties of particular forms.
"""

from itertools import groupby

import numpy as np
import pytest
import torch

from asrlab import AsrlabError, Recognizer
from asrlab.audio.loading import load_audio
from asrlab.models import base
from asrlab.models.batch import pad_targets
from asrlab.models.chunk_conformer.text_only import TextOnlyBatch
from asrlab.models.greedy import ctc_greedy, greedy
from asrlab.models.u2.model import draw_chunk
from asrlab.scoring.errors import character_errors
from asrlab.search.capabilities import Capability
from families import train_bundle
from forms import FORMS, STREAMING, build, configure, random_batch
from helpers import SENTENCES

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
PROTOCOLS = {
    Capability.CTC: base.Ctc,
    Capability.ATTENTION: base.Attention,
    Capability.TRANSDUCER: base.Transducer,
    Capability.TRANSLATOR: base.Translator,
}
FRAME_SYNCHRONOUS = {Capability.CTC, Capability.TRANSDUCER}  # these give each token a frame
WHOLE_CLIP_CHUNK = 100  # encoder frames; more than any of the eight clips has


def ctc_heads(config):
    """Return the names of the heads that give CTC scores. Only `text` can be of another kind."""
    has_text_ctc = Capability.CTC in config.capabilities()
    return [head for head in config.heads() if head != "text" or has_text_ctc]


@pytest.mark.parametrize("form", FORMS)
def test_a_model_offers_the_protocols_that_its_config_declares(form):
    model = build(form)
    assert model.config.heads()[0] == "text"
    assert model.config.capabilities()
    for capability in model.config.capabilities():
        assert isinstance(model, PROTOCOLS[capability])
    if ctc_heads(model.config):
        assert isinstance(model, base.Ctc)
    if form in STREAMING:
        assert isinstance(model, base.Streaming)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("form", FORMS)
def test_it_learns_eight_clips_and_survives_saving(form, device, speech, tmp_path):
    config = configure(form)
    texts_before_saving = train_bundle(form, speech, tmp_path, device)
    assert character_errors(zip(SENTENCES, texts_before_saving, strict=True)).errors <= 1
    files = sorted(speech.glob("wav/train/m1/*.wav"))
    recognizer = Recognizer.load(tmp_path / "bundle", device=device, decoder="greedy")
    transcripts = [recognizer.transcribe(file) for file in files]
    assert transcripts == texts_before_saving
    assert (transcripts[0].phones is not None) == ("phone" in config.heads())

    recognizer = Recognizer.load(tmp_path / "bundle", device=device, known_words=True)
    transcripts = list(recognizer.transcribe_many(files))
    assert transcripts == SENTENCES
    for transcript in transcripts:
        if FRAME_SYNCHRONOUS.intersection(config.capabilities()):
            assert_words_are_timed_in_order(transcript)
        else:
            assert transcript.words is None

    if form in STREAMING:
        # A stream equals the offline pass if its attention has the same limit, or none.
        chunk = config.offline_chunk() or WHOLE_CLIP_CHUNK
        assert [stream_file(recognizer, file, chunk) for file in files] == SENTENCES
    else:
        with pytest.raises(AsrlabError, match=r"cannot stream: \w+"):
            recognizer.stream()


def assert_words_are_timed_in_order(transcript):
    assert [word.text for word in transcript.words] == transcript.split()
    times = [0]
    for word in transcript.words:
        times += [word.start, word.end]
    times.append(transcript.end)
    assert times == sorted(times)


def stream_file(recognizer, file, chunk):
    """Feed a file to a stream in seven packets, and return the final transcript."""
    stream = recognizer.stream(chunk=chunk)
    for packet in np.array_split(load_audio(file, 16000), 7):
        stream.feed(packet)
    return stream.finish()[-1]


def encode_together_and_alone(form):
    """Return a model, its encoding of a batch of very unequal clips, and that of each clip."""
    model = build(form)
    batch = random_batch([1, 3, 38, 61, 200], model.config.heads())
    model(batch)  # so that batch norm has statistics, and no longer maps zero to zero
    together = model.eval().encode(batch.features, batch.lengths)
    assert torch.equal(together.lengths, model.output_lengths(batch.lengths))
    clips = zip(batch.features, batch.lengths, strict=True)
    alone = [model.encode(features[None, :length], length[None]) for features, length in clips]
    return model, together, alone


@pytest.mark.parametrize("form", FORMS)
@torch.no_grad()
def test_a_clip_gives_the_same_alone_and_beside_a_long_one(form):
    model, together, clips = encode_together_and_alone(form)
    hypotheses = greedy(model, together)
    for row, alone in enumerate(clips):
        assert alone.lengths[0] >= 1
        for head in ("encoder", *model.config.heads()):
            count = alone.of(head).lengths[0]
            assert together.of(head).lengths[row] == count
            found = together.of(head).frames[row, :count]
            wanted = alone.of(head).frames[0, :count]
            torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
        assert greedy(model, alone) == [hypotheses[row]]


@pytest.mark.parametrize(
    ("form", "head"), [(form, head) for form in FORMS for head in ctc_heads(configure(form))]
)
@torch.no_grad()
def test_a_ctc_head_decodes_a_batch_to_each_clips_own_best_path(form, head):
    model, together, clips = encode_together_and_alone(form)
    blank_id = model.config.special_tokens(head).blank_id
    wanted = []
    for alone in clips:
        log_probs = model.ctc_log_probs(alone, head)[0, : alone.of(head).lengths[0]]
        torch.testing.assert_close(log_probs.exp().sum(dim=1), torch.ones(len(log_probs)))
        path = log_probs.argmax(dim=1).tolist()
        wanted.append([token for token, _ in groupby(path) if token != blank_id])
    assert any(wanted)
    assert [hypothesis.tokens for hypothesis in ctc_greedy(model, together, head)] == wanted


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
        ("u2-zipformer", 5, 20),
        ("u2-zipformer", 1, 23),
        ("transducer-causal", None, 20),
        ("chunk_conformer", None, 21),
        ("chunk_conformer-published", None, 25),
        ("conformer_ctc-blocks", None, 24),
        ("deepspeech2-forward", None, 24),
    ],
)
@torch.no_grad()
def test_these_forms_stream_and_see_only_so_far_ahead(form, chunk, settled):
    """What comes after 100 feature frames leaves the first `settled` outputs as they were."""
    assert form in STREAMING
    model = build(form).eval()
    features = torch.randn(2, 160, 40)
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
