"""The output of a model's encoder: for whole clips, and for one chunk of a stream."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class Encoded:
    """A padded batch of encoder frames.

    A head is an output layer with its vocabulary, `text` or `phone`. Most heads read `frames`. One
    that has layers of its own before its output layer finds what those gave in `heads`.
    """

    frames: Tensor  # (batch, time, width)
    lengths: Tensor  # (batch,): the frames that are not padding
    middle: Tensor | None = None  # like `frames`, from an inner block, for intermediate CTC
    # (batch, time): for a head that keeps only some encoder frames, the index of the encoder frame
    # that each of its frames came from.
    sources: Tensor | None = None
    heads: dict[str, "Encoded"] = field(default_factory=dict)

    def of(self, head: str) -> "Encoded":
        """Return the frames that the output layer of `head` reads."""
        return self.heads.get(head, self)

    def clip(self, index: int) -> "Encoded":
        """Return one clip as a batch of its own, without padding but with at least one frame."""
        row = slice(index, index + 1)
        real = slice(max(1, int(self.lengths[index])))
        sources = None
        if self.sources is not None:
            sources = self.sources[row, real]
        heads = {name: head.clip(index) for name, head in self.heads.items()}
        return Encoded(self.frames[row, real], self.lengths[row], None, sources, heads)


@dataclass(frozen=True)
class StreamUpdate:
    """What one chunk of a stream adds to the frames that the heads read. The batch size is 1.

    For each head, `settled.of(head)` of all updates so far, followed by `provisional[head]` of the
    latest, equals a pass over the whole stream so far. Any of these may have no frames.
    """

    settled: Encoded  # new frames that later audio cannot change
    # By head, for heads that look ahead: the frames after the settled ones. The next update
    # replaces them. At the end of the stream they are final.
    provisional: dict[str, Encoded] = field(default_factory=dict)
