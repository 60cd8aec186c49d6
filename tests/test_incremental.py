"""Cached decoding and streaming equal the whole pass, and their work does not grow."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from asrlab.nn.cache import Cache
from asrlab.nn.encoded import Encoded
from asrlab.nn.special_ids import BLANK_ID, END_ID, START_ID
from asrlab.text.vocab import BLANK, Vocabulary
from forms import STREAMING, build

RELATIVE = {"positions": "relative", "kernel": 3}
SHORT_WINDOW = {"window": 3, "look_ahead": 2, "decoder_blocks": 2}
LIMITED_CONTEXT = [
    ("u2-published", {"left_chunks": 2}),
    ("u2-transformer", {"left_chunks": 0}),
    ("u2-zipformer", {}),
    ("transducer-causal", {}),
    ("chunk_conformer", SHORT_WINDOW | {"encoder": RELATIVE}),
    ("chunk_conformer", SHORT_WINDOW | {"encoder": RELATIVE | {"conv_first": False}}),
    ("chunk_conformer", {"window": 2, "look_ahead": 0, "encoder": {"kernel": 0}}),
    ("conformer_ctc-blocks", {"head_blocks": 0}),
]


def count_flops(function, *arguments):
    """Return the function's result and its operations. Attention is unfused so that it counts."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        result = function(*arguments)
    return result, counter.get_total_flops()


def test_the_special_ids_are_those_of_the_vocabulary():
    vocabulary = Vocabulary("char", [BLANK, "a"])
    assert (vocabulary.blank_id, vocabulary.start_id) == (BLANK_ID, START_ID)
    assert vocabulary.end_id == END_ID


@pytest.mark.parametrize("group_size", [1, 3])
@pytest.mark.parametrize("lengths", [[9], [9, 4, 1]])
@torch.no_grad()
def test_decoder_steps_equal_whole_prefixes_as_hypotheses_are_reordered(lengths, group_size):
    model = build("u2", changes={"decoder_blocks": 2}).eval()
    encoded = Encoded(torch.randn(len(lengths), 9, 48), torch.tensor(lengths))
    cache = model.start_decoding(encoded)
    clips = torch.arange(len(lengths))
    prefixes = torch.zeros(len(lengths), 0, dtype=torch.long)
    tokens = torch.full((len(lengths),), START_ID)
    for _ in range(5):
        log_probs, cache = model.decode_step(tokens, cache)
        wanted = model.next_token(Encoded(encoded.frames[clips], encoded.lengths[clips]), prefixes)
        torch.testing.assert_close(log_probs, wanted)
        old_size = len(clips) // len(cache.memory)
        groups = torch.randint(len(cache.memory), (2,))
        parents = (old_size * groups[:, None] + torch.randint(old_size, (2, group_size))).flatten()
        tokens = torch.randint(1, 12, parents.shape)
        cache = cache.select(parents, groups)
        clips = clips[parents]
        prefixes = torch.cat([prefixes[parents], tokens.unsqueeze(1)], dim=1)


@torch.no_grad()
def test_a_decoder_step_projects_one_position_and_no_encoder_frame():
    """One more key, be it a token or a frame, adds only its score and its weighted value."""
    model = build("u2").eval()
    flops = {}
    for frames in (10, 11):
        cache = model.start_decoding(Encoded(torch.randn(1, frames, 48), torch.tensor([frames])))
        for step in range(8):
            result, flops[frames, step] = count_flops(model.decode_step, torch.tensor([1]), cache)
            cache = result[1]
    one_key = 2 * 2 * 48
    assert flops[10, 7] - flops[10, 0] == 7 * one_key
    assert flops[11, 0] - flops[10, 0] == one_key


def pick_about_half(model, features):
    """Random weights hardly ever choose the blank, so raise it until a picker skips frames."""
    if hasattr(model, "phone_ctc"):
        logits = model.phone_ctc(model.encode(features, torch.tensor([features.shape[1]])).frames)
        margins = logits[0, :, 1:].amax(dim=1) - logits[0, :, 0]
        model.phone_ctc.bias[0] += margins.sort().values[len(margins) // 2 :][:2].mean()


@pytest.mark.parametrize(("form", "changes"), LIMITED_CONTEXT + [(form, {}) for form in STREAMING])
@torch.no_grad()
def test_chunks_add_up_to_the_whole_pass_after_every_packet(form, changes):
    model = build(form, changes=changes).eval()
    features = torch.randn(1, 403, 40)
    pick_about_half(model, features)
    packets = features.tensor_split([1, 1, 9, 50, 53, 57, 190, 214, 218, 222, 300, 330, 370], dim=1)
    cache = Cache()
    frames = []
    updates = []
    for packet in packets:
        cache.final = packet is packets[-1]
        frames.append(model.encode_chunk(packet, cache, 3))
        updates.append(model.read_chunk(frames[-1], cache))
        so_far = torch.cat(frames, dim=1)
        if so_far.shape[1]:
            assert_updates_equal(updates, model.read_stream(so_far))
    assert_updates_equal(updates, model.encode(features, torch.tensor([403]), 3))
    assert model.config.reads_frame_by_frame() == (not updates[-1].provisional)


def assert_updates_equal(updates, whole):
    """Require that a stream's updates, joined, give each head the frames of the whole pass."""
    for head in ("encoder", "text", "phone"):
        parts = [update.settled.of(head) for update in updates]
        if head in updates[-1].provisional:
            parts.append(updates[-1].provisional[head])
        wanted = whole.of(head)
        length = int(wanted.lengths)
        assert sum(int(part.lengths) for part in parts) == length
        frames = torch.cat([part.frames for part in parts], dim=1)
        torch.testing.assert_close(frames, wanted.frames[:, :length], atol=1e-4, rtol=0)
        if wanted.sources is not None:
            sources = torch.cat([part.sources for part in parts], dim=1)
            assert torch.equal(sources, wanted.sources[:, :length])


def costs_of_a_stream(model):
    """Return the operations and the cached numbers of the 10th chunk and of the 20th."""
    if hasattr(model, "phone_ctc"):
        model.phone_ctc.bias[0] = -1e4  # every frame is picked, which is the worst case
    cache = Cache()

    def advance():
        model.read_chunk(model.encode_chunk(torch.randn(1, 32, 40), cache, 8), cache)

    costs = []
    for _ in range(2):
        for _ in range(9):
            advance()
        flops = count_flops(advance)[1]
        costs.append((flops, sum(torch.as_tensor(x).numel() for x in cache.entries.values())))
    return costs


@pytest.mark.parametrize(("form", "changes"), LIMITED_CONTEXT)
@torch.no_grad()
def test_a_late_chunk_costs_what_an_early_one_does(form, changes):
    model = build(form, changes=changes).eval()
    early, late = costs_of_a_stream(model)
    assert not model.config.heads_see_whole_clip()
    assert early == late
    assert early[0] > 0


@torch.no_grad()
def test_a_head_over_the_whole_clip_says_that_its_cost_grows():
    model = build("conformer_ctc-blocks").eval()
    early, late = costs_of_a_stream(model)
    assert model.config.heads_see_whole_clip()
    assert late[0] > early[0]
