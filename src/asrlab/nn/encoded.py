"""The output of an encoder."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class Encoded:
    frames: Tensor  # (batch, time, width)
    lengths: Tensor  # (batch,)
    middle: Tensor | None = None  # frames from an inner block, for the intermediate CTC loss
    sources: Tensor | None = None  # (batch, time): the encoder frame behind each picked frame
    heads: dict[str, "Encoded"] = field(default_factory=dict)  # heads that read other frames

    def of(self, head: str) -> "Encoded":
        return self.heads.get(head, self)

    def clip(self, index: int) -> "Encoded":
        """One clip as a batch of its own, without padding."""
        rows, kept = slice(index, index + 1), slice(max(1, int(self.lengths[index])))
        sources = None if self.sources is None else self.sources[rows, kept]
        heads = {name: head.clip(index) for name, head in self.heads.items()}
        return Encoded(self.frames[rows, kept], self.lengths[rows], None, sources, heads)

    def repeat(self, count: int) -> "Encoded":
        """A batch of one clip as a batch of `count`, for scoring several texts."""
        return Encoded(self.frames.expand(count, -1, -1), self.lengths.expand(count))
