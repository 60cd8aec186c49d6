"""How often each search waits for the device, which must not grow with the number of clips."""

import math
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from asrlab.audio.config import FeatureConfig
from asrlab.core import registry
from asrlab.models import greedy as device_greedy
from asrlab.models.greedy import STEPS_PER_WAIT, WINDOW_FRAMES
from asrlab.models.network import TorchNetwork
from asrlab.nn.encoded import Encoded
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import read_bundle
from asrlab.runtime.engine import Engine
from asrlab.search.base import SearchContext
from asrlab.search.interface.hypothesis import TOKENS_PER_FRAME
from asrlab.text.vocab import Vocabulary
from forms import build
from simulated_gpu import counting
from untrained import untrained_bundle

CLIP_COUNTS = [1, 6]


def search_waits(model, name, frames, units=4, **settings):
    """Search (clips, time, width) frames on the device. Returns the results, and the waits."""
    vocabulary = Vocabulary("word", ["<blank>", *(f"w{number}" for number in range(1, units))])
    network = TorchNetwork(model.to("cuda").eval(), {"text": vocabulary})
    context = SearchContext(network, model.config.capabilities(), network.tokenizers)
    module = registry.load("search", name)
    search = module.build_search(module.Config(**settings), context)
    lengths = torch.full((len(frames),), frames.shape[1])
    clips = network.clips(Encoded(frames.to("cuda"), lengths.to("cuda")))
    with counting() as counts:
        results = search.search_clips(network.fetch_scores(clips, search.host_heads))
    return results, counts.waits.total()


def count_calls(layer):
    calls = []
    layer.register_forward_pre_hook(lambda *_: calls.append(1))
    return calls


@pytest.mark.parametrize("clip_count", CLIP_COUNTS)
@pytest.mark.parametrize(("name", "wanted"), [("greedy", 1), ("beam", 2), ("rescore", 4)])
@pytest.mark.parametrize("units", [4, 600])  # the scores of so many are not kept with a batch
def test_a_search_on_ctc_scores_waits_a_fixed_number_of_times(units, name, wanted, clip_count):
    frames = torch.randn(clip_count, 10, 48)
    assert search_waits(build("u2", {"text": units}), name, frames, units)[1] == wanted


@pytest.mark.parametrize("clip_count", CLIP_COUNTS)
@pytest.mark.parametrize(("blank_bias", "tokens"), [(100, 0), (-100, 20)])
def test_greedy_transducer_search_waits_once_in_eight_tokens(blank_bias, tokens, clip_count):
    model = build("transducer", {"text": 4})
    model.joint.bias.data[0] = blank_bias
    frames = torch.randn(clip_count, tokens or 200, 96)
    results, waits = search_waits(model, "greedy", frames, max_symbols=1)
    assert [len(nbest[0].tokens) for nbest in results] == [tokens] * clip_count
    steps = tokens or math.ceil(200 / WINDOW_FRAMES)
    assert waits == math.ceil(steps / STEPS_PER_WAIT) + 1


@pytest.mark.parametrize("clip_count", CLIP_COUNTS)
@pytest.mark.parametrize(("name", "wanted"), [("greedy", 3), ("attention", 12)])
def test_attention_search_calls_the_decoder_once_a_token(name, wanted, clip_count):
    """Greedy search waits at steps 8 and 16 and at its end; a beam for lengths and each step."""
    model = build("u2-attention", {"text": 4})
    model.decoder.output.bias.data[0] = -100  # no text ends before its greatest length
    calls = count_calls(model.decoder.output)
    _, waits = search_waits(model, name, torch.randn(clip_count, 5, 48))
    assert len(calls) == {"greedy": 2 * STEPS_PER_WAIT, "attention": 5 * TOKENS_PER_FRAME + 1}[name]
    assert waits == wanted


@pytest.mark.parametrize("form", ["transducer", "transducer-lstm"])
def test_transducer_beam_search_waits_once_for_each_joiner_call_of_the_whole_batch(form):
    model = build(form, {"text": 4})
    calls = count_calls(model.joint)
    frames = torch.randn(6, 10, 96)
    _, waits = search_waits(model, "beam", frames, size=4, max_symbols=1)
    assert waits == len(calls) + 3  # and for the lengths, and the last predictions and states
    assert len(calls) <= 2 * 10  # the most rounds that one clip can have


def test_validation_searches_without_a_wait_for_each_frame():
    model = build("transducer").to("cuda").eval()
    model.joint.bias.data[0].fill_(100)
    encoded = Encoded(torch.randn(3, 100, 96).to("cuda"), torch.tensor([100, 3, 50]).to("cuda"))
    with counting() as counts, torch.no_grad():
        device_greedy.greedy(model, encoded)
    assert counts.waits.total() == 2


@pytest.mark.parametrize("threads", [1, 3])
def test_the_next_batch_is_queued_before_the_ctc_beams_of_the_last_are_awaited(
    threads, tmp_path, monkeypatch
):
    samples = np.random.default_rng(0).normal(0, 0.1, 4000).astype(np.float32)
    bundle = untrained_bundle("conformer_ctc", FeatureConfig(), samples, tmp_path)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    engine = Engine(AcousticModel(read_bundle(bundle), "cuda"), "beam")
    assert engine.context.workers == threads - 1
    events = []

    def watch(owner, name):
        function = getattr(owner, name)

        def noted(*arguments):
            with counting() as counts:
                result = function(*arguments)
            events.append((name, counts.waits.total()))
            return result

        monkeypatch.setattr(owner, name, noted)

    watch(engine.acoustic, "encode")
    watch(engine.search, "submit_clips")
    watch(engine.search, "finish")
    with counting() as counts:
        results = list(engine.decode_batches([[samples, samples[:3000]]] * 2))
    assert [len(batch) for batch in results] == [2, 2]
    order = ["encode", "submit_clips", "encode", "finish", "submit_clips", "finish"]
    assert events == [(name, 0) for name in order]
    assert counts.waits.total() == 2 * 2  # each batch's scores and lengths


@pytest.mark.parametrize(
    ("form", "name", "wanted"),
    [
        ("transducer", "greedy", []),
        ("transducer", "beam", []),
        ("u2", "greedy", ["text"]),  # for the word times
        ("u2", "rescore", ["text"]),
    ],
)
def test_a_batch_copies_only_the_ctc_scores_that_are_read(
    form, name, wanted, tmp_path, monkeypatch
):
    samples = np.random.default_rng(0).normal(0, 0.1, 4000).astype(np.float32)
    samples[1000:3000] *= 0.01  # steady noise would count as silence
    bundle = untrained_bundle(form, FeatureConfig(), samples, tmp_path, {"ctc_weight": 0.3})
    engine = Engine(AcousticModel(read_bundle(bundle), "cuda"), name)
    backend = engine.acoustic.backend
    assert backend.ctc_heads == ["text"]
    monkeypatch.setattr(backend, "ctc_scores", Mock(wraps=backend.ctc_scores))
    (transcripts,) = engine.decode_batches([[samples, samples[:3000]]])
    assert transcripts[0].words is not None
    assert [call.args[1] for call in backend.ctc_scores.call_args_list] == wanted
