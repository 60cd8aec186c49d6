"""What a model family may ask of an acoustic encoder, so that any encoder fits under any head."""

from torch import Tensor, nn

from asrlab.core import registry
from asrlab.nn.cache import Cache
from asrlab.nn.encoded import Encoded
from asrlab.nn.encoders.config import EncoderConfig
from asrlab.nn.masks import AttentionSpan


class AcousticEncoder(nn.Module):
    """Turns feature frames into encoder frames of `config.width` channels, at a lower rate.

    The `model.py` of each kind has a subclass named `Encoder`, which is built as
    `Encoder(config, feature_dim, pad_left)`. With `pad_left`, the encoder must pad the start of a
    clip as far as is needed for n x `subsampling` features to give exactly n frames. Families that
    cut audio into pieces, or delay their output, rely on that.
    """

    subsampling: int  # feature frames for each encoder frame
    min_features: int = 1  # feature frames that the first encoder frame needs
    first_centre: int = 0  # index of the feature frame in the middle of the first encoder frame

    def set_step(self, step: int) -> None:
        """Take the count of earlier training steps, before each step, for a regulariser's schedule.

        What follows from it belongs in buffers that are not stored, where CUDA graphs read it.
        """

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Return the encoder frames, at least one each, of clips of `lengths` feature frames."""
        raise NotImplementedError

    def forward(
        self, features: Tensor, lengths: Tensor, span: AttentionSpan | None = None
    ) -> Encoded:
        """Encode `features` (batch, time, bins), which are zero past each clip's length.

        `span` limits attention, in encoder frames. Out of training, a clip's frames must not
        depend on the other clips of its batch. On a GPU a row may have a length of 0. It is then
        all padding: its frames must be finite, and it must not count in batch norm's statistics.
        """
        raise NotImplementedError

    def stream(self, features: Tensor, cache: Cache, span: AttentionSpan) -> Tensor:
        """Take a stream's next features (1, time, bins), and return the frames that they complete.

        The frames are (1, time, width): whole chunks of `span`, possibly none, or all that is left
        if `cache.final`. Joined, they equal `forward` under the same span. If the span's left
        context is limited, the cache must not grow. Only kinds whose config `streams` have this.

        With a `CacheBatch` the first axis has a row for each stream, and `cache.lags` applies.
        """
        raise NotImplementedError


def build_encoder(
    config: EncoderConfig, feature_dim: int, pad_left: bool = False
) -> AcousticEncoder:
    """Build the encoder that `config.kind` names, for features of `feature_dim` bins."""
    module = registry.load_network("nn.encoders", config.kind)
    encoder: AcousticEncoder = module.Encoder(config, feature_dim, pad_left)
    return encoder
