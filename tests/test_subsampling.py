"""The Conformer encoder at each subsampling."""

import pytest
import torch

from asrlab.nn.cache import Cache
from asrlab.nn.encoders.base import build_encoder
from asrlab.nn.encoders.conformer.config import Config
from asrlab.nn.masks import AttentionSpan

pytestmark = pytest.mark.parametrize("subsampling", [2, 3, 4, 6])


def small_encoder(subsampling, pad_left=False, **changes):
    shape = {"width": 16, "feed_forward": 16, "blocks": 1, "middle_block": None, "causal": True}
    return build_encoder(Config(subsampling=subsampling, **shape, **changes), 20, pad_left).eval()


@pytest.mark.parametrize("pad_left", [False, True])
def test_a_clip_has_the_same_frames_alone_as_in_a_packed_batch(subsampling, pad_left):
    encoder = small_encoder(subsampling, pad_left)
    clips = [torch.randn(length, 20) for length in [*range(1, 20), 60]]
    lengths = torch.tensor([len(clip) for clip in clips])
    batch = encoder(torch.nn.utils.rnn.pad_sequence(clips, batch_first=True), lengths)
    for clip, frames, count in zip(clips, batch.frames, batch.lengths, strict=True):
        alone = encoder(clip[None], torch.tensor([len(clip)]))
        torch.testing.assert_close(frames[:count], alone.frames[0])
    if pad_left:
        assert batch.lengths[-1] == 60 // subsampling


@pytest.mark.parametrize("pad_left", [False, True])
def test_a_stream_gives_the_frames_of_the_whole_clip(subsampling, pad_left):
    encoder = small_encoder(subsampling, pad_left)
    features = torch.randn(1, 83, 20)
    span = AttentionSpan(3)
    cache = Cache()
    streamed = [encoder.stream(part, cache, span) for part in features.split(7, dim=1)]
    cache.final = True
    streamed.append(encoder.stream(features[:, :0], cache, span))
    whole = encoder(features, torch.tensor([83]), span)
    torch.testing.assert_close(torch.cat(streamed, dim=1), whole.frames)


def test_each_frame_is_centred_where_the_encoder_says(subsampling):
    encoder = small_encoder(subsampling)
    features = torch.randn(1, 50, 20, requires_grad=True)
    encoder._subsample(features)[0, 2].sum().backward()
    read = features.grad[0].abs().sum(dim=1).nonzero()
    assert (read.min() + read.max()) / 2 == encoder.first_centre + 2 * subsampling


def test_wide_convolutions_give_the_same_in_training(subsampling):
    encoder = small_encoder(subsampling, subsampling_channels=[64, 4])
    features = torch.randn(2, 31, 20)
    wanted = encoder._subsample(features)
    torch.testing.assert_close(encoder.train()._subsample(features), wanted)
